"""Throughput commands that call the library directly, and how results are shown."""

import json
from datetime import UTC
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from simyard.cli.commands import Command, Result
from simyard.cli.output import format_result, format_table
from simyard.errors import InputError, SimyardError, translate_write_errors
from simyard.throughput.config import BisectConfig, CheckConfig, CompareConfig, ExportConfig, ImportConfig

if TYPE_CHECKING:
    from simyard.throughput.records import Run

_REGRESSION_EXIT_STATUS = 3


def _load_history(config: CheckConfig | ExportConfig) -> list[Run]:
    from simyard.store import Store
    from simyard.throughput.history import artifacts, dashboardfiles

    if config.file:
        return dashboardfiles.read_history(config.file)
    if runs := artifacts.read_history(Store(config.store)):
        return runs
    raise InputError(f"the store {config.store} holds no throughput runs; name a throughput_data.json or another store")


def _check_history(config: CheckConfig) -> Result:
    from simyard.throughput.analysis import regressions
    from simyard.throughput.measurement.provenance import find_branch

    runs = _load_history(config)
    all_series = regressions.build_time_series(runs, config.min_drop_pct)
    drops = regressions.list_regressions(all_series)
    since = config.since and config.since.replace(tzinfo=config.since.tzinfo or UTC)
    branches = (None, config.branch or find_branch(Path.cwd()))
    default_branch_tasks = {series.series_key.task for series in all_series if series.series_key.branch is None}
    for drop in drops:
        drop["accepted"] = since is not None and runs[drop["first_run"]].created_at < since
        drop["is_other_branch"] = drop["branch"] not in branches and drop["task"] in default_branch_tasks
    unresolved_count = sum(drop["stands"] and not (drop["accepted"] or drop["is_other_branch"]) for drop in drops)
    series_count = len({series.series_key for series in all_series})
    result = {"runs": len(runs), "curves": series_count, "standing": unresolved_count, "regressions": drops}
    if config.report:
        from simyard.runtime.reports import REPORT_PAGE
        from simyard.store import Recipe, Store
        from simyard.store.exports import Destination
        from simyard.throughput.reports import build_report

        with TemporaryDirectory() as temporary_directory:
            recipe = Recipe.of("throughput.check", {}, source="")
            artifact = Store(temporary_directory).create(
                recipe, lambda work: build_report(all_series, drops).save(work.folder)
            )
            Destination(config.report, [REPORT_PAGE]).export(artifact, force=False)
        result["report"] = str(config.report / REPORT_PAGE)
    return result


def _import_history(config: ImportConfig) -> Result:
    from simyard.runtime.devices import resolve_devices
    from simyard.store import Store
    from simyard.throughput.history import artifacts, dashboardfiles
    from simyard.throughput.measurement.provenance import describe_machine

    machine = (
        describe_machine(resolve_devices(config.device)[0]) if config.machine.lower() == "this" else config.machine
    )
    runs = dashboardfiles.read_runs(config.file)
    new_runs = artifacts.import_runs(Store(config.store), runs, machine)
    return {"imported": len(new_runs), "already_there": len(runs) - len(new_runs), "machine": machine}


def _export_latest_run(config: ExportConfig) -> Result:
    from simyard.throughput.outputs import build_github_benchmark

    nonempty_runs = [run for run in _load_history(config) if run.results]
    if not nonempty_runs:
        raise InputError(f"{config.file or config.store} holds no results")
    return {"benchmarks": build_github_benchmark(max(nonempty_runs, key=lambda run: run.created_at))}


def _compare_revisions(config: CompareConfig) -> Result:
    from simyard.runtime.io.atomic import write_atomic
    from simyard.throughput.comparison.compare import run_comparisons
    from simyard.throughput.comparison.outputs import format_markdown
    from simyard.throughput.validation import validate_compare_config

    validate_compare_config(config)
    result = run_comparisons(config)
    result["markdown"] = format_markdown(result)
    if config.markdown:
        with translate_write_errors(config.markdown):
            write_atomic(config.markdown, f"{result['markdown']}\n".encode())
    return result


def _get_comparison_exit_status(result: Result) -> int:
    if any(comparison["verdict"] == "slower" for comparison in result["comparisons"]):
        return _REGRESSION_EXIT_STATUS
    return SimyardError.exit_status if result["failures"] else 0


def _bisect_revisions(config: BisectConfig) -> Result:
    from simyard.throughput.comparison.bisection import run_bisections

    return run_bisections(config)


def _format_bisections(result: Result) -> str:
    from simyard.throughput.comparison.outputs import format_bisection

    return "\n".join(map(format_bisection, result.get("bisections", [])))


def _format_run(result: Result) -> str:
    from simyard.throughput.outputs import build_regression_rows, build_result_tables

    parts = [
        *map(format_table, build_result_tables(result.get("results", []))),
        format_table(build_regression_rows(result["regressions"])),
        _format_bisections(result),
    ]
    return "\n\n".join(filter(None, [*parts, format_result(result)]))


COMMANDS = {
    "compare": Command(
        CompareConfig,
        _compare_revisions,
        format_result=lambda result: result["markdown"],
        exit_status=_get_comparison_exit_status,
    ),
    "bisect": Command(
        BisectConfig,
        _bisect_revisions,
        format_result=_format_bisections,
        exit_status=lambda result: 0 if result["first_bad_commit"] else SimyardError.exit_status,
    ),
    "check": Command(
        CheckConfig,
        _check_history,
        positional=("file",),
        format_result=_format_run,
        exit_status=lambda result: _REGRESSION_EXIT_STATUS if result["standing"] else 0,
    ),
    "import": Command(ImportConfig, _import_history, positional=("file",)),
    "export": Command(
        ExportConfig,
        _export_latest_run,
        positional=("file",),
        format_result=lambda result: json.dumps(result["benchmarks"], indent=2),
    ),
}
FORMATTERS = {"run": _format_run}
