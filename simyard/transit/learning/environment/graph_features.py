"""Precompute the static data of a batch of cities: shortest-path trees, and the policy's input graph.

Times are divided by a city's typical link time or its diameter, and demand by its mean, so that features do not
grow with the city.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simyard.runtime.jit.decorators import kernel
from simyard.transit.city import City, Limits
from simyard.transit.definitions import SPEED_M_PER_MIN, Array
from simyard.transit.geography import normalize_positions
from simyard.transit.kernels.graphs import compute_spanning_tree

STOP_FEATURES = ("x", "y", "degree", "demand_out", "demand_in", "terminal", "remoteness", "flow")
LINK_FEATURES = ("is_street", "minutes", "demand", "flow", "in_spanning_tree")

_CITY_DTYPE = np.dtype(
    [(name, "i8") for name in ("stop_count", "node_offset", "demand_pair_count", "n_routes", "min_stops", "max_stops")]
    + [(name, "f8") for name in ("total_demand", "diameter_minutes", "typical_link_minutes", "transfer_minutes")]
)
_STATIC_STOP_DTYPE = np.dtype(
    [
        ("greedy_path_minutes", "f4"),
        ("nearest_minutes", "f4"),
        ("terminal", "?"),
        ("can_start", "?"),
        ("has_demand", "?"),
    ],
    align=True,
)
_TREE_EDGE_DTYPE = np.dtype(
    [("minutes", "f4"), ("flow", "f4"), ("stop", "u2"), ("parent", "u2"), ("hops", "u2"), ("spanning", "?")], align=True
)


class CityBatch(NamedTuple):
    """Static arrays indexed by city and then by stop, padded to the largest city."""

    cities: Array
    stops: Array
    trees: Array
    """Each stop's shortest-path tree, as the last edge of each path, in breadth-first order."""
    leg_times: Array
    shortest_times: Array
    demand: Array
    relative_demand: Array
    """The demand in both directions, divided by its mean."""


class BatchGraph(NamedTuple):
    """The disjoint union of all cities' street graphs, with a self-loop at every stop."""

    stops: Array
    """Shape (node_count, len(STOP_FEATURES))."""
    links: Array
    """Shape (link_count, len(LINK_FEATURES))."""
    senders: Array
    receivers: Array


class CityFeatures(NamedTuple):
    city_batch: CityBatch
    graph: BatchGraph


def precompute_city_batch(cities: Sequence[City], limits: Sequence[Limits]) -> CityFeatures:
    """Return the static data of cities, each with its own limits."""
    city_count, max_stop_count = len(cities), max(map(len, cities))
    matrix_shape = (city_count, max_stop_count, max_stop_count)
    city_batch = CityBatch(
        np.zeros(city_count, _CITY_DTYPE),
        np.zeros((city_count, max_stop_count), _STATIC_STOP_DTYPE),
        np.zeros(matrix_shape, _TREE_EDGE_DTYPE),
        *(np.zeros(matrix_shape, dtype) for dtype in (np.float32, np.float32, np.float64, np.float32)),
    )
    graphs, node_offset = [], 0
    for index, (city, city_limits) in enumerate(zip(cities, limits, strict=True)):
        graphs.append(_precompute_city(city, city_limits, city_batch, index, node_offset))
        node_offset += len(city)
    return CityFeatures(city_batch, BatchGraph(*map(np.concatenate, zip(*graphs, strict=True))))


