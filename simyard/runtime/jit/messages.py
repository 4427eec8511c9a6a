"""Log lines that explain the wait for a compiler. A child process forwards them to its parent."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

log = logging.getLogger(__name__)

_MIN_INTERVAL_S = 3.0
_last_logged_s = -math.inf


@cache  # Every worker of a pool sends the same messages.
def _log_message(message: str) -> None:
    """A program that has not configured logging prints only warnings, and would otherwise seem to hang."""
    log.log(logging.INFO if log.hasHandlers() else logging.WARNING, "%s", message)


emit_message: Callable[[str], None] = _log_message


def redirect_messages(send: Callable[[str], None]) -> None:
    """Pass this process's messages to `send` in place of the log."""
    global emit_message
    emit_message = send


def log_compilation(name: str) -> None:
    """Log that `name` is being compiled, unless another such line was logged within `_MIN_INTERVAL_S`."""
    global _last_logged_s
    if time.monotonic() - _last_logged_s >= _MIN_INTERVAL_S:
        hint = " (only once; `simyard compile` does this ahead of time)" if _last_logged_s == -math.inf else ""
        _last_logged_s = time.monotonic()
        emit_message(f"compiling {name}{hint}")


@contextmanager
def log_compilation_if_slow(name: str, delay_s: float = 2.0) -> Iterator[None]:
    """Call `log_compilation` if the block outlasts `delay_s`. It is for Warp, which has no event for a cache miss."""
    timer = threading.Timer(delay_s, log_compilation, [name])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
