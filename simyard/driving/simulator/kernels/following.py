"""Car following along recorded paths: the gap to a vehicle ahead, and whether there is room to enter the scene."""

import math
from typing import Any

import numpy as np

from simyard.driving.definitions import PATH_SPACING_M, Array, Traffic
from simyard.driving.simulator.kernels.decorators import kernel, subroutine
from simyard.driving.simulator.kernels.motion import Pose
from simyard.driving.simulator.kernels.neighbors import REPLAYED, collect_neighbors, locate_record
from simyard.driving.simulator.kernels.safety import compute_rectangle_gap
from simyard.runtime.jit.decorators import inline_function

_SIDE_MARGIN_M = 0.2
_MAX_CROSSING_COSINE, _CROSSING_OFFSETS_M, _YIELD_DECELERATION_MPS2 = 0.5, (3.0, 6.0, 9.0, 12.0), 6.0
_POSITION_TOLERANCE_M, _SPEED_TOLERANCE_MPS, _EXIT_TOLERANCE_STEPS = 0.75, 1.0, 30
_ENTRY_MIN_GAP_M, _ENTRY_HEADWAY_S, _ENTRY_DECELERATION_MPS2 = 2.0, 0.3, 3.0


@inline_function
def get_recorded_row(vehicle: Any, frame: int) -> int:
    """Return the vehicle's row in `frame`. It exceeds `last_row` once the vehicle's recording has ended."""
    row: int = vehicle.first_row + frame - vehicle.first_frame
    return row


@inline_function
def _is_deviating(neighbor: Any, s: float, v: float) -> bool:
    return bool(abs(neighbor.s - s) > _POSITION_TOLERANCE_M or abs(neighbor.v - v) > _SPEED_TOLERANCE_MPS)


@inline_function
def is_off_recording(traffic: Traffic, neighbor: Any, frame: int) -> bool:
    """Return whether a vehicle deviates both from its recording and from the expert, whose tracking is not exact."""
    if neighbor.column == REPLAYED:
        return False
    vehicle = traffic.vehicles[neighbor.vehicle]
    row = get_recorded_row(vehicle, frame)
    if row > vehicle.last_row + _EXIT_TOLERANCE_STEPS:
        return True
    row = min(row, vehicle.last_row)
    recorded, expert_s, expert_v = traffic.rows[row], traffic.expert_motion[row, 0], traffic.expert_motion[row, 1]
    return _is_deviating(neighbor, recorded.s, recorded.v) and _is_deviating(neighbor, expert_s, expert_v)


@inline_function
def _get_path_pose(traffic: Traffic, vehicle: int, sample_index: int) -> Pose:
    offsets = traffic.sample_offsets
    sample = traffic.path_samples[min(offsets[vehicle] + sample_index, offsets[vehicle + 1] - 1)]
    return sample.x, sample.y, sample.cos, sample.sin


@inline_function
def _get_approximate_pose(traffic: Traffic, neighbor: Any) -> Pose:
    """Return the position, with the direction of the nearest path sample, which needs no trigonometry."""
    _, _, cos, sin = _get_path_pose(traffic, neighbor.vehicle, int(neighbor.s / PATH_SPACING_M + 0.5))
    return neighbor.x, neighbor.y, cos, sin


@inline_function
def _sweep_path(traffic: Traffic, follower: Any, other: Any, other_pose: Pose, max_gap_m: float) -> tuple[float, float]:
    """Return the distance along the path to contact with the vehicle `other`, and the cosine of the angle there."""
    own, pose = traffic.vehicles[follower.vehicle], _get_approximate_pose(traffic, follower)
    s, index, max_s = follower.s, int(follower.s / PATH_SPACING_M), min(follower.s + max_gap_m, own.s_max)
    half_width = own.half_width + _SIDE_MARGIN_M
    while s <= max_s:
        gap = compute_rectangle_gap(pose, own.half_length, half_width, other_pose, other.half_length, other.half_width)
        if gap <= 0:
            dx, dy = other_pose[0] - follower.x, other_pose[1] - follower.y
            # Of two vehicles that already touch, only one may follow the other, or both would wait forever.
            if s == follower.s and dx * (pose[2] + other_pose[2]) + dy * (pose[3] + other_pose[3]) < 0:
                break
            return s - follower.s + max(gap, -PATH_SPACING_M), pose[2] * other_pose[2] + pose[3] * other_pose[3]
        index += max(int(gap / PATH_SPACING_M), 1)  # No contact is possible before the gap has been driven.
        s, pose = index * PATH_SPACING_M, _get_path_pose(traffic, follower.vehicle, index)
    return math.inf, 1.0


