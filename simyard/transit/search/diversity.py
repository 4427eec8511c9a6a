"""Select a population whose networks differ from each other, so that one family of routes cannot take it over."""

from collections.abc import Sequence

import numpy as np

from simyard.transit.definitions import Array
from simyard.transit.search.chains import PaddedNetwork


def count_route_segments(networks: Sequence[PaddedNetwork]) -> Array:
    """Return how often each network serves each run of three consecutive stops, in either direction.

    The L1 distance between two rows is the distance between their networks.
    """
    routes = np.stack([network.routes for network in networks]).astype(np.int64)
    lengths = np.stack([network.route_lengths for network in networks])
    first, middle, last = routes[..., :-2], routes[..., 1:-1], routes[..., 2:]
    is_segment = np.arange(middle.shape[-1]) < lengths[..., None] - 2
    codes = np.minimum(first, last) << 32 | middle << 16 | np.maximum(first, last)
    distinct_codes, columns = np.unique(codes[is_segment], return_inverse=True)
    counts = np.zeros((len(networks), len(distinct_codes)), np.int16)
    np.add.at(counts, (is_segment.nonzero()[0], columns), 1)
    return counts


def compute_mean_distance(networks: Sequence[PaddedNetwork]) -> float:
    """Return the mean distance between consecutive networks."""
    return float(np.abs(np.diff(count_route_segments(networks), axis=0)).sum(axis=1).mean())


def select_diverse(networks: Sequence[PaddedNetwork], count: int, min_distance: float) -> list[PaddedNetwork]:
    """Return up to `count` networks, each the best one at `min_distance` from those before it, or else the farthest."""
    networks = sorted(networks, key=lambda network: network.cost)
    counts, distances, selected = count_route_segments(networks), np.full(len(networks), np.inf), []
    for _ in range(min(count, len(networks))):
        index = int(np.minimum(distances, min_distance).argmax())
        selected.append(networks[index])
        distances = np.minimum(distances, np.abs(counts - counts[index]).sum(axis=1))
        distances[index] = -1
    return selected
