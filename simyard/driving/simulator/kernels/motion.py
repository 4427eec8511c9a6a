"""Motion along a recorded path."""

import math
from typing import Any

from simyard.driving.definitions import DT_S, HISTORY_LENGTH, Array
from simyard.driving.simulator.kernels.decorators import kernel
from simyard.runtime.jit.decorators import inline_function

MAX_ACCELERATION_MPS2 = 10.0

Pose = tuple[float, float, float, float]
"""x, y, and the cosine and sine of the heading."""


@inline_function
def integrate_step(s: float, v: float, acceleration: float) -> tuple[float, float]:
    """Return the arc length and speed after one step, with the acceleration clamped and the speed at least 0."""
    next_v = max(0.0, v + DT_S * min(max(acceleration, -MAX_ACCELERATION_MPS2), MAX_ACCELERATION_MPS2))
    return s + DT_S * (v + next_v) / 2, next_v


@inline_function
def advance_record(record: Any, acceleration: float) -> None:
    """Advance a `STATE_DTYPE` record by one step."""
    for age in range(HISTORY_LENGTH - 1, 0, -1):
        record.s[age] = record.s[age - 1]
    record.s[0], record.v = integrate_step(record.s[0], record.v, acceleration)
    record.steps += 1


@inline_function
def find_row(rows: Array, vehicle: Any, s: float) -> int:
    """Return the vehicle's last row at or before arc length `s`, by binary search."""
    row: int = vehicle.first_row
    count = vehicle.last_row - row + 1
    while count > 1:
        half = count // 2
        row += half * (rows[row + half].s <= s)
        count -= half
    return row


@inline_function
def interpolate_path(rows: Array, row: int, last_row: int, s: float) -> tuple[int, float, float, float]:
    """Search forward from `row` for arc length `s`, and return the row found, x, y and heading."""
    while row < last_row and rows[row + 1].s <= s:
        row += 1
    start = rows[row]
    if row == last_row:
        return row, start.x, start.y, start.heading
    end = rows[row + 1]
    fraction = (s - start.s) / (end.s - start.s)
    return (
        row,
        start.x + fraction * (end.x - start.x),
        start.y + fraction * (end.y - start.y),
        start.heading + fraction * (end.heading - start.heading),
    )


@inline_function
def create_pose(x: float, y: float, heading: float) -> Pose:
    return x, y, math.cos(heading), math.sin(heading)


@inline_function
def compute_path_pose(rows: Array, vehicle: Any, s: float) -> tuple[float, float, float]:
    """Return x, y and heading at arc length `s`."""
    _, x, y, heading = interpolate_path(rows, find_row(rows, vehicle, s), vehicle.last_row, s)
    return x, y, heading


@kernel
def compute_path_poses(rows: Array, vehicles: Array, vehicle_indices: Array, s: Array, out: Array) -> None:
    for index in range(len(vehicle_indices)):
        out[index, 0], out[index, 1], out[index, 2] = compute_path_pose(
            rows, vehicles[vehicle_indices[index]], s[index]
        )
