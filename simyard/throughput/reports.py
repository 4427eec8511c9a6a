"""The throughput report: regressions, a run's results, and a plot of each series."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import median
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from simyard.runtime.plots import plot
from simyard.runtime.reports import Note, Report, Table
from simyard.throughput import outputs
from simyard.throughput.analysis.change_points import BASELINE_RUNS, LARGE_CHANGE_RUNS
from simyard.throughput.analysis.metrics import RATE
from simyard.throughput.analysis.regressions import TimeSeries

_RATE_COLOR, _WORSE_COLOR, _BETTER_COLOR, _LEVEL_COLOR = "#2f6fb3", "#c8372d", "#2b8a57", "#8793a1"


_MIN_RUN_COUNT = BASELINE_RUNS + LARGE_CHANGE_RUNS
_RESULT_DEFINITIONS = (
    "A rate counts all environments, ± is the median absolute deviation of its samples, and Change compares it with "
    "the median of the recent runs."
)
_PLOT_DEFINITIONS = (
    "Each plot is the history of one workload under equal conditions. A bar spans a run's samples, a grey line is the "
    "median between changes, and a red or green line marks a change for the worse or the better."
)
_PHYSICS_DEFINITIONS = (
    "SPS is steps per second: Env SPS for whole steps, and Physics SPS for physics alone. Overhead is the share of "
    "time outside physics, and Dec the number of physics steps per step."
)
_REGRESSION_DEFINITIONS = (
    "A regression is a sustained drop in rate, or a sustained rise in peak memory or compile time. Change is its size "
    "at the first run, and Now compares the last three runs with the previous level. Suspects are what changed with it."
)


def build_report(
    all_series: Sequence[TimeSeries],
    drops: Sequence[Mapping[str, Any]],
    results: Sequence[Mapping[str, Any]] = (),
    notes: Sequence[str] = (),
) -> Report:
    """Return a report of the regressions `drops`, a run's `results`, and each rate and each cost that has changed."""
    rate_series = [series for series in all_series if series.metric is RATE]
    report = Report(title="Throughput", blocks=[Note(text=_summarize_regressions(rate_series, drops))])
    report.add(*(Note(text=note) for note in notes))
    if drops:
        report.add(Table.of("Regressions", outputs.build_regression_rows(drops)), Note(text=_REGRESSION_DEFINITIONS))
    for rows in outputs.build_result_tables(results):
        has_physics = "Physics SPS" in rows[0]
        report.add(Table.of("This run, with physics" if has_physics else "This run", rows))
        report.add(*[Note(text=_PHYSICS_DEFINITIONS)] * has_physics)
    if results:
        report.add(Note(text=_RESULT_DEFINITIONS))
    if all_series:
        report.add(Note(text=_PLOT_DEFINITIONS))
    for series in (series for series in all_series if series.metric is RATE or series.changes):
        title = series.series_key.task + ("" if series.metric is RATE else f", {series.metric.title}")
        with plot(report, f"{title}: {series.series_key.conditions}", height_in=2.4) as figure:
            _plot_series(figure.subplots(), series)
    return report


def _summarize_regressions(all_series: Sequence[TimeSeries], drops: Sequence[Mapping[str, Any]]) -> str:
    short_tasks = [series.series_key.task for series in all_series if len(series.points) < _MIN_RUN_COUNT]
    sentences = []
    if checked_count := len(all_series) - len(short_tasks):
        unresolved_count = sum(drop["stands"] for drop in drops)
        counts = f"{unresolved_count} unresolved and {len(drops) - unresolved_count} resolved" if drops else "none"
        sentences.append(f"Regressions in {checked_count} series: {counts}.")
    if short_tasks:
        sentences.append(f"Too few runs to detect a regression ({_MIN_RUN_COUNT} needed): {', '.join(short_tasks)}.")
    return " ".join(sentences) or "No results."


def _plot_series(axes: Axes, series: TimeSeries) -> None:
    runs, values = [point.index for point in series.points], [point.value for point in series.points]
    samples = [(series.metric is RATE and point.result.rate.samples) or [point.value] for point in series.points]
    axes.vlines(runs, list(map(min, samples)), list(map(max, samples)), color=_RATE_COLOR, alpha=0.35)
    axes.plot(runs, values, ".-", color=_RATE_COLOR, linewidth=0.6, markersize=4 if len(runs) > 20 else 9)
    for start, end in pairwise([0, *(change.start for change in series.changes), len(runs)]):
        axes.hlines(
            median(values[start:end]), runs[start] - 0.5, runs[end - 1] + 0.5, _LEVEL_COLOR, linewidth=1, zorder=1
        )
    for change_index, change in enumerate(series.changes):
        color, point = _WORSE_COLOR if change in series.regressions else _BETTER_COLOR, series.points[change.start]
        axes.axvline(point.index - 0.5, color=color, linewidth=1)
        label = f"{change.change_pct:+.1f}% at run {point.index}, {point.result.commit_label}"
        height = 0.05 + 0.11 * (change_index % 4)  # Staggered, so that labels do not overlap.
        side = "right" if change.start > 0.75 * len(runs) else "left"
        style: dict[str, Any] = {"c": color, "size": 8, "ha": side, "backgroundcolor": "white", "parse_math": False}
        axes.text(point.index - 0.5, height, label, transform=axes.get_xaxis_transform(), **style)
    axes.set_ylim(0, 1.1 * max(map(max, samples)))
    axes.set_ylabel(series.metric.cost_unit or f"{series.points[-1].result.unit}/s", parse_math=False)
    dates = dict.fromkeys(f"{series.points[end].run.created_at:%Y-%m-%d}" for end in (0, -1))
    axes.set_xlabel(f"run ({' to '.join(dates)})")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))
