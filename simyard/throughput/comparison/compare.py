"""Comparison of two revisions, in rounds until the verdict is certain or the time budget ends."""

import logging
import time
from collections.abc import Sequence
from statistics import geometric_mean
from typing import Any

from simyard.errors import InputError, SimyardError
from simyard.runtime import devices
from simyard.throughput.analysis.sequential_test import ERROR_RATE, Estimate, estimate_change
from simyard.throughput.comparison.rounds import Revision, Round, RoundRunner, create_round_runner
from simyard.throughput.comparison.worktrees import Worktrees, open_worktrees
from simyard.throughput.config import CompareConfig
from simyard.throughput.measurement.specs import build_workload_specs, resolve_interpreter

log = logging.getLogger(__name__)


class TimeBudget:
    """A deadline that is set when it is first checked, which is after the round that may compile."""

    def __init__(self, budget_s: float) -> None:
        self._budget_s = budget_s
        self._deadline_s: float | None = None

    def is_exhausted(self) -> bool:
        self._deadline_s = self._deadline_s or time.monotonic() + self._budget_s
        return time.monotonic() >= self._deadline_s


def run_comparisons(config: CompareConfig) -> dict[str, Any]:
    """Compare the revisions on each workload. A workload that fails is listed under `failures`.

    Raises:
        InputError: If no workload exists in both revisions.
    """
    specs, comparisons, errors = build_workload_specs(config.tasks, config), [], []
    with open_worktrees(config.repo, config.build_command, config.timeout_s) as worktrees:
        base, head = _resolve_side("base", config, worktrees), _resolve_side("head", config, worktrees)
        for spec in specs:
            with devices.acquire_cores(alone=True), devices.acquire_device(spec.setup.device) as device:
                log.info("comparing %s", spec.task)
                try:
                    runner = create_round_runner(spec, worktrees, config, device.name)
                    comparisons.append(compare_revisions(runner, base, head, ERROR_RATE / len(specs)))
                except SimyardError as error:
                    errors.append((spec.task, error))
    if not comparisons and all(isinstance(error.__cause__, InputError) for _, error in errors):
        raise InputError(f"--tasks: {errors[0][1]}")
    return {
        "base": base.label,
        "head": head.label,
        "confidence_pct": 100 * (1 - ERROR_RATE),
        "min_change_pct": config.min_change_pct,
        "comparisons": comparisons,
        "failures": [{"task": task, "failure": str(error)} for task, error in errors],
    }


def _resolve_side(side: str, config: CompareConfig, worktrees: Worktrees) -> Revision:
    revision, python = getattr(config, side), getattr(config, f"{side}_python")
    return Revision(
        revision and worktrees.resolve_revision(f"--{side}", revision),
        python and resolve_interpreter(f"--{side}-python", python),
    )


def compare_revisions(
    runner: RoundRunner, base: Revision, head: Revision, error_rate: float = ERROR_RATE
) -> dict[str, Any]:
    """Return one workload's comparison as JSON data."""
    rounds, budget, started_s = [], TimeBudget(runner.settings.budget_s), time.monotonic()
    while True:
        rounds.append(runner.measure_round(base, head))
        estimate = estimate_change([item.log_ratio for item in rounds], runner.settings.min_change_pct, error_rate)
        log.info("round %d: %+.1f%%, %s", len(rounds), estimate.change_pct, estimate.verdict)
        if estimate.verdict != "undecided" or budget.is_exhausted():
            elapsed_s = time.monotonic() - started_s
            summary = summarize_rounds(rounds, estimate)
            return {"task": runner.spec.task, "verdict": estimate.verdict, **summary, "elapsed_s": elapsed_s}


def summarize_rounds(rounds: Sequence[Round], estimate: Estimate) -> dict[str, Any]:
    return {
        "change_pct": estimate.change_pct,
        "interval_pct": estimate.interval_pct,
        "base_sps": geometric_mean(item.base_rate for item in rounds),
        "head_sps": geometric_mean(item.head_rate for item in rounds),
        "unit": rounds[0].unit,
        "rounds": len(rounds),
        "round_changes_pct": [item.change_pct for item in rounds],
    }
