import numpy as np
import pytest
from numba import njit

from simyard.driving.baselines import create_baseline
from simyard.driving.config import Rules
from simyard.driving.definitions import Ending
from simyard.driving.episodes import drive
from simyard.driving.scenes import Scene
from simyard.driving.simulator import Simulator
from simyard.driving.simulator.kernels.motion import create_pose
from simyard.driving.simulator.kernels.safety import compute_rectangle_gap
from simyard.driving.simulator.kernels.situation import FEATURES
from tests.driving.support import (
    create_recording,
    create_rectangle,
    create_scene,
    create_track,
    is_plan_collision_free,
)


@njit
def compute_gap(a, b):
    return compute_rectangle_gap(create_pose(a[0], a[1], a[2]), a[3], a[4], create_pose(b[0], b[1], b[2]), b[3], b[4])


def run_without_acceleration(simulator, vehicle=0):
    state = simulator.create_states(vehicle)
    while not state["ending"][0]:
        simulator.step(state, 0)
    return Ending(state["ending"][0]), state["steps"][0]


@pytest.fixture(scope="module")
def random_states(roundabout):
    """States of a random driver, which include more conflicts than the recording."""
    return drive(Simulator(roundabout), create_baseline("random"), roundabout.egos(None)).steps


def test_rectangle_collisions_match_shapely():
    pairs = np.random.default_rng(0).uniform((-4, -4, -7, 0.2, 0.1), (4, 4, 7, 6, 1.5), (3000, 2, 5))
    pairs[:500, :, 2] = np.round(pairs[:500, :, 2]) * np.pi / 2
    gaps = np.array([compute_gap(a, b) for a, b in pairs])
    distances = np.array([create_rectangle(*a).distance(create_rectangle(*b)) for a, b in pairs])
    assert np.array_equal(gaps <= 0, distances == 0)
    assert 0.3 < np.mean(gaps <= 0) < 0.7
    assert (gaps <= distances + 1e-9).all()
    assert gaps == pytest.approx([compute_gap(b, a) for a, b in pairs])


@pytest.mark.parametrize(("x", "y", "touching"), [(4, 0, True), (4, 2, True), (4 + 1e-9, 0, False), (0, 0, True)])
def test_contact_is_collision(x, y, touching):
    assert (compute_gap(np.array([0.0, 0, 0, 2, 1]), np.array([x, y, 0, 2.0, 1])) <= 0) == touching


@pytest.mark.parametrize(("acceleration", "s", "v"), [(2, 0.06, 0.7), (99, 0.1, 1.5), (-99, 0.025, 0)])
def test_step_clamps_acceleration_and_speed(acceleration, s, v):
    simulator = Simulator(create_scene(create_track(speed=0.5)))
    state = simulator.create_states(0)
    simulator.step(state, acceleration)
    assert (state["s"][0, 0], state["v"][0]) == pytest.approx((s, v))


def test_episode_ends_in_arrival_collision_or_timeout():
    assert run_without_acceleration(Simulator(create_scene(create_track(frames=21)))) == (Ending.ARRIVAL, 21)
    assert run_without_acceleration(Simulator(create_scene(create_track(), create_track(14.2, speed=0)))) == (
        Ending.COLLISION,
        21,
    )
    assert run_without_acceleration(Simulator(create_scene(create_track(speed=0)))) == (Ending.TIMEOUT, 1000)


def test_collision_between_other_vehicles_is_ignored():
    simulator = Simulator(create_scene(create_track(frames=50), create_track(0, 10), create_track(10, 10, speed=0)))
    assert run_without_acceleration(simulator)[0] == Ending.ARRIVAL
    assert run_without_acceleration(simulator, 1)[0] == Ending.COLLISION


def test_episode_does_not_enter_next_recording():
    scene = Scene.from_recordings(
        {0: create_recording(create_track(speed=0, frames=5)), 1: create_recording(create_track(speed=0))},
        {},
    )
    assert run_without_acceleration(Simulator(scene, Rules(max_steps=50))) == (Ending.TIMEOUT, 50)


