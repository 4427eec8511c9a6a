"""The process that holds one revision's workload for a round. It uses only the standard library."""

import os
import random
import resource
import sys
from pathlib import Path
from time import perf_counter, process_time, thread_time
from typing import Any

from simyard.throughput.harness import describe_load_failure, format_failure, load_workload_class, run_validation_pass
from simyard.throughput.measurement.resources import read_run_queue_s
from simyard.throughput.workloads import Workload

_CALIBRATION_S = 0.01
_IS_LINUX = sys.platform == "linux"

_workload: Workload
_heap_padding: list[bytes] = []


def load_workload(
    factory: str, setup: dict[str, Any], checkout: str | None, worktree: str | None, layout_seed: int
) -> dict[str, Any]:
    """Build and warm up a workload, with `worktree` in place of `checkout`. The result is plain data."""
    global _workload
    _pad_heap(layout_seed)
    try:
        if checkout and worktree:
            _redirect_imports(Path(checkout), Path(worktree))
        modules_before = set(sys.modules)
        from simyard.throughput.workloads import Setup  # The revision's own, if it is a revision of simyard.

        _workload = load_workload_class(factory)[0](Setup(**setup))
        run_validation_pass(_workload)
        files = [getattr(module, "__dict__", {}).get("__file__") for module in _list_new_modules(modules_before)]
        return {"unit": str(_workload.unit), "files": [file for file in files if isinstance(file, str)], **_calibrate()}
    except Exception as error:
        return describe_load_failure(error)


def _pad_heap(seed: int) -> None:
    """Shift later allocations of every size, so that no revision keeps a favorable layout over the rounds."""
    generator = random.Random(seed)
    _heap_padding.extend(bytes(int(2 ** generator.uniform(0, 14))) for _ in range(generator.randrange(2000)))


def _list_new_modules(modules_before: set[str]) -> list[object]:
    return [module for name, module in list(sys.modules.items()) if name not in modules_before]


def _redirect_imports(checkout: Path, worktree: Path) -> None:
    """Make the packages in `worktree` take precedence over the checkout's, however those are installed."""
    current_directory = Path.cwd()
    directories = [current_directory, *(Path(entry).resolve() for entry in sys.path), checkout, checkout / "src"]
    mapped = [worktree / path.relative_to(checkout) for path in directories if path.is_relative_to(checkout)]
    roots = list(dict.fromkeys(path for path in mapped if path.is_dir()))
    sys.path[:0] = map(str, roots)
    if current_directory.is_relative_to(checkout):
        os.chdir(roots[0])
    if any((root / "simyard/__init__.py").is_file() for root in roots):
        for name in [name for name in sys.modules if name.partition(".")[0] == "simyard" and name != __name__]:
            del sys.modules[name]


def _calibrate() -> dict[str, Any]:
    """Return the time of one step [s], and whether this thread does nearly all of the work and seldom blocks."""
    _workload.reset()
    step_count, total_s, started_thread_s, started_process_s = 0, 0.0, thread_time(), process_time()
    while step_count < _workload.setup.num_steps and total_s < _CALIBRATION_S:
        total_s += _time_steps(1, exclude_preemption=_IS_LINUX)[1]
        step_count += 1
    thread_s, process_s = thread_time() - started_thread_s, process_time() - started_process_s
    return {
        "step_s": total_s / step_count,
        "is_single_threaded": _IS_LINUX and _workload.setup.device == "cpu" and thread_s > 0.9 * process_s,
        "is_cpu_bound": thread_s > 0.9 * total_s,
    }


def pin_thread(core: int) -> None:
    os.sched_setaffinity(0, {core})


def time_slice(is_first: bool, untimed_count: int, timed_count: int, exclude_preemption: bool) -> dict[str, Any]:
    """Run the loop's next steps, and return the timed ones' unit count and time. The result is plain data."""
    try:
        if is_first:
            _workload.reset()
        _time_steps(untimed_count, exclude_preemption)
        unit_count, seconds = _time_steps(timed_count, exclude_preemption)
        return {"unit_count": unit_count, "seconds": seconds}
    except Exception as error:
        return {"failure": format_failure(error)}


def _time_steps(step_count: int, exclude_preemption: bool) -> tuple[float, float]:
    """Return the unit count and the time [s]. Time spent blocked, as in sleep or I/O, is always included."""
    step, unit_count = _workload.step, 0
    _workload.synchronize()
    queued_s, blocking_count = (read_run_queue_s(), _count_blocking_calls()) if exclude_preemption else (0.0, 0)
    started_s, started_thread_s = perf_counter(), thread_time()
    for _ in range(step_count):
        unit_count += step()
    _workload.synchronize()
    thread_s, elapsed_s = thread_time() - started_thread_s, perf_counter() - started_s
    if not exclude_preemption:
        return float(unit_count), elapsed_s
    if _count_blocking_calls() == blocking_count:
        return float(unit_count), thread_s  # It also excludes the time that a hypervisor steals.
    return float(unit_count), max(thread_s, elapsed_s - (read_run_queue_s() - queued_s))


def _count_blocking_calls() -> int:
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
