"""Collision detection and forecasts. A forecast holds each present vehicle's speed along its own path."""

import math
from typing import Any

import numpy as np

from simyard.driving.definitions import DT_S, Array, Traffic
from simyard.driving.simulator.kernels.decorators import kernel, subroutine
from simyard.driving.simulator.kernels.motion import Pose, create_pose, find_row, integrate_step, interpolate_path
from simyard.driving.simulator.kernels.neighbors import collect_neighbors, locate_record
from simyard.runtime.jit.decorators import inline_function

PLAN_DTYPE = np.dtype([("s", "f8"), ("x", "f8"), ("y", "f8"), ("heading", "f8"), ("cos", "f8"), ("sin", "f8")])
"""The ego's pose after one step of a plan. `cos` and `sin` are computed lazily; `cos` is NaN until then."""


@inline_function
def compute_rectangle_gap(a: Pose, a_length: float, a_width: float, b: Pose, b_length: float, b_width: float) -> float:
    """Return the largest gap along the four separating axes, given half sizes. It is at most 0 on contact."""
    dx, dy = b[0] - a[0], b[1] - a[1]
    cos, sin = abs(a[2] * b[2] + a[3] * b[3]), abs(a[2] * b[3] - a[3] * b[2])
    return max(
        abs(dx * a[2] + dy * a[3]) - a_length - b_length * cos - b_width * sin,
        abs(dy * a[2] - dx * a[3]) - a_width - b_length * sin - b_width * cos,
        abs(dx * b[2] + dy * b[3]) - b_length - a_length * cos - a_width * sin,
        abs(dy * b[2] - dx * b[3]) - b_width - a_length * sin - a_width * cos,
    )


@subroutine
def find_collision(vehicles: Array, ego: Any, neighbors: Array) -> int:
    """Return the index of a neighbor that touches `ego`, or -1."""
    own = vehicles[ego.vehicle]
    for index in range(len(neighbors)):
        neighbor = neighbors[index]
        other = vehicles[neighbor.vehicle]
        if (neighbor.x - ego.x) ** 2 + (neighbor.y - ego.y) ** 2 > (own.radius + other.radius) ** 2:
            continue
        pose, other_pose = create_pose(ego.x, ego.y, ego.heading), create_pose(neighbor.x, neighbor.y, neighbor.heading)
        gap = compute_rectangle_gap(
            pose, own.half_length, own.half_width, other_pose, other.half_length, other.half_width
        )
        if gap <= 0:
            return index
    return -1


@kernel
def find_collisions(traffic: Traffic, states: Array, neighbors: Array, out: Array) -> None:
    """Copy a neighbor that touches each state's ego into `out`, whose other items are left unchanged."""
    for index in range(len(states)):
        count = collect_neighbors(traffic, states[index], 0, neighbors)
        locate_record(traffic, states[index], 0, 0, neighbors[count])
        neighbor_index = find_collision(traffic.vehicles, neighbors[count], neighbors[:count])
        if neighbor_index >= 0:
            out[index] = neighbors[neighbor_index]


def compute_option_acceleration(speed: Any, steps: Any, v: Any) -> Any:
    """Return the acceleration [m/s²] that turns speed `v` into `speed` in `steps` steps."""
    return (speed - v) / (steps * DT_S)


compute_plan_acceleration = inline_function(compute_option_acceleration)


@inline_function
def build_plan(rows: Array, ego: Any, state: Any, option: Any, steps: int, plans: Array, plan_index: int) -> int:
    """Fill `plans[:, plan_index]` with the option and then constant speed. Return how many steps stay on the path."""
    s, v = state.s[0], state.v
    acceleration, row = compute_plan_acceleration(option.speed, option.steps, v), find_row(rows, ego, s)
    for step in range(steps):
        s, v = integrate_step(s, v, acceleration if step < option.steps else 0.0)
        if s > ego.s_max:
            return step
        row, x, y, heading = interpolate_path(rows, row, ego.last_row, s)
        point = plans[step, plan_index]
        point.s, point.x, point.y, point.heading, point.cos = s, x, y, heading, math.nan
    return steps


