"""The demand of an imported city: the user's table, or a gravity model."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.sparse import csgraph

from simyard.transit.cityfiles import read_stop_pairs
from simyard.transit.definitions import Array
from simyard.transit.routefiles import RouteSet
from simyard.transit.routes import compute_reachability, get_patterns

log = logging.getLogger(__name__)

_DECAY_MINUTES = 20.0
_WALKING_MINUTES = 3.0


def read_demand(path: Path, feed_stop_ids: Sequence[str], stop_indices: Array) -> tuple[Array, float]:
    """Sum a table of trips between a feed's stops by merged stop.

    Args:
        stop_indices: The merged stop of each of `feed_stop_ids`, or -1.

    Returns:
        The demand matrix, and the trips that are left out because a stop has no service.
    """
    table, *pair = read_stop_pairs(path, "demand", feed_stop_ids)
    origins, destinations = stop_indices[pair]
    trips, is_served = table.columns["demand"], np.minimum(origins, destinations) >= 0
    demand = np.zeros((stop_indices.max() + 1,) * 2)
    np.add.at(demand, (origins[is_served], destinations[is_served]), trips[is_served])
    if ignored_trips := float(trips[~is_served].sum()):
        log.warning("%s: left out %g trips an hour at stops without service in these hours", path.name, ignored_trips)
    return demand, ignored_trips


def build_gravity_demand(street_minutes: Array, network: RouteSet, total_trips: float) -> Array:
    """Return synthetic trips between the stops that `network` connects, with the sum `total_trips`.

    A pair's weight is the product of the square roots of its stops' departures, times exp(-t / 20) (1 - exp(-t / 3))
    for a street time of t minutes. The last factor stands for short trips that are walked.
    """
    departures = np.zeros(len(street_minutes))
    for route, frequency in zip(network.routes, network.frequencies or (), strict=True):
        for pattern in get_patterns(route):
            departures[list(pattern)] += frequency
    minutes = csgraph.dijkstra(csgraph.csgraph_from_dense(street_minutes, null_value=np.inf)).clip(min=0.1)
    weights = np.sqrt(np.outer(departures, departures)) * np.exp(-minutes / _DECAY_MINUTES)
    weights *= -np.expm1(-minutes / _WALKING_MINUTES) * compute_reachability(len(minutes), network.routes)
    np.fill_diagonal(weights, 0)
    demand: Array = weights * total_trips / weights.sum()
    return demand.round(7 - int(np.log10(demand.max())))  # Short numbers keep the file small.
