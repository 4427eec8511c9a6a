"""Draping many garments in worker processes."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from typing import Any

from simyard.errors import SimyardError
from simyard.garment.drape import Drape, Job, drape
from simyard.garment.drape.device_check import DeviceMismatchError, check_device
from simyard.garment.drape.simulators import LocalSimulator, Simulator
from simyard.garment.patternfiles import PatternError
from simyard.garment.workers import Gpu, get_default_worker_count, get_worker_simulator, prepare_workers
from simyard.runtime.children import ChildCrashedError, WorkerPool, wait_for_result

__all__ = ["DeviceMismatchError", "drape_many", "map_drapes"]

_PREFETCH_PER_WORKER = 8


def drape_many(
    jobs: Iterable[Job], *, device: str = "cpu", workers: int | None = None
) -> Iterator[Drape | SimyardError]:
    """Yield each job's drape in order, or its error if meshing fails or its worker crashes.

    Args:
        jobs: Consumed lazily.
        device: `cpu` or `cuda:N`.
        workers: The number of garments in progress at once, each in its own process. Default: one per core, or two
            with a GPU. With 1, everything runs in this process.

    Raises:
        DeviceMismatchError: If the GPU drapes a bundled garment differently from the CPU.
    """
    return map_drapes(drape, jobs, device, workers or get_default_worker_count(device != "cpu"))


def map_drapes[T, R](
    function: Callable[[T, Simulator], R], items: Iterable[T], device: str, worker_count: int
) -> Iterator[R | SimyardError]:
    """Yield the result, PatternError or worker crash of each `function(item, simulator)`, in order."""
    if worker_count == 1:
        check_device(device)
        outcomes = (_call_capturing_errors(function, item, LocalSimulator(device)) for item in items)
    else:
        outcomes = _map_in_pool(partial(_call_capturing_errors, function), items, device, worker_count)
    with closing(outcomes):
        for outcome in outcomes:
            if isinstance(outcome, Exception) and not isinstance(outcome, PatternError | ChildCrashedError):
                raise outcome
            yield outcome


def _call_capturing_errors[T, R](
    function: Callable[[T, Simulator], R], item: T, simulator: Simulator | None = None
) -> R | SimyardError:
    """Return the result, or an error that a retry would not cure."""
    try:
        return function(item, simulator or get_worker_simulator())
    except ChildCrashedError:
        raise
    except SimyardError as error:
        return error


def _map_in_pool(call: Callable[[Any], Any], items: Iterable[object], device: str, worker_count: int) -> Generator[Any]:
    """Yield outcomes in order, with bounded prefetching so that memory does not grow with the item count."""
    pending: deque[Future[Any]] = deque()
    gpus = [] if device == "cpu" else [Gpu(device)]
    with prepare_workers(worker_count, gpus) as specs, WorkerPool(call, specs) as pool:
        for item in items:
            pending.append(pool.submit(item))
            if len(pending) > worker_count * _PREFETCH_PER_WORKER:
                yield wait_for_result(pending.popleft())
        while pending:
            yield wait_for_result(pending.popleft())
