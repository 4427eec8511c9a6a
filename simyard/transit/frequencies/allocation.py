"""Divide a fleet among given routes, to minimize the passengers' generalized time within the vehicles' capacity."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simyard.errors import InputError
from simyard.runtime.progress import raise_if_cancelled
from simyard.transit.city import City
from simyard.transit.config import ServiceConfig
from simyard.transit.definitions import Array
from simyard.transit.frequencies.assignment import (
    allocate_strategies,
    build_lines,
    compute_cycle_minutes,
    count_vehicles,
    set_frequencies,
)
from simyard.transit.frequencies.strategies import assign_lines
from simyard.transit.routes import Network
from simyard.transit.search.budget import UNLIMITED_EVALUATIONS

_ATTEMPTS_PER_ROUND = 6
_PRICE_INCREASE, _PRICE_DECREASE = 1.25, 0.9
_PRICE_RANGE = 1e5
_RANKING_NOISE = 0.5


class Allocation(NamedTuple):
    """Vehicles for each route, and their effect."""

    vehicles: Array
    """Whole numbers, except on routes whose frequency is fixed."""
    frequencies: Array
    generalized_minutes: float
    required_vehicles: Array
    """The vehicles that each route's peak load would fill."""
    savings: Array
    """The fall of `generalized_minutes` per relative increase in each route's frequency."""

    @property
    def missing_vehicles(self) -> float:
        return float(np.maximum(self.required_vehicles - self.vehicles, 0).sum())

    @property
    def rank(self) -> tuple[float, float]:
        """A sort key that puts allocations within capacity first."""
        return self.missing_vehicles, self.generalized_minutes

    def compute_energy(self, price: float) -> float:
        """Return the generalized time plus `price` for each missing vehicle [min]."""
        return self.generalized_minutes + price * self.missing_vehicles


