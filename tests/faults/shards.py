"""A pipeline whose shards block until a signal file exists, so that a fault can be injected while they run."""

import os
import time
from pathlib import Path
from typing import Annotated

import numpy as np

from simyard.cli import run_pipeline
from simyard.config import UNKEYED, FlowConfig
from simyard.runtime.children import Child
from simyard.runtime.progress import Progress
from simyard.runtime.reports import Note, Report
from simyard.tasks import Outcome, gather, pipeline, step


class ShardsConfig(FlowConfig):
    count: int = 4
    size: int = 1000
    signals: str = ""
    """A directory. Each shard from 2 on writes `<n>.<pid>.<child's pid>` there, and waits for a file named `go`."""
    device: str = "cpu"


def generate_numbers(index, size):
    return np.random.default_rng(index).integers(0, 1000, size)


def compute_expected_total(count=4, size=1000):
    return sum(int(generate_numbers(index, size).sum()) for index in range(count))


def block_until_signalled(index, signals):
    with Child() as child:
        Path(signals, f"{index}.{os.getpid()}.{child.call(os.getpid)}").touch()
        progress = Progress("waiting", 10_000)
        while not Path(signals, "go").exists():
            child.call(time.sleep, 0.05)  # It fails at once if the child is killed, as a step's native work does.
            progress.advance()


@step(spread=True, label="shard {index}")
def write_shard(work, index: int, size: int, signals: Annotated[str, UNKEYED]):
    np.save(work.folder / "numbers.npy", generate_numbers(index, size))
    if signals and index >= 2:
        block_until_signalled(index, signals)


@step(gpu=True, spread=True)
def compute_total(work, shard_artifacts, device: str):
    Report(title="Total", blocks=[Note(text="done")]).save(work.folder)
    return {
        "total": sum(int(artifact["numbers.npy"].load().sum()) for artifact in shard_artifacts),
        "directory": Path.cwd().name,
    }


@pipeline()
def sum_shards(config: ShardsConfig):
    shard_artifacts = gather(write_shard.map(range(config.count), config.size, config.signals), "shards")
    artifact = compute_total.submit(shard_artifacts, config.device).result()
    return Outcome(artifact, artifact.result)


@step(spread=True)
def run_epochs(work, count: int, signals: Annotated[str, UNKEYED]):
    """Record the SLURM job that runs each epoch. It blocks halfway, after a checkpoint."""
    job_ids = (work.checkpoints.restore() or {"job_ids": []})["job_ids"]
    work.checkpoints.interval_s = 0
    for epoch in range(len(job_ids), count):
        if epoch == count // 2:
            block_until_signalled(epoch, signals)
        job_ids.append(os.environ["SLURM_JOB_ID"])
        work.checkpoints.save_if_due(lambda: {"job_ids": job_ids})
    return {"job_ids": job_ids}


@pipeline()
def train_with_checkpoints(config: ShardsConfig):
    artifact = run_epochs.submit(config.count, config.signals).result()
    return Outcome(artifact, artifact.result)


def list_blocked_shards(signals):
    """Return the index, process id and child process id of each shard that has blocked."""
    return [tuple(map(int, file.name.split("."))) for file in Path(signals).glob("*.*.*")]


if __name__ == "__main__":
    run_pipeline(sum_shards)
