"""Actions that are generated before timing starts."""

from typing import Any

import numpy as np

from simyard.throughput.workloads import Setup

MAX_ACTION_COUNT = 256
"""Longer loops cycle through this many actions, which bounds memory."""


def generate_actions(setup: Setup, *shape: int) -> np.typing.NDArray[Any]:
    """Return zeros or uniform samples from [-1, 1], shape (steps, *shape)."""
    if setup.actions == "zero":
        return np.zeros((1, *shape))
    return np.random.default_rng(setup.seed).uniform(-1, 1, (min(setup.num_steps, MAX_ACTION_COUNT), *shape))
