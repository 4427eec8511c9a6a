from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from simyard.driving.baselines import create_baseline
from simyard.driving.config import ArchitectureConfig, CloningConfig, Learning, Rules, TrainConfig
from simyard.driving.definitions import Ending
from simyard.driving.demonstrations import demonstrate
from simyard.driving.episodes import drive
from simyard.driving.metrics import measure
from simyard.driving.policies import create_sampling_driver, greedy
from simyard.driving.policies.models import Policy, compute_masked_log_probabilities
from simyard.driving.policyfiles import load_policy, save_policy
from simyard.driving.returns import compute_option_returns, estimate_advantages
from simyard.driving.scenes import load_scene
from simyard.driving.simulator import Simulator
from simyard.driving.training.cloning import create_cloning_driver, train_cloning_network
from simyard.driving.training.starts import StartSampler
from simyard.driving.training.trainer import REWARD_SCALE, Trainer, compute_clipped_objective
from simyard.errors import InputError
from simyard.runtime.ml.checkpoints import Checkpoints
from tests.driving.support import create_scene, create_track

SMALL_SETTINGS = {"rounds": 3, "environments": 8, "decisions": 4, "discriminator_steps": 2, "discriminator_batch": 16}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]


def create_trainer(scene, rules=None, *, ego=None, device="cpu", **settings):
    return Trainer(Simulator(scene, rules), demonstrate(scene, scene.egos(ego)), Learning(**settings), device)


def has_equal_weights(first, second):
    return all(torch.equal(a, b) for a, b in zip(first.parameters(), second.parameters(), strict=True))


def measure_driver(scene, driver):
    simulator = Simulator(scene)
    return measure(simulator, drive(simulator, driver, scene.egos(None)))


def test_option_return_discounts_steps():
    assert compute_option_returns(np.array([1.0, 2, 4, 3, 5, 6]), np.array([3, 0, 1, 2]), 0.5).tolist() == [3, 0, 3, 8]


def test_advantages_discount_by_option_length_and_stop_at_endings():
    returns, counts, values, next_values, ended = np.array([(1, 2, 2, 4, 0), (3, 1, 4, 6, 1), (5, 3, 1, 8, 0)]).T[
        ..., None
    ]
    estimates = estimate_advantages(returns, counts, values, next_values, ended > 0, gamma=0.5, gae_lambda=0.5)
    # The errors are 1 + 4/4 - 2 = 0, 3 + 6/2 - 4 = 2 and 5 + 8/8 - 1 = 5.
    assert estimates[:, 0].tolist() == [0 + 2 * 0.5 / 4, 2, 5]


@pytest.mark.parametrize("counts", [[12], [1] * 12, [5, 1, 6]])
def test_return_is_independent_of_option_boundaries(counts):
    rewards, counts = np.random.default_rng(0).random(12), np.array(counts)
    returns = compute_option_returns(rewards, counts, 0.9)[:, None]
    zeros = np.zeros_like(returns)
    estimates = estimate_advantages(returns, counts[:, None], zeros, zeros, zeros > 0, gamma=0.9, gae_lambda=1)
    assert estimates[0, 0] == pytest.approx(np.polyval(rewards[::-1], 0.9))


@pytest.mark.parametrize("ending", Ending)
def test_bootstrap_value_depends_on_ending(ending):
    trainer = create_trainer(
        create_scene(create_track(frames=900)),
        **SMALL_SETTINGS,
        inputs="features",
        arrival_reward=2,
        collision_cost=3,
        gae_lambda=0,
    )
    with torch.no_grad():
        trainer.policy.output.weight.zero_()
        trainer.policy.output.bias[-1] = 7
    rollout = trainer.collect_rollout()
    rollout.next_states["ending"] = ending
    rollout = replace(rollout, values=np.zeros_like(rollout.values))
    next_state_values = trainer.compute_advantages(rollout, np.zeros(len(rollout.steps))) / 0.99**rollout.counts
    expected = {
        Ending.RUNNING: [0, 0, 0, 7],
        Ending.TIMEOUT: [7] * 4,
        Ending.ARRIVAL: [200 * REWARD_SCALE] * 4,
        Ending.COLLISION: [-300 * REWARD_SCALE] * 4,
    }
    assert next_state_values[:, 0] == pytest.approx(expected[ending])


