"""The policy's features for one action. Each is a ratio or passes through softsign, so none grows with the city."""

from typing import Any

import numpy as np

from simyard.runtime.jit.decorators import inline_function
from simyard.transit.definitions import TRANSFER_MINUTES, Array

ACTION_FEATURES = (
    # The network and the current route. A component is a set of stops that the finished routes connect.
    "alpha",
    "progress",
    "inverse_routes_left",
    "is_disconnected",
    "component_count",
    "components_per_route",
    "components_per_spare_stop",
    "components_per_required_stop",
    "length_fraction",
    "shortfall",
    "transfer_time",
    "coverage",
    "on_network",
    "log_action_count",
    "is_first",
    "is_halt",
    # The stop that the action leads to.
    "terminal",
    "greedy_path_minutes",
    "relative_delay",
    "serving_route_count",
    "is_unserved",
    "exit_count",
    "connecting_exit_count",
    "exit_minutes",
    "connecting_exit_minutes",
    # The path to that stop.
    "added_count",
    "capacity_fraction",
    "meets_min_stops",
    "excess_stops",
    "minutes",
    "minutes_per_stop",
    "directness",
    "joined_count",
    "joined_fraction",
    "connects_all",
    "excess_minutes",
    "spanning_fraction",
    "path_delay",
    "detour",
    "saving_per_pair",
    "cost_saved",
    # A greedy extension from the route's ends to `min_stops` stops.
    "is_dead_end",
    "needs_other_end",
    "final_minutes_per_stop",
    # The path relative to the best among the other actions.
    "minutes_per_stop_gap",
    "final_minutes_per_stop_gap",
    "relative_joined_count",
    "relative_short_saving",
    "relative_long_saving",
    "relative_long_saving_rate",
    "relative_flow",
    "relative_flow_rate",
    "relative_short_saving_rate",
)
ACTION_FEATURES_DTYPE = np.dtype([(name, "f4") for name in ACTION_FEATURES])

PATH_DTYPE = np.dtype(
    [
        (name, "f4")
        for name in (
            "minutes",
            "short_saving",
            "long_saving",
            "flow",
            "detour",
            "total_demand",
            "excess_minutes",
            "relative_delay",
            "spanning",
        )
    ]
    + [(name, "i4") for name in ("parent", "component_hits")]
    + [("is_open", "?")],
    align=True,
)
"""Cumulative sums along a path from the route's end.

`short_saving` and `long_saving` are the trip minutes that the path's direct rides save, if other routes would
otherwise serve each pair with a delay of at most one transfer penalty, or four.
"""
MARK_DTYPE = np.dtype(
    [
        (name, "i8")
        for name in (
            "visit_stamp",
            "component_stamp",
            "queue_stamp",
            "next_in_queue",
            "queue_depth",
            "walk_stamp",
            "walk_parent",
        )
    ]
    + [(name, "f4") for name in ("minutes_from_end", "walk_minutes")]
)
"""Per-stop scratch space. Entries carry the stamp of a route or a path, so they never need clearing."""

# The scales of the features. They do not change with a city's transfer penalty.
TRANSFER_TIME = np.float32(TRANSFER_MINUTES)
MAX_DELAY = np.float32(4 * TRANSFER_MINUTES)
ZERO, EPSILON = np.float32(0), np.float32(1e-6)


@inline_function
def softsign(value: float) -> float:
    """Map a value to (-1, 1), nearly linearly around 0, so that features stay within the range seen in training."""
    return value / (1 + abs(value))


