"""simyard's transit cost."""

import numpy as np

from simyard.throughput.workloads import Setup, Workload
from simyard.transit.city import City, Limits
from simyard.transit.cost import evaluate
from simyard.transit.definitions import Routes

_GRID = (8, 16)
_LIMITS = Limits(60, 12, 25)


class TransitCostWorkload(Workload):
    """Full evaluations of one network. By default the city is a grid of about Mumford3's size, in whole minutes."""

    unit = "evaluations"

    def __init__(self, setup: Setup, case: tuple[City, Routes, Limits] | None = None) -> None:
        super().__init__(setup)
        self._case = case or _build_grid_case(np.random.default_rng(setup.seed))

    def step(self) -> int:
        evaluate(*self._case)
        return 1


def _build_grid_case(generator: np.random.Generator) -> tuple[City, Routes, Limits]:
    """Return a grid city and routes. They do not use the training generators, whose changes would shift the series."""
    positions = np.indices(_GRID).reshape(2, -1).T
    grid_distances = np.abs(positions[:, None] - positions).sum(axis=2)
    minutes = generator.integers(1, 3, grid_distances.shape)
    streets = np.where(grid_distances > 1, np.inf, grid_distances * (minutes + minutes.T))
    city = City(
        positions,
        streets,
        generator.integers(60, 800, grid_distances.shape) * (grid_distances > 0),
        np.ones(len(grid_distances)),
    )
    rows = np.arange(len(city)).reshape(_GRID).tolist()
    terminal_pairs = generator.permutation(np.argwhere(grid_distances >= _LIMITS.min_stops))[
        : _LIMITS.n_routes - len(rows)
    ]
    return city, [*rows, *(city.find_shortest_path(*terminals) for terminals in terminal_pairs.tolist())], _LIMITS
