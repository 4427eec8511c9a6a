import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from scipy.spatial.distance import cdist

from simyard.errors import InputError
from simyard.transit.learning.environment.graph_features import normalize_positions
from simyard.transit.learning.training.datasets import augment_city
from simyard.transit.samples import generate_city

STREETS = ("spanning", "nearest", "voronoi", "grid4", "grid8")


def compute_distances_m(city):
    return cdist(city.positions, city.positions)


@pytest.mark.parametrize("streets", STREETS)
@pytest.mark.parametrize("n", [5, 20, 23, 600])
def test_city_has_requested_size_is_connected_and_has_15_mps_links(streets, n):
    city = generate_city(n, 3, streets=streets)
    assert len(city) == n
    assert connected_components(city.adjacency)[0] == 1
    assert city.street_minutes[city.adjacency] * 60 * 15 == pytest.approx(compute_distances_m(city)[city.adjacency])
    assert "grid" in streets or np.abs(city.positions).max() <= 15_000


def test_spanning_streets_are_mst_plus_shortest_pairs():
    city = generate_city(20, 1, streets="spanning")
    tree = minimum_spanning_tree(compute_distances_m(city)).toarray() > 0
    tree |= tree.T
    assert city.adjacency.sum() == 2 * 38
    assert city.adjacency[tree].all()
    assert (
        compute_distances_m(city)[city.adjacency & ~tree].max()
        < compute_distances_m(city)[np.isinf(city.street_minutes)].min()
    )


def test_nearest_streets_keep_70_percent_of_4nn_links():
    kept_fractions = []
    for seed in range(30):
        city = generate_city(20, seed, streets="nearest")
        near = compute_distances_m(city).argsort().argsort() <= 4
        near = (near | near.T) & ~np.eye(20, dtype=bool)
        assert near[city.adjacency].all()
        kept_fractions.append(city.adjacency[near].mean())
    assert np.mean(kept_fractions) == pytest.approx(0.7, abs=0.04)


@pytest.mark.parametrize(("streets", "degree"), [("voronoi", 3), ("grid4", 4), ("grid8", 8)])
def test_max_degree_matches_the_lattice(streets, degree):
    assert max(generate_city(36, seed, streets=streets).adjacency.sum(axis=1).max() for seed in range(10)) == degree


def test_grids_cover_all_factorizations_and_mixed_covers_all_kinds():
    columns = {len(set(generate_city(24, seed, streets="grid4").positions[:, 0])) for seed in range(40)}
    assert columns == {3, 4, 6, 8}
    mixed = [generate_city(20, seed) for seed in range(200)]
    assert np.mean([len(set(city.positions[:, 0])) < 20 for city in mixed]) == pytest.approx(2 / 5, abs=0.1)


@pytest.mark.parametrize("demand", ["uniform", "clustered"])
def test_demand_is_symmetric_and_from_60_to_800(demand):
    trips = generate_city(30, 0, demand=demand).demand
    off_diagonal = trips[~np.eye(30, dtype=bool)]
    assert (trips == trips.T).all()
    assert not trips.diagonal().any()
    assert 60 <= off_diagonal.min() < 70
    assert off_diagonal.max() == pytest.approx(800)
    assert (np.median(off_diagonal) < 250) == (demand == "clustered")


def test_irregular_cities_have_asymmetry_non_terminals_and_unused_stops():
    cities = [generate_city(30, seed, demand="irregular") for seed in range(10)]
    assert all((city.demand != city.demand.T).any() for city in cities)
    assert any(not city.terminal.all() for city in cities)
    assert any(not (city.demand + city.demand.T).any(axis=1).all() for city in cities)


def test_augmentation_scales_space_and_time_equally_and_mirrors_half():
    city, rng, scales, mirrored = generate_city(12, 0, streets="spanning"), np.random.default_rng(0), [], []
    for _ in range(100):
        augmented = augment_city(city, rng)
        scales.append(scale := augmented.diameter_minutes / city.diameter_minutes)
        assert augmented.leg_minutes == pytest.approx(scale * city.leg_minutes)
        assert compute_distances_m(augmented) == pytest.approx(scale * compute_distances_m(city))
        assert 0.8 <= augmented.total_demand / city.total_demand <= 1.2
        mirrored.append(np.linalg.det(augmented.positions[:2]) * np.linalg.det(city.positions[:2]) < 0)
    assert 0.4 <= min(scales) < 0.5 < 1.5 < max(scales) <= 1.6
    assert 35 < sum(mirrored) < 65
    assert np.ptp(augment_city(city, rng, rotate=False).positions / city.positions) < 1e-9


def test_positions_are_normalized_to_centered_metres():
    city = generate_city(12, 0, streets="spanning")
    in_degrees = replace(city, positions=city.positions / 111_000 + [7, 46])
    assert normalize_positions(in_degrees) == pytest.approx(city.positions - city.positions.mean(axis=0))
    assert not normalize_positions(replace(city, positions=np.ones((12, 2)))).any()


def test_too_few_stops_are_refused():
    with pytest.raises(InputError, match="at least 5 stops"):
        generate_city(4)


def test_generation_and_random_sampling_do_not_import_torch():
    modules = "simyard.transit.samples, simyard.transit.learning.sampling, sys"
    subprocess.run([sys.executable, "-c", f"import {modules}; assert 'torch' not in sys.modules"], check=True)