@inline_function
def write_network_features(
    row: Any, city: Any, network: Any, stops: Array, route: Array, marks: Array, route_stamp: int
) -> int:
    """Write the features that all of a network's actions share, and stamp the route's stops and components.

    Returns:
        The number of disconnected components that the route touches.
    """
    component_hits = 0
    for stop in route:
        stop_state = stops[stop]
        component_hits += stop_state.is_disconnected and marks[stop_state.component].component_stamp != route_stamp
        marks[stop].visit_stamp = marks[stop_state.component].component_stamp = route_stamp
        row.on_network = max(row.on_network, stop_state.serving_route_count > 0)
    remaining_routes = city.n_routes - network.route_count - 1
    components_to_join = max(network.component_count - max(component_hits, 1), 0)
    shortfall = max(city.min_stops - len(route), 0)
    row.alpha = network.alpha
    row.progress = network.route_count / city.n_routes
    row.inverse_routes_left = 1 / (remaining_routes + 1)
    row.is_disconnected, row.component_count = components_to_join > 0, components_to_join / city.stop_count
    row.components_per_route = softsign(components_to_join / (remaining_routes + 1))
    row.components_per_spare_stop = softsign(
        3 * components_to_join / (remaining_routes * (city.max_stops - 1) + city.max_stops - len(route) + 0.5)
    )
    row.components_per_required_stop = softsign(
        components_to_join / (remaining_routes * (city.min_stops - 1) + shortfall + 0.5)
    )
    row.length_fraction = len(route) / city.max_stops
    row.shortfall = softsign(shortfall / 2)
    row.is_first = len(route) == 0
    row.transfer_time = softsign(city.transfer_minutes / city.typical_link_minutes)
    row.coverage = softsign(city.n_routes * (city.max_stops / city.stop_count) ** 2)
    return component_hits


@inline_function
def write_stop_features(
    row: Any,
    city: Any,
    static_stops: Array,
    stops: Array,
    trees: Array,
    stop: int,
    marks: Array,
    route_stamp: int,
    path_stamp: int,
) -> None:
    """Write the features of the stop that an action leads to."""
    stop_state = stops[stop]
    row.terminal = static_stops[stop].terminal
    row.greedy_path_minutes = softsign(2 * static_stops[stop].greedy_path_minutes)
    row.relative_delay = stop_state.relative_delay
    row.serving_route_count = softsign(stop_state.serving_route_count / 2)
    row.is_unserved = stop_state.is_disconnected and not stop_state.serving_route_count
    exit_count = connecting_exit_count = 0
    nearest = nearest_connecting = np.float32(1e9)
    for rank in range(1, city.stop_count):
        edge = trees[stop, rank]
        if edge.hops > 1:
            break
        neighbor_state, visit_stamp = stops[edge.stop], marks[edge.stop].visit_stamp
        if visit_stamp != route_stamp and visit_stamp != path_stamp:
            exit_count, nearest = exit_count + 1, min(nearest, edge.minutes)
            component_stamp = marks[neighbor_state.component].component_stamp
            if (
                neighbor_state.is_disconnected
                and neighbor_state.component != stop_state.component
                and component_stamp != route_stamp
                and component_stamp != path_stamp
            ):
                connecting_exit_count = connecting_exit_count + 1
                nearest_connecting = min(nearest_connecting, edge.minutes)
    row.exit_count, row.connecting_exit_count = softsign(exit_count), softsign(connecting_exit_count)
    row.exit_minutes = softsign(nearest / city.typical_link_minutes)
    row.connecting_exit_minutes = softsign(nearest_connecting / city.typical_link_minutes)


@inline_function
def write_path_features(
    row: Any, city: Any, network: Any, path: Any, length: int, added_count: int, component_hits: int
) -> None:
    """Write the features of a path that adds `added_count` stops to a route of `length` stops."""
    typical_minutes, joined_count = city.typical_link_minutes, max(path.component_hits, 1) - max(component_hits, 1)
    row.added_count, row.capacity_fraction = softsign(added_count / 3), added_count / (city.max_stops - length)
    row.meets_min_stops = length + added_count >= city.min_stops
    row.excess_stops = softsign(max(length + added_count - max(city.min_stops, length), 0) / 2)
    row.minutes = softsign(path.minutes / (3 * typical_minutes))
    row.minutes_per_stop = softsign(path.minutes / (added_count * typical_minutes))
    row.joined_count, row.joined_fraction = softsign(joined_count / 2), joined_count / added_count
    row.connects_all = joined_count > 0 and path.component_hits == network.component_count
    row.excess_minutes = softsign(path.excess_minutes / typical_minutes)
    row.spanning_fraction = path.spanning / added_count
    row.path_delay = path.relative_delay / added_count
    row.detour = softsign(path.detour / (TRANSFER_MINUTES * (path.total_demand + EPSILON)))
    row.saving_per_pair = softsign(
        path.long_saving / (TRANSFER_MINUTES * added_count * (length + (added_count - 1) / 2))
    )
    cost_reduction = (
        network.alpha * path.long_saving * city.n_routes / (city.stop_count * (city.stop_count - 1))
        - (1 - network.alpha) * path.minutes
    )
    row.cost_saved = softsign(10 * cost_reduction / city.diameter_minutes)
    # These stay unnormalized until `normalize_against_best`.
    row.relative_joined_count = joined_count
    row.relative_short_saving = path.short_saving
    row.relative_long_saving = path.long_saving
    row.relative_flow = path.flow
    row.relative_short_saving_rate = path.short_saving / added_count
    row.relative_long_saving_rate = path.long_saving / added_count
    row.relative_flow_rate = path.flow / added_count


