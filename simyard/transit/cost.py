"""The cost of a network: a weighted sum of passenger and operator time, plus constraint penalties."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simyard.runtime.jit.decorators import inline_function, kernel
from simyard.transit.city import City, LegTimes, Limits
from simyard.transit.definitions import Array
from simyard.transit.kernels.decorators import reduction_kernel
from simyard.transit.kernels.simd import get_lane_count, get_unreachable_time, load_vector, relax_vector, store_vector
from simyard.transit.routes import (
    NO_RULES,
    DirectedRoute,
    Network,
    RouteRules,
    check_stop_indices,
    compute_round_trip_minutes,
    count_stops,
)
from simyard.transit.trips import allocate_trip_times, compute_route_time, copy_trip_times

VIOLATION_WEIGHT = 5.0
_TIE_FACTOR = 1 + 1e-12  # Trip times that differ only by rounding error are equal.


class CostParameters(NamedTuple):
    """The scalars of a city and its limits that the cost depends on. Kernels can construct it."""

    total_demand: float
    demand_pair_count: int
    diameter_minutes: float
    n_routes: int
    min_stops: int
    max_stops: int


def get_cost_parameters(city: City, limits: Limits) -> CostParameters:
    return CostParameters(city.total_demand, city.demand_pair_count, city.diameter_minutes, *limits)


@reduction_kernel
def sum_trip_times(trip_times: Array, demand: Array, transfer_time: float) -> tuple[float, float, int]:
    """Sum trip times over the demand.

    Returns:
        The demand-weighted time Q of connected pairs, the demand U of disconnected pairs, and the number of ordered
        pairs in U.
    """
    total_time = unserved_demand = 0.0
    disconnected_pairs = 0
    for i in range(len(demand)):
        for j in range(len(demand)):
            is_disconnected = trip_times[i, j] == get_unreachable_time(trip_times)
            total_time += (
                0.0 if is_disconnected else demand[i, j] * max(np.float64(trip_times[i, j]) - transfer_time, 0.0)
            )
            unserved_demand += demand[i, j] if is_disconnected else 0.0
            disconnected_pairs += is_disconnected & (demand[i, j] > 0)
    return total_time, unserved_demand, disconnected_pairs


@inline_function
def count_stops_out_of_bounds(parameters: CostParameters, length: int) -> int:
    """Return how many stops a route has below `min_stops` or above `max_stops`."""
    return max(parameters.min_stops - length, length - parameters.max_stops, 0)


@inline_function
def _compute_penalty(fraction: float) -> float:
    return VIOLATION_WEIGHT * (fraction + 0.1) if fraction > 0 else 0.0


@kernel
def compute_network_cost(
    parameters: CostParameters,
    alpha: float,
    totals: tuple[float, float, int],
    route_minutes: float,
    route_count: int,
    stops_out_of_bounds: int,
) -> float:
    """Return the cost of a complete or partial network.

    Args:
        totals: The result of `sum_trip_times` [min].
        route_minutes: C_o, the sum of `compute_route_time` over the routes [min].
        route_count: The number of routes so far. Each missing route counts as `min_stops` stops out of bounds.
        stops_out_of_bounds: The sum of `count_stops_out_of_bounds` over the routes.
    """
    trip_minutes, unserved_demand, disconnected_pairs = totals
    passenger_cost = (trip_minutes / parameters.diameter_minutes + 2 * unserved_demand) / parameters.total_demand
    operator_cost = 2 * route_minutes / (parameters.n_routes * parameters.diameter_minutes)
    total_out_of_bounds = stops_out_of_bounds + parameters.min_stops * max(parameters.n_routes - route_count, 0)
    penalty = _compute_penalty(disconnected_pairs / parameters.demand_pair_count) + _compute_penalty(
        total_out_of_bounds / (parameters.n_routes * parameters.min_stops)
    )
    return alpha * passenger_cost + (1 - alpha) * operator_cost + penalty


@dataclass(frozen=True)
class Score:
    """The metrics of a network. Feasibility is checked separately, by `feasibility.violations`."""

    cost: float
    C_p: float
    """Mean time of the trips that have a path [min]."""
    C_o: float
    """Sum of the routes' times in one direction [min]."""
    shares: tuple[float, float, float, float]
    """Percent of demand with 0, 1 and 2 transfers, and with more or no path. Ties take the fewest transfers."""
    unserved_demand: float
    disconnected_pairs: float
    """Half the ordered pairs with demand and no path."""
    stops_out_of_bounds: int


