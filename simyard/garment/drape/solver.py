"""Running simulation stages on one device."""

import ctypes
from collections.abc import Hashable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import warp as wp

from simyard.garment.body.model import Body
from simyard.garment.drape.attachments import compute_part_axes_cm
from simyard.garment.drape.fabric import SUBSTEPS_PER_TICK
from simyard.garment.drape.kernels import body_contact, dynamics, mesh_queries, neighbor_search, schedule, state
from simyard.garment.drape.kernels.simd import GPU_LANE_COUNT
from simyard.garment.drape.packing import PackedCloth, StructValues, pad_points
from simyard.garment.drape.queries import (
    find_body_intersections,
    find_self_intersections,
    find_thin_faces,
    get_body_warp_mesh,
)
from simyard.garment.geometry.arrays import BoolArray, FloatArray, Surface
from simyard.runtime.jit.messages import log_compilation_if_slow

KERNEL_MODULES = (body_contact, dynamics, mesh_queries, neighbor_search, schedule)

_TICKS_PER_POLL = 8


def load_kernels(device: str) -> None:
    """Load the solver's kernels on `device`, compiling those that are not in Warp's cache."""
    with log_compilation_if_slow("the drape's kernels"):
        for module in KERNEL_MODULES:
            wp.load_module(module, device=device)


class Stage(NamedTuple):
    """A simulation of one mesh. It ends at rest, when a piece falls off, or before it would pass `max_end_frame`."""

    cloth: PackedCloth
    positions_cm: FloatArray
    start_frame: float
    min_end_frame: float
    """The garment is not at rest before this frame."""
    max_end_frame: float
    finds_intersections: bool = False


class Intersections(NamedTuple):
    """Whether each edge is in the body, and whether it crosses the cloth. Edges are in the order of the springs."""

    with_body: BoolArray
    with_cloth: BoolArray


class StageResult(NamedTuple):
    positions_cm: FloatArray
    body_distances_cm: FloatArray
    """Signed, and negative inside the body."""
    end_frame: float
    is_at_rest: bool
    fallen_layer: int | None
    """The layer index of a piece that fell off."""
    intersections: Intersections | None
    """None unless the stage asked for them and the positions are finite."""


class _Occupant(NamedTuple):
    key: Hashable
    stage: Stage
    cloth: Any
    """Keeps the device arrays alive."""
    body_mesh: wp.Mesh


