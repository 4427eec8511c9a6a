from dataclasses import replace
from itertools import combinations, pairwise

import numpy as np
import pytest

from simyard.errors import InputError
from simyard.transit.city import City, Limits
from simyard.transit.cost import evaluate
from simyard.transit.feasibility import violations
from simyard.transit.learning.environment.actions import APPEND, HALT, PREPEND
from simyard.transit.learning.environment.construction import ConstructionEnv
from simyard.transit.learning.environment.graph_features import precompute_city_batch
from simyard.transit.learning.sampling import Sampler
from simyard.transit.routes import label_components
from simyard.transit.samples import generate_city


def make_line_city(stop_count, terminal=None):
    minutes = np.where(np.abs(np.subtract.outer(range(stop_count), range(stop_count))) == 1, 2.0, np.inf)
    np.fill_diagonal(minutes, 0)
    return City(
        np.zeros((stop_count, 2)),
        minutes,
        1 - np.eye(stop_count),
        np.ones(stop_count) if terminal is None else terminal,
    )


def softsign(value):
    return value / (1 + value)


def enumerate_extensions(city, limits, route):
    """Return every extension of `route` by one shortest path, keyed by move."""
    extensions = {}
    for kind, oriented in ((APPEND, route), (PREPEND, route[::-1]))[: len(route)]:
        for stop in range(len(city)):
            extended = oriented + city.find_shortest_path(oriented[-1], stop)[1:]
            if len(route) < len(extended) == len(set(extended)) <= limits.max_stops:
                extensions[kind, stop] = extended
    return extensions


def enumerate_legal_moves(city, limits, route):
    def can_reach_terminal(extended):
        continuations = (
            continuation
            for (kind, _), continuation in enumerate_extensions(city, limits, extended).items()
            if kind == APPEND
        )
        return city.terminal[extended[0]] and (
            city.terminal[extended[-1]] or any(map(can_reach_terminal, continuations))
        )

    legal_moves = {
        move: extended
        for move, extended in enumerate_extensions(city, limits, route).items()
        if can_reach_terminal(extended)
    }
    if not legal_moves or (len(route) >= limits.min_stops and city.terminal[[route[0], route[-1]]].all()):
        legal_moves[HALT, route[-1]] = route
    return legal_moves


def iterate_random_construction(city, limits, seed):
    """Yield the finished routes, current route, moves and features at each step of a random construction."""
    env = ConstructionEnv(precompute_city_batch([city], [limits]).city_batch, np.zeros(1, int), np.ones(1))
    rng, networks = np.random.default_rng(seed), env.networks
    while count := len(env.list_actions()[1]):
        finished_routes = env.get_routes(0)
        route = networks.routes[0, len(finished_routes), : networks.route_lengths[0, len(finished_routes)]].tolist()
        yield finished_routes, route, env.actions.moves[:count][["kind", "stop"]].tolist(), env.actions.features
        env.apply_actions(rng.integers(count, size=1))


@pytest.mark.parametrize("seed", range(12))
def test_legal_actions_match_brute_force(seed):
    city, limits = generate_city(14, seed, demand="irregular"), Limits(5, 2 + seed % 4, 7)
    expected = None
    for finished_routes, route, moves, _ in iterate_random_construction(city, limits, seed):
        if expected:
            assert (route or finished_routes[-1]) in expected.values()
        expected = enumerate_legal_moves(city, limits, route) if route else {}
        assert sorted(moves) == sorted(expected) if route else all(city.terminal[stop] for _, stop in moves)


def test_path_features_match_joined_components_and_time_saved():
    city, limits, checked_count = generate_city(14, 2), Limits(4, 2, 7), 0
    relative_demand = city.demand / city.demand.sum() * 14 * 13
    for finished_routes, route, moves, features in iterate_random_construction(city, limits, 0):
        if len(finished_routes) != 1 or not route:
            continue
        components = label_components(14, finished_routes)
        for move, row in zip(moves, features, strict=False):
            if extended := enumerate_extensions(city, limits, route).get(move):
                assert row["joined_count"] == pytest.approx(
                    softsign((len(set(components[extended])) - len(set(components[route]))) / 2)
                )
                savings = []
                for a, b in combinations(extended, 2):
                    if b not in route:
                        before = (
                            compute_ride_minutes(city, finished_routes[0], a, b)
                            if {a, b} <= set(finished_routes[0])
                            else np.inf
                        )
                        saved = min(before, city.shortest_minutes[a, b] + 20) - compute_ride_minutes(
                            city, extended, a, b
                        )
                        savings.append(relative_demand[a, b] * max(saved, 0))
                assert row["saving_per_pair"] == pytest.approx(softsign(np.mean(savings) / 5), abs=1e-4)
                checked_count += 1
    assert checked_count > 10


