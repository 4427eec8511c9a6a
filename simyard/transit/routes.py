"""Routes, and the rules that a network must follow besides its `Limits`."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from simyard.errors import InputError
from simyard.transit.city import City
from simyard.transit.definitions import Array


@dataclass(frozen=True)
class DirectedRoute:
    """A route that does not return through the same stops: a loop, a one-way line, or two different directions."""

    patterns: tuple[tuple[int, ...], ...]
    """The 0-based stops of its one or two directions, in order of travel. A pattern may repeat a stop."""


Route = Sequence[int] | DirectedRoute
"""A sequence of stops is a route that runs both ways."""
Network = Sequence[Route]


@dataclass(frozen=True)
class RouteRules:
    """Constraints on a network, in addition to its `Limits`. Stops are 0-based."""

    fixed_routes: Network = ()
    """Routes that the network must contain. They count toward `n_routes`, and need only follow the streets."""
    fixed_frequencies: Sequence[float] | None = None
    """The trips an hour of the fixed routes. Default: a design with a fleet chooses them."""
    hubs: Sequence[int] = ()
    """If there are any, every route must start at one of these stops. They count as terminals."""
    terminal_ends: Literal["both", "one"] = "both"
    """Which ends of a route must be terminals."""
    allow_duplicates: bool = True

    def get_end_masks(self, city: City) -> tuple[Array, Array]:
        """Return a mask of the stops at which one end of a route must be, and a mask of those for both ends."""
        everywhere, is_hub = np.ones(len(city), bool), np.isin(np.arange(len(city)), self.hubs)
        if self.terminal_ends == "one":
            return is_hub if self.hubs else city.terminal, everywhere
        return is_hub if self.hubs else everywhere, city.terminal | is_hub

    def mark_fixed(self, routes: Network) -> list[bool]:
        """Return whether each route is a fixed one. Each fixed route matches at most one."""
        remaining, is_fixed = Counter(map(get_route_key, self.fixed_routes)), []
        for key in map(get_route_key, routes):
            is_fixed.append(remaining[key] > 0)
            remaining[key] -= 1
        return is_fixed

    def select_free(self, routes: Network) -> list[Route]:
        """Return the routes that are not fixed."""
        return [route for route, is_fixed in zip(routes, self.mark_fixed(routes), strict=True) if not is_fixed]


NO_RULES = RouteRules()


def get_patterns(route: Route) -> Sequence[Sequence[int]]:
    """Return the stops of each direction of a route, in order of travel."""
    return route.patterns if isinstance(route, DirectedRoute) else (route, route[::-1])


def get_route_key(route: Route) -> Hashable:
    """Return a value that is equal for equal routes, in whichever direction they are written."""
    return frozenset(map(tuple, get_patterns(route)))


def check_stop_indices(stops: Iterable[int], stop_count: int) -> None:
    """Raise InputError if one of the 0-based `stops` is not in a city of `stop_count` stops."""
    for stop in stops:
        if not 0 <= stop < stop_count:
            raise InputError(f"routes must hold stops from 0 to {stop_count - 1}, not {stop}")


def find_spare_routes(routes: Network, fixed_count: int = 0) -> dict[int, int]:
    """Return the index of each route that runs wholly along another, with that other's index.

    Without frequencies, removing all of them changes no trip. The first `fixed_count` routes are never spare.
    """
    texts = [["".join(f"<{stop}>" for stop in stops) for stops in get_patterns(route)] for route in routes]
    needed_texts, spare_routes = dict(enumerate(map("|".join, texts[:fixed_count]))), {}
    for index in sorted(range(fixed_count, len(routes)), key=lambda index: -sum(map(len, texts[index]))):
        containing = (other for other, text in needed_texts.items() if all(part in text for part in texts[index]))
        if (other_index := next(containing, None)) is None:
            needed_texts[index] = "|".join(texts[index])
        else:
            spare_routes[index] = other_index
    return dict(sorted(spare_routes.items()))


def count_stops(route: Route) -> int:
    """Return the length that `Limits` apply to. For a directed route, it is the most distinct stops in a pattern."""
    return max(len(set(stops)) for stops in route.patterns) if isinstance(route, DirectedRoute) else len(route)


def compute_round_trip_minutes(city: City, route: Route) -> float:
    """Return the driving time until a vehicle is back at its first stop, including any empty run [min]."""
    stops = [stop for pattern in get_patterns(route) for stop in pattern]
    return float(sum(city.leg_minutes[leg] for leg in pairwise([*stops, *stops[:1]])))


def compute_reachability(stop_count: int, routes: Network) -> Array:
    """Return whether the routes lead from each stop to each other. Shape (stop_count, stop_count)."""
    two_way_routes = [route for route in routes if not isinstance(route, DirectedRoute)]
    components = label_components(stop_count, two_way_routes)
    is_reachable: Array = components[:, None] == components
    if len(two_way_routes) < len(routes):
        from scipy.sparse import csgraph

        has_leg = np.zeros_like(is_reachable)
        for pattern in (list(pattern) for route in routes for pattern in get_patterns(route)):
            has_leg[pattern[:-1], pattern[1:]] = True
        is_reachable = np.isfinite(csgraph.shortest_path(has_leg, "D", unweighted=True))
    return is_reachable


def label_components(stop_count: int, groups: Sequence[Sequence[int] | Array]) -> Array:
    """Return a component label for each stop, where each group connects all of its stops."""
    components = np.arange(stop_count)
    for group in groups:
        if len(group):
            components[np.isin(components, components[np.asarray(group)])] = components[group[0]]
    return components
