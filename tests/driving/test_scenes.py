import re
import shutil

import numpy as np
import pytest

from simyard.driving.baselines import create_baseline
from simyard.driving.config import SYNTHETIC_LOCATION
from simyard.driving.definitions import Ending
from simyard.driving.episodes import drive
from simyard.driving.scenes import load_scene
from simyard.driving.scenes.mapfiles import project_coordinates, read_map
from simyard.driving.scenes.maps import describe_map_mismatch
from simyard.driving.scenes.synthetic import write_roundabout
from simyard.driving.scenes.trackfiles import read_tracks
from simyard.driving.simulator import Simulator
from simyard.errors import InputError

HEADER = "track_id,frame_id,timestamp_ms,agent_type,x,y,vx,vy,psi_rad,length,width"
ROWS = [
    "3,1,100,car,1000.5,990.25,3.0,4.0,0.9,4.5,1.8",
    "3,2,200,car,1000.8,990.65,3.0,4.0,0.9,4.5,1.8",
    "7,2,200,car,980.0,1001.5,-1.5,0.0,-3.1,5.0,2.0",
]
CLEAN = "\n".join([HEADER, *ROWS]) + "\n"
MAP = f"maps/{SYNTHETIC_LOCATION}.osm"


def parse_tracks(tmp_path, text):
    path = tmp_path / "tracks.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return {name: values.tolist() for name, values in read_tracks(path).items()}


def transform_lines(transform):
    return "\n".join(transform(line) for line in CLEAN.splitlines())


@pytest.fixture
def data(synthetic, tmp_path):
    return shutil.copytree(synthetic, tmp_path / "data")


def test_valid_file_is_parsed(tmp_path):
    tracks = parse_tracks(tmp_path, CLEAN)
    assert (tracks["track_id"], tracks["x"], tracks["width"]) == ([3, 3, 7], [1000.5, 1000.8, 980], [1.8, 1.8, 2])


FILE_VARIANTS = {
    "excel": "\ufeff" + CLEAN.replace("\n", "\r\n") + ",,,,,,,,,,\r\n",
    "european excel": "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces and capitals": CLEAN.replace(",", " , ").upper(),
    "quoted": transform_lines(lambda line: ",".join(f'"{cell}"' for cell in line.split(","))),
    "title": "Tracks, café corner\n\n".encode("cp1252") + CLEAN.encode(),
    "pandas index": transform_lines(lambda line: ("," if line == HEADER else "0,") + line),
    "columns reversed": transform_lines(lambda line: ",".join(line.split(",")[::-1])),
    "trailing separator": transform_lines(lambda line: line + ","),
    "sorted by time, with a repeat": "\n".join([HEADER, ROWS[0], ROWS[2], ROWS[1], ROWS[2]]),
    "two files joined": "\n".join([HEADER, *ROWS[:2], HEADER, ROWS[2]]),
    "with a pedestrian": CLEAN + "P1,1,100,pedestrian/bicycle,1,2,0,0,,,\n",
}


@pytest.mark.parametrize("text", FILE_VARIANTS.values(), ids=FILE_VARIANTS)
def test_file_variants_give_same_tracks(tmp_path, text):
    assert parse_tracks(tmp_path, text) == parse_tracks(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (transform_lines(lambda line: ("case_id," if line == HEADER else "1.0,") + line), "4-second clips"),
        ("case_id,track_id,frame_id\n", "4-second clips"),
        ("", "no header"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (HEADER, "no vehicles"),
        (CLEAN.replace("psi_rad", "yaw"), "line 1: the header lacks psi_rad"),
        (CLEAN.replace("agent_type", "x"), "x twice"),
        (CLEAN[:-9], "line 4: 9 values"),
        (CLEAN.replace("1000.8", ""), "line 3: x is empty"),
        (CLEAN.replace("1000.8", "nan"), "line 3: x is nan, but must be finite"),
        (CLEAN.replace("1000.8", '"1,000"'), "line 3: 1,000 could hold a decimal comma"),
        (CLEAN.replace("1000.8", "1100.8"), "line 3: track 3 jumps"),
        (CLEAN.replace("3,2,200", "3,3,300"), "line 3: track 3 skips the frame before 3"),
        (CLEAN.replace("3,2,200", "3,1,100"), "two different rows for frame 1"),
        (CLEAN.replace("3,2,200", "3,2,140"), "10 Hz"),
        (CLEAN.replace("7,2,", "7.5,2,"), "line 4: track_id 7.5 is not a whole number"),
        (CLEAN.replace("7,2,", "7,2000000000,"), "longer than 24 hours"),
        (CLEAN.replace("-3.1", "-177.6"), "line 4: psi_rad -177.6 is not an angle in radians"),
        (CLEAN.replace("5.0,2.0", "5.0,0"), "line 4: width 0 is not"),
    ],
)
def test_invalid_track_file_error_names_line_and_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=f"tracks.csv.*{message}"):
        parse_tracks(tmp_path, text)


