import numpy as np
import pytest

from simyard.driving.baselines import compute_expert_accelerations, create_baseline
from simyard.driving.config import Rules
from simyard.driving.definitions import Ending
from simyard.driving.drivers import StepDriver
from simyard.driving.episodes import drive, restore_traffic
from simyard.driving.metrics import build_episode_table, measure
from simyard.driving.scenes import load_scene
from simyard.driving.simulator import Simulator
from simyard.driving.simulator.kernels.neighbors import REPLAYED
from simyard.driving.states import EMPTY_SLOT
from tests.driving.support import create_rectangle, create_scene, create_track, interpolate_pose

REACTIVE = Rules(traffic="reactive")
BRAKING = StepDriver(lambda _, states: np.full(len(states), -10.0))
COASTING = StepDriver(lambda _, states: np.zeros(len(states)))


def run_episode(scene, driver, max_steps=300):
    """Return the simulator, and the whole states of vehicle 0's episode."""
    simulator = Simulator(scene, Rules(traffic="reactive", max_steps=max_steps))
    return simulator, restore_traffic(simulator, drive(simulator, driver, np.array([0])).get_states(0))


def trace_vehicle(simulator, states, vehicle):
    """Return the neighbor records of `vehicle` in the states where it is present."""
    neighbors = np.concatenate([simulator.list_neighbors(states[[row]]) for row in range(len(states))])
    return neighbors[neighbors["vehicle"] == vehicle]


def count_reactions_to_expert(scene):
    simulator = Simulator(scene, REACTIVE)
    states, reaction_count = simulator.create_states(scene.egos(None)), 0
    while len(states := states[states["ending"] == Ending.RUNNING]):
        simulator.step(states, compute_expert_accelerations(simulator, states))
        is_recorded = states["steps"] < scene.recorded_step_counts[states["vehicle"]]
        reaction_count += np.count_nonzero(states["others"]["vehicle"][is_recorded] != EMPTY_SLOT)
    return reaction_count


def test_traffic_stays_on_recording_with_expert(roundabout):
    assert count_reactions_to_expert(roundabout) == 0


def test_tailgater_stays_on_recording_when_expert_tracks_it_inexactly():
    speeds = np.where(np.arange(200) % 28 < 14, 3.0, 7.0)  # Excites the tracking law's resonance.
    leader = create_track(10) | {"x": 10 + 0.1 * speeds.cumsum(), "vx": speeds}
    scene = create_scene(leader, leader | {"x": leader["x"] - 9})
    assert measure(Simulator(scene), drive(Simulator(scene), create_baseline("expert"), np.array([0]))).ade_m > 1
    assert count_reactions_to_expert(scene) == 0


@pytest.mark.parametrize("location", ["DR_USA_Roundabout_FT", "DR_USA_Intersection_MA"])
def test_reference_traffic_ignores_expert_and_avoids_stopped_ego(reference, location):
    scene = load_scene(reference / "driving", location)
    assert count_reactions_to_expert(scene) == 0
    simulator = Simulator(scene, Rules(traffic="reactive", max_steps=300))
    assert measure(simulator, drive(simulator, BRAKING, scene.egos(None))).success_pct > 95


def test_stopped_ego_is_hit_only_by_replayed_traffic(roundabout):
    replay, reactive = (Simulator(roundabout, Rules(traffic=mode, max_steps=300)) for mode in ("replay", "reactive"))
    assert measure(replay, drive(replay, BRAKING, roundabout.egos(None))).not_at_fault_pct > 50
    assert measure(reactive, drive(reactive, BRAKING, roundabout.egos(None))).success_pct == 100


def test_followers_queue_at_minimum_gap_and_adjacent_lane_is_unaffected():
    simulator, states = run_episode(
        create_scene(create_track(40), create_track(20), create_track(0), create_track(20, 3)), BRAKING
    )
    first, second, adjacent = (trace_vehicle(simulator, states, vehicle) for vehicle in (1, 2, 3))
    ego_x = 40 + states["s"][-1, 0]
    assert (ego_x - first["x"][-1] - 4, first["x"][-1] - second["x"][-1] - 4) == pytest.approx((2, 2), abs=0.3)
    assert (adjacent["column"] == REPLAYED).all()


def test_follower_brakes_as_intelligent_driver_model():
    simulator, states = run_episode(create_scene(create_track(30, speed=8), create_track(speed=8)), BRAKING)
    follower = trace_vehicle(simulator, states, 1)[20:50]
    gaps_m, v = 30 + states["s"][20:50, 0] - follower["x"] - 4, follower["v"]
    expected = 1.5 * (1 - ((2 + v + v**2 / (2 * np.sqrt(1.5 * 2.5))) / gaps_m) ** 2)
    assert expected.max() < -0.3
    assert np.diff(v) / 0.1 == pytest.approx(expected[:-1], abs=1e-6)


