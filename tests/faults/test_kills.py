"""SIGKILL at random moments in real pipelines. Runs are forked from a process that has done the slow imports."""

import json
import multiprocessing
import os
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from simyard.store import Store, maintenance

pytestmark = pytest.mark.usefixtures("prefect_server")

COMMANDS = {
    "reacher ou --spot-check-frames 0 --n-train 25000 --data-root out": "*.npy",
    "reacher train --spot-check-frames 0 --out out": "checkpoint.pt",
    "driving train --out out": "episodes.csv",
    "garment score --out out": None,
    "transit design --out out": None,
    "transit train --out out": None,
    "throughput run --tasks gym/CartPole-v1 --output-dir out": None,
}
"""Maps each command to the output files that must be byte-identical after a kill."""
VOLATILE_KEYS = {
    "artifact",
    "path",
    "report",
    "steps",
    "timing",
    "draped",
    "seconds",
    "policy",
    "routes_file",
    "tensorboard",
}

process_context = multiprocessing.get_context("forkserver")
process_context.set_forkserver_preload(["simyard.cli", "simyard.tasks", "s3fs", "torch", "torch._dynamo", "numba"])


def _run_command(arguments, directory, environment):
    from simyard.cli import main

    os.chdir(directory)
    os.environ.update(environment)
    for descriptor, name in ((1, "result"), (2, "log")):
        os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
    sys.exit(main(arguments))


class Trial:
    def __init__(self, command, store_url, name):
        self.command, self.directory, self.store = command, Path(name).resolve(), Store(f"{store_url}/{name}")
        self.directory.mkdir()

    def start(self):
        arguments = [*self.command.split(), "--preset", "smoke", "--store", self.store.url, "--json"]
        process = process_context.Process(target=_run_command, args=(arguments, self.directory, dict(os.environ)))
        process.start()
        return process

    def run_to_completion(self):
        """Run the command, and return its outputs without timings and paths."""
        (process := self.start()).join(240)
        assert process.exitcode == 0, (self.directory / "log").read_text()
        result = json.loads((self.directory / "result").read_text())
        if self.command.startswith("throughput"):
            entries = json.loads((self.directory / "out/throughput_data.json").read_text())
            return {item["task"] for entry in entries for item in entry["results"]}
        pattern = COMMANDS[self.command]
        files = {path.name: path.read_bytes() for path in self.directory.glob(f"out/**/{pattern}")} if pattern else None
        return drop_volatile_keys(result), files

    def list_published_writers(self):
        assert maintenance.verify_store(self.store)["damaged"] == []
        return {
            entry.key: entry.artifact.manifest.writer
            for entry in maintenance.list_entries(self.store)
            if entry.artifact
        }


def drop_volatile_keys(value):
    if isinstance(value, dict):
        return {
            name: drop_volatile_keys(item)
            for name, item in value.items()
            if name not in VOLATILE_KEYS and not name.endswith("_s")
        }
    return list(map(drop_volatile_keys, value)) if isinstance(value, list) else value


def kill_at_random(command, store_url, kill_count):
    Trial(command, store_url, "compiling").run_to_completion()
    started_s = time.monotonic()
    expected = Trial(command, store_url, "undisturbed").run_to_completion()
    duration_s, generator, killed_count = time.monotonic() - started_s, np.random.default_rng(8), 0
    for index in range(3 * kill_count):
        trial = Trial(command, store_url, f"trial{index}")
        (process := trial.start()).join(generator.uniform(0.1, 1) * duration_s)
        process.kill()
        process.join()
        before = trial.list_published_writers()
        assert trial.run_to_completion() == expected
        assert before.items() <= trial.list_published_writers().items()  # Nothing that was finished is made again.
        if (killed_count := killed_count + (process.exitcode == -9)) == kill_count:
            return
    pytest.fail("the runs kept ending before the kill")


@pytest.mark.long
def test_dataset_flow_recovers_from_sigkill(tmp_path):
    kill_at_random(next(iter(COMMANDS)), tmp_path / "store", 2)


@pytest.mark.long
@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: "-".join(command.split()[:2]))
def test_every_pipeline_recovers_from_sigkill(command, store_url):
    """Seven pipelines, two stores and four kills: 56 in all."""
    kill_at_random(command, store_url, 4)