def test_projection_is_utm():
    """At 3° from the central meridian, UTM's scale is 0.9996 (1 + λ²(1 + e'²)/2)."""
    scale = 0.9996 * (1 + np.radians(3) ** 2 * 1.00674 / 2)
    assert project_coordinates(np.array([0.009]), np.array([0.009]))[0] == pytest.approx(
        0.009 * scale * np.array([111_319.49, 110_574.27]), abs=0.02
    )


def test_recorded_trackfiles_directory_and_implicit_location(data, roundabout):
    (data / "trackfiles").rename(data / "recorded_trackfiles")
    (data / "recorded_trackfiles" / ".ipynb_checkpoints").mkdir()
    assert np.array_equal(load_scene(data, recordings=[0, 1]).rows, roundabout.rows)


def test_ways_deleted_in_josm_are_ignored(data):
    original_curbs = read_map(data / MAP).curbs
    (data / MAP).write_text((data / MAP).read_text().replace("<way ", '<way action="delete" ', 1).replace('"', "'"))
    assert np.array_equal(read_map(data / MAP).curbs, original_curbs[32:])


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (r'lat="0\.', 'lat="48.', "does not lie under the tracks: node 1000 is at latitude 48"),
        (r'lat="0\.0', 'lat="0.1', "does not lie under the tracks in .*000.csv: 100% of the positions.*--no-check-map"),
        (r'lat="0\.', 'lat="0,', "node 1000 needs lat and lon"),
        ('<node id="1001"', '<node id="1"', "way 10000 uses node 1001"),
        ('<node id="1001"', '<node id="1000"', "two nodes with different coordinates have the id 1000"),
        ("</osm>", "", "not an OSM XML file"),
        ("(?s)<way.*</way>", "", "no ways"),
    ],
)
def test_invalid_map_is_rejected(data, pattern, replacement, message):
    (data / MAP).write_text(re.sub(pattern, replacement, (data / MAP).read_text()))
    with pytest.raises(InputError, match=message):
        load_scene(data)


def test_offset_map_is_detected(synthetic, roundabout):
    road_map, rows = read_map(synthetic / MAP), roundabout.rows
    points = np.c_[rows["x"], rows["y"]]
    assert describe_map_mismatch(road_map, points, rows["vehicle"]) is None
    assert "across road edges" in describe_map_mismatch(road_map, points + 4, rows["vehicle"])


def test_overlapping_map_of_other_location_is_detected(reference):
    tracks = read_tracks(reference / "driving/trackfiles/DR_CHN_Roundabout_LN/vehicle_tracks_000.csv")
    matching_map, other_map = (
        read_map(reference / f"driving/maps/DR_{name}.osm") for name in ("CHN_Roundabout_LN", "USA_Roundabout_FT")
    )
    points = np.c_[tracks["x"], tracks["y"]]
    assert describe_map_mismatch(matching_map, points, tracks["track_id"]) is None
    assert "across road edges" in describe_map_mismatch(other_map, points, tracks["track_id"])


def test_missing_file_error_lists_available_files(data, tmp_path):
    with pytest.raises(InputError, match=r"no vehicle_tracks_004\.csv; its recordings are: 0, 1.*--train and --test"):
        load_scene(data, recordings=[4])
    with pytest.raises(InputError, match="recordings is empty"):
        load_scene(data, recordings=[])
    with pytest.raises(InputError, match=f"no location Elsewhere; give --location one of: {SYNTHETIC_LOCATION}"):
        load_scene(data, "Elsewhere")
    with pytest.raises(InputError, match="nowhere: No such file"):
        load_scene(tmp_path / "nowhere")
    (data / MAP).unlink()
    with pytest.raises(InputError, match="osm is missing"):
        load_scene(data)