class FleetAllocator:
    """A local search over the vehicles of each route. Overloading is penalized by an adaptive price.

    Args:
        fixed_frequencies: The trips an hour of the first routes, which are not changed.
        min_width: The number of stops that `lines` must have room for.
    """

    def __init__(
        self,
        city: City,
        routes: Network,
        fleet: int,
        service: ServiceConfig,
        fixed_frequencies: Sequence[float] = (),
        min_width: int = 1,
    ) -> None:
        self._city, self._service, self._fixed_count = city, service, len(fixed_frequencies)
        self.lines, self.cycle_minutes = (
            build_lines(city, routes, min_width),
            compute_cycle_minutes(city, routes, service),
        )
        self.strategies = allocate_strategies(city, self.lines)
        self._fixed_frequencies, fixed_cycles = np.array(fixed_frequencies), self.cycle_minutes[: self._fixed_count]
        self._fixed_vehicles = self._fixed_frequencies * fixed_cycles / 60
        self._free_fleet = fleet - sum(count_vehicles(fixed_frequencies, fixed_cycles))
        if self._free_fleet < len(routes) - self._fixed_count:
            raise InputError(
                f"--fleet {fleet} is too small: the routes need at least "
                f"{fleet - self._free_fleet + len(routes) - self._fixed_count} vehicles, with one for each new route"
            )
        free_cycles = self.cycle_minutes[self._fixed_count :]
        self.reset(
            np.append(self._fixed_vehicles, _apportion(free_cycles, np.ones(len(free_cycles)), self._free_fleet))
        )
        self.price = self._min_price = max(float(self.current.savings.sum()) / fleet, 1e-12)
        """The penalty for each missing vehicle [min]. It is at least the mean value of a vehicle."""

    def reset(self, vehicles: Array) -> None:
        """Evaluate `vehicles` on the current `lines` and `cycle_minutes`, and forget earlier allocations."""
        self.current = self.best = self._evaluate(vehicles)

    def improve(self, round_count: int, rng: np.random.Generator, max_count: int = UNLIMITED_EVALUATIONS) -> int:
        """Try some changes to `current`, keep `best` up to date, and return the number of assignments made.

        That number includes the assignment of `current`, and is at most `max_count`, which must be positive.
        """
        tried = {self.current.vehicles.tobytes()}
        for _ in range(round_count if len(self.cycle_minutes) - self._fixed_count > 1 else 0):
            raise_if_cancelled()
            for attempt in range(_ATTEMPTS_PER_ROUND):
                free_vehicles = self._propose_transfer(rng) if attempt % 2 else self._propose_rescaling(rng)
                vehicles = np.append(self._fixed_vehicles, free_vehicles)
                if vehicles.tobytes() not in tried and len(tried) < max_count:
                    tried.add(vehicles.tobytes())
                    candidate = self._evaluate(vehicles)
                    self.best = min(self.best, candidate, key=lambda allocation: allocation.rank)
                    self.current = self._select_by_energy(self.current, candidate)
            factor = _PRICE_INCREASE if self.current.missing_vehicles else _PRICE_DECREASE
            self.price = min(max(self.price * factor, self._min_price), self._min_price * _PRICE_RANGE)
            self.current = self._select_by_energy(self.current, self.best)
        set_frequencies(self.lines, self.current.frequencies, self._service)
        return len(tried)

    def _select_by_energy(self, *allocations: Allocation) -> Allocation:
        return min(allocations, key=lambda allocation: allocation.compute_energy(self.price))

    def _evaluate(self, vehicles: Array) -> Allocation:
        frequencies, savings, city = 60 * vehicles / self.cycle_minutes, np.empty(len(vehicles)), self._city
        frequencies[: self._fixed_count] = self._fixed_frequencies
        set_frequencies(self.lines, frequencies, self._service)
        minutes = assign_lines(self.lines, self.strategies, savings) / city.total_demand - city.transfer_minutes
        peak_loads = self.strategies.loads.reshape(len(vehicles), -1).max(axis=1)
        required_vehicles = peak_loads / (self._service.vehicle_capacity or math.inf) * self.cycle_minutes / 60
        return Allocation(vehicles, frequencies, minutes, required_vehicles, savings / city.total_demand)

    def _get_free_routes(self) -> tuple[Array, Array, Array]:
        """Return the vehicles, required vehicles and savings of the routes whose frequency may change."""
        current, start = self.current, self._fixed_count
        return current.vehicles[start:], current.required_vehicles[start:], current.savings[start:]

    def _propose_rescaling(self, rng: np.random.Generator) -> Array:
        """Move every route toward equal savings per vehicle. An exponent of 0.5 is the square-root rule."""
        vehicles, required, savings = self._get_free_routes()
        # More vehicles attract more passengers, so an overloaded route needs more than its load now.
        minimums = np.maximum(np.ceil(required + rng.random() * np.maximum(required - vehicles, 0)), 1)
        if minimums.sum() > self._free_fleet or (self.current.missing_vehicles and rng.random() < 0.5):
            weights = vehicles * (required / vehicles) ** 2 ** rng.uniform(-3, 0.5)  # Toward equal load factors.
            return _apportion(weights, np.ones(len(vehicles)), self._free_fleet)
        return _apportion(vehicles * (savings / vehicles) ** 2 ** rng.uniform(-3, 1), minimums, self._free_fleet)

    def _propose_transfer(self, rng: np.random.Generator) -> Array:
        """Move vehicles from a route that would lose little to one that would gain much."""
        vehicles, required, savings = self._get_free_routes()
        count = int(max(vehicles.mean() / 4, 1) ** rng.random() + rng.random())
        gains = savings * count / (vehicles + count) + self.price * np.clip(required - vehicles, 0, count)
        losses = savings * count / np.maximum(vehicles - count, 1)
        losses += self.price * np.clip(required - vehicles + count, 0, count)
        gain_noise, loss_noise = rng.lognormal(0, 2 * _RANKING_NOISE * rng.random(), (2, len(vehicles)))
        source = np.where(vehicles > count, losses * loss_noise, np.inf).argmin()
        gains[source], proposal = -1, vehicles.copy()
        if vehicles[source] > count:
            proposal[source] -= count
            proposal[(gains * gain_noise).argmax()] += count
        return proposal


def optimize_frequencies(
    city: City,
    routes: Network,
    fleet: int,
    service: ServiceConfig | None = None,
    fixed_frequencies: Sequence[float] = (),
) -> Allocation:
    """Return the best whole vehicles found for each route, with at least one each. The result is deterministic.

    If none keeps within `service.vehicle_capacity`, the result has the fewest `missing_vehicles`.

    Args:
        fixed_frequencies: The trips an hour of the first routes, which are not changed.

    Raises:
        InputError: If there are more routes than vehicles.
    """
    allocator = FleetAllocator(city, routes, fleet, service or ServiceConfig(), fixed_frequencies)
    allocator.improve(60 + 2 * len(routes), np.random.default_rng(0))
    return allocator.best


def _apportion(weights: Array, minimums: Array, total: int) -> Array:
    """Return whole numbers that sum to `total`, in proportion to `weights` where that is above their minimums."""
    weights, shares, is_free = weights + 1e-300, minimums.copy(), np.ones(len(weights), bool)
    while is_free.any():
        shares[is_free] = weights[is_free] / weights[is_free].sum() * (total - minimums[~is_free].sum())
        if not (is_low := shares < minimums).any():
            break
        is_free &= ~is_low
        shares[is_low] = minimums[is_low]
    counts: Array = np.floor(shares)
    counts[np.argsort(counts - shares, kind="stable")[: total - int(counts.sum())]] += 1
    return counts
