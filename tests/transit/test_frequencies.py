from dataclasses import replace
from itertools import combinations, pairwise, product

import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.sparse import lil_array

from simyard.errors import InputError
from simyard.runtime.ml.checkpoints import Checkpoints
from simyard.transit.city import Limits
from simyard.transit.config import Search, ServiceConfig
from simyard.transit.design import design_with_fleet
from simyard.transit.frequencies.allocation import optimize_frequencies
from simyard.transit.frequencies.assignment import assign_passengers, compute_cycle_minutes
from simyard.transit.metrics import score_network
from simyard.transit.routes import DirectedRoute, RouteRules, get_patterns
from simyard.transit.search.budget import NoFeasibleNetworkError
from tests.transit.support import (
    enumerate_routes,
    make_line_city,
    make_one_way_ring,
    make_random_city,
    make_random_routes,
    make_street_city,
)


def solve_linear_program(city, routes, frequencies, wait_factor):
    """Return the mean generalized time and the mean wait from the linear program that defines optimal strategies."""
    edges, vertex = [], len(city)
    for route, frequency in zip(routes, frequencies, strict=True):
        for stops in get_patterns(route):
            for first, second in pairwise(stops):
                edges += [(first, vertex, city.transfer_minutes, frequency / 60 / wait_factor)]
                edges += [(vertex, vertex + 1, city.leg_minutes[first, second], 0), (vertex + 1, second, 0, 0)]
                vertex += 1
            vertex += 1
    balance, limits = lil_array((vertex, len(edges) + len(city))), lil_array((len(edges), len(edges) + len(city)))
    for index, (tail, head, _, rate) in enumerate(edges):
        balance[tail, index], balance[head, index] = 1, -1
        if rate:
            limits[index, index], limits[index, len(edges) + tail] = 1, -rate
    costs, total, waiting = [edge[2] for edge in edges] + [1] * len(city), 0, 0
    for destination, demand in enumerate(city.demand.T):
        supply = np.pad(demand, (0, vertex - len(city)))
        supply[destination] = -demand.sum()
        solution = linprog(costs, limits, np.zeros(len(edges)), balance, supply)
        total, waiting = total + solution.fun, waiting + solution.x[len(edges) :].sum()
    return total / city.total_demand - city.transfer_minutes, waiting / city.total_demand


def list_allocations(route_count, fleet):
    return [np.diff([0, *cuts, fleet]) for cuts in combinations(range(1, fleet), route_count - 1)]


def score_allocation(city, routes, vehicles, service):
    frequencies = 60 * vehicles / compute_cycle_minutes(city, routes, service)
    result = assign_passengers(city, routes, frequencies, service)
    is_overloaded = (result.peak_loads > frequencies * (service.vehicle_capacity or np.inf)).any()
    return np.inf if is_overloaded or result.unserved_demand else result.generalized_minutes


def test_assignment_reproduces_the_example_of_spiess_and_florian():
    """Four lines with headways of 12, 12, 30 and 6 minutes. Stops 4 and 5 give lines their own link times."""
    demand = np.zeros((6, 6))
    demand[0, 3] = 100
    links = [(0, 3, 25), (0, 1, 7), (1, 2, 6), (1, 4, 2), (4, 2, 2), (2, 3, 4), (2, 5, 5), (5, 3, 5)]
    city = replace(make_street_city(links, demand), transfer_minutes=0)
    routes = [DirectedRoute((stops,)) for stops in [(0, 3), (0, 1, 2), (1, 4, 2, 3), (2, 5, 3)]]
    result = assign_passengers(city, routes, [5, 5, 2, 10], ServiceConfig(wait_factor=0.5))
    assert result.generalized_minutes == pytest.approx(27.75)
    assert result.peak_loads == pytest.approx([50, 50, 50 / 6, 250 / 6])
    assert (result.waiting_minutes, result.transfers_per_trip) == pytest.approx((4.25, 0.5))


@pytest.mark.parametrize(("seed", "transfer_minutes", "wait_factor"), [(0, 5, 1), (1, 0, 0.5), (2, 1.5, 1)])
def test_assignment_matches_the_linear_program(seed, transfer_minutes, wait_factor):
    city = replace(make_random_city(seed, n=19, times="one-way"), transfer_minutes=transfer_minutes)
    rng = np.random.default_rng(seed)
    routes = [list(range(19)), DirectedRoute(((3, 4, 5, 4, 3, 2),)), *make_random_routes(city, rng, 6, 9)]
    frequencies = rng.uniform(1, 20, len(routes))
    result = assign_passengers(city, routes, frequencies, ServiceConfig(wait_factor=wait_factor))
    expected = solve_linear_program(city, routes, frequencies, wait_factor)
    assert (result.generalized_minutes, result.waiting_minutes) == pytest.approx(expected, rel=1e-8)
    assert np.nansum(result.trip_minutes * city.demand) / city.total_demand == pytest.approx(expected[0], rel=1e-8)


