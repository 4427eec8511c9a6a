"""A sweep's table: one row for each dataset, at the lambda with the best validation score."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, pstdev
from typing import Any

from simyard.reacher.datasets.episodes import JOINTS

RunResult = dict[str, Any]
"""A run's result.json, with its `validation_r2_hz`."""

METRIC_NAMES = ("r2_hz", *(f"r2_{joint}" for joint in JOINTS), "r2_zh", "r2_sincos", "orth_error")


def _flatten_metrics(run: RunResult) -> dict[str, float]:
    return run | {f"r2_{joint}": value for joint, value in zip(JOINTS, run["r2_hz_per_dim"], strict=True)}


def aggregate_over_seeds(runs: Sequence[RunResult]) -> list[dict[str, Any]]:
    """Return the mean and population standard deviation over seeds, for each dataset and lambda."""
    groups = defaultdict(list)
    for run in runs:
        groups[run["dataset"], run["lamb"]].append(run)
    rows = []
    for (dataset, lamb), seed_runs in groups.items():
        row = {
            "dataset": dataset,
            "type": seed_runs[0]["type"],
            "rho": seed_runs[0].get("rho", seed_runs[0].get("rho_mean")),
        }
        row |= {"delta": seed_runs[0].get("delta"), "lamb": lamb, "seeds": len(seed_runs)}
        row["validation_r2_hz"] = fmean(run["validation_r2_hz"] for run in seed_runs)
        for name in METRIC_NAMES:
            values = [_flatten_metrics(run)[name] for run in seed_runs]
            row |= {name: fmean(values), f"{name}_std": pstdev(values)}
        rows.append(row)
    return rows


def select_best_lambdas(rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return each dataset's row with the highest `validation_r2_hz`."""
    return [
        max((row for row in rows if row["dataset"] == dataset), key=lambda row: row["validation_r2_hz"])
        for dataset in dict.fromkeys(row["dataset"] for row in rows)
    ]