def test_ppo_gradient_is_zero_outside_clip_range():
    ratios = torch.tensor([1.5, 1.5, 0.5, 0.5], requires_grad=True)
    objective = compute_clipped_objective(ratios, torch.tensor([1.0, -1, 1, -1]), 0.2)
    objective.backward()
    assert objective.item() == pytest.approx((1.2 - 1.5 + 0.5 - 0.8) / 4)
    assert ratios.grad.tolist() == [0, -0.25, 0.25, 0]


def test_masked_logit_does_not_affect_other_probabilities():
    probabilities = compute_masked_log_probabilities(
        torch.tensor([[-20.0, -17, 0]]), torch.tensor([[True, True, False]])
    ).exp()
    assert probabilities[0].tolist() == pytest.approx([0.0474, 0.9526, 0], abs=1e-4)


def test_rollouts_respect_mask_and_continue_across_rounds(roundabout):
    trainer = create_trainer(roundabout, inputs="features", environments=64, decisions=8)
    first, second = trainer.collect_rollout(), trainer.collect_rollout()
    assert not second.masks.all()
    assert second.masks.gather(1, second.options[:, None]).all()
    running = first.next_states[-1]["ending"] == Ending.RUNNING
    assert np.array_equal(
        (second.next_states[0]["steps"] - second.counts[0])[running], first.next_states[-1]["steps"][running]
    )


def test_tracking_costs_sum_to_the_final_distance_from_the_recording():
    settings = {"environments": 1, "decisions": 4, "acceleration_cost": 0, "tracking_cost": 2, "stalled_fraction": 0}
    trainer = create_trainer(create_scene(create_track(frames=900)), **settings)
    rollout = trainer.collect_rollout()
    end = rollout.next_states[-1, 0]
    assert trainer.compute_costs(rollout).sum() == pytest.approx(2 * abs(end["s"][0] - 0.5 * end["steps"]))


def test_given_fraction_of_episodes_starts_at_a_standstill():
    rng = np.random.default_rng(0)
    starts = StartSampler(Simulator(create_scene(create_track(frames=900))), np.array([0]), 0.25, rng)
    states = starts.sample_states(rng, 2000)
    assert np.array_equal(states["v"] == 0, states["steps"] >= 50)
    assert np.mean(states["v"] == 0) == pytest.approx(0.25, abs=0.03)


def test_sampling_follows_the_masked_distribution():
    policy, simulator = (
        Policy(Rules(), ArchitectureConfig()),
        Simulator(create_scene(create_track(), create_track(14, speed=0))),
    )
    with torch.no_grad():
        policy.output.weight.zero_()
        policy.output.bias[:15] = torch.arange(1, 16).log()
    states = simulator.create_states([0] * 4000)
    weights = np.arange(1, 16) * simulator.compute_masks(states[:1])[0]
    assert weights[14] == 0
    counts = np.bincount(create_sampling_driver(policy).select_options(simulator, states), minlength=15)
    assert counts / 4000 == pytest.approx(weights / weights.sum(), abs=0.02)
    assert np.array_equal(counts == 0, weights == 0)


def test_policy_of_release_0_3_gives_the_results_of_that_release(synthetic):
    policy = load_policy(
        next(Path(__file__).parents[1].glob("store/release-0.3/store/artifacts/driving.policy/*/*/policy.pt"))
    )
    assert (policy.rules.road_edges, policy.rules.max_steps) == ("curbs", 1000)
    assert policy.trained_with["recordings"] == {"Synthetic_Roundabout": [0]}
    metrics = measure_driver(load_scene(synthetic, recordings=[1]), greedy(policy))
    assert (metrics.success_pct, metrics.distance_m, metrics.rmse_m) == pytest.approx((70.588235, 78.748563, 28.079987))


def test_parameter_count_matches_original():
    policy = Policy(Rules(), ArchitectureConfig(inputs="raster", hidden=(512,)))
    assert sum(weights.numel() for weights in policy.parameters()) == 121_520


@pytest.mark.parametrize("device", DEVICES)
def test_resumed_training_gives_same_policy(roundabout, device):
    checkpoints = []
    create_small_trainer = partial(
        create_trainer, roundabout, Rules(traffic="reactive"), **SMALL_SETTINGS, inputs="both", ego=9, device=device
    )
    original = create_small_trainer()
    original.train(Checkpoints(write=checkpoints.append, interval_s=0))
    resumed, later_checkpoints = create_small_trainer(), []
    resumed.train(Checkpoints(lambda: checkpoints[0], later_checkpoints.append, interval_s=0))
    assert len(later_checkpoints) == 2
    assert has_equal_weights(resumed.policy, original.policy)
    assert resumed.history == original.history
    assert not has_equal_weights(create_small_trainer(seed=1).train(), original.policy)