def evaluate(city: City, routes: Network, limits: Limits, alpha: float = 0.5, rules: RouteRules = NO_RULES) -> Score:
    """Score a complete or partial network.

    Args:
        routes: The 0-based stops of each route.
        alpha: The weight of passenger time, from 0 to 1. Operator time has weight 1 - alpha.
        rules: Its fixed routes are exempt from the limits on length.

    Raises:
        InputError: If a stop is not in the city.
    """
    stops, pattern_lengths, directed_routes = _flatten_routes(routes, len(city))
    parameters, two_way_count, route_lengths = get_cost_parameters(city, limits), len(routes), pattern_lengths
    if directed_routes or rules.fixed_routes:
        two_way_count -= len(directed_routes)
        route_lengths = np.array(list(map(count_stops, rules.select_free(routes))), np.intp)
    # Integer overflow is indistinguishable from a missing path, so any missing path triggers a pass in floats.
    for ticks in filter(None, (city.integer_leg_times, LegTimes(city.leg_minutes, 1, city.transfer_minutes))):
        totals, route_ticks, stops_out_of_bounds, demand_by_transfers, _ = _compute_totals(
            ticks.leg_times,
            ticks.transfer_time,
            city.demand,
            stops,
            pattern_lengths,
            two_way_count,
            route_lengths,
            parameters,
        )
        total_time, unserved_demand, disconnected_pairs = totals
        if not disconnected_pairs:
            break
    minutes, route_minutes = total_time / ticks.ticks_per_minute, route_ticks / ticks.ticks_per_minute
    for route in directed_routes:
        route_minutes += compute_round_trip_minutes(city, route) / 2
    served_demand = city.total_demand - unserved_demand if disconnected_pairs < city.demand_pair_count else np.inf
    d0, d01, d012 = (min(100 * demand / city.total_demand, 100.0) for demand in demand_by_transfers.tolist())
    return Score(
        cost=compute_network_cost(
            parameters,
            float(alpha),
            (minutes, unserved_demand, disconnected_pairs),
            route_minutes,
            len(routes),
            stops_out_of_bounds,
        ),
        C_p=minutes / served_demand,
        C_o=route_minutes,
        shares=(d0, d01 - d0, d012 - d01, 100 - d012),
        unserved_demand=unserved_demand,
        disconnected_pairs=disconnected_pairs / 2,
        stops_out_of_bounds=stops_out_of_bounds + limits.min_stops * max(limits.n_routes - len(routes), 0),
    )


def compute_trip_minutes(city: City, routes: Network) -> Array:
    """Return the fastest trips' times with their transfer penalties [min], infinite where there is no path."""
    stops, pattern_lengths, directed_routes = _flatten_routes(routes, len(city))
    *_, trip_times = _compute_totals(
        city.leg_minutes,
        city.transfer_minutes,
        city.demand,
        stops,
        pattern_lengths,
        len(routes) - len(directed_routes),
        pattern_lengths,
        get_cost_parameters(city, Limits(1, 2, 2)),
    )
    minutes: Array = np.maximum(trip_times[:, : len(city)] - city.transfer_minutes, 0)
    return minutes


def _flatten_routes(routes: Network, stop_count: int) -> tuple[Array, Array, list[DirectedRoute]]:
    """Concatenate the stops of the two-way routes, and then of the directed routes' patterns.

    Returns:
        The stops, the length of each route or pattern, and the directed routes.
    """
    patterns = [route for route in routes if not isinstance(route, DirectedRoute)]
    directed_routes = []
    if len(patterns) < len(routes):
        directed_routes = [route for route in routes if isinstance(route, DirectedRoute)]
        patterns += [pattern for route in directed_routes for pattern in route.patterns]
    flat_stops: list[int] = []
    for pattern in patterns:
        flat_stops.extend(pattern)
    try:  # Converting the list with NumPy takes as long as scoring it; bytes() is five times as fast.
        stops: Array = (
            np.frombuffer(bytes(flat_stops), np.uint8) if stop_count <= 256 else np.array(flat_stops, np.intp)
        )
    except ValueError:
        stops = np.array([stop_count])
    stops = stops.astype(np.uintp)
    if stops.max(initial=0) >= stop_count:
        check_stop_indices(flat_stops, stop_count)
    return stops, np.array(list(map(len, patterns)), np.intp), directed_routes


