"""Check the feasibility of a network, and reject limits that no network can satisfy."""

from collections import Counter
from collections.abc import Hashable, Iterator
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from simyard.errors import InputError
from simyard.transit.city import City, Limits, search_depth_first
from simyard.transit.config import ServiceConfig
from simyard.transit.definitions import Array
from simyard.transit.routes import (
    NO_RULES,
    DirectedRoute,
    Network,
    Route,
    RouteRules,
    compute_reachability,
    count_stops,
    get_patterns,
    get_route_key,
    label_components,
)

ViolationKind = Literal[
    "route_count",
    "too_short",
    "too_long",
    "no_link",
    "repeated_stop",
    "not_terminal",
    "not_hub",
    "duplicate_route",
    "missing_fixed_route",
    "disconnected",
    "overloaded",
]


class Violation(NamedTuple):
    """One violated constraint."""

    kind: ViolationKind
    message: str
    """A description that numbers routes from 1, and names stops by their ids."""


def violations(city: City, routes: Network, limits: Limits, rules: RouteRules = NO_RULES) -> list[Violation]:
    """Return every constraint that a network violates. The list is empty if it is feasible."""
    results, is_fixed, end_masks = [], rules.mark_fixed(routes), rules.get_end_masks(city)
    if len(routes) != limits.n_routes:
        results.append(Violation("route_count", f"there are {len(routes)} routes, not {limits.n_routes}"))
    if missing_count := len(rules.fixed_routes) - sum(is_fixed):
        results.append(Violation("missing_fixed_route", f"the network lacks {missing_count} of the fixed routes"))
    first_numbers: dict[Hashable, int] = {}
    for number, route in enumerate(routes, 1):
        found = list(_find_missing_links(city, route))
        first_number = first_numbers.setdefault(get_route_key(route), number)
        if not is_fixed[number - 1]:
            found = [
                *_find_length_violations(route, limits),
                *found,
                *_find_stop_violations(city, route, rules, end_masks),
            ]
            if first_number != number and not rules.allow_duplicates:
                found.append(("duplicate_route", f"is the same as route {first_number}"))
        results += [Violation(kind, f"route {number} {description}") for kind, description in found]
    if (is_disconnected := find_unserved_pairs(city, routes)).any():
        origin, destination = (city.stop_ids[stop] for stop in np.argwhere(is_disconnected)[0])
        pair_count = int(np.count_nonzero(is_disconnected | is_disconnected.T)) // 2
        message = f"no path joins stops {origin} and {destination}, which have demand"
        results.append(
            Violation("disconnected", message + f", nor {pair_count - 1:,} more such pairs" * (pair_count > 1))
        )
    return results


def _find_length_violations(route: Route, limits: Limits) -> Iterator[tuple[ViolationKind, str]]:
    if (length := count_stops(route)) < limits.min_stops:
        yield "too_short", f"has {length} stops, fewer than {limits.min_stops}"
    if length > limits.max_stops:
        yield "too_long", f"has {length} stops, more than {limits.max_stops}"


def _find_missing_links(city: City, route: Route) -> Iterator[tuple[ViolationKind, str]]:
    patterns, links = (route.patterns, city.has_link) if isinstance(route, DirectedRoute) else ([route], city.adjacency)
    for first, second in (leg for pattern in patterns for leg in pairwise(pattern)):
        if first != second and not links[first, second]:
            cause = "against a one-way street" if city.adjacency[first, second] else "which no street links"
            yield "no_link", f"goes from stop {city.stop_ids[first]} to stop {city.stop_ids[second]}, {cause}"


def _find_stop_violations(
    city: City, route: Route, rules: RouteRules, end_masks: tuple[Array, Array]
) -> Iterator[tuple[ViolationKind, str]]:
    stops, (can_start, can_end) = get_patterns(route)[0], end_masks
    repeated_stops = [stop for stop, visit_count in Counter(stops).items() if visit_count > 1]
    if repeated_stops and not isinstance(route, DirectedRoute):
        yield "repeated_stop", f"repeats {city.format_stops(repeated_stops)}"
    ends = [*stops[:1], *stops[-1:]]
    for verb, stop in zip(("starts", "ends"), ends, strict=False):
        if not can_end[stop]:
            yield "not_terminal", f"{verb} at stop {city.stop_ids[stop]}, which is not a terminal"
    if ends and not can_start[ends].any():
        yield (
            ("not_hub", "has no hub at either end") if rules.hubs else ("not_terminal", "has no terminal at either end")
        )


def find_unserved_pairs(city: City, routes: Network) -> Array:
    """Return a mask of the ordered stop pairs that have demand and no path."""
    is_unserved: Array = (city.demand > 0) & ~compute_reachability(len(city), routes)
    return is_unserved


def find_demand_groups(city: City, fixed_routes: Network = ()) -> Array:
    """Return rows of (group, stop), sorted by group.

    A group is a connected component of the graph of the demand that `fixed_routes` do not serve.
    """
    pairs = find_unserved_pairs(city, fixed_routes)
    labels = label_components(len(city), [np.append(stop, np.flatnonzero(row)) for stop, row in enumerate(pairs)])
    stops = np.flatnonzero(np.bincount(labels)[labels] > 1)
    stops = stops[np.argsort(labels[stops], kind="stable")]
    return np.column_stack([labels[stops], stops]).astype(np.int32)


