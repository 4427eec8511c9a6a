"""Filling Numba's and Warp's caches on all cores."""

from collections.abc import Callable, Iterable
from concurrent.futures import as_completed
from typing import NamedTuple

from simyard.errors import SimyardError
from simyard.runtime.children import WorkerPool, WorkerSpec
from simyard.runtime.devices import get_core_count
from simyard.runtime.jit.messages import redirect_messages
from simyard.runtime.progress import Progress


class CompilationJob(NamedTuple):
    """A tiny computation that calls a group of kernels with the argument types of real work."""

    name: str
    function: Callable[[], object]
    cost: float
    """Its approximate CPU time [s] with empty caches. The longest jobs start first."""


def run_compilation_jobs(jobs: Iterable[CompilationJob]) -> None:
    """Run `jobs` in worker processes, since each compiler holds a process-wide lock.

    Raises:
        SimyardError: If a job fails.
    """
    ordered_jobs = sorted(jobs, key=lambda job: -job.cost)
    progress = Progress("compiling kernels", len(ordered_jobs))
    with WorkerPool(_run_job, [WorkerSpec()] * min(get_core_count(), len(ordered_jobs))) as pool:
        job_by_future = {pool.submit(job): job for job in ordered_jobs}
        for future in as_completed(job_by_future):
            if error := future.result():
                raise SimyardError(f"cannot compile the kernels of {job_by_future[future].name}: {error}")
            progress.advance(note=f"finished {job_by_future[future].name}")


def _run_job(job: CompilationJob) -> None:
    redirect_messages(lambda _: None)  # The progress of the jobs replaces them.
    job.function()
