"""The search for the first slow commit between two revisions."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import stdev
from typing import Any

from simyard.errors import InputError, SimyardError
from simyard.runtime import devices
from simyard.runtime.progress import RunCancelledError
from simyard.throughput.analysis.metrics import RATE
from simyard.throughput.analysis.noisy_search import CommitRange, Observation, compute_posterior, select_probe
from simyard.throughput.analysis.sequential_test import Estimate, estimate_change
from simyard.throughput.comparison.compare import TimeBudget, summarize_rounds
from simyard.throughput.comparison.journal import Journal, load_journal
from simyard.throughput.comparison.rounds import Revision, RevisionError, RoundRunner, create_round_runner
from simyard.throughput.comparison.worktrees import open_worktrees
from simyard.throughput.config import BisectConfig, WorkloadConfig
from simyard.throughput.git import is_ancestor, run_git
from simyard.throughput.measurement.specs import WorkloadSpec, build_workload_specs
from simyard.throughput.records import UNKNOWN_COMMIT

log = logging.getLogger(__name__)

_MIN_PROBABILITY = 0.99
_MIN_CONFIRMATION_ROUNDS = 2
_DROP_FRACTION = 0.8
"""The search looks for this fraction of the total drop, so that it finds the first of two equal drops."""


class _BudgetExhaustedError(SimyardError):
    """The search stopped at its time budget, and can resume."""


def run_bisections(config: BisectConfig) -> dict[str, Any]:
    """Bisect each workload. `first_bad_commit` is that of the first workload for which one is found."""
    bisections = []
    for spec in build_workload_specs(config.tasks, config):
        with devices.acquire_cores(alone=True), devices.acquire_device(spec.setup.device) as device:
            bisections.append(bisect_workload(spec, config, device.name))
    first_bad_commit = next(filter(None, (bisection["first_bad_commit"] for bisection in bisections)), None)
    return {"first_bad_commit": first_bad_commit, "bisections": bisections}


def bisect_regression(
    spec: WorkloadSpec, settings: WorkloadConfig, regression: Mapping[str, Any], code_file: str, device: str
) -> dict[str, Any]:
    """Like `bisect_workload`, between the commits of a regression in the history. It raises no InputError."""
    good, bad = (regression[key].removesuffix("-dirty") for key in ("commit_before", "commit_after"))
    config = settings.select_fields(BisectConfig, good=good, bad=bad, tasks=[spec.task], repo=Path(code_file).parent)
    try:
        return bisect_workload(spec, config, device)
    except InputError as error:
        return {"task": spec.task, "first_bad_commit": None, "failure": f"cannot bisect: {error}"}


def can_bisect(regression: Mapping[str, Any]) -> bool:
    """Return whether a regression is a new drop in rate between two known commits."""
    commits = {regression[key].removesuffix("-dirty") for key in ("commit_before", "commit_after")}
    return bool(regression["new"]) and regression["metric"] == RATE.key and len(commits - {UNKNOWN_COMMIT}) == 2


def bisect_workload(spec: WorkloadSpec, config: BisectConfig, device: str) -> dict[str, Any]:
    """Return the first slow commit as JSON data or, under `failure`, why there is none.

    The caller must hold the lock of `device`.

    Raises:
        InputError: If `config.good` or `config.bad` is not a commit, or if the first is no ancestor of the second.
    """
    with open_worktrees(config.repo, config.build_command, config.timeout_s) as worktrees:
        good, bad = worktrees.resolve_revision("--good", config.good), worktrees.resolve_revision("--bad", config.bad)
        if good == bad or not is_ancestor(worktrees.checkout, good, bad):
            raise InputError(f"--good {config.good} must be an earlier commit in the history of --bad {config.bad}")
        runner = create_round_runner(spec, worktrees, config, device)
        journal = load_journal(runner, good, bad)
        resumed_round_count = len(journal.rounds)
        log.info("bisecting %s, with %d rounds from an earlier attempt", spec.task, resumed_round_count)
        try:
            outcome = Bisection(runner, journal, TimeBudget(config.budget_s)).find_first_slow_commit(good, bad)
            journal.delete()
        except RunCancelledError:
            raise
        except SimyardError as error:
            outcome = {"failure": str(error)}
            if not isinstance(error, _BudgetExhaustedError):
                journal.delete()
    return {
        "task": spec.task,
        "first_bad_commit": None,
        **outcome,
        "skipped": [{"commit": commit, "failure": failure} for commit, failure in journal.failures.items()],
        "total_rounds": len(journal.rounds),
        "resumed_rounds": resumed_round_count,
    }


@dataclass
class Bisection:
    """A search whose whole state is `journal`, so that one on a saved journal continues where that stopped."""

    runner: RoundRunner
    journal: Journal
    budget: TimeBudget
    _has_measured: bool = False

    def find_first_slow_commit(self, good: str, bad: str) -> dict[str, Any]:
        """Search along first parents, and then within the merged branch if the result is a merge."""
        total = self._compare_commits(good, bad)
        if total.verdict != "slower":
            raise SimyardError(f"{bad[:7]} is not slower than {good[:7]}: the change is {total.change_pct:+.1f}%")
        commits = [good, *self._run_git("rev-list", "--first-parent", "--reverse", f"{good}..{bad}", "--").split()]
        noise = stdev(item.log_ratio for item in self.journal.list_rounds(good, bad))
        best = self._search(commits, _DROP_FRACTION * total.mean, noise)
        fast, slow = commits[best.fast_index], commits[best.slow_index]
        outcome = {
            "candidates": commits[best.fast_index + 1 : best.slow_index + 1],
            "probability": best.probability,
            **summarize_rounds(self.journal.list_rounds(fast, slow), self._estimate_change(fast, slow)),
        }
        if len(outcome["candidates"]) > 1:
            candidates = ", ".join(commit[:7] for commit in outcome["candidates"])
            outcome["failure"] = f"the first slow commit is one of {candidates}, of which only the last runs"
        else:
            outcome |= {"first_bad_commit": slow, "subject": self._run_git("log", "-1", "--format=%s", slow, "--")}
            outcome = self._search_merged_branches(slow) or outcome
        return outcome | {"total_change_pct": total.change_pct}

    def _search_merged_branches(self, commit: str) -> dict[str, Any] | None:
        first_parent, *merged_parents = self._run_git("rev-parse", f"{commit}^@").split()
        for parent in merged_parents:
            try:
                return self.find_first_slow_commit(self._run_git("merge-base", first_parent, parent), parent)
            except (_BudgetExhaustedError, RunCancelledError):
                raise
            except SimyardError as error:
                log.info("no slow commit in the branch that %s merged: %s", commit[:7], error)
        return None

    def _search(self, commits: list[str], drop: float, noise: float) -> CommitRange:
        indices = {commit: index for index, commit in enumerate(commits)}
        while True:
            observations = [
                Observation(indices[base], indices[head], item.log_ratio)
                for base, head, item in self.journal.rounds
                if base in indices and head in indices
            ]
            skipped = {indices[commit] for commit in commits[1:-1] if commit in self.journal.failures}
            ranges = compute_posterior(observations, len(commits) - 1, skipped, drop, noise)
            best = max(ranges, key=lambda item: item.probability)
            base, head = commits[best.fast_index], commits[best.slow_index]
            if best.probability < _MIN_PROBABILITY:
                base, head = commits[0], commits[select_probe(ranges)]
            elif len(self.journal.list_rounds(base, head)) >= _MIN_CONFIRMATION_ROUNDS:
                return best
            try:
                self._measure_round(base, head)
            except RevisionError as error:
                if error.revision.commit not in commits[1:-1]:
                    raise
                log.info("skipping %s", error)
                self.journal.failures[error.revision.commit] = str(error)
                self.journal.save()

    def _compare_commits(self, base: str, head: str) -> Estimate:
        while not self.journal.list_rounds(base, head) or self._estimate_change(base, head).verdict == "undecided":
            self._measure_round(base, head)
        return self._estimate_change(base, head)

    def _estimate_change(self, base: str, head: str) -> Estimate:
        log_ratios = [item.log_ratio for item in self.journal.list_rounds(base, head)]
        return estimate_change(log_ratios, self.runner.settings.min_change_pct)

    def _measure_round(self, base: str, head: str) -> None:
        if self._has_measured and self.budget.is_exhausted():
            raise _BudgetExhaustedError("undecided at the end of --budget-s; run the command again to continue")
        self._has_measured = True
        measured = self.runner.measure_round(Revision(base), Revision(head))
        self.journal.rounds.append((base, head, measured))
        self.journal.save()
        log.info("%s against %s: %+.1f%%", head[:7], base[:7], measured.change_pct)

    def _run_git(self, *arguments: str) -> str:
        return run_git(self.runner.worktrees.checkout, *arguments)