def _precompute_city(city: City, limits: Limits, city_batch: CityBatch, index: int, node_offset: int) -> BatchGraph:
    """Fill in entry `index` of `city_batch`, and return that city's graph."""
    stop_count, diameter = len(city), city.diameter_minutes
    minutes = (city.two_way_minutes + city.two_way_minutes.T) / 2
    spanning = compute_spanning_tree(minutes)
    typical_minutes = minutes[spanning].mean()
    scaled_demand = city.demand * (1 - np.eye(stop_count))
    scaled_demand *= stop_count * (stop_count - 1) / scaled_demand.sum()
    relative_demand = (scaled_demand + scaled_demand.T) / 2

    city_batch.cities[index] = (
        stop_count,
        node_offset,
        city.demand_pair_count,
        *limits,
        city.total_demand,
        diameter,
        typical_minutes,
        city.transfer_minutes,
    )
    city_batch.leg_times[index, :stop_count, :stop_count] = city.leg_minutes
    city_batch.shortest_times[index, :stop_count, :stop_count] = city.shortest_minutes
    city_batch.demand[index, :stop_count, :stop_count] = city.demand
    city_batch.relative_demand[index, :stop_count, :stop_count] = relative_demand
    trees, stops = city_batch.trees[index, :stop_count], city_batch.stops[index, :stop_count]
    flows = _build_shortest_path_trees(city.predecessors, minutes, spanning, relative_demand, trees)

    non_root_edges = trees[:, 1:stop_count]
    can_start = city.terminal & (
        city.terminal[non_root_edges["stop"]] & (non_root_edges["hops"] < limits.max_stops)
    ).any(axis=1)
    path_minutes = _compute_greedy_path_minutes(minutes, limits.min_stops - 1)
    stops["terminal"], stops["has_demand"] = city.terminal, relative_demand.any(axis=1)
    stops["can_start"] = can_start if can_start.any() else True
    stops["greedy_path_minutes"] = (path_minutes - path_minutes.min()) / typical_minutes
    stops["nearest_minutes"] = np.where(city.adjacency, minutes, np.inf).min(axis=1)

    stop_features = np.column_stack(
        [
            np.tanh(normalize_positions(city) / (SPEED_M_PER_MIN * diameter)),
            np.log(city.adjacency.sum(axis=1)),
            np.log1p(scaled_demand.mean(axis=1)),
            np.log1p(scaled_demand.mean(axis=0)),
            city.terminal,
            city.shortest_minutes.mean(axis=1) / city.shortest_minutes.mean(),
            np.log1p(flows.mean(axis=1) / flows.mean()),
        ]
    )
    pairs = np.nonzero(np.isfinite(minutes))
    magnitudes = np.log1p([minutes[pairs] / typical_minutes, relative_demand[pairs], flows[pairs]])
    link_features = np.column_stack([city.adjacency[pairs], *magnitudes, spanning[pairs]])
    return BatchGraph(stop_features.astype(np.float32), link_features.astype(np.float32), *np.add(pairs, node_offset))


@kernel
def _build_shortest_path_trees(
    predecessors: Array, minutes: Array, spanning: Array, relative_demand: Array, trees: Array
) -> Array:
    """Fill `trees`, and return each link's shortest-path flow divided by the mean over used links."""
    stop_count = len(minutes)
    flows, subtree_demand = np.zeros((stop_count, stop_count)), np.empty(stop_count)
    first_child, next_sibling = np.empty(stop_count, np.int64), np.empty(stop_count, np.int64)
    for root in range(stop_count):
        tree, first_child[:] = trees[root], -1
        for stop in range(stop_count):
            subtree_demand[stop] = relative_demand[root, stop]
            if stop != root:
                next_sibling[stop], first_child[predecessors[root, stop]] = first_child[predecessors[root, stop]], stop
        tree[0].stop, edge_count = root, 1
        for rank in range(stop_count):
            parent = tree[rank].stop
            stop = first_child[parent]
            while stop >= 0:
                edge = tree[edge_count]
                edge.stop, edge.parent, edge.hops = stop, parent, tree[rank].hops + 1
                edge.minutes, edge.spanning = minutes[parent, stop], spanning[parent, stop]
                stop, edge_count = next_sibling[stop], edge_count + 1
        for rank in range(stop_count - 1, 0, -1):
            stop, parent = tree[rank].stop, tree[rank].parent
            subtree_demand[parent] += subtree_demand[stop]
            flows[parent, stop] += subtree_demand[stop]
            flows[stop, parent] += subtree_demand[stop]
    total, used_link_count = 0.0, 0
    for flow in flows.flat:
        total, used_link_count = total + flow, used_link_count + int(flow > 0)
    for root in range(stop_count):
        for stop in range(stop_count):
            flows[root, stop] *= used_link_count / total
    for root in range(stop_count):
        for edge in trees[root, :stop_count]:
            edge.flow = flows[edge.parent, edge.stop]
    return flows


@kernel
def _compute_greedy_path_minutes(minutes: Array, link_count: int) -> Array:
    """Return the mean link time [min] of a nearest-neighbor walk of `link_count` links from each stop."""
    stop_count = len(minutes)
    path_minutes, visited_by = np.zeros(stop_count), np.full(stop_count, -1)
    for start in range(stop_count):
        stop, max_minutes = start, 0.0
        for _ in range(link_count):
            visited_by[stop], nearest, min_minutes = start, stop, np.inf
            for other in range(stop_count):
                if visited_by[other] != start and minutes[stop, other] < min_minutes:
                    nearest, min_minutes = other, minutes[stop, other]
            if nearest != stop:
                max_minutes = max(max_minutes, min_minutes)
            path_minutes[start] += min(min_minutes, 2 * max_minutes) / link_count
            stop = nearest
    return path_minutes