@pytest.mark.parametrize("raster_px", [16, 50])
def test_custom_rasters_and_options_train_save_and_load(roundabout, tmp_path, raster_px):
    rules = Rules(raster_px=raster_px, metres_per_px=1, option_speeds_mps=(7, 0), option_steps=(3, 60), mask="circles")
    policy = create_trainer(
        roundabout, rules, **SMALL_SETTINGS, inputs="raster", discriminator_inputs="raster", ego=2
    ).train()
    save_policy(policy, tmp_path / "policy.pt")
    loaded = load_policy(tmp_path)
    assert loaded.rules == rules
    assert has_equal_weights(loaded, policy)


def test_invalid_policy_files_are_rejected_without_execution(tmp_path):
    class CodeExecutingPickle:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    path = tmp_path / "policy.pt"
    save_policy(Policy(Rules(), ArchitectureConfig()), path)
    original = path.read_bytes()
    for write in (
        lambda: path.write_bytes(original[:5000]),
        lambda: path.write_bytes(original[: len(original) // 2] + bytes(64) + original[len(original) // 2 + 64 :]),
        lambda: path.write_text("text"),
        lambda: torch.save({"weights": torch.zeros(1)}, path),
        lambda: torch.save(CodeExecutingPickle(), path),
    ):
        write()
        with pytest.raises(InputError, match="not a policy"):
            load_policy(path)
    assert not (tmp_path / "ran").exists()


def test_policy_with_nan_weight_is_rejected(tmp_path):
    policy = Policy(Rules(), ArchitectureConfig())
    next(policy.parameters()).data[0] = np.nan
    save_policy(policy, tmp_path / "policy.pt")
    with pytest.raises(InputError, match="NaN or infinite"):
        load_policy(tmp_path)


@pytest.mark.parametrize("speed", [2, 6])
def test_gail_learns_expert_speed_on_empty_road(speed):
    """Both experts start at 4 m/s, so only the discriminator determines the target speed."""
    track = create_track(speed=speed, frames=150)
    track["vx"][0] = 4
    scene = create_scene(track)
    policy = create_trainer(scene, inputs="features", rounds=20, environments=32, minibatch=128, lr=3e-3).train()
    assert measure_driver(scene, greedy(policy)).delta_v_mps < 0.6


@pytest.mark.parametrize("device", DEVICES)
def test_gail_beats_random_driver_on_held_out_recording(synthetic, device):
    train, test = (load_scene(synthetic, recordings=[number]) for number in (0, 1))
    learned = measure_driver(test, greedy(create_trainer(train, inputs="features", rounds=20, device=device).train()))
    random_metrics = measure_driver(test, create_baseline("random"))
    assert learned.arrival_pct > max(80, random_metrics.arrival_pct + 20)
    assert learned.delta_v_mps < random_metrics.delta_v_mps / 1.5


@pytest.mark.parametrize("device", DEVICES)
def test_behaviour_cloning_learns_and_resumes(roundabout, device):
    simulator, demonstrations, checkpoints = Simulator(roundabout), demonstrate(roundabout, roundabout.egos(None)), []
    settings = CloningConfig(inputs="features", bc_steps=200)
    network = train_cloning_network(
        simulator, demonstrations, settings, device, Checkpoints(write=checkpoints.append, interval_s=0)
    )
    assert has_equal_weights(
        train_cloning_network(simulator, demonstrations, settings, device, Checkpoints(lambda: checkpoints[-5])),
        network,
    )
    untrained = train_cloning_network(simulator, demonstrations, CloningConfig(inputs="features", bc_steps=1), device)
    assert (
        measure_driver(roundabout, create_cloning_driver(network)).delta_v_mps
        < measure_driver(roundabout, create_cloning_driver(untrained)).delta_v_mps / 1.5
    )


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "cpu"),
        ({"device": "cuda"}, "cuda"),
        ({"inputs": "both"}, "auto"),
        ({"discriminator_inputs": "raster"}, "auto"),
    ],
)
def test_auto_device_considers_a_gpu_only_for_a_cnn(settings, expected):
    assert TrainConfig(**settings).training_device == expected
