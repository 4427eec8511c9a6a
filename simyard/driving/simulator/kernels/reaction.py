"""Reactive traffic. A vehicle occupies a slot of the state from when it leaves its recording until it is back on it.

In these functions `neighbors` includes the ego.
"""

import math
from typing import Any

import numpy as np

from simyard.driving import idm
from simyard.driving.definitions import DT_S, HISTORY_LENGTH, Array, Traffic
from simyard.driving.simulator.kernels.decorators import subroutine
from simyard.driving.simulator.kernels.following import (
    find_path_gap,
    get_recorded_row,
    is_entry_clear,
    is_off_recording,
)
from simyard.driving.simulator.kernels.motion import advance_record, compute_path_pose
from simyard.driving.simulator.kernels.neighbors import REPLAYED, count_records, locate_record
from simyard.driving.states import EMPTY_SLOT, NOT_ENTERED
from simyard.runtime.jit.decorators import inline_function

MAX_OVERDUE_COUNT = 16
"""How many vehicles may outlast their recordings. Beyond it, those farthest from the ego are removed."""

_POSITION_GAIN_PER_S, _SPEED_GAIN_PER_S = 1.0, 3.0
_MIN_CRUISE_SPEED_MPS, _CATCH_UP_SPEED_MPS = 3.0, 2.0
_CATCH_UP_DECELERATION_MPS2 = 1.0
_REJOIN_DISTANCE_M, _REJOIN_SPEED_MPS = 0.03, 0.1

_compute_desired_gap = inline_function(idm.compute_desired_gap)
_compute_following_acceleration = inline_function(idm.compute_following_acceleration)


@inline_function
def _compute_acceleration_limit(traffic: Traffic, follower: Any, leader: Any, max_gap_m: float) -> float:
    """Return the IDM's acceleration behind `leader`, or infinity if that is not on the follower's path."""
    gap, leader_speed = find_path_gap(traffic, follower, leader, max_gap_m)
    if gap == math.inf:
        return math.inf
    limit: float = _compute_following_acceleration(_compute_desired_gap(follower.v, leader_speed), gap)
    return limit


@inline_function
def _get_recorded_acceleration(rows: Array, row: int, last_row: int) -> float:
    acceleration: float = (rows[min(row + 1, last_row)].v - rows[row].v) / DT_S
    return acceleration


@inline_function
def _compute_return_acceleration(traffic: Traffic, neighbor: Any, frame: int) -> float:
    """Return the acceleration that brings a vehicle back to its recording on a free road."""
    rows, vehicle = traffic.rows, traffic.vehicles[neighbor.vehicle]
    row, recorded_acceleration = get_recorded_row(vehicle, frame), 0.0
    desired_speed = max(rows[neighbor.row].v, _MIN_CRUISE_SPEED_MPS)  # The driver's speed at this point of the path.
    if row < vehicle.last_row:
        lag = rows[row].s - neighbor.s
        closing_speed = min(_POSITION_GAIN_PER_S * lag, math.sqrt(2 * _CATCH_UP_DECELERATION_MPS2 * abs(lag)))
        previous_row = max(row - 1, vehicle.first_row)
        tracking_speed = (rows[row + 1].s - rows[previous_row].s) / (DT_S * (row + 1 - previous_row)) + closing_speed
        desired_speed += _CATCH_UP_SPEED_MPS
        if tracking_speed < desired_speed:
            desired_speed = tracking_speed
            recorded_acceleration = _get_recorded_acceleration(rows, row, vehicle.last_row)
    correction = _SPEED_GAIN_PER_S * (desired_speed - neighbor.v)
    correction = min(max(correction, -idm.COMFORTABLE_DECELERATION_MPS2), idm.MAX_ACCELERATION_MPS2)
    return float(recorded_acceleration + correction)


@inline_function
def _allocate_slot(traffic: Traffic, records: Array, neighbor: Any) -> int:
    """Copy a replayed vehicle's recent motion into the first unused slot, and return its column."""
    column, first_row = count_records(records), traffic.vehicles[neighbor.vehicle].first_row
    record = records[column]
    record.vehicle, record.steps, record.v = neighbor.vehicle, neighbor.row - first_row, neighbor.v
    for age in range(HISTORY_LENGTH):
        record.s[age] = traffic.rows[max(neighbor.row - age, first_row)].s
    return column


@inline_function
def _release_slot(records: Array, column: int) -> None:
    last_column = count_records(records) - 1
    records[column] = records[last_column]
    records[last_column].vehicle = EMPTY_SLOT


