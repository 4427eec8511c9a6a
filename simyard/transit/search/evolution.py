"""The evolutionary algorithm of Holliday and Dudek, optionally with the policy as a mutation operator."""

from collections.abc import Callable, Sequence

import numpy as np

from simyard.transit.city import City, Limits
from simyard.transit.cost import VIOLATION_WEIGHT, evaluate
from simyard.transit.definitions import Array, Routes
from simyard.transit.search.budget import Budget

RouteLists = list[list[int]]
RouteCompleter = Callable[[Sequence[Routes], np.random.Generator], list[RouteLists]]
"""A function that adds the one missing route to each network."""

POPULATION_SIZE = 10
_STEPS_PER_SELECTION = 2
_DROP_PROBABILITY = 0.2


def evolve(
    city: City,
    limits: Limits,
    alpha: float,
    budget: Budget,
    start: Routes,
    *,
    seed: int = 0,
    complete: RouteCompleter | None = None,
) -> RouteLists:
    """Return the lowest-cost feasible network seen, starting from the feasible network `start`.

    Half of the population mutates a route's end. The other half replaces a route by a shortest path, or by calling
    `complete` if it is given.
    """
    rng, mutator = np.random.default_rng(seed), _Mutator(city, complete)
    best = [list(route) for route in start]
    best_cost = evaluate(city, best, limits, alpha).cost
    networks, costs = [best] * POPULATION_SIZE, np.full(POPULATION_SIZE, best_cost)
    budget.finish_setup()
    while budget.get_spent_fraction() < 1:
        evaluation_count = min(_STEPS_PER_SELECTION * POPULATION_SIZE, budget.remaining_evaluations)
        for remaining_count in range(evaluation_count, 0, -POPULATION_SIZE):
            for index, mutant in mutator.mutate(networks, rng)[:remaining_count]:
                score = evaluate(city, mutant, limits, alpha)
                # The cost ignores terminals, so a non-terminal end is penalized like other violations.
                non_terminal_ends = sum(not city.terminal[route[end]] for route in mutant for end in (0, -1))
                cost = score.cost + VIOLATION_WEIGHT * non_terminal_ends
                if cost < costs[index]:
                    networks[index], costs[index] = mutant, cost
                if cost < best_cost and not (
                    non_terminal_ends or score.disconnected_pairs or score.stops_out_of_bounds
                ):
                    best, best_cost = mutant, cost
        selected = select_survivors(costs, rng)
        networks, costs = [networks[index] for index in selected], costs[selected]
        budget.record(evaluation_count, best_cost)
    return best


def select_survivors(costs: Array, rng: np.random.Generator) -> Array:
    """Return the index of each individual's replacement: its own if it survives, which is likelier at lower cost."""
    selected = np.arange(len(costs))
    fitness = (costs.max() - costs) / (np.ptp(costs) or 1)
    survives = rng.random(len(costs)) < 1 - np.exp(-fitness)
    if survives.any():
        probabilities = fitness[survives] / fitness[survives].sum()
        selected[~survives] = rng.choice(selected[survives], np.count_nonzero(~survives), p=probabilities)
    return selected


class _Mutator:
    def __init__(self, city: City, complete: RouteCompleter | None) -> None:
        self._city, self._complete = city, complete
        self._path_probabilities: dict[int, Array] = {}

    def mutate(self, networks: list[RouteLists], rng: np.random.Generator) -> list[tuple[int, RouteLists]]:
        """Return a mutated copy of each network, with its index."""
        order = rng.permutation(len(networks)).tolist()
        removed_routes, partial_networks = [], []
        for index in order:
            position = int(rng.integers(len(networks[index])))
            removed_routes.append(networks[index][position][:: 1 if rng.random() < 0.5 else -1])
            partial_networks.append(networks[index][:position] + networks[index][position + 1 :])
        half = len(order) // 2
        if self._complete:
            mutants = self._complete(partial_networks[:half], rng)
        else:
            mutants = [
                [*partial_networks[position], self._sample_shortest_path(removed_routes[position][0], rng)]
                for position in range(half)
            ]
        mutants += [
            [*partial_networks[position], self._mutate_end(removed_routes[position], rng)]
            for position in range(half, len(order))
        ]
        return list(zip(order, mutants, strict=True))

    def _sample_shortest_path(self, origin: int, rng: np.random.Generator) -> list[int]:
        """Sample a shortest path to a terminal, with probability proportional to the demand among its stops."""
        city = self._city
        if origin not in self._path_probabilities:
            paths = (city.find_shortest_path(origin, end) for end in range(len(city)))
            is_allowed = city.terminal & (np.arange(len(city)) != origin)
            served_demand = np.array([city.demand[np.ix_(path, path)].sum() for path in paths]) * is_allowed
            weights = served_demand if served_demand.any() else is_allowed
            self._path_probabilities[origin] = weights / weights.sum()
        return city.find_shortest_path(origin, int(rng.choice(len(city), p=self._path_probabilities[origin])))

    def _mutate_end(self, route: list[int], rng: np.random.Generator) -> list[int]:
        """Remove the last stop of a route, or append a random neighbor."""
        if rng.random() < _DROP_PROBABILITY:
            return route[:-1] if len(route) > 2 else route
        neighbors = [stop for stop in np.flatnonzero(self._city.adjacency[route[-1]]).tolist() if stop not in route]
        return [*route, neighbors[rng.integers(len(neighbors))]] if neighbors else route
