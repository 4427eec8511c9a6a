"""Timing whole commands."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager

from simyard.runtime.children import Child


@contextmanager
def start_server_with_empty_store() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.pop("PREFECT_API_URL", None)
        os.environ.update(PREFECT_HOME=f"{scratch}/prefect", SIMYARD_STORE=f"{scratch}/store")
        os.chdir(scratch)
        from simyard.cli.prefect_server import start_server

        with start_server("127.0.0.1", 0, embedded=True) as (url, wait_until_ready):
            wait_until_ready()
            os.environ["PREFECT_API_URL"] = url
            yield
        os.chdir("/")


def run_and_measure(command: str) -> tuple[dict, float, resource.struct_rusage]:
    """Run `python -m command`. Return its JSON result, wall time [s] and resource usage."""
    started_s, arguments = time.monotonic(), [sys.executable, "-m", *command.split(), "--json"]
    process = subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    result, (_, _, usage) = json.loads(process.stdout.read()), os.wait4(process.pid, 0)
    return result, time.monotonic() - started_s, usage


def time_command(command: str) -> tuple[dict, float, float]:
    """Run `python -m command`. Return its JSON result, wall time [s] and largest process's peak memory [MB]."""
    with Child() as launcher:  # A process inherits its parent's peak memory, so the parent must be small.
        result, wall_s, usage = launcher.call(run_and_measure, command)
    return result, wall_s, usage.ru_maxrss / 1024