def test_score_has_the_fleet_loads_and_capacity():
    city, routes, limits = make_line_city(3, minutes=10), [[0, 1, 2], [1, 2]], Limits(2, 2, 3)
    service = ServiceConfig(vehicle_capacity=0.4, layover_minutes=5)
    score = score_network(city, routes, limits, 1, frequencies=[4, 0], service=service)
    assert (score["waiting_minutes"], score["riding_minutes"]) == pytest.approx((15, 40 / 3))
    assert (score["vehicles"], score["fleet"], score["peak_loads_per_hour"]) == ([4, 0], 4, pytest.approx([2, 0]))
    assert score["vehicle_hours_per_hour"] == pytest.approx(4 * 50 / 60)
    assert [violation["kind"] for violation in score["violations"]] == ["overloaded"]
    stranded = score_network(city, routes, limits, 1, frequencies=[0, 4])
    assert stranded["violations"][0]["message"] == "4 trips depend on routes whose frequency is 0"
    with pytest.raises(InputError, match="must be 2 finite numbers"):
        assign_passengers(city, routes, [4, -1])


@pytest.mark.parametrize("capacity", [None, 55])
def test_frequencies_match_brute_force(capacity):
    city, service = make_random_city(1, n=10, times="any"), ServiceConfig(vehicle_capacity=capacity)
    routes = [list(range(10)), *make_random_routes(city, np.random.default_rng(1), 3, 7)]
    optimum = min(score_allocation(city, routes, vehicles, service) for vehicles in list_allocations(4, 18))
    assert optimize_frequencies(city, routes, 18, service).rank == pytest.approx((0, optimum))


@pytest.mark.parametrize("capacity", [None, 30])
def test_joint_design_matches_brute_force(capacity):
    city, limits = make_random_city(3, n=6), Limits(2, 3, 4)
    service = ServiceConfig(vehicle_capacity=capacity, layover_minutes=2, wait_factor=0.5)
    plans = product(combinations(enumerate_routes(city, limits), 2), list_allocations(2, 8))
    optimum = min(score_allocation(city, routes, vehicles, service) for routes, vehicles in plans)
    result = design_with_fleet(city, limits, 8, Search(evaluations=60_000), service=service)
    score = score_network(city, result.routes, limits, 1, frequencies=result.frequencies, service=service)
    assert (score["feasible"], score["fleet"]) == (True, 8)
    assert score["generalized_minutes"] == pytest.approx(optimum)


def test_joint_design_keeps_fixed_frequencies_and_resumes_to_the_same_plan():
    city, limits, search, saved = make_random_city(2, n=14), Limits(5, 3, 7), Search(evaluations=60_000), []
    rules = RouteRules([[2, 1, 0], DirectedRoute(((5, 6, 7),))], [3.3, 2], hubs=[0, 7], allow_duplicates=False)
    result = design_with_fleet(
        city, limits, 20, search, rules=rules, checkpoints=Checkpoints(write=saved.append, interval_s=0)
    )
    score = score_network(city, result.routes, limits, 1, rules, result.frequencies)
    assert (score["feasible"], score["fleet"]) == (True, 20)
    assert (result.routes[:2], result.frequencies[:2]) == (rules.fixed_routes, [3.3, 2])
    assert result.history[-1].cost == pytest.approx(score["generalized_minutes"])
    resumed = design_with_fleet(city, limits, 20, search, rules=rules, checkpoints=Checkpoints(read=lambda: saved[5]))
    assert (resumed.routes, resumed.frequencies) == (result.routes, result.frequencies)


def test_initial_or_fixed_loop_gets_the_whole_fleet():
    loop, limits, search = DirectedRoute(((0, 1, 2, 3, 0),)), Limits(1, 2, 4), Search(evaluations=2000)
    for options in ({"initial_routes": [loop]}, {"rules": RouteRules([loop])}):
        result = design_with_fleet(make_one_way_ring(), limits, 2, search, **options)
        assert (result.routes, result.frequencies) == ([loop], [12])


def test_insufficient_fleet_is_reported():
    city, limits, search = make_line_city(3, minutes=30), Limits(2, 2, 3), Search(evaluations=2000)
    with pytest.raises(InputError, match="--fleet 1 is too small: the routes need at least 2"):
        design_with_fleet(city, limits, 1, search)
    with pytest.raises(InputError, match="need at least 4 vehicles of --vehicle-capacity 1"):
        design_with_fleet(city, limits, 3, search, service=ServiceConfig(vehicle_capacity=1))
    with pytest.raises(NoFeasibleNetworkError, match="more vehicles than --fleet 4"):
        design_with_fleet(city, limits, 4, search, service=ServiceConfig(vehicle_capacity=1, layover_minutes=20))
