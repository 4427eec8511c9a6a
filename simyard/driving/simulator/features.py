"""Feature vectors for the networks, standardized to about unit scale."""

import numpy as np

from simyard.driving.config import Rules
from simyard.driving.definitions import Array
from simyard.driving.simulator.kernels.situation import FEATURES
from simyard.driving.simulator.simulator import FORECAST_STEPS, MAX_FORECAST_GAP_M, Simulator

_FEATURE_MEANS, _FEATURE_SCALES = np.array(list(FEATURES.values())).T


def compute_situation_features(simulator: Simulator, states: Array) -> Array:
    return np.asarray((simulator.compute_situations(states) - _FEATURE_MEANS) / _FEATURE_SCALES, np.float32)


def compute_policy_features(simulator: Simulator, states: Array, masks: Array) -> Array:
    """Return the situation features, then each option's inverted mask bit, proximity and collision urgency."""
    gaps_m, collision_steps = np.moveaxis(simulator.forecast_options(states), -1, 0)
    proximity = 1 - np.maximum(gaps_m, -MAX_FORECAST_GAP_M) / MAX_FORECAST_GAP_M
    urgency = 2 * np.maximum(1 - collision_steps / (FORECAST_STEPS + 1), 0)
    return np.concatenate(
        [compute_situation_features(simulator, states), ~masks, proximity, urgency], axis=1, dtype=np.float32
    )


def count_policy_features(rules: Rules) -> int:
    return len(FEATURES) + 3 * rules.option_count
