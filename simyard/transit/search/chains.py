"""One annealing chain, with its adaptive temperature control."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simyard.runtime.progress import raise_if_cancelled
from simyard.transit.city import City, LegTimes, Limits
from simyard.transit.cost import compute_trip_minutes
from simyard.transit.definitions import Array, Routes
from simyard.transit.feasibility import find_demand_groups
from simyard.transit.routes import NO_RULES, RouteRules, compute_round_trip_minutes
from simyard.transit.search.budget import UNLIMITED_EVALUATIONS
from simyard.transit.search.incremental_cost import allocate_padded, build_travel_data
from simyard.transit.search.metropolis import (
    BEST_ENERGY,
    EVALUATION_COUNT,
    EVALUATION_LIMIT,
    REJECTED_COUNT,
    SWEEP_POSITION,
    UPHILL_SUM,
    ChainState,
    EnergyWeights,
    cross_networks,
    run_metropolis,
)
from simyard.transit.search.moves import allocate_candidate_buffer, build_route_constraints, pad_routes
from simyard.transit.trips import add_route

_VIOLATION_ENERGY = 1e15
_MIN_TEMPERATURE, _MAX_TEMPERATURE = 1e-14, 1e3
_VIOLATIONS_ONLY = EnergyWeights(0.0, 0.0, 1.0)
_REPAIR_TEMPERATURES = (0.05, 0.1, 0.15, 0.25)


class PaddedNetwork(NamedTuple):
    """Routes as padded rows, with their cost. The cost is infinite until a chain has found the network feasible."""

    cost: float
    routes: Array
    route_lengths: Array

    def to_lists(self) -> list[list[int]]:
        return [route[:length].tolist() for route, length in zip(self.routes, self.route_lengths, strict=True)]


@dataclass
class SearchProblem:
    """A city, its limits and alpha, in the form that kernels use. Chains share one instance.

    The networks of a search hold only the `free_route_count` routes that are not fixed.
    """

    city: City
    limits: Limits
    alpha: float
    rules: RouteRules = NO_RULES
    use_integer_times: bool = True
    """Use uint8 or uint16 times if they are exact."""

    def __post_init__(self) -> None:
        city, alpha, fixed = self.city, float(self.alpha), self.rules.fixed_routes
        ticks = (self.use_integer_times and city.integer_leg_times) or LegTimes(
            city.leg_minutes.astype(np.float32), 1, city.transfer_minutes
        )
        self.free_route_count, self._ticks_per_minute = self.limits.n_routes - len(fixed), ticks.ticks_per_minute
        self.constraints = build_route_constraints(city, self.limits, self.rules)
        self.demand_groups = find_demand_groups(city, fixed)
        self._fixed_minutes = compute_trip_minutes(city, fixed) if fixed else np.where(np.eye(len(city)), 0, np.inf)
        self.travel, demand_unit = build_travel_data(city, ticks, self._fixed_minutes)
        cost_per_tick = 1 / (city.diameter_minutes * ticks.ticks_per_minute)
        trip_weight = alpha * demand_unit * cost_per_tick
        route_weight = (1 - alpha) * 2 / self.limits.n_routes * cost_per_tick
        self.weights = EnergyWeights(float(trip_weight), route_weight, _VIOLATION_ENERGY)
        fixed_cost = (
            (1 - alpha) * sum(compute_round_trip_minutes(city, route) for route in fixed) / self.limits.n_routes
        )
        self.energy_offset = float((alpha * city.transfer_minutes - fixed_cost) / city.diameter_minutes)
        """Energy minus cost. Kernels charge a transfer penalty for a trip's first ride, and omit the fixed routes."""

    def pad_network(self, routes: Routes) -> PaddedNetwork:
        """Pad routes that follow streets and repeat no stop. Routes longer than `max_stops` are truncated."""
        return PaddedNetwork(math.inf, *pad_routes(routes, self.constraints.max_stops))

    def allocate_trip_times(self, level_count: int) -> Array:
        """Allocate `level_count` trip-time matrices of the fixed routes alone."""
        leg_times = self.travel.leg_times
        trip_times = allocate_padded((level_count, len(leg_times)), leg_times, leg_times.dtype)
        trip_times[:] = np.inf if leg_times.dtype.kind == "f" else np.iinfo(leg_times.dtype).max
        if self.rules.fixed_routes:
            ticks = self._fixed_minutes * self._ticks_per_minute + self.travel.transfer_time
            is_integer = leg_times.dtype.kind != "f"
            trip_times[..., : len(leg_times)] = np.minimum(ticks.round(), trip_times.max()) if is_integer else ticks
        trip_times[:, range(len(leg_times)), range(len(leg_times))] = 0
        return trip_times

    def is_near_overflow(self, network: PaddedNetwork) -> bool:
        """Return whether a trip is so long that similar networks could overflow the integer type and be skipped."""
        leg_times, trip_times = self.travel.leg_times, self.allocate_trip_times(1)[0]
        if leg_times.dtype.kind == "f":
            return False
        for route, length in zip(network.routes, network.route_lengths, strict=True):
            add_route(trip_times, leg_times, route[:length], self.travel.transfer_time)
        return bool(trip_times[:, : len(leg_times)][self.city.demand > 0].max() > 0.8 * np.iinfo(leg_times.dtype).max)

    def create_random_network(self, rng: np.random.Generator) -> PaddedNetwork:
        """Return routes of one random terminal each, for `Chain.repair` to grow."""
        first_stops = np.flatnonzero(self.constraints.terminal & self.constraints.can_start)
        return self.pad_network(rng.choice(first_stops, (self.free_route_count, 1)).tolist())


