"""Anneal routes and frequencies together, for a given fleet."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from simyard.runtime.devices import get_core_count
from simyard.runtime.ml.checkpoints import Checkpoints
from simyard.runtime.progress import map_in_threads
from simyard.transit.city import City, Limits
from simyard.transit.config import ServiceConfig
from simyard.transit.definitions import Routes
from simyard.transit.frequencies.allocation import FleetAllocator
from simyard.transit.frequencies.assignment import allocate_strategies
from simyard.transit.frequencies.metropolis import TRIALS_PER_VISIT, FleetModel, FleetState, visit_routes
from simyard.transit.routes import RouteRules
from simyard.transit.search.annealing import anneal, repair_network
from simyard.transit.search.budget import Budget
from simyard.transit.search.chains import PaddedNetwork
from simyard.transit.search.moves import allocate_candidate_buffer, build_route_constraints, pad_routes

_START_ALPHAS = (1.0, 0.85, 0.6, 0.2)
_START_FRACTION = 0.2
_START_ALLOCATION_ROUNDS, _MAX_START_ALLOCATION_BATCHES = 6, 12
# Where waiting is below this share of a trip, the much faster search of routes alone gets more of the budget.
_SHORT_WAIT_SHARE, _SHORT_WAIT_FRACTION = 0.05, 0.4
_STAGE_COUNT = 20
_MIN_VISITS_PER_ROUND, _MAX_VISITS_PER_ROUND = 4, 12
_SEARCH_TOLERANCE = 2e-3
# Temperatures are fractions of the mean trip time per stop on the routes. They are lower where waiting is below
# the share that follows, because the first network, designed without waiting, is then nearly right.
_INITIAL_TEMPERATURE, _FINAL_TEMPERATURE = 1.0, 0.02
_FULL_TEMPERATURE_WAIT_SHARE = 0.25


class FleetPlan(NamedTuple):
    """The free routes of a network, and the service on all of its routes. Plans sort from best to worst."""

    missing_vehicles: float
    generalized_minutes: float
    routes: list[list[int]]
    vehicles: list[float]
    frequencies: list[float]

    def estimate_minutes(self) -> float:
        """Return the generalized time, raised by the share of missing vehicles. A slight overload can be repaired."""
        return self.generalized_minutes * (1 + self.missing_vehicles / sum(self.vehicles, 1e-9))


@dataclass(frozen=True)
class FleetProblem:
    """A city with its constraints and its fleet. Chains share one instance."""

    city: City
    limits: Limits
    rules: RouteRules
    fleet: int
    service: ServiceConfig

    @cached_property
    def model(self) -> FleetModel:
        city, service = self.city, self.service
        max_wait_minutes = service.wait_factor * 2 * city.diameter_minutes * self.limits.n_routes / self.fleet
        return FleetModel(
            leg_minutes=city.leg_minutes,
            has_demand=(city.demand.any(axis=0) | city.demand.any(axis=1)).astype(np.uint8),
            total_demand=city.total_demand,
            max_minutes=2 * (city.diameter_minutes + city.transfer_minutes + max_wait_minutes),
            layover_minutes=float(service.layover_minutes),
            wait_factor=float(service.wait_factor),
            vehicle_capacity=float(service.vehicle_capacity or math.inf),
        )


class _FleetChain:
    """A Markov chain that alternates changes to routes with changes to their vehicles."""

    def __init__(
        self, problem: FleetProblem, routes: Routes, max_evaluations: int, vehicles: Sequence[float] | None = None
    ) -> None:
        city, rules = problem.city, problem.rules
        self._model, self._constraints = problem.model, build_route_constraints(city, problem.limits, rules)
        max_stops, network = self._constraints.max_stops, [*rules.fixed_routes, *routes]
        self.allocator = allocator = FleetAllocator(
            city, network, problem.fleet, problem.service, rules.fixed_frequencies or (), max_stops
        )
        if vehicles is not None:
            allocator.reset(np.array(vehicles))
        self._base = allocate_strategies(city, allocator.lines, _SEARCH_TOLERANCE)
        self._trial = allocator.strategies._replace(initial_times=self._base.times, tolerance=_SEARCH_TOLERANCE)
        self._state = FleetState(
            *pad_routes(routes, max_stops),
            vehicles=allocator.current.vehicles.copy(),
            cycle_minutes=allocator.cycle_minutes,
            rng_state=np.zeros(1, np.uint64),
            buffer=allocate_candidate_buffer(self._constraints),
            candidate=np.empty(max_stops, np.uint16),
            is_visited=np.zeros(len(city), np.uint8),
            is_required=np.empty(len(city), np.uint8),
            route_positions=np.empty(len(city), np.int32),
            tried_savings=np.empty(TRIALS_PER_VISIT),
        )
        self.evaluations, self._max_evaluations, self.best = 0, max_evaluations, self.get_plan()

    @property
    def remaining_evaluations(self) -> int:
        return self._max_evaluations - self.evaluations

    @property
    def waiting_minutes(self) -> float:
        """The mean wait of a trip, which equals the saving per relative increase in all frequencies."""
        return float(self.allocator.current.savings.sum())

    def get_plan(self, *, is_best: bool = False) -> FleetPlan:
        """Return the current routes, with their current or their best allocation."""
        allocation = self.allocator.best if is_best else self.allocator.current
        routes = PaddedNetwork(math.inf, self._state.routes, self._state.route_lengths).to_lists()
        return FleetPlan(*allocation.rank, routes, allocation.vehicles.tolist(), allocation.frequencies.tolist())

    def reallocate(self, round_count: int, rng: np.random.Generator) -> None:
        if self.remaining_evaluations:
            self.evaluations += self.allocator.improve(round_count, rng, self.remaining_evaluations)
        if self.allocator.best.rank < self.best[:2]:
            self.best = self.get_plan(is_best=True)

    def run_round(self, relative_temperature: float, rng: np.random.Generator) -> None:
        """Visit some routes, and then reallocate the fleet."""
        state, allocator = self._state, self.allocator
        if route_count := len(state.routes):
            state.vehicles[:], state.rng_state[0] = allocator.current.vehicles, rng.integers(2**63)
            visit_count = min(max(route_count, _MIN_VISITS_PER_ROUND), _MAX_VISITS_PER_ROUND)
            scale_minutes = min(self.best.generalized_minutes, self.waiting_minutes / _FULL_TEMPERATURE_WAIT_SHARE)
            self.evaluations += visit_routes(
                self._constraints,
                self._model,
                state,
                allocator.lines,
                self._base,
                self._trial,
                np.resize(rng.permutation(route_count), visit_count),
                allocator.price,
                relative_temperature * scale_minutes / int(state.route_lengths.sum()),
                self.remaining_evaluations,
            )
            allocator.reset(state.vehicles.copy())
        self.reallocate(1, rng)


def anneal_with_fleet(
    problem: FleetProblem,
    budget: Budget,
    *,
    seed: int = 0,
    chains: int = 2,
    start: Routes | None = None,
    checkpoints: Checkpoints | None = None,
) -> FleetPlan:
    """Return the best plan found within the budget, which may have `missing_vehicles`.

    Short anneals of the routes alone give the first network. Chains then change routes and vehicles together, and
    after each stage the better half replace the worse.

    Args:
        start: Initial free routes along streets, which need not be feasible.

    Raises:
        NoFeasibleNetworkError: If no routes satisfy the limits and rules.
    """
    if checkpoint := checkpoints and checkpoints.restore():
        best, *population = (FleetPlan(*plan) for plan in checkpoint["plans"])
        prices, stage, first_fraction = checkpoint["prices"], checkpoint["stage"], checkpoint["first_fraction"]
        budget.restore(checkpoint)
    else:
        plans = _create_first_plans(problem, budget, seed, chains, start)
        best, first = min(plans), min(plans, key=lambda plan: plan.estimate_minutes())
        population, prices = [first] * chains, [first.generalized_minutes / problem.fleet] * chains
        stage, first_fraction = 0, budget.get_spent_fraction()

    def get_progress(pending_evaluations: int = 0) -> float:
        return float((budget.get_spent_fraction(pending_evaluations) - first_fraction) / max(1 - first_fraction, 1e-9))

    def get_checkpoint() -> dict[str, Any]:
        plans = list(map(tuple, (best, *population)))
        return {"plans": plans, "prices": prices, "stage": stage, "first_fraction": first_fraction} | budget.save()

    with ThreadPoolExecutor(min(chains, get_core_count())) as pool:
        while budget.get_spent_fraction() < 1:
            stage = max(stage, math.floor(get_progress() * _STAGE_COUNT)) + 1
            run_stage = partial(_run_stage, problem, lambda count: get_progress(count * chains), stage / _STAGE_COUNT)
            rngs = [np.random.default_rng([seed, stage, index]) for index in range(chains)]
            results = map_in_threads(
                pool, run_stage, population, prices, budget.split_remaining_evaluations(chains), rngs
            )
            best = min(best, *(chain.best for chain in results))
            budget.record(sum(chain.evaluations for chain in results), _get_feasible_minutes(best))
            price = max(chain.allocator.price for chain in results)
            ranked = sorted(results, key=lambda chain: chain.allocator.current.compute_energy(price))
            survivors = [ranked[index % ((chains + 1) // 2)] for index in range(chains)]
            population, prices = (
                [chain.get_plan() for chain in survivors],
                [chain.allocator.price for chain in survivors],
            )
            if checkpoints:
                checkpoints.save_if_due(get_checkpoint)
    return best


def _run_stage(
    problem: FleetProblem,
    get_progress: Callable[[int], float],
    until: float,
    plan: FleetPlan,
    price: float,
    max_evaluations: int,
    rng: np.random.Generator,
) -> _FleetChain:
    """Run a new chain from `plan` until `get_progress` of its evaluations is `until`, within `max_evaluations`."""
    chain = _FleetChain(problem, plan.routes, max_evaluations, plan.vehicles)
    chain.allocator.price = price
    while chain.remaining_evaluations and (
        (progress := get_progress(chain.evaluations)) < until or not chain.evaluations
    ):
        chain.run_round(_INITIAL_TEMPERATURE * (_FINAL_TEMPERATURE / _INITIAL_TEMPERATURE) ** progress, rng)
    return chain


def _create_first_plans(
    problem: FleetProblem, budget: Budget, seed: int, chains: int, start: Routes | None
) -> list[FleetPlan]:
    """Return plans for the repaired `start`, and for short anneals of the routes alone at several alphas."""
    city, limits, rules, rng = problem.city, problem.limits, problem.rules, np.random.default_rng(seed)
    results: list[_FleetChain] = []

    def add_network(routes: Routes) -> None:
        """Allocate the fleet, for longer if the network is overloaded and would otherwise be the best."""
        chain = _FleetChain(problem, routes, budget.remaining_evaluations)
        minutes_to_beat = min((_get_feasible_minutes(other.best) for other in results), default=0)
        for _ in range(_MAX_START_ALLOCATION_BATCHES):
            chain.reallocate(_START_ALLOCATION_ROUNDS, rng)
            is_promising = chain.best.missing_vehicles and chain.best.generalized_minutes < minutes_to_beat
            if not is_promising or budget.get_spent_fraction(chain.evaluations) >= 1:
                break
        results.append(chain)
        budget.record(chain.evaluations, _get_feasible_minutes(chain.best))

    def add_annealed_network(alpha: float, fraction: float) -> None:
        routes = results[0].best.routes
        if budget.remaining_evaluations:
            share = budget.create_share(fraction)
            routes = anneal(city, limits, alpha, share, seed=seed, chains=chains, start=routes, rules=rules)
            budget.record(share.evaluation_count, math.inf)
        add_network(routes)

    if len(rules.fixed_routes) == limits.n_routes:
        add_network([])
    else:
        add_network(repair_network(city, limits, start, budget, seed, rules))
        for alpha in _START_ALPHAS:
            add_annealed_network(alpha, _START_FRACTION / len(_START_ALPHAS))
        alpha, chain = min(
            zip(_START_ALPHAS, results[1:], strict=True), key=lambda item: item[1].best.estimate_minutes()
        )
        if (
            chain.waiting_minutes < _SHORT_WAIT_SHARE * chain.best.generalized_minutes
            and budget.get_spent_fraction() < 0.5
        ):
            add_annealed_network(alpha, _SHORT_WAIT_FRACTION)
    return [chain.best for chain in results]


def _get_feasible_minutes(plan: FleetPlan) -> float:
    return math.inf if plan.missing_vehicles else plan.generalized_minutes
