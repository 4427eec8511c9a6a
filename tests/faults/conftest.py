import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.faults.shards import list_blocked_shards
from tests.support import wait_until


class PipelineProcess:
    """A pipeline of tests/faults/shards.py, running in a subprocess."""

    def __init__(self, flags, signals, environment, prefix=(), pipeline="sum_shards"):
        self.signals, self._log = signals, signals / "log"
        signals.mkdir()
        code = f"from tests.faults.shards import run_pipeline, {pipeline}; run_pipeline({pipeline})"
        command = [*prefix, sys.executable, "-c", code, "--signals", signals, *flags, "--json"]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                map(str, command), stdout=subprocess.PIPE, stderr=log, env=os.environ | environment
            )

    def wait_until_blocked(self, count=2):
        wait_until(lambda: len(list_blocked_shards(self.signals)) >= count or self.process.poll() is not None, 120)
        assert self.process.poll() is None, self.log
        return list_blocked_shards(self.signals)

    def unblock(self):
        (self.signals / "go").touch()
        return self

    def wait_for_result(self, exit_status=0):
        stdout = self.process.communicate(timeout=240)[0]
        assert self.process.returncode == exit_status, self.log
        return json.loads(stdout)

    def close(self):
        self.process.kill()
        self.process.communicate()

    @property
    def log(self):
        return self._log.read_text()


@pytest.fixture
def start_pipeline(prefect_server):
    runs = []

    def start_pipeline(*flags, prefix=(), pipeline="sum_shards", **environment):
        runs.append(PipelineProcess(flags, Path.cwd() / f"signals{len(runs)}", environment, prefix, pipeline))
        return runs[-1]

    yield start_pipeline
    for run in runs:
        run.close()
