"""Comparisons and bisections as text."""

import re
from collections.abc import Mapping
from typing import Any

from simyard.throughput.outputs import format_rate

_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]<>|&~$@#!]")


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", " ".join(text.split()))


def format_markdown(result: Mapping[str, Any]) -> str:
    """Return the result of `run_comparisons` as a Markdown table for a pull request."""
    header = ["Workload", "Base", "Head", "Change", f"{result['confidence_pct']:g}% interval", "Rounds", "Verdict"]
    rows = [header, ["---", *["---:"] * 5, "---"], *map(_build_comparison_row, result["comparisons"])]
    rows += [[_escape_markdown(failure["task"]), *[""] * 5, "**failed**"] for failure in result["failures"]]
    paragraphs = [
        f"Throughput of {_escape_markdown(result['head'])} (head) against {_escape_markdown(result['base'])} (base):",
        "\n".join(f"| {' | '.join(row)} |" for row in rows),
        *(_escape_markdown(f"{failure['task']} failed at {failure['failure']}") for failure in result["failures"]),
    ]
    if any(comparison["verdict"] == "undecided" for comparison in result["comparisons"]):
        paragraphs.append("An undecided workload needs a larger `--budget-s` or `--min-change-pct`.")
    return "\n\n".join(paragraphs)


def _build_comparison_row(comparison: Mapping[str, Any]) -> list[str]:
    interval, verdict = comparison["interval_pct"], comparison["verdict"]
    return [
        _escape_markdown(comparison["task"]),
        *(
            _escape_markdown(f"{format_rate(comparison[key])} {comparison['unit']}/s")
            for key in ("base_sps", "head_sps")
        ),
        f"{comparison['change_pct']:+.1f}%",
        "{:+.1f}% to {:+.1f}%".format(*interval) if interval else "unbounded",
        str(comparison["rounds"]),
        f"**{verdict}**" if verdict == "slower" else verdict,
    ]


def format_bisection(bisection: Mapping[str, Any]) -> str:
    """Return the result of `bisect_workload` as one line."""
    if not bisection["first_bad_commit"]:
        return f"{bisection['task']}: {bisection['failure']}"
    skipped_count = len(bisection["skipped"])
    return (
        f"{bisection['task']}: the first slow commit is {bisection['first_bad_commit']} ({bisection['subject']}), "
        f"with {bisection['change_pct']:+.1f}% of the total {bisection['total_change_pct']:+.1f}%"
        + (f"; skipped commits: {skipped_count}" if skipped_count else "")
    )
