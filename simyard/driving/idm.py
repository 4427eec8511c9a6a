"""The intelligent driver model (IDM) of car following. The first two functions also compile in kernels."""

import math
from typing import Any

import numpy as np

from simyard.driving.definitions import Array

MAX_ACCELERATION_MPS2, COMFORTABLE_DECELERATION_MPS2 = 1.5, 2.5
_TIME_HEADWAY_S, _MIN_GAP_M = 1.0, 2.0
_BRAKING_SCALE_MPS2 = 2 * math.sqrt(MAX_ACCELERATION_MPS2 * COMFORTABLE_DECELERATION_MPS2)


def compute_desired_gap(v: Any, leader_speeds_mps: Any) -> Any:
    """Return the gap [m] below which a driver at speed `v` [m/s] brakes."""
    return _MIN_GAP_M + np.maximum(v * _TIME_HEADWAY_S + v * (v - leader_speeds_mps) / _BRAKING_SCALE_MPS2, 0.0)


def compute_following_acceleration(desired_gaps_m: Any, gaps_m: Any) -> Any:
    """Return the acceleration [m/s²] of a driver who has no desired speed."""
    return MAX_ACCELERATION_MPS2 * (1 - (desired_gaps_m / np.maximum(gaps_m, 0.1)) ** 2)


def compute_idm_acceleration(
    v: Array | float, gaps_m: Array, leader_speeds_mps: Array, desired_speed_mps: float = 8.0
) -> Array:
    """Return the acceleration [m/s²] at speed `v` [m/s]. Without a leader, the gap is infinite."""
    following_mps2 = compute_following_acceleration(compute_desired_gap(v, leader_speeds_mps), gaps_m)
    return np.asarray(following_mps2 - MAX_ACCELERATION_MPS2 * (v / desired_speed_mps) ** 4)
