"""Git repositories for the tests and benchmarks of comparisons."""

import subprocess
from pathlib import Path


class Repository:
    def __init__(self, path="."):
        self.path = Path(path).resolve()
        self.path.mkdir(parents=True, exist_ok=True)
        self.run_git("init", "-q", "--initial-branch=main")

    def run_git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=self.path, text=True).strip()

    def commit_files(self, contents, message="change"):
        """Write and commit `contents`, a mapping from file name to text, and return the commit's hash."""
        for name, text in contents.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(text)
        self.run_git("add", "--", *contents)
        self.run_git("commit", "-q", "--allow-empty", "-m", message)
        return self.run_git("rev-parse", "HEAD")


_TIMED_WORKLOAD = """
import sys
import time

from engine import COST
from simyard.throughput.workloads import Workload


class Timed(Workload):
    unit = "<b>moves|*x*"

    def __init__(self, setup):
        super().__init__(setup)
        self.clock_s = time.perf_counter()
        for name in ("simyard.throughput.harness", "simyard.throughput.comparison.worker"):
            if module := sys.modules.get(name):
                module.perf_counter = module.thread_time = lambda: self.clock_s

    def step(self):
        self.clock_s += COST / 1000
        return 1
"""


def create_timed_files(cost):
    """Return a project whose step takes exactly `cost` milliseconds on a fake clock, whatever the machine's load."""
    return {"bench.py": _TIMED_WORKLOAD, "src/engine.py": f"COST = {cost}"}
