"""Bayesian binary search for the first slow commit, from noisy measurements.

Commits are numbered from 0 (known fast) to `last_index` (known slow). No commit is ever excluded, so later
measurements can outweigh a misleading one.
"""

from collections.abc import Collection, Iterable, Sequence
from itertools import accumulate, pairwise
from math import exp, log1p
from typing import NamedTuple

_DEGREES_OF_FREEDOM = 4
_MIN_NOISE_FRACTION = 0.15
"""With the heavy tails, this limits the odds that one measurement can give to about 500 to 1."""


class Observation(NamedTuple):
    base_index: int
    head_index: int
    log_ratio: float


class CommitRange(NamedTuple):
    """Two commits with only skipped ones between them, and the probability that the drop lies between them."""

    fast_index: int
    slow_index: int
    probability: float


def compute_posterior(
    observations: Iterable[Observation], last_index: int, skipped: Collection[int], drop: float, noise: float
) -> list[CommitRange]:
    """Return the probability of each position of the drop.

    Args:
        drop: The log ratio of a slow commit's rate to a fast one's, which is negative.
        noise: The standard deviation of one observation.
    """
    scale = max(noise, -_MIN_NOISE_FRACTION * drop)

    def compute_log_likelihood(residual: float) -> float:
        return -(_DEGREES_OF_FREEDOM + 1) / 2 * log1p((residual / scale) ** 2 / _DEGREES_OF_FREEDOM)

    increments = [0.0] * (last_index + 2)
    for base_index, head_index, log_ratio in observations:
        clipped = min(max(log_ratio, drop), 0.0)
        log_odds = compute_log_likelihood(clipped - drop) - compute_log_likelihood(clipped)
        increments[base_index + 1] += log_odds
        increments[head_index + 1] -= log_odds
    log_weights = list(accumulate(increments))
    max_log_weight = max(log_weights[1 : last_index + 1])
    pairs = list(pairwise(index for index in range(last_index + 1) if index not in skipped))
    weights = [(slow - fast) * exp(log_weights[slow] - max_log_weight) for fast, slow in pairs]
    total_weight = sum(weights)
    return [CommitRange(*pair, weight / total_weight) for pair, weight in zip(pairs, weights, strict=True)]


def select_probe(ranges: Sequence[CommitRange]) -> int:
    """Return the commit whose speed is the most uncertain. `ranges` must have two or more entries."""
    slow_probabilities = accumulate(item.probability for item in ranges[:-1])
    return min(zip(slow_probabilities, ranges, strict=False), key=lambda pair: abs(pair[0] - 0.5))[1].slow_index
