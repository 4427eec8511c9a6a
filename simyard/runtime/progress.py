"""Progress logging and cooperative cancellation for long loops."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from contextvars import ContextVar, copy_context
from datetime import timedelta

from simyard.errors import SimyardError

log = logging.getLogger(__name__)

cancellation_event: ContextVar[threading.Event | None] = ContextVar("cancellation_event", default=None)
"""Provided by the caller. Once the event is set, `raise_if_cancelled` raises."""
progress_callback: ContextVar[Callable[[str, float], None] | None] = ContextVar("progress_callback", default=None)
"""Called with the label and the completed fraction whenever a progress line is logged."""
progress_observer: ContextVar[Callable[["Progress"], None] | None] = ContextVar("progress_observer", default=None)
"""Called with each new `Progress`, so that a live display can poll it."""

_FIRST_INTERVAL_S = 3.0
_MAX_INTERVAL_S = 60.0


class RunCancelledError(SimyardError):
    """The run that this work belongs to has ended."""


def raise_if_cancelled() -> None:
    """Raise RunCancelledError if the run that this work belongs to has ended."""
    event = cancellation_event.get()
    if event is not None and event.is_set():
        raise RunCancelledError("the run was stopped")


def map_in_threads[R](executor: Executor, function: Callable[..., R], *iterables: Iterable[object]) -> list[R]:
    """Return the results of `executor.map`, with each call in the caller's context, so that it can be cancelled."""
    futures = [executor.submit(copy_context().run, function, *arguments) for arguments in zip(*iterables, strict=True)]
    return [future.result() for future in futures]


class Progress:
    """Reports the progress of a loop: as a live bar on a terminal, and as log lines at growing intervals.

    Work that takes under three seconds logs nothing.

    Args:
        label: What is being counted.
        total: The number of items.
        done: The number of items that were completed before a restart.
    """

    def __init__(self, label: str, total: int, *, done: int = 0) -> None:
        self.label, self.total = label, total
        self.done = self._initial_count = done
        self._note = ""
        self._start_time_s = time.monotonic()
        self._next_log_s = _FIRST_INTERVAL_S
        if observer := progress_observer.get():
            observer(self)

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._start_time_s

    def format_status(self) -> str:
        """Return the counts, the estimated remaining time and the latest note."""
        parts = [f"{self.done:,}/{self.total:,}"]
        if new_count := self.done - self._initial_count:
            parts.append(
                f"{timedelta(seconds=round(self.elapsed_s * max(self.total - self.done, 0) / new_count))} left"
            )
        return ", ".join(filter(None, [*parts, self._note]))

    def advance(self, count: int = 1, note: str = "") -> None:
        """Record `count` more completed items, and raise if the run was cancelled. `note` ends the status line."""
        raise_if_cancelled()
        self.done += count
        self._note, elapsed_s = note, self.elapsed_s
        is_final_line = self.done >= self.total and self._next_log_s > _FIRST_INTERVAL_S
        if elapsed_s < self._next_log_s and not is_final_line:
            return
        self._next_log_s = elapsed_s + min(max(elapsed_s / 4, _FIRST_INTERVAL_S), _MAX_INTERVAL_S)
        log.info("%s: %s", self.label, self.format_status(), extra={"is_progress": True})
        if callback := progress_callback.get():
            callback(self.label, self.done / self.total)
