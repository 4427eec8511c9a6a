"""One round of a comparison: a new process for each revision, and alternating slices of the same loop.

Slices of a millisecond on one core see the same machine load, so its changes cancel. A process's memory layout and
hash seed also move its rate by about 2%, so both processes get the same ones, and each round gets new ones.
"""

import ctypes
import logging
import os
import random
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from itertools import cycle
from math import ceil, log
from typing import Any, NamedTuple

from simyard.errors import InputError, SimyardError
from simyard.runtime.children import Child
from simyard.runtime.progress import RunCancelledError, raise_if_cancelled
from simyard.throughput.comparison import worker
from simyard.throughput.comparison.worktrees import Worktrees
from simyard.throughput.config import ComparisonConfig
from simyard.throughput.measurement.runner import prepare_setup
from simyard.throughput.measurement.specs import WorkloadSpec, create_child

logger = logging.getLogger(__name__)

_SLICE_S = 0.001
_MAX_UNTIMED_STEPS = 2
_MAX_ELAPSED_FACTOR = 20
"""Ends a round in which untimed resets and messages take far longer than the steps."""
_QUERY_PERSONALITY, _ADDR_NO_RANDOMIZE = 0xFFFFFFFF, 0x0040000


@dataclass(frozen=True)
class Revision:
    """One side of a comparison."""

    commit: str | None = None
    """None for the user's files as they are."""
    python: str | None = None
    """The interpreter, if not the workload's usual one."""

    @property
    def label(self) -> str:
        name = self.commit[:7] if self.commit else "working tree"
        return f"{name} under {self.python}" if self.python else name


class RevisionError(SimyardError):
    """A revision cannot be built, or its workload fails."""

    def __init__(self, revision: Revision, cause: str) -> None:
        super().__init__(f"{revision.label}: {cause}")
        self.revision = revision


class Round(NamedTuple):
    base_rate: float
    head_rate: float
    unit: str

    @property
    def change_pct(self) -> float:
        return 100 * (self.head_rate / self.base_rate - 1)

    @property
    def log_ratio(self) -> float:
        return log(self.head_rate / self.base_rate)


@dataclass
class _Side:
    revision: Revision
    child: Child
    timeout_s: float
    unit_count: float = 0.0
    seconds: float = 0.0

    @contextmanager
    def attribute_errors(self) -> Iterator[None]:
        try:
            yield
        except RunCancelledError:
            raise
        except SimyardError as error:
            raise RevisionError(self.revision, str(error)) from error

    def receive_result(self) -> Any:
        with self.attribute_errors():
            result = self.child.receive(timeout_s=self.timeout_s)
            if result and "failure" in result:
                raise (InputError if result.get("is_input_error") else SimyardError)(result["failure"])
        return result


@contextmanager
def _disable_address_randomization() -> Iterator[None]:
    """Give the processes that this thread starts the same addresses, as `setarch -R` does, where Linux allows it."""
    if sys.platform != "linux":
        yield
        return
    set_personality = ctypes.CDLL(None).personality
    previous = set_personality(ctypes.c_ulong(_QUERY_PERSONALITY))
    set_personality(previous | _ADDR_NO_RANDOMIZE)
    try:
        yield
    finally:
        set_personality(previous)


