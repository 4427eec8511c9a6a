import numpy as np
import pytest
import torch

from simyard.driving.agents import create_agent_driver
from simyard.driving.config import Rules
from simyard.driving.environments import OptionEnv, StepEnv
from simyard.driving.episodes import drive
from simyard.driving.simulator import Simulator
from simyard.errors import InputError
from tests.driving.support import create_scene, create_track


def select_by_observation(observations, _):
    """Ignores the mask, and depends on both inputs."""
    return (observations["raster"].sum(axis=(1, 2, 3)) // 255 + (observations["features"][:, 0] > 0)) % 15


def accelerate_by_observation(observations, _):
    return (select_by_observation(observations, None)[:, None] - 6) / 50


@pytest.mark.parametrize(
    ("env_type", "actions", "select_actions"),
    [(OptionEnv, "options", select_by_observation), (StepEnv, "accelerations", accelerate_by_observation)],
)
def test_driver_matches_gymnasium_environment(roundabout, env_type, actions, select_actions):
    env = env_type(roundabout, Rules(traffic="reactive"), inputs="both")
    driver = create_agent_driver(select_actions, "both", actions)
    for state in drive(env.simulator, driver, np.arange(4, 7)).final_states:
        observation, _ = env.reset(options={"ego": roundabout.vehicles["track_id"][state["vehicle"]]})
        info = {"ending": 0}
        while not info["ending"]:
            action = select_actions({name: part[None] for name, part in observation.items()}, None)[0]
            observation, _, _, _, info = env.step(action)
        assert (info["ending"], info["s_m"]) == (state["ending"], state["s"][0])


@pytest.mark.parametrize("convert", [list, torch.tensor, lambda actions: np.array(actions, np.uint8)[:, None]])
def test_actions_may_be_lists_tensors_or_columns(convert):
    driver = create_agent_driver(lambda _, masks: convert([14] * len(masks)))
    assert drive(Simulator(create_scene(create_track())), driver, np.array([0])).final_states["v"] == pytest.approx(8)


@pytest.mark.parametrize(
    ("returned", "actions", "message"),
    [
        (None, "options", r"NoneType.*shape \(2,\)"),
        (3, "options", r"shape \(2,\)"),
        ((np.zeros(2, int), None), "options", "tuple"),
        ([0.5, 0.1], "options", "integers from 0 to 14"),
        ([0, 15], "options", "integers from 0 to 14"),
        ([0, np.nan], "accelerations", "numbers from -1 to 1"),
    ],
)
def test_invalid_actions_are_rejected(returned, actions, message):
    simulator = Simulator(create_scene(create_track(), create_track(0, 9)))
    with pytest.raises(InputError, match=message):
        drive(simulator, create_agent_driver(lambda *_: returned, actions=actions), np.arange(2))
