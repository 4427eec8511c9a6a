"""A synthetic roundabout whose entering traffic yields, written in INTERACTION's formats."""

import csv
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter1d

from simyard.driving.config import SYNTHETIC_LOCATION
from simyard.driving.definitions import DT_S, Array
from simyard.driving.idm import compute_idm_acceleration
from simyard.driving.scenes.mapfiles import write_map
from simyard.runtime.progress import raise_if_cancelled

_CENTER = 1000 + 1000j  # Points are complex numbers in this module.
_ARM_ANGLES_RAD = (0.0, 1.5, 3.3, 4.8)
_RING_RADIUS_M, _ARM_LENGTH_M, _LANE_OFFSET_M, _HALF_LANE_M = 15.0, 48.0, 2.4, 2.8
_MERGE_RAD = 0.42
"""Angle from an arm's axis to where its lanes meet the ring."""
_FLARE_RADIUS_M = _RING_RADIUS_M + 7.0
_YIELD_POSITION_M = _ARM_LENGTH_M - _FLARE_RADIUS_M
_SPACING_M = 0.25
_LOOK_AHEAD_M = np.arange(2.0, 30.0)
_ARRIVALS_PER_S = 0.11
"""The arrival rate on each arm."""
_HEADER = ["track_id", "frame_id", "timestamp_ms", "agent_type", "x", "y", "vx", "vy", "psi_rad", "length", "width"]


@dataclass(frozen=True)
class _Route:
    s: Array
    points: Array
    headings: Array

    def interpolate(self, s: float | Array) -> Array:
        return np.asarray(np.interp(s, self.s, self.points))


@dataclass
class _Car:
    track_id: int
    arm: int
    route: _Route
    length_m: float
    width_m: float
    desired_speed_mps: float
    accepted_gap_s: float
    v: float
    s: float = 0.0


def _convert_polar(radius_m: float, angle_rad: float | Array) -> Array:
    return np.asarray(_CENTER + radius_m * np.exp(1j * angle_rad))


def _compute_arm_points(angle_rad: float, offset_m: float, *distances_m: float) -> Array:
    return np.asarray(_CENTER + (np.array(distances_m) + 1j * offset_m) * np.exp(1j * angle_rad))


def _compute_arc_lengths(points: Array) -> Array:
    return np.asarray(np.r_[0, np.abs(np.diff(points)).cumsum()])


def _smooth_polyline(corners: Array) -> Array:
    s = _compute_arc_lengths(corners)
    return np.asarray(gaussian_filter1d(np.interp(np.arange(0, s[-1], _SPACING_M), s, corners), 8, mode="nearest"))


def _build_path(entry: int, exit_offset: int, radius_m: float, offset_m: float, merge_rad: float) -> Array:
    """Return points that enter on arm `entry`, follow the ring counterclockwise, and leave `exit_offset` arms later."""
    first = _ARM_ANGLES_RAD[entry]
    last = first + (_ARM_ANGLES_RAD[(entry + exit_offset) % len(_ARM_ANGLES_RAD)] - first) % (2 * np.pi)
    ring = _convert_polar(radius_m, np.linspace(first + merge_rad, last - merge_rad, 60))
    return _smooth_polyline(
        np.r_[
            _compute_arm_points(first, offset_m, _ARM_LENGTH_M, _FLARE_RADIUS_M),
            ring,
            _compute_arm_points(last, -offset_m, _FLARE_RADIUS_M, _ARM_LENGTH_M),
        ]
    )


@cache
def _build_route(entry: int, exit_offset: int) -> _Route:
    points = _build_path(entry, exit_offset, _RING_RADIUS_M, _LANE_OFFSET_M, _MERGE_RAD)
    return _Route(_compute_arc_lengths(points), points, np.unwrap(np.angle(np.gradient(points))))


def _must_yield(car: _Car, cars: list[_Car]) -> bool:
    """Return whether `car` can still stop, and a car on the ring would reach the merge within its accepted gap."""
    to_line_m = _YIELD_POSITION_M - car.s
    if not car.v**2 / 8 - 0.5 < to_line_m < 20:
        return False
    merge = _convert_polar(_RING_RADIUS_M, _ARM_ANGLES_RAD[car.arm] + _MERGE_RAD)
    horizon_s = car.accepted_gap_s + min(to_line_m / max(car.v, 1.0), 2.0)
    return any(
        np.abs(other.route.interpolate(other.s + np.arange(0, 6 + other.v * horizon_s)) - merge).min() < 1.5
        for other in cars
        if other.arm != car.arm and other.s > _YIELD_POSITION_M
    )