def check_limits(city: City, limits: Limits, rules: RouteRules = NO_RULES) -> None:
    """Reject limits that a counting argument shows to be infeasible. The general problem is NP-hard.

    Raises:
        InputError: With the first cause found.
    """
    for number, route in enumerate(rules.fixed_routes, 1):
        for _, description in _find_missing_links(city, route):
            raise InputError(f"{city.name}: fixed route {number} {description}")
    if cause := next(_find_infeasibility_causes(city, limits, rules), None):
        routes = f"{limits.n_routes} route{'s' * (limits.n_routes != 1)}"
        raise InputError(
            f"{city.name}: no network has {routes} of {limits.min_stops} to {limits.max_stops} stops: {cause}"
        )


def check_fleet(city: City, fleet: int, service: ServiceConfig) -> None:
    """Reject a fleet that could not carry the demand even if it were always full and took the shortest paths.

    Raises:
        InputError: With the lower bound on the fleet.
    """
    if service.vehicle_capacity:
        min_fleet = (city.demand * city.shortest_minutes).sum() / (60 * service.vehicle_capacity)
        if fleet < min_fleet:
            raise InputError(
                f"{city.name}: {city.total_demand:,.0f} trips an hour need at least {np.ceil(min_fleet):,.0f} vehicles "
                f"of --vehicle-capacity {service.vehicle_capacity:g}, but --fleet is {fleet}; raise one of them"
            )


def _find_infeasibility_causes(city: City, limits: Limits, rules: RouteRules) -> Iterator[str]:
    (n_routes, min_stops, max_stops), (can_start, can_end) = limits, rules.get_end_masks(city)
    if n_routes < 1 or not 2 <= min_stops <= max_stops:
        yield "it takes one route or more, and 2 <= --min-stops <= --max-stops"
    groups, demand_stops = find_demand_groups(city, rules.fixed_routes).T
    link_count = len(demand_stops) - len(set(groups))
    if rules.fixed_routes:
        n_routes -= len(rules.fixed_routes)
        if n_routes < 0:
            yield f"--n-routes includes the {len(rules.fixed_routes)} fixed routes; raise it"
        if not n_routes:
            if len(demand_stops):
                yield f"all are fixed, and leave demand at {city.format_stops(demand_stops)} unserved; raise --n-routes"
            return
        fixed_stops = [stop for route in rules.fixed_routes for pattern in get_patterns(route) for stop in pattern]
        demand_stops = np.setdiff1d(demand_stops, fixed_stops)
        link_count = len(demand_stops) - len(set(groups))
    if (terminal_count := int(can_end.sum())) < 2:
        yield (
            f"a route needs a terminal at each end, and the city has {terminal_count}"
            + "; pass --terminal-ends one if one end is enough" * terminal_count
        )
    if not can_start.any():
        yield "a route needs a terminal at one end, and the city has 0"
    is_usable = _find_usable_stops(city, can_end)
    if len(unusable_stops := np.sort(demand_stops[~is_usable[demand_stops]])):
        yield f"there is demand at {city.format_stops(unusable_stops)}, in a dead end or a cycle without a terminal"
    is_dead_end = is_usable & (city.adjacency[:, is_usable].sum(axis=1) == 1)
    max_route_length = int(is_usable.sum()) - max(int(is_dead_end.sum()) - 2, 0)
    if min_stops > max_route_length:
        yield f"no route can have more than {max_route_length} stops without repeating one; lower --min-stops"
    if link_count > (max_link_count := n_routes * (min(max_stops, max_route_length) - 1)):
        yield (
            f"joining the {len(demand_stops)} stops with demand takes {link_count} links, "
            f"and they have {max_link_count} at most; raise --n-routes or --max-stops"
        )
    dead_ends = demand_stops[is_dead_end[demand_stops]]
    if len(dead_ends) > 2 * n_routes or np.count_nonzero(~can_start[dead_ends]) > n_routes:
        yield f"each of the {len(dead_ends)} dead ends with demand must be the end of a route; raise --n-routes"
    for sources, link_limit, description in (
        (can_end, min(max_stops - 1, len(city)) // 2, "joins two terminals by way of"),
        (can_start, min(max_stops - 1, len(city)), f"leads from a {'hub' if rules.hubs else 'terminal'} to"),
    ):
        is_near = sources
        for _ in range(0 if is_near.all() else link_limit):
            is_near = is_near | city.adjacency[is_near].any(axis=0)
        if len(remote_stops := np.sort(demand_stops[~is_near[demand_stops]])):
            yield (
                f"no route of at most {max_stops} stops {description} {city.format_stops(remote_stops)}; "
                "raise --max-stops"
            )


def _find_usable_stops(city: City, terminal: Array) -> Array:
    """Return a mask of the stops that lie on a simple path between two terminals."""
    stop_count = len(city)
    links = np.pad(city.adjacency, (0, 1))
    links[stop_count, :stop_count] = links[:stop_count, stop_count] = terminal
    parents = search_depth_first(links, stop_count)  # Hopcroft-Tarjan, from a virtual root adjacent to every terminal.
    order = list(parents)
    discovery_order = np.argsort(order)
    low_link = np.where(links, discovery_order, stop_count).min(axis=1)
    for stop in order[:0:-1]:
        low_link[parents[stop]] = min(low_link[parents[stop]], low_link[stop])
    is_usable = np.ones(stop_count + 1, bool)
    for stop in order[1:]:
        is_usable[stop] = parents[stop] == stop_count or (
            is_usable[parents[stop]] and low_link[stop] < discovery_order[parents[stop]]
        )
    return is_usable[:stop_count]