@inline_function
def _is_back_on_recording(traffic: Traffic, record: Any, row: int) -> bool:
    recorded = traffic.rows[row]
    return bool(
        record.steps != NOT_ENTERED
        and abs(record.s[0] - recorded.s) < _REJOIN_DISTANCE_M
        and abs(record.v - recorded.v) < _REJOIN_SPEED_MPS
    )


@subroutine
def advance_traffic(traffic: Traffic, records: Array, neighbors: Array, frame: int) -> None:
    """Advance the vehicles in slots from `frame`, after giving one to each replayed vehicle that must brake."""
    for leader_index in range(len(neighbors)):
        leader = neighbors[leader_index]
        if not is_off_recording(traffic, leader, frame):
            continue
        for index in range(len(neighbors)):
            follower = neighbors[index]
            if follower.column == REPLAYED:
                last_row = traffic.vehicles[follower.vehicle].last_row
                limit = _compute_acceleration_limit(traffic, follower, leader, _compute_desired_gap(follower.v, 0.0))
                if limit < min(_get_recorded_acceleration(traffic.rows, follower.row, last_row), 0.0):
                    follower.column = _allocate_slot(traffic, records, follower)
    for column in range(1, count_records(records)):
        if records[column].s[0] > traffic.vehicles[records[column].vehicle].s_max:
            advance_record(records[column], 0.0)  # It has left, but older frames of the raster still show it.
    for index in range(len(neighbors)):
        follower = neighbors[index]
        if follower.column > 0:
            acceleration = _compute_return_acceleration(traffic, follower, frame)
            max_gap_m = 2 * _compute_desired_gap(follower.v, 0.0)
            for leader_index in range(len(neighbors)):
                if leader_index != index:
                    limit = _compute_acceleration_limit(traffic, follower, neighbors[leader_index], max_gap_m)
                    acceleration = min(acceleration, limit)
            record = records[follower.column]
            advance_record(record, acceleration)


@subroutine
def release_slots(traffic: Traffic, records: Array, frame: int) -> None:
    """Free the slots of vehicles that are back on their recordings or have left, and of surplus overdue vehicles."""
    rows, vehicles, overdue_count = traffic.rows, traffic.vehicles, 0
    for column in range(count_records(records) - 1, 0, -1):
        record = records[column]
        vehicle = vehicles[record.vehicle]
        row = get_recorded_row(vehicle, frame)
        if row <= vehicle.last_row:
            if _is_back_on_recording(traffic, record, row):
                _release_slot(records, column)
        elif record.steps == NOT_ENTERED or record.s[HISTORY_LENGTH - 1] > vehicle.s_max:
            _release_slot(records, column)
        else:
            overdue_count += 1
    for _ in range(overdue_count - MAX_OVERDUE_COUNT):
        ego_x, ego_y, _ = compute_path_pose(rows, vehicles[records[0].vehicle], records[0].s[0])
        farthest_column, max_distance = 0, -1.0
        for column in range(1, count_records(records)):
            vehicle = vehicles[records[column].vehicle]
            x, y, _ = compute_path_pose(rows, vehicle, records[column].s[0])
            distance = math.hypot(x - ego_x, y - ego_y)
            if get_recorded_row(vehicle, frame) > vehicle.last_row and distance > max_distance:
                farthest_column, max_distance = column, distance
        _release_slot(records, farthest_column)


@subroutine
def admit_vehicles(traffic: Traffic, records: Array, neighbors: Array, count: int, frame: int) -> int:
    """Hold back the vehicles that would enter without room, and admit the waiting ones that have room.

    Returns:
        The new number of `neighbors`, of which the last is still the ego.
    """
    waiting_stop = count_records(records)
    for index in range(count - 2, -1, -1):
        entrant = neighbors[index]
        is_entering = entrant.column == REPLAYED and entrant.row == traffic.vehicles[entrant.vehicle].first_row
        if is_entering and not is_entry_clear(traffic, entrant, neighbors[:count], frame, np.False_):
            records[_allocate_slot(traffic, records, entrant)].steps = NOT_ENTERED
            count -= 1
            for later_index in range(index, count):
                neighbors[later_index] = neighbors[later_index + 1]
    for column in range(1, waiting_stop):
        if records[column].steps == NOT_ENTERED:
            locate_record(traffic, records, column, 0, neighbors[count])
            if is_entry_clear(traffic, neighbors[count], neighbors[:count], frame, np.True_):
                records[column].steps = 0
                neighbors[count - 1] = neighbors[count]
                locate_record(traffic, records, 0, 0, neighbors[count])
                count += 1
    return count
