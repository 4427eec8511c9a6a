import json

import numpy as np
import pytest
from scipy.spatial import KDTree

from simyard.garment.body.mannequin import build_mannequin
from simyard.garment.bodyfiles import read_body
from simyard.garment.config import SimProps
from simyard.garment.drape import Job, drape
from simyard.garment.geometry.arrays import Surface
from simyard.garment.geometry.chamfer import compute_surface_chamfer, compute_surface_distances
from simyard.garment.meshfiles import read_surface
from simyard.garment.pattern import read_pattern
from simyard.garment.pattern.meshing import mesh_pattern
from simyard.garment.samples import SAMPLES, sample_specification
from tests.garment.support import drape_sample, make_job, make_panel, make_specification, make_tube, simulate_frames

BODY_SURFACE = Surface(build_mannequin().vertices_cm, build_mannequin().faces)


@pytest.mark.parametrize("name", SAMPLES)
def test_sample_settles_at_contact_offset_with_low_strain(name):
    result = drape_sample(name)
    assert result.verdict.fails == {}
    assert compute_surface_distances(result.positions_cm, BODY_SURFACE).min() == pytest.approx(0.35, abs=0.1)
    stretch = (
        np.linalg.norm(np.subtract(*result.positions_cm[result.mesh.edges.T]), axis=1) / result.mesh.rest_lengths_cm
    )
    assert np.percentile(np.abs(stretch - 1), 95) < 0.1


def test_coarse_drape_approximates_full_drape():
    coarse, full = drape_sample("trousers", quality="coarse"), drape_sample("trousers")
    assert coarse.sim_ok
    assert coarse.mesh.vertex_count < full.mesh.vertex_count / 3
    assert compute_surface_chamfer(coarse.surface, full.surface) < 1


def compute_top_outside_fraction(result):
    """Return the fraction of the top's overlapping vertices that are further from the body's axis."""
    is_top = result.mesh.vertex_pieces == result.mesh.vertex_pieces[result.positions_cm[:, 1].argmax()]
    x, y, z = result.positions_cm.T
    cylindrical, radius = np.stack([15 * np.arctan2(x, z), y], axis=1), np.hypot(x, z)
    distances, nearest = KDTree(cylindrical[~is_top]).query(cylindrical[is_top])
    overlaps = distances < 0.5
    assert overlaps.sum() > 100
    return np.mean(radius[is_top][overlaps] > radius[~is_top][nearest[overlaps]])


@pytest.mark.parametrize("depth_cm", [18, 24], ids=["placed inside", "placed level"])
def test_layer_order_is_preserved(depth_cm):
    document = json.loads(sample_specification("top", "skirt"))
    for name, panel_spec in document["pattern"]["panels"].items():
        if name.startswith(("skirt", "band")):
            panel_spec["translation"][2] *= depth_cm / 18
    result = drape(make_job(json.dumps(document), "full"))
    assert result.sim_ok
    assert compute_top_outside_fraction(result) > 0.97


def test_self_contact_prevents_self_intersections():
    disabled_options = {"enable_triangle_particle_collisions": False, "enable_edge_edge_collisions": False}
    without_contact = drape(make_job(sample_specification("top", "skirt"), options=disabled_options))
    assert "cloth_self_intersection" in without_contact.verdict.fails
    assert drape_sample("top", "skirt", quality="coarse").verdict.self_intersection_count < 50


@pytest.mark.parametrize(
    ("text", "props", "key", "reason"),
    [
        (make_tube(80, 90, 110, x_cm=150), {}, "static_equilibrium", "fell off"),
        (make_tube(200, 80, 108, label="lower_interface"), {}, "static_equilibrium", "fell off"),
        (
            make_specification({"a": make_panel(rotation=[90, 0, 0], translation=[150, 5, 0])}),
            {"ground": True},
            "static_equilibrium",
            "does not touch the body",
        ),
        (make_tube(76, 100, 110), {"max_sim_steps": 30}, "static_equilibrium", "still moving"),
        (make_tube(76, 100, 110), {"options": {"global_max_velocity": 0.01}}, "static_equilibrium", "torn"),
        (make_tube(8, 100, 130), {}, "cloth_body_intersection", "in the body"),
    ],
    ids=["beside the body", "too wide", "on the floor", "out of frames", "seams open", "inside the body"],
)
def test_invalid_drape_reports_fail_key(text, props, key, reason):
    assert reason in drape(make_job(text, **props)).verdict.fails[key]


@pytest.mark.parametrize(("speed_cm_per_s", "is_at_rest"), [(0.1, True), (0.6, False), (3, False)])
def test_equilibrium_rejects_slow_sinking(speed_cm_per_s, is_at_rest):
    """GarmentCode's threshold of 0.03 cm per frame is 1.8 cm/s."""
    falling = make_specification({"a": make_panel(translation=[150, 50, 0])})
    job = make_job(falling, options={"global_max_velocity": speed_cm_per_s})
    assert simulate_frames(job, mesh_pattern(job.pattern, 2), 200, min_end_frame=100).is_at_rest == is_at_rest


def simulate_heights(frames, text, **props):
    job = make_job(text, **props)
    mesh = mesh_pattern(job.pattern, 2)
    return simulate_frames(job, mesh, frames).positions_cm[:, 1], mesh