@dataclass
class RoundRunner:
    """Measures rounds of one workload. The caller must hold the lock of the device in `spec`."""

    spec: WorkloadSpec
    worktrees: Worktrees
    settings: ComparisonConfig
    _has_warned: bool = False

    def measure_round(self, base: Revision, head: Revision) -> Round:
        """Return both revisions' rates, or raise RevisionError."""
        layout_seed = random.randrange(2**32)
        with ExitStack() as stack:
            sides = []
            for revision in (base, head):
                child = create_child(revision.python or self.spec.python, PYTHONHASHSEED=str(layout_seed))
                sides.append(_Side(revision, stack.enter_context(child), self.settings.timeout_s))
            shuffled_sides = random.sample(sides, len(sides))
            descriptions = self._load_workloads(shuffled_sides, layout_seed)
            if len(units := {description["unit"] for description in descriptions}) > 1:
                raise RevisionError(head, f"the revisions count different units: {' and '.join(sorted(units))}")
            self._alternate_slices(shuffled_sides, descriptions)
        base_rate, head_rate = (side.unit_count / side.seconds for side in sides)
        return Round(base_rate, head_rate, units.pop())

    def _load_workloads(self, sides: Sequence[_Side], layout_seed: int) -> list[dict[str, Any]]:
        for side in sides:
            factory, checkout, worktree = self.spec.factory, None, None
            with side.attribute_errors():
                if side.revision.commit:
                    path = self.worktrees.check_out(side.revision.commit)
                    factory = self.worktrees.relocate_factory(factory, path)
                    checkout, worktree = str(self.worktrees.checkout), str(path)
            with _disable_address_randomization():
                side.child.send(worker.load_workload, factory, asdict(self.spec.setup), checkout, worktree, layout_seed)
        descriptions = [side.receive_result() for side in sides]
        for side, description in zip(sides, descriptions, strict=True):
            if side.revision.commit:
                with side.attribute_errors():
                    self.worktrees.reject_checkout_imports(description["files"])
                self._warn_if_independent(description["files"])
        return descriptions

    def _warn_if_independent(self, files: list[str]) -> None:
        if not (self._has_warned or any(file.startswith(str(self.worktrees.temporary_directory)) for file in files)):
            logger.warning("%s imports no module of %s", self.spec.task, self.worktrees.checkout)
            self._has_warned = True

    def _alternate_slices(self, sides: Sequence[_Side], descriptions: Sequence[dict[str, Any]]) -> None:
        """Run whole loops, so that rare slow steps count, until a side has run for `sample_s`."""
        is_single_threaded = all(description["is_single_threaded"] for description in descriptions)
        if is_single_threaded and all(description["is_cpu_bound"] for description in descriptions):
            core = random.choice(sorted(os.sched_getaffinity(0)))
            for side in sides:
                side.child.send(worker.pin_thread, core)
                side.receive_result()
        step_count = self.spec.setup.num_steps
        slice_length = ceil(_SLICE_S / max(*(description["step_s"] for description in descriptions), 1e-9))
        orders = cycle([sides, sides[::-1]])
        deadline_s = time.monotonic() + _MAX_ELAPSED_FACTOR * self.settings.sample_s
        while True:
            for index, step_counts in enumerate(split_loop(step_count, slice_length, random.randrange(slice_length))):
                raise_if_cancelled()
                for side in next(orders):
                    side.child.send(worker.time_slice, index == 0, *step_counts, is_single_threaded)
                    result = side.receive_result()
                    side.unit_count += result["unit_count"]
                    side.seconds += result["seconds"]
            is_complete = max(side.seconds for side in sides) >= self.settings.sample_s or time.monotonic() > deadline_s
            if is_complete and all(side.unit_count for side in sides):
                return


def split_loop(step_count: int, slice_length: int, phase: int) -> Iterator[tuple[int, int]]:
    """Yield each slice's number of untimed steps, and of timed steps after them.

    The first steps of a slice refill the CPU's caches, a fixed cost that would understate every change. Over all
    values of `phase` below `slice_length`, each step of the loop is timed equally often.
    """
    if slice_length >= step_count:
        yield 0, step_count
        return
    lead_length = min(_MAX_UNTIMED_STEPS, slice_length // 4)
    for offset in range(-phase, step_count, slice_length):
        start, middle, stop = (min(max(offset + length, 0), step_count) for length in (0, lead_length, slice_length))
        yield middle - start, stop - middle


def create_round_runner(
    spec: WorkloadSpec, worktrees: Worktrees, settings: ComparisonConfig, device: str
) -> RoundRunner:
    """Return a runner on `device`, which is `cpu` or `cuda:N`."""
    with create_child(spec.python) as child:
        setup, _ = prepare_setup(spec, settings, device, child, worktrees.temporary_directory)
    return RoundRunner(replace(spec, setup=setup), worktrees, settings)