@kernel
def _compute_totals(
    leg_times: Array,
    transfer_time: float,
    demand: Array,
    stops: Array,
    pattern_lengths: Array,
    two_way_count: int,
    route_lengths: Array,
    parameters: CostParameters,
) -> tuple[tuple[float, float, int], float, int, Array, Array]:
    """Compute trip times by allowing one more ride per round until none improves.

    Args:
        two_way_count: The number of leading patterns that run both ways.
        route_lengths: The lengths that the limits apply to.

    Returns:
        The result of `sum_trip_times` [ticks], the two-way routes' total time [ticks], the stops out of bounds,
        the demand whose fastest trip has at most 0, 1 and 2 transfers, and the trip times.
    """
    route_ticks, stops_out_of_bounds, offset = 0.0, 0, 0
    for length in pattern_lengths[:two_way_count]:
        route_ticks += compute_route_time(leg_times, stops[offset : offset + length])
        offset += length
    for length in route_lengths:
        stops_out_of_bounds += count_stops_out_of_bounds(parameters, length)
    rounds = [allocate_trip_times(leg_times) for _ in range(5)]
    previous, current, ride_count = rounds[3], rounds[0], 0
    while (
        _add_ride_round(previous, current, leg_times, transfer_time, stops, pattern_lengths, two_way_count)
        or ride_count < 2
    ):
        ride_count += 1
        previous, current = current, rounds[ride_count if ride_count < 3 else 3 + ride_count % 2]
    demand_by_transfers = np.empty(3)
    for transfer_count in range(3):
        demand_by_transfers[transfer_count] = _sum_optimal_demand(rounds[transfer_count], current, demand)
    return (
        sum_trip_times(current, demand, transfer_time),
        route_ticks,
        stops_out_of_bounds,
        demand_by_transfers,
        current,
    )


@inline_function
def _add_ride_round(
    previous: Array,
    current: Array,
    leg_times: Array,
    transfer_time: float,
    stops: Array,
    pattern_lengths: Array,
    two_way_count: int,
) -> bool:
    """Fill `current` with the times of `previous` given one more initial ride, and return whether any improved."""
    copy_trip_times(previous, current)
    offset = 0
    for pattern, length in enumerate(pattern_lengths):
        last_direction = 1 if pattern < two_way_count else -1
        for direction in range(-1, last_direction + 1 if length else -1, 2):  # Sweep against the direction of travel.
            for column in range(0, previous.shape[1], get_lane_count(previous)):
                index = offset if direction > 0 else offset + length - 1
                next_stop = stops[index]
                onboard_times = load_vector(previous, next_stop, column)
                for _ in range(length - 1):
                    index += direction
                    stop = stops[np.uintp(index)]
                    onboard_times = relax_vector(
                        load_vector(previous, stop, column), leg_times[stop, next_stop], onboard_times
                    )
                    store_vector(
                        current,
                        stop,
                        column,
                        relax_vector(load_vector(current, stop, column), transfer_time, onboard_times),
                    )
                    next_stop = stop
        offset += length
    has_improved = False
    for i in range(len(previous)):
        for j in range(previous.shape[1]):
            has_improved |= current[i, j] < previous[i, j]
    return has_improved


@reduction_kernel
def _sum_optimal_demand(limited_times: Array, trip_times: Array, demand: Array) -> float:
    """Return the demand whose time in `limited_times` is already optimal."""
    total = 0.0
    for i in range(len(demand)):
        for j in range(len(demand)):
            is_optimal = (limited_times[i, j] <= trip_times[i, j] * _TIE_FACTOR) & (
                trip_times[i, j] != get_unreachable_time(trip_times)
            )
            total += demand[i, j] if is_optimal else 0.0
    return total
