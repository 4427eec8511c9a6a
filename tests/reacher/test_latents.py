import hashlib

import numpy as np
import pytest

from simyard.errors import InputError
from simyard.reacher.config import TrainingSettings
from simyard.reacher.datasets.datasetfiles import format_ou_name, format_run_name
from simyard.reacher.datasets.episodefiles import read_episodes
from simyard.reacher.datasets.episodes import Episodes
from simyard.reacher.datasets.latents import (
    allocate_pairs,
    sample_gaussian_poses,
    sample_ou_pairs,
    sample_trajectory_pairs,
)


def test_latents_are_bit_identical_to_the_originals(reference, golden):
    expected = np.load(reference / "reacher/latents.npz")
    episodes = read_episodes(reference / "reacher/episodes_small.h5")
    for name, case in golden["cases"].items():
        if case["mode"] == "eval":
            actual = {"z": sample_gaussian_poses(case["n"], case["seed"])}
        elif case["mode"] == "ou":
            actual = dict(zip(("z_t", "z_tp1"), sample_ou_pairs(case["rho"], case["n"], case["seed"]), strict=True))
        else:
            pairs = sample_trajectory_pairs(episodes, case["delta"], case["n_train"], case["seed"])
            actual = dict(zip(("z_t", "z_tp1"), pairs, strict=True))
        for stem, poses in actual.items():
            assert poses.tobytes() == expected[f"{name}__{stem}"].astype(np.float32).tobytes(), name


def test_latents_at_default_sizes_match_the_original(golden):
    first, second = sample_ou_pairs(0.95, 100_000, 9999)
    expected = golden["full_size"]["ou_seed9999_n100000_rho0.95"]
    assert hashlib.sha256(first.tobytes()).hexdigest() == expected["z_t"]["sha256"]
    assert second[-1].tolist() == np.float32(expected["z_tp1"]["last_row"]).tolist()


@pytest.mark.parametrize("rho", [-1, -0.3, 0, 0.9, 1])
def test_ou_pairs_are_standard_normal_with_correlation_rho(rho):
    first, second = sample_ou_pairs(rho, 50_000, 5)
    assert np.corrcoef(first[:, 1], second[:, 1])[0, 1] == pytest.approx(rho, abs=0.02)
    assert second.std() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("seed", range(25))
def test_pairs_of_unequal_episodes_are_distinct_and_stay_inside_one(seed):
    generator = np.random.default_rng(seed)
    lengths, delta = np.append(generator.integers(0, 30, 6), 40), int(generator.integers(1, 12))
    qpos = np.array([(episode, step) for episode, length in enumerate(lengths) for step in range(length)], float)
    available = np.maximum(lengths - delta, 0)
    requested_count = int(generator.integers(7, available.sum() + 1))
    first, second = sample_trajectory_pairs(Episodes(qpos, lengths), delta, requested_count, seed)
    assert len(np.unique(first, axis=0)) == len(first) == requested_count // 7 * 7
    assert (second - first == (0, delta)).all()
    counts = np.bincount(first[:, 0].astype(int), minlength=7)
    assert ((counts == available) | (counts >= counts.max() - 1)).all()


@pytest.mark.parametrize(
    ("delta", "requested_count", "cause"),
    [(10, 6, "out of range"), (1, 2, "fewer than the 3 episodes"), (8, 9, "hold 6 pairs")],
)
def test_impossible_requests_name_their_cause(delta, requested_count, cause):
    with pytest.raises(InputError, match=cause):
        allocate_pairs(np.array([10, 10, 10]), delta, requested_count)


def test_names_are_the_originals_unless_those_would_collide():
    names = [format_ou_name(rho) for rho in (0.3, 0.99, 0.995, 0.999, 1.0, -0.5)]
    assert names == ["rho=0.30", "rho=0.99", "rho=0.995", "rho=0.999", "rho=1.00", "rho=-0.50"]
    assert format_run_name("delta=8", TrainingSettings()) == "delta=8_lamb=1e-03_seed=0"
    assert format_run_name("delta=8", TrainingSettings(lamb=0.0012)) == "delta=8_lamb=1.2e-03_seed=0"
