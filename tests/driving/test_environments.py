import io

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from PIL import Image

from simyard.driving.animation import render_animation
from simyard.driving.baselines import create_baseline
from simyard.driving.config import Rules
from simyard.driving.environments import OptionEnv, StepEnv
from simyard.driving.episodes import drive
from simyard.driving.simulator import Simulator
from tests.driving.support import create_scene, create_track


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("inputs", ["raster", "features", "both"])
@pytest.mark.parametrize("name", ["simyard/DrivingSteps-v0", "simyard/DrivingOptions-v0"])
def test_gymnasium_checker_passes(roundabout, name, inputs):
    check_env(gymnasium.make(name, scene=roundabout, inputs=inputs).unwrapped)


def test_step_env_scales_actions_and_truncates_on_timeout():
    env = StepEnv(create_scene(create_track()), Rules(max_steps=2))
    env.reset(seed=0)
    assert env.step(np.array([0.2]))[4]["speed_mps"] == pytest.approx(5.2)
    assert env.step(np.array([0.0]))[1:4] == (0, False, True)


def test_option_reports_step_count_and_discounted_reward():
    env = OptionEnv(create_scene(create_track(speed=4, frames=8)), gamma=0.5, step_reward=lambda states: states["v"])
    env.reset(seed=0)
    _, reward, terminated, _, info = env.step(6)
    assert (reward, terminated, info["steps"], info["discount"]) == (pytest.approx(4 * 1.9375), False, 5, 0.5**5)
    _, reward, terminated, _, info = env.step(12)
    assert (reward, terminated, info["steps"]) == (pytest.approx(4 + 4.8 / 2 + 1 / 2), True, 2)


def test_masked_option_is_replaced_by_fallback():
    env = OptionEnv(create_scene(create_track(0, 50), create_track(), create_track(10, speed=0)))
    env.reset(options={"ego": 2})
    assert not env.action_masks()[14]
    assert env.step(14)[4]["speed_mps"] == pytest.approx(0)
    with pytest.raises(ValueError, match="0 to 14"):
        env.step(-1)


def test_vector_env_matches_separate_envs_across_resets(roundabout):
    vectorized, separate = (
        gymnasium.make_vec("simyard/DrivingOptions-v0", 4, mode, scene=roundabout, ego=3)
        for mode in ("vector_entry_point", "sync")
    )
    assert np.array_equal(vectorized.reset(seed=0)[0], separate.reset(seed=0)[0])
    endings = 0
    for actions in np.random.default_rng(0).integers(15, size=(60, 4)):
        assert np.array_equal(vectorized.action_masks(), separate.call("action_masks"))
        outcomes = vectorized.step(actions)[:4]
        for actual, expected in zip(outcomes, separate.step(actions)[:4], strict=True):
            assert np.array_equal(actual, expected)
        endings += outcomes[2].sum()
    assert endings >= 4


def test_animation_shows_motion_and_collision():
    simulator = Simulator(create_scene(create_track(), create_track(30, speed=0)), Rules(mask="none"))
    gif = Image.open(
        io.BytesIO(
            render_animation(simulator, drive(simulator, create_baseline("rule-6"), np.array([0])).get_states(0))
        )
    )

    def find_columns(color, frame):
        gif.seek(frame)
        return np.nonzero((np.asarray(gif.convert("RGB"))[:, :560] == color).all(axis=-1))[1]

    blue, red = (0x17, 0x69, 0xD1), (0xD0, 0x30, 0x30)
    assert find_columns(blue, 0).mean() < find_columns(blue, 10).mean() < find_columns(red, gif.n_frames - 1).mean()


@pytest.mark.parametrize(
    "invalid_arguments", [{"inputs": "rasters"}, {"scene": "junction"}, {"rules": {"mask": "none"}}, {"gamma": 2}]
)
def test_invalid_argument_is_named(invalid_arguments):
    with pytest.raises((TypeError, ValueError), match=f"{next(iter(invalid_arguments))} must be"):
        OptionEnv(**{"scene": create_scene(create_track())} | invalid_arguments)


@pytest.mark.parametrize("actions", [0, [0], [0, 0], [[0], [0], [0]]])
def test_vector_step_requires_one_action_per_env(actions):
    envs = gymnasium.make_vec("simyard/DrivingOptions-v0", 3, scene=create_scene(create_track()))
    envs.reset(seed=0)
    with pytest.raises(ValueError, match="each of 3 environments"):
        envs.step(actions)
