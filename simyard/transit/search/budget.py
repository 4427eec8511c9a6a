"""The budget of a search, and the history of its best cost."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from simyard.errors import SimyardError
from simyard.runtime.jit.events import read_time_excluding_compilation
from simyard.runtime.progress import Progress

UNLIMITED_EVALUATIONS = 2**53
"""Stands for no limit. It is exact as a float64."""


class NoFeasibleNetworkError(SimyardError):
    """The budget ran out before a feasible network was found."""


class HistoryEntry(NamedTuple):
    """The best cost at one moment of a search."""

    evaluations: int
    seconds: float
    cost: float


@dataclass
class Budget:
    """A limit on seconds, evaluations or both. Only a limit on evaluations alone is deterministic."""

    seconds: float | None = None
    evaluations: int | None = None
    evaluation_count: int = 0
    """The number of evaluations so far."""
    history: list[HistoryEntry] = field(default_factory=list)
    started_s: float = field(default_factory=read_time_excluding_compilation)

    def __post_init__(self) -> None:
        if not (self.seconds or self.evaluations):
            raise ValueError(f"a budget needs seconds or evaluations, not {self.seconds} and {self.evaluations}")
        self.finish_setup()

    def __str__(self) -> str:
        return f"{self.evaluation_count:,} evaluations and {self.elapsed_s:.1f} s"

    @property
    def elapsed_s(self) -> float:
        return read_time_excluding_compilation() - self.started_s

    @property
    def remaining_evaluations(self) -> int:
        return self.evaluations - self.evaluation_count if self.evaluations else UNLIMITED_EVALUATIONS

    def split_remaining_evaluations(self, job_count: int) -> list[int]:
        """Return a limit for each of `job_count` parallel jobs, so that together they stay within the budget."""
        return [(self.remaining_evaluations + index) // job_count for index in range(job_count)]

    def finish_setup(self) -> None:
        """Mark the end of set-up. Set-up counts against `seconds`, but never for more than half."""
        self._search_started_s = read_time_excluding_compilation()
        self._progress, self._percent = Progress("search, percent", 100), 0

    def create_share(self, fraction: float) -> "Budget":
        """Return a new budget for a fraction of this unspent one. The caller records its evaluations here."""
        evaluations = self.evaluations and min(math.ceil(self.evaluations * fraction), self.remaining_evaluations)
        return Budget(self.seconds and self.seconds * fraction, evaluations)

    def save(self) -> dict[str, Any]:
        """Return the progress, for a checkpoint."""
        return {
            "evaluation_count": self.evaluation_count,
            "spent_fraction": self.get_spent_fraction(),
            "history": list(map(tuple, self.history)),
        }

    def restore(self, checkpoint: dict[str, Any]) -> None:
        """Restore the progress of an interrupted search from the result of `save`."""
        self.evaluation_count = checkpoint["evaluation_count"]
        self.history = [HistoryEntry(*point) for point in checkpoint["history"]]
        if self.seconds is not None:
            spent_s = checkpoint["spent_fraction"] * self._get_search_seconds(self.seconds)
            self.started_s, self._search_started_s = self.started_s - spent_s, self._search_started_s - spent_s

    def get_spent_fraction(self, pending_evaluations: int = 0) -> float:
        """Return the spent fraction of the budget, including `pending_evaluations` that are not yet recorded."""
        evaluation_fraction = (
            (self.evaluation_count + pending_evaluations) / self.evaluations if self.evaluations else 0.0
        )
        time_fraction = (
            (read_time_excluding_compilation() - self._search_started_s) / self._get_search_seconds(self.seconds)
            if self.seconds
            else 0.0
        )
        return max(evaluation_fraction, time_fraction)

    def record(self, evaluations: int, cost: float) -> None:
        """Add evaluations and record the best cost so far. This also reports progress and checks for cancellation."""
        self.evaluation_count += evaluations
        if cost < (self.history[-1].cost if self.history else float("inf")):
            self.history.append(HistoryEntry(self.evaluation_count, self.elapsed_s, cost))
        previous_percent, self._percent = self._percent, min(int(100 * self.get_spent_fraction()), 99)
        self._progress.advance(
            self._percent - previous_percent, f"cost {self.history[-1].cost:.5f}" if self.history else ""
        )

    def _get_search_seconds(self, seconds: float) -> float:
        return max(seconds - (self._search_started_s - self.started_s), seconds / 2)
