"""The worker process, which computes and stores the drapes and distances that are not cached."""

import gc
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

from simyard.errors import SimyardError, translate_write_errors
from simyard.garment.config import RenderProps
from simyard.garment.rewards import results
from simyard.garment.rewards.ground_truth.meshes import get_sample_version
from simyard.garment.rewards.results import EvaluationError, EvaluationResult, attribute_errors
from simyard.garment.rewards.scoring import stages
from simyard.garment.rewards.scoring.cache import KEPT_FILES_MARKER, CacheKeys, load_evaluation
from simyard.garment.rewards.scoring.requests import EvaluationRequest
from simyard.runtime.locks import acquire_any_lock
from simyard.store import Artifact, Store


class WorkItem(NamedTuple):
    """A request, and which of its stages to compute even if they are cached."""

    request: EvaluationRequest
    force_drape: bool = False
    force_distance: bool = False


@dataclass
class WorkerResponse:
    """A worker's result for one WorkItem."""

    keys: CacheKeys
    """The cache keys of the code that the worker has loaded."""
    evaluation: EvaluationResult = field(default_factory=EvaluationResult)
    is_draped: bool = False
    """Whether the solver ran."""
    new_artifacts: list[Artifact] = field(default_factory=list)


@cache
def initialize_worker() -> CacheKeys:
    """Import and compile everything now, outside any timeout, and return the keys of the code that was loaded."""
    keys = CacheKeys.from_code()
    gc.disable()  # A collection would only traverse what the imports create.
    from simyard.garment.drape.solver import load_kernels
    from simyard.garment.precompilation import load_distance_kernels
    from simyard.garment.rewards.evaluation import pattern_metrics  # noqa: F401

    load_kernels("cpu")
    load_distance_kernels()
    gc.freeze()
    gc.enable()
    if CacheKeys.from_code() != keys:
        raise SimyardError("simyard's code changed while a worker was loading it; run the command again")
    return keys


@dataclass(frozen=True)
class Evaluator:
    """Evaluates work items in a worker process. The pool calls `evaluate`."""

    store_url: str
    keep_directory: Path | None = None
    """Receives each drape's meshes and renders."""

    def evaluate(self, item: WorkItem) -> WorkerResponse:
        """Look up or compute the item's drape, and then its distance. An EvaluationError becomes the evaluation."""
        store, response = Store(self.store_url), WorkerResponse(initialize_worker())
        recipe = response.keys.build_drape_recipe(item.request)
        try:
            with attribute_errors(results.STORAGE):
                drape = None if item.force_drape else store.find(recipe, verify_checksums=True)
            if drape is None:
                output = stages.compute_drape(item.request)
                with attribute_errors(results.STORAGE):
                    drape = store.create(recipe, output.write, replace=item.force_drape)
                response.is_draped = output.surface is not None
                response.new_artifacts.append(drape)
            with attribute_errors(results.STORAGE):
                response.evaluation = self._measure_drape(store, item, drape, response)
        except EvaluationError as error:
            response.evaluation = error.result
        return response

    def _measure_drape(
        self, store: Store, item: WorkItem, drape: Artifact, response: WorkerResponse
    ) -> EvaluationResult:
        """Return the evaluation of `drape`, with its distances if it has a mesh and a readable ground truth."""
        request, work_directory = item.request, None
        if self.keep_directory and stages.MESH_FILE in drape.manifest.files:
            _write_drape_files(request, drape, work_directory := self.keep_directory / drape.key)
        evaluation = load_evaluation(drape, work_directory)
        if (truth := request.select_truth(evaluation)) is None:
            return evaluation
        version = get_sample_version(truth)
        try:
            distance, is_cached = store.cached(
                response.keys.build_distance_recipe(request, version),
                lambda _: stages.compute_distance(drape, request, version),
                force=item.force_distance,
            )
        except EvaluationError as error:
            if error.result.cause != results.UNREADABLE_TRUTH:
                raise
            return evaluation.add_problem(error.result)
        if not is_cached:
            response.new_artifacts.append(distance)
        return load_evaluation(distance, work_directory)


def _write_drape_files(request: EvaluationRequest, artifact: Artifact, directory: Path) -> None:
    """Write what `simyard garment drape` writes. Meshing is deterministic, so only the positions were stored."""
    from simyard.garment.drape import Drape
    from simyard.garment.drape.engine import mesh_final_stage
    from simyard.garment.drape.validation import ValidationResult
    from simyard.garment.outputs import DrapeFiles

    lock = acquire_any_lock([f"garment files {directory.name[:2]}"], waiting_for="another worker's files")
    with lock, translate_write_errors(directory):
        if not (directory / KEPT_FILES_MARKER).exists():
            job, values = stages.create_job(request), artifact.result
            mesh, positions_cm = mesh_final_stage(job), stages.load_surface(artifact).vertices
            verdict = ValidationResult(**values["verdict"])
            drape = Drape(mesh, positions_cm, verdict, values["frames"], values["evaluation"]["sim_s"])
            DrapeFiles(directory, "garment", RenderProps()).write(drape, job.body, job.props)
            (directory / KEPT_FILES_MARKER).write_bytes(request.text.read())
