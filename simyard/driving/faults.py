"""Attribution of collisions to the ego or to the other vehicle."""

import numpy as np

from simyard.driving.definitions import Array, Ending
from simyard.driving.simulator import Simulator
from simyard.driving.simulator.kernels.neighbors import REPLAYED

_STANDSTILL_SPEED_MPS = 0.1
_MAX_FOLLOWING_ANGLE_RAD = np.pi / 4


def assign_faults(simulator: Simulator, states: Array) -> Array:
    """Return whether each state ends in a collision that is the ego's fault.

    It is, unless the ego stands still, the other vehicle follows it and hits it from behind, or the other vehicle is
    replayed and has appeared in this step.
    """
    others, vehicles = simulator.find_collisions(states), simulator.scene.vehicles
    x, y, headings = simulator.compute_poses(states).T
    forward_offsets_m = (others["x"] - x) * np.cos(headings) + (others["y"] - y) * np.sin(headings)
    is_hit_from_behind = (forward_offsets_m < -vehicles["half_length"][states["vehicle"]]) & (
        np.cos(others["heading"] - headings) > np.cos(_MAX_FOLLOWING_ANGLE_RAD)
    )
    has_appeared = (others["column"] == REPLAYED) & (others["row"] == vehicles["first_row"][others["vehicle"]])
    is_excused = (states["v"] < _STANDSTILL_SPEED_MPS) | is_hit_from_behind | has_appeared
    return np.asarray((states["ending"] == Ending.COLLISION) & ~is_excused)
