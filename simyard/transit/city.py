"""The city model and the route limits. Creating and validating a city imports neither Numba nor SciPy."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from simyard.errors import InputError
from simyard.transit.definitions import TRANSFER_MINUTES, Array

log = logging.getLogger(__name__)

MAX_CITY_STOPS = 2000

_TICKS_PER_MINUTE = (1, 2, 4, 10, 20, 60, 100)
_MAX_TRIP_DIAMETERS = 3


class Limits(NamedTuple):
    """The constraints on a network: exactly `n_routes` routes, each of `min_stops` to `max_stops` stops."""

    n_routes: int
    min_stops: int
    max_stops: int


class LegTimes(NamedTuple):
    """Times between consecutive stops, in the unit (ticks) and dtype that a kernel uses."""

    leg_times: Array
    """Shape (stop_count, stop_count)."""
    ticks_per_minute: int
    transfer_minutes: float

    @property
    def transfer_time(self) -> float:
        """The transfer penalty [ticks], as an integer if the leg times are integers."""
        ticks = self.transfer_minutes * self.ticks_per_minute
        return ticks if self.leg_times.dtype.kind == "f" else round(ticks)


@dataclass(frozen=True, eq=False)
class City:
    """Stops, streets and demand.

    A route that uses a one-way link takes the shortest street path in the other direction, without stopping.

    Derived values are cached, so do not modify the arrays after construction.

    Raises:
        InputError: If a shape or value is invalid, or the streets are disconnected.
    """

    positions: Array
    """The x and y of each stop, in any one unit. Shape (stop_count, 2)."""
    street_minutes: Array
    """Link times [min] from row to column, infinite without a link and 0 on the diagonal."""
    demand: Array
    """Trips an hour from row to column. Shape (stop_count, stop_count)."""
    terminal: Array
    """Whether a route may start or end at each stop. Shape (stop_count,)."""
    name: str = "city"
    stop_ids: Sequence[str] = ()
    """The id of each stop in the user's files. Default: the numbers from 1."""
    stop_names: Sequence[str] = ()
    """The name of each stop, if they have any."""
    link_shapes: Mapping[tuple[int, int], Array] = field(default_factory=dict)
    """The points along the street, by (from, to), for the links that are not drawn straight."""
    transfer_minutes: float = TRANSFER_MINUTES
    """The penalty for each transfer between routes."""
    has_synthetic_demand: bool = False
    """Whether the demand of a real city comes from a model, and not from the user."""
    ignored_self_demand: float = 0.0
    """Trips from a stop to itself. They need no bus, so they are removed from `demand`."""

    def __post_init__(self) -> None:
        for name, dtype in (("positions", float), ("street_minutes", float), ("demand", float), ("terminal", bool)):
            object.__setattr__(self, name, np.ascontiguousarray(getattr(self, name), dtype=dtype))
        object.__setattr__(self, "stop_ids", tuple(self.stop_ids) or number_stops(len(self)))
        object.__setattr__(self, "transfer_minutes", float(self.transfer_minutes))
        if error := self._find_shape_error() or self._find_value_error() or self._find_street_error():
            raise InputError(f"{self.name}: {error}")
        if self_demand := float(self.demand.trace()):
            object.__setattr__(self, "ignored_self_demand", self_demand)
            object.__setattr__(self, "demand", self.demand - np.diag(self.demand.diagonal()))
            log.warning("%s: left out %g trips from a stop to itself", self.name, self_demand)

    def __len__(self) -> int:
        return len(self.positions)

    def cache_identity(self) -> Any:
        return [getattr(self, attribute.name) for attribute in fields(self)]

    def format_stops(self, stops: Sequence[int] | Array, max_count: int = 8) -> str:
        """Format 0-based stops for a message, by their ids and truncated to `max_count`."""
        ids = ", ".join(self.stop_ids[stop] for stop in stops[:max_count])
        remainder = f" and {len(stops) - max_count} more" if len(stops) > max_count else ""
        return f"stop{'s' * (len(stops) > 1)} {ids}{remainder}"

    @cached_property
    def has_link(self) -> Array:
        """Whether a street link leads from row to column. Shape (stop_count, stop_count)."""
        has_link: Array = np.isfinite(self.street_minutes) & ~np.eye(len(self), dtype=bool)
        return has_link

    @cached_property
    def adjacency(self) -> Array:
        """Whether a street link joins two distinct stops, in either direction. Shape (stop_count, stop_count)."""
        adjacency: Array = self.has_link | self.has_link.T
        return adjacency

    @cached_property
    def shortest_minutes(self) -> Array:
        """Shortest street path times [min]. Shape (stop_count, stop_count)."""
        from simyard.transit.trips import compute_shortest_times

        return np.ascontiguousarray(compute_shortest_times(self.street_minutes)[:, : len(self)])

    @cached_property
    def leg_minutes(self) -> Array:
        """Bus times between consecutive stops [min]: the link's, or without a link the shortest street path's."""
        return np.where(self.has_link, self.street_minutes, self.shortest_minutes)

    @cached_property
    def two_way_minutes(self) -> Array:
        """`street_minutes` with the way back of each one-way link added: the legs that a route may have."""
        return np.where(self.adjacency, self.leg_minutes, self.street_minutes)

    @cached_property
    def diameter_minutes(self) -> float:
        """The longest shortest-path time T [min]."""
        return float(self.shortest_minutes.max())

    @cached_property
    def total_demand(self) -> float:
        return float(self.demand.sum())

    @cached_property
    def demand_pair_count(self) -> int:
        """The number of ordered stop pairs with demand."""
        return int(np.count_nonzero(self.demand))

    @cached_property
    def predecessors(self) -> Array:
        """At [i, j], the stop before j on the fixed shortest path from i to j. The diagonal is negative."""
        return compute_predecessors(self.two_way_minutes)

    def find_shortest_path(self, origin: int, destination: int) -> list[int]:
        """Return the stops of the fixed shortest street path, including both ends."""
        return trace_path(self.predecessors, origin, destination)

    @cached_property
    def integer_leg_times(self) -> LegTimes | None:
        """The leg times as uint8 or uint16, or None if no supported tick length represents them all exactly."""
        times = np.append(self.street_minutes[self.has_link], self.transfer_minutes)
        for ticks_per_minute in _TICKS_PER_MINUTE:
            if np.array_equal(np.round(times * ticks_per_minute) / ticks_per_minute, times):
                max_trip_minutes = _MAX_TRIP_DIAMETERS * (self.leg_minutes.max() + self.transfer_minutes)
                for dtype in (np.uint8, np.uint16):
                    if max_trip_minutes * ticks_per_minute < np.iinfo(dtype).max:
                        ticks = np.round(self.leg_minutes * ticks_per_minute).astype(dtype)
                        return LegTimes(ticks, ticks_per_minute, self.transfer_minutes)
        return None

    def _find_shape_error(self) -> str | None:
        stop_count = len(self)
        if not 2 <= stop_count <= MAX_CITY_STOPS:
            return f"a city has 2 to {MAX_CITY_STOPS:,} stops, not {stop_count:,}"
        for name, shape in (
            ("positions", (stop_count, 2)),
            ("street_minutes", (stop_count, stop_count)),
            ("demand", (stop_count, stop_count)),
            ("terminal", (stop_count,)),
        ):
            if getattr(self, name).shape != shape:
                return f"{name} has shape {getattr(self, name).shape}, but {stop_count} stops need {shape}"
        if not len(self.stop_ids) == len(set(self.stop_ids)) == stop_count:
            return f"stop_ids has {len(set(self.stop_ids))} distinct ids, but there are {stop_count} stops"
        return None

    def _find_value_error(self) -> str | None:
        if (is_non_finite := ~np.isfinite(self.positions).all(axis=1)).any():
            return f"the position of stop {self.stop_ids[int(is_non_finite.argmax())]} is not a finite number"
        if not 0 <= self.transfer_minutes < np.inf:
            return f"transfer_minutes is {self.transfer_minutes:g}, but must be a finite number, 0 or more"
        times, demand = self.street_minutes, self.demand
        for quantity, values, is_invalid, requirement in (
            ("travel time", times, ~(times >= 0), "must be 0 or more"),
            ("travel time", times, np.diag(times.diagonal() != 0), "must be 0"),
            ("demand", demand, ~(demand >= 0) | np.isinf(demand), "must be a finite number, 0 or more"),
        ):
            if is_invalid.any():
                i, j = np.argwhere(is_invalid)[0]
                pair = f"from stop {self.stop_ids[i]} to stop {self.stop_ids[j]}"
                return f"the {quantity} {pair} is {values[i, j]:g}, but {requirement}"
        if np.count_nonzero(demand) == np.count_nonzero(demand.diagonal()):
            return "there is no demand between any two stops"
        return None

    def _find_street_error(self) -> str | None:
        is_two_way = np.array_equal(self.has_link, self.adjacency)
        directions = [self.has_link] if is_two_way else [self.has_link, self.has_link.T]
        if any(len(search_depth_first(links, 0)) < len(self) for links in directions):
            is_reachable = np.isfinite(self.shortest_minutes)
            origin = int((is_reachable.sum(axis=1) % len(self)).argmax())
            unreachable_stops = self.format_stops(np.flatnonzero(~is_reachable[origin]))
            return (
                f"the street graph is disconnected: no street leads from stop {self.stop_ids[origin]} "
                f"to {unreachable_stops}" + "; check the one-way links" * (not is_two_way)
            )
        return None if self.street_minutes[self.has_link].all() or self.diameter_minutes else "every travel time is 0"


