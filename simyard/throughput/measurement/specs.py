"""Resolution of task names to a workload class, size, device and interpreter."""

import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from simyard.errors import InputError
from simyard.runtime import devices
from simyard.runtime.children import Child
from simyard.runtime.entry_points import resolve_entry_point, split_entry_point
from simyard.runtime.optional_dependencies import has_dm_control, require_dm_control
from simyard.throughput.config import WorkloadConfig
from simyard.throughput.workloads import Setup
from simyard.throughput.workloads.families import BUILTIN_FAMILIES, CUSTOM_FAMILY, LIBRARY_FAMILIES, MJLAB_FAMILY

_SUITE_TASKS = ("reacher-hard", "cheetah-run", "humanoid-walk")
_MJLAB_TASKS = ("Mjlab-Velocity-Flat-Unitree-Go1", "Mjlab-Tracking-Flat-Unitree-G1", "Mjlab-Lift-Cube-Yam")


@dataclass(frozen=True)
class WorkloadSpec:
    task: str
    factory: str
    setup: Setup
    python: str | None = None
    """The interpreter to run it with, if not this one."""

    @property
    def is_mjlab(self) -> bool:
        return self.factory.endswith(MJLAB_FAMILY.factory)


def list_default_tasks(settings: WorkloadConfig) -> list[str]:
    """Return the default tasks whose libraries are installed."""
    mjlab = _MJLAB_TASKS if _find_mjlab_python(settings) else ()
    suites = ["dm_control", "mujoco_warp"] if find_spec("mujoco_warp") else ["dm_control"]
    suites = suites if has_dm_control() else []
    return [*mjlab, *(f"{suite}/{task}" for suite in suites for task in _SUITE_TASKS), *BUILTIN_FAMILIES]


def build_workload_spec(task: str, settings: WorkloadConfig) -> WorkloadSpec:
    """Resolve `task`, or raise InputError if its form is unknown or its interpreter or file is missing."""
    prefix, _, library_task = task.partition("/")
    if task in BUILTIN_FAMILIES:
        family = BUILTIN_FAMILIES[task]
    elif task.startswith("Mjlab-"):
        family, library_task = MJLAB_FAMILY, task
    elif prefix in LIBRARY_FAMILIES and library_task and ".py:" not in task:
        family = LIBRARY_FAMILIES[prefix]
        if prefix in ("dm_control", "mujoco_warp"):
            require_dm_control(task)
    elif ":" in task:
        family, library_task = CUSTOM_FAMILY, task
    else:
        forms = "Mjlab-..., dm_control/DOMAIN-TASK, mujoco_warp/DOMAIN-TASK, gym/ID, module:Class, file.py:Class"
        raise InputError(f"--tasks: {task!r} is not a workload; give {forms}, or one of {', '.join(BUILTIN_FAMILIES)}")
    has_gpu = devices.resolve_devices(settings.device) != (devices.CPU,)
    size = family.gpu if has_gpu and family.gpu else family.cpu
    num_steps = settings.num_steps or size.num_steps
    setup = Setup(
        task=library_task,
        num_envs=(settings.num_envs or size.num_envs) if family.is_batched else 1,
        num_steps=num_steps,
        warmup_steps=num_steps // 4 if settings.warmup_steps is None else settings.warmup_steps,
        device=settings.device if has_gpu and family.gpu else "cpu",
        actions=settings.actions or family.actions,
        seed=settings.seed,
    )
    if family is CUSTOM_FAMILY:
        return WorkloadSpec(task, _resolve_custom_factory(task), setup)
    python = _find_mjlab_python(settings) if family is MJLAB_FAMILY else None
    if family is MJLAB_FAMILY and python is None:
        raise InputError(
            f"{task} needs mjlab: run `make mjlab`, or name an interpreter that has it with --mjlab-python"
        )
    return WorkloadSpec(task, f"simyard.throughput.workloads.{family.factory}", setup, python)


def _resolve_custom_factory(task: str) -> str:
    location, _ = split_entry_point(factory := resolve_entry_point(task))
    if location.endswith(".py") and not Path(location).is_file():
        raise InputError(f"--tasks: {location} does not exist")
    return factory


def resolve_interpreter(flag: str, path: Path) -> str:
    """Return the interpreter that `path` is or, as a virtual environment, holds."""
    python = path / "bin/python" if path.is_dir() else path
    if not python.is_file():
        raise InputError(f"{flag}: {python} does not exist")
    if not os.access(python, os.X_OK):
        raise InputError(f"{flag}: {python} is not executable")
    return str(python)


def _find_mjlab_python(settings: WorkloadConfig) -> str | None:
    if settings.mjlab_python:
        return resolve_interpreter("--mjlab-python", settings.mjlab_python)
    default_path = Path(sys.prefix).with_name(".venv-mjlab") / "bin/python"
    return str(default_path) if default_path.is_file() else sys.executable if find_spec("mjlab") else None


def build_workload_specs(tasks: Iterable[str], settings: WorkloadConfig) -> list[WorkloadSpec]:
    """Resolve `tasks` or, if there is none, the default tasks."""
    return [build_workload_spec(task, settings) for task in [*filter(None, tasks)] or list_default_tasks(settings)]


def create_child(python: str | None, **variables: str) -> Child:
    """Return a process in which to load workloads, under the interpreter `python` or this one."""
    environment = {"MUJOCO_GL": os.environ.get("MUJOCO_GL", "disable"), "WANDB_MODE": "disabled"}
    return Child(python=python, env=environment | variables, quiet=True)
