"""Two-stage draping: simulate a coarse mesh to rest, then refine the result on a fine mesh."""

import time
from dataclasses import dataclass, field

import numpy as np

from simyard.garment.body.model import Body
from simyard.garment.config import Quality, SimProps
from simyard.garment.drape.packing import EQUILIBRIUM_WINDOW_FRAMES, pack_cloth
from simyard.garment.drape.placement import compute_start_positions_cm
from simyard.garment.drape.queries import find_closest_points
from simyard.garment.drape.simulators import CPU_SIMULATOR, Simulator
from simyard.garment.drape.solver import Stage
from simyard.garment.drape.validation import ValidationResult, validate_drape
from simyard.garment.drape.wear import ClothState, find_misplaced_piece
from simyard.garment.geometry.arrays import FloatArray, IndexArray, Surface, compute_norms, sum_by_group
from simyard.garment.pattern import Pattern
from simyard.garment.pattern.meshing import GarmentMesh, estimate_vertex_count, mesh_pattern, validate_mesh_size

_STAGE_RESOLUTIONS: dict[Quality, tuple[float, ...]] = {"full": (2.0, 1.0), "coarse": (2.2,)}
"""The edge length of each stage's mesh, as a multiple of `resolution_scale`."""

_MIN_FREE_FRAMES = 5
_REFINING_FRAMES = 200
"""The part of `max_sim_steps` that is reserved for the fine stage."""
_MIN_REFINING_FRAMES = 40
_BUDGET_VERTEX_COUNT = 70_000
"""The work budget is that of a garment with this many vertices at 1 cm that runs for all of `max_sim_steps`."""


@dataclass(frozen=True, eq=False)
class Job:
    """The inputs of one drape."""

    pattern: Pattern
    body: Body
    props: SimProps = field(default_factory=SimProps)
    quality: Quality = "full"


@dataclass(frozen=True, eq=False)
class Drape:
    """A simulated and validated garment."""

    mesh: GarmentMesh
    positions_cm: FloatArray
    """The final vertex positions, shape (vertex_count, 3)."""
    verdict: ValidationResult
    frames: int
    """The number of simulated frames of 1/60 s."""
    duration_s: float
    """Wall time of meshing, simulation and validation."""

    @property
    def sim_ok(self) -> bool:
        """Whether the drape passed validation."""
        return not self.verdict.fails

    @property
    def repairs(self) -> tuple[str, ...]:
        """A description of each fault of the pattern that was repaired."""
        return self.mesh.pattern.repairs

    @property
    def strain(self) -> float:
        """The 90th percentile of the edges' relative elongation, or 0 if that is negative."""
        start_cm, end_cm = self.positions_cm.take(self.mesh.edges.T, axis=0)
        return max(float(np.percentile(compute_norms(end_cm - start_cm) / self.mesh.rest_lengths_cm, 90)) - 1, 0.0)

    @property
    def surface(self) -> Surface:
        """The draped mesh [cm]."""
        return Surface(self.positions_cm, self.mesh.faces)


def drape(job: Job, simulator: Simulator = CPU_SIMULATOR) -> Drape:
    """Drape one garment. A failed drape is returned, with the reasons in `verdict.fails`.

    Args:
        job: The inputs.
        simulator: Runs the stages. Default: one CPU core.

    Raises:
        PatternError: If the pattern cannot be meshed at this resolution.
    """
    start_time_s = time.perf_counter()
    validate_mesh_size(job.pattern, job.props.resolution_scale)
    mesh = _mesh_stage(job, 0)
    if reason := _find_rejection_reason(job, mesh):
        mesh, verdict = mesh_final_stage(job), ValidationResult({"static_equilibrium": reason}, 0, 0)
        return Drape(mesh, job.body.lift_points(mesh.initial_positions_cm), verdict, 0, 0.0)

    stage = _create_initial_stage(job, mesh)
    if _get_refining_frames(job):
        with simulator.start_stage(stage) as wait_for_result:  # A GPU simulates while the fine mesh is prepared.
            coarse_mesh, mesh = mesh, mesh_final_stage(job)
            packed = pack_cloth(mesh, job.body, job.props, is_refining=True)
            corners, weights = _locate_points(mesh, coarse_mesh)
            coarse = wait_for_result()
        points_cm = np.einsum("nk,nkd->nd", weights, coarse.positions_cm[corners])
        copy_counts = np.bincount(mesh.point_vertices)[:, None]
        positions_cm = sum_by_group(mesh.point_vertices, points_cm, mesh.vertex_count) / copy_counts
        stage = Stage(packed, positions_cm, coarse.end_frame, *_compute_refining_end_frames(job, coarse.end_frame))
    with simulator.start_stage(stage._replace(finds_intersections=True)) as wait_for_result:
        result = wait_for_result()
    cloth = ClothState(mesh, job.body, result.positions_cm)
    verdict = validate_drape(cloth, result, job.props, is_over_budget=stage.max_end_frame < job.props.max_sim_steps)
    return Drape(mesh, result.positions_cm, verdict, round(result.end_frame), time.perf_counter() - start_time_s)


