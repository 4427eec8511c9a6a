import json

import numpy as np
import pytest

from simyard.errors import InputError
from simyard.transit.city import Limits
from simyard.transit.cityfiles import read_city
from simyard.transit.cost import evaluate
from simyard.transit.feasibility import violations
from tests.transit.support import (
    compute_reference_score,
    make_line_city,
    make_random_city,
    make_random_routes,
    make_street_city,
)

LIMITS = {
    "Mandl": Limits(6, 2, 8),
    "Mumford0": Limits(12, 2, 15),
    "Mumford1": Limits(15, 10, 30),
    "Mumford2": Limits(56, 10, 22),
    "Mumford3": Limits(60, 12, 25),
}


@pytest.fixture(scope="module")
def cities(reference):
    return {name: read_city(reference / "transit/mumford_format" / name) for name in LIMITS}


def get_metrics(score):
    return score.cost, score.C_p, score.C_o, *score.shares


def test_golden_cases_match(reference, cities):
    cases = json.loads((reference / "transit/golden_costs.json").read_text())["cases"]
    assert len(cases) == 90
    for case in cases:
        city, limits = cities[case["instance"]], Limits(case["n_routes"], case["min_stops"], case["max_stops"])
        for alpha, cost in case["cost"].items():
            score = evaluate(city, case["routes"], limits, float(alpha))
            assert score.cost == pytest.approx(cost, rel=1e-5), case["id"]
        assert score.C_p == pytest.approx(case["C_p"], abs=1e-4)
        assert score.shares == pytest.approx(case["shares_fewest_transfers"], abs=1e-3)
        for name in ("C_o", "disconnected_pairs", "stops_out_of_bounds", "unserved_demand"):
            assert getattr(score, name) == case[name], (case["id"], name)
        assert (not violations(city, case["routes"], limits)) == case["feasible"]


def test_published_route_sets_match_their_reported_scores(reference, cities):
    sets = json.loads((reference / "transit/published_route_sets.json").read_text())["route_sets"]
    assert len(sets) == 33
    for published in sets:
        city, limits = cities[published["instance"]], LIMITS[published["instance"]]
        score = evaluate(city, published["routes"], limits)
        actual = dict(zip(("C_p", "C_o", "d0", "d1", "d2", "d_un"), get_metrics(score)[1:], strict=True))
        for name, value in actual.items():
            assert value == pytest.approx(published["recomputed"][name], abs=1e-6), published["id"]
            assert value == pytest.approx(published["published"].get(name, value), abs=10 ** -published["decimals"])
        assert not violations(city, published["routes"], limits)


@pytest.mark.parametrize("times", ["whole", "tenths", "any", "one-way"])
def test_random_networks_match_dijkstra(times):
    rng, limits = np.random.default_rng(0), Limits(8, 3, 7)
    for seed in range(12):
        city = make_random_city(seed, n=12 if seed else 20, times=times)
        routes, alpha = make_random_routes(city, rng, 8 - seed % 6, 10), rng.random()
        assert get_metrics(evaluate(city, routes, limits, alpha)) == pytest.approx(
            compute_reference_score(city, routes, limits, alpha)
        )


def test_integer_times_are_used_only_when_exact():
    assert make_line_city(4, 2).integer_leg_times.leg_times.dtype == np.uint8
    assert make_line_city(4, 90).integer_leg_times.leg_times.dtype == np.uint16
    assert make_line_city(4, 0.3).integer_leg_times.ticks_per_minute == 10
    assert make_line_city(4, 2 + 1e-9).integer_leg_times is None
    assert make_line_city(4, 1e5).integer_leg_times is None


@pytest.mark.parametrize("n", [60, 300])
def test_integer_overflow_falls_back_to_floats(n):
    score = evaluate(make_line_city(n), [[stop, stop + 1] for stop in range(n - 1)], Limits(n - 1, 2, 2))
    assert score.C_p == pytest.approx(6 * (n + 1) / 3 - 5)  # The mean trip has (n + 1) / 3 legs.
    assert score.disconnected_pairs == 0


def test_tied_trips_take_the_fewest_transfers():
    demand = np.zeros((4, 4))
    demand[0, 2] = 1
    city = make_street_city([(0, 1, 1 / 3), (1, 2, 1 / 7), (0, 3, 5 + 1 / 3), (3, 2, 1 / 7 + 1e-15)], demand)
    assert evaluate(city, [[0, 1], [1, 2], [0, 3, 2]], Limits(3, 2, 3)).shares == (100, 0, 0, 0)


@pytest.mark.parametrize(("n", "stop"), [(4, -1), (4, 4), (4, 1000), (300, -1), (300, 300)])
def test_out_of_range_stop_is_refused(n, stop):
    with pytest.raises(InputError, match=f"from 0 to {n - 1}"):
        evaluate(make_line_city(n), [[0, stop]], Limits(1, 2, 2))


def test_routes_may_be_arrays():
    city, limits = make_line_city(4), Limits(2, 2, 3)
    assert evaluate(city, np.array([[0, 1, 2], [1, 2, 3]]), limits) == evaluate(city, [[0, 1, 2], [1, 2, 3]], limits)
