"""Sampling of each dataset's joint angles. The random draws are bit-identical to the original script's."""

import numpy as np
from numpy.typing import NDArray

from simyard.errors import InputError
from simyard.reacher.datasets.episodes import Episodes

Poses = NDArray[np.float32]
"""Shoulder and wrist angles [rad], shape (n, 2)."""


def _sample_normal(generator: np.random.Generator, count: int) -> Poses:
    return generator.standard_normal((count, 2)).astype(np.float32)  # Drawing float32 directly gives other numbers.


def sample_gaussian_poses(count: int, seed: int) -> Poses:
    """Sample `count` standard normal poses."""
    return _sample_normal(np.random.default_rng(seed), count)


def sample_ou_pairs(rho: float, count: int, seed: int) -> tuple[Poses, Poses]:
    """Sample `count` pairs of standard normal poses with correlation `rho`."""
    generator = np.random.default_rng(seed)
    first, noise = _sample_normal(generator, count), _sample_normal(generator, count)
    # As NumPy 2 evaluates the original: a float32 product added to a float64 one.
    return first, (np.float32(rho) * first + np.sqrt(1 - rho**2) * noise.astype(np.float64)).astype(np.float32)


def allocate_pairs(lengths: NDArray[np.int64], delta: int, requested_count: int) -> NDArray[np.int64]:
    """Return how many pairs to sample from each episode.

    Each gives `requested_count // len(lengths)`. A shorter one gives all that it has, and the others give more.

    Raises:
        InputError: If `delta` exceeds every episode, or `requested_count` is too small or too large.
    """
    if delta >= lengths.max():
        raise InputError(f"delta {delta} is out of range: the longest episode has {lengths.max()} rows")
    if requested_count < len(lengths):
        raise InputError(
            f"n_train {requested_count:,} is fewer than the {len(lengths):,} episodes, each of which gives a pair"
        )
    available, total = np.maximum(lengths - delta, 0), requested_count // len(lengths) * len(lengths)
    if available.sum() < total:
        raise InputError(
            f"n_train {requested_count:,} is too many: the episodes hold {available.sum():,} pairs at delta {delta}"
        )
    counts = np.zeros_like(available)
    while missing := total - counts.sum():
        unfilled = np.flatnonzero(counts < available)[:missing]
        counts[unfilled] = np.minimum(counts[unfilled] + missing // len(unfilled), available[unfilled])
    return counts


def sample_trajectory_pairs(episodes: Episodes, delta: int, requested_count: int, seed: int) -> tuple[Poses, Poses]:
    """Sample pairs of poses that are `delta` steps apart, without replacement."""
    generator, counts = np.random.default_rng(seed), allocate_pairs(episodes.lengths, delta, requested_count)
    first = np.concatenate(
        [
            offset + generator.choice(length - delta, size=count, replace=False)
            for offset, length, count in zip(episodes.offsets, episodes.lengths, counts, strict=True)
            if count
        ]
    )
    return episodes.qpos[first].astype(np.float32), episodes.qpos[first + delta].astype(np.float32)