@pytest.mark.parametrize("drag", [0.25, 0.5])
def test_free_fall_reaches_terminal_velocity(drag):
    falling = make_specification({"a": make_panel(translation=[150, 50, 0])})
    job = make_job(falling, options={"global_damping_factor": drag})
    before, after = (simulate_frames(job, mesh_pattern(job.pattern, 2), frames) for frames in (300, 600))
    speed_cm_per_s = (before.positions_cm - after.positions_cm)[:, 1].mean() / (after.end_frame - before.end_frame) * 60
    assert speed_cm_per_s == pytest.approx(np.sqrt(9.81 / drag), rel=0.03)


@pytest.mark.parametrize("spring_ke", [2_000, 50_000])
def test_hanging_strip_obeys_hookes_law(spring_ke):
    strip = make_panel([[0, -100], [40, -100], [40, 0], [0, 0]], translation=[150, 108, 0])
    strip["edges"][2]["label"] = "lower_interface"
    options = {"attachment_frames": 2000, "attachment_stiffness": [1e5] * 4}
    heights, mesh = simulate_heights(
        900, make_specification({"a": strip}), material={"spring_ke": spring_ke}, options=options
    )
    top, bottom = (heights[np.isclose(mesh.initial_positions_cm[:, 1], level)] for level in (108, 8))
    stiffness = 1 / (1 / spring_ke + 2.14 / 600**2)  # In series with what one pass at 600 Hz leaves uncorrected.
    expected_cm = 1.12 * 9.81 * 100**2 / 2 / (2 / np.sqrt(3) * stiffness)
    assert np.median(top) == pytest.approx(108, abs=0.5)
    assert np.median(top) - np.median(bottom) - 100 == pytest.approx(expected_cm, rel=0.25)


def test_friction_prevents_sliding():
    band = make_tube(84, 118, 126)
    heights = [
        drape(make_job(band, options={"body_friction": mu}, material={"fabric_friction": mu})) for mu in (0.5, 0)
    ]
    assert heights[0].positions_cm[:, 1].mean() > heights[1].positions_cm[:, 1].mean() + 5


@pytest.mark.parametrize(("filtered", "lowest_cm", "highest_cm"), [(True, 80, 100), (False, 115, 128)])
def test_collision_filter_disables_leg_panel_contact_with_arms(filtered, lowest_cm, highest_cm):
    scarf = make_panel(
        [[-3, -20], [3, -20], [3, 20], [-3, 20]], rotation=[90, 0, 0], translation=[37, 128, -1.5], label="leg"
    )
    options = {"enable_body_collision_filters": filtered, "body_friction": 10}
    assert lowest_cm < simulate_heights(400, make_specification({"a": scarf}), options=options)[0].max() < highest_cm


@pytest.mark.parametrize("bending", [100, 1e9])
def test_stiff_gathered_cloth_is_stable(bending):
    document = json.loads(sample_specification("skirt"))
    for name, panel_spec in document["pattern"]["panels"].items():
        if name.startswith("skirt"):
            panel_spec["vertices"][2][0] *= 1.8
    result = drape(make_job(json.dumps(document), material={"garment_edge_ke": bending, "garment_edge_kd": bending}))
    assert np.linalg.norm(np.subtract(*result.positions_cm[result.mesh.edges.T]), axis=1).max() < 2 * 2.2
    assert result.verdict.self_intersection_count < 50


def drape_reference_sample(reference, name, **material):
    directory = reference / "garment/gcd/garments_5000_0/default_body" / name
    body = read_body(reference / f"garment/bodies/{json.loads((directory / 'reference.json').read_text())['body']}.obj")
    result = drape(Job(read_pattern(directory / f"{name}_specification.json"), body, SimProps(material=material)))
    assert result.sim_ok, name
    return result.surface, read_surface(directory / f"{name}_sim.ply")


def test_drapes_match_reference_within_tolerance(reference):
    names = [directory.name for directory in reference.glob("garment/gcd/*/default_body/*")]
    chamfers_cm = [compute_surface_chamfer(*drape_reference_sample(reference, name)) for name in names]
    assert len(chamfers_cm) == 8
    assert max(chamfers_cm) <= 1.5


def test_bending_stiffness_effect_matches_reference(reference):
    actual, soft = drape_reference_sample(reference, "rand_SBR2ZDPXP6", garment_edge_ke=500)
    stiff = read_surface(reference / "garment/variants/rand_SBR2ZDPXP6_bending500_sim.ply")
    assert compute_surface_chamfer(actual, soft) == pytest.approx(compute_surface_chamfer(stiff, soft), rel=0.25)
    assert compute_surface_chamfer(actual, stiff) < 0.6 * compute_surface_chamfer(actual, soft)


def test_top_with_empty_sleeves_fails():
    document = json.loads(sample_specification("top"))
    for panel_spec in document["pattern"]["panels"].values():
        panel_spec["translation"][1] -= 25
    assert "sleeves are not on the arms" in drape(make_job(json.dumps(document))).verdict.fails["static_equilibrium"]


def test_creep_ends_where_friction_holds_the_garment():
    job = make_job(make_tube(84, 110, 126))
    mesh = mesh_pattern(job.pattern, 2.2)
    heights_cm = [simulate_frames(job, mesh, frames).positions_cm[:, 1].mean() for frames in (800, 1200, 1300, 1700)]
    assert heights_cm[2] - heights_cm[3] < (heights_cm[0] - heights_cm[1]) / 5