class Chain:
    """A Markov chain over networks. Use it from one thread at a time; its kernels release the GIL."""

    def __init__(self, problem: SearchProblem) -> None:
        self.problem, self.temperature = problem, _MIN_TEMPERATURE
        self.max_evaluations = UNLIMITED_EVALUATIONS
        """Once `evaluations` reaches this, the chain tries no more candidates."""
        leg_times, stop_count, n_routes = problem.travel.leg_times, len(problem.city), problem.free_route_count
        trip_times = problem.allocate_trip_times(max((n_routes - 1).bit_length(), 1) + 2)
        _, routes, route_lengths = problem.pad_network([[0]] * n_routes)
        self._state = ChainState(
            routes=routes,
            route_lengths=route_lengths,
            best_routes=routes.copy(),
            best_route_lengths=route_lengths.copy(),
            counters=np.zeros(6),
            rng_state=np.zeros(1, np.uint64),
            order=np.arange(n_routes),
            trip_times=trip_times,
            stop_savings=allocate_padded((1,), leg_times, np.float32),
            improved_stops=np.empty(stop_count, np.uint16),
            buffer=allocate_candidate_buffer(problem.constraints),
            is_visited=np.zeros(stop_count, np.uint8),
            route_positions=np.empty(stop_count, np.int32),
            components=np.empty(stop_count, np.int32),
            group_components=np.empty((stop_count, 3), np.int32),
        )

    @property
    def evaluations(self) -> int:
        """The number of evaluations since `reset`."""
        return int(self._state.counters[EVALUATION_COUNT])

    @property
    def is_exhausted(self) -> bool:
        return self.evaluations >= self.max_evaluations

    @property
    def current(self) -> PaddedNetwork:
        return PaddedNetwork(math.inf, self._state.routes.copy(), self._state.route_lengths.copy())

    @property
    def best(self) -> PaddedNetwork:
        """The lowest-cost feasible network since `reset`."""
        state = self._state
        cost = float(state.counters[BEST_ENERGY]) - self.problem.energy_offset
        return PaddedNetwork(cost, state.best_routes.copy(), state.best_route_lengths.copy())

    def reset(self, network: PaddedNetwork, rng: np.random.Generator) -> None:
        """Start from `network`, and discard all state except the temperature, so that earlier work has no effect."""
        state = self._state
        state.counters[:], state.counters[BEST_ENERGY], state.order[:] = 0, math.inf, range(len(state.order))
        state.rng_state[0] = rng.integers(2**63)
        self._set_network(network)

    def set_to_crossover(self, first: PaddedNetwork, second: PaddedNetwork) -> None:
        """Replace the network by a child of two networks. Later steps remove its violations first."""
        routes = np.stack([first.routes, second.routes])
        route_lengths = np.stack([first.route_lengths, second.route_lengths])
        cross_networks(self.problem.travel, self.problem.weights, self._state, routes, route_lengths)
        self._state.counters[SWEEP_POSITION] = 0
        self._set_evaluations(self.evaluations + len(first.route_lengths) ** 2)

    def repair(self, is_out_of_budget: Callable[[], bool]) -> bool:
        """Minimize violations, ignoring cost, until there are none or the budget ends. Return whether it succeeded."""
        counters, call_count = self._state.counters, 0
        while True:
            temperature = _REPAIR_TEMPERATURES[call_count // 500 % len(_REPAIR_TEMPERATURES)]
            self._run_steps(_VIOLATIONS_ONLY, temperature, 8, 50 if call_count else 0)
            call_count += 1
            if counters[BEST_ENERGY] < math.inf or self.is_exhausted or is_out_of_budget():
                break
        is_feasible = bool(counters[BEST_ENERGY] < math.inf)
        self._set_network(self.best if is_feasible else self.current)
        counters[BEST_ENERGY] = math.inf
        return is_feasible

    def run(
        self, visit_count: int, move_count: int, target_uphill_rate: float | None = None, gain: float = 0.1
    ) -> None:
        """Run Metropolis steps, then adjust the temperature toward `target_uphill_rate`, if given.

        The uphill rate is the sum of accepted energy increases, divided by the temperature, per rejected candidate.
        It is dimensionless and increases with temperature, so one schedule serves every city and alpha.
        """
        counters = self._state.counters
        counters[UPHILL_SUM] = counters[REJECTED_COUNT] = 0
        self._run_steps(self.problem.weights, self.temperature, visit_count, move_count)
        if target_uphill_rate is not None:
            uphill_rate = counters[UPHILL_SUM] / counters[REJECTED_COUNT] if counters[REJECTED_COUNT] else math.inf
            factor = math.exp(gain * max(1 - uphill_rate / target_uphill_rate, -3))
            self.temperature = min(max(self.temperature * factor, _MIN_TEMPERATURE), _MAX_TEMPERATURE)

    def restore_best(self) -> None:
        if self._state.counters[BEST_ENERGY] < math.inf:
            self._set_network(self.best)

    def _set_network(self, network: PaddedNetwork) -> None:
        self._state.routes[:], self._state.route_lengths[:] = network.routes, network.route_lengths
        self._state.counters[SWEEP_POSITION] = 0

    def _run_steps(self, weights: EnergyWeights, temperature: float, visit_count: int, move_count: int) -> None:
        raise_if_cancelled()
        problem, previous_evaluations = self.problem, self.evaluations
        self._state.counters[EVALUATION_LIMIT] = self.max_evaluations
        run_metropolis(
            problem.constraints,
            problem.travel,
            problem.demand_groups,
            weights,
            self._state,
            temperature,
            visit_count,
            move_count,
        )
        self._set_evaluations(max(self.evaluations, previous_evaluations + visit_count))  # Even if no move exists.

    def _set_evaluations(self, count: int) -> None:
        self._state.counters[EVALUATION_COUNT] = min(count, self.max_evaluations)