@cache
def number_stops(stop_count: int) -> tuple[str, ...]:
    """Return the default stop ids."""
    return tuple(map(str, range(1, stop_count + 1)))


def compute_predecessors(link_minutes: Array) -> Array:
    """Return, at [i, j], the stop before j on a shortest path from i to j. Missing links are infinite."""
    from scipy.sparse import csgraph

    streets = csgraph.csgraph_from_dense(link_minutes, null_value=np.inf)
    predecessors: Array = csgraph.dijkstra(streets, return_predecessors=True)[1]
    return predecessors


def trace_path(predecessors: Array, origin: int, destination: int) -> list[int]:
    """Return the stops from `origin` to `destination`, given the result of `compute_predecessors`."""
    path = [destination]
    while path[-1] != origin:
        path.append(int(predecessors[origin, path[-1]]))
    return path[::-1]


def search_depth_first(adjacency: Array, root: int) -> dict[int, int]:
    """Return the parent of each stop that is reachable from `root`, in depth-first order. The root's is -1."""
    neighbor_masks = [
        int.from_bytes(row, "little") for row in np.packbits(adjacency, axis=1, bitorder="little").tolist()
    ]
    parents, current, unvisited_mask = {root: -1}, root, ~(1 << root)
    while current >= 0:
        if (stop := (neighbor_masks[current] & unvisited_mask).bit_length() - 1) < 0:
            current = parents[current]
        else:
            parents[stop], current, unvisited_mask = current, stop, unvisited_mask ^ (1 << stop)
    return parents
