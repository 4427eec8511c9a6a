"""Annealing kernels: Metropolis sampling of networks at one temperature, and crossover of two networks."""

from typing import NamedTuple

import numpy as np

from simyard.runtime.jit.decorators import kernel
from simyard.transit.definitions import Array
from simyard.transit.kernels.decorators import unmanaged_helper
from simyard.transit.kernels.random_numbers import draw_integer, draw_uniform
from simyard.transit.search.connectivity import count_missing_connections, find_group_components
from simyard.transit.search.incremental_cost import TravelData, compute_passenger_time, estimate_saving
from simyard.transit.search.moves import (
    RouteConstraints,
    copy_array,
    count_duplicates,
    count_route_violations,
    index_route_positions,
    is_same_route,
    propose_route,
    propose_tail_exchange,
)
from simyard.transit.trips import add_route, compute_route_time, copy_trip_times

SWEEP_POSITION, EVALUATION_COUNT, EVALUATION_LIMIT, REJECTED_COUNT, UPHILL_SUM, BEST_ENERGY = range(6)
"""Indices into `ChainState.counters`.

In order: the position in the sweep over routes, the candidates evaluated, the limit on them, those rejected for their
cost, the sum of accepted energy increases divided by the temperature, and the energy of the best feasible network.
"""

_COPY_PROBABILITY = 0.01
_OVERFLOW_TIME = 1e12  # The time of a trip that overflows its integer type, so that such a network never wins.
_MARGIN_TEMPERATURE_FACTOR = 0.3
_MARGIN_ESTIMATE_ERROR_FACTOR = 0.1
_EXCHANGE_ATTEMPTS = 6
_CROSSOVER_NOISE = 0.2


class EnergyWeights(NamedTuple):
    """The energy per tick of trip time, per tick of route time, and per constraint violation."""

    trip: float
    route: float
    violation: float


class ChainState(NamedTuple):
    """The current network of a chain, its best network so far, and working memory."""

    routes: Array
    route_lengths: Array
    best_routes: Array
    best_route_lengths: Array
    counters: Array
    rng_state: Array
    order: Array
    """The route indices in the order of the current sweep."""
    trip_times: Array
    """Level k excludes the block of 2**k routes in `order` that contains the current route.

    The second to last level has only the fixed routes, and the last is scratch space.
    """
    stop_savings: Array
    improved_stops: Array
    buffer: Array
    is_visited: Array
    route_positions: Array
    components: Array
    group_components: Array


@kernel
def run_metropolis(
    constraints: RouteConstraints,
    travel: TravelData,
    demand_groups: Array,
    weights: EnergyWeights,
    state: ChainState,
    temperature: float,
    visit_count: int,
    move_count: int,
) -> None:
    """Visit `visit_count` routes in turn, and try `move_count` proposals on each."""
    order, trip_times = state.order, state.trip_times
    for _ in range(visit_count):
        position = int(state.counters[SWEEP_POSITION])
        state.counters[SWEEP_POSITION] = (position + 1) % len(order)
        for index in range(0 if position else len(order)):
            other_index = draw_integer(state.rng_state, index + 1)
            order[index], order[other_index] = order[other_index], order[index]
        # Excluding routes by halves adds log S routes per visit, not S.
        for level in range(len(trip_times) - 3, -1, -1):
            if level == 0 and position % 2 == 0 and position + 1 < len(order):
                _try_tail_exchanges(
                    constraints, travel, weights, state, order[position], order[position + 1], temperature
                )
            if weights.trip and position % (1 << level) == 0:
                copy_trip_times(trip_times[level + 1], trip_times[level])
                block_start = ((position >> level) ^ 1) << level
                for index in order[block_start : block_start + (1 << level)]:
                    add_route(
                        trip_times[level],
                        travel.leg_times,
                        state.routes[index, : state.route_lengths[index]],
                        travel.transfer_time,
                    )
        _optimize_route(constraints, travel, demand_groups, weights, state, order[position], temperature, move_count)