@subroutine
def scan_plans(
    traffic: Traffic,
    state: Any,
    neighbors: Array,
    plans: Array,
    lengths: Array,
    elapsed_steps: int,
    use_circles: bool,
    margin: float,
    out: Array,
) -> None:
    """Test the plans against the forecast, starting at step `elapsed_steps`.

    Args:
        state: The ego, as a `NEIGHBOR_DTYPE` record.
        use_circles: Approximate each vehicle by its bounding circle.
        margin: The maximum gap to report [m].
        out: Receives each plan's minimum gap, and its first collision step or infinity.
    """
    rows, vehicles = traffic.rows, traffic.vehicles
    ego = vehicles[state.vehicle]
    horizon, ego_reach = 0, 0.0
    for plan_index in range(len(lengths)):
        out[plan_index, 0], out[plan_index, 1] = margin, math.inf
        if lengths[plan_index] > elapsed_steps:
            horizon = max(horizon, lengths[plan_index])
            ego_reach = max(ego_reach, plans[lengths[plan_index] - 1, plan_index].s - state.s)
    ego_x, ego_y = state.x, state.y
    for index in range(len(neighbors)):
        current = neighbors[index]
        row, other = current.row, vehicles[current.vehicle]
        radii = ego.radius + other.radius
        reach = ego_reach + radii + margin
        max_distance = reach + current.v * DT_S * (horizon - elapsed_steps)
        if (current.x - ego_x) ** 2 + (current.y - ego_y) ** 2 > max_distance**2:
            continue
        for step in range(elapsed_steps, horizon):
            s = current.s + current.v * DT_S * (step - elapsed_steps + 1)
            if s > other.s_max:
                break
            row, x, y, heading = interpolate_path(rows, row, other.last_row, s)
            if (x - ego_x) ** 2 + (y - ego_y) ** 2 > reach**2:
                continue
            other_pose, has_pose = (x, y, 1.0, 0.0), False  # Most pairs need no trigonometry.
            for plan_index in range(len(lengths)):
                point = plans[step, plan_index]
                squared_distance = (x - point.x) ** 2 + (y - point.y) ** 2
                if step >= lengths[plan_index] or squared_distance > (radii + margin) ** 2:
                    continue
                if use_circles:
                    gap = math.sqrt(squared_distance) - radii
                else:
                    if not has_pose:
                        other_pose, has_pose = create_pose(x, y, heading), True
                    if math.isnan(point.cos):
                        point.cos, point.sin = math.cos(point.heading), math.sin(point.heading)
                    ego_pose = (point.x, point.y, point.cos, point.sin)
                    gap = compute_rectangle_gap(
                        ego_pose, ego.half_length, ego.half_width, other_pose, other.half_length, other.half_width
                    )
                out[plan_index, 0] = min(out[plan_index, 0], gap)
                if gap <= 0:
                    out[plan_index, 1] = min(out[plan_index, 1], step - elapsed_steps + 1)


@kernel
def scan_options(
    traffic: Traffic,
    states: Array,
    options: Array,
    horizon: int,
    use_circles: bool,
    margin: float,
    neighbors: Array,
    plans: Array,
    lengths: Array,
    out: Array,
) -> None:
    """Run `scan_plans` for every state and option.

    Args:
        options: Shape (1, options), or (states, options) if each state has its own.
        horizon: If positive, the horizon in steps, in place of each option's duration.
        neighbors: Scratch space, as are `plans` and `lengths`.
    """
    for index in range(len(states)):
        state = states[index, 0]
        ego = traffic.vehicles[state.vehicle]
        for plan_index in range(len(lengths)):
            option = options[index % len(options), plan_index]
            steps = horizon if horizon else option.steps
            lengths[plan_index] = build_plan(traffic.rows, ego, state, option, steps, plans, plan_index)
        count = collect_neighbors(traffic, states[index], 0, neighbors)
        locate_record(traffic, states[index], 0, 0, neighbors[count])
        scan_plans(traffic, neighbors[count], neighbors[:count], plans, lengths, 0, use_circles, margin, out[index])
