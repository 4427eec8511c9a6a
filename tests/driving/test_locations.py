"""Several locations, and the defaults that follow their recordings."""

import shutil

import numpy as np
import pytest

from simyard.driving.baselines import create_baseline
from simyard.driving.config import EvaluateConfig, Rules, TrainConfig
from simyard.driving.definitions import Ending
from simyard.driving.episodes import drive
from simyard.driving.scenes import Scene, load_scene
from simyard.driving.scenes.mapfiles import read_map
from simyard.driving.simulator import Simulator
from simyard.driving.speeds import fit_option_speeds, list_speed_warnings
from simyard.driving.splits import resolve_split
from simyard.errors import InputError
from tests.driving.support import create_scene, create_track


def test_concatenated_scene_gives_the_episodes_and_rasters_of_its_parts(roundabout):
    """The parts overlap in space and in time."""
    scenes = [
        create_scene(create_track(980, 1000), curbs=[[900, 1005, 1100, 1005]]),
        roundabout,
        create_scene(create_track()),
    ]

    def run_scene(scene):
        simulator = Simulator(scene, Rules(traffic="reactive"))
        steps = drive(simulator, create_baseline("rule-6"), scene.egos(None)).steps
        return steps["s"], simulator.render_rasters(steps[steps["steps"] % 50 == 9])

    for actual, parts in zip(
        run_scene(Scene.concatenate(scenes)), zip(*map(run_scene, scenes), strict=True), strict=True
    ):
        assert np.array_equal(actual, np.concatenate(parts))


def test_track_id_is_found_only_in_first_location():
    scene = Scene.concatenate([create_scene(create_track()), create_scene(create_track(), create_track(0, 9))])
    with pytest.raises(InputError, match="no track 2"):
        scene.find_vehicle(2)


@pytest.mark.parametrize("way_type", ["guard_rail", "road_border"])
def test_barriers_are_drawn_like_curbs(synthetic, tmp_path, way_type):
    road_map = next(shutil.copytree(synthetic, tmp_path / "data").glob("maps/*"))
    road_map.write_text(road_map.read_text().replace("curbstone", way_type))
    original, changed, hidden = (
        Simulator(load_scene(data), rules).render_rasters(Simulator(load_scene(data)).create_states(0))
        for data, rules in ((synthetic, None), ("data", None), ("data", Rules(road_edges="curbs")))
    )
    assert np.array_equal(changed, original)
    assert hidden.sum() < original.sum() / 2


def test_reference_map_without_curbs_has_road_edges(reference, caplog):
    assert len(read_map(reference / "driving/maps/DR_CHN_Merging_ZS.osm").barriers) >= 34
    assert not caplog.text


@pytest.mark.parametrize(("speed", "expected"), [(3, range(0, 9, 2)), (12.5, range(0, 15, 2)), (35, range(0, 37, 4))])
def test_option_speeds_cover_the_fastest_location(speed, expected):
    scene = Scene.concatenate(
        [create_scene(create_track(speed=1, frames=9000)), create_scene(create_track(speed=speed, frames=20))]
    )
    assert fit_option_speeds(scene) == tuple(expected)
    assert not list_speed_warnings(scene, Rules(option_speeds_mps=fit_option_speeds(scene)))
    assert len(list_speed_warnings(scene, Rules())) == (speed > 8)


def test_step_limit_follows_each_vehicle_unless_it_is_given():
    scene = create_scene(create_track(speed=0.5, frames=1500), create_track(0, 9, speed=0, frames=700))
    default, fixed = (
        drive(Simulator(scene, rules), create_baseline("expert"), scene.egos(None)).final_states
        for rules in (None, Rules(max_steps=1000))
    )
    assert (default["ending"].tolist(), default["steps"][1]) == ([Ending.ARRIVAL, Ending.TIMEOUT], 1400)
    assert fixed["steps"].tolist() == [1000, 1000]


@pytest.fixture
def data(tmp_path):
    (tmp_path / "maps").mkdir()
    for location, recording_count in {"A": 6, "B": 2, "C": 1}.items():
        (tmp_path / "maps" / f"{location}.osm").touch()
        (tmp_path / "trackfiles" / location).mkdir(parents=True)
        for number in range(recording_count):
            (tmp_path / "trackfiles" / location / f"vehicle_tracks_{number:03d}.csv").touch()
    return tmp_path


@pytest.mark.parametrize(
    ("settings", "train", "test"),
    [
        ({"location": "A"}, {"A": (0, 1, 2, 3)}, {"A": (4,)}),
        ({"location": "A", "test": [1]}, {"A": (0, 2, 3)}, {"A": (1,)}),
        ({"location": "a, b/,C,A"}, {"A": (0, 1, 2, 3), "B": (0,), "C": (0,)}, {"A": (4,), "B": (1,), "C": (0,)}),
        ({"location": ["A", "C"], "test_location": "B,A"}, {"A": (0, 1, 2, 3), "C": (0,)}, {"B": (0, 1), "A": (4,)}),
        ({"location": "A,B", "train": [1, 5], "test_location": "C"}, {"A": (1, 5), "B": (1,)}, {"C": (0,)}),
    ],
)
def test_recordings_are_selected_for_each_location(data, settings, train, test):
    split = resolve_split(TrainConfig(data=data, **settings))
    assert (split.train, split.test) == (train, test)


def test_evaluation_needs_no_training_location(data):
    split = resolve_split(EvaluateConfig(data=data, driver="idm", test_location="B,C"))
    assert (split.train, split.test) == ({}, {"B": (0, 1), "C": (0,)})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"location": "A,C", "train": [1]}, "C has no vehicle_tracks_001"),
        ({"location": "A,B", "train": [0, 9]}, "A has no vehicle_tracks_009"),
        ({"location": "A", "test_location": "D"}, "no location D"),
        ({"test_location": "C"}, "several locations"),
    ],
)
def test_unavailable_selection_is_rejected(data, settings, message):
    with pytest.raises(InputError, match=message):
        resolve_split(TrainConfig(data=data, **settings))
