"""A linear congruential generator for kernels. Its state is a uint64 array of one element."""

import numpy as np

from simyard.transit.definitions import Array
from simyard.transit.kernels.decorators import inline_unmanaged_helper


@inline_unmanaged_helper
def draw_integer(rng_state: Array, limit: int) -> int:
    """Return a random integer in [0, limit), from the high bits of the state."""
    rng_state[0] = rng_state[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return np.intp(((rng_state[0] >> np.uint64(32)) * np.uint64(limit)) >> np.uint64(32))  # type: ignore[return-value]


@inline_unmanaged_helper
def draw_uniform(rng_state: Array) -> float:
    """Return a random number in the open interval (0, 1)."""
    return (draw_integer(rng_state, 1 << 31) + 0.5) / (1 << 31)
