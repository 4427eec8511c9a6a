"""The dense reward and its parts."""

import json

import numpy as np
import pytest
from scipy.stats import wasserstein_distance

from simyard.garment.geometry import shape_distance
from simyard.garment.geometry.arrays import Surface
from simyard.garment.geometry.shape_distance import MeasuredSurface
from simyard.garment.pattern import parse_pattern
from simyard.garment.patternfiles import PatternError
from simyard.garment.rewards.items import parse_item
from simyard.garment.samples import sample_specification
from tests.garment.rewards.support import TOP, create_score_function
from tests.garment.support import make_panel, make_specification, make_tube

SKIRT = sample_specification("skirt")


def lengthen_skirt(length_cm):
    document = json.loads(SKIRT)
    for name, panel in document["pattern"]["panels"].items():
        bottom_cm = min(y for _, y in panel["vertices"])
        for corner in panel["vertices"]:
            corner[1] -= length_cm * (name.startswith("skirt") and corner[1] < bottom_cm + 15)
    return json.dumps(document)


def test_sliced_distance_matches_scipy():
    generator = np.random.default_rng(0)
    first, second = (
        MeasuredSurface(generator.normal(offset_cm, 10, (4000, 3)), generator.uniform(0, 1, 4000), np.zeros(4000))
        for offset_cm in (0, 4)
    )
    expected_cm = np.mean(
        [
            wasserstein_distance(first[0] @ direction, second[0] @ direction, first.areas_cm2, second.areas_cm2)
            for direction in shape_distance._DIRECTIONS
        ]
    )
    assert shape_distance.compute_shape_distance_cm(first, second) == pytest.approx(expected_cm, rel=0.02)


def test_f_score_weights_vertices_by_area():
    square = Surface(np.array([[0, 0, 0], [3, 0, 0], [3, 2, 0], [0, 2, 0]]), np.array([[0, 1, 2], [0, 2, 3]]))
    areas_cm2 = shape_distance.compute_vertex_areas_cm2(square)
    assert areas_cm2.tolist() == [2, 1, 2, 1]
    first, second = (
        MeasuredSurface(square.vertices, areas_cm2, np.array(each)) for each in ([0, 0, 0, 0], [0, 2, 2, 2])
    )
    assert shape_distance.compute_f_score(first, second) == pytest.approx(0.5)  # Precision 1 and recall 1/3.


def test_dense_reward_keeps_falling_where_the_original_is_flat(example):
    score = create_score_function(example)
    results = [score(lengthen_skirt(length_cm), "skirt") for length_cm in (0, 2, 5, 15)]
    results += [score(sample_specification(name), "skirt") for name in ("trousers", "top")]
    dense_rewards = [result["dense_reward"] for result in results]
    assert dense_rewards == sorted(set(dense_rewards), reverse=True)
    assert dense_rewards[0] > 0.99 and dense_rewards[-1] > 0.2
    assert [result["reward"] for result in results[-2:]] == [0.3, 0.3]
    assert create_score_function(example, reward="dense")(TOP, "skirt")["reward"] == dense_rewards[-1]


def test_dense_reward_grades_failures_and_charges_for_strain_and_area(example):
    score = create_score_function(example)
    patch = make_specification({"a": make_panel(rotation=[90, 0, 0], translation=[-5, 175, -5])})
    near, far, invalid = (score(text, "skirt") for text in (make_tube(140, 55, 108), patch, "{"))
    assert [result["tier"] for result in (near, far, invalid)] == ["sim_fail"] * 3
    assert near["dense_reward"] > far["dense_reward"] > invalid["dense_reward"] == 0.2
    assert near["chamfer"] is None

    assert score(make_tube(66, 55, 108), "skirt")["dense_parts"]["strain"] > 0.2
    doubled = score([SKIRT, SKIRT], "skirt")
    assert doubled["dense_parts"]["area_ratio"] == 2 and doubled["dense_reward"] < 0.5


def test_area_is_compared_on_the_drapes_without_a_true_specification(example):
    score = create_score_function(example)
    assert score(lengthen_skirt(5), "skirt")["pattern_metrics"]["panel_l2_cm"] > 0
    (example / "gcd/garments_1/default_body/skirt/skirt_specification.json").unlink()
    result = score(lengthen_skirt(5), "skirt")
    expected = parse_pattern(lengthen_skirt(5)).area_cm2 / parse_pattern(SKIRT).area_cm2
    assert "pattern_metrics" not in result and not result["draped"]
    assert result["dense_parts"]["area_ratio"] == pytest.approx(expected, abs=0.02)


def test_outfit_equals_one_specification_with_all_its_panels(example):
    score = create_score_function(example)
    assert (
        score([TOP, SKIRT], "skirt")["dense_parts"]
        == score(sample_specification("top", "skirt"), "skirt")["dense_parts"]
    )
    with pytest.raises(PatternError, match="garment 2: properties: Field required"):
        parse_pattern(parse_item({"spec_json": [TOP, SKIRT.replace('"properties"', '"x"')]}).text.read())
    with pytest.raises(PatternError, match="1 to 8 specifications, not 0"):
        parse_pattern("[]")
