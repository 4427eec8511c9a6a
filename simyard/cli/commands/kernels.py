"""`simyard compile`: compile the kernels before their first use."""

import logging
import time
from importlib import import_module
from typing import Literal, get_args

from simyard.cli.commands import Command, Result
from simyard.config import Config, UniqueTuple

log = logging.getLogger(__name__)

_Subject = Literal["reacher", "garment", "driving", "transit"]


class CompileConfig(Config):
    """Compile the CPU kernels on all cores, so that no first run waits for them."""

    subjects: UniqueTuple[_Subject] = get_args(_Subject)
    """The subjects whose kernels to compile."""


def _compile_kernels(config: CompileConfig) -> Result:
    from simyard.runtime.jit.precompilation import run_compilation_jobs

    started_s = time.monotonic()
    jobs = [job for subject in config.subjects for job in import_module(f"simyard.{subject}.precompilation").JOBS]
    log.info("compiling kernels, which takes about %.0f s of CPU time once", sum(job.cost for job in jobs))
    run_compilation_jobs(jobs)
    return {"compiled": [job.name for job in jobs], "seconds": round(time.monotonic() - started_s, 1)}


COMMANDS = {"compile": Command(CompileConfig, _compile_kernels)}
