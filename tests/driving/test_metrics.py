import numpy as np
import pytest
from scipy import integrate, stats

from simyard.driving.baselines import create_baseline
from simyard.driving.config import Rules
from simyard.driving.drivers import StepDriver
from simyard.driving.episodes import drive
from simyard.driving.metrics import compute_binned_jsd, estimate_authors_jsd, measure
from simyard.driving.scenes import load_scene
from simyard.driving.simulator import Simulator
from tests.driving.support import create_scene, create_track


def measure_driver(scene, driver, egos=None, rules=None):
    simulator = Simulator(scene, rules)
    return measure(simulator, drive(simulator, driver, scene.egos(None) if egos is None else np.array(egos)))


def test_metrics_of_four_episodes_with_known_answers():
    """Vehicle 0 slows from 5 to 4 m/s and arrives, 1 stops, 2 arrives within 5 s, and 3 hits a parked car."""
    scene = create_scene(
        create_track(frames=121),
        create_track(0, 10),
        create_track(0, 20, frames=50),
        create_track(0, 30),
        create_track(8.9, 30, speed=0),
    )
    driver = StepDriver(lambda _, states: -10.0 * (states["steps"] < np.array([1, 5, 0, 0])[states["vehicle"]]))
    metrics = measure_driver(scene, driver, [0, 1, 2, 3], Rules(max_steps=200))
    assert (metrics.success_pct, metrics.arrival_pct, metrics.timeout_pct) == (75, 50, 25)
    assert metrics.distance_m == pytest.approx((60.1 + 1.5 + 25 + 5) / 4)
    assert metrics.delta_v_mps == pytest.approx((5 - 601 / 150 + 5 - 15 / 200) / 4)
    assert metrics.rmse_episodes == 2
    assert metrics.rmse_m == pytest.approx(np.sqrt(((49.5 - 39.65) ** 2 + (49.5 - 1.25) ** 2) / 2))
    assert (metrics.at_fault_pct, metrics.not_at_fault_pct) == (25, 0)
    slower_errors_m = np.r_[0, 0.05 + 0.1 * np.arange(120)]
    stopped_errors_m = np.r_[0.05 * np.arange(5) ** 2, 0.5 * np.arange(5, 200) - 1.25]
    assert metrics.ade_m == pytest.approx((slower_errors_m.mean() + stopped_errors_m.mean()) / 4)
    assert metrics.fde_m == pytest.approx((slower_errors_m[-1] + stopped_errors_m[-1]) / 4)


def test_metrics_without_samples_are_none():
    metrics = measure_driver(create_scene(create_track(frames=1)), create_baseline("idm"))
    assert (metrics.rmse_m, metrics.acceleration_jsd, metrics.arrival_pct) == (None, None, 100)


@pytest.mark.parametrize("divergence", [estimate_authors_jsd, compute_binned_jsd])
def test_divergence_matches_integral_for_two_normals(divergence):
    rng, p, q = np.random.default_rng(0), stats.norm(0, 1), stats.norm(1.5, 1)
    exact = integrate.quad(lambda x: p.pdf(x) * np.log(2 * p.pdf(x) / (p.pdf(x) + q.pdf(x))), -8, 8)[0]
    first, second = p.rvs(40_000, rng), q.rvs(20_000, rng)
    assert divergence(first, second) == pytest.approx(exact, abs=0.01)
    assert divergence(first, first) == pytest.approx(0, abs=1e-9)


def test_idm_stops_behind_a_parked_car():
    simulator = Simulator(create_scene(create_track(), create_track(40, speed=0, frames=400)), Rules(max_steps=300))
    end = drive(simulator, create_baseline("idm"), np.array([0])).final_states[0]
    assert (40 - 4 - end["s"][0], end["v"]) == pytest.approx((2, 0), abs=0.2)


@pytest.mark.parametrize(("name", "speed"), [("rule-6", 6), ("rule-8", 8)])
def test_rule_reaches_max_speed_on_empty_road(name, speed):
    steps = drive(Simulator(create_scene(create_track(speed=2))), create_baseline(name), np.array([0])).steps
    assert steps["v"][[10, 20, 50]] == pytest.approx([(2 + speed) / 2, speed, speed])


def test_expert_tracks_recording(roundabout):
    metrics = measure_driver(roundabout, create_baseline("expert"))
    assert metrics.success_pct == 100
    assert metrics.rmse_m < 0.3


@pytest.mark.parametrize(
    ("name", "expected"), [("expert", (100, 82.5, 0.2, 0.03)), ("rule-6", (65.6, 67.7, 16.1, 1.06))]
)
def test_baseline_metrics_match_independent_implementation(reference, name, expected):
    metrics = measure_driver(load_scene(reference / "driving", "DR_USA_Roundabout_FT"), create_baseline(name))
    assert (metrics.success_pct, metrics.distance_m, metrics.rmse_m) == pytest.approx(expected[:3], abs=0.06)
    assert metrics.delta_v_mps == pytest.approx(expected[3], abs=0.006)
