"""Listeners to Numba's compiler: one logs each compilation, and one keeps it out of time budgets."""

import threading
import time
from typing import Any

from numba.core import event

from simyard.runtime.jit.messages import log_compilation


class _CompilationLogger(event.Listener):
    """Logs the compilation of simyard's functions. Loading one from the cache is not such an event."""

    def on_start(self, event: Any) -> None:
        function = event.data["dispatcher"].py_func
        if (module := function.__module__ or "").startswith("simyard."):
            log_compilation(f"{module.removeprefix('simyard.')}.{function.__name__}")

    def on_end(self, event: object) -> None:
        pass


class _Clock(event.Listener):
    """A monotonic clock that stops while Numba compiles or loads a kernel, in any thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._depth = 0
        self._paused_at_s = self._total_paused_s = 0.0

    def on_start(self, event: object) -> None:
        with self._lock:
            self._depth += 1
            if self._depth == 1:
                self._paused_at_s = time.monotonic()

    def on_end(self, event: object) -> None:
        with self._lock:
            if self._depth == 1:
                self._total_paused_s += time.monotonic() - self._paused_at_s
            self._depth = max(self._depth - 1, 0)  # The listener may have been registered during a compilation.

    def read_seconds(self) -> float:
        with self._lock:
            return (self._paused_at_s if self._depth else time.monotonic()) - self._total_paused_s


_CLOCK = _Clock()
event.register("numba:compiler_lock", _CLOCK)
event.register("numba:compile", _CompilationLogger())


def read_time_excluding_compilation() -> float:
    """Return a monotonic time [s] that does not advance while Numba compiles or loads a kernel."""
    return _CLOCK.read_seconds()
