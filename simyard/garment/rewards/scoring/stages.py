"""The two cached stages of an evaluation. Each one's key covers the code that its function here reaches."""

import math
import time
from dataclasses import asdict
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from simyard.errors import SimyardError
from simyard.garment.geometry.arrays import Surface
from simyard.garment.geometry.shape_distance import (
    MeasuredSurface,
    compute_f_score,
    compute_shape_distance_cm,
    compute_vertex_areas_cm2,
)
from simyard.garment.pattern import Pattern, parse_pattern
from simyard.garment.patternfiles import PatternError, PatternSyntaxError
from simyard.garment.rewards import results
from simyard.garment.rewards.ground_truth.meshes import SampleVersion, read_true_pattern, read_truth
from simyard.garment.rewards.items import PatternText
from simyard.garment.rewards.results import EvaluationError, EvaluationResult, attribute_errors
from simyard.garment.rewards.scoring.requests import EvaluationRequest, load_body
from simyard.garment.workers import get_worker_simulator
from simyard.runtime.terminal import escape_surrogates
from simyard.store import Artifact, Workspace

if TYPE_CHECKING:
    from simyard.garment.drape import Job

MESH_FILE = "drape.npz"


class DrapeOutput(NamedTuple):
    """The content of a drape's artifact."""

    values: dict[str, Any]
    surface: Surface | None = None
    """None if the pattern could not be meshed."""

    def write(self, work: Workspace) -> dict[str, Any]:
        """Write the mesh into `work.folder`, and return the artifact's result."""
        if self.surface:
            vertices, faces = self.surface
            np.savez(work.folder / MESH_FILE, vertices=vertices, faces=faces.astype(np.min_scalar_type(len(vertices))))
        return self.values


def load_surface(drape: Artifact) -> Surface:
    arrays = drape[MESH_FILE].load()
    return Surface(arrays["vertices"], arrays["faces"].astype(int))


def describe_pattern_error(error: SimyardError) -> EvaluationResult:
    cause = results.NOT_JSON if isinstance(error, PatternSyntaxError) else results.INVALID_PATTERN
    return EvaluationResult(cause, escape_surrogates(str(error)), sim_s=0.0)


@lru_cache(maxsize=1)  # Both stages of an item need it.
def _load_pattern(text: PatternText) -> Pattern:
    with attribute_errors(results.BAD_ITEM):
        content = text.read()
    return parse_pattern(content)


def create_job(request: EvaluationRequest) -> "Job":
    """Read a request's pattern and body. Raises PatternError or EvaluationError."""
    from simyard.garment.drape import Job

    pattern, setup = _load_pattern(request.text), request.setup
    with attribute_errors(results.BAD_BODY):
        return Job(pattern, load_body(setup.mesh, setup.labels, setup.measurements), setup.props, setup.quality)


def compute_drape(request: EvaluationRequest) -> DrapeOutput:
    """Drape a request on this worker's device. Raises EvaluationError if its pattern file or body is unreadable."""
    from simyard.garment.drape import drape

    started_s = time.perf_counter()
    try:
        result = drape(create_job(request), get_worker_simulator())
    except PatternError as error:
        evaluation = describe_pattern_error(error)._replace(sim_s=time.perf_counter() - started_s)
        return DrapeOutput({"evaluation": evaluation._asdict()})
    fails, sim_s = result.verdict.fails, time.perf_counter() - started_s
    evaluation = EvaluationResult(
        next(iter(fails), None), "; ".join(fails.values()) or None, result.sim_ok, sim_s=sim_s
    )
    evaluation = evaluation._replace(
        repairs=list(result.repairs) or None, strain=None if "crashes" in fails else round(result.strain, 6)
    )
    values = {"evaluation": evaluation._asdict(), "verdict": asdict(result.verdict), "frames": result.frames}
    return DrapeOutput(values, result.surface)


def compute_distance(drape: Artifact, request: EvaluationRequest, version: SampleVersion) -> dict[str, Any]:
    """Return the drape's evaluation with its distances from the ground truth, so that a later hit takes one look-up."""
    from simyard.garment.geometry.chamfer import compute_vertex_chamfer, compute_vertex_distances, sum_mean_distances
    from simyard.garment.rewards.evaluation.pattern_metrics import compute_pattern_metrics

    assert request.truth
    started_s, evaluation = time.perf_counter(), EvaluationResult(**drape.result["evaluation"])
    surface, truth = load_surface(drape), read_truth(request.truth, version.mesh)
    with np.errstate(all="ignore"):
        own, true = (
            MeasuredSurface(mesh.vertices, compute_vertex_areas_cm2(mesh), compute_vertex_distances(mesh, other))
            for mesh, other in ((surface, truth), (truth, surface))
        )
    if not 0 < (true_area_cm2 := float(true.areas_cm2.sum())) < math.inf:
        raise EvaluationError(results.UNREADABLE_TRUTH, f"{request.truth.path}: its area is {true_area_cm2:g} cm2")
    if request.metric == "vertex":
        chamfer_cm = compute_vertex_chamfer(surface, truth)
    else:
        chamfer_cm = sum_mean_distances((surface, truth), (own.distances_cm, true.distances_cm))
    if not math.isfinite(chamfer_cm):
        raise EvaluationError(results.UNREADABLE_TRUTH, f"{request.truth.path}: its chamfer is {chamfer_cm}")

    area_ratio, pattern_metrics = float(own.areas_cm2.sum()) / true_area_cm2, None
    if true_pattern := read_true_pattern(request.truth, version.specification):
        pattern = _load_pattern(request.text)
        area_ratio = pattern.area_cm2 / true_pattern.area_cm2
        pattern_metrics = {
            name: round(value, 6) for name, value in compute_pattern_metrics(pattern, true_pattern).items()
        }
    evaluation = evaluation._replace(
        chamfer_cm=chamfer_cm if evaluation.sim_ok else None,
        shape_cm=round(compute_shape_distance_cm(own, true), 6),
        area_ratio=float(f"{area_ratio:.6g}"),
        f_score=round(compute_f_score(own, true), 6),
        pattern_metrics=pattern_metrics,
        chamfer_s=time.perf_counter() - started_s,
    )
    return {"evaluation": evaluation._asdict()}
