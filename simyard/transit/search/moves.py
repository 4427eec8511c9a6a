"""Random route proposals. Each follows streets, repeats no stop and has at most `max_stops` stops."""

from typing import NamedTuple

import numpy as np

from simyard.transit.city import City, Limits
from simyard.transit.definitions import Array, Routes
from simyard.transit.kernels.decorators import inline_unmanaged_helper, unmanaged_helper
from simyard.transit.kernels.random_numbers import draw_integer, draw_uniform
from simyard.transit.routes import DirectedRoute, RouteRules

_TRUNCATE_PROBABILITY = 0.15
_REVERSE_PROBABILITY = 0.3
_SAME_LENGTH_PROBABILITY = 0.8
_MAX_DETOUR_STOPS = 6


class RouteConstraints(NamedTuple):
    """The street graph and the route limits, as kernels use them."""

    neighbors: Array
    """Each row holds a stop's degree, followed by its neighbors."""
    terminal: Array
    """The stops at which both ends of a route must be."""
    can_start: Array
    """The stops at which at least one end must be."""
    min_stops: int
    max_stops: int
    allow_duplicates: bool
    fixed_routes: Array
    """Padded rows of the fixed routes that a proposal could duplicate."""
    fixed_route_lengths: Array


def build_route_constraints(city: City, limits: Limits, rules: RouteRules) -> RouteConstraints:
    degrees = city.adjacency.sum(axis=1)
    neighbors = np.argsort(~city.adjacency, axis=1, kind="stable")[:, : degrees.max()]
    table = np.ascontiguousarray(np.column_stack([degrees, neighbors]), np.uint16)
    can_start, terminal = (mask.astype(np.uint8) for mask in rules.get_end_masks(city))
    max_stops = min(limits.max_stops, len(city))
    fixed = [route for route in rules.fixed_routes if not isinstance(route, DirectedRoute) and len(route) <= max_stops]
    return RouteConstraints(
        table, terminal, can_start, limits.min_stops, max_stops, rules.allow_duplicates, *pad_routes(fixed, max_stops)
    )


def pad_routes(routes: Routes, max_stops: int) -> tuple[Array, Array]:
    """Return routes as rows of `max_stops` columns, and their lengths. Longer routes are truncated."""
    rows = np.zeros((len(routes), max_stops), np.uint16)
    route_lengths = np.array([min(len(route), max_stops) for route in routes], np.intp)
    for row, route, length in zip(rows, routes, route_lengths, strict=True):
        row[:length] = route[:length]
    return rows, route_lengths


def allocate_candidate_buffer(constraints: RouteConstraints) -> Array:
    """Allocate room for a route, a detour, and growth at both ends."""
    return np.empty(5 * constraints.max_stops + _MAX_DETOUR_STOPS, np.uint16)


@inline_unmanaged_helper
def count_route_violations(constraints: RouteConstraints, route: Array) -> int:
    """Return the stops that a route has below `min_stops`, plus the number of rules that its ends break."""
    terminal_ends: int = np.intp(constraints.terminal[route[0]]) + np.intp(constraints.terminal[route[-1]])  # type: ignore[assignment]
    lacks_start = not (constraints.can_start[route[0]] | constraints.can_start[route[-1]])
    return max(constraints.min_stops - len(route), 0) + 2 - terminal_ends + lacks_start


@inline_unmanaged_helper
def is_same_route(first: Array, second: Array) -> bool:
    """Return whether two routes have the same stops, in either direction."""
    matches_forward = matches_backward = len(first) == len(second)
    for position in range(len(first)):
        if not (matches_forward | matches_backward):
            break
        matches_forward &= first[position] == second[position]
        matches_backward &= first[position] == second[len(first) - 1 - position]
    return matches_forward | matches_backward


@unmanaged_helper
def count_duplicates(
    constraints: RouteConstraints, route: Array, routes: Array, route_lengths: Array, skipped_index: int
) -> int:
    """Return how many of the fixed routes, and of `routes` except `skipped_index`, equal `route`."""
    count = 0
    for index in range(len(routes)):
        count += index != skipped_index and is_same_route(route, routes[index, : route_lengths[index]])
    for index, length in enumerate(constraints.fixed_route_lengths):
        count += is_same_route(route, constraints.fixed_routes[index, :length])
    return count


@inline_unmanaged_helper
def index_route_positions(route: Array, route_positions: Array) -> None:
    """Set `route_positions` to the index of each stop on `route`, or -1."""
    for stop in range(len(route_positions)):
        route_positions[stop] = -1
    for position in range(len(route)):
        route_positions[route[position]] = position


@inline_unmanaged_helper
def copy_array(source: Array, target: Array) -> None:
    for index in range(len(source)):
        target[index] = source[index]


