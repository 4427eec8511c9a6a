"""Features of the ego's situation, from each present vehicle's path and current speed, without future data."""

import math
from typing import Any

from simyard.driving.definitions import DT_S, Array, Traffic
from simyard.driving.simulator.kernels.decorators import kernel
from simyard.driving.simulator.kernels.motion import compute_path_pose, find_row, interpolate_path
from simyard.driving.simulator.kernels.neighbors import collect_neighbors
from simyard.runtime.jit.decorators import inline_function

LOOK_AHEAD_M = 30.0
LOOK_BEHIND_M = 16.0
_SPACING_M = 2.0
PATH_POINT_COUNT = int((LOOK_BEHIND_M + LOOK_AHEAD_M) / _SPACING_M) + 1
_PATH_TOLERANCE_M = 2.0
_CROSSING_HORIZON_S = 4.0
_CROSSING_SAMPLES = 8
_SAMPLE_S = _CROSSING_HORIZON_S / _CROSSING_SAMPLES
_TURN_OFFSETS_M = (-10.0, 5.0, 10.0, 20.0, 30.0)
_CROSSING_COUNT = 2

# The mean and scale that standardize each feature.
FEATURES = {
    "speed_mps": (5.0, 2.5),
    "start_speed_mps": (5.0, 2.5),
    "elapsed_s": (10.0, 7.0),
    "driven_m": (35.0, 25.0),
    "left_m": (30.0, 20.0),
    **{f"turn_{offset:+.0f}m_rad": (0.0, 0.04 * abs(offset)) for offset in _TURN_OFFSETS_M},
    "leader_gap_m": (20.0, 10.0),
    "leader_speed_mps": (5.0, 2.5),
    "follower_gap_m": (12.0, 5.0),
    "follower_speed_mps": (5.0, 2.5),
    **{
        f"crossing_{rank}_{name}": scale
        for rank in range(1, _CROSSING_COUNT + 1)
        for name, scale in {"in_s": (4.0, 1.5), "at_m": (20.0, 10.0), "speed_mps": (1.0, 2.5)}.items()
    },
}
FEATURE_COLUMNS = {name: column for column, name in enumerate(FEATURES)}
_TURN_COLUMN, _LEADER_COLUMN, _FOLLOWER_COLUMN = (
    FEATURE_COLUMNS["turn_-10m_rad"],
    FEATURE_COLUMNS["leader_gap_m"],
    FEATURE_COLUMNS["follower_gap_m"],
)
_CROSSING_COLUMN = FEATURE_COLUMNS["crossing_1_in_s"]
_MAX_ELAPSED_S, _MAX_DRIVEN_M, _MAX_REMAINING_M = 40.0, 150.0, 60.0


@inline_function
def _sample_path(rows: Array, ego: Any, s: float, path: Array) -> int:
    """Fill `path` with the offset, x and y of points around arc length `s`, and return their count."""
    row, count = find_row(rows, ego, s - LOOK_BEHIND_M), 0
    for point in range(len(path)):
        offset = point * _SPACING_M - LOOK_BEHIND_M
        if -_SPACING_M < s + offset < ego.s_max + _SPACING_M:
            arc_length = min(max(s + offset, 0.0), ego.s_max)
            row, x, y, _ = interpolate_path(rows, row, ego.last_row, arc_length)
            path[count, 0], path[count, 1], path[count, 2] = arc_length - s, x, y
            count += 1
    return count


@inline_function
def _find_nearest_point(path: Array, count: int, x: float, y: float) -> tuple[int, float]:
    """Return the index of the nearest point of `path`, and its distance."""
    min_squared_distance, nearest = math.inf, 0
    for point in range(count):
        squared_distance = (x - path[point, 1]) ** 2 + (y - path[point, 2]) ** 2
        if squared_distance < min_squared_distance:
            min_squared_distance, nearest = squared_distance, point
    return nearest, math.sqrt(min_squared_distance)