def test_ended_episodes_are_unchanged():
    simulator = Simulator(create_scene(create_track(frames=3)))
    state = simulator.create_states(0)
    simulator.run_options(state, 14)
    ended = state.copy()
    simulator.step(state, 1)
    assert simulator.run_options(state, 14).counts[0] == 0
    assert state == ended


def test_heading_is_unwrapped_and_ignores_stationary_rotation():
    track = create_track(frames=4) | {"x": np.array([0.0, -1, -1, -2]), "psi_rad": np.array([3.0, -3.0, -2.0, -2.8])}
    simulator = Simulator(create_scene(track))
    states = simulator.create_states([0, 0])
    states["s"][:, 0] = 0.5, 1.5
    assert simulator.compute_poses(states) == pytest.approx(np.array([[-0.5, 0, np.pi], [-1.5, 0, 2 * np.pi - 2.9]]))


def test_options_reach_target_speed_in_their_duration():
    simulator = Simulator(create_scene(create_track(speed=4)))
    states = simulator.create_states([0] * 15)
    option_steps = simulator.run_options(states, np.arange(15))
    assert option_steps.counts.tolist() == [5, 10, 20] * 5
    assert states["v"] == pytest.approx(np.repeat([0, 2, 4, 6, 8], 3))
    assert option_steps.states["v"][:7] == pytest.approx([4, 3.2, 2.4, 1.6, 0.8, 4, 3.6])


@pytest.mark.parametrize("mask", ["rectangles", "circles"])
def test_masks_match_shapely_forecast(roundabout, random_states, mask):
    simulator = Simulator(roundabout, Rules(mask=mask))
    masks = simulator.compute_masks(random_states)
    rng = np.random.default_rng(0)
    for row in [*rng.choice(np.flatnonzero(~masks.all(axis=1)), 15), *rng.choice(len(masks), 5)]:
        state = random_states[row]
        expected = [
            is_plan_collision_free(
                roundabout, state, (speed - state["v"]) / (0.1 * steps), steps, use_circles=mask == "circles"
            )
            for speed, steps in simulator.options
        ]
        assert masks[row].tolist() == [True, *expected[1:]]


def test_circle_mask_forbids_passing_in_adjacent_lane():
    scene = create_scene(create_track(), create_track(8, 2.5, speed=0))
    allowed = {
        mask: Simulator(scene, Rules(mask=mask)).compute_masks(Simulator(scene).create_states(0))[0]
        for mask in ("rectangles", "circles")
    }
    assert allowed["rectangles"].all()
    assert not allowed["circles"][14]


@pytest.mark.parametrize(("mask", "steps"), [("rectangles", 3), ("none", 20)])
def test_option_terminates_when_vehicle_enters_path(mask, steps):
    simulator = Simulator(
        create_scene(create_track(speed=6), create_track(15.9, speed=0, first_frame=4)), Rules(mask=mask)
    )
    state = simulator.create_states(0)
    assert simulator.compute_masks(state)[0, 11]
    assert simulator.run_options(state, 11).counts[0] == steps


def test_early_termination_matches_shapely_forecast(roundabout, random_states):
    simulator, rng = Simulator(roundabout), np.random.default_rng(1)
    starts = random_states[simulator.compute_masks(random_states)[:, 11]]
    final_states = starts.copy()
    counts = simulator.run_options(final_states, 11).counts
    for row in rng.choice(np.flatnonzero((counts < 20) & (final_states["ending"] == 0)), 8):
        state, acceleration = starts[[row]], (6 - starts["v"][row]) / 2
        while is_plan_collision_free(
            roundabout, state[0], acceleration, 20 - (state["steps"][0] - starts["steps"][row])
        ):
            simulator.step(state, acceleration)
        assert state["steps"][0] == final_states["steps"][row]


