"""Generate synthetic cities, for training and for `design` without a city."""

import math
from collections.abc import Callable
from typing import NamedTuple, get_args

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.spatial import Voronoi
from scipy.spatial.distance import cdist

from simyard.errors import InputError
from simyard.transit.city import City
from simyard.transit.definitions import SPEED_M_PER_MIN
from simyard.transit.kernels.graphs import compute_spanning_tree
from simyard.transit.learning.config import MIN_GENERATED_STOPS, DemandKind, StreetKind

FloatArray = NDArray[np.float64]
BoolArray = NDArray[np.bool_]

_HALF_SIDE_M = 15_000.0
_LINK_KEEP_PROBABILITY = 0.7
_MIN_PAIR_DEMAND, _MAX_PAIR_DEMAND = 60.0, 800.0
_RETRY_STOP_BUDGET = 2000
"""The total number of stops drawn before retrying ends: 100 attempts at 20 stops, 3 at 600."""


class CityLayout(NamedTuple):
    """A synthetic city in its stored form. A link's time is its straight-line length at 15 m/s."""

    positions_m: FloatArray
    links: BoolArray
    demand: FloatArray
    terminal: BoolArray

    def to_city(self, name: str = "synthetic") -> City:
        minutes = np.where(self.links, cdist(self.positions_m, self.positions_m) / SPEED_M_PER_MIN, np.inf)
        np.fill_diagonal(minutes, 0)
        return City(
            positions=self.positions_m, street_minutes=minutes, demand=self.demand, terminal=self.terminal, name=name
        )


def generate_city(
    n_stops: int, seed: int | Generator = 0, *, streets: StreetKind = "mixed", demand: DemandKind = "uniform"
) -> City:
    """Generate a connected city in a 30 km square, with positions in metres.

    Args:
        streets: The street generator. `mixed` picks one at random.
        demand: The demand model. `mixed` picks one at random.

    Raises:
        InputError: If `n_stops` is below 5.
    """
    return generate_layout(n_stops, np.random.default_rng(seed), streets, demand).to_city(f"synthetic-{n_stops}")


def generate_layout(n_stops: int, rng: Generator, streets: StreetKind, demand: DemandKind) -> CityLayout:
    if n_stops < MIN_GENERATED_STOPS:
        raise InputError(f"a generated city needs at least {MIN_GENERATED_STOPS} stops, but n_stops is {n_stops}")
    streets = rng.choice(get_args(StreetKind)[1:]) if streets == "mixed" else streets
    demand = rng.choice(get_args(DemandKind)[1:]) if demand == "mixed" else demand
    positions, links = _generate_connected_graph(_STREET_GENERATORS[streets], n_stops, rng)
    trips = _DEMAND_GENERATORS[demand](positions, rng)
    np.fill_diagonal(trips, 0)
    terminal = _sample_terminals(links, rng) if demand == "irregular" else np.ones(n_stops, np.bool_)
    return CityLayout(positions * _HALF_SIDE_M, links, trips, terminal)


