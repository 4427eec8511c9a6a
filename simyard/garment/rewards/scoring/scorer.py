"""Evaluating requests: from the cache where possible, and otherwise in the worker pool."""

import threading
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path

from simyard.errors import InputError
from simyard.garment.config import RewardConfig
from simyard.garment.pattern import parse_pattern
from simyard.garment.patternfiles import PatternError
from simyard.garment.rewards import results
from simyard.garment.rewards.ground_truth.meshes import get_sample_version
from simyard.garment.rewards.ground_truth.trees import open_tree
from simyard.garment.rewards.results import EvaluationError, EvaluationResult
from simyard.garment.rewards.scoring.cache import KEPT_FILES_MARKER, CacheKeys, load_evaluation
from simyard.garment.rewards.scoring.requests import EvaluationRequest
from simyard.garment.rewards.scoring.stages import describe_pattern_error
from simyard.garment.rewards.scoring.worker import Evaluator, WorkerResponse, WorkItem, initialize_worker
from simyard.garment.workers import Gpu, get_default_worker_count, prepare_workers
from simyard.runtime.children import ChildTimeoutError, WorkerPool, wait_for_result
from simyard.runtime.progress import Progress
from simyard.store import Artifact, Store

Evaluations = dict[EvaluationRequest, EvaluationResult]


