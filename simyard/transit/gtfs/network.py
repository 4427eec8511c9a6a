"""Derive links and routes from a feed's trips, once their stops are merged."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import coo_array, csgraph

from simyard.transit.definitions import Array
from simyard.transit.gtfs.feedfiles import Feed
from simyard.transit.gtfs.schedule import Trip
from simyard.transit.gtfs.shapes import cut_shape
from simyard.transit.routefiles import RouteSet
from simyard.transit.routes import DirectedRoute, Route

Pattern = tuple[int, ...]


class MergedTrip(NamedTuple):
    """A trip through merged stops."""

    source: Trip
    pattern: Pattern
    positions: Array
    """The index in `source` of each stop of `pattern`."""


def merge_trips(trips: Sequence[Trip], stop_indices: Array) -> list[MergedTrip]:
    """Map trips to merged stops, and collapse repeats. A trip that is left with fewer than two stops is dropped."""
    merged = []
    for trip in trips:
        stops = stop_indices[trip.stops]
        positions = np.flatnonzero(np.diff(stops, append=-2))  # The last of consecutive visits, for its departure.
        if len(positions) > 1 and stops.min() >= 0:
            merged.append(MergedTrip(trip, tuple(stops[positions].tolist()), positions))
    return merged


def find_main_component(trips: Sequence[MergedTrip], stop_count: int) -> Array:
    """Return a mask of the largest set of stops that the trips join, in any direction."""
    links = np.array(list({link for pattern in {trip.pattern for trip in trips} for link in pairwise(pattern)}))
    graph = coo_array((np.ones(len(links)), tuple(links.T)), (stop_count, stop_count))
    _, labels = csgraph.connected_components(graph, directed=False)
    is_main: Array = labels == np.bincount(labels).argmax()
    return is_main


def compute_link_minutes(trips: Sequence[MergedTrip], stop_count: int, *, allow_one_way: bool) -> Array:
    """Return the mean scheduled time of each link, including the dwell at its end [min].

    A link that trips use in one direction gets the same time back. With `allow_one_way`, it does so only if no other
    path leads back.
    """
    totals, counts = np.zeros((2, stop_count, stop_count))
    for source, pattern, positions in trips:
        links = (pattern[:-1], pattern[1:])
        np.add.at(totals, links, np.diff(source.minutes[positions]) * source.departure_count)
        np.add.at(counts, links, source.departure_count)
    minutes: Array = np.divide(totals, counts, out=np.full(totals.shape, np.inf), where=counts > 0).round(2)
    _, labels = csgraph.connected_components(counts > 0, connection="strong")
    is_kept = (counts > 0) | (allow_one_way & (labels[:, None] == labels))
    minutes = np.where(is_kept, minutes, minutes.T)
    np.fill_diagonal(minutes, 0)
    return minutes


def find_link_shapes(feed: Feed, trips: Sequence[MergedTrip]) -> dict[tuple[int, int], Array]:
    """Return the points along each link, from the shape of the first trip that gives any."""
    if feed.shapes is None:
        return {}
    table = feed.shapes[feed.shapes["shape_id"].isin({trip.source.shape_id for trip in trips})].dropna()
    table = table.sort_values("shape_pt_sequence")
    points, rows_by_id = table[["shape_pt_lon", "shape_pt_lat"]].to_numpy(float), table.groupby("shape_id").indices
    stop_points = feed.stops[["stop_lon", "stop_lat"]].to_numpy(float, na_value=np.nan)
    shapes: dict[tuple[int, int], Array] = {}
    for source, pattern, positions in trips:
        rows = rows_by_id.get(source.shape_id, ())
        if len(rows) > 1 and not shapes.keys() >= set(pairwise(pattern)):
            parts = cut_shape(points[rows], stop_points[source.stops[positions]])
            shapes = dict(zip(pairwise(pattern), parts, strict=True)) | shapes
    return {link: shapes[link] for link in sorted(shapes) if len(shapes[link])}


def build_route_set(title: str, routes_table: pd.DataFrame, trips: Sequence[MergedTrip], hours: float) -> RouteSet:
    """Return a route for each stop pattern or pair of opposite patterns, in the order of routes.txt."""
    counts_by_route: dict[str, Counter[Pattern]] = defaultdict(Counter)
    for source, pattern, _ in trips:
        counts_by_route[source.route_id][pattern] += source.departure_count
    routes, frequencies, names = [], [], []
    for route_id, *name_parts in (
        routes_table[["route_id", "route_short_name", "route_long_name"]].fillna("").to_numpy()
    ):
        for route, departure_count in _pair_patterns(counts_by_route[route_id]):
            routes.append(route)
            frequencies.append(departure_count / hours)
            names.append(" ".join(filter(None, name_parts)) or route_id)
    return RouteSet(title, routes, frequencies, names)


def _pair_patterns(counts: Counter[Pattern]) -> Iterator[tuple[Route, float]]:
    """Yield routes with their departures in each direction.

    A pattern is paired with its reverse, or else with the most frequent pattern that swaps its ends. The pair has
    the mean of their departures, which keeps the number of trips. Loops and unpaired patterns run one way.
    """
    remaining = [pattern for pattern, _ in counts.most_common()]
    while remaining:
        outbound = remaining.pop(0)
        opposites = [stops for stops in remaining if (stops[-1], stops[0]) == (outbound[0], outbound[-1])]
        if outbound[0] == outbound[-1] or not opposites:
            yield DirectedRoute((outbound,)), counts[outbound]
            continue
        inbound = outbound[::-1] if outbound[::-1] in opposites else opposites[0]
        remaining.remove(inbound)
        is_two_way = inbound == outbound[::-1] and len(set(outbound)) == len(outbound)
        yield (
            list(outbound) if is_two_way else DirectedRoute((outbound, inbound)),
            (counts[outbound] + counts[inbound]) / 2,
        )