def _compute_acceleration(car: _Car, cars: list[_Car], positions: Array) -> float:
    obstacles = [(np.inf, 0.0)]
    on_path = np.abs(car.route.interpolate(car.s + _LOOK_AHEAD_M)[:, None] - positions) < 2.2
    for other, hits in zip(cars, on_path.T, strict=True):
        if other is not car and hits.any():
            obstacles.append((_LOOK_AHEAD_M[hits].mean() - (car.length_m + other.length_m) / 2, other.v))
    if _must_yield(car, cars):
        obstacles.append((_YIELD_POSITION_M - car.s + 1.0, 0.0))
    on_ring = _YIELD_POSITION_M - 10 < car.s < car.route.s[-1] - _YIELD_POSITION_M - 5
    gaps_m, speeds = np.array(obstacles).T
    return max(
        float(compute_idm_acceleration(car.v, gaps_m, speeds, car.desired_speed_mps * (0.75 if on_ring else 1)).min()),
        -6.0,
    )


def _simulate_traffic(rng: np.random.Generator, frame_count: int) -> list[tuple[object, ...]]:
    cars: list[_Car] = []
    rows, vehicle_count = [], 0
    for frame in range(1, frame_count + 1):
        raise_if_cancelled()
        is_arriving = rng.random(len(_ARM_ANGLES_RAD)) < (_ARRIVALS_PER_S * DT_S if frame > 1 else 1)
        for arm in np.flatnonzero(is_arriving).tolist():
            if all(car.arm != arm or car.s > 14 for car in cars):
                vehicle_count += 1
                length_m, width_m, desired_speed_mps, gap_s, v = rng.uniform((4, 1.7, 7, 2.5, 4), (5, 2, 9.5, 3.5, 6.5))
                route = _build_route(arm, int(rng.integers(1, len(_ARM_ANGLES_RAD))))
                cars.append(_Car(vehicle_count, arm, route, length_m, width_m, desired_speed_mps, gap_s, v))
        positions = np.array([car.route.interpolate(car.s) for car in cars])
        accelerations = [_compute_acceleration(car, cars, positions) for car in cars]
        for car, position, acceleration in zip(cars, positions, accelerations, strict=True):
            direction = np.exp(1j * np.interp(car.s, car.route.s, car.route.headings))
            motion = position.real, position.imag, car.v * direction.real, car.v * direction.imag, np.angle(direction)
            numbers = [f"{value:.3f}" for value in (*motion, car.length_m, car.width_m)]
            rows.append((car.track_id, frame, 100 * frame, "car", *numbers))
            next_v = max(car.v + acceleration * DT_S, 0.0)
            car.s, car.v = car.s + DT_S * (car.v + next_v) / 2, next_v
        cars = [car for car in cars if car.s < car.route.s[-1]]
    return sorted(rows)


def _generate_ways() -> Iterable[tuple[str, Array]]:
    yield "curbstone", _convert_polar(_RING_RADIUS_M - _HALF_LANE_M, np.linspace(0, 2 * np.pi, 33))
    curb_offset_m = _LANE_OFFSET_M + _HALF_LANE_M
    for arm, angle in enumerate(_ARM_ANGLES_RAD):
        yield "curbstone", _build_path(arm, 1, _RING_RADIUS_M + _HALF_LANE_M, curb_offset_m, _MERGE_RAD + 0.05)[::8]
        yield "line_thin", _compute_arm_points(angle, 0, _ARM_LENGTH_M, _RING_RADIUS_M + _HALF_LANE_M)
        yield (
            "stop_line",
            np.r_[
                _compute_arm_points(angle, 0, _FLARE_RADIUS_M - 3),
                _compute_arm_points(angle, curb_offset_m + 1, _FLARE_RADIUS_M - 3),
            ],
        )


def write_roundabout(data: Path, recordings: Iterable[int], duration_s: float) -> None:
    """Write the map and track files under `data`. Each recording's number is its seed."""
    tracks = data / "trackfiles" / SYNTHETIC_LOCATION
    for directory in (tracks, data / "maps"):
        directory.mkdir(parents=True, exist_ok=True)
    lines = [(way_type, np.c_[points.real, points.imag]) for way_type, points in _generate_ways()]
    write_map(data / "maps" / f"{SYNTHETIC_LOCATION}.osm", lines)
    for number in recordings:
        with (tracks / f"vehicle_tracks_{number:03d}.csv").open("w", newline="", encoding="utf-8") as file:
            rows = _simulate_traffic(np.random.default_rng(number), round(duration_s / DT_S))
            csv.writer(file, lineterminator="\n").writerows([_HEADER, *rows])