def test_follower_returns_to_recording_smoothly():
    def stop_and_accelerate(_, states):
        return np.where(states["steps"] < 40, -3.0, 2.0 * (states["v"] < 9))

    scene = create_scene(create_track(15, frames=900), create_track(frames=900))
    simulator, states = run_episode(scene, StepDriver(stop_and_accelerate), max_steps=400)
    follower = trace_vehicle(simulator, states, 1)
    assert (0.5 * np.arange(len(follower)) - follower["x"]).max() > 8
    assert (follower["column"][-50:] == REPLAYED).all()
    assert np.abs(np.diff(follower["v"])).max() < 0.3
    assert np.diff(follower["x"]) == pytest.approx(0.05 * (follower["v"][1:] + follower["v"][:-1]), abs=0.031)


def test_vehicle_waits_to_enter_until_ego_has_made_room():
    scene = create_scene(create_track(frames=400), create_track(first_frame=30, frames=400))
    driver = StepDriver(lambda _, states: np.where(states["steps"] < 60, -10.0, 1.0 * (states["v"] < 5)))
    simulator, states = run_episode(scene, driver, max_steps=200)
    entrant = trace_vehicle(simulator, states, 1)
    assert states["ending"][-1] == Ending.TIMEOUT
    assert 60 < len(states) - len(entrant) < 130
    assert (entrant["s"][0], entrant["v"][0]) == (0, 5)


def test_crossing_vehicle_waits_clear_of_ego_path():
    """The ego stops with its nose in the other's lane, and the other's path crosses its own at an acute angle."""
    heading = np.radians(150)
    crossing = create_track(3.5 - 60 * np.cos(heading), -60 * np.sin(heading), heading=heading, frames=300)
    simulator, states = run_episode(create_scene(create_track(), crossing), BRAKING)
    waiting = trace_vehicle(simulator, states, 1)[-1]
    assert waiting["v"] < 0.01
    ego_lane = create_rectangle(20, 0, 0, 20, 1)
    assert not create_rectangle(waiting["x"], waiting["y"], waiting["heading"], 2, 1).intersects(ego_lane)


def test_long_queue_keeps_the_nearest_vehicles():
    followers = [create_track(speed=10, frames=320, first_frame=1 + 40 * index) for index in range(40)]
    simulator, states = run_episode(create_scene(create_track(300), *followers), BRAKING, max_steps=1800)
    assert states["ending"][-1] == Ending.TIMEOUT
    assert {*range(1, 17)} <= {*simulator.list_neighbors(states[-1:])["vehicle"]}
    assert (states["others"]["vehicle"][-1] != EMPTY_SLOT).sum() < 25


def test_observations_equal_those_of_a_recording_of_the_reaction():
    scene = create_scene(create_track(20), create_track(speed=7))
    simulator, states = run_episode(scene, BRAKING, max_steps=40)
    follower = trace_vehicle(simulator, states, 1)
    assert follower["v"][-1] < 3
    track = create_track(frames=42) | {"x": np.r_[follower["x"], 139.3], "vx": np.r_[follower["v"], 7]}
    replay = Simulator(create_scene(create_track(20), track))
    replay_states = drive(replay, BRAKING, np.array([0])).steps[:40]
    for observe in (Simulator.render_rasters, Simulator.compute_masks, Simulator.compute_situations):
        assert observe(simulator, states[:40]) == pytest.approx(observe(replay, replay_states))


def test_collisions_with_reactive_traffic_match_shapely(roundabout):
    simulator = Simulator(roundabout, REACTIVE)
    states, rng, collision_count = simulator.create_states(roundabout.egos(None)), np.random.default_rng(0), 0

    def get_rectangle(vehicle, s):
        size = roundabout.vehicles[["half_length", "half_width"]][vehicle]
        return create_rectangle(*interpolate_pose(roundabout, vehicle, s), *size)

    while len(states := states[states["ending"] == Ending.RUNNING]):
        simulator.run_options(states, rng.integers(15, size=len(states)))
        for row in np.flatnonzero((states["ending"] == Ending.COLLISION) | (rng.random(len(states)) < 0.02)):
            ego, others = (
                get_rectangle(states["vehicle"][row], states["s"][row, 0]),
                simulator.list_neighbors(states[[row]]),
            )
            is_touching = any(ego.intersects(get_rectangle(other["vehicle"], other["s"])) for other in others)
            assert is_touching == (states["ending"][row] == Ending.COLLISION)
            collision_count += is_touching
    assert collision_count >= 3


@pytest.mark.parametrize(
    ("ego", "other", "expected"),
    [
        ({}, {"x": 20, "speed": 1}, "ego"),
        ({}, {"x": -20, "speed": 9}, "other"),
        ({}, {"x": 20, "y": -20, "heading": np.pi / 2}, "ego"),
        ({"speed": 0}, {"y": -20, "heading": np.pi / 2}, "other"),
        ({}, {"x": 12, "first_frame": 20}, "other"),
        ({}, {"y": 9}, ""),
    ],
    ids=["into leader", "from behind", "crossing", "standing", "appears", "none"],
)
def test_collision_fault(ego, other, expected):
    simulator = Simulator(create_scene(create_track(**ego), create_track(**other)))
    assert build_episode_table(simulator, drive(simulator, COASTING, np.array([0])))["fault"].tolist() == [expected]


def test_states_of_another_traffic_mode_cannot_be_advanced():
    scene = create_scene(create_track())
    with pytest.raises(ValueError, match="traffic='reactive'"):
        Simulator(scene, REACTIVE).step(Simulator(scene).create_states(0), 0)