def mesh_final_stage(job: Job) -> GarmentMesh:
    """Return the mesh of the job's drape. That of a job beyond the work budget is the coarse one."""
    return _mesh_stage(job, 0 if _is_oversized(job) else -1)


def _mesh_stage(job: Job, stage_index: int) -> GarmentMesh:
    return mesh_pattern(job.pattern, _STAGE_RESOLUTIONS[job.quality][stage_index] * job.props.resolution_scale)


def _get_refining_frames(job: Job) -> float:
    return min(_REFINING_FRAMES, job.props.max_sim_steps / 4) if len(_STAGE_RESOLUTIONS[job.quality]) > 1 else 0


def _compute_budget_frames(job: Job) -> float:
    """Return the frames that the work budget allows the first stage. Work is proportional to frames / resolution^3."""
    resolutions, refining_frames = _STAGE_RESOLUTIONS[job.quality], _get_refining_frames(job)
    refining_work = refining_frames * (resolutions[0] / resolutions[-1]) ** 3
    max_work = job.props.max_sim_steps - refining_frames + refining_work
    return max_work * _BUDGET_VERTEX_COUNT / estimate_vertex_count(job.pattern, 1.0) - refining_work


def _is_oversized(job: Job) -> bool:
    """Return whether the work budget would end the first stage before the garment may be tested for rest."""
    props = job.props
    min_frames = max(props.zero_gravity_steps, props.options.attachment_frames) + _MIN_FREE_FRAMES
    return _compute_budget_frames(job) < min(min_frames, props.max_sim_steps - _get_refining_frames(job))


def _find_rejection_reason(job: Job, mesh: GarmentMesh) -> str | None:
    """Return the reason if the pattern is too large or is placed below the body."""
    if _is_oversized(job):
        return f"the garment's {mesh.face_areas_cm2.sum() / 1e4:,.1f} m2 of cloth exceed the work budget"
    return find_misplaced_piece(ClothState(mesh, job.body, job.body.lift_points(mesh.initial_positions_cm)))


def _create_initial_stage(job: Job, mesh: GarmentMesh) -> Stage:
    """Create the coarse stage, which cannot end until gravity has acted on the unattached garment."""
    props, packed = job.props, pack_cloth(mesh, job.body, job.props)
    attachment_frames = props.options.attachment_frames if len(packed.values["attachments"]) else 0
    min_end_frame = max(props.zero_gravity_steps, attachment_frames) + _MIN_FREE_FRAMES
    max_end_frame = min(props.max_sim_steps - _get_refining_frames(job), _compute_budget_frames(job))
    return Stage(packed, compute_start_positions_cm(mesh, job.body), 0.0, min_end_frame, max_end_frame)


def _compute_refining_end_frames(job: Job, start_frame: float) -> tuple[float, float]:
    """Return the fine stage's earliest and latest end. It may spend what the first stage left of the work budget."""
    (first, last), refining_frames = _STAGE_RESOLUTIONS[job.quality], _get_refining_frames(job)
    spare_frames = (_compute_budget_frames(job) - start_frame) * (last / first) ** 3
    return (
        start_frame + min(_MIN_REFINING_FRAMES, refining_frames - EQUILIBRIUM_WINDOW_FRAMES),
        min(job.props.max_sim_steps, start_frame + refining_frames + spare_frames),
    )


def _locate_points(fine: GarmentMesh, coarse: GarmentMesh) -> tuple[IndexArray, FloatArray]:
    """Return the three coarse vertices and weights that interpolate each fine point, in flat panel coordinates."""
    corners, weights = find_closest_points(fine.stacked_points_cm, Surface(coarse.stacked_points_cm, coarse.flat_faces))
    return coarse.point_vertices[corners], weights
