"""Enumerate the legal actions of partial networks, with their features.

A route starts as one terminal stop. It grows at either end by a shortest street path that shares no stop with it.
It may reach a non-terminal only while a path to a terminal remains, so every finished route ends at terminals.
"""

from typing import Any, NamedTuple

import numpy as np

from simyard.runtime.jit.decorators import inline_function, kernel
from simyard.transit.definitions import Array
from simyard.transit.learning.environment.action_features import (
    ACTION_FEATURES_DTYPE,
    EPSILON,
    MARK_DTYPE,
    PATH_DTYPE,
    TRANSFER_TIME,
    ZERO,
    accumulate_ride,
    find_greedy_extension,
    normalize_against_best,
    softsign,
    write_network_features,
    write_path_features,
    write_stop_features,
)
from simyard.transit.learning.environment.graph_features import CityBatch

APPEND, PREPEND, HALT = 0, 1, 2

MOVE_DTYPE = np.dtype([("kind", "i4"), ("stop", "i4"), ("node", "i8")])
"""What an action does. `node` is the index of its stop in the batch's graph."""


class PartialNetworks(NamedTuple):
    """A batch of networks under construction. Every array is indexed by network first."""

    state: Array
    stops: Array
    routes: Array
    """The finished routes, then the current one. Shape (network_count, n_routes, max_stops)."""
    route_lengths: Array
    trip_times: Array
    costs: Array
    """The cost of the first 0, 1, 2, ... routes. Shape (network_count, n_routes + 1)."""


class ActionSet(NamedTuple):
    """The legal actions of all networks in a batch, one per row."""

    features: Array
    moves: Array
    offsets: Array
    """Network i owns the rows offsets[i] to offsets[i + 1]. Its halt action, if legal, is the last of them."""


@kernel
def list_actions(city_batch: CityBatch, networks: PartialNetworks, actions: ActionSet, force_linking: bool) -> int:
    """Fill `actions` for every unfinished network, and return the number of rows."""
    max_stop_count = city_batch.stops.shape[1]
    paths, marks = np.zeros(max_stop_count, PATH_DTYPE), np.zeros(max_stop_count, MARK_DTYPE)
    features, moves = actions.features, actions.moves
    row_count, no_stamp = int(0), int(-1)  # noqa: RUF046, UP018 - A literal type would recompile each callee.
    shared_features = np.zeros(2, ACTION_FEATURES_DTYPE)  # The features that a network's actions share, and a zero row.
    for index in range(len(networks.state)):
        network = networks.state[index]
        actions.offsets[index] = first_row = row_count
        city = city_batch.cities[network.city]
        if network.route_count == city.n_routes:
            continue
        route = networks.routes[index, network.route_count, : networks.route_lengths[index, network.route_count]]
        static_stops = city_batch.stops[network.city]
        stops = networks.stops[index]
        trees = city_batch.trees[network.city]
        # The values up to the next network's stamp identify paths.
        route_stamp = (index + 1) * (2 * max_stop_count + 1)
        shared_features[0] = shared_features[1]
        component_hits = write_network_features(shared_features[0], city, network, stops, route, marks, route_stamp)

        if not len(route):
            for stop in range(city.stop_count):
                if static_stops[stop].can_start:
                    features[row_count] = shared_features[0]
                    write_stop_features(
                        features[row_count], city, static_stops, stops, trees, stop, marks, no_stamp, no_stamp
                    )
                    moves[row_count].kind, moves[row_count].stop = APPEND, stop
                    row_count += 1
        else:
            # A non-terminal end must be extended first.
            back_is_open, front_is_open = not static_stops[route[-1]].terminal, not static_stops[route[0]].terminal
            for kind in range(min(len(route), 2)):
                if back_is_open != front_is_open and back_is_open != (kind == APPEND):
                    continue
                row_count = _list_extensions(
                    city_batch,
                    networks,
                    index,
                    route,
                    kind,
                    component_hits,
                    shared_features,
                    paths,
                    marks,
                    route_stamp,
                    features,
                    moves,
                    row_count,
                )
        has_connecting_action = False
        if force_linking:
            row_count, has_connecting_action = _filter_connecting_actions(features, moves, first_row, row_count)
        normalize_against_best(features, first_row, row_count)
        if len(route):
            can_halt = (
                len(route) >= city.min_stops and static_stops[route[0]].terminal and static_stops[route[-1]].terminal
            )
            if row_count == first_row or (can_halt and not has_connecting_action):
                features[row_count] = shared_features[0]
                features[row_count].is_halt, moves[row_count].kind, moves[row_count].stop = 1, HALT, route[-1]
                row_count += 1
        log_action_count = np.log(row_count - first_row)
        for row in range(first_row, row_count):
            features[row].log_action_count, moves[row].node = log_action_count, city.node_offset + moves[row].stop
    actions.offsets[len(networks.state)] = row_count
    return row_count


