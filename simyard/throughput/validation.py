"""Checks of the throughput commands' settings, before any measurement."""

from contextlib import suppress
from functools import cache

from simyard.errors import InputError, translate_write_errors
from simyard.runtime.children import ChildCrashedError, ChildTimeoutError
from simyard.runtime.io.atomic import create_writable_directory
from simyard.throughput import harness
from simyard.throughput.config import CompareConfig, RunConfig
from simyard.throughput.history.dashboardfiles import validate_output_directory
from simyard.throughput.measurement.motions import validate_motion
from simyard.throughput.measurement.specs import WorkloadSpec, build_workload_specs, create_child
from simyard.throughput.workloads.families import LIBRARY_FAMILIES


def validate_run_config(config: RunConfig) -> None:
    """Raise InputError if a task name, the motion or the output directory is invalid."""
    factories = {f"simyard.throughput.workloads.{family.factory}" for family in LIBRARY_FAMILIES.values()}
    specs = [
        spec
        for spec in build_workload_specs(config.tasks, config)
        if spec.task in config.tasks and spec.factory in factories
    ]
    _validate_task_names(tuple(specs), config.timeout_s)
    if config.tracking_motion:
        validate_motion(config.tracking_motion)
    if config.output_dir:
        validate_output_directory(config.output_dir)


def validate_compare_config(config: CompareConfig) -> None:
    """Raise InputError if there is nothing to compare, or if the motion or the Markdown file is invalid."""
    if not (config.base or config.head or config.base_python or config.head_python):
        raise InputError("give --base REV, or --base-python PATH to compare two interpreters")
    if config.tracking_motion:
        validate_motion(config.tracking_motion)
    if config.markdown:
        if config.markdown.exists() and not config.markdown.is_file():
            raise InputError(f"--markdown: {config.markdown} is not a regular file")
        with translate_write_errors(config.markdown):
            create_writable_directory(config.markdown.parent)


@cache  # A flow is validated before it is submitted and again when it starts.
def _validate_task_names(specs: tuple[WorkloadSpec, ...], timeout_s: float) -> None:
    """Raise InputError for a task that its library does not have. Other failures are left to the measurement."""
    for python in {spec.python for spec in specs}:
        with create_child(python) as child, suppress(ChildCrashedError, ChildTimeoutError):
            for spec in (spec for spec in specs if spec.python == python):
                description = child.call(harness.describe_task, spec.factory, spec.setup.task, timeout_s=timeout_s)
                if description.get("is_input_error"):
                    raise InputError(f"--tasks: {description['failure']}")
