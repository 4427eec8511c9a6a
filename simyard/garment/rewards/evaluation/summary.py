"""Each result's metrics, and their summary over a run with 95% confidence intervals."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from simyard.garment.rewards import results
from simyard.garment.rewards.results import Result, is_scored

Metrics = dict[str, float]
Interval = list[float] | None

_TAIL_PROBABILITY = 0.025
_ZERO_WITHOUT_PATTERN = (
    "panel_count_accuracy",
    "edge_count_accuracy",
    "stitch_precision",
    "stitch_recall",
    "stitch_f1",
)
_NO_PATTERN_CAUSES = (results.MISSING, results.NOT_JSON, results.INVALID_PATTERN)


def extract_metrics(run: Sequence[Result]) -> list[Metrics]:
    """Return the metrics that are defined for each result. An unscored result has none."""
    has_pattern_metrics = any(result.get("pattern_metrics") for result in run)
    rows = []
    for result in run:
        values = {
            "success_rate": result["sim_ok"],
            "reward": result["reward"],
            "dense_reward": result.get("dense_reward"),
            "chamfer_cm": result["chamfer"] and 100 * result["chamfer"],
            "f_score": result.get("f_score") if result["sim_ok"] else 0,
            **result.get("pattern_metrics", {}),
        }
        if has_pattern_metrics and result["cause"] in _NO_PATTERN_CAUSES:
            values |= dict.fromkeys(_ZERO_WITHOUT_PATTERN, 0)
        rows.append({name: float(value) for name, value in values.items() if value is not None and is_scored(result)})
    return rows


def list_column_names(rows: Sequence[Mapping[str, object]]) -> list[str]:
    """Return every key of `rows`, in the order of the most complete row."""
    return list(dict.fromkeys(name for row in sorted(rows, key=len, reverse=True) for name in row))


def collect_columns(rows: Sequence[Mapping[str, float]]) -> dict[str, list[float]]:
    """Return each metric's values, from the rows that have it."""
    return {name: [row[name] for row in rows if name in row] for name in list_column_names(rows)}


def compute_mean_interval(values: Sequence[float]) -> Interval:
    """Return Student's t interval, or None for fewer than two values."""
    from scipy.special import stdtrit

    if len(values) < 2:
        return None
    half_width = stdtrit(len(values) - 1, 1 - _TAIL_PROBABILITY) * np.std(values, ddof=1) / np.sqrt(len(values))
    return [float(np.mean(values) + sign * half_width) for sign in (-1, 1)]


def _compute_median_interval(values: Sequence[float]) -> Interval:
    """Return the distribution-free interval between two order statistics, or None for fewer than six values."""
    from scipy.special import bdtr

    rank = int(np.sum(bdtr(np.arange(len(values)), len(values), 0.5) <= _TAIL_PROBABILITY))
    return np.sort(values)[[rank - 1, -rank]].tolist() if rank else None


def _compute_rate_interval(values: Sequence[float]) -> Interval:
    """Return the Clopper-Pearson interval of the mean of zeros and ones."""
    from scipy.special import betaincinv

    successes, failures = sum(values), len(values) - sum(values)
    return [
        float(betaincinv(successes, failures + 1, _TAIL_PROBABILITY)) if successes else 0.0,
        float(betaincinv(successes + 1, failures, 1 - _TAIL_PROBABILITY)) if failures else 1.0,
    ]


def list_estimates(rows: Sequence[Metrics]) -> list[dict[str, Any]]:
    """Return one record per metric: its value, the bounds of its interval, and the number of results behind it."""
    estimates: list[tuple[str, Any, Interval, int]] = []
    for name, values in collect_columns(rows).items():
        is_rate = name in ("success_rate", "panel_count_accuracy")
        interval = _compute_rate_interval(values) if is_rate else compute_mean_interval(values)
        is_averaged = name in ("reward", "dense_reward", "chamfer_cm")
        estimates.append(("mean_" * is_averaged + name, np.mean(values), interval, len(values)))
        if name == "chamfer_cm":
            estimates.append(("median_chamfer_cm", np.median(values), _compute_median_interval(values), len(values)))
    return [
        {"metric": name, "value": round(float(value), 6), **format_bounds(name, interval), "count": count}
        for name, value, interval, count in estimates
    ]


def format_bounds(metric: str, interval: Interval, *, is_difference: bool = False) -> dict[str, float | None]:
    """Return `low` and `high`, clipped to the possible values. A metric without a unit lies between 0 and 1."""
    if not interval:
        return {"low": None, "high": None}
    max_value = np.inf if metric.endswith(("_cm", "_deg")) else 1.0
    low, high = np.clip(interval, -max_value if is_difference else 0.0, max_value).round(6).tolist()
    return {"low": low, "high": high}


def summarize_run(run: Sequence[Result], estimates: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the `summary` of `garment score --json`, given the result of `list_estimates`."""
    return {
        "scored": sum(map(is_scored, run)),
        "missing": sum(result["cause"] == results.MISSING for result in run),
        "success_rate": None,
        **{estimate["metric"]: estimate["value"] for estimate in estimates},
        "intervals": {each["metric"]: [each["low"], each["high"]] for each in estimates if each["low"] is not None},
    }