@inline_function
def _list_extensions(
    city_batch: CityBatch,
    networks: PartialNetworks,
    index: int,
    route: Array,
    kind: int,
    component_hits: int,
    shared_features: Array,
    paths: Array,
    marks: Array,
    route_stamp: int,
    features: Array,
    moves: Array,
    row_count: int,
) -> int:
    """Append the extensions at one end of a route to the action rows, and return the new row count.

    Each path is a shorter path plus one stop, so its sums are computed incrementally.
    """
    network, stops, trip_times = networks.state[index], networks.stops[index], networks.trip_times[index]
    city = city_batch.cities[network.city]
    static_stops = city_batch.stops[network.city]
    trees = city_batch.trees[network.city]
    leg_times = city_batch.leg_times[network.city]
    shortest_times = city_batch.shortest_times[network.city]
    relative_demand = city_batch.relative_demand[network.city]
    end = far_end = route[-1] if kind == APPEND else route[0]
    route_minutes, transfer_time = ZERO, np.float32(city.transfer_minutes)
    for step in range(len(route)):
        stop = route[len(route) - 1 - step if kind == APPEND else step]
        route_minutes += leg_times[far_end, stop]
        marks[stop].minutes_from_end, far_end = route_minutes, stop
    root, max_links = paths[end], city.max_stops - len(route)
    root.minutes = root.short_saving = root.long_saving = root.flow = 0
    root.detour = root.total_demand = root.excess_minutes = root.relative_delay = 0
    root.spanning, root.component_hits, root.is_open = 0, component_hits, True

    for rank in range(1, city.stop_count):
        edge = trees[end, rank]
        if edge.hops > max_links:
            break
        stop, path = edge.stop, paths[edge.stop]
        if marks[stop].visit_stamp == route_stamp or not paths[edge.parent].is_open:
            path.is_open = False
            continue
        paths[stop] = paths[edge.parent]
        path.parent, path.minutes = edge.parent, path.minutes + edge.minutes
        path_stamp = route_stamp + kind * city.stop_count + rank
        for other in route:
            ride_minutes = path.minutes + marks[other].minutes_from_end
            accumulate_ride(
                path,
                ride_minutes,
                shortest_times[stop, other],
                trip_times[stop, other] - transfer_time,
                relative_demand[stop, other],
            )
        other = path.parent
        while other != end:
            ride_minutes = path.minutes - paths[other].minutes
            accumulate_ride(
                path,
                ride_minutes,
                shortest_times[stop, other],
                trip_times[stop, other] - transfer_time,
                relative_demand[stop, other],
            )
            marks[other].visit_stamp = path_stamp
            if marks[stops[other].component].component_stamp != route_stamp:
                marks[stops[other].component].component_stamp = path_stamp
            other = paths[other].parent
        component_stamp = marks[stops[stop].component].component_stamp
        joins_component = (
            stops[stop].is_disconnected and component_stamp != route_stamp and component_stamp != path_stamp
        )
        path.component_hits += joins_component
        path.excess_minutes += edge.minutes - joins_component * static_stops[stop].nearest_minutes
        path.spanning += joins_component and edge.spanning
        path.relative_delay += stops[stop].relative_delay
        path.flow += edge.flow * max(
            min(trip_times[stop, edge.parent] - transfer_time - edge.minutes, TRANSFER_TIME), ZERO
        )

        if static_stops[stop].terminal or _can_reach_terminal(
            city, static_stops, trees, stop, max_links - edge.hops, marks, route_stamp, path_stamp
        ):
            features[row_count] = shared_features[0]
            row, moves[row_count].kind, moves[row_count].stop = features[row_count], kind, stop
            write_stop_features(row, city, static_stops, stops, trees, stop, marks, route_stamp, path_stamp)
            write_path_features(row, city, network, path, len(route), edge.hops, component_hits)
            row.directness = min(shortest_times[stop, far_end] / (route_minutes + path.minutes + EPSILON), 1)
            missing_stops = max(city.min_stops - len(route) - edge.hops, 0)
            forward_count, forward_minutes = find_greedy_extension(
                city, trees, stop, missing_stops, marks, route_stamp, path_stamp
            )
            backward_count, backward_minutes = find_greedy_extension(
                city, trees, far_end, missing_stops - forward_count, marks, route_stamp, path_stamp
            )
            row.is_dead_end = forward_count + backward_count < missing_stops
            row.needs_other_end = forward_count < missing_stops
            minutes_per_stop = (path.minutes + forward_minutes + backward_minutes) / (
                edge.hops + forward_count + backward_count
            )
            row.final_minutes_per_stop = softsign(minutes_per_stop / city.typical_link_minutes)
            row_count += 1
    return row_count


@inline_function
def _can_reach_terminal(
    city: Any,
    static_stops: Array,
    trees: Array,
    stop: int,
    max_links: int,
    marks: Array,
    route_stamp: int,
    path_stamp: int,
) -> bool:
    """Return whether a terminal is within `max_links` links of `stop` over unvisited stops (breadth-first search)."""
    marks[stop].queue_stamp, marks[stop].queue_depth = path_stamp, 0
    queue_head = queue_tail = int(stop)
    while marks[queue_head].queue_depth < max_links:
        for rank in range(1, city.stop_count):
            edge = trees[queue_head, rank]
            if edge.hops > 1:
                break
            mark = marks[edge.stop]
            if mark.queue_stamp != path_stamp and mark.visit_stamp != route_stamp and mark.visit_stamp != path_stamp:
                if static_stops[edge.stop].terminal:
                    return True
                mark.queue_stamp, mark.queue_depth = path_stamp, marks[queue_head].queue_depth + 1
                marks[queue_tail].next_in_queue = edge.stop
                queue_tail = edge.stop
        if queue_head == queue_tail:
            break
        queue_head = marks[queue_head].next_in_queue
    return False


@inline_function
def _filter_connecting_actions(features: Array, moves: Array, first_row: int, row_count: int) -> tuple[int, bool]:
    """Drop the actions that connect nothing new, unless all do. Return the new end row and whether any connects."""
    end_row = first_row
    for row in range(first_row, row_count):
        if features[row].connecting_exit_count > 0 if features[row].is_first else features[row].joined_count > 0:
            features[end_row], moves[end_row] = features[row], moves[row]
            end_row += 1
    return (end_row, True) if end_row > first_row else (row_count, False)