@unmanaged_helper
def _try_tail_exchanges(
    constraints: RouteConstraints,
    travel: TravelData,
    weights: EnergyWeights,
    state: ChainState,
    first_index: int,
    second_index: int,
    temperature: float,
) -> None:
    """Run Metropolis steps that swap two routes' tails, which low-energy changes to single routes cannot do."""
    routes, route_lengths, buffer = state.routes, state.route_lengths, state.buffer
    current_time = -1.0
    for _ in range(_EXCHANGE_ATTEMPTS):
        if state.counters[EVALUATION_COUNT] >= state.counters[EVALUATION_LIMIT]:
            break
        first_route = routes[first_index, : route_lengths[first_index]]
        second_route = routes[second_index, : route_lengths[second_index]]
        middle, end = propose_tail_exchange(
            constraints, first_route, second_route, buffer, state.is_visited, state.rng_state
        )
        if not end:
            continue
        if not constraints.allow_duplicates and (
            count_duplicates(constraints, buffer[:middle], routes, route_lengths, first_index)
            + count_duplicates(constraints, buffer[middle:end], routes, route_lengths, second_index)
            + is_same_route(buffer[:middle], buffer[middle:end])
        ):
            continue
        state.counters[EVALUATION_COUNT] += 1
        if weights.trip:
            current_time = (
                _compute_pair_time(travel, state, first_route, second_route) if current_time < 0 else current_time
            )
            new_time = _compute_pair_time(travel, state, buffer[:middle], buffer[middle:end])
            if weights.trip * (new_time - current_time) > -temperature * np.log(draw_uniform(state.rng_state)):
                continue
            current_time = new_time
        route_lengths[first_index], route_lengths[second_index] = middle, end - middle
        copy_array(buffer[:middle], routes[first_index])
        copy_array(buffer[middle:end], routes[second_index])


@unmanaged_helper
def _compute_pair_time(travel: TravelData, state: ChainState, first_route: Array, second_route: Array) -> float:
    """Return the passenger time of the network with the two visited routes replaced by these."""
    copy_trip_times(state.trip_times[1], state.trip_times[0])
    add_route(state.trip_times[0], travel.leg_times, first_route, travel.transfer_time)
    return compute_passenger_time(
        travel, state.trip_times[0], second_route, state.trip_times[-1], state.improved_stops, _OVERFLOW_TIME
    )