def test_challenge_dataset_is_detected(tmp_path):
    (tmp_path / "train").mkdir()
    (tmp_path / "train" / "DR_USA_Roundabout_FT_train.csv").write_text(f"case_id,{HEADER}\n")
    with pytest.raises(InputError, match="4-second clips"):
        load_scene(tmp_path, "DR_USA_Roundabout_FT")


def test_synthetic_drivers_yield_without_collisions(roundabout):
    episodes = drive(Simulator(roundabout), create_baseline("expert"), roundabout.egos(None))
    assert not (episodes.final_states["ending"] == Ending.COLLISION).any()
    standing = roundabout.rows[roundabout.rows["v"] < 0.5]
    assert len(np.unique(standing["vehicle"])) >= 5
    assert np.hypot(standing["x"] - 1000, standing["y"] - 1000).min() > 19  # Never on the ring.


def test_synthetic_recording_depends_only_on_its_number(synthetic, tmp_path):
    write_roundabout(tmp_path, [1], 90)
    directory = f"trackfiles/{SYNTHETIC_LOCATION}"
    content = (tmp_path / directory / "vehicle_tracks_001.csv").read_bytes()
    assert [content == path.read_bytes() for path in sorted((synthetic / directory).iterdir())] == [False, True]


def write_tracks(path, tracks):
    np.savetxt(path, np.column_stack(list(tracks.values())), delimiter=",", header=",".join(tracks), comments="")
    return path


def modify_one_track(tracks, name, values):
    return {name: np.where(tracks["track_id"] == 2, values, tracks[name])}


INCONSISTENCIES = {
    "flipped": (lambda t: {"psi_rad": t["psi_rad"] - np.copysign(np.pi, t["psi_rad"])}, "psi_rad is a median of 1"),
    "from north": (lambda t: {"psi_rad": np.pi / 2 - t["psi_rad"]}, "psi_rad"),
    "clockwise": (lambda t: {"psi_rad": -t["psi_rad"]}, "psi_rad"),
    "offset": (lambda t: {"psi_rad": t["psi_rad"] + 0.5}, "psi_rad is a median of"),
    "swapped axes": (lambda t: {"x": t["y"], "y": t["x"]}, "psi_rad"),
    "one flipped": (lambda t: modify_one_track(t, "psi_rad", t["psi_rad"] - np.pi), "psi_rad .* of track 2"),
    "km/h": (lambda t: {"vx": 3.6 * t["vx"], "vy": 3.6 * t["vy"]}, "median of 3.6"),
    "zero speeds": (lambda t: {"vx": 0 * t["vx"], "vy": 0 * t["vy"]}, "median of 0 times"),
    "kilometres": (lambda t: {"x": t["x"] / 1000, "y": t["y"] / 1000}, "x and y in metres"),
    "one in mph": (
        lambda t: modify_one_track(t, "vx", 2.24 * t["vx"]) | modify_one_track(t, "vy", 2.24 * t["vy"]),
        "of track 2 disagree",
    ),
    "swapped sizes": (lambda t: {"length": t["width"], "width": t["length"]}, "swapped"),
}


@pytest.mark.parametrize(("modify", "message"), INCONSISTENCIES.values(), ids=INCONSISTENCIES)
def test_tracks_that_contradict_their_motion_are_refused(synthetic, tmp_path, modify, message):
    tracks = read_tracks(next(synthetic.glob("trackfiles/*/*000.csv")))
    with pytest.raises(InputError, match=message):
        read_tracks(write_tracks(tmp_path / "tracks.csv", tracks | modify(tracks)))


def test_noisy_positions_pass_the_motion_check(synthetic, tmp_path):
    tracks = read_tracks(next(synthetic.glob("trackfiles/*/*000.csv")))
    noise = np.random.default_rng(0).normal(0, 0.1, (2, len(tracks["x"])))
    noisy = tracks | {"x": tracks["x"] + noise[0], "y": tracks["y"] + noise[1]}
    assert np.array_equal(read_tracks(write_tracks(tmp_path / "tracks.csv", noisy))["x"], noisy["x"])


def test_every_reference_recording_loads(reference):
    paths = sorted(reference.glob("driving/trackfiles/*/vehicle_tracks_*.csv"))
    assert paths
    for path in paths:
        assert len(read_tracks(path)["x"]) == len(path.read_text().splitlines()) - 1
