"""Throughput: measure workloads, record the run, detect regressions, and bisect the new ones."""

from simyard.tasks import Outcome, pipeline
from simyard.tasks.throughput import bisect_drop, collect_run, measure_workload, record, report_run
from simyard.throughput.comparison.bisection import can_bisect
from simyard.throughput.config import MeasurementConfig, RunConfig, WorkloadConfig
from simyard.throughput.history.artifacts import parse_runs
from simyard.throughput.measurement.specs import build_workload_specs
from simyard.throughput.outputs import summarize_run
from simyard.throughput.validation import validate_run_config


@pipeline(check=validate_run_config, label="measure throughput")
def throughput_run(config: RunConfig) -> Outcome:
    """Measure each workload's steps per second. The flow fails on a new regression."""
    settings = config.select_fields(MeasurementConfig)
    specs = {spec.task: spec for spec in build_workload_specs(config.tasks, config)}
    # In sequence, because a GPU workload also uses the CPU that another would be measuring.
    measurements = {task: measure_workload(spec, settings, spec.setup.device) for task, spec in specs.items()}
    run_record = (record if config.record else collect_run)([*measurements.values()], config.commit, config.branch)
    report = report_run(run_record, config.min_drop_pct, config.output_dir if config.record else None)
    analysis, bisections = report.result, []
    for drop in filter(can_bisect, analysis["regressions"] if config.bisect else ()):
        spec, measurement = specs[drop["task"]], measurements[drop["task"]]
        bisections.append(bisect_drop(spec, measurement, drop, config.select_fields(WorkloadConfig), spec.setup.device))
    if bisections:  # The first report was needed to find the drops, and has already updated the dashboard.
        report = report_run(run_record, config.min_drop_pct, None, bisections)
        analysis = analysis | report.result
    return Outcome(report, *summarize_run(parse_runs(run_record)[0], analysis, config.fail_on_regression))