@inline_function
def _is_near_path(traffic: Traffic, follower: Any, leader: Any, length_m: float) -> bool:
    """Return False if `leader` is certain not to touch the follower within `length_m` along its path.

    Each section of a path lies in the ellipse that has its ends as foci and its length as major axis.
    """
    own, other = traffic.vehicles[follower.vehicle], traffic.vehicles[leader.vehicle]
    radii = own.radius + _SIDE_MARGIN_M + other.radius
    distance = math.sqrt((leader.x - follower.x) ** 2 + (leader.y - follower.y) ** 2)
    end_index = int((follower.s + length_m) / PATH_SPACING_M) + 1
    end_x, end_y, _, _ = _get_path_pose(traffic, follower.vehicle, end_index)
    end_distance = math.sqrt((leader.x - end_x) ** 2 + (leader.y - end_y) ** 2)
    return bool(distance + end_distance <= min(end_index * PATH_SPACING_M, own.s_max) - follower.s + 2 * radii)


@inline_function
def find_path_gap(traffic: Traffic, follower: Any, leader: Any, max_gap_m: float) -> tuple[float, float]:
    """Return how far `follower` can drive along its path before it touches `leader`, and the leader's speed along it.

    The gap [m] is infinite if it exceeds `max_gap_m`. If the leader is crossing, the gap ends where the follower
    would obstruct the leader's path, provided that it can stop there. Otherwise each would wait for the other.
    """
    other = traffic.vehicles[leader.vehicle]
    if not _is_near_path(traffic, follower, leader, max_gap_m):
        return math.inf, 0.0
    gap, alignment = _sweep_path(traffic, follower, other, _get_approximate_pose(traffic, leader), max_gap_m)
    if alignment < _MAX_CROSSING_COSINE:
        for offset_m in _CROSSING_OFFSETS_M:
            pose = _get_path_pose(traffic, leader.vehicle, int((leader.s + offset_m) / PATH_SPACING_M))
            crossing_gap, _ = _sweep_path(traffic, follower, other, pose, gap)
            if follower.v**2 / (2 * _YIELD_DECELERATION_MPS2) < crossing_gap < gap:
                gap = crossing_gap
    return gap, leader.v * max(alignment, 0.0)


@inline_function
def _compute_entry_gap(v: float, leader_speed: float) -> float:
    return _ENTRY_MIN_GAP_M + _ENTRY_HEADWAY_S * v + max(v**2 - leader_speed**2, 0.0) / (2 * _ENTRY_DECELERATION_MPS2)


@subroutine
def is_entry_clear(traffic: Traffic, entrant: Any, neighbors: Array, frame: int, is_late: np.bool) -> bool:
    """Return whether `entrant` could brake for the vehicles ahead of it, and those behind it could brake for it.

    An entrant that is on time ignores the vehicles that are on their recordings.
    """
    for index in range(len(neighbors)):
        other = neighbors[index]
        if other.vehicle != entrant.vehicle and (is_late or is_off_recording(traffic, other, frame)):
            for follower, leader in ((entrant, other), (other, entrant)):
                gap, leader_speed = find_path_gap(traffic, follower, leader, _compute_entry_gap(follower.v, 0.0))
                if gap < _compute_entry_gap(follower.v, leader_speed):
                    return False
    return True


@kernel
def check_entries(traffic: Traffic, states: Array, is_late: Array, neighbors: Array, out: Array) -> None:
    """Apply `is_entry_clear` to the ego of each state, which is at the start of its path."""
    for index in range(len(states)):
        records = states[index]
        count, frame = (
            collect_neighbors(traffic, records, 0, neighbors),
            traffic.vehicles[records[0].vehicle].first_frame,
        )
        locate_record(traffic, records, 0, 0, neighbors[count])
        out[index] = is_entry_clear(traffic, neighbors[count], neighbors[:count], frame, is_late[index])
