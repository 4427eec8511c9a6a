"""Results and regressions as JSON data and table rows."""

from collections.abc import Mapping, Sequence
from typing import Any

from simyard.errors import SimyardError
from simyard.throughput.analysis.metrics import METRICS
from simyard.throughput.analysis.regressions import RegressionError
from simyard.throughput.records import Measurement, Run, compute_overhead_pct

_METRIC_TITLES = {metric.key: metric.title.partition(",")[0] for metric in METRICS}
_MISSING = "-"


def summarize_results(run: Run, level_changes: Mapping[str, Mapping[str, float | None]]) -> list[dict[str, Any]]:
    """Return the results as JSON data, with the key names of mjlab's script and those of `compute_level_changes`."""
    return [{**_summarize_measurement(result), **level_changes[result.task]} for result in run.results]


def _summarize_measurement(result: Measurement) -> dict[str, Any]:
    physics, uncontrolled = result.physics, result.uncontrolled_physics
    return {
        **result.model_dump(include={"task", "num_envs", "num_steps", "decimation"}),
        "physics_sps": physics and physics.median,
        "env_sps": result.rate.median,
        "overhead_pct": physics and compute_overhead_pct(result.rate, physics),
        "env_spread_pct": result.rate.spread_pct,
        "physics_spread_pct": physics and physics.spread_pct,
        "uncontrolled_physics_sps": uncontrolled and uncontrolled.median,
        **result.model_dump(include={"unit", "compile_s", "has_cold_cache", "peak_host_mb", "peak_device_mb"}),
        **result.model_dump(include={"machine", "device", "commit", "dirty", "branch", "versions"}),
    }


def _format_optional(template: str, value: float | None) -> str:
    return _MISSING if value is None else template.format(value)


def format_rate(value: float | None) -> str:
    return _format_optional("{:,.0f}" if (value or 0) >= 100 else "{:.3g}", value)


def build_result_tables(summaries: Sequence[Mapping[str, Any]]) -> list[list[dict[str, str]]]:
    """Return a table of the results that time their physics and one of the others, without empty columns."""
    tables = [
        [_build_physics_row(result) for result in summaries if result["physics_sps"]],
        [_build_rate_row(result) for result in summaries if not result["physics_sps"]],
    ]
    return [
        [{name: cell for name, cell in row.items() if any(other[name] != _MISSING for other in rows)} for row in rows]
        for rows in tables
        if rows
    ]


def _build_physics_row(result: Mapping[str, Any]) -> dict[str, str]:
    """Return a row that starts with the five columns of mjlab's script."""
    return {
        "Task": result["task"].removeprefix("Mjlab-").replace("-Unitree", ""),
        "Dec": str(result["decimation"]),
        "Physics SPS": format_rate(result["physics_sps"]),
        "Env SPS": format_rate(result["env_sps"]),
        "Overhead": f"{result['overhead_pct']:.1f}%",
        "Physics ±": _format_optional("{:.1f}%", result["physics_spread_pct"]),
        "Env ±": _format_optional("{:.1f}%", result["env_spread_pct"]),
        **_build_common_cells(result),
        "Unit": result["unit"],
    }


def _build_rate_row(result: Mapping[str, Any]) -> dict[str, str]:
    return {
        "Task": result["task"],
        "Rate": f"{format_rate(result['env_sps'])} {result['unit']}/s",
        "±": _format_optional("{:.1f}%", result["env_spread_pct"]),
        **_build_common_cells(result),
    }


def _build_common_cells(result: Mapping[str, Any]) -> dict[str, str]:
    return {
        "Change": _format_optional("{:+.1f}%", result["change_pct"]),
        "From default branch": _format_optional("{:+.1f}%", result["default_branch_change_pct"]),
        "Compile": _format_optional("{:.1f} s", result["compile_s"]),
        "Host memory": _format_optional("{:,.0f} MB", result["peak_host_mb"]),
        "Device memory": _format_optional("{:,.0f} MB", result["peak_device_mb"]),
    }


def build_regression_rows(drops: Sequence[Mapping[str, Any]]) -> list[dict[str, str]]:
    return [
        {
            "Task": drop["task"],
            "Metric": _METRIC_TITLES[drop["metric"]],
            "First run": f"{drop['first_run']} ({drop['first_run_at'][:10]})",
            "Change": f"{drop['change_pct']:+.1f}%",
            "State": _format_state(drop),
            "Now": f"{drop['latest_pct']:+.1f}%",
            "Commits": f"{drop['commit_before']} -> {drop['commit_after']}",
            "Suspects": "; ".join(_list_suspects(drop)) or _MISSING,
            "Conditions": drop["conditions"],
        }
        for drop in drops
    ]


def _format_state(drop: Mapping[str, Any]) -> str:
    if drop["stands"] and drop.get("accepted"):
        return "accepted"
    return "other branch" if drop["stands"] and drop.get("is_other_branch") else str(drop["state"])


def _list_suspects(drop: Mapping[str, Any]) -> list[str]:
    machine = [f"probably the machine: {drop['machine_evidence']}"] if drop["probably_machine"] else []
    commits = [f"commit {commit[:7]}"] if (commit := drop.get("first_bad_commit")) else []
    return [*commits, *machine, *drop["suspects"]]


def summarize_run(
    run: Run, analysis: Mapping[str, Any], fail_on_regression: bool
) -> tuple[dict[str, Any], SimyardError | None]:
    """Return the flow's result, and the error that it ends with, given the result of the `report_run` task."""
    values: dict[str, Any] = {"failures": [failure.model_dump() for failure in run.failures], **analysis}
    errors = [f"{failure.task} failed: {failure.failure}" for failure in run.failures]
    if write_error := values.pop("write_error", None):
        errors.append(write_error)
    new_regressions = [
        f"the {row['Metric']} of {row['Task']} has changed by {row['Change']} since run {row['First run']}, "
        f"commits {row['Commits']}" + ("" if row["Suspects"] == _MISSING else f" ({row['Suspects']})")
        for row in build_regression_rows([drop for drop in values["regressions"] if drop["new"]])
    ]
    if new_regressions and fail_on_regression:
        return values, RegressionError("; ".join(new_regressions + errors))
    return values, SimyardError("; ".join(errors)) if errors else None


def build_github_benchmark(run: Run) -> list[dict[str, Any]]:
    """Return `run` in github-action-benchmark's customBiggerIsBetter format, which compares entries by name."""
    return [
        {
            "name": f"{result.task} [{result.series_key._replace(branch=None).conditions}]",
            "unit": f"{result.unit}/s",
            "value": result.rate.median,
            **({} if (spread := result.rate.spread_pct) is None else {"range": f"± {spread:.1f}%"}),
            "extra": f"commit {result.commit_label}",
        }
        for result in run.results
    ]
