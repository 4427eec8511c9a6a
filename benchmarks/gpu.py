"""Compare each CUDA path with the CPU, and time both: `python -m benchmarks.gpu [reacher] [driving] [transit]`.

It needs no Prefect. SIMYARD_BENCHMARK_DEVICE replaces `cuda:0`.
"""

import os
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import torch

from simyard.runtime.devices import get_core_count

GPU = os.environ.get("SIMYARD_BENCHMARK_DEVICE", "cuda:0")


def measure_seconds(function):
    started_s = time.perf_counter()
    result = function()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return result, time.perf_counter() - started_s


def bench_reacher():
    from benchmarks.reacher.training import check_agreement, compare_runs

    check_agreement(GPU)
    compare_runs(GPU)


def bench_driving():
    from simyard.driving.config import Learning
    from simyard.driving.demonstrations import demonstrate
    from simyard.driving.episodes import drive
    from simyard.driving.metrics import measure
    from simyard.driving.policies import greedy
    from simyard.driving.scenes import load_scene
    from simyard.driving.scenes.synthetic import write_roundabout
    from simyard.driving.simulator import Simulator
    from simyard.driving.training import Trainer

    with tempfile.TemporaryDirectory() as directory:
        write_roundabout(Path(directory), (0, 1), 120)
        train_scene, test_scene = (load_scene(directory, recordings=[index]) for index in (0, 1))
    demonstrations, simulator = demonstrate(train_scene, train_scene.egos(None)), Simulator(test_scene)
    for inputs, device in product(("features", "both"), ("cpu", GPU)):
        Trainer(Simulator(train_scene), demonstrations, Learning(rounds=1, inputs=inputs), device).train()
        policy, seconds = measure_seconds(
            Trainer(Simulator(train_scene), demonstrations, Learning(rounds=20, inputs=inputs), device).train
        )
        metrics = measure(simulator, drive(simulator, greedy(policy), test_scene.egos(None)))
        print(f"driving, 20 rounds on {inputs}, {device}: {seconds:.1f} s, success {metrics.success_pct:.1f}%")


def bench_transit():
    from simyard.transit.learning.config import LearningConfig
    from simyard.transit.learning.training.datasets import Dataset, generate_stored_layouts
    from simyard.transit.learning.training.trainer import Trainer

    settings = LearningConfig(epochs=2)
    layouts = generate_stored_layouts(settings, range(2304))
    for device in ("cpu", GPU):
        for count in (64, 2048):  # The first run compiles the kernels.
            trainer = Trainer(Dataset.from_layouts(settings, layouts[:count], layouts[2048:]), device)
            _, seconds = measure_seconds(trainer.train)
        print(f"transit, 2 epochs of {count} cities, {device}: {seconds:.1f} s, best cost {trainer.best_cost:.3f}")


if __name__ == "__main__":
    card = torch.cuda.get_device_name(GPU) if GPU != "cpu" else "no GPU"
    print(f"{card}, {get_core_count()} cores, PyTorch {torch.__version__}")
    for name in sys.argv[1:] or ["reacher", "driving", "transit"]:
        globals()[f"bench_{name}"]()
