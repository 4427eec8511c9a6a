"""Seeded properties of the readers: every dialect gives the same result, and corruption a result or one error."""

import csv
import io
import random

import numpy as np
import pytest
import shapely
import torch

from simyard.driving.config import ArchitectureConfig, Rules
from simyard.driving.policies.models import Policy
from simyard.driving.policyfiles import load_policy, save_policy
from simyard.driving.scenes.mapfiles import read_map, write_map
from simyard.driving.scenes.maps import RoadMap, describe_map_mismatch
from simyard.driving.scenes.trackfiles import COLUMNS, read_tracks
from simyard.errors import InputError
from tests.driving.support import create_recording, create_track

SEEDS = range(30)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "café [1] *.file"


def generate_tracks(generator):
    def generate_track():
        motion = {"speed": generator.uniform(0, 30), "heading": generator.uniform(-3, 3)}
        frames = {"frames": generator.randint(1, 6), "first_frame": generator.randint(0, 9)}
        return create_track(generator.uniform(-2e3, 2e3), generator.uniform(-2e3, 2e3), **motion, **frames)

    return {name: values.tolist() for name, values in create_recording(*(generate_track() for _ in range(3))).items()}


def serialize_random_dialect(generator, tracks):
    names, separator = generator.sample(COLUMNS, len(COLUMNS)), generator.choice(",;\t|")
    decimal_mark, text = generator.choice(".,"), io.StringIO()
    rows = [
        [str(value).replace(".", decimal_mark) for value in row] for row in zip(*map(tracks.get, names), strict=True)
    ]
    rows += [[]] * generator.randint(0, 3)
    quoting, line_end = generator.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]), generator.choice(["\n", "\r\n", "\r"])
    writer = csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=line_end)
    writer.writerows([map(generator.choice([str.upper, str.title, str]), names), *generator.sample(rows, len(rows))])
    return text.getvalue().encode(generator.choice(["utf-8", "utf-8-sig"]))


def generate_lines(seed):
    rng = np.random.default_rng(seed)
    return [
        (way_type, rng.uniform(-2e3, 2e3, (rng.integers(2, 5), 2)))
        for way_type in ("curbstone", "guard_rail", "stop_line", "virtual")
    ]


def corrupt_bytes(generator, content):
    offset = generator.randrange(len(content))
    return content[:offset] + generator.choice(
        [b"", generator.randbytes(1) + content[offset + 1 :], content[offset + generator.randint(1, 40) :]]
    )


def try_read(read, path):
    """Return the result of `read`, or None if it raises an InputError that names the file."""
    try:
        return read(path)
    except InputError as error:
        message = str(error)
    assert path.name in message
    return None


def test_tracks_round_trip_in_any_dialect(path):
    for generator in map(random.Random, SEEDS):
        tracks = generate_tracks(generator)
        path.write_bytes(serialize_random_dialect(generator, tracks))
        assert {name: values.tolist() for name, values in read_tracks(path).items()} == tracks


def test_corrupt_tracks_are_rejected_or_finite(path):
    results = []
    for generator in map(random.Random, range(200)):
        path.write_bytes(corrupt_bytes(generator, serialize_random_dialect(generator, generate_tracks(generator))))
        results.append(try_read(read_tracks, path))
    assert all(np.isfinite(list(tracks.values())).all() for tracks in results if tracks)
    assert results.count(None) > 100


def test_map_round_trips_within_10_micrometres(path):
    for seed in SEEDS:
        lines = generate_lines(seed)
        write_map(path, lines)
        road_map, segments = read_map(path), [np.c_[points[:-1], points[1:]] for _, points in lines]
        for actual, written in zip(vars(road_map).values(), [*segments[:3], np.concatenate(segments)], strict=True):
            assert actual == pytest.approx(written, abs=1e-5)


def test_corrupt_maps_are_rejected_or_finite(path):
    write_map(path, generate_lines(0))
    content, results = path.read_bytes(), []
    for generator in map(random.Random, range(200)):
        path.write_bytes(corrupt_bytes(generator, content))
        results.append(try_read(read_map, path))
    assert all(np.isfinite(road_map.lines).all() for road_map in results if road_map)
    assert sum(road_map is None for road_map in results) > 100


def test_map_without_curbs_logs_warning(path, caplog):
    write_map(path, generate_lines(0)[2:])
    assert len(read_map(path).curbs) == 0
    assert "no road edges" in caplog.text


def test_off_map_check_matches_shapely():
    for rng in map(np.random.default_rng, range(100)):
        lines, point = rng.uniform(0, 100, (3, 4)), rng.uniform(0, 100, (1, 2))
        distance_m = shapely.MultiLineString(lines.reshape(3, 2, 2).tolist()).distance(shapely.Point(point[0]))
        mismatch = describe_map_mismatch(RoadMap(lines[:0], lines[:0], lines[:0], lines), point, np.zeros(1))
        assert (mismatch is not None) == (distance_m > 15) or 14.99 < distance_m <= 15


def test_corrupt_policy_is_rejected_or_unchanged(path):
    policy = Policy(Rules(), ArchitectureConfig(inputs="features", hidden=(2,)))
    save_policy(policy, path)
    content, results = path.read_bytes(), []
    for generator in map(random.Random, range(200)):
        path.write_bytes(corrupt_bytes(generator, content))
        results.append(try_read(load_policy, path))
    for loaded in filter(None, results):
        torch.testing.assert_close(loaded.state_dict(), policy.state_dict(), rtol=0, atol=0)
    assert results.count(None) > 100
