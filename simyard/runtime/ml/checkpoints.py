"""Periodic checkpoints of a training loop, from which a killed run resumes."""

import logging
import time
from collections.abc import Callable
from typing import Any

from simyard.runtime.ml.modelfiles import deserialize_state, serialize_state

log = logging.getLogger(__name__)


class Checkpoints:
    """Stores the latest state through the callbacks `read` and `write`. By default it stores nothing.

    A state is tensors and plain Python values: it is loaded with `weights_only=True`.
    """

    def __init__(
        self,
        read: Callable[[], bytes | None] = lambda: None,
        write: Callable[[bytes], object] | None = None,
        *,
        interval_s: float = 30.0,
    ) -> None:
        self._read, self._write, self.interval_s = read, write, interval_s
        self._last_save_s = time.monotonic()
        self._parts: dict[str, Any] = {}

    def restore(self, **parts: Any) -> dict[str, Any] | None:
        """Return the saved state, or None if there is no checkpoint.

        Args:
            **parts: Modules and optimizers, whose `state_dict` is loaded now and included in every later save.
        """
        self._parts = parts
        if (content := self._read()) is None:
            return None
        saved: dict[str, Any] = deserialize_state(content)
        for name, part in parts.items():
            part.load_state_dict(saved.pop(name))
        log.info("resuming from a checkpoint")
        return saved

    def save_if_due(self, state: Callable[[], dict[str, Any]]) -> None:
        """Save `state()` if `interval_s` has passed since the last save."""
        if self._write is None or time.monotonic() - self._last_save_s < self.interval_s:
            return
        self._write(serialize_state(state() | {name: part.state_dict() for name, part in self._parts.items()}))
        self._last_save_s = time.monotonic()