def compute_ride_minutes(city, route, a, b):
    first, last = sorted((route.index(a), route.index(b)))
    return sum(city.street_minutes[leg] for leg in pairwise(route[first : last + 1]))


@pytest.mark.parametrize("seed", range(6))
def test_sample_cost_and_feasibility_match_exact_evaluation(seed):
    city, limits = generate_city(18, seed, demand="irregular"), Limits(6, 3, 9)
    asymmetric_minutes = city.street_minutes * np.random.default_rng(seed).uniform(0.7, 1.3, (18, 18))
    city = replace(city, street_minutes=asymmetric_minutes, demand=city.demand + np.eye(18))
    for sample in Sampler(None, city, limits, 0.3).sample(20, seed):
        violation_kinds = {violation.kind for violation in violations(city, sample.routes, limits)}
        assert violation_kinds <= {"too_short", "disconnected"}
        assert sample.feasible == (not violation_kinds)
        assert sample.cost == pytest.approx(evaluate(city, sample.routes, limits, 0.3).cost, rel=1e-5)


def test_extended_route_can_reach_max_stops():
    ring = make_line_city(8).street_minutes.copy()
    ring[0, 7] = ring[7, 0] = 2  # No shortest path has over 5 stops.
    samples = Sampler(None, replace(make_line_city(8), street_minutes=ring), Limits(1, 8, 8)).sample(10)
    assert [len(sample.routes[0]) for sample in samples] == [8] * 10


def test_dead_end_forces_a_penalized_short_route():
    (sample,) = Sampler(None, make_line_city(4), Limits(1, 6, 8), alpha=0).sample(1)
    assert sorted(sample.routes[0]) == [0, 1, 2, 3]
    assert not sample.feasible
    assert sample.cost == pytest.approx(2 + 5 * (2 / 6 + 0.1))


def test_routes_pass_but_never_end_at_non_terminals():
    for sample in Sampler(None, make_line_city(7, terminal=[0, 1, 0, 0, 0, 1, 0]), Limits(2, 2, 7)).sample(10):
        assert [sorted(route) for route in sample.routes] == [[1, 2, 3, 4, 5]] * 2


def test_force_linking_makes_random_networks_feasible():
    city, limits = generate_city(20, 0, streets="grid8"), Limits(5, 2, 10)
    free, forced = (
        np.mean([sample.feasible for sample in Sampler(None, city, limits, force_linking=force).sample(50)])
        for force in (False, True)
    )
    assert free < 0.6 < 0.9 < forced


def test_completion_keeps_initial_routes():
    city, limits = make_line_city(9), Limits(3, 2, 4)
    partial_networks = [[], [[0, 1, 2, 3, 4, 5]], [[0, 1, 2, 3], [3, 4, 5, 6], [6, 7, 8]]]
    sampler = Sampler(None, city, limits)
    for routes, sample in zip(partial_networks, sampler.complete(partial_networks), strict=True):
        assert (len(sample.routes), sample.routes[: len(routes)]) == (3, routes)
        assert sample.cost == pytest.approx(evaluate(city, sample.routes, limits).cost)
    with pytest.raises(InputError, match="stops from 0 to 8"):
        sampler.complete([[[8, 9]]])
    with pytest.raises(InputError, match="4 routes"):
        sampler.complete([[[0, 1]] * 4])


def test_best_sample_has_lowest_cost_and_is_seeded():
    sampler = Sampler(None, generate_city(50, 0), Limits(30, 2, 15))
    samples = sampler.sample(100, seed=5)
    assert sampler.best(100, seed=5) == min(
        (entry for entry in samples if entry.feasible), key=lambda entry: entry.cost
    )
    assert sampler.sample(100, seed=6) != samples
