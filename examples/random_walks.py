"""A pipeline of your own: `python examples/random_walks.py --walkers 500`, twice."""

import numpy as np
from pydantic import PositiveInt

from simyard.cli import run_pipeline
from simyard.config import FlowConfig
from simyard.runtime.reports import Report, Table
from simyard.store import Artifact, Workspace
from simyard.tasks import Outcome, pipeline, step


class WalkConfig(FlowConfig):
    """Measure how far random walkers get."""

    walkers: PositiveInt = 1000
    """Walkers in each of four shards."""


@step(label="simulate shard {seed}")
def simulate_walks(work: Workspace, walkers: int, seed: int) -> None:
    np.save(work.folder / "ends.npy", np.random.default_rng(seed).choice([-1, 1], (walkers, 100)).sum(axis=1))


@step
def measure_spread(work: Workspace, shards: list[Artifact]) -> dict[str, float]:
    result = {"std": float(np.std([shard["ends.npy"].load() for shard in shards]))}
    Report(title="Random walks", blocks=[Table.of_facts("After 100 steps", result)]).save(work.folder)
    return result


@pipeline(presets={"smoke": {"walkers": 10}})
def random_walks(config: WalkConfig) -> Outcome:
    summary = measure_spread(simulate_walks.map(config.walkers, range(4)))
    return Outcome(summary, summary.result)


if __name__ == "__main__":
    run_pipeline(random_walks)
