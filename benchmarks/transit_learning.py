"""The transit policy beside its peers: `python -m benchmarks.transit_learning {speed,quality} [--policy FILE]`.

The peer is Holliday and Dudek's trainer, which is GPL and not installed: its speeds are those measured once on one
thread of the same kind of processor, and its costs are the paper's. The five cities come from $SIMYARD_REFERENCE_DATA.
"""

import argparse
import os
import resource
import time
from pathlib import Path

import numpy as np

from simyard.cli.output import format_table
from simyard.runtime.ml.determinism import use_deterministic_settings
from simyard.transit.city import Limits
from simyard.transit.cityfiles import read_city
from simyard.transit.learning.config import LearningConfig
from simyard.transit.learning.evaluation import ALPHAS, evaluate_best_sample
from simyard.transit.learning.model.policy import create_policy
from simyard.transit.learning.policyfiles import load_policy
from simyard.transit.learning.sampling import Sampler
from simyard.transit.learning.sources import BENCHMARK_LIMITS
from simyard.transit.learning.training.datasets import Dataset, generate_stored_layouts
from simyard.transit.learning.training.trainer import Trainer
from simyard.transit.samples import generate_city

PUBLISHED_COSTS = {
    "Mandl": (0.697, 0.558, 0.328),
    "Mumford0": (0.847, 0.916, 0.721),
    "Mumford1": (1.747, 1.272, 0.573),
    "Mumford2": (1.315, 0.989, 0.495),
    "Mumford3": (1.333, 0.984, 0.476),
}
PEER_NETWORKS_PER_S = {"Mandl": 51, "Mumford0": 6.1, "Mumford1": 0.89, "Mumford3": 0.089}


def load_benchmark_cities(names):
    if directory := os.environ.get("SIMYARD_REFERENCE_DATA"):
        for name in names:
            yield read_city(Path(directory, "transit", "mumford_format", name)), BENCHMARK_LIMITS[name.lower()]


def measure_rate(label, count, function, peer=None):
    started_s, started_cpu_s = time.perf_counter(), time.process_time()
    result = function()
    wall_s, cpu_s = time.perf_counter() - started_s, time.process_time() - started_cpu_s
    row = {"job": label, "per s": f"{count / wall_s:,.1f}", "per CPU s": f"{count / cpu_s:,.1f}"}
    return result, row | {"peer": peer or "", "ratio": f"{count / cpu_s / peer:,.0f}" if peer else ""}


def run_speed_benchmark(policy):
    settings, count = LearningConfig(epochs=2), 1280
    Trainer(Dataset.from_layouts(settings, *[generate_stored_layouts(settings, range(4))] * 2)).train()  # Compiles.
    layouts, row = measure_rate("cities generated", count, lambda: generate_stored_layouts(settings, range(count)), 280)
    rows, trainer = [row], Trainer(Dataset.from_layouts(settings, layouts, layouts[:1]))
    with use_deterministic_settings(settings.threads):
        batches = range(trainer.dataset.batches_per_epoch)
        rows.append(
            measure_rate("cities trained on", count, lambda: [trainer.train_batch(1, i) for i in batches], 10)[1]
        )
    large = (generate_city(600, streets="spanning"), Limits(100, 10, 40))
    for city, limits in (*load_benchmark_cities(PEER_NETWORKS_PER_S), large):
        networks = 100 if len(city) < 600 else 10

        def sample(city=city, limits=limits, networks=networks):
            return Sampler(policy, city, limits).best(networks)

        rows.append(measure_rate(f"networks, {city.name}", networks, sample, PEER_NETWORKS_PER_S.get(city.name))[1])
    print(format_table(rows))
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:,.0f} MB")


def run_quality_benchmark(policy, seeds):
    untrained, rows = create_policy(policy.architecture, 0), []
    for city, limits in load_benchmark_cities(PUBLISHED_COSTS):
        for alpha, published in zip(ALPHAS, PUBLISHED_COSTS[city.name], strict=True):
            results = [evaluate_best_sample(policy, city, limits, alpha, seed=seed) for seed in range(seeds)]
            costs = [result["cost"] for result in results]
            untrained_result = evaluate_best_sample(untrained, city, limits, alpha)
            rows.append(
                {
                    "city": city.name,
                    "alpha": alpha,
                    "LC-100": f"{np.mean(costs):.3f}",
                    "worst": f"{max(costs):.3f}",
                    "feasible": f"{sum(result['feasible'] for result in results)}/{seeds}",
                    "paper": published,
                    "change": f"{np.mean(costs) / published - 1:+.1%}",
                    "untrained": f"{untrained_result['cost']:.3f}"
                    + " (infeasible)" * (not untrained_result["feasible"]),
                }
            )
    print(format_table(rows) or "SIMYARD_REFERENCE_DATA does not name the reference data")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", actions=["speed", "quality"])
    parser.add_argument("--policy", help="Default: the shipped one.")
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    selected_policy = load_policy(arguments.policy)
    run_speed_benchmark(selected_policy) if arguments.what == "speed" else run_quality_benchmark(
        selected_policy, arguments.seeds
    )
