"""The interface through which a drape runs its stages, and its implementation in the calling process."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from typing import Protocol

from simyard.garment.drape.solver import Solver, Stage, StageResult
from simyard.runtime.progress import raise_if_cancelled

_solver_lock = threading.Lock()  # Warp's CPU graph capture records the launches of all threads.


class Simulator(Protocol):
    def start_stage(self, stage: Stage) -> AbstractContextManager[Callable[[], StageResult]]:
        """Start a stage, and yield a function that waits for its result."""


class LocalSimulator:
    """Runs one stage at a time on `device`, when its result is asked for."""

    def __init__(self, device: str) -> None:
        self._device = device

    @contextmanager
    def start_stage(self, stage: Stage) -> Iterator[Callable[[], StageResult]]:
        yield partial(self._run_stage, stage)

    def _run_stage(self, stage: Stage) -> StageResult:
        with _solver_lock:
            solver = _get_solver(self._device)
            solver.clear()
            solver.add_stage(None, stage)
            while not (results := solver.advance()):
                raise_if_cancelled()
            return results[None]


@cache
def _get_solver(device: str) -> Solver:
    return Solver(device, slot_count=1)


CPU_SIMULATOR = LocalSimulator("cpu")
