"""The two kinds of case, and how each is timed. All times are CPU times, summed over a case's processes."""

import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager, chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.commands import run_and_measure
from simyard.runtime.children import Child


@dataclass
class Command:
    """A case that times `simyard LINE` in an empty directory with an empty store. A flow is then timed again."""

    feature: str
    size: str
    line: str
    interface: str = "flow"
    setup: str = ""
    """A command that runs first, untimed."""

    def measure(self, *, repeat: bool):
        first_s, peak_mb = run_command(self.line)
        return first_s, run_command(self.line)[0] if repeat and self.interface == "flow" else None, peak_mb


@dataclass
class Call:
    """A case that times the function that `prepare` yields twice, in a new process. The first includes `prepare`."""

    feature: str
    size: str
    prepare: Callable[..., AbstractContextManager[Callable[[], object]]]
    arguments: tuple = ()
    interface: str = "library"
    setup: str = ""

    def measure(self, *, repeat: bool):
        with Child(quiet=True) as child:
            return child.call(_call_twice, self.prepare, self.arguments, repeat)


def run_command(line):
    """Run `simyard LINE`. Return its CPU time [s] and its largest process's peak memory [MB]."""
    with Child() as launcher:  # A process inherits its parent's peak memory, so the parent must be small.
        result, _, usage = launcher.call(run_and_measure, f"simyard {line}")
    assert "error" not in result, f"{line}: {result['error']}"
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def _call_twice(prepare, arguments, repeat):
    started_s = _read_cpu_s()
    with prepare(*arguments) as call:
        call()
        first_s, started_s = _read_cpu_s() - started_s, _read_cpu_s()
        if repeat:
            call()
        return first_s, _read_cpu_s() - started_s if repeat else None, max(map(_read_peak_memory_mb, _list_processes()))


def _list_processes():
    return [psutil.Process(), *psutil.Process().children(recursive=True)]


def _read_cpu_s():
    return sum(sum(process.cpu_times()[:4]) for process in _list_processes())


def _read_peak_memory_mb(process):
    """Return the peak resident memory [MB] of `process`. `ru_maxrss` would include the parent's peak."""
    return int(Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


@contextmanager
def _prepare_empty_directory(case):
    directory = tempfile.mkdtemp()
    os.environ["SIMYARD_STORE"] = f"{directory}/store"
    with chdir(directory):
        if case.setup:
            run_command(case.setup)
        yield
    shutil.rmtree(directory)


def measure_case(small, large, kernel_cache: Path):
    """Time a case at both sizes, and return its table row.

    A run that adds files to `kernel_cache` is the cold one, and is repeated. So each kernel is compiled once, and
    counts for the first case that uses it.
    """
    with _prepare_empty_directory(small):
        cached_files = set(kernel_cache.rglob("*"))
        cold_s, (small_s, _, small_mb) = None, small.measure(repeat=False)
    if set(kernel_cache.rglob("*")) - cached_files:
        with _prepare_empty_directory(small):
            cold_s, (small_s, _, small_mb) = small_s, small.measure(repeat=False)
    with _prepare_empty_directory(large):
        large_s, again_s, large_mb = large.measure(repeat=True)
    times = ("" if seconds is None else f"{seconds:.1f}" for seconds in (cold_s, small_s, large_s, again_s))
    return [small.feature, small.interface, small.size, *times, f"{small_mb:.0f}, {large_mb:.0f}"]
