"""Episode files and datasets that the tests make themselves."""

from pathlib import Path

import h5py
import numpy as np

from simyard.reacher.config import RenderConfig
from simyard.reacher.datasets.datasetfiles import Dataset
from simyard.reacher.frames import compute_channel_statistics
from simyard.reacher.render import render


def write_h5(path="episodes.h5", lengths=(30, 30, 30), **datasets):
    """A LeWM file of random walks. A dataset given as None is left out."""
    qpos = np.random.default_rng(0).normal(0, 0.2, (sum(lengths), 2)).cumsum(axis=0)
    with h5py.File(path, "w") as file:
        for name, values in ({"qpos": qpos, "ep_len": np.array(lengths, np.int32)} | datasets).items():
            if values is not None:
                file[name] = values
    return Path(path).resolve()


def render_dataset(*poses, **scene):
    config = RenderConfig(**scene)
    views = [render(view, config) for view in poses]
    return Dataset("test", {}, poses[0], views, *compute_channel_statistics(views[0].compute_moments()), config)
