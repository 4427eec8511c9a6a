"""The throughput tasks. None is cached, because each depends on the machine's load or on the current history."""

import logging
import uuid
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from simyard.errors import SimyardError
from simyard.store import Artifact, Store, Workspace
from simyard.tasks import step
from simyard.throughput.analysis.regressions import build_time_series, compute_level_changes, list_regressions
from simyard.throughput.comparison.bisection import bisect_regression, can_bisect
from simyard.throughput.comparison.outputs import format_bisection
from simyard.throughput.config import MeasurementConfig, WorkloadConfig
from simyard.throughput.history.artifacts import parse_runs, read_history, serialize_runs
from simyard.throughput.history.dashboardfiles import append_run
from simyard.throughput.measurement.provenance import normalize_branch
from simyard.throughput.measurement.runner import run_measurement
from simyard.throughput.measurement.specs import WorkloadSpec
from simyard.throughput.outputs import summarize_results
from simyard.throughput.records import Run

log = logging.getLogger(__name__)


@step(gpu=True, measures=True, label="measure {spec.task}")
def measure_workload(work: Workspace, spec: WorkloadSpec, settings: MeasurementConfig, device: str) -> dict[str, Any]:
    """Return one workload's rates and the file of its code, or its failure."""
    log.info("measuring %s", spec.task)
    result = run_measurement(spec, settings, device)
    return result.model_dump(mode="json") | {"code_file": getattr(result, "code_file", None)}


def _assemble_run(measurements: list[Artifact], commit: str | None, branch: str | None) -> dict[str, object]:
    overrides: dict[str, Any] = {"commit": commit, "dirty": False} if commit else {}
    if branch:
        overrides["branch"] = normalize_branch(Path.cwd(), branch)
    results = [artifact.result | overrides for artifact in measurements]
    run = {
        "id": uuid.uuid4().hex,
        "created_at": datetime.now(UTC),
        "results": [result for result in results if "failure" not in result],
        "failures": [result for result in results if "failure" in result],
    }
    return serialize_runs([Run.model_validate(run)])


@step(keep=True, cache=False, label="record run")
def record(work: Workspace, measurements: list[Artifact], commit: str | None, branch: str | None) -> dict[str, object]:
    """Add this run to the history, which is the set of artifacts with the stored step name `throughput.record`."""
    return _assemble_run(measurements, commit, branch)


@step(cache=False)
def collect_run(
    work: Workspace, measurements: list[Artifact], commit: str | None, branch: str | None
) -> dict[str, object]:
    """Like `record`, but outside the history."""
    return _assemble_run(measurements, commit, branch)


@step(cache=False)
def report_run(
    work: Workspace,
    run_record: Artifact,
    min_drop_pct: float,
    output_dir: Path | None,
    bisections: list[Artifact] | None = None,
) -> dict[str, Any]:
    """Report this run and the regressions in its series, and append it to the dashboard."""
    from simyard.throughput.reports import build_report

    [run], history = parse_runs(run_record), read_history(Store(run_record.store_url))
    run_index = next((index for index, stored_run in enumerate(history) if stored_run.id == run.id), None)
    history_series = build_time_series(history, min_drop_pct)
    results = summarize_results(run, compute_level_changes(history_series, run))
    series_keys = {result.series_key for result in run.results}
    all_series = [series for series in history_series if series.series_key in series_keys]
    drops = [drop | {"new": drop["confirmed_run"] == run_index} for drop in list_regressions(all_series)]
    bisection_results = [artifact.result for artifact in bisections or ()]
    first_bad_commits = {bisection["task"]: bisection["first_bad_commit"] for bisection in bisection_results}
    for drop in filter(can_bisect, drops):
        drop["first_bad_commit"] = first_bad_commits.get(drop["task"])
    notes = [f"{failure.task} failed: {failure.failure}" for failure in run.failures]
    build_report(all_series, drops, results, [*notes, *map(format_bisection, bisection_results)]).save(work.folder)
    analysis: dict[str, Any] = {
        "results": results,
        "run": run_index,
        "regressions": drops,
        "bisections": bisection_results,
    }
    if output_dir and run.results:
        try:
            analysis["path"] = str(append_run(output_dir, run, history))
        except SimyardError as error:
            analysis["write_error"] = f"{error}; the run is in the store's history"
    return analysis


@step(gpu=True, measures=True, label="bisect {spec.task}")
def bisect_drop(
    work: Workspace,
    spec: WorkloadSpec,
    measurement: Artifact,
    regression: dict[str, Any],
    settings: WorkloadConfig,
    device: str,
) -> dict[str, Any]:
    """Return the first slow commit of `regression`, in the repository of the code that `measurement` timed."""
    return bisect_regression(spec, settings, regression, measurement.result["code_file"], device)