def test_fallback_is_always_allowed_and_never_interrupted():
    simulator = Simulator(create_scene(create_track(speed=2), create_track(-7, speed=10)))
    state = simulator.create_states(0)
    assert simulator.compute_masks(state)[0, :2].tolist() == [True, False]
    assert simulator.run_options(state, 0).counts[0] == 4
    assert state["ending"][0] == Ending.COLLISION


def test_raster_orientation():
    north = np.pi / 2
    simulator = Simulator(
        create_scene(
            create_track(heading=north),
            create_track(-11.5, 21, heading=north, length=1, width=0.5),
            curbs=[[9, -99, 9, 99]],
        )
    )
    frames = simulator.render_rasters(simulator.create_states(0))[0]
    expected = np.zeros((36, 36), np.uint8)
    expected[17:19, 17:20] = expected[12, 28] = expected[22] = 255
    assert np.array_equal(frames[0], expected)
    assert not frames[1:].any()


def test_raster_history_is_independent_of_batching(roundabout, random_states):
    simulator, states = Simulator(roundabout, Rules(raster_px=25, metres_per_px=1.5)), random_states[:30]
    batched = simulator.render_rasters(states)
    assert np.array_equal(batched, np.concatenate([simulator.render_rasters(states[[row]]) for row in range(30)]))
    assert np.array_equal(batched[20], batched[20:15:-1, 0])
    assert not np.array_equal(batched[20, 0], batched[20, 4])


def test_newest_frame_is_empty_after_arrival():
    simulator = Simulator(create_scene(create_track(frames=3)))
    state = simulator.create_states(0)
    simulator.run_options(state, 14)
    assert simulator.render_rasters(state)[0].any(axis=(1, 2)).tolist() == [False, True, True, False, False]


def test_situation_has_leader_and_crossing_features():
    simulator = Simulator(
        create_scene(
            create_track(),
            create_track(15, speed=3),
            create_track(24, speed=1),
            create_track(10, -12, speed=6, heading=np.pi / 2),
        )
    )
    situation = dict(zip(FEATURES, simulator.compute_situations(simulator.create_states(0))[0], strict=True))
    expected = {"leader_gap_m": 11, "leader_speed_mps": 3, "crossing_1_in_s": 2, "crossing_1_at_m": 10}
    assert {name: situation[name] for name in expected} == pytest.approx(expected)
    assert situation["crossing_2_in_s"] > 4


def test_forecast_extends_beyond_option_duration():
    simulator = Simulator(create_scene(create_track(speed=4), create_track(17.9, speed=0)))
    forecast = simulator.forecast_options(simulator.create_states(0))[0]
    assert simulator.compute_masks(simulator.create_states(0))[0, 6]
    assert forecast[6, 1] == 35
    assert forecast[0].tolist() == [2, np.inf]


def test_observations_use_no_future_data():
    ego, steady = create_track(frames=201), create_track(20, speed=2, frames=201)
    accelerating = steady | {"x": np.minimum(20 + 0.2 * np.arange(201) ** 1.5, 60), "vx": np.r_[2, np.full(200, 9)]}
    slower_ego = ego | {"x": 100 * np.linspace(0, 1, 201) ** 2, "vx": np.r_[5, np.ones(200)]}
    simulator, modified_simulator = (
        Simulator(create_scene(ego, steady)),
        Simulator(create_scene(slower_ego, accelerating, create_track(8, first_frame=2))),
    )
    for observe in (
        Simulator.compute_situations,
        Simulator.forecast_options,
        Simulator.compute_masks,
        Simulator.render_rasters,
    ):
        assert observe(simulator, simulator.create_states(0)) == pytest.approx(
            observe(modified_simulator, modified_simulator.create_states(0))
        )


def test_invalid_arguments_are_rejected(roundabout):
    simulator = Simulator(create_scene(create_track()))
    with pytest.raises(ValueError, match="NaN"):
        simulator.step(simulator.create_states(0), np.nan)
    with pytest.raises(ValueError, match="another scene"):
        simulator.compute_masks(Simulator(roundabout).create_states(5))
    for option in (-1, 15):
        with pytest.raises(IndexError):
            simulator.run_options(simulator.create_states(0), option)
