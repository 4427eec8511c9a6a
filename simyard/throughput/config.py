"""Settings of the throughput commands."""

import os
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, StringConstraints

from simyard.config import (
    Config,
    DeviceName,
    FlowConfig,
    LocalPath,
    OutputPath,
    Seed,
    StoreConfig,
    UniqueTuple,
    normalize_store_url,
)

Count = Annotated[int, Field(ge=1, le=10**7)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
TaskName = Annotated[str, AfterValidator(lambda name: name.strip("[]'\" "))]
"""mjlab's script takes a Python list literal, "['A','B']", which arrives here split at the commas."""
Interpreter = Annotated[Path, AfterValidator(lambda path: Path(os.path.abspath(path.expanduser())))]  # noqa: PTH100
"""Symlinks are kept, because a virtual environment's `python` links to an interpreter outside it."""


def _normalize_motion_location(location: str) -> str:
    """Normalize a path or URL. Any other value names a Weights & Biases artifact."""
    return normalize_store_url(location) if "://" in location or location.lower().endswith(".npz") else location


class WorkloadConfig(Config):
    """How workloads are sized and run."""

    num_envs: Count | None = None
    """Environments stepped together, or items in a batch. Default: what suits the workload and device."""
    num_steps: Count | None = None
    """Steps in one timed loop. Default: what suits the workload and device."""
    warmup_steps: Annotated[int, Field(ge=0, le=10**7)] | None = None
    """Untimed steps before the samples. Default: a quarter of the timed loop."""
    actions: Literal["zero", "random"] | None = None
    """Default: zero for mjlab, as in its own benchmark, and random for the rest."""
    seed: Seed = 0
    """Seed of the initial states and the actions."""
    device: DeviceName = "auto"
    """auto, cpu, cuda or cuda:N. Workloads that cannot use a GPU run on the CPU, and are recorded so."""
    timeout_s: Annotated[float, Field(gt=0)] = 1800
    """A workload that takes longer than this fails [s]."""
    tracking_motion: Annotated[Name, AfterValidator(_normalize_motion_location)] | None = None
    """For mjlab's tracking tasks: an .npz file or URL, or a Weights & Biases artifact. Default: standing still."""
    mjlab_python: Interpreter | None = None
    """An interpreter that has mjlab. Default: the one that `make mjlab` builds, else this one."""


class MeasurementConfig(WorkloadConfig):
    """How workloads are sampled."""

    samples: Annotated[int, Field(ge=1, le=1000)] = 5
    """Number of samples, whose median is reported."""
    sample_s: Annotated[float, Field(ge=0, le=600)] = 0.3
    """A sample repeats its loop until it has lasted this long [s]."""


class DetectionConfig(Config):
    min_drop_pct: Annotated[float, Field(gt=0, le=50)] = 5.0
    """Smaller changes are ignored. On a noisy series the threshold rises with the noise."""


class RunConfig(MeasurementConfig, DetectionConfig, FlowConfig):
    """Measure workloads, add the run to the history, and check it. Exits with 3 on a new regression."""

    tasks: UniqueTuple[TaskName] = ()
    """Mjlab-..., dm_control/DOMAIN-TASK, mujoco_warp/DOMAIN-TASK, gym/ID, simyard/NAME, module:Class or
    file.py:Class. Default: what this machine can run."""
    output_dir: OutputPath | None = None
    """Also append the run to throughput_data.json in this directory, for mjlab's dashboard."""
    commit: Name | None = None
    """Record this as the commit of the code measured. Default: that of each workload's checkout."""
    branch: Name | None = None
    """Record this as the branch. Each has its own series. Default: that of each workload's checkout."""
    record: bool = True
    """Add the run to the history, in the store and in --output-dir."""
    fail_on_regression: bool = True
    """End the run as Failed when it confirms a drop."""
    bisect: bool = False
    """When the run confirms a drop in rate between two commits, search them for the first slow one."""


class ComparisonConfig(WorkloadConfig):
    """How two revisions are compared."""

    min_change_pct: Annotated[float, Field(gt=0, le=50)] = 3.0
    """The smallest change that must be found. Changes under half of it are never reported."""
    budget_s: Annotated[float, Field(gt=0)] = 120
    """No round of a workload starts later than this after the first, which may compile [s]."""
    sample_s: Annotated[float, Field(ge=0, le=600)] = 0.2
    """In each round, a revision repeats its loop until it has run this long [s]."""
    build_command: str | None = None
    """A shell command to run in each new worktree, for example to compile an extension in place."""


class _RepositoryConfig(ComparisonConfig):
    repo: LocalPath = Path()
    """A directory in the Git repository."""


class CompareConfig(_RepositoryConfig):
    """Measure two revisions, or two interpreters, in interleaved rounds. Exits with 3 if the head is slower."""

    base: Name | None = None
    """The revision to compare with. Default: the files as they are, with uncommitted changes."""
    head: Name | None = None
    """The revision to judge. Default: the files as they are, with uncommitted changes."""
    tasks: UniqueTuple[TaskName] = ()
    """Workloads, as for `throughput run`. Default: what this machine can run."""
    base_python: Interpreter | None = None
    """The interpreter or virtual environment of the base. It needs no simyard."""
    head_python: Interpreter | None = None
    """The interpreter or virtual environment of the head."""
    markdown: OutputPath | None = None
    """Also write the Markdown table to this file."""


class BisectConfig(_RepositoryConfig):
    """Find the first slow commit between two revisions. After an interruption, the same command resumes."""

    good: Name
    """A revision that is fast."""
    bad: Name
    """A later revision that is slow."""
    tasks: Annotated[UniqueTuple[TaskName], Field(min_length=1)]
    """Workloads, as for `throughput run`. Each is bisected separately."""
    budget_s: Annotated[float, Field(gt=0)] = 1800
    """No round of a workload starts later than this after the first, which may compile [s]."""


class _HistoryConfig(StoreConfig):
    file: LocalPath | None = None
    """A throughput_data.json, or its directory. Default: the history in the store."""


class CheckConfig(_HistoryConfig, DetectionConfig):
    """List every regression in a history. Exits with 3 if one is unresolved."""

    since: datetime | None = None
    """Accept the drops that began before this date or time (UTC): they are listed, but do not fail the check."""
    branch: Name | None = None
    """The branch whose regressions fail the check, beside the default branch's. Default: the one checked out here."""
    report: OutputPath | None = None
    """Write report.html, with a plot of each history, into this directory."""


class ImportConfig(StoreConfig):
    """Add the runs of a throughput_data.json to the history in the store."""

    file: LocalPath
    """A throughput_data.json, or its directory."""
    machine: Name
    """The machine that measured it: `this`, a machine name from a report, or any other name."""
    device: DeviceName = "auto"
    """With --machine this: the device that it was measured on."""


class ExportConfig(_HistoryConfig):
    """Print the latest run in github-action-benchmark's customBiggerIsBetter format."""


FLOWS = {"run": RunConfig}
