import json

import numpy as np
import pytest

from simyard.garment.pattern import parse_pattern, read_pattern
from simyard.garment.pattern.meshing import mesh_pattern
from simyard.garment.samples import sample_specification
from tests.garment.support import (
    SQUARE,
    compute_topology,
    count_edge_uses,
    make_panel,
    make_specification,
    make_stitch,
    make_tube,
)


def mesh_panels(panels, stitches=(), resolution_cm=1.0):
    return mesh_pattern(parse_pattern(make_specification(panels, stitches)), resolution_cm)


def compute_normals_z(mesh):
    a, b, c = mesh.initial_positions_cm[mesh.faces.T]
    return np.cross(b - a, c - a)[:, 2]


def test_topology_and_area_match_reference(reference):
    expected = json.loads((reference / "garment/mesh_reference.json").read_text())
    paths = [*reference.glob("garment/patterns/*.json"), *reference.glob("garment/examples/*.json")]
    assert len(paths) == len(expected)
    for path in paths:
        mesh, expected_statistics = mesh_pattern(read_pattern(path)), expected[path.stem.removesuffix("_specification")]
        assert compute_topology(mesh.faces) == (
            expected_statistics["pieces"],
            expected_statistics["openings"],
            expected_statistics["euler_characteristic"],
        ), path
        assert mesh.face_areas_cm2.sum() == pytest.approx(expected_statistics["flat_area_cm2"], rel=0.005), path
        assert mesh.is_seam_vertex.sum() == expected_statistics["seam_vertices"], path


def test_upstream_mesh_failures_are_meshed(reference):
    paths = list(reference.glob("garment/upstream_mesh_failures/*.json"))
    assert [compute_topology(mesh_pattern(read_pattern(path)).faces) for path in paths] == [(1, 4, -2)] * 4


@pytest.mark.parametrize(("name", "openings"), [("top", 4), ("skirt", 2), ("trousers", 3), ("dress", 4)])
def test_sample_meshes_have_expected_topology_and_quality(name, openings):
    mesh = mesh_pattern(parse_pattern(sample_specification(name)))
    assert compute_topology(mesh.faces) == (1, openings, 2 - openings)
    assert max(count_edge_uses(mesh.faces).values()) == 2
    lengths = np.sort(
        np.linalg.norm(
            mesh.flat_points_cm[mesh.flat_faces] - mesh.flat_points_cm[np.roll(mesh.flat_faces, 1, 1)], axis=2
        )
    )
    assert lengths.max() <= 1.43
    assert np.degrees(np.arcsin(2 * mesh.face_areas_cm2 / lengths[:, 1] / lengths[:, 2])).min() > 15


def test_triangulation_preserves_area_of_star_polygons():
    generator = np.random.default_rng(0)
    for _ in range(40):
        count = generator.integers(4, 30)
        angles = (np.arange(count) + generator.uniform(0, 0.9, count)) * 2 * np.pi / count
        x, y = generator.uniform(1, 25, count) * [np.cos(angles), np.sin(angles)]
        mesh = mesh_panels(
            {"a": make_panel(np.stack([x, y], axis=1).tolist())}, resolution_cm=generator.uniform(0.7, 3)
        )
        assert compute_normals_z(mesh).min() > 0
        assert mesh.face_areas_cm2.sum() == pytest.approx((x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2)


@pytest.mark.parametrize(
    "corners",
    [
        [[0, 0], [10, 0], [10, 0.001], [10, 10], [0, 10]],
        [[0, 0], [10, 0], [10, 0], [10, 10], [0, 10]],
        [[0, 0], [5, 1e-9], [10, 0], [10, 10], [0, 10]],
        [[0, 0], [40, 0], [40, 0.2]],
        [[0, 0], [10, 0], [10, 10], [5.2, 10], [5, -0.05], [4.8, 10], [0, 10]],
    ],
    ids=["tiny edge", "edge rounded away", "nearly collinear", "needle", "overlap by a sliver"],
)
def test_degenerate_outlines_mesh_to_a_disc(corners):
    mesh = mesh_panels({"a": make_panel(corners)})
    assert compute_topology(mesh.faces) == (1, 1, 1)
    assert compute_normals_z(mesh).min() > 0


def test_clockwise_panel_has_negative_z_normals():
    assert compute_normals_z(mesh_panels({"a": make_panel(SQUARE[::-1])})).max() < 0


@pytest.mark.parametrize(("direction", "middle_y"), [((), [0, 10]), (("right_wrong",), [5, 5])])
def test_right_wrong_reverses_stitch_direction(direction, middle_y):
    mesh = mesh_panels(
        {"a": make_panel(), "b": make_panel(translation=[20, 0, 0])}, [make_stitch("a", 1, "b", 3, *direction)]
    )
    assert mesh.initial_positions_cm[mesh.stitch_vertices[0][[0, -1]], :2] == pytest.approx(
        np.column_stack([[15, 15], middle_y])
    )


def test_seam_rest_length_is_that_of_shorter_edge():
    mesh = mesh_panels(
        {"a": make_panel(), "b": make_panel([[0, 0], [9, 0], [9, 24], [0, 24]])}, [make_stitch("a", 1, "b", 3)]
    )
    is_seam_edge = mesh.is_seam_vertex[mesh.edges].all(axis=1)
    assert is_seam_edge.sum() == 24
    assert mesh.rest_lengths_cm[is_seam_edge].sum() == pytest.approx(10, rel=0.1)
    sides = np.sort(mesh.rest_lengths_cm[mesh.face_edges])
    assert (sides[:, 0] + sides[:, 1] > sides[:, 2]).all()


def test_dart_merges_vertices_within_panel():
    mesh = mesh_panels(
        {"a": make_panel([[0, 0], [4, 0], [5, 6], [6, 0], [10, 0], [10, 10], [0, 10]])}, [make_stitch("a", 1, "a", 2)]
    )
    assert compute_topology(mesh.faces) == (1, 1, 1)
    assert mesh.is_seam_vertex.sum() == 8


def test_fully_stitched_panels_are_watertight():
    mesh = mesh_panels(
        {"a": make_panel(), "b": make_panel(SQUARE[::-1])},
        [make_stitch("a", edge, "b", (2 - edge) % 4) for edge in range(4)],
    )
    assert compute_topology(mesh.faces) == (1, 0, 2)


def test_labels_include_end_points_only_on_stitched_edges():
    document = json.loads(make_tube(40, 0, 5, label="free"))
    document["pattern"]["panels"]["front"]["edges"][1]["label"] = "sewn"
    labels = mesh_pattern(parse_pattern(json.dumps(document))).labels
    assert {label: len(vertices) for label, vertices in labels.items()} == {"free": 2 * 19, "sewn": 6}
