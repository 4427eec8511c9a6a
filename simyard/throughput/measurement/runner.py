"""Measurement of one workload in its own process, which isolates it from the others."""

import logging
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from simyard.errors import SimyardError
from simyard.runtime import devices
from simyard.runtime.children import Child
from simyard.runtime.progress import RunCancelledError
from simyard.store.digests import hash_file
from simyard.throughput import harness
from simyard.throughput.config import MeasurementConfig, WorkloadConfig
from simyard.throughput.measurement.motions import fetch_motion
from simyard.throughput.measurement.provenance import describe_machine, find_branch, find_commit
from simyard.throughput.measurement.specs import WorkloadSpec, create_child
from simyard.throughput.records import UNKNOWN_COMMIT, Failure, Measurement, Rate
from simyard.throughput.workloads import Setup

log = logging.getLogger(__name__)

_MOTION_DIGITS = 8
_MAX_QUEUED_FRACTION = 0.1


def run_measurement(spec: WorkloadSpec, settings: MeasurementConfig, device: str) -> Measurement | Failure:
    """Time `spec` on `device`, which is `cpu` or `cuda:N`. The caller must hold that device's lock."""
    try:
        result = _measure_in_child(spec, settings, device)
    except RunCancelledError:
        raise
    except (SimyardError, OSError) as error:
        result = {"failure": str(error)}
    if "failure" in result:
        return Failure(task=spec.task, failure=result["failure"])
    if (queued_fraction := result.pop("queued_fraction")) > _MAX_QUEUED_FRACTION:
        message = "%s waited for a core for %.0f%% of its time, which lowers its rate; measure on an idle machine"
        log.warning(message, spec.task, 100 * queued_fraction)
    rates = {name: Rate.from_samples(samples) for name, samples in result.pop("rates").items()}
    commit, dirty = find_commit(result["code_file"])
    return Measurement(
        **result,
        **{name: getattr(spec.setup, name) for name in ("num_envs", "num_steps", "warmup_steps", "actions", "seed")},
        task=spec.task,
        rate=rates["whole"],
        physics=rates.get("physics"),
        uncontrolled_physics=rates.get("uncontrolled"),
        machine=describe_machine(devices.resolve_devices(device)[0]),
        device=device,
        commit=commit,
        dirty=dirty,
        branch=None if commit == UNKNOWN_COMMIT else find_branch(Path(result["code_file"]).resolve().parent),
    )


def _measure_in_child(spec: WorkloadSpec, settings: MeasurementConfig, device: str) -> dict[str, Any]:
    with TemporaryDirectory() as temporary_directory, create_child(spec.python) as child:
        setup, motion = prepare_setup(spec, settings, device, child, Path(temporary_directory))
        arguments = spec.factory, setup, settings.samples, settings.sample_s
        return child.call(harness.measure_workload, *arguments, timeout_s=settings.timeout_s) | {"motion": motion}


def prepare_setup(
    spec: WorkloadSpec, settings: WorkloadConfig, device: str, child: Child, motion_directory: Path
) -> tuple[Setup, str | None]:
    """Return the setup on `device`, with any tracked motion fetched, and the motion's name in the history."""
    setup = replace(spec.setup, device=device)
    if not spec.is_mjlab:
        return setup, None
    description = child.call(harness.describe_task, spec.factory, setup.task, timeout_s=settings.timeout_s)
    if "failure" in description:
        raise SimyardError(description["failure"])
    if not (description["tracks_motion"] and settings.tracking_motion):
        return setup, "standing" if description["tracks_motion"] else None
    file = fetch_motion(settings.tracking_motion, motion_directory, spec.python)
    return replace(setup, motion_file=str(file)), hash_file(file)[:_MOTION_DIGITS]