@unmanaged_helper
def _optimize_route(
    constraints: RouteConstraints,
    travel: TravelData,
    demand_groups: Array,
    weights: EnergyWeights,
    state: ChainState,
    index: int,
    temperature: float,
    move_count: int,
) -> None:
    """Run Metropolis steps on one route. Estimates reject most candidates, but acceptance uses the exact cost."""
    routes = state.routes
    route_lengths = state.route_lengths
    counters = state.counters
    rng_state = state.rng_state
    route_positions = state.route_positions
    base_times, scratch, improved_stops = state.trip_times[0], state.trip_times[-1], state.improved_stops
    row_count = find_group_components(
        routes, route_lengths, index, demand_groups, travel.fixed_components, state.components, state.group_components
    )
    group_components = state.group_components[:row_count]
    route = candidate = routes[index, : route_lengths[index]]
    is_needed_for_connectivity = (
        count_missing_connections(route[:0], state.components, group_components, state.is_visited) > 0
    )
    other_routes_energy, other_violations = 0.0, 0
    for other_index in range(len(routes)):
        if other_index != index:
            other_route = routes[other_index, : route_lengths[other_index]]
            other_routes_energy += weights.route * compute_route_time(travel.leg_times, other_route)
            other_violations += count_route_violations(constraints, other_route)
            if not constraints.allow_duplicates:
                other_violations += count_duplicates(
                    constraints, other_route, routes[:other_index], route_lengths, index
                )
    # An integer would compile `compute_passenger_time` a second time.
    unreachable_time = float(travel.unreachable_time)
    base_energy = (
        weights.trip * compute_passenger_time(travel, base_times, route[:0], scratch, improved_stops, unreachable_time)
        if weights.trip
        else 0.0
    )

    operator_energy = passenger_energy = saving = margin = 0.0
    violation_count, threshold = 0, np.inf
    for move in range(move_count + 1):  # The first candidate is the route itself.
        if move:
            if counters[EVALUATION_COUNT] >= counters[EVALUATION_LIMIT]:
                break
            if draw_uniform(rng_state) < _COPY_PROBABILITY:
                other_index = draw_integer(rng_state, len(routes))
                candidate = routes[other_index, : route_lengths[other_index]]
            else:
                start, end = propose_route(
                    constraints, route, route_positions, state.buffer, state.is_visited, rng_state
                )
                candidate = state.buffer[start:end]
            if is_same_route(candidate, route):
                continue
            counters[EVALUATION_COUNT] += 1
            threshold = -temperature * np.log(draw_uniform(rng_state))

        new_operator_energy = weights.route * compute_route_time(travel.leg_times, candidate)
        new_violation_count = count_route_violations(constraints, candidate)
        if (
            not violation_count
            and not new_violation_count
            and new_operator_energy - operator_energy - passenger_energy > threshold
        ):
            counters[REJECTED_COUNT] += 1
            continue
        missing_count = (
            count_missing_connections(candidate, state.components, group_components, state.is_visited)
            if is_needed_for_connectivity
            else 0
        )
        new_violation_count += missing_count
        if not constraints.allow_duplicates:
            new_violation_count += count_duplicates(constraints, candidate, routes, route_lengths, index)
        energy_change = (
            weights.violation * (new_violation_count - violation_count) + new_operator_energy - operator_energy
        )
        if energy_change - passenger_energy > threshold:
            continue
        new_saving = new_passenger_energy = 0.0
        if weights.trip:
            new_saving = weights.trip * estimate_saving(travel, base_times, candidate, scratch, state.stop_savings)
            if energy_change + saving - new_saving > threshold + margin:
                counters[REJECTED_COUNT] += 1
                continue
            new_passenger_energy = weights.trip * compute_passenger_time(
                travel,
                base_times,
                candidate,
                scratch,
                improved_stops,
                unreachable_time if missing_count else _OVERFLOW_TIME,
            )
        energy_change += new_passenger_energy - passenger_energy
        if energy_change > threshold:
            counters[REJECTED_COUNT] += 1
            continue

        if move and new_violation_count == violation_count:
            counters[UPHILL_SUM] += max(energy_change, 0.0) / temperature
        operator_energy = new_operator_energy
        passenger_energy = new_passenger_energy
        saving = new_saving
        violation_count = new_violation_count
        margin = _MARGIN_TEMPERATURE_FACTOR * temperature + _MARGIN_ESTIMATE_ERROR_FACTOR * abs(
            base_energy - passenger_energy - saving
        )
        route_lengths[index], route = len(candidate), routes[index, : len(candidate)]
        copy_array(candidate, route)
        index_route_positions(route, route_positions)
        if (
            not other_violations + violation_count
            and other_routes_energy + operator_energy + passenger_energy < counters[BEST_ENERGY]
        ):
            counters[BEST_ENERGY] = other_routes_energy + operator_energy + passenger_energy
            for other_index in range(len(routes)):
                state.best_route_lengths[other_index] = route_lengths[other_index]
                copy_array(routes[other_index], state.best_routes[other_index])


@kernel
def cross_networks(
    travel: TravelData, weights: EnergyWeights, state: ChainState, routes: Array, route_lengths: Array
) -> None:
    """Build a child in `state` by taking from two parents in turn the route with the best noisy marginal gain.

    Args:
        routes: The parents' routes. Shape (2, n_routes, max_stops).
        route_lengths: Shape (2, n_routes).
    """
    trip_times, scratch = state.trip_times[0], state.trip_times[-1]
    copy_trip_times(state.trip_times[-2], trip_times)
    for index in range(routes.shape[1]):
        parent, best_index, best_gain = index % 2, draw_integer(state.rng_state, routes.shape[1]), -np.inf
        for other_index in range(routes.shape[1] if index else 0):
            route = routes[parent, other_index, : route_lengths[parent, other_index]]
            saving = weights.trip * estimate_saving(travel, trip_times, route, scratch, state.stop_savings)
            gain = saving * (1 + _CROSSOVER_NOISE * draw_uniform(state.rng_state)) - weights.route * compute_route_time(
                travel.leg_times, route
            )
            if gain > best_gain:
                best_index, best_gain = other_index, gain
        state.route_lengths[index] = route_lengths[parent, best_index]
        copy_array(routes[parent, best_index], state.routes[index])
        add_route(trip_times, travel.leg_times, state.routes[index, : state.route_lengths[index]], travel.transfer_time)
