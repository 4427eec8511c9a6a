"""Where a step's artifact comes from: its label, its inputs, and the reason why it is computed."""

import logging
import threading
from collections.abc import Callable
from typing import Any

from simyard.errors import InputError
from simyard.store import Recipe, Store
from simyard.store.differences import write_code_digests
from simyard.store.fingerprints import Fingerprinter
from simyard.store.reasons import NO_HISTORY_REASON, StepHistory

log = logging.getLogger(__name__)


class MissExplainer:
    """Explains the misses of one run. It reads each step's history once, so a run's own artifacts are not in it."""

    def __init__(self, store_url: str) -> None:
        self._store, self._lock = Store(store_url), threading.RLock()
        self._histories: dict[str, StepHistory] = {}
        self._code_by_source: dict[str, dict[str, str]] = {}
        self._logged: set[tuple[str, str]] = set()

    def get_history(self, step: str) -> StepHistory:
        with self._lock:
            if step not in self._histories:
                self._histories[step] = StepHistory(self._store, step)
            return self._histories[step]

    def explain_miss(
        self,
        recipe: Recipe,
        label: str,
        function: Callable[..., Any],
        create_fingerprinter: Callable[[], Fingerprinter],
        *,
        is_forced: bool,
    ) -> tuple[str, float | None]:
        """Return the reason for a miss and its estimated duration [s]. The digests of `function` are stored."""
        with self._lock:
            if recipe.source not in self._code_by_source:
                fingerprinter = create_fingerprinter()
                fingerprinter.fingerprint_once(function)
                self._code_by_source[recipe.source] = fingerprinter.get_code_digests()
                write_code_digests(self._store.backend, recipe.source, self._code_by_source[recipe.source])
        try:
            history = self.get_history(recipe.step)
            if is_forced:
                return "force is set", history.median_duration_s
            return history.explain_miss(recipe, label, self._code_by_source[recipe.source])
        except InputError as error:
            return f"its earlier artifacts cannot be read: {error}", None

    def log_reason(self, step: str, label: str, reason: str) -> None:
        """Log why a step is computed. A step that has never been stored is logged once, however many calls it has."""
        entry = step if reason == NO_HISTORY_REASON else label, reason
        with self._lock:
            if entry not in self._logged:
                self._logged.add(entry)
                log.info("computing %s: %s", *entry)
