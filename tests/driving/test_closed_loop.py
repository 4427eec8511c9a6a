import numpy as np
import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test

from simyard.driving.agents import create_agent_driver
from simyard.driving.baselines import create_baseline
from simyard.driving.closed_loop import drive_closed_loop, restore_world_states
from simyard.driving.config import Rules
from simyard.driving.definitions import Ending
from simyard.driving.drivers import OptionDriver, StepDriver
from simyard.driving.episodes import drive
from simyard.driving.metrics import measure
from simyard.driving.multiagent import TrafficEnv
from simyard.driving.scenes import Scene, load_scene
from simyard.driving.scenes.synthetic import write_roundabout
from simyard.driving.simulator import Simulator
from tests.driving.support import create_scene, create_track

COASTING = StepDriver(lambda _, states: np.zeros(len(states)))


@pytest.fixture(scope="module")
def short_scene(tmp_path_factory):
    write_roundabout(data := tmp_path_factory.mktemp("short"), [0], 20)
    return load_scene(data)


def select_fastest_option(_, masks):
    return (masks * np.arange(masks.shape[1])).argmax(axis=1)


@pytest.mark.parametrize("name", ["rule-6", "idm"])
def test_vehicles_that_never_meet_drive_as_single_egos(name):
    tracks = [create_track(speed=2, frames=60), create_track(0, 99, first_frame=9), create_track(first_frame=900)]
    simulator = Simulator(create_scene(*tracks))
    together, alone = (
        drive_closed_loop(simulator, create_baseline(name)),
        drive(simulator, create_baseline(name), np.arange(3)),
    )
    assert together.steps["s"] == pytest.approx(alone.steps["s"])
    assert together.entry_delays.tolist() == [0, 0, 0]


def test_experts_reproduce_the_recording(short_scene):
    simulator = Simulator(short_scene)
    metrics = measure(simulator, drive_closed_loop(simulator, create_baseline("expert")))
    assert (metrics.success_pct, metrics.entry_delay_s) == (100, 0)
    assert metrics.ade_m < 0.3


def test_observations_match_replay_when_vehicles_follow_their_recordings():
    """The other vehicles enter and leave while the ego sees them."""
    others = (
        create_track(20, 5, speed=2.5, frames=21),
        create_track(30, -9, speed=2.5, heading=2, frames=9, first_frame=7),
    )
    simulator, rasters = Simulator(create_scene(create_track(0.3, 0.3, frames=40), *others)), []

    def record_rasters(world_simulator, states):
        rasters.extend(world_simulator.render_rasters(states[states["vehicle"] == 0]))
        return np.zeros(len(states))

    episodes = drive_closed_loop(simulator, StepDriver(record_rasters))
    expected = simulator.render_rasters(drive(simulator, COASTING, np.array([0])).steps)
    assert np.array_equal(rasters, expected)
    restored = Simulator(simulator.scene.without_replay).render_rasters(restore_world_states(simulator, episodes, 0))
    assert np.array_equal(restored[:-1, 0], expected[:, 0])


def test_collision_ends_both_episodes_and_frees_the_road():
    simulator = Simulator(create_scene(create_track(speed=8), create_track(20, speed=2), create_track(first_frame=80)))
    episodes = drive_closed_loop(simulator, COASTING)
    assert episodes.final_states["ending"].tolist() == [Ending.COLLISION, Ending.COLLISION, Ending.ARRIVAL]
    assert episodes.final_states["steps"].tolist()[:2] == [27, 27]
    assert episodes.is_at_fault.tolist() == [True, False, False]


def test_vehicles_enter_late_and_in_turn_while_the_entry_is_blocked():
    def stop_first_vehicle(_, states):
        return -10.0 * (states["vehicle"] == 0)

    scene = create_scene(*(create_track(first_frame=frame) for frame in (1, 30, 60)))
    episodes = drive_closed_loop(Simulator(scene, Rules(max_steps=100)), StepDriver(stop_first_vehicle))
    assert (episodes.final_states["ending"] == Ending.TIMEOUT).all()
    # The second enters as the first times out, and the third once the gap is 2 m + 0.3 s * 5 m/s.
    assert episodes.entry_delays + np.array([0, 29, 59]) == pytest.approx([0, 100, 115], abs=1)


def test_option_ends_early_as_for_a_single_ego():
    simulator = Simulator(
        create_scene(create_track(speed=6), create_track(15.9, speed=0, first_frame=4)), Rules(max_steps=12)
    )
    driver = OptionDriver(lambda _, states: 11 * (states["vehicle"] == 0) * (states["steps"] == 0))
    together = drive_closed_loop(simulator, driver).get_states(0)["v"]
    alone = drive(simulator, driver, np.array([0])).get_states(0)["v"]
    assert together[3] == 6 > together[4]
    assert together == pytest.approx(alone)


def test_recordings_do_not_interact(short_scene):
    single, double = (
        drive_closed_loop(Simulator(Scene.concatenate([short_scene] * count)), create_baseline("rule-8"))
        for count in (1, 2)
    )
    assert np.array_equal(double.steps["s"], np.tile(single.steps["s"], (2, 1)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("inputs", "actions"), [("both", "options"), ("raster", "accelerations")])
def test_pettingzoo_api_test_passes(short_scene, inputs, actions):
    def create_env():
        return TrafficEnv(short_scene, Rules(max_steps=60), inputs=inputs, actions=actions)

    parallel_api_test(env := create_env(), num_cycles=1000)
    assert not env.agents
    parallel_seed_test(create_env, num_cycles=20)
    observations, _ = env.reset()
    assert all(env.observation_space(agent).contains(observations[agent]) for agent in env.agents)


def test_environment_matches_closed_loop_evaluation(short_scene):
    expected = drive_closed_loop(Simulator(short_scene), create_agent_driver(select_fastest_option, "features"))
    env, returns, final_s = TrafficEnv(short_scene, inputs="features"), {}, {}
    observations, infos = env.reset()
    while env.agents:
        deciding = [agent for agent in env.agents if infos[agent]["needs_option"]]
        actions = {agent: np.flatnonzero(observations[agent]["action_mask"])[-1] for agent in deciding}
        observations, rewards, _, _, infos = env.step(actions)
        returns |= {agent: returns.get(agent, 0) + reward for agent, reward in rewards.items()}
        final_s |= {agent: info["s_m"] for agent, info in infos.items()}
    assert [final_s[agent] for agent in env.possible_agents] == expected.final_states["s"][:, 0].tolist()
    assert [returns[agent] for agent in env.possible_agents] == [
        [0, 1, -1, 0][end] for end in expected.final_states["ending"]
    ]


def test_missing_action_is_named():
    env = TrafficEnv(create_scene(create_track(), create_track(0, 9)))
    env.reset()
    with pytest.raises(ValueError, match=r"each of vehicle_1$"):
        env.step({"vehicle_0": 3})
