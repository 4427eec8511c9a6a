from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np
import pytest

from simyard.errors import InputError
from simyard.runtime.ml.checkpoints import Checkpoints
from simyard.transit.city import Limits
from simyard.transit.config import Search
from simyard.transit.cost import compute_trip_minutes, evaluate
from simyard.transit.design import design
from simyard.transit.feasibility import check_limits, violations
from simyard.transit.learning.sampling import Sampler
from simyard.transit.routes import DirectedRoute, RouteRules
from simyard.transit.search.chains import SearchProblem
from simyard.transit.search.diversity import select_diverse
from tests.transit.support import enumerate_routes, make_line_city, make_one_way_ring, make_random_city

LOOP = DirectedRoute(((0, 1, 2, 3, 0),))


def list_kinds(*arguments):
    return [violation.kind for violation in violations(*arguments)]


@pytest.mark.parametrize("alpha", [0, 0.8])
@pytest.mark.parametrize(
    "rules",
    [
        RouteRules(fixed_routes=[[0, 1, 2, 3, 4, 5]]),
        RouteRules(fixed_routes=[DirectedRoute(((0, 1, 2, 3), (3, 4, 5, 6, 0)))]),
        RouteRules(hubs=[2]),
        RouteRules(hubs=[2, 5], terminal_ends="one"),
        RouteRules(terminal_ends="one"),
    ],
)
def test_constrained_search_matches_brute_force(rules, alpha):
    city = replace(make_random_city(3, n=7, terminals=0.5), transfer_minutes=2)
    limits = Limits(2 + len(rules.fixed_routes), 2, 5)
    paths = enumerate_routes(replace(city, terminal=np.ones(7)), limits)
    networks = ([*rules.fixed_routes, *routes] for routes in combinations_with_replacement(paths, 2))
    ranked = sorted(networks, key=lambda routes: evaluate(city, routes, limits, alpha, rules).cost)
    optimum = next(routes for routes in ranked if not violations(city, routes, limits, rules))
    result = design(city, limits, alpha, Search(evaluations=60_000), rules=rules)
    cost = evaluate(city, result.routes, limits, alpha, rules).cost
    assert not violations(city, result.routes, limits, rules)
    assert cost == pytest.approx(evaluate(city, optimum, limits, alpha, rules).cost)
    assert result.history[-1].cost == pytest.approx(cost, rel=1e-5)
    assert not rules.hubs or all(route[0] in rules.hubs for route in result.routes)


def test_forbidden_duplicates_include_reversed_and_fixed_routes():
    city, limits, search = make_line_city(4), Limits(5, 2, 4), Search(evaluations=20_000)
    assert evaluate(city, design(city, limits, 0, search).routes, limits).C_o == 5
    rules = RouteRules(fixed_routes=[[1, 0]], allow_duplicates=False)
    assert design(city, limits, 0, search, rules=rules).routes == [[1, 0], [0, 1, 2], [1, 2], [1, 2, 3], [2, 3]]
    assert list_kinds(city, [[0, 1, 2, 3], [3, 2, 1, 0]], Limits(2, 2, 4), rules) == [
        "missing_fixed_route",
        "duplicate_route",
    ]


def test_route_over_a_one_way_link_returns_by_the_shortest_path():
    city, limits = make_one_way_ring(), Limits(1, 2, 4)
    assert compute_trip_minutes(city, [[0, 1]])[[0, 1], [1, 0]].tolist() == [1, 9]
    assert evaluate(city, [[0, 1]], limits).C_o == 5
    assert list_kinds(city, [DirectedRoute(((0, 3, 2, 1, 0),))], limits) == ["no_link"] * 4


def test_loop_runs_one_way_and_ends_at_its_first_stop():
    city, limits = replace(make_one_way_ring(), transfer_minutes=0.25), Limits(1, 2, 4)
    assert compute_trip_minutes(city, [LOOP])[3].tolist() == [4, 5.25, 7.25, 0]
    assert evaluate(city, [LOOP], limits).C_o == 5
    assert list_kinds(city, [LOOP], limits) == []
    assert list_kinds(city, [DirectedRoute(((0, 1, 2, 3),))], limits) == ["disconnected"]


