"""A drape depends on geometry alone, and passes only if the garment is worn."""

import json

import numpy as np
import pytest

from simyard.garment.body.mannequin import build_mannequin
from simyard.garment.body.model import BodyPart
from simyard.garment.drape import drape, engine
from simyard.garment.drape.attachments import assign_body_parts, build_attachments
from simyard.garment.drape.layout import extract_arms
from simyard.garment.drape.placement import compute_start_positions_cm
from simyard.garment.drape.queries import find_body_intersections
from simyard.garment.pattern.meshing import mesh_pattern
from simyard.garment.samples import SAMPLES, sample_specification
from tests.garment.support import (
    drape_sample,
    make_job,
    make_panel,
    make_specification,
    make_tube,
    shuffle_and_rename,
    simulate_frames,
)


def transform_panels(text, *, scale=1.0, offset_cm=0.0):
    document = json.loads(text)
    for panel_spec in document["pattern"]["panels"].values():
        panel_spec["vertices"] = (np.array(panel_spec["vertices"]) * scale).tolist()
        panel_spec["translation"][1] += offset_cm
    return json.dumps(document)


def strip_labels(text):
    document = json.loads(text)
    for panel_spec in document["pattern"]["panels"].values():
        for item in (panel_spec, *panel_spec["edges"]):
            item.pop("label", None)
    return json.dumps(document)


@pytest.mark.parametrize(("names", "quality"), [(("top", "skirt"), "coarse"), (("trousers",), "full")])
def test_order_and_names_do_not_change_positions(names, quality):
    expected = drape_sample(*names, quality=quality)
    actual = drape(make_job(shuffle_and_rename(sample_specification(*names)), quality))
    assert np.array_equal(actual.positions_cm, expected.positions_cm)
    assert np.array_equal(actual.mesh.faces, expected.mesh.faces)
    assert actual.mesh.pattern.panels[0].name == "part 0"


@pytest.mark.parametrize("name", SAMPLES)
def test_inferred_parts_and_attachments_match_labels(name):
    text, body = sample_specification(name), build_mannequin()
    texts = text, shuffle_and_rename(strip_labels(text))
    labelled, stripped = (mesh_pattern(make_job(each).pattern, 2.2) for each in texts)
    expected, actual = (build_attachments(each, body, make_job(text).props.options) for each in (labelled, stripped))
    assert [each[1:] for each in actual] == [each[1:] for each in expected]
    for inferred, attachment in zip(actual, expected, strict=True):
        assert np.array_equal(inferred.vertices, attachment.vertices)
    parts = assign_body_parts(stripped, body)
    assert np.array_equal(parts, assign_body_parts(labelled, body))
    assert (BodyPart.LEFT_LEG in parts) == (name == "trousers")


def make_patch(*translation):
    corners = [[-3, -3], [3, -3], [3, 3], [-3, 3]]
    return make_specification({"a": make_panel(corners, rotation=[90, 0, 0], translation=list(translation))})


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (transform_panels(sample_specification("top"), offset_cm=-112), "placed below the body"),
        (strip_labels(transform_panels(sample_specification("top"), offset_cm=-25)), "sleeves are not on the arms"),
        (make_patch(0, 174, 0), "lies on the head"),
        (make_patch(14, 9, 6), "lies on the feet"),
        (make_patch(15, 148, -2), "surrounds neither"),
    ],
    ids=["below the body", "on the hips", "on the head", "on a foot", "on a shoulder"],
)
def test_unworn_garment_fails(text, reason):
    assert reason in drape(make_job(text, options={"body_friction": 5})).verdict.fails["static_equilibrium"]


def test_cloth_pierced_by_foot_is_released():
    corners = [[8, -4], [24, -4], [24, 14], [8, 14]]
    job = make_job(make_specification({"a": make_panel(corners, translation=[0, 0, 10])}), zero_gravity_steps=1000)
    mesh = mesh_pattern(job.pattern, 1.7)
    assert find_body_intersections(job.body, mesh.initial_positions_cm, mesh.edges).any()
    assert not find_body_intersections(job.body, simulate_frames(job, mesh, 200).positions_cm, mesh.edges).any()


def test_long_trouser_legs_start_above_feet():
    body = build_mannequin()
    mesh = mesh_pattern(make_job(transform_panels(sample_specification("trousers"), offset_cm=-20)).pattern, 2.2)
    heights_cm = compute_start_positions_cm(mesh, body)[:, 1]
    assert mesh.initial_positions_cm[:, 1].min() < 0
    assert heights_cm.min() > 10
    assert heights_cm.max() == pytest.approx(mesh.initial_positions_cm[:, 1].max())


def test_oversized_pattern_fails_without_simulation():
    failed = drape(make_job(transform_panels(sample_specification("top"), scale=8), "full"))
    assert "work budget" in failed.verdict.fails["static_equilibrium"]
    assert failed.frames == 0


def test_work_budget_ends_drape_that_does_not_settle(monkeypatch):
    monkeypatch.setattr(engine, "_BUDGET_VERTEX_COUNT", 200)
    result = drape(make_job(make_tube(76, 105, 110), static_threshold=0))
    assert "work budget" in result.verdict.fails["static_equilibrium"]
    assert 440 < result.frames < 1200


def test_sleeves_placed_too_low_close_around_the_arms():
    document = json.loads(sample_specification("top"))
    for name, panel_spec in document["pattern"]["panels"].items():
        panel_spec["translation"][1] -= 8 * name.startswith("sleeve")
    job = make_job(json.dumps(document), "full")
    mesh, arms = mesh_pattern(job.pattern, 2.2), extract_arms(job.body)
    outer_edges = mesh.edges[(np.abs(mesh.initial_positions_cm[mesh.edges, 0]) > 32).all(axis=1)]
    assert find_body_intersections(arms, mesh.initial_positions_cm, outer_edges).any()
    assert not find_body_intersections(arms, compute_start_positions_cm(mesh, job.body), outer_edges).any()
    assert drape(job).verdict.body_intersection_count == 0