@inline_function
def find_greedy_extension(
    city: Any, trees: Array, start: int, target_count: int, marks: Array, route_stamp: int, path_stamp: int
) -> tuple[int, float]:
    """Search depth first, nearest neighbor first, for `target_count` unvisited stops.

    Returns:
        The number of stops and the time [min] of the longest path found.
    """
    stop, depth, max_depth, minutes = int(start), 0, 0, 0.0
    marks[stop].walk_stamp, marks[stop].walk_minutes = path_stamp, 0
    while depth < target_count:
        nearest, min_minutes = -1, np.float32(np.inf)
        for rank in range(1, city.stop_count):
            edge = trees[stop, rank]
            if edge.hops > 1:
                break
            mark = marks[edge.stop]
            if (
                (edge.minutes < min_minutes)
                & (mark.visit_stamp != route_stamp)
                & (mark.visit_stamp != path_stamp)
                & (mark.walk_stamp != path_stamp)
            ):
                nearest, min_minutes = edge.stop, edge.minutes
        if nearest >= 0:
            mark = marks[nearest]
            mark.walk_stamp = path_stamp
            mark.walk_parent = stop
            mark.walk_minutes = marks[stop].walk_minutes + min_minutes
            stop, depth = nearest, depth + 1
            if depth > max_depth:
                max_depth, minutes = depth, mark.walk_minutes
        elif depth:
            stop, depth = marks[stop].walk_parent, depth - 1
        else:
            break
    return max_depth, minutes


@inline_function
def accumulate_ride(
    path: Any, ride_minutes: float, shortest_time: float, trip_time: np.float32, relative_demand: float
) -> None:
    """Add one stop pair's direct ride to the path's sums."""
    delay, detour = trip_time - shortest_time, ride_minutes - shortest_time
    path.short_saving += relative_demand * max(min(delay, TRANSFER_TIME) - detour, ZERO)
    path.long_saving += relative_demand * max(min(delay, MAX_DELAY) - detour, ZERO)
    path.detour += relative_demand * detour
    path.total_demand += relative_demand


@inline_function
def normalize_against_best(features: Array, start: int, end: int) -> None:
    """Normalize the relative features of rows `start` to `end` by the best value among them."""
    joined_count = short_saving = long_saving = flow = np.float32(1e-2)
    short_saving_rate = long_saving_rate = flow_rate = np.float32(1e-2)
    minutes_per_stop = final_minutes_per_stop = np.float32(1)
    for index in range(start, end):
        row = features[index]
        minutes_per_stop = min(minutes_per_stop, row.minutes_per_stop)
        joined_count = max(joined_count, row.relative_joined_count)
        flow = max(flow, row.relative_flow)
        short_saving = max(short_saving, row.relative_short_saving)
        short_saving_rate = max(short_saving_rate, row.relative_short_saving_rate)
        long_saving = max(long_saving, row.relative_long_saving)
        long_saving_rate = max(long_saving_rate, row.relative_long_saving_rate)
        flow_rate = max(flow_rate, row.relative_flow_rate)
        final_minutes_per_stop = min(final_minutes_per_stop, row.final_minutes_per_stop)
    for index in range(start, end):
        row = features[index]
        row.minutes_per_stop_gap = softsign(10 * (row.minutes_per_stop - minutes_per_stop))
        row.final_minutes_per_stop_gap = softsign(10 * (row.final_minutes_per_stop - final_minutes_per_stop))
        row.relative_joined_count /= joined_count
        row.relative_short_saving /= short_saving
        row.relative_long_saving /= long_saving
        row.relative_flow /= flow
        row.relative_short_saving_rate /= short_saving_rate
        row.relative_long_saving_rate /= long_saving_rate
        row.relative_flow_rate /= flow_rate