def test_design_is_no_worse_than_a_feasible_initial_network():
    city, limits, search = make_one_way_ring(), Limits(1, 2, 4), Search(evaluations=2000)
    assert design(city, limits, 0.5, search, initial_routes=[LOOP]).routes == [LOOP]
    city, limits = make_random_city(5, n=30), Limits(8, 3, 10)
    good_routes = design(city, limits, 1, Search(evaluations=100_000)).routes
    result = design(city, limits, 1, Search(evaluations=100), initial_routes=good_routes)
    assert result.history[0].cost <= evaluate(city, good_routes, limits, 1).cost + 1e-6
    repaired = design(city, limits, 1, Search(evaluations=20_000), initial_routes=[[0, 15, 0, 7], *good_routes[:3]])
    assert not violations(city, repaired.routes, limits)


@pytest.mark.parametrize(
    ("limits", "rules", "cause"),
    [
        (Limits(1, 2, 6), RouteRules([[0, 1], [1, 2]]), "includes the 2 fixed routes"),
        (Limits(1, 2, 6), RouteRules([[0, 1]]), "all are fixed, and leave demand"),
        (Limits(2, 2, 6), RouteRules([[0, 2]]), "fixed route 1 goes from stop 1 to stop 3, which no street"),
        (Limits(5, 2, 3), RouteRules(hubs=[0]), "leads from a hub to stops 4, 5, 6"),
    ],
)
def test_impossible_rules_are_refused(limits, rules, cause):
    with pytest.raises(InputError, match=cause):
        check_limits(make_line_city(6), limits, rules)


def test_policy_environment_uses_the_transfer_penalty_and_one_way_links():
    city, limits = make_random_city(0, times="any"), Limits(4, 2, 6)
    minutes = city.street_minutes.copy()
    minutes[1, 0] = np.inf
    city = replace(city, street_minutes=minutes, transfer_minutes=11)
    for sample in Sampler(None, city, limits).sample(5):
        assert sample.cost == pytest.approx(evaluate(city, sample.routes, limits).cost, rel=1e-5)


def test_diverse_selection_skips_near_copies_of_better_networks():
    problem = SearchProblem(make_line_city(9), Limits(1, 2, 6), 1)
    routes = [[0, 1, 2, 3, 4], [4, 3, 2, 1, 0], [0, 1, 2, 3], [4, 5, 6, 7, 8]]
    networks = [problem.pad_network([route])._replace(cost=cost) for cost, route in enumerate(routes)]
    assert [network.cost for network in select_diverse(networks, 3, 1)] == [0, 2, 3]
    assert [network.cost for network in select_diverse(networks, 3, 2)] == [0, 3, 2]


def test_diverse_population_resumes_to_the_same_network():
    city, limits, saved = make_random_city(2, n=10), Limits(2, 3, 7), []
    search = Search(evaluations=1_200_000, diverse_population=True)
    result = design(city, limits, 0.9, search, checkpoints=Checkpoints(write=saved.append, interval_s=0))
    checkpoints = Checkpoints(read=lambda: saved[-3])
    assert checkpoints.restore()["state"]["initial_distance"] > 0
    resumed = design(city, limits, 0.9, search, checkpoints=checkpoints)
    assert (resumed.routes, resumed.evaluations) == (result.routes, result.evaluations)


def test_published_ceder_solutions_need_one_terminal_end(reference, cli):
    directory = reference / "cases/transit/ceder1"
    command = ("transit", "score", "--city", directory, "--routes-file", directory / "solutions.txt")
    assert [entry["feasible"] for entry in cli.run_json(*command)["sets"]] == [False, False]
    assert [entry["feasible"] for entry in cli.run_json(*command, "--terminal-ends", "one")["sets"]] == [True, True]
