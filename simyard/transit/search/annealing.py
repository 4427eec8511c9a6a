"""Parallel simulated annealing. Given a large budget, it anneals a population of networks and recombines them."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from queue import SimpleQueue
from threading import Event
from typing import Any, NamedTuple

import numpy as np

from simyard.runtime.devices import get_core_count
from simyard.runtime.ml.checkpoints import Checkpoints
from simyard.runtime.progress import map_in_threads
from simyard.transit.city import City, Limits
from simyard.transit.definitions import Array, Routes
from simyard.transit.feasibility import violations
from simyard.transit.routes import NO_RULES, RouteRules
from simyard.transit.search.budget import Budget, NoFeasibleNetworkError
from simyard.transit.search.chains import Chain, PaddedNetwork, SearchProblem
from simyard.transit.search.diversity import compute_mean_distance, select_diverse

_INITIAL_UPHILL_RATE, _FINAL_UPHILL_RATE = 0.1, 0.002
_WARM_UP_FRACTION, _QUENCH_FRACTION = 0.02, 0.02
_STAGE_COUNT = 40
_MIN_POPULATION_SIZE, _MAX_POPULATION_SIZE = 32, 2000
_SHRINKING_FRACTION, _FINAL_POPULATION_SIZE = 0.7, 16
_DIVERSE_POPULATION_SIZE = 80
_INITIAL_DISTANCE_FACTOR, _DISTANCE_END_FRACTION = 0.6, 0.95
_MIN_CROSSOVER_ALPHA = 0.5  # Below this, routes overlap so little that a crossover is usually disconnected.

# Evaluation counts, as multiples of the total number of stops on all routes (or its square).
_MEMBER_EVALUATIONS_PER_STOP_SQUARED = 3
_CHILD_EVALUATIONS_PER_STOP = 25
_CHILDREN_PER_MEMBER = 45


class _ChainResult(NamedTuple):
    best: PaddedNetwork
    current: PaddedNetwork
    temperature: float
    evaluations: int


@dataclass
class _SearchState:
    """The state that a search carries between rounds, and saves in checkpoints."""

    best: PaddedNetwork
    population: list[PaddedNetwork]
    temperatures: list[float]
    """The last temperature of each member of the population."""
    round_count: int = 0
    chain_evaluations: float = 0.0
    """The expected total number of evaluations for one chain."""
    initial_population_size: int = 0
    """The population size at which crossover starts, or 0 to anneal one network for each chain."""
    is_crossover_phase: bool = False
    total_stop_count: int = 0
    """The total number of stops on all routes."""
    use_integer_times: bool = True
    initial_temperature: float = 0.0
    initial_distance: float = 0.0
    """The distance that a diverse population keeps between its members at first."""


def anneal(
    city: City,
    limits: Limits,
    alpha: float,
    budget: Budget,
    *,
    seed: int = 0,
    chains: int = 2,
    start: Routes | None = None,
    rules: RouteRules = NO_RULES,
    diverse_population: bool = False,
    checkpoints: Checkpoints | None = None,
) -> list[list[int]]:
    """Return the lowest-cost feasible network found within the budget, without its fixed routes.

    Args:
        chains: The number of chains that share the budget. The core count does not change the result.
        start: Initial routes along streets, which need not be feasible. Default: random routes.
        diverse_population: If the budget allows a population, keep a distance between its members.

    Raises:
        NoFeasibleNetworkError: If no feasible network was found.
    """
    with ThreadPoolExecutor(min(chains, get_core_count())) as pool:
        annealer = _Annealer(SearchProblem(city, limits, alpha, rules), budget, seed, chains, pool, diverse_population)
        return annealer.run(start, checkpoints).to_lists()


def repair_network(
    city: City, limits: Limits, routes: Routes | None, budget: Budget, seed: int = 0, rules: RouteRules = NO_RULES
) -> list[list[int]]:
    """Return a feasible network reached by random moves from `routes` or from random ones, regardless of its cost."""
    with ThreadPoolExecutor(1) as pool:
        annealer = _Annealer(SearchProblem(city, limits, 0, rules), budget, seed, 1, pool)
        return annealer.find_feasible_network(routes).to_lists()


class _Annealer:
    def __init__(
        self,
        problem: SearchProblem,
        budget: Budget,
        seed: int,
        chains: int,
        pool: ThreadPoolExecutor,
        is_diverse: bool = False,
    ) -> None:
        self._budget, self._seed, self._chain_count, self._pool = budget, seed, chains, pool
        self._is_diverse = is_diverse
        self._set_problem(problem)
        self._state = _SearchState(problem.pad_network([[0]] * problem.free_route_count), [], [])

    def run(self, start: Routes | None, checkpoints: Checkpoints | None) -> PaddedNetwork:
        self._budget.finish_setup()
        if checkpoint := checkpoints and checkpoints.restore():
            self._restore_checkpoint(checkpoint)
        else:
            self._warm_up(self.find_feasible_network(start))
        state = self._state
        while self._budget.get_spent_fraction() < 1:
            if not state.initial_population_size:
                self._run_annealing_stage()
            elif not state.is_crossover_phase:
                self._grow_population()
            elif self._is_diverse:
                self._run_diverse_generation()
            else:
                self._run_crossover()
            if checkpoints:
                checkpoints.save_if_due(self._get_checkpoint)
        return state.best

    def find_feasible_network(self, start: Routes | None) -> PaddedNetwork:
        problem, found_event = self._problem, Event()

        def repair_chain(chain: Chain, rng: np.random.Generator) -> None:
            chain.reset(problem.create_random_network(rng) if start is None else problem.pad_network(start), rng)
            is_feasible = chain.repair(lambda: self._estimate_spent_fraction(chain) >= 1 or found_event.is_set())
            # Stopping other chains is nondeterministic, so it is allowed only under a time budget.
            if is_feasible and self._budget.seconds:
                found_event.set()

        results = self._run_round([repair_chain] * self._chain_count)
        chain_violations = [
            violations(
                problem.city, [*problem.rules.fixed_routes, *result.current.to_lists()], problem.limits, problem.rules
            )
            for result in results
        ]
        if fewest_violations := min(chain_violations, key=len):
            raise NoFeasibleNetworkError(
                f"found no feasible network in {self._budget}; in the last one tried, {fewest_violations[0].message}. "
                "The limits may be impossible on these streets: allow more routes, or a wider range of stops"
            )
        return results[chain_violations.index([])].current

    def _set_problem(self, problem: SearchProblem) -> None:
        self._problem = problem
        self._idle_chains: SimpleQueue[Chain] = SimpleQueue()
        for _ in range(min(self._chain_count, get_core_count())):
            chain = Chain(problem)
            chain.run(0, 0)  # Compile before the schedule starts.
            self._idle_chains.put(chain)

    def _run_round(self, jobs: Sequence[Callable[[Chain, np.random.Generator], None]]) -> list[_ChainResult]:
        """Run jobs in parallel, each with its own random stream, and keep the best network."""
        state, evaluation_limits = self._state, self._budget.split_remaining_evaluations(len(jobs))

        def run_job(index: int) -> _ChainResult:
            chain = self._idle_chains.get()
            chain.max_evaluations = evaluation_limits[index]
            try:
                jobs[index](chain, np.random.default_rng([self._seed, state.round_count, index]))
                return _ChainResult(chain.best, chain.current, chain.temperature, chain.evaluations)
            finally:
                self._idle_chains.put(chain)

        results = map_in_threads(self._pool, run_job, range(len(jobs)))
        state.best = min(state.best, *(result.best for result in results), key=lambda network: network.cost)
        state.round_count += 1
        self._budget.record(sum(result.evaluations for result in results), state.best.cost)
        return results

    def _estimate_spent_fraction(self, chain: Chain) -> float:
        """Return the spent fraction of the budget, if every chain has done as much as `chain` in this round."""
        return max(self._budget.get_spent_fraction(chain.evaluations * self._chain_count), chain.is_exhausted)

    def _warm_up(self, start: PaddedNetwork) -> None:
        """Calibrate the initial temperature and the evaluation rate, and decide whether to use a population."""
        state, budget, problem = self._state, self._budget, self._problem
        state.best = start
        start_fraction, start_evaluations = budget.get_spent_fraction(), budget.evaluation_count
        end_fraction = start_fraction + _WARM_UP_FRACTION * max(1 - start_fraction, 0)

        def calibrate_chain(chain: Chain, rng: np.random.Generator) -> None:
            chain.reset(start, rng)
            chain.temperature = 0.02 / int(start.route_lengths.sum())
            while True:
                chain.run(2, 100, _INITIAL_UPHILL_RATE, gain=0.2 if chain.evaluations < 20_000 else 0.03)
                if self._estimate_spent_fraction(chain) >= end_fraction:
                    break

        results = self._run_round([calibrate_chain] * self._chain_count)
        state.temperatures = [result.temperature for result in results]
        state.initial_temperature = state.temperatures[0]
        state.population = [result.current for result in results]
        state.total_stop_count = int(state.best.route_lengths.sum())
        remaining_evaluations = (
            (budget.evaluation_count - start_evaluations)
            * (1 - budget.get_spent_fraction())
            / max(budget.get_spent_fraction() - start_fraction, 1e-12)
        )
        state.chain_evaluations = remaining_evaluations / self._chain_count
        initial_population_size = (
            remaining_evaluations / 2 / max(self._member_evaluations, _CHILDREN_PER_MEMBER * self._child_evaluations)
        )
        if initial_population_size >= _MIN_POPULATION_SIZE and problem.alpha >= _MIN_CROSSOVER_ALPHA:
            max_size = _DIVERSE_POPULATION_SIZE if self._is_diverse else _MAX_POPULATION_SIZE
            state.initial_population_size = min(int(initial_population_size), max_size)
            state.population = []
            state.temperatures = []

        if problem.alpha > 0 and problem.is_near_overflow(state.best):
            state.use_integer_times = False
            self._set_problem(replace(problem, use_integer_times=False))

    @property
    def _member_evaluations(self) -> int:
        return _MEMBER_EVALUATIONS_PER_STOP_SQUARED * self._state.total_stop_count**2

    @property
    def _child_evaluations(self) -> int:
        return _CHILD_EVALUATIONS_PER_STOP * self._state.total_stop_count

    def _follow_schedule(
        self, chain: Chain, evaluations: float, get_progress: Callable[[], float], until: float
    ) -> None:
        """Follow the uphill-rate schedule until `get_progress()` is `until`. It reaches 1 after `evaluations`."""
        move_count = int(np.clip(evaluations / (100 * self._problem.free_route_count), 100, 300))
        visit_count = int(np.clip(evaluations / (200 * move_count), 1, 20))
        gain = float(np.clip(20 * visit_count * move_count / max(evaluations, 1), 0.02, 0.1))
        while (progress := get_progress()) < min(until, 1 - _QUENCH_FRACTION):
            chain.run(
                visit_count,
                move_count,
                _INITIAL_UPHILL_RATE * (_FINAL_UPHILL_RATE / _INITIAL_UPHILL_RATE) ** progress,
                gain,
            )
        if until >= 1:
            final_temperature = chain.temperature
            chain.restore_best()
            while (progress := get_progress()) < 1:
                chain.temperature = final_temperature * 0.5 * (1 - progress) / _QUENCH_FRACTION
                chain.run(visit_count, move_count)
            chain.temperature = final_temperature

    def _run_annealing_stage(self) -> None:
        """Run one stage of a single long anneal, then replace the worse half of the chains by the better half."""
        state = self._state
        until = (math.floor(self._budget.get_spent_fraction() * _STAGE_COUNT) + 1) / _STAGE_COUNT

        def anneal_stage(index: int, chain: Chain, rng: np.random.Generator) -> None:
            chain.reset(state.best if until >= 1 else state.population[index], rng)
            chain.temperature = state.temperatures[index]
            self._follow_schedule(chain, state.chain_evaluations, partial(self._estimate_spent_fraction, chain), until)

        results = self._run_round([partial(anneal_stage, index) for index in range(self._chain_count)])
        ranked = sorted(results, key=lambda result: result.best.cost)
        survivors = [ranked[index % ((self._chain_count + 1) // 2)] for index in range(self._chain_count)]
        state.population = [result.current for result in survivors]
        state.temperatures = [result.temperature for result in survivors]

    def _grow_population(self) -> None:
        """Anneal one new member of the population for each chain."""
        state, evaluations = self._state, self._member_evaluations

        def anneal_member(chain: Chain, rng: np.random.Generator) -> None:
            chain.reset(self._problem.create_random_network(rng), rng)
            if not chain.repair(lambda: chain.evaluations > evaluations / 4):
                chain.reset(state.best, rng)
            chain.temperature = state.initial_temperature
            self._follow_schedule(
                chain,
                evaluations,
                lambda: max(
                    chain.evaluations / evaluations, self._budget.get_spent_fraction() // 1, chain.is_exhausted
                ),
                1,
            )

        results = self._run_round([anneal_member] * self._chain_count)
        state.population += [result.best for result in results if result.best.cost < math.inf]
        state.temperatures += [result.temperature for result in results]
        state.is_crossover_phase = len(state.population) >= (
            state.initial_population_size if self._budget.get_spent_fraction() < 0.5 else 2
        )

    def _run_crossover(self) -> None:
        """Cross pairs of networks and anneal each child briefly. A child that beats its worse parent replaces it."""
        state, population = self._state, self._state.population
        # The population shrinks so that it converges as the budget ends.
        population.sort(key=lambda member: member.cost)
        size_factor = ((1 - self._budget.get_spent_fraction()) / _SHRINKING_FRACTION) ** 2
        del population[max(int(state.initial_population_size * size_factor), _FINAL_POPULATION_SIZE) :]
        order = np.random.default_rng([self._seed, state.round_count]).permutation(len(population))
        pairs = order[: min(len(order) // 2, 8 * self._chain_count) * 2].reshape(-1, 2)
        for pair, child in zip(pairs, self._create_children(pairs), strict=True):
            worse_parent = max(pair, key=lambda index: population[index].cost)
            is_new = not any(math.isclose(child.cost, member.cost, rel_tol=1e-9) for member in population)
            if is_new and child.cost < population[worse_parent].cost:
                population[worse_parent] = child

    def _run_diverse_generation(self) -> None:
        """Add a child for each member, and select survivors at a minimum distance that falls with the budget."""
        state, size = self._state, len(self._state.population)
        state.initial_distance = state.initial_distance or _INITIAL_DISTANCE_FACTOR * compute_mean_distance(
            state.population
        )
        state.population.sort(key=lambda member: member.cost)
        # Each parent is the better of two random members.
        pairs = np.random.default_rng([self._seed, state.round_count]).integers(size, size=(size, 2, 2)).min(axis=2)
        children = [child for child in self._create_children(pairs) if child.cost < math.inf]
        min_distance = state.initial_distance * (1 - self._budget.get_spent_fraction() / _DISTANCE_END_FRACTION)
        state.population = select_diverse(state.population + children, size, max(min_distance, 1))

    def _create_children(self, pairs: Array) -> list[PaddedNetwork]:
        """Cross each pair of indices into the population, and anneal the child briefly."""
        population, initial_temperature = self._state.population, float(np.median(self._state.temperatures))

        def anneal_child(first: PaddedNetwork, second: PaddedNetwork, chain: Chain, rng: np.random.Generator) -> None:
            chain.reset(first, rng)
            chain.set_to_crossover(first, second)
            for cooling_factor in (1, 0.7, 0.45, 0.2):
                chain.temperature = cooling_factor * initial_temperature
                chain.run(max(self._child_evaluations // 320, self._problem.free_route_count), 100)

        jobs = [partial(anneal_child, population[first], population[second]) for first, second in pairs]
        return [result.best for result in self._run_round(jobs)]

    def _get_checkpoint(self) -> dict[str, Any]:
        state = self._state
        networks = [(network.cost, network.to_lists()) for network in (state.best, *state.population)]
        return {"state": vars(state) | {"best": None, "population": None}, "networks": networks, **self._budget.save()}

    def _restore_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        problem = self._problem
        best, *population = (problem.pad_network(routes)._replace(cost=cost) for cost, routes in checkpoint["networks"])
        self._state = _SearchState(**checkpoint["state"] | {"best": best, "population": population})
        self._set_problem(replace(problem, use_integer_times=self._state.use_integer_times))
        self._budget.restore(checkpoint)