@unmanaged_helper
def propose_route(
    constraints: RouteConstraints,
    route: Array,
    route_positions: Array,
    buffer: Array,
    is_visited: Array,
    rng_state: Array,
) -> tuple[int, int]:
    """Write a modified route to `buffer`, and return its start and end indices.

    A prefix of the route, from either end, is kept. Then either the ends are regrown, or a random walk runs until
    it meets the route again and follows it forward or backward. This covers shortcuts, detours and reversals.

    Args:
        route_positions: The index of each stop on the route, or -1.
        is_visited: Scratch space that is all 0 before and after.
    """
    length, direction = len(route), 2 * draw_integer(rng_state, 2) - 1
    start = 2 * constraints.max_stops
    is_truncating = draw_uniform(rng_state) < _TRUNCATE_PROBABILITY
    prefix_length = length - draw_integer(
        rng_state, min(length, 4) if is_truncating and draw_integer(rng_state, 4) else length
    )
    end = _append_segment(
        buffer, is_visited, start, route, 0 if direction > 0 else length - 1, direction, prefix_length
    )
    detour_length = _MAX_DETOUR_STOPS if is_truncating else 0
    while detour_length < _MAX_DETOUR_STOPS:
        stop = _draw_unvisited_neighbor(constraints.neighbors, is_visited, buffer[end - 1], rng_state)
        if stop < 0:
            break
        if route_positions[stop] < 0:
            buffer[end], is_visited[stop] = stop, 1
            end, detour_length = end + 1, detour_length + 1
        else:
            is_forward = draw_uniform(rng_state) > _REVERSE_PROBABILITY
            end = _append_segment(
                buffer, is_visited, end, route, route_positions[stop], direction if is_forward else -direction, length
            )
            if is_forward:
                break
    if draw_uniform(rng_state) > _SAME_LENGTH_PROBABILITY:
        length = (end - start, end - start, length - 1, length + 1, constraints.max_stops)[draw_integer(rng_state, 5)]
    return _adjust_length(
        constraints,
        buffer,
        is_visited,
        start,
        end,
        min(max(length, constraints.min_stops), constraints.max_stops),
        rng_state,
    )


@unmanaged_helper
def propose_tail_exchange(
    constraints: RouteConstraints, first: Array, second: Array, buffer: Array, is_visited: Array, rng_state: Array
) -> tuple[int, int]:
    """Cut two routes at a random shared stop and swap their tails, which keeps the same streets served.

    Returns:
        The end index of each new route in `buffer`, where they are concatenated, or zeros if they are invalid.
    """
    shared_count = first_position = second_position = 0
    for i in range(len(first)):
        for j in range(len(second)):
            if first[i] == second[j]:
                shared_count += 1
                if draw_integer(rng_state, shared_count) == 0:
                    first_position, second_position = i, j
    direction, start, end = 2 * draw_integer(rng_state, 2) - 1, 0, 0
    for half in range(2 if shared_count else 0):
        start, sign = end, 1 - 2 * half
        head_length = len(first) - first_position if half else first_position + 1
        end = _append_segment(buffer, is_visited, start, first, len(first) - 1 if half else 0, sign, head_length)
        end = _append_segment(
            buffer, is_visited, end, second, second_position + direction * sign, direction * sign, len(second)
        )
        for index in range(start, end):
            is_visited[buffer[index]] = 0
        if end - start > constraints.max_stops or count_route_violations(constraints, buffer[start:end]):
            return 0, 0
    return (start, end) if end == len(first) + len(second) else (0, 0)


@inline_unmanaged_helper
def _append_segment(
    buffer: Array, is_visited: Array, end: int, route: Array, position: int, direction: int, max_count: int
) -> int:
    """Append stops of `route` from `position` up to its end or a visited stop, and return the buffer's new end."""
    for _ in range(min(max_count, len(route) - position if direction > 0 else position + 1)):
        stop = route[np.uintp(position)]
        if is_visited[stop]:
            break
        buffer[np.uintp(end)], is_visited[stop] = stop, 1
        end, position = end + 1, position + direction
    return end


@inline_unmanaged_helper
def _draw_unvisited_neighbor(neighbors: Array, is_visited: Array, stop: int, rng_state: Array) -> int:
    """Return a random unvisited neighbor of `stop`, or -1."""
    unvisited_count = 0
    for index in range(1, neighbors[stop, 0] + 1):
        unvisited_count += 1 - is_visited[neighbors[stop, np.uintp(index)]]
    skip_count, selected = draw_integer(rng_state, unvisited_count), -1
    for index in range(1, neighbors[stop, 0] + 1):
        neighbor = neighbors[stop, np.uintp(index)]
        selected = neighbor if (skip_count == 0) & (is_visited[neighbor] == 0) else selected
        skip_count -= 1 - is_visited[neighbor]
    return selected


@inline_unmanaged_helper
def _adjust_length(
    constraints: RouteConstraints, buffer: Array, is_visited: Array, start: int, end: int, length: int, rng_state: Array
) -> tuple[int, int]:
    """Trim or grow the candidate toward `length` stops, then move its ends to terminals where possible."""
    terminal, tail_probability, dead_end_count = constraints.terminal, draw_integer(rng_state, 3) / 2, 0
    while end - start > length:
        at_tail = int(draw_uniform(rng_state) < tail_probability)
        is_visited[buffer[end - 1 if at_tail else start]] = 0
        start, end = start + 1 - at_tail, end - at_tail
    while end - start < constraints.max_stops and dead_end_count < 2:
        if end - start < length:
            at_tail = int(draw_uniform(rng_state) < tail_probability)
        elif terminal[buffer[start]] & terminal[buffer[end - 1]] or draw_integer(rng_state, 4) == 0:
            break
        else:
            at_tail = 1 - terminal[buffer[end - 1]]
        stop = _draw_unvisited_neighbor(
            constraints.neighbors, is_visited, buffer[end - 1 if at_tail else start], rng_state
        )
        if stop < 0:
            dead_end_count, tail_probability = dead_end_count + 1, 1.0 - at_tail
        else:
            buffer[end if at_tail else start - 1], is_visited[stop] = stop, 1
            start, end = start - 1 + at_tail, end + at_tail
    for index in range(start, end):
        is_visited[buffer[np.uintp(index)]] = 0
    while not terminal[buffer[start]] and end - start > constraints.min_stops:
        start += 1
    while not terminal[buffer[end - 1]] and end - start > constraints.min_stops:
        end -= 1
    return start, end
