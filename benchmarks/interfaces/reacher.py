from contextlib import contextmanager

import h5py
import numpy as np

from benchmarks.interfaces.survey import Call, Command


@contextmanager
def prepare_rendering(frames):
    from simyard.reacher.render import render

    angles = np.random.default_rng(0).uniform(-np.pi, np.pi, (frames, 2))
    yield lambda: render(angles)[:]


@contextmanager
def prepare_loading(directory):
    from torch.utils.data import DataLoader

    from simyard.reacher.datasets.loader import open_dataset

    yield lambda: sum(1 for _ in DataLoader(open_dataset(directory), batch_size=256, shuffle=True))


def generate_cases(directory, scale):
    pairs, episodes = 3_000 * scale, 300 * scale
    with h5py.File(directory / "episodes.h5", "w") as file:
        file["qpos"] = np.random.default_rng(0).normal(0, 0.1, (episodes, 150, 2)).cumsum(axis=1).reshape(-1, 2)
        file["ep_len"] = np.full(episodes, 150)
    yield Call("Render", f"{pairs // 2:,} frames", prepare_rendering, (pairs // 2,))
    rendering = f"reacher ou --rho 0.8 --n-train {pairs} --spot-check-frames 0"
    yield Command("Render", f"{pairs:,} pairs", rendering)
    yield Call("Load an epoch", f"{pairs:,} pairs", prepare_loading, ("data/reacher/ou/rho=0.80",), setup=rendering)
    from_file = f"reacher traj --delta 4 --h5-path {directory}/episodes.h5 --n-train {pairs}"
    yield Command("Render from HDF5", f"{episodes:,} episodes, {pairs:,} pairs", from_file)
    yield Command("Write episodes", f"{2 * scale:,} episodes at 224 px", f"reacher episodes --n-episodes {2 * scale}")
    yield Command(
        "Evaluate", f"{pairs // 10:,} frames", f"reacher evaluate --untrained --n-fit 300 --n-eval {pairs // 10}"
    )
    training = f"reacher train --preset quick --epochs 1 --n-eval 300 --n-train {pairs // 3} --spot-check-frames 0"
    yield Command("Train an epoch", f"{pairs // 3:,} pairs", training)