class Solver:
    """A fixed number of slots on one device, whose stages share kernel launches and do not affect each other.

    Time advances in ticks of `SUBSTEPS_PER_TICK` substeps. A tick is captured once as a graph and then replayed. Use a
    solver from one thread at a time.

    Args:
        device: `cpu` or `cuda:N`.
        slot_count: The maximum number of concurrent stages.
    """

    def __init__(self, device: str, slot_count: int) -> None:
        self._device, self.slot_count = device, slot_count
        self._occupants: dict[int, _Occupant] = {}
        self._cloths: Any = wp.zeros(slot_count, dtype=state.Cloth, device=device)
        self._outcomes: Any = wp.zeros(slot_count, dtype=state.Outcome, device=device)
        self._graphs: dict[int, Any] = {}
        load_kernels(device)

    @property
    def stage_count(self) -> int:
        return len(self._occupants)

    def add_stage(self, key: Hashable, stage: Stage) -> None:
        """Put a stage into a free slot. `advance` returns its result under `key`."""
        slot = min(set(range(self.slot_count)) - self._occupants.keys())
        values, positions_cm = stage.cloth.values, pad_points(stage.positions_cm)
        values = values | {
            "is_running": True,
            "start_frame": stage.start_frame,
            "position": positions_cm,
            "predicted": positions_cm,
            "stopping": values["stopping"]
            | {"min_end_frame": stage.min_end_frame, "max_end_frame": stage.max_end_frame},
        }
        collider, body_mesh = _get_collider(stage.cloth.body, self._device)
        cloth = _create_struct(state.Cloth, values | {"collider": collider}, len(positions_cm), self._device)
        # From a list, Warp would derive the struct's NumPy type each time, which takes 10 ms.
        record = wp.array(ptr=ctypes.addressof(cloth.__ctype__()), shape=1, dtype=state.Cloth, device="cpu")
        wp.copy(self._cloths, record, dest_offset=slot)
        self._occupants[slot] = _Occupant(key, stage, cloth, body_mesh)

    def advance(self) -> dict[Any, StageResult]:
        """Run a few ticks, and return the results of the stages that have ended, by key."""
        color_count = max(len(occupant.cloth.color_offsets) - 1 for occupant in self._occupants.values())
        if color_count not in self._graphs:
            with wp.ScopedCapture(self._device, force_module_load=False) as capture:
                self._launch_tick(color_count)
            self._graphs[color_count] = capture.graph
        for _ in range(_TICKS_PER_POLL):
            wp.capture_launch(self._graphs[color_count])
        outcomes = self._outcomes.numpy()
        ended = [(self._occupants.pop(slot), slot) for slot in list(self._occupants) if outcomes["is_finished"][slot]]
        return {occupant.key: self._read_result(occupant, outcomes[slot]) for occupant, slot in ended}

    def clear(self) -> None:
        """Abandon all stages."""
        self._cloths.zero_()
        self._occupants.clear()

    def _read_result(self, occupant: _Occupant, outcome: Any) -> StageResult:
        stage, cloth = occupant.stage, occupant.cloth
        positions_cm, planes = cloth.position.numpy()[:, :3].copy(), cloth.body.plane.numpy()
        distances_cm = np.einsum("nd,nd->n", positions_cm, planes[:, :3]) - planes[:, 3]
        intersections = None
        if stage.finds_intersections and np.isfinite(positions_cm).all():
            springs, surface = stage.cloth.values["springs"], Surface(positions_cm, stage.cloth.values["faces"])
            edges = np.column_stack([springs["first"], springs["second"]])
            is_inside = (distances_cm[springs["first"]] < 0) & (distances_cm[springs["second"]] < 0)
            intersections = Intersections(
                is_inside | find_body_intersections(stage.cloth.body, positions_cm, edges, self._device),
                find_self_intersections(surface, edges, self._device),
            )
        fallen_layer = int(outcome["fallen_layer"]) if outcome["fallen_layer"] >= 0 else None
        end_frame, is_at_rest = float(outcome["frame"]), bool(outcome["is_at_rest"])
        return StageResult(positions_cm, distances_cm, end_frame, is_at_rest, fallen_layer, intersections)

    def _launch_tick(self, color_count: int) -> None:
        self._launch_kernel(body_contact.update_contact_planes)
        self._launch_kernel(body_contact.release_pierced_edges)
        self._launch_kernel(schedule.measure_motion)
        wp.launch(schedule.begin_tick, self.slot_count, [self._cloths, self._outcomes], device=self._device)
        self._launch_kernel(neighbor_search.fill_grid)
        self._launch_kernel(neighbor_search.find_neighbors)
        self._launch_kernel(neighbor_search.finish_search)
        self._launch_kernel(dynamics.update_drag)
        for substep in range(SUBSTEPS_PER_TICK):
            for color in range(color_count):
                self._launch_kernel(dynamics.solve_stretch, color)
            self._launch_kernel(dynamics.accumulate_impulses, substep)
            self._launch_kernel(dynamics.integrate_positions)

    def _launch_kernel(self, kernel: Any, *inputs: Any) -> None:
        lane_count = 1 if self._device == "cpu" else GPU_LANE_COUNT
        wp.launch(kernel, (self.slot_count, lane_count), [self._cloths, *inputs], device=self._device)


def _create_struct(struct: Any, values: StructValues, vertex_count: int, device: str) -> Any:
    instance = struct()
    for name, field in struct.vars.items():
        value = values.get(name)
        if isinstance(value, dict):
            value = _create_struct(field.type, value, vertex_count, device)
        elif isinstance(value, np.ndarray):
            value = wp.array(value, dtype=field.type.dtype, device=device)
        elif value is None and hasattr(field.type, "ndim"):
            value = wp.zeros(vertex_count, dtype=field.type.dtype, device=device)
        if value is not None:
            setattr(instance, name, value)
    return instance


@lru_cache(maxsize=16)
def _get_collider(body: Body, device: str) -> tuple[Any, wp.Mesh]:
    """Return the body's `Collider`, and the mesh that it refers to."""
    mesh = get_body_warp_mesh(body, device)
    values = {
        "mesh": mesh.id,
        "face_part": body.vertex_parts[body.faces[:, 0]],
        "is_thin_face": find_thin_faces(body, device),
        "part_axes": compute_part_axes_cm(body),
    }
    return _create_struct(state.Collider, values, 0, device), mesh
