from itertools import combinations_with_replacement

import numpy as np
import pytest

from simyard.errors import InputError
from simyard.transit.city import Limits
from simyard.transit.feasibility import check_limits, violations
from tests.transit.support import enumerate_routes, make_line_city, make_street_city

LOLLIPOP = [(0, 1, 1), (1, 2, 1), (2, 3, 1), (3, 1, 1)]
STAR = [(0, spoke, 1) for spoke in range(1, 6)]


def test_each_violation_kind_is_reported():
    city = make_line_city(7, terminal=[True, True, False, True, True, True, True])
    assert violations(city, [[0, 1, 2], [3, 4, 3, 5], [1]], Limits(4, 2, 3)) == [
        ("route_count", "there are 3 routes, not 4"),
        ("not_terminal", "route 1 ends at stop 3, which is not a terminal"),
        ("too_long", "route 2 has 4 stops, more than 3"),
        ("no_link", "route 2 goes from stop 4 to stop 6, which no street links"),
        ("repeated_stop", "route 2 repeats stop 4"),
        ("too_short", "route 3 has 1 stops, fewer than 2"),
        ("disconnected", "no path joins stops 1 and 4, which have demand, nor 14 more such pairs"),
    ]


def test_only_stop_pairs_with_demand_must_be_connected():
    demand = np.zeros((6, 6))
    demand[0, 1] = demand[4, 3] = demand[5, 5] = 1
    city, limits = make_line_city(6, demand=demand), Limits(2, 2, 2)
    check_limits(city, limits)
    assert not violations(city, [[0, 1], [3, 4]], limits)
    assert [violation.kind for violation in violations(city, [[0, 1], [0, 1]], limits)] == ["disconnected"]


@pytest.mark.parametrize(
    ("city", "limits", "cause"),
    [
        (lambda: make_line_city(9), (2, 2, 4), "takes 8 links, and they have 6 at most"),
        (lambda: make_line_city(4), (2, 5, 9), "more than 4 stops"),
        (lambda: make_street_city(STAR), (5, 4, 9), "more than 3 stops"),
        (lambda: make_street_city(STAR), (2, 2, 9), "5 links|5 dead ends"),
        (lambda: make_line_city(3, terminal=[True, False, False]), (2, 2, 3), "the city has 1"),
        (lambda: make_line_city(4, terminal=[True, True, False, False]), (2, 2, 4), "stops 3, 4, in a dead end"),
        (
            lambda: make_street_city(LOLLIPOP, terminal=[True, True, False, False]),
            (2, 2, 4),
            "stops 3, 4, in a dead end",
        ),
        (lambda: make_line_city(7, terminal=[True, *[False] * 5, True]), (9, 2, 5), "by way of stop 4"),
        (lambda: make_line_city(4), (2, 3, 2), "--min-stops <= --max-stops"),
    ],
)
def test_infeasible_limits_are_refused_with_their_cause(city, limits, cause):
    with pytest.raises(InputError, match=cause):
        check_limits(city(), Limits(*limits))


def test_feasible_limits_are_never_refused():
    rng, refused = np.random.default_rng(0), 0
    for _ in range(120):
        links = [(stop, int(rng.integers(stop)), 1) for stop in range(1, 6)] + [(0, 5, 1)] * int(rng.integers(2))
        demand = rng.random((6, 6)) < 0.15
        demand[0, 1] = True
        city = make_street_city(links, demand, list(rng.random(6) < 0.7))
        limits = Limits(int(rng.integers(1, 3)), min_stops := int(rng.integers(2, 5)), min_stops + int(rng.integers(3)))
        try:
            check_limits(city, limits)
        except InputError:
            refused += 1
            networks = combinations_with_replacement(enumerate_routes(city, limits), limits.n_routes)
            assert all(violations(city, routes, limits) for routes in networks)
    assert 20 < refused < 110
