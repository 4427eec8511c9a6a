import json

import numpy as np
import pytest

from simyard.garment.pattern import parse_pattern
from simyard.garment.pattern.meshing import mesh_pattern
from simyard.garment.samples import sample_specification
from tests.garment.support import compute_topology, make_panel, make_specification, make_stitch


def test_valid_pattern_has_no_repairs():
    assert parse_pattern(sample_specification("dress")).repairs == ()


def test_crossed_dart_is_uncrossed():
    corners = [[0, 0], [10.5, 0], [10, 12], [9.5, -0.5], [20, 0], [20, 20], [0, 20]]
    pattern = parse_pattern(make_specification({"a": make_panel(corners)}, [make_stitch("a", 1, "a", 2)]))
    (repair,) = pattern.repairs
    assert "panel 'a', edge 0 crosses" in repair
    repaired = np.array([curve.start for curve in pattern.panels[0].edges])
    assert 0 < np.linalg.norm(repaired - corners, axis=1).max() <= 1.5
    assert compute_topology(mesh_pattern(pattern).faces) == (1, 1, 1)


@pytest.mark.parametrize(("fault", "description"), [("missing", "open dart"), ("reversed", "reversed the direction")])
def test_faulty_stitch_is_restored(fault, description):
    text = sample_specification("dress")
    document = json.loads(text)
    stitches = document["pattern"]["stitches"]
    if fault == "missing":
        stitches.remove(next(stitch for stitch in stitches if stitch[0]["panel"] == stitch[1]["panel"]))
    else:
        stitches[-1].append("right_wrong")
    pattern = parse_pattern(json.dumps(document))
    (repair,) = pattern.repairs
    assert description in repair
    assert np.array_equal(mesh_pattern(pattern, 3).faces, mesh_pattern(parse_pattern(text), 3).faces)


def test_noisy_patterns_are_meshed():
    generator, repaired_count = np.random.default_rng(0), 0
    for _ in range(10):
        document = json.loads(sample_specification("dress"))
        for panel_spec in document["pattern"]["panels"].values():
            panel_spec["vertices"] = [
                (corner + generator.uniform(-2, 2, 2)).tolist() for corner in panel_spec["vertices"]
            ]
        pattern = parse_pattern(json.dumps(document))
        assert compute_topology(mesh_pattern(pattern, 3).faces) == (1, 4, -2)
        repaired_count += bool(pattern.repairs)
    assert repaired_count > 0
