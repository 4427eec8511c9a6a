"""Advancing of running episodes by one step or one option."""

import math

from simyard.driving.definitions import Array, Ending, Traffic
from simyard.driving.simulator.kernels.decorators import kernel, subroutine
from simyard.driving.simulator.kernels.motion import advance_record
from simyard.driving.simulator.kernels.neighbors import collect_neighbors, count_records, locate_record
from simyard.driving.simulator.kernels.reaction import admit_vehicles, advance_traffic, release_slots
from simyard.driving.simulator.kernels.safety import build_plan, compute_plan_acceleration, find_collision, scan_plans
from simyard.driving.states import EMPTY_SLOT


@subroutine
def _collect_vehicles(traffic: Traffic, records: Array, neighbors: Array) -> int:
    """Fill `neighbors` with the other vehicles and then the ego, and return the count of both."""
    count = collect_neighbors(traffic, records, 0, neighbors)
    locate_record(traffic, records, 0, 0, neighbors[count])
    return count + 1


@subroutine
def _step_episode(
    traffic: Traffic, records: Array, acceleration: float, step_limits: Array, neighbors: Array, count: int
) -> int:
    """Advance one state. `neighbors` and `count`, from `_collect_vehicles`, are updated and the count is returned."""
    state, is_reactive = records[0], len(records) > 1
    ego = traffic.vehicles[state.vehicle]
    frame = ego.first_frame + state.steps
    advance_record(state, acceleration)
    if is_reactive:
        advance_traffic(traffic, records, neighbors[:count], frame)
        release_slots(traffic, records, frame + 1)
    count = _collect_vehicles(traffic, records, neighbors)
    if state.s[0] > ego.s_max:
        state.ending = Ending.ARRIVAL.value
        return count
    if is_reactive:
        count = admit_vehicles(traffic, records, neighbors, count, frame + 1)
    if find_collision(traffic.vehicles, neighbors[count - 1], neighbors[: count - 1]) >= 0:
        state.ending = Ending.COLLISION.value
    elif state.steps >= step_limits[state.vehicle]:
        state.ending = Ending.TIMEOUT.value
    return count


@kernel
def step_episodes(traffic: Traffic, states: Array, accelerations: Array, step_limits: Array, neighbors: Array) -> None:
    for index in range(len(states)):
        if states[index, 0].ending == Ending.RUNNING.value:
            count = _collect_vehicles(traffic, states[index], neighbors)
            _step_episode(traffic, states[index], accelerations[index], step_limits, neighbors, count)


@kernel
def run_options(
    traffic: Traffic,
    states: Array,
    options: Array,
    is_interruptible: Array,
    use_circles: bool,
    step_limits: Array,
    neighbors: Array,
    plans: Array,
    lengths: Array,
    scan_result: Array,
    visited: Array,
    counts: Array,
) -> int:
    """Run each episode's option, and return the total step count.

    Args:
        is_interruptible: Whether the option ends early once its remainder is predicted to collide.
        neighbors: Scratch space, as are `plans`, `lengths` and `scan_result`, which hold one plan.
        visited: Receives the state before each step, sorted by episode. With one column, it receives only the ego's.
        counts: Receives each episode's step count.
    """
    total_count = 0
    for index in range(len(states)):
        records, option = states[index], options[index]
        state = records[0]
        acceleration = compute_plan_acceleration(option.speed, option.steps, state.v)
        if is_interruptible[index]:
            lengths[0] = build_plan(
                traffic.rows, traffic.vehicles[state.vehicle], state, option, option.steps, plans, 0
            )
        count, counts[index] = _collect_vehicles(traffic, records, neighbors), 0
        while counts[index] < option.steps and state.ending == Ending.RUNNING.value:
            if is_interruptible[index] and counts[index]:  # The mask covers the first step.
                ego, others = neighbors[count - 1], neighbors[: count - 1]
                scan_plans(traffic, ego, others, plans, lengths, counts[index], use_circles, 0.0, scan_result)
                if scan_result[0, 1] < math.inf:
                    break
            record_count = min(count_records(records), visited.shape[1])
            for column in range(record_count):
                visited[total_count, column] = records[column]
            for column in range(record_count, visited.shape[1]):
                visited[total_count, column].vehicle = EMPTY_SLOT
            total_count += 1
            counts[index] += 1
            count = _step_episode(traffic, records, acceleration, step_limits, neighbors, count)
    return total_count
