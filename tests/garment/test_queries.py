"""Mesh queries, compared with brute force in float64."""

import json

import numpy as np
import pytest
import warp as wp
from scipy.spatial.distance import cdist

from simyard.garment.body.mannequin import build_mannequin
from simyard.garment.drape.queries import color_edges, find_body_intersections, find_self_intersections
from simyard.garment.drape.solver import KERNEL_MODULES
from simyard.garment.geometry.arrays import Surface
from simyard.garment.geometry.chamfer import compute_surface_chamfer, compute_surface_distances, compute_vertex_chamfer
from simyard.garment.pattern import parse_pattern
from simyard.garment.pattern.meshing import mesh_pattern
from tests.garment.support import make_panel, make_specification


@pytest.fixture(scope="module")
def sheet():
    return mesh_pattern(parse_pattern(make_specification({"a": make_panel()})))


def intersect_faces(start, end, triangles):
    """Solve start + t (end - start) = a + u (b - a) + v (c - a) for every triangle."""
    a, b, c = triangles.transpose(1, 0, 2)
    matrices = np.stack([b - a, c - a, np.broadcast_to(start - end, a.shape)], axis=2)
    u, v, t = np.linalg.solve(matrices, (start - a)[..., None])[..., 0].T
    return (u >= 0) & (v >= 0) & (u + v <= 1) & (t > 0) & (t < 1)


def test_self_intersections_match_brute_force(sheet):
    crumpled = sheet.initial_positions_cm + np.random.default_rng(0).normal(0, 0.5, sheet.initial_positions_cm.shape)
    expected = [
        intersect_faces(*crumpled[edge], crumpled[sheet.faces[~np.isin(sheet.faces, edge).any(axis=1)]]).any()
        for edge in sheet.edges
    ]
    assert sum(expected) > 20
    assert find_self_intersections(Surface(crumpled, sheet.faces), sheet.edges).tolist() == expected


def test_body_intersections_match_brute_force(sheet):
    body = build_mannequin()
    through_waist = sheet.initial_positions_cm + np.random.default_rng(0).normal(
        (8, 105, 0), 0.2, sheet.initial_positions_cm.shape
    )
    nearby = body.vertices_cm[body.faces[np.abs(body.vertices_cm[body.faces[:, 0], 1] - 110) < 10]]
    expected = [intersect_faces(*through_waist[edge], nearby).any() for edge in sheet.edges]
    assert sum(expected) > 10
    assert find_body_intersections(body, through_waist, sheet.edges).tolist() == expected


def test_edges_of_one_color_share_no_vertex(sheet):
    colors = color_edges(sheet.edges)
    assert all(np.bincount(sheet.edges[colors == color].ravel()).max() == 1 for color in set(colors))


def test_only_surface_chamfer_is_independent_of_tessellation(sheet):
    coarse = mesh_pattern(sheet.pattern, 3)
    a, b = (
        Surface(sheet.initial_positions_cm, sheet.faces),
        Surface(coarse.initial_positions_cm + np.array([0, 0, 0.25]), coarse.faces),
    )
    distances = cdist(a.vertices, b.vertices)
    assert compute_surface_chamfer(a, b) == pytest.approx(0.5, abs=1e-5)
    assert compute_vertex_chamfer(a, b) == pytest.approx(distances.min(axis=0).mean() + distances.min(axis=1).mean())


@pytest.mark.parametrize("module", KERNEL_MODULES)
def test_kernels_compile_for_sm_90(module, tmp_path):
    if not wp.get_cuda_supported_archs():
        pytest.skip("this build of Warp has no CUDA compiler")
    (cubin,) = wp.compile_aot_module(module, arch=90, module_dir=tmp_path, use_ptx=False)
    kernels = [name for name, value in vars(module).items() if isinstance(value, wp.Kernel)]
    assert kernels
    assert all(name.encode() in cubin.read_bytes() for name in kernels)


def test_surface_chamfer_ignores_unused_vertices(sheet):
    clean = Surface(sheet.initial_positions_cm, sheet.faces)
    with_unused_vertex = Surface(np.vstack([(500, 0, 0), sheet.initial_positions_cm]), sheet.faces + 1)
    assert (
        compute_surface_chamfer(clean, with_unused_vertex),
        compute_surface_chamfer(with_unused_vertex, clean),
    ) == pytest.approx((0, 0), abs=1e-4)


def compute_brute_force_distances(points, triangles):
    """Return the minimum distance to each edge, and to each plane where the projection is in the triangle."""
    nearest = np.full(len(points), np.inf)
    for corners in triangles:
        for start, end in zip(corners, np.roll(corners, 1, axis=0), strict=True):
            fraction = np.clip((points - start) @ (end - start) / max((end - start) @ (end - start), 1e-300), 0, 1)
            nearest = np.minimum(nearest, np.linalg.norm(start + fraction[:, None] * (end - start) - points, axis=1))
        sides = (corners[1:] - corners[0]).T
        weights = np.linalg.lstsq(sides, (points - corners[0]).T)[0]
        inside = (weights >= 0).all(axis=0) & (weights.sum(axis=0) <= 1)
        to_plane = np.linalg.norm((sides @ weights).T + corners[0] - points, axis=1)
        nearest = np.where(inside, np.minimum(nearest, to_plane), nearest)
    return nearest


@pytest.mark.parametrize("count", [1, 33, 400])
@pytest.mark.parametrize("apart_cm", [0, 300])
def test_distances_match_brute_force(count, apart_cm):
    """With repeated points, far outliers, and triangles that are points or lines."""
    generator = np.random.default_rng(count)
    a, b = generator.normal(150, 5, (count, 3)), generator.normal(150 + apart_cm, 5, (300, 3)).astype(np.float32)
    a[count // 2 :: 3], b[0], b[1:4] = a[0], 1e5, [[150, 150, 150], [151, 151, 151], [153, 153, 153]]
    faces = np.vstack([generator.integers(0, 300, (200, 3)), [[1, 2, 3], [5, 5, 5], [6, 6, 7]]])
    pairs = cdist(a, b)
    expected = pairs.min(axis=0).mean() + pairs.min(axis=1).mean()
    assert compute_vertex_chamfer(Surface(a, faces), Surface(b, faces)) == pytest.approx(expected, abs=1e-9)
    to_faces = compute_brute_force_distances(a, b[faces].astype(float))
    assert compute_surface_distances(a, Surface(b, faces)) == pytest.approx(to_faces, abs=1e-7)


@pytest.mark.parametrize("vertices", [np.empty((0, 3)), np.full((3, 3), np.nan), np.eye(3)[:2], np.ones((3, 2))])
def test_chamfer_rejects_invalid_mesh(vertices):
    with pytest.raises(ValueError, match=r"a mesh needs|not a finite"):
        compute_surface_distances(np.eye(3), Surface(vertices, np.array([[0, 1, 2]])))


def test_chamfer_command_matches_reference(cli, reference):
    directory = reference / "garment/gcd/garments_5000_0/default_body/shirt_mean"
    recorded = json.loads((directory / "reference.json").read_text())["variants"]["perturbed"]
    meshes = directory / "shirt_mean_sim.ply", reference / "garment/variants/shirt_mean_perturbed_sim.ply"
    expected = {"vertex_cm": recorded["vertex_chamfer_cm"], "surface_cm": recorded["surface_chamfer_cm"]}
    assert cli.run_json("garment", "chamfer", *meshes) == pytest.approx(expected, abs=6e-4)