def _generate_connected_graph(
    generate_graph: Callable[[int, Generator], tuple[FloatArray, BoolArray]], stop_count: int, rng: Generator
) -> tuple[FloatArray, BoolArray]:
    """Generate graphs until one is connected. If none is, add the shortest missing links to the last."""
    for _ in range(max(_RETRY_STOP_BUDGET // stop_count, 1)):
        positions, links = generate_graph(stop_count, rng)
        connected_links = links | compute_spanning_tree(np.where(links, 0.0, cdist(positions, positions)))
        if (connected_links == links).all():
            break
    return positions, connected_links


def _generate_spanning_graph(stop_count: int, rng: Generator) -> tuple[FloatArray, BoolArray]:
    """Generate a Euclidean minimum spanning tree plus the shortest other pairs."""
    positions = rng.uniform(-1, 1, (stop_count, 2))
    lengths = cdist(positions, positions)
    links = compute_spanning_tree(lengths)
    first, second = np.nonzero(np.triu(~links, 1))
    extra = np.argsort(lengths[first, second])[: max(math.floor(3.616 * stop_count - 34.204) - (stop_count - 1), 0)]
    links[first[extra], second[extra]] = True
    return positions, links | links.T


def _generate_nearest_graph(stop_count: int, rng: Generator) -> tuple[FloatArray, BoolArray]:
    """Generate a 4-nearest-neighbor graph with random links removed."""
    positions = rng.uniform(-1, 1, (stop_count, 2))
    links = np.zeros((stop_count, stop_count), np.bool_)
    np.put_along_axis(links, np.argsort(cdist(positions, positions))[:, 1:5], True, axis=1)
    return positions, _drop_random_links(links | links.T, rng)


def _generate_voronoi_graph(stop_count: int, rng: Generator) -> tuple[FloatArray, BoolArray]:
    """Generate the vertices and ridges of a Voronoi diagram."""
    point_count = stop_count // 2 + 5
    while True:
        diagram = Voronoi(rng.uniform(-1, 1, (point_count, 2)))
        is_inside = (np.abs(diagram.vertices) <= 1).all(axis=1)
        if not (missing_count := stop_count - is_inside.sum()):
            break
        point_count = max(point_count + int(missing_count / 3), 4)  # A point adds about two vertices.
    ridges = np.array(diagram.ridge_vertices)
    ridges = ridges[((ridges >= 0) & is_inside[ridges]).all(axis=1)]
    links = np.zeros((stop_count, stop_count), np.bool_)
    links[tuple((np.cumsum(is_inside) - 1)[ridges].T)] = True
    return diagram.vertices[is_inside], links | links.T


def _generate_grid_graph(stop_count: int, rng: Generator, *, diagonals: bool) -> tuple[FloatArray, BoolArray]:
    """Generate a grid. If `stop_count` has no two factors of 3 or more, it is near square with a short last row."""
    columns = rng.choice(
        [p for p in range(3, stop_count // 3 + 1) if stop_count % p == 0] or [math.ceil(math.sqrt(stop_count))]
    )
    shape = np.array([math.ceil(stop_count / columns), columns])
    cells = np.stack(np.divmod(np.arange(stop_count), columns), axis=1)
    half_widths = np.maximum(shape / math.sqrt(stop_count) + rng.uniform(-0.1, 0.1, 2), 0.01)
    links = cdist(cells, cells, "chebyshev" if diagonals else "cityblock") == 1
    return (2 * cells / (shape - 1) - 1) * half_widths, _drop_random_links(links, rng)


def _drop_random_links(links: BoolArray, rng: Generator) -> BoolArray:
    is_kept = np.triu(links & (rng.random(links.shape) < _LINK_KEEP_PROBABILITY))
    return is_kept | is_kept.T


def _rescale_demand(weights: FloatArray) -> FloatArray:
    upper = np.triu(weights, 1)
    trips: FloatArray = _MIN_PAIR_DEMAND + (_MAX_PAIR_DEMAND - _MIN_PAIR_DEMAND) * (upper + upper.T) / upper.max()
    return trips


def _generate_uniform_demand(positions: FloatArray, rng: Generator) -> FloatArray:
    return _rescale_demand(rng.random((len(positions),) * 2))


def _generate_clustered_demand(positions: FloatArray, rng: Generator) -> FloatArray:
    trips = np.outer(_sample_zone_weights(positions, rng), _sample_zone_weights(positions, rng))
    return _rescale_demand(trips + trips.T)


def _sample_zone_weights(positions: FloatArray, rng: Generator) -> FloatArray:
    """Return each stop's weight in one to three Gaussian ellipses, each centered on a stop."""
    count = rng.integers(1, 4)
    offsets = (positions[:, None] - positions[rng.choice(len(positions), count)]) @ [1, 1j]
    rotated = offsets * np.exp(1j * rng.uniform(0, math.pi, count))
    radii = rng.uniform(0.2, 0.7, (2, count))
    weights: FloatArray = np.exp(-(np.hypot(rotated.real / radii[0], rotated.imag / radii[1]).clip(max=5) ** 2)).sum(
        axis=1
    )
    return weights


def _generate_irregular_demand(positions: FloatArray, rng: Generator) -> FloatArray:
    """Generate asymmetric gravity-model demand, with some stops and pairs that have none."""
    stop_count = len(positions)
    stop_sizes = rng.lognormal(0, rng.uniform(0.3, 1.2), stop_count)
    has_demand = rng.random(stop_count) > rng.uniform(0, 0.15)
    is_kept = (
        np.outer(has_demand, has_demand)
        & (rng.random((stop_count, stop_count)) > rng.uniform(0, 0.5))
        & ~np.eye(stop_count, dtype=np.bool_)
    )
    is_kept[0, 1] |= not is_kept.any()
    decay = np.exp(-rng.uniform(0, 1.5) * cdist(positions, positions))
    trips: FloatArray = (
        np.outer(stop_sizes, stop_sizes) * decay * rng.lognormal(0, 0.5, (stop_count, stop_count)) * is_kept
    )
    return trips * float(_MAX_PAIR_DEMAND / trips.max())


def _sample_terminals(links: BoolArray, rng: Generator) -> BoolArray:
    """Choose terminals. In half of the cities every stop is one, and a dead end always is."""
    terminal: BoolArray = (rng.random(len(links)) < rng.uniform(0.4, 1.6)) | (links.sum(axis=1) == 1)
    terminal[:2] |= terminal.sum() < 2
    return terminal


_STREET_GENERATORS: dict[str, Callable[[int, Generator], tuple[FloatArray, BoolArray]]] = {
    "spanning": _generate_spanning_graph,
    "nearest": _generate_nearest_graph,
    "voronoi": _generate_voronoi_graph,
    "grid4": lambda stop_count, rng: _generate_grid_graph(stop_count, rng, diagonals=False),
    "grid8": lambda stop_count, rng: _generate_grid_graph(stop_count, rng, diagonals=True),
}
_DEMAND_GENERATORS = {
    "uniform": _generate_uniform_demand,
    "clustered": _generate_clustered_demand,
    "irregular": _generate_irregular_demand,
}
