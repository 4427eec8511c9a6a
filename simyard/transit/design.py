"""Design a network for a city with one of the four search methods, or together with its frequencies."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from simyard.errors import InputError
from simyard.runtime.devices import get_core_count
from simyard.runtime.ml.checkpoints import Checkpoints
from simyard.transit.city import City, Limits
from simyard.transit.config import Search, ServiceConfig
from simyard.transit.cost import evaluate
from simyard.transit.feasibility import check_fleet, check_limits, violations
from simyard.transit.learning.policyfiles import load_policy
from simyard.transit.routes import NO_RULES, DirectedRoute, Network, Route, RouteRules, get_patterns
from simyard.transit.search.annealing import anneal, repair_network
from simyard.transit.search.budget import Budget, HistoryEntry, NoFeasibleNetworkError
from simyard.transit.search.evolution import RouteCompleter, evolve

if TYPE_CHECKING:
    from simyard.transit.learning.sampling import Sampler

_DETERMINISTIC_CHAIN_COUNT = 2
_INITIAL_SAMPLE_COUNT = 100
_INITIAL_SAMPLING_FRACTION = 0.25
_STOPS_PER_BATCH = 2000


@dataclass(frozen=True)
class DesignResult:
    """A feasible network, with the search's effort and history."""

    routes: list[Route]
    """The 0-based stops of each route. Any fixed routes come first."""
    evaluations: int
    seconds: float
    history: list[HistoryEntry]
    frequencies: list[float] | None = None
    """The trips an hour of each route, in a design with a fleet."""


def design(
    city: City,
    limits: Limits,
    alpha: float,
    search: Search,
    *,
    rules: RouteRules = NO_RULES,
    initial_routes: Network = (),
    policy: Path | None = None,
    checkpoints: Checkpoints | None = None,
) -> DesignResult:
    """Search for a low-cost feasible network until the budget is spent.

    Args:
        alpha: The weight of passenger time, from 0 to 1. Operator time has weight 1 - alpha.
        rules: Constraints besides the limits. Only the method `anneal` takes any.
        initial_routes: The network that `anneal` starts from. If it is feasible, the result is no worse.
        policy: A file from `simyard transit train`. Default: the bundled policy.
        checkpoints: Where annealing saves its state, and resumes from.

    Raises:
        InputError: If no network can satisfy the limits.
        NoFeasibleNetworkError: If none was found within the budget.
    """
    budget = Budget(search.budget_seconds, search.evaluations)
    check_limits(city, limits, rules)
    if search.uses_policy and (rules != NO_RULES or initial_routes):
        raise InputError(f"rules and initial routes need the method anneal with a random start, not {search}")
    start = _convert_initial_routes(city, limits, rules, initial_routes)
    if search.uses_policy:
        from simyard.transit.learning.sampling import Sampler

        loaded_policy = load_policy(policy)
        sampler = Sampler(loaded_policy, city, limits, alpha)
        start = _find_best_sample(sampler, city, limits, budget, search)
        if search.method == "lc" and violations(city, start, limits):  # Other methods repair their start.
            start = Sampler(loaded_policy, city, limits, alpha, force_linking=True).best(1, search.seed).routes

    if len(rules.fixed_routes) == limits.n_routes:
        routes = []
    elif search.method == "anneal":
        chains = _count_chains(search)
        routes = anneal(
            city,
            limits,
            alpha,
            budget,
            seed=search.seed,
            chains=chains,
            start=start,
            rules=rules,
            diverse_population=search.diverse_population,
            checkpoints=checkpoints,
        )
    else:
        assert start is not None
        routes = start
        if search.method != "lc":
            routes = (
                repair_network(city, limits, routes, budget, search.seed)
                if violations(city, routes, limits)
                else routes
            )
            complete = _create_completer(sampler) if search.method == "nea" else None
            routes = evolve(city, limits, alpha, budget, routes, seed=search.seed, complete=complete)
    if remaining_violations := violations(city, [*rules.fixed_routes, *routes], limits, rules):
        raise NoFeasibleNetworkError(
            f"{search.method} found no feasible network in {budget}; in the best one, "
            f"{remaining_violations[0].message}. Try --method anneal"
        )
    # The search has only two-way routes, so it may not reach an initial network with directed ones.
    candidates = [routes, *_list_feasible_initial_networks(city, limits, rules, initial_routes)]
    best = min(candidates, key=lambda routes: evaluate(city, [*rules.fixed_routes, *routes], limits, alpha, rules).cost)
    return _build_result(city, rules, best, budget)


