"""The vehicles around an ego: those in its state's slots, and the rest from the recording."""

from typing import Any

import numpy as np

from simyard.driving.definitions import Array, Traffic
from simyard.driving.simulator.kernels.decorators import kernel, subroutine
from simyard.driving.simulator.kernels.motion import find_row, interpolate_path
from simyard.driving.states import EMPTY_SLOT
from simyard.runtime.jit.decorators import inline_function

REPLAYED = -1
"""The `column` of a neighbor that follows its recording."""

NEIGHBOR_DTYPE = np.dtype(
    [
        ("vehicle", "i8"),
        ("column", "i8"),  # The index of its record in the state, or REPLAYED.
        ("row", "i8"),  # Its last row at or before `s`.
        *((name, "f8") for name in ("s", "v", "x", "y", "heading")),
    ]
)


@inline_function
def count_records(records: Array) -> int:
    """Return the number of records of one state that are in use, including the ego's."""
    count = 1
    while count < len(records) and records[count].vehicle != EMPTY_SLOT:
        count += 1
    return count


@inline_function
def locate_record(traffic: Traffic, records: Array, column: int, age: int, neighbor: Any) -> None:
    """Fill `neighbor` with the pose that `records[column]` had `age` steps ago."""
    record = records[column]
    vehicle, s = traffic.vehicles[record.vehicle], record.s[age]
    neighbor.vehicle, neighbor.column, neighbor.s, neighbor.v = record.vehicle, column, s, record.v
    neighbor.row, neighbor.x, neighbor.y, neighbor.heading = interpolate_path(
        traffic.rows, find_row(traffic.rows, vehicle, s), vehicle.last_row, s
    )


@subroutine
def collect_neighbors(traffic: Traffic, records: Array, age: int, out: Array) -> int:
    """Fill `out` with the vehicles other than the ego that were present `age` steps ago, and return their count."""
    ego, record_count, count = traffic.vehicles[records[0].vehicle], count_records(records), 0
    frame = min(ego.first_frame + records[0].steps - age, ego.end_frame)
    for index in range(traffic.frame_offsets[frame], traffic.frame_offsets[frame + 1]):
        row = traffic.rows[traffic.row_indices[index]]
        is_replayed = True
        for column in range(record_count):
            is_replayed &= records[column].vehicle != row.vehicle
        if is_replayed:
            neighbor = out[count]
            neighbor.vehicle, neighbor.column, neighbor.row = row.vehicle, REPLAYED, traffic.row_indices[index]
            neighbor.s, neighbor.v, neighbor.x, neighbor.y, neighbor.heading = row.s, row.v, row.x, row.y, row.heading
            count += 1
    for column in range(1, record_count):
        record = records[column]
        is_present = age <= record.steps and record.s[age] <= traffic.vehicles[record.vehicle].s_max
        if is_present and record.vehicle != records[0].vehicle:
            locate_record(traffic, records, column, age, out[count])
            count += 1
    return count


@kernel
def has_unknown_vehicle(states: Array, vehicle_count: int) -> bool:
    for index in range(len(states)):
        for column in range(count_records(states[index])):
            if not 0 <= states[index, column].vehicle < vehicle_count:
                return True
    return False


@kernel
def list_neighbors(traffic: Traffic, records: Array, out: Array) -> int:
    return collect_neighbors(traffic, records, 0, out)
