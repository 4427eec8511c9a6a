import time
from itertools import combinations_with_replacement

import numba
import numpy as np
import pytest

from simyard.runtime.ml.checkpoints import Checkpoints
from simyard.transit.city import Limits
from simyard.transit.cityfiles import read_city
from simyard.transit.config import Search
from simyard.transit.cost import evaluate
from simyard.transit.design import design, design_with_fleet
from simyard.transit.feasibility import violations
from simyard.transit.learning.sampling import Sampler
from simyard.transit.metrics import mark_pareto_optimal
from simyard.transit.search import annealing
from simyard.transit.search.budget import Budget, NoFeasibleNetworkError
from simyard.transit.search.chains import Chain, SearchProblem
from simyard.transit.search.evolution import evolve, select_survivors
from tests.transit.support import enumerate_routes, make_line_city, make_random_city, make_street_city

LIMITS = Limits(5, 3, 8)


def get_feasible_cost(city, result, limits, alpha):
    assert not violations(city, result.routes, limits)
    return evaluate(city, result.routes, limits, alpha).cost


@pytest.mark.parametrize("alpha", [0, 0.3, 1])
@pytest.mark.parametrize("times", ["whole", "one-way"])
def test_annealing_matches_brute_force_optimum(times, alpha):
    city, limits = make_random_city(3, n=7, times=times), Limits(2, 3, 5)
    networks = combinations_with_replacement(enumerate_routes(city, limits), 2)
    scores = [evaluate(city, routes, limits, alpha) for routes in networks]
    optimum = min(score.cost for score in scores if not score.disconnected_pairs)
    assert get_feasible_cost(
        city, design(city, limits, alpha, Search(evaluations=40_000)), limits, alpha
    ) == pytest.approx(optimum)


