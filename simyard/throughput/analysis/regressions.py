"""Grouping of a history into series of comparable measurements, and their regressions."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any, NamedTuple

from simyard.errors import SimyardError
from simyard.throughput.analysis.change_points import LARGE_CHANGE_RUNS, RECENT_RUNS, ChangePoint
from simyard.throughput.analysis.metrics import METRICS, RATE, Metric
from simyard.throughput.records import UNKNOWN_COMMIT, Measurement, Run, SeriesKey
from simyard.throughput.workloads.families import CUSTOM_FAMILY, guess_family


class RegressionError(SimyardError):
    """A workload's rate, memory or compile time has become worse and stayed so."""

    exit_status = 3


class Point(NamedTuple):
    index: int  # type: ignore[assignment]
    """The run's index in the history."""
    run: Run
    result: Measurement
    value: float


@dataclass(frozen=True)
class TimeSeries:
    series_key: SeriesKey
    metric: Metric
    points: list[Point]
    changes: list[ChangePoint]

    @property
    def regressions(self) -> list[ChangePoint]:
        return [change for change in self.changes if self.metric.is_worse(change.after, change.before)]

    def get_level_before(self, run: Run) -> float | None:
        """Return the median of the recent runs before `run`, since the last change that those had confirmed."""
        end = sum(point.run.created_at < run.created_at for point in self.points)
        starts = [change.start for change in self.changes if change.confirmed_index < end]
        values = [point.value for point in self.points[max([0, end - RECENT_RUNS, *starts]) : end]]
        return median(values) if values else None


def build_time_series(runs: Sequence[Run], min_drop_pct: float = 5.0) -> list[TimeSeries]:
    """Group the results by `SeriesKey` and metric, in date order, and detect each series' change points."""
    grouped: dict[SeriesKey, list[tuple[int, Run, Measurement]]] = defaultdict(list)
    for index, run in sorted(enumerate(runs), key=lambda item: item[1].created_at):
        for result in run.results:
            grouped[result.series_key].append((index, run, result))
    return [
        TimeSeries(series_key, metric, points, metric.find_changes([point.value for point in points], min_drop_pct))
        for series_key, entries in grouped.items()
        for metric in METRICS
        if (points := [Point(*entry, value) for entry in entries if (value := metric.get_value(entry[2]))])
    ]


def compute_level_changes(all_series: Sequence[TimeSeries], run: Run) -> dict[str, dict[str, float | None]]:
    """Return each task's change of rate in `run` from its level, and on a branch from the default branch's level."""
    levels = {series.series_key: series.get_level_before(run) for series in all_series if series.metric is RATE}
    changes = {}
    for result in run.results:
        default_level = levels.get(result.series_key._replace(branch=None)) if result.branch else None
        level = levels.get(result.series_key) or default_level
        changes[result.task] = {
            "change_pct": level and 100 * (result.rate.median / level - 1),
            "default_branch_change_pct": default_level and 100 * (result.rate.median / default_level - 1),
        }
    return changes


def list_regressions(all_series: Sequence[TimeSeries]) -> list[dict[str, Any]]:
    """Return every regression as JSON data, oldest first."""
    regressions = [
        _describe_regression(series, change, all_series) for series in all_series for change in series.regressions
    ]
    return sorted(regressions, key=lambda regression: regression["first_run"])


def _describe_regression(series: TimeSeries, change: ChangePoint, all_series: Sequence[TimeSeries]) -> dict[str, Any]:
    last_good, first = series.points[change.start - 1].result, series.points[change.start]
    latest_value = median(point.value for point in series.points[-LARGE_CHANGE_RUNS:])
    machine_evidence = _find_machine_evidence(series, change, all_series)
    return {
        "task": series.series_key.task,
        "metric": series.metric.key,
        "branch": series.series_key.branch,
        "first_run": first.index,
        "change_pct": change.change_pct,
        "stands": change.is_unresolved,
        "state": _get_state(series, change, latest_value),
        "first_run_at": first.run.created_at.isoformat(),
        "confirmed_run": series.points[change.confirmed_index].index,
        "rate_before": change.before,
        "rate_after": change.after,
        "latest_pct": 100 * (latest_value / change.before - 1),
        "commit_before": last_good.commit_label,
        "commit_after": first.result.commit_label,
        "suspects": _list_changed_versions(last_good, first.result),
        "probably_machine": machine_evidence is not None,
        "machine_evidence": machine_evidence,
        "conditions": series.series_key.conditions,
    }


def _get_state(series: TimeSeries, change: ChangePoint, latest_value: float) -> str:
    if change.is_unresolved:
        return "unresolved"
    if not series.metric.is_worse(latest_value, change.recovery_level):
        return "recovered"
    return "recurred" if series.metric.is_worse(series.points[-1].value, change.recovery_level) else "improving"


def _list_changed_versions(before: Measurement, after: Measurement) -> list[str]:
    return [
        f"{name} {old_version} -> {after.versions[name]}"
        for name, old_version in before.versions.items()
        if after.versions.get(name, old_version) != old_version
    ]


def _has_same_code(before: Measurement, after: Measurement) -> bool:
    if before.dirty or after.dirty or before.commit != after.commit or before.versions != after.versions:
        return False
    # Without a commit, versions identify a library's code but not a user's.
    return after.commit != UNKNOWN_COMMIT or (bool(after.versions) and guess_family(after.task) is not CUSTOM_FAMILY)


def _find_machine_evidence(series: TimeSeries, change: ChangePoint, all_series: Sequence[TimeSeries]) -> str | None:
    """Return why the machine is the likely cause of a drop in rate, or None."""
    if series.metric is not RATE:
        return None
    first = series.points[change.start]
    if _has_same_code(series.points[change.start - 1].result, first.result):
        return "no commit or library changed"
    series_keys = {result.series_key for result in first.run.results if result.machine == first.result.machine}
    peers = [other for other in all_series if other.metric is RATE and other.series_key in series_keys]
    if len(peers) > 1 and all(_has_drop_near(other, first.index) for other in peers):
        return "all workloads dropped together"
    return None


def _has_drop_near(series: TimeSeries, run_index: int) -> bool:
    """Return whether a drop of `series` starts within one of its runs from the run at `run_index`."""
    return any(
        point.index == run_index
        for change in series.regressions
        for point in series.points[change.start - 1 : change.start + 2]
    )
