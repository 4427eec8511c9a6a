"""The batched simulator. Each episode drives one recorded vehicle along its path, among the others."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from simyard.driving.config import Rules
from simyard.driving.definitions import HISTORY_LENGTH, STATE_DTYPE, Array, LineKind
from simyard.driving.scenes import Scene
from simyard.driving.simulator.kernels import (
    following,
    motion,
    neighbors,
    raster,
    reaction,
    safety,
    situation,
    stepping,
)
from simyard.driving.simulator.traffic import get_traffic
from simyard.driving.states import EMPTY_SLOT, view_records, view_states

OPTION_DTYPE = np.dtype([("speed", "f8"), ("steps", "i8")])
FALLBACK_OPTION = 0
"""The option that stops soonest. It is always allowed and never interrupted, but may still collide."""

FORECAST_STEPS = 40
MAX_FORECAST_GAP_M = 2.0

_MIN_STEP_LIMIT, _STEP_LIMIT_FACTOR = 1000, 2


@dataclass(frozen=True)
class OptionSteps:
    """The steps that a batch of options executed."""

    states: Array
    """The state before each step, sorted by episode and then by time."""
    counts: Array
    """The step count of each episode."""


class Simulator:
    """A stateless simulator whose methods take an array of episode states.

    A state has the fields `vehicle`, `steps`, `ending` (an `Ending`), `v` [m/s] and `s`, the last five arc lengths [m].
    With reactive traffic, its field `others` holds the same for each vehicle that has left its recording.

    Attributes:
        options: The target `speed` [m/s] and the duration in `steps` of each option.
        step_limits: The step count at which each vehicle's episode times out.
    """

    def __init__(self, scene: Scene, rules: Rules | None = None) -> None:
        self.scene, self.rules = scene, rules or Rules()
        self.options = np.array(list(product(self.rules.option_speeds_mps, self.rules.option_steps)), OPTION_DTYPE)
        self.step_limits = np.maximum(_STEP_LIMIT_FACTOR * scene.recorded_step_counts, _MIN_STEP_LIMIT)
        if self.rules.max_steps:
            self.step_limits[:] = self.rules.max_steps
        self._traffic = get_traffic(scene)
        self._uses_circles = self.rules.mask == "circles"
        self._max_replayed_count = int(np.diff(self._traffic.frame_offsets).max())
        is_reactive = self.rules.traffic == "reactive" and scene.is_replayed
        self._slot_count = self._max_replayed_count + reaction.MAX_OVERDUE_COUNT if is_reactive else 0

    def create_states(self, vehicles: ArrayLike) -> Array:
        """Return the state at the first recorded frame of each vehicle index."""
        indices = np.arange(len(self.scene.vehicles))[np.atleast_1d(vehicles)]
        records = np.zeros((len(indices), 1 + self._slot_count), STATE_DTYPE)
        records["vehicle"][:, 1:] = EMPTY_SLOT
        states = view_states(records)
        states["vehicle"], states["v"] = indices, self.scene.rows["v"][self.scene.vehicles["first_row"][indices]]
        return states

    def step(self, states: Array, accelerations_mps2: ArrayLike) -> None:
        """Advance `states` in place by 0.1 s."""
        accelerations = np.full(len(states), accelerations_mps2, float)
        if np.isnan(accelerations).any():
            raise ValueError(f"accelerations_mps2 contains NaN: {accelerations}")
        records = self._view_own_records(states)
        stepping.step_episodes(
            self._traffic, records, accelerations, self.step_limits, self._allocate_neighbors(records)
        )

    def run_options(self, states: Array, options: ArrayLike, *, keep_traffic: bool = True) -> OptionSteps:
        """Advance `states` in place until each option completes or is predicted to collide, or its episode ends.

        An option always runs its first step, even if the mask forbids it. Without `keep_traffic`, the returned
        states have no field `others`, which is faster.
        """
        indices, records = np.full(len(states), options), self._view_own_records(states)
        if (indices < 0).any():
            raise IndexError(f"options must be at least 0, not {indices.min()}")
        max_steps, counts = self.rules.option_steps[-1], np.empty(len(states), np.int64)
        visited = np.empty((len(states) * max_steps, records.shape[1] if keep_traffic else 1), STATE_DTYPE)
        total = stepping.run_options(
            self._traffic,
            records,
            self.options[indices],
            self.is_interruptible(indices),
            self._uses_circles,
            self.step_limits,
            self._allocate_neighbors(records),
            np.empty((max_steps, 1), safety.PLAN_DTYPE),
            np.empty(1, np.int64),
            np.empty((1, 2)),
            visited,
            counts,
        )
        return OptionSteps(view_states(visited[:total]), counts)

    def is_interruptible(self, options: Array) -> Array:
        """Return whether each option index ends early once its remainder is predicted to collide."""
        return np.asarray((options != FALLBACK_OPTION) & (self.rules.mask != "none"))

    def compute_masks(self, states: Array) -> Array:
        """Return which options are allowed, as bool of shape (states, options)."""
        if self.rules.mask == "none":
            return np.ones((len(states), len(self.options)), bool)
        allowed = self.check_plans(states, self.options[None])
        allowed[:, FALLBACK_OPTION] = True
        return allowed

    def check_plans(self, states: Array, plans: Array) -> Array:
        """Return whether each `OPTION_DTYPE` record in `plans`, shape (states or 1, plans), is predicted to be safe."""
        return np.asarray(np.isinf(self._scan_plans(states, plans, 0, self._uses_circles, 0.0)[..., 1]))

    def render_rasters(self, states: Array) -> Array:
        """Return the last five views, newest first and with the ego facing right: uint8, shape (states, 5, px, px)."""
        out = np.zeros((len(states), HISTORY_LENGTH, self.rules.raster_px, self.rules.raster_px), np.uint8)
        records, scale = self._view_records(states), self.rules.metres_per_px
        raster.draw_rasters(
            self._traffic,
            self._road_edges,
            records,
            scale,
            self._allocate_neighbors(records),
            np.empty((2, raster.GROUP_SIZE), np.int32),
            out,
        )
        return out

    def compute_situations(self, states: Array) -> Array:
        """Return the values that `kernels.situation.FEATURES` names, shape (states, features)."""
        out, path = np.empty((len(states), len(situation.FEATURES))), np.empty((situation.PATH_POINT_COUNT, 3))
        records = self._view_records(states)
        situation.compute_situations(self._traffic, records, self._allocate_neighbors(records), path, out)
        return out

    def forecast_options(self, states: Array) -> Array:
        """Forecast each option for 4 s, holding its final speed.

        Returns:
            Shape (states, options, 2): the minimum gap [m], at most 2, and the first collision's step or infinity.
        """
        return self._scan_plans(states, self.options[None], FORECAST_STEPS, False, MAX_FORECAST_GAP_M)

    def compute_poses(self, states: Array) -> Array:
        """Return each ego's x [m], y [m] and heading [rad], shape (states, 3)."""
        out, vehicles = np.empty((len(states), 3)), self._view_records(states)["vehicle"][:, 0].copy()
        motion.compute_path_poses(self.scene.rows, self.scene.vehicles, vehicles, states["s"][:, 0].copy(), out)
        return out

    def list_neighbors(self, state: Array) -> Array:
        """Return a `NEIGHBOR_DTYPE` record for each other vehicle that is present in a state array of length 1."""
        records = self._view_records(state)
        out = self._allocate_neighbors(records)
        return out[: neighbors.list_neighbors(self._traffic, records[0], out)]

    def find_collisions(self, states: Array) -> Array:
        """Return the `NEIGHBOR_DTYPE` record of a vehicle that touches each ego. Its `vehicle` is -1 if none does."""
        records, out = self._view_records(states), np.zeros(len(states), neighbors.NEIGHBOR_DTYPE)
        out["vehicle"] = -1
        safety.find_collisions(self._traffic, records, self._allocate_neighbors(records), out)
        return out

    def check_entries(self, states: Array, is_late: Array) -> Array:
        """Return whether each ego, which is at the start of its path, has room to enter the scene."""
        records, out = self._view_records(states), np.empty(len(states), bool)
        following.check_entries(self._traffic, records, is_late, self._allocate_neighbors(records), out)
        return out

    @cached_property
    def _road_edges(self) -> raster.RoadEdges:
        kinds = [LineKind.CURB] if self.rules.road_edges == "curbs" else [LineKind.CURB, LineKind.BARRIER]
        return raster.group_road_edges(
            [self.scene.get_segments(index, kinds) for index in range(len(self.scene.locations))]
        )

    def _scan_plans(self, states: Array, plans: Array, horizon: int, use_circles: bool, margin_m: float) -> Array:
        records, plan_count = self._view_records(states), plans.shape[1]
        out = np.empty((len(states), plan_count, 2))
        safety.scan_options(
            self._traffic,
            records,
            plans,
            horizon,
            use_circles,
            margin_m,
            self._allocate_neighbors(records),
            np.empty((horizon or plans["steps"].max(initial=0), plan_count), safety.PLAN_DTYPE),
            np.empty(plan_count, np.int64),
            out,
        )
        return out

    def _allocate_neighbors(self, records: Array) -> Array:
        return np.empty(self._max_replayed_count + records.shape[1] + 1, neighbors.NEIGHBOR_DTYPE)

    def _view_records(self, states: Array) -> Array:
        """Return `view_records(states)` after checking the vehicle indices, because the kernels do no bounds checks."""
        records, vehicle_count = view_records(states), len(self.scene.vehicles)
        if neighbors.has_unknown_vehicle(records, vehicle_count):
            raise ValueError(f"states belong to another scene: this one has {vehicle_count} vehicles")
        return records

    def _view_own_records(self, states: Array) -> Array:
        """Also check the slot count, which determines whether traffic reacts."""
        records = self._view_records(states)
        if records.shape[1] != 1 + self._slot_count:
            raise ValueError(f"states must come from create_states on this scene, with traffic={self.rules.traffic!r}")
        return records