@pytest.mark.parametrize(("n", "times"), [(14, "whole"), (14, "any"), (40, "one-way"), (140, "whole"), (140, "any")])
def test_incremental_cost_matches_full_cost(n, times):
    city, limits, rng = make_random_city(1, n, times), Limits(n // 3 + 1, 3, 12), np.random.default_rng(0)
    problem = SearchProblem(city, limits, 0.7)
    chain = Chain(problem)
    chain.reset(problem.create_random_network(rng), rng)
    assert chain.repair(lambda: chain.evaluations > 10**6)
    chain.temperature, costs = 1e-3, set()
    for _ in range(10):
        chain.reset(chain.current, rng)
        chain.run(7, 30)
        assert not violations(city, chain.current.to_lists(), limits)
        assert chain.best.cost == pytest.approx(evaluate(city, chain.best.to_lists(), limits, 0.7).cost, rel=2e-6)
        costs.add(chain.best.cost)
    assert len(costs) > 3


def test_search_falls_back_to_floats_near_integer_overflow():
    city, limits = make_line_city(50), Limits(50, 2, 2)
    assert city.integer_leg_times.leg_times.dtype == np.uint8
    result = design(city, limits, 1, Search(evaluations=10**6))
    assert result.history[-1].cost == pytest.approx(get_feasible_cost(city, result, limits, 1), rel=1e-5)


@pytest.mark.parametrize("evaluations", [30_000, 2_000_000], ids=["annealing", "crossover"])
def test_evaluation_budget_is_deterministic_across_core_counts_and_resumption(evaluations, monkeypatch):
    city, limits, search = make_random_city(2, n=14), Limits(3, 3, 7), Search(evaluations=evaluations)
    checkpoints_written = []
    uninterrupted = design(
        city, limits, 0.9, search, checkpoints=Checkpoints(write=checkpoints_written.append, interval_s=0)
    )
    assert uninterrupted.evaluations == evaluations
    assert uninterrupted.history[-1].cost == pytest.approx(
        get_feasible_cost(city, uninterrupted, limits, 0.9), rel=1e-6
    )
    monkeypatch.setattr(annealing, "get_core_count", lambda: 1)
    for checkpoints in (None, Checkpoints(read=lambda: checkpoints_written[len(checkpoints_written) // 3])):
        repeated = design(city, limits, 0.9, search, checkpoints=checkpoints)
        assert (repeated.routes, repeated.evaluations) == (uninterrupted.routes, uninterrupted.evaluations)


@pytest.mark.parametrize("evaluations", [1, 7, 201, 3001])
def test_evaluation_budget_is_spent_exactly(evaluations):
    city, search = make_random_city(0), Search(evaluations=evaluations, chains=3)
    start, budget = annealing.repair_network(city, LIMITS, None, Budget(evaluations=10**6)), Budget(None, evaluations)
    evolve(city, LIMITS, 0.5, budget, start)
    assert budget.evaluation_count == evaluations
    for result in (
        design(city, LIMITS, 0.5, search, initial_routes=start),
        design_with_fleet(city, LIMITS, 20, search, initial_routes=start),
    ):
        assert (result.evaluations, violations(city, result.routes, LIMITS)) == (evaluations, [])


def test_time_budget_is_fully_used():
    city, started_s = make_random_city(0), time.monotonic()
    result = design(city, LIMITS, 0.5, Search(seconds=0.2))
    assert 0.2 <= result.seconds <= time.monotonic() - started_s
    assert not violations(city, result.routes, LIMITS)
    assert design(city, LIMITS, 0.5, Search(seconds=1000, evaluations=20_000)).evaluations == 20_000


def test_unique_feasible_network_is_found():
    assert design(make_line_city(13), Limits(3, 2, 5), 0.5, Search(evaluations=200_000)).routes == [
        [0, 1, 2, 3, 4],
        [4, 5, 6, 7, 8],
        [8, 9, 10, 11, 12],
    ]


@pytest.mark.parametrize("alpha", [0, 1])
def test_two_stop_city_gets_its_only_route(alpha):
    assert design(make_line_city(2), Limits(1, 2, 500), alpha, Search(evaluations=5000)).routes == [[0, 1]]


def test_exhausted_search_reports_the_remaining_violation():
    three_branches = make_street_city([(0, 1, 1), (1, 2, 1), (0, 3, 1), (3, 4, 1), (0, 5, 1), (5, 6, 1)])
    with pytest.raises(
        NoFeasibleNetworkError, match=r"evaluations and .* s; in the last one tried, route \d has \d stops, fewer"
    ):
        design(three_branches, Limits(2, 6, 7), 0.5, Search(evaluations=5000))


def test_mandl_reaches_known_optima(reference):
    city, limits = read_city(reference / "transit/mumford_format/Mandl"), Limits(6, 2, 8)
    passenger, operator = (design(city, limits, alpha, Search(evaluations=10**6)).routes for alpha in (1, 0))
    assert evaluate(city, passenger, limits).C_p == pytest.approx(10.1798, abs=1e-4)
    assert evaluate(city, operator, limits).C_o == 63


def test_every_method_is_feasible_deterministic_and_no_worse_than_its_start():
    city = make_random_city(4, n=14, times="any")
    sampled = get_feasible_cost(city, design(city, LIMITS, 0.5, Search(method="lc", evaluations=100)), LIMITS, 0.5)
    for search in (
        Search(method="ea", evaluations=400),
        Search(method="nea", evaluations=200),
        Search(start="policy", evaluations=30_000),
    ):
        result = design(city, LIMITS, 0.5, search)
        assert get_feasible_cost(city, result, LIMITS, 0.5) <= sampled + 1e-12
        assert design(city, LIMITS, 0.5, search).routes == result.routes


@pytest.mark.parametrize("by_policy", [False, True])
def test_evolution_improves_a_poor_network(by_policy):
    city, requested = make_random_city(4, n=14, times="any"), []
    start = annealing.repair_network(city, LIMITS, [[0]] * 5, Budget(evaluations=10**6))

    def complete(networks, rng):
        requested.extend(networks)
        return [sample.routes for sample in Sampler(None, city, LIMITS).complete(networks, rng)]

    routes = evolve(city, LIMITS, 0.5, Budget(evaluations=1000), start, complete=complete if by_policy else None)
    assert not violations(city, routes, LIMITS)
    assert evaluate(city, routes, LIMITS).cost < 0.95 * evaluate(city, start, LIMITS).cost
    assert [len(network) for network in requested] == [4] * 500 * by_policy


def test_selection_favors_low_cost():
    rng = np.random.default_rng(0)
    selected = np.array([select_survivors(np.array([1.0, 2.0, 3.0]), rng) for _ in range(2000)])
    no_survivor_probability = np.exp(-1) * np.exp(-0.5)
    assert np.mean(selected[:, 2] == 2) == pytest.approx(no_survivor_probability, abs=0.03)
    assert np.mean(selected[:, 0] == 0) == pytest.approx(1 - np.exp(-1) + no_survivor_probability, abs=0.03)
    assert select_survivors(np.ones(3), rng).tolist() == [0, 1, 2]


def test_dominated_points_are_not_pareto_optimal():
    assert mark_pareto_optimal([(1, 9), (2, 5), (3, 5 - 1e-12), (2, 5), (4, 1), (5, 2)]) == [
        True,
        True,
        False,
        True,
        True,
        False,
    ]


def test_compilation_does_not_consume_a_time_budget():
    budget, started_s = Budget(seconds=1), time.monotonic()
    numba.njit(lambda values: np.sort(values).sum())(np.ones(3))
    assert budget.get_spent_fraction() < (time.monotonic() - started_s) / 2