class Scorer:
    """Evaluates requests for the flow and for the server. It is thread-safe.

    Args:
        config: Gives the timeout and the worker count.
        store: The cache.
        keep_directory: Receives each drape's meshes and renders.

    Attributes:
        drape_count: How many garments its workers have draped.
    """

    def __init__(self, config: RewardConfig, store: Store, keep_directory: Path | None = None) -> None:
        self._config, self._store, self._keep_directory = config, store, keep_directory
        self._keys, self._lock = CacheKeys.from_code(), threading.Lock()
        self._new_artifacts: list[Artifact] = []
        self.drape_count = 0

    def find_evaluations(self, requests: Sequence[EvaluationRequest]) -> Iterator[EvaluationResult | None]:
        """Yield the evaluation of each request that is cached or does not parse, and None for each other."""
        try:
            cached = self._find_cached(requests)
        except InputError as error:
            cached = dict.fromkeys(requests, EvaluationError(results.STORAGE, str(error)).result)
        for request in requests:
            yield cached.get(request) or _evaluate_invalid_pattern(request)

    def split_cached(self, requests: Sequence[EvaluationRequest]) -> tuple[Evaluations, list[EvaluationRequest]]:
        """Return the evaluations that `find_evaluations` gives, and the requests that need a worker."""
        evaluations = list(zip(requests, self.find_evaluations(requests), strict=True))
        misses = [request for request, evaluation in evaluations if evaluation is None]
        return {request: evaluation for request, evaluation in evaluations if evaluation}, misses

    def find_drapes(self, requests: Sequence[EvaluationRequest]) -> list[Artifact | None]:
        """Return each request's drape artifact, or None if it is not in the store."""
        return self._store.find_many(map(self._keys.build_drape_recipe, requests))

    @contextmanager
    def start_workers(self, worker_count: int, gpus: Sequence[Gpu], *, persistent: bool = True) -> Iterator[WorkerPool]:
        """Run the pool that `submit` uses. Without `gpus`, it drapes on the CPU."""
        with prepare_workers(worker_count, gpus) as specs:
            self._pool = WorkerPool(
                Evaluator(self._store.url, self._keep_directory).evaluate,
                specs,
                initializer=initialize_worker,
                timeout_s=self._config.sim_timeout,
                persistent=persistent,
                convert_outcome=self._record_response,
            )
            with self._pool:
                yield self._pool

    def submit(self, requests: Sequence[EvaluationRequest], client: Hashable = None) -> list[Future[EvaluationResult]]:
        """Return a future for each request. Only those that `find_evaluations` misses are queued, under `client`."""
        futures: list[Future[EvaluationResult]] = []
        for request, evaluation in zip(requests, self.find_evaluations(requests), strict=True):
            futures.append(Future() if evaluation else self._pool.submit(WorkItem(request), client=client, key=request))
            if evaluation:
                futures[-1].set_result(evaluation)
        return futures

    def evaluate(
        self, requests: Sequence[EvaluationRequest], device: str, *, force: bool = False, label: str = "draping"
    ) -> list[EvaluationResult]:
        """Start workers on `device`, and evaluate requests that missed the cache. With `force`, replace any hit."""
        gpus = [] if device == "cpu" else [Gpu(device)]
        worker_count = min(self._config.workers or get_default_worker_count(len(gpus)), len(requests))
        first_by_drape: dict[object, EvaluationRequest] = {}
        passes: tuple[list[WorkItem], list[WorkItem]] = [], []  # The second reuses the drapes of the first.
        for request in requests:
            is_repeat = first_by_drape.setdefault((request.text, request.setup), request) is not request
            passes[is_repeat].append(WorkItem(request, force and not is_repeat, force))
        evaluations, progress = Evaluations(), Progress(label, len(requests))
        with self.start_workers(worker_count, gpus) as pool:
            for items in passes:
                futures = [pool.submit(item) for item in items]
                pool.wait_until_ready()
                for item, future in zip(items, futures, strict=True):
                    evaluations[item.request] = wait_for_result(future)
                    progress.advance()
        return [evaluations[request] for request in requests]

    def pop_new_artifacts(self) -> list[Artifact]:
        """Return the artifacts that the workers have stored since the last call."""
        with self._lock:
            artifacts, self._new_artifacts = self._new_artifacts, []
        return artifacts

    def _find_cached(self, requests: Sequence[EvaluationRequest]) -> Evaluations:
        """Look up the distances, and then the drapes of the other requests, concurrently on S3."""
        keys, cached = self._keys, Evaluations()
        truths = list({request.truth for request in requests if request.truth})
        tree = open_tree(truths[0].root if truths else "")
        versions = dict(zip(truths, tree.map(get_sample_version, truths), strict=True))
        recipes = {
            request: keys.build_distance_recipe(request, versions[request.truth])
            for request in requests
            if request.truth
        }
        for request, distance in zip(recipes, self._store.find_many(recipes.values()), strict=True):
            if distance:
                cached[request] = load_evaluation(distance)
        remaining = [request for request in requests if request not in cached]
        for request, drape in zip(remaining, self.find_drapes(remaining), strict=True):
            if drape and not request.select_truth(evaluation := load_evaluation(drape)):
                cached[request] = evaluation
        if self._keep_directory:
            for request in [request for request in cached if cached[request].cause != results.INVALID_PATTERN]:
                directory, evaluation = self._keep_directory / keys.build_drape_recipe(request).key, cached.pop(request)
                if (directory / KEPT_FILES_MARKER).exists():
                    cached[request] = evaluation._replace(work_dir=str(directory))
        return cached

    def _record_response(self, response: WorkerResponse | Exception) -> EvaluationResult:
        """Convert a worker's response or exception to an evaluation, and record the artifacts that it stored."""
        if isinstance(response, ChildTimeoutError):
            reason = f"the drape exceeded --sim-timeout ({self._config.sim_timeout:g} s)"
            return EvaluationResult(results.TIMEOUT, reason)
        if isinstance(response, Exception):
            return EvaluationError(results.WORKER_CRASH, f"{type(response).__name__}: {response}").result
        with self._lock:
            self._keys = response.keys  # A replacement worker loads the code that is on disk by then.
            self.drape_count += response.is_draped
            self._new_artifacts += response.new_artifacts
        return response.evaluation


def _evaluate_invalid_pattern(request: EvaluationRequest) -> EvaluationResult | None:
    """Return the evaluation of a pattern that does not parse, else None. Parsing costs less than caching it."""
    with suppress(Exception):  # Any other error recurs in the worker, which reports it for this item alone.
        try:
            parse_pattern(request.text.read())
        except PatternError as error:
            return describe_pattern_error(error)
    return None
