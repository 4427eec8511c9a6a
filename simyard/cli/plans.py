"""The text of a dry run."""

from collections import Counter
from datetime import timedelta
from typing import Any

from simyard.cli.output import format_table

_MAX_ROWS_PER_GROUP = 8


def _format_estimate(tasks: list[dict[str, Any]]) -> str:
    """Return the summed estimate. `+` marks a sum that lacks some tasks."""
    estimates_s = [task["estimate_s"] for task in tasks if task["estimate_s"] is not None]
    if not estimates_s:
        return "?"
    total_s = sum(estimates_s)
    text = f"{total_s:.1f} s" if total_s < 60 else str(timedelta(seconds=round(total_s)))
    return text + "+" * (len(estimates_s) < len(tasks))


def format_plan(result: dict[str, Any]) -> str:
    """Return one row for each task. A step's cached calls share a row, as do its calls beyond the first few."""
    groups: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for task in [*result["plan"], *result["exports"]]:
        groups.setdefault((task["step"], task["status"]), []).append(task)
    rows = []
    for (step, status), tasks in groups.items():
        listed_count = _MAX_ROWS_PER_GROUP if status == "pending" else 0
        for group in filter(None, [*([task] for task in tasks[:listed_count]), tasks[listed_count:]]):
            has_other_reasons = len({task["reason"] for task in group}) > 1
            rows.append(
                {
                    "status": status,
                    "step": step,
                    "label": group[0]["label"] if len(group) == 1 else f"({len(group):,} calls)",
                    "estimate": "" if status == "cached" or step == "export" else _format_estimate(group),
                    "reason": group[0]["reason"] + ", and similar (see --json)" * has_other_reasons,
                }
            )
    counts = Counter(task["status"] for task in result["plan"])
    footer = "steps: " + ", ".join(f"{counts[status]:,} {status}" for status in ("cached", "pending", "blocked"))
    if remaining_tasks := [task for task in result["plan"] if task["status"] != "cached"]:
        footer += f"; estimated step time: {_format_estimate(remaining_tasks)}"
    return "\n".join([format_table(rows), footer, *result["unplanned"]]).lstrip()