def design_with_fleet(
    city: City,
    limits: Limits,
    fleet: int,
    search: Search,
    *,
    service: ServiceConfig | None = None,
    rules: RouteRules = NO_RULES,
    initial_routes: Network = (),
    checkpoints: Checkpoints | None = None,
) -> DesignResult:
    """Choose routes and frequencies together, for the lowest generalized time with at most `fleet` vehicles.

    Each route has a whole number of vehicles. The other arguments are as for `design`.

    Args:
        search: The budget and seed. The method must be `anneal`.
        service: The vehicles' capacity, which no route's peak load may exceed, and the wait and layover settings.

    Raises:
        InputError: If no network can satisfy the limits, or the fleet is provably too small.
        NoFeasibleNetworkError: If none was found within the budget.
    """
    from simyard.transit.frequencies.allocation import optimize_frequencies
    from simyard.transit.frequencies.annealing import FleetProblem, anneal_with_fleet

    budget, service = Budget(search.budget_seconds, search.evaluations), service or ServiceConfig()
    check_limits(city, limits, rules)
    check_fleet(city, fleet, service)
    if search.uses_policy:
        raise InputError(f"a design with a fleet needs the method anneal with a random start, not {search}")
    plan = anneal_with_fleet(
        FleetProblem(city, limits, rules, fleet, service),
        budget,
        seed=search.seed,
        chains=_count_chains(search),
        start=_convert_initial_routes(city, limits, rules, initial_routes),
        checkpoints=checkpoints,
    )
    routes: Network = plan.routes
    (missing_vehicles, minutes), frequencies = plan[:2], plan.frequencies
    for candidate in _list_feasible_initial_networks(city, limits, rules, initial_routes):
        network = [*rules.fixed_routes, *candidate]
        allocation = optimize_frequencies(city, network, fleet, service, rules.fixed_frequencies or ())
        if allocation.rank < plan[:2]:
            routes, (missing_vehicles, minutes), frequencies = (
                candidate,
                allocation.rank,
                allocation.frequencies.tolist(),
            )
    if missing_vehicles:
        raise NoFeasibleNetworkError(
            f"found no network within --vehicle-capacity {service.vehicle_capacity:g} in {budget}; the best one needs "
            f"at least {np.ceil(missing_vehicles):,.0f} more vehicles than --fleet {fleet}"
        )
    if minutes == np.inf:
        raise NoFeasibleNetworkError("some demand depends on a fixed route whose frequency is 0; raise or remove it")
    return _build_result(city, rules, routes, budget, frequencies)


def _count_chains(search: Search) -> int:
    return search.chains or (get_core_count() if search.evaluations is None else _DETERMINISTIC_CHAIN_COUNT)


def _build_result(
    city: City, rules: RouteRules, routes: Network, budget: Budget, frequencies: list[float] | None = None
) -> DesignResult:
    """Return the fixed routes, and then `routes` in a canonical order, each from a stop at which it may start."""
    (can_start, _), fixed_count = rules.get_end_masks(city), len(rules.fixed_routes)
    routes = [
        route
        if isinstance(route, DirectedRoute)
        else min(map(list, get_patterns(route)), key=lambda stops: (not can_start[stops[0]], stops))
        for route in routes
    ]
    order = sorted(range(len(routes)), key=lambda index: list(get_patterns(routes[index])[0]))
    if frequencies:
        frequencies = frequencies[:fixed_count] + [frequencies[fixed_count + index] for index in order]
    network = [*rules.fixed_routes, *(routes[index] for index in order)]
    return DesignResult(network, budget.evaluation_count, budget.elapsed_s, budget.history, frequencies)


def _list_feasible_initial_networks(
    city: City, limits: Limits, rules: RouteRules, initial_routes: Network
) -> list[Network]:
    """Return a list that holds the initial routes that are not fixed, if they complete a feasible network."""
    routes = rules.select_free(initial_routes)
    return [routes] if routes and not violations(city, [*rules.fixed_routes, *routes], limits, rules) else []


def _convert_initial_routes(
    city: City, limits: Limits, rules: RouteRules, initial_routes: Network
) -> list[list[int]] | None:
    """Return the initial routes that are not fixed, as simple two-way paths and as many as the limits leave free.

    Surplus routes are dropped, shortest first. A missing one starts as a single stop, which the search grows.
    """
    if not initial_routes:
        return None
    free_count = limits.n_routes - len(rules.fixed_routes)
    routes = [_simplify_route(city, route) for route in rules.select_free(initial_routes)]
    first_stops = np.flatnonzero(np.logical_and(*rules.get_end_masks(city)))
    routes = sorted(routes, key=len, reverse=True) + np.resize(first_stops, (free_count, 1)).tolist()
    return routes[:free_count]


def _simplify_route(city: City, route: Route) -> list[int]:
    """Return a route's longest direction as a path along links, without the loops that would repeat a stop."""
    pattern: Sequence[int] = max(get_patterns(route), key=len)
    if isinstance(route, DirectedRoute) and pattern[0] == pattern[-1]:
        pattern = pattern[:-1]
    path = [pattern[0]]
    for origin, destination in pairwise(pattern):
        is_link = city.adjacency[origin, destination]
        for stop in [destination] if is_link else city.find_shortest_path(origin, destination)[1:]:
            path = path[: path.index(stop) + 1] if stop in path else [*path, stop]
    return path


def _find_best_sample(
    sampler: "Sampler", city: City, limits: Limits, budget: Budget, search: Search
) -> list[list[int]]:
    """Return the best sampled network: of as many as the budget allows for lc, and otherwise of at most 100."""
    rng, is_sampling_only = np.random.default_rng(search.seed), search.method == "lc"
    max_count = search.evaluations or np.inf
    max_count, budget_fraction = (
        (max_count, 1.0) if is_sampling_only else (min(_INITIAL_SAMPLE_COUNT, max_count), _INITIAL_SAMPLING_FRACTION)
    )
    best: tuple[bool, float, list[list[int]]] = (True, np.inf, [])
    while not budget.evaluation_count or (
        budget.evaluation_count < max_count and (not budget.seconds or budget.get_spent_fraction() < budget_fraction)
    ):
        count = (
            int(min(max(_STOPS_PER_BATCH // len(city), 1), max_count - budget.evaluation_count))
            if budget.evaluation_count
            else 1
        )
        for routes, cost, feasible in sampler.sample(count, rng):
            if (not feasible, cost) < best[:2]:
                best = min(best, (bool(violations(city, routes, limits)), cost, routes))
        if not budget.evaluation_count:
            budget.finish_setup()
        budget.record(count, np.inf if best[0] else best[1])
    return best[2]


def _create_completer(sampler: "Sampler") -> RouteCompleter:
    return lambda networks, rng: [sample.routes for sample in sampler.complete(networks, rng)]
