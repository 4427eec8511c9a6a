"""Timing of one workload in this process. It uses only the standard library, because mjlab's interpreter runs it."""

import platform
import sys
import traceback
from collections.abc import Callable
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from time import perf_counter
from typing import Any

from simyard.errors import InputError, SimyardError
from simyard.runtime.entry_points import load_entry_point, load_module, split_entry_point
from simyard.throughput.measurement import resources
from simyard.throughput.workloads import Setup, Workload

_MIN_CACHE_BYTES = 4096


def time_loop(workload: Workload) -> tuple[int, float]:
    """Run `num_steps` steps, and return the unit count and the elapsed time [s]."""
    step, unit_count = workload.step, 0
    workload.synchronize()
    started_s = perf_counter()
    for _ in range(workload.setup.num_steps):
        unit_count += step()
    workload.synchronize()
    return unit_count, perf_counter() - started_s


def sample_rates(workload: Workload, samples: int = 5, sample_s: float = 0.3) -> dict[str, list[float]]:
    """Measure a workload's rate, in units per second.

    Args:
        samples: The number of samples.
        sample_s: The minimum duration of a sample [s].

    Returns:
        The samples under `whole`, and under `physics` and `uncontrolled` if the workload times its physics.

    Raises:
        SimyardError: If a state contains NaN, or if the steps produce no units.
    """
    unit_count = run_validation_pass(workload)

    def wrap_physics_timer(seconds: Callable[[], float | None]) -> Callable[[], tuple[int, float | None]]:
        return lambda: (unit_count, seconds())

    loops: dict[str, Callable[[], tuple[int, float | None]]] = {
        "whole": lambda: time_loop(workload),
        "physics": wrap_physics_timer(workload.physics_s),
        "uncontrolled": wrap_physics_timer(workload.time_uncontrolled_physics),
    }
    rates: dict[str, list[float]] = {}
    for _ in range(samples):
        for name, loop in list(loops.items()):  # Interleaved, so that machine load affects them equally.
            if (rate := _sample_rate(workload, loop, sample_s)) is None:
                del loops[name]
            else:
                _check_for_nan(workload, f"after the {name} loop")
                rates.setdefault(name, []).append(rate)
    return rates


def _sample_rate(workload: Workload, loop: Callable[[], tuple[int, float | None]], sample_s: float) -> float | None:
    total_units, total_s, deadline_s = 0, 0.0, perf_counter() + sample_s
    while not total_s or perf_counter() < deadline_s:
        workload.reset()
        unit_count, seconds = loop()
        if seconds is None:
            return None
        total_units, total_s = total_units + unit_count, total_s + seconds
    return total_units / total_s


def run_validation_pass(workload: Workload) -> int:
    """Warm up and return a loop's unit count. Every step is checked for NaN, because a later reset could hide one."""
    for count in (workload.setup.warmup_steps, workload.setup.num_steps):
        workload.reset()
        unit_count = 0
        for index in range(count):
            step_unit_count = workload.step()
            if step_unit_count is None:
                raise SimyardError("step() must return its unit count, not None")
            unit_count += int(step_unit_count)
            _check_for_nan(workload, f"at step {index + 1}")
    if unit_count <= 0:
        raise SimyardError(f"step() returned a total of {unit_count} {workload.unit}; it must be positive")
    return unit_count


def _check_for_nan(workload: Workload, context: str) -> None:
    if any((state != state).any() for state in workload.states()):
        raise SimyardError(f"the state holds NaN {context}")


def measure_workload(factory: str, setup: Setup, samples: int, sample_s: float) -> dict[str, Any]:
    """Build and time the workload that `module:Class` or `file.py:Class` names. The result is plain data."""
    try:
        workload_class, file = load_workload_class(factory)
        written_bytes, started_s = resources.count_written_bytes(), perf_counter()
        workload = workload_class(setup)
        workload.reset()
        workload.step()
        workload.synchronize()
        compile_s = perf_counter() - started_s
        has_cold_cache = resources.count_written_bytes() - written_bytes > _MIN_CACHE_BYTES
        queued_s, started_s = resources.read_run_queue_s(), perf_counter()
        rates = sample_rates(workload, samples, sample_s)
        return {
            "queued_fraction": (resources.read_run_queue_s() - queued_s) / (perf_counter() - started_s),
            "unit": str(workload.unit),
            "decimation": int(workload.decimation),
            "compile_s": compile_s,
            "has_cold_cache": has_cold_cache,
            "rates": rates,
            "peak_host_mb": resources.get_peak_host_mb(),
            "peak_device_mb": resources.get_peak_device_mb(setup.device),
            "code_file": getattr(workload.measured_code, "__file__", file),
            "versions": _get_loaded_versions(),
        }
    except Exception as error:
        return {"failure": format_failure(error)}


def describe_task(factory: str, task: str) -> dict[str, Any]:
    """Return whether a task tracks a motion or, under `failure`, why it cannot be loaded. The result is plain data."""
    try:
        workload_class, _ = load_workload_class(factory)
        workload_class.validate_task(task)
        return {"tracks_motion": workload_class.tracks_motion(task)}
    except Exception as error:
        return describe_load_failure(error)


def describe_load_failure(error: Exception) -> dict[str, Any]:
    """Return why a workload cannot be loaded, and whether the user's input is the cause, as plain data."""
    return {"failure": format_failure(error), "is_input_error": isinstance(error, InputError)}


def format_failure(error: Exception) -> str:
    """Return an exception as text, since the parent may be unable to import its class."""
    if isinstance(error, SimyardError):
        return str(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({Path(frame.filename).name}, line {frame.lineno})"


def load_workload_class(factory: str) -> tuple[type[Workload], str | None]:
    """Return the class that `factory` names, and its file."""
    base_class = import_module(Workload.__module__).Workload  # A comparison may have loaded another revision's.
    location, name = split_entry_point(factory)
    workload_class, file = load_entry_point(factory), getattr(load_module(location), "__file__", location)
    if not (isinstance(workload_class, type) and issubclass(workload_class, base_class)):
        raise SimyardError(f"{name} in {location} is not a subclass of simyard.throughput.workloads.Workload")
    return workload_class, file


def _get_loaded_versions() -> dict[str, str]:
    """Return the version of every imported library, since any of them can cause a regression."""
    versions = {"python": platform.python_version()}
    for name in sorted({name.partition(".")[0] for name in sys.modules} - sys.stdlib_module_names):
        if name.isidentifier() and not name.startswith("_"):
            try:
                versions[name] = version(name)
            except PackageNotFoundError:
                if isinstance(module_version := getattr(sys.modules.get(name), "__version__", None), str):
                    versions[name] = str(module_version)
    return versions
