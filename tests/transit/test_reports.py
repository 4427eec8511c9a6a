import numpy as np
import pytest

from simyard.transit.config import DesignConfig
from simyard.transit.cost import compute_trip_minutes
from simyard.transit.outputs import get_design_destination
from simyard.transit.routes import DirectedRoute, find_spare_routes
from simyard.transit.samples import generate_city


def test_spare_routes_run_along_another():
    one_way = DirectedRoute(((7, 8, 9),))
    routes = [[2, 3], [3, 2], [1, 2, 3, 4], [11, 2], [11, 2], [1, 3], one_way, [7, 8], DirectedRoute(((4, 3),))]
    assert find_spare_routes(routes) == {0: 2, 1: 2, 4: 3, 8: 2}
    assert 0 not in find_spare_routes(routes, fixed_count=1)


@pytest.mark.parametrize("seed", range(3))
def test_removing_the_spare_routes_changes_no_trip(seed):
    city, generator, routes = generate_city(8, seed), np.random.default_rng(seed), []
    for length in generator.integers(2, 6, 15):
        route = [int(generator.integers(8))]
        while len(route) < length and (
            stops := sorted({*np.flatnonzero(city.adjacency[route[-1]]).tolist()} - {*route})
        ):
            route.append(int(generator.choice(stops)))
        routes.append(route)
    spare_routes = find_spare_routes(routes)
    assert spare_routes
    needed_routes = [route for index, route in enumerate(routes) if index not in spare_routes]
    np.testing.assert_allclose(compute_trip_minutes(city, needed_routes), compute_trip_minutes(city, routes))


@pytest.mark.parametrize(
    ("settings", "expected_name"),
    [
        ({"n_routes": 10, "max_stops": 12, "seconds": 5}, "synthetic-30_anneal_alpha=0.5"),
        ({"n_routes": 8}, "synthetic-30_anneal_alpha=0.5_n_routes=8"),
        ({"city_seed": 1, "fleet": 40, "hubs": ["../a"]}, "synthetic-30_anneal_fleet=40_hubs=..-a_city_seed=1"),
    ],
)
def test_default_directory_names_the_problem(settings, expected_name):
    assert get_design_destination(DesignConfig(**settings)).folder.name == expected_name