@inline_function
def _find_path_intersection(rows: Array, current: Any, other: Any, path: Array, count: int) -> tuple[int, float]:
    """Return the first sample of `other`'s forecast that is on `path`, or -1, and its offset along the path."""
    row, skip_until = current.row, -math.inf
    for sample in range(_CROSSING_SAMPLES + 1):
        arc_length = current.s + current.v * sample * _SAMPLE_S
        if arc_length > other.s_max:
            break
        if arc_length < skip_until:
            continue
        row, x, y, heading = interpolate_path(rows, row, other.last_row, arc_length)
        nearest, distance = _find_nearest_point(path, count, x, y)
        if distance < _PATH_TOLERANCE_M:
            tangent_offset = (x - path[nearest, 1]) * math.cos(heading) + (y - path[nearest, 2]) * math.sin(heading)
            return sample, float(path[nearest, 0] + tangent_offset)
        skip_until = arc_length + distance - _PATH_TOLERANCE_M  # The path is at least this far away.
    return -1, 0.0


@inline_function
def _insert_crossing(features: Array, time_s: float, distance_m: float, speed: float) -> None:
    """Insert a crossing into the features, which keep the earliest ones in time order."""
    for column in range(_CROSSING_COLUMN, _CROSSING_COLUMN + 3 * _CROSSING_COUNT, 3):
        if (time_s, distance_m) < (features[column], features[column + 1]):
            time_s, features[column] = features[column], time_s
            distance_m, features[column + 1] = features[column + 1], distance_m
            speed, features[column + 2] = features[column + 2], speed


@kernel
def compute_situations(traffic: Traffic, states: Array, neighbors: Array, path: Array, out: Array) -> None:
    """Fill `out` with `FEATURES`. `neighbors` and `path`, of shape (PATH_POINT_COUNT, 3), are scratch space."""
    rows, vehicles = traffic.rows, traffic.vehicles
    for index in range(len(states)):
        state, features = states[index, 0], out[index]
        ego = vehicles[state.vehicle]
        s = min(state.s[0], ego.s_max)
        ego_x, ego_y, ego_heading = compute_path_pose(rows, ego, s)
        features[0], features[1] = state.v, rows[ego.first_row].v
        features[2] = min(state.steps * DT_S, _MAX_ELAPSED_S)
        features[3], features[4] = min(s, _MAX_DRIVEN_M), min(ego.s_max - s, _MAX_REMAINING_M)
        for turn in range(len(_TURN_OFFSETS_M)):
            features[_TURN_COLUMN + turn] = (
                compute_path_pose(rows, ego, max(s + _TURN_OFFSETS_M[turn], 0.0))[2] - ego_heading
            )
        features[_LEADER_COLUMN], features[_LEADER_COLUMN + 1] = LOOK_AHEAD_M, state.v
        features[_FOLLOWER_COLUMN], features[_FOLLOWER_COLUMN + 1] = LOOK_BEHIND_M, state.v
        for column in range(_CROSSING_COLUMN, len(features), 3):
            features[column], features[column + 1], features[column + 2] = _CROSSING_HORIZON_S + 1, LOOK_AHEAD_M, 0.0

        count = _sample_path(rows, ego, s, path)
        for neighbor_index in range(collect_neighbors(traffic, states[index], 0, neighbors)):
            current = neighbors[neighbor_index]
            other = vehicles[current.vehicle]
            max_distance = LOOK_AHEAD_M + _PATH_TOLERANCE_M + current.v * _CROSSING_HORIZON_S
            if (current.x - ego_x) ** 2 + (current.y - ego_y) ** 2 > max_distance**2:
                continue
            sample, offset = _find_path_intersection(rows, current, other, path, count)
            column, gap = (
                _LEADER_COLUMN if offset > 0 else _FOLLOWER_COLUMN,
                abs(offset) - ego.half_length - other.half_length,
            )
            if sample > 0:
                _insert_crossing(features, sample * _SAMPLE_S, offset, current.v)
            elif sample == 0 and gap < features[column]:
                features[column], features[column + 1] = gap, current.v
