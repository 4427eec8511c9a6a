"""Comparing two runs of `garment score` on the samples that both scored."""

from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import BaseModel, ValidationError

from simyard.errors import InputError
from simyard.garment.rewards.evaluation.summary import (
    Metrics,
    collect_columns,
    compute_mean_interval,
    extract_metrics,
    format_bounds,
)
from simyard.garment.rewards.results import RESULTS_FILE, Tier
from simyard.runtime.io.documents import format_validation_error
from simyard.runtime.io.tables import read_text

_CHANGED_SAMPLE_COUNT = 10


class _StoredResult(BaseModel, allow_inf_nan=False):
    """The fields of a line of results.jsonl that are compared. Release 0.3.0 wrote none of those with a default."""

    sim_ok: bool
    tier: Tier
    cause: str | None
    truth: str | None
    chamfer: float | None
    reward: float
    dense_reward: float | None = None
    truth_error: str | None = None
    f_score: float | None = None
    pattern_metrics: dict[str, float] = {}


def read_sample_metrics(path: Path) -> dict[str, Metrics]:
    """Read a run's directory or results file. Several results for one sample are averaged."""
    path, run = path / RESULTS_FILE if path.is_dir() else path, []
    if path.suffix.lower() in (".csv", ".html"):
        raise InputError(f"{path} does not hold whole results; give its directory, or the {RESULTS_FILE} in it")
    for number, line in enumerate(read_text(path).split("\n"), 1):
        try:
            run += [_StoredResult.model_validate_json(line).model_dump()] if line.strip() else []
        except ValidationError as error:
            raise InputError(f"{path}, line {number}: {format_validation_error(error, 'a result')}") from None
    rows_by_sample = defaultdict(list)
    for result, metrics in zip(run, extract_metrics(run), strict=True):
        if metrics:
            rows_by_sample[result["truth"]].append(metrics)
    return {
        sample: {name: fmean(values) for name, values in collect_columns(rows).items()}
        for sample, rows in rows_by_sample.items()
    }


def _strip_batch_names(run: dict[str, Metrics]) -> dict[str, Metrics]:
    """Key the samples by `<body directory>/<id>`, omitting the batch wherever that is unambiguous."""
    short_names = {sample: "/".join(sample.split("/")[-2:]) for sample in run}
    counts = Counter(short_names.values())
    return {name if counts[name] == 1 else sample: run[sample] for sample, name in short_names.items()}


def compare_runs(first_path: Path, second_path: Path) -> dict[str, Any]:
    """Return each metric's means and paired difference (second minus first), and the samples that changed most."""
    first, second = read_sample_metrics(first_path), read_sample_metrics(second_path)
    if first.keys().isdisjoint(second):  # Two trees may hold the same samples in batches of different names.
        first, second = _strip_batch_names(first), _strip_batch_names(second)
    if not (samples := [sample for sample in first if sample in second]):
        raise InputError(f"{first_path} and {second_path} have no scored sample in common")
    metrics = []
    for name in collect_columns([first[sample] for sample in samples]):
        paired = [sample for sample in samples if name in first[sample] and name in second[sample]]
        if paired:
            differences = [second[sample][name] - first[sample][name] for sample in paired]
            a, b = (round(fmean(run[sample][name] for sample in paired), 6) for run in (first, second))
            bounds = format_bounds(name, compute_mean_interval(differences), is_difference=True)
            change = {"difference": round(fmean(differences), 6), **bounds}
            metrics.append({"metric": name, "a": a, "b": b, **change, "pairs": len(paired)})
    key = (
        "dense_reward"
        if all("dense_reward" in run[sample] for run in (first, second) for sample in samples)
        else "reward"
    )
    changes = {sample: second[sample][key] - first[sample][key] for sample in samples}
    changed = [
        {"sample": sample, "a": first[sample][key], "b": second[sample][key], "difference": round(changes[sample], 6)}
        for sample in sorted(filter(changes.get, samples), key=lambda sample: -abs(changes[sample]))
    ]
    counts = {"samples": len(samples), "only_a": len(first) - len(samples), "only_b": len(second) - len(samples)}
    return counts | {"metrics": metrics, "changed_metric": key, "changed": changed[:_CHANGED_SAMPLE_COUNT]}
