"""Semi-Markov returns: an option that lasts k steps discounts what follows it by gamma**k."""

import numpy as np

from simyard.driving.definitions import Array


def compute_option_returns(rewards: Array, step_counts: Array, gamma: float) -> Array:
    """Return the discounted sum of each consecutive segment of `rewards`, whose lengths are `step_counts`."""
    option_indices = np.repeat(np.arange(len(step_counts)), step_counts)
    step_indices = np.arange(len(rewards)) - (step_counts.cumsum() - step_counts)[option_indices]
    return np.bincount(option_indices, rewards * gamma**step_indices, minlength=len(step_counts))


def estimate_advantages(
    returns: Array,
    step_counts: Array,
    values: Array,
    next_values: Array,
    ended: Array,
    *,
    gamma: float,
    gae_lambda: float,
) -> Array:
    """Return generalized advantage estimates. Every array has shape (decisions, environments).

    Args:
        next_values: The value of the state after each option, before any reset: the absorbing value after an arrival
            or a collision, and otherwise the critic's estimate.
        ended: Whether the episode ended during the option.
    """
    discounts = gamma**step_counts
    advantages: Array = returns + discounts * next_values - values
    for decision in range(len(advantages) - 2, -1, -1):
        advantages[decision] += discounts[decision] * gae_lambda * ~ended[decision] * advantages[decision + 1]
    return advantages
