import json
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from simyard.errors import InputError
from simyard.garment.body.mannequin import build_mannequin, format_mannequin_files
from simyard.garment.body.model import BodyPart
from simyard.garment.bodyfiles import read_body
from simyard.garment.drape import drape
from simyard.garment.geometry.arrays import Surface
from simyard.garment.meshfiles import format_obj, read_surface
from tests.garment.support import compute_topology, count_edge_uses, make_job, make_tube

MESH_PATH = Path("mannequin.obj")


@pytest.fixture(autouse=True)
def _write_mannequin_files(_isolate_directory_and_store):
    for name, text in format_mannequin_files().items():
        Path(name).write_text(text)


def test_mannequin_is_watertight_with_left_at_positive_x():
    body = build_mannequin()
    assert compute_topology(body.faces) == (1, 0, 2)
    assert set(count_edge_uses(body.faces).values()) == {2}
    assert body.vertices_cm[np.isin(body.vertex_parts, [BodyPart.LEFT_ARM, BodyPart.LEFT_LEG]), 0].min() > 0


def test_read_body_finds_sibling_files():
    body = read_body(MESH_PATH)
    assert body.vertices_cm == pytest.approx(build_mannequin().vertices_cm, abs=1e-5)
    assert (body.faces == build_mannequin().faces).all()
    assert (body.vertex_parts == build_mannequin().vertex_parts).all()
    assert body.measurements == build_mannequin().measurements


def test_pose_suffix_is_ignored_when_finding_sibling_files():
    expected = read_body(MESH_PATH)
    Path("mannequin_segmentation.json").rename("ggg_body_segmentation.json")
    assert read_body(MESH_PATH.rename("mannequin_apart.obj")) == expected


def test_inverted_body_below_origin_is_normalized_and_offsets_garment():
    MESH_PATH.write_text(
        format_obj(Surface(build_mannequin().vertices_cm / 100 - (0, 0.9, 0), build_mannequin().faces[:, ::-1]))
    )
    body = read_body(MESH_PATH)
    assert body.lift_cm == pytest.approx(90, abs=1)
    result = drape(make_job(make_tube(76, 10, 20), body=body))
    assert result.sim_ok
    assert result.positions_cm[:, 1].mean() == pytest.approx(105, abs=4)


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        (
            "mannequin.obj",
            format_obj(Surface(build_mannequin().vertices_cm, build_mannequin().faces)),
            "must be in metres",
        ),
        ("mannequin.obj", "v 0 0 0\nv 0 1 0\nf 1 2 3\n", "not among the file's 2"),
        ("mannequin.obj", "v 0 0 zero\nf 1 1 1\n", "could not convert string 'zero'"),
        ("mannequin.obj", "", "no faces"),
        ("mannequin.yaml", "body: {height: 172}", r"body\.head_l: Field required"),
        ("mannequin.yaml", format_mannequin_files()["mannequin.yaml"].replace("38.0", "380"), "waist_line of 380"),
        ("mannequin_segmentation.json", '{"body": [1], "body": [2]}', "'body' is given twice"),
        ("mannequin.yaml", None, "found no mannequin.yaml beside it; name the file with --measurements"),
        ("mannequin_segmentation.json", json.dumps({"tail": [1]}), "'tail' is not a body part"),
        ("mannequin_segmentation.json", json.dumps({"body": [99_999]}), "for another mesh"),
        ("mannequin_segmentation.json", json.dumps({"left_arm": list(range(900))}), "for a smaller mesh"),
        (
            "mannequin.obj",
            format_obj(Surface(build_mannequin().vertices_cm / 100, build_mannequin().faces[1:])),
            "3 edges border",
        ),
        (
            "mannequin.obj",
            format_obj(Surface(build_mannequin().vertices_cm / 100 + (1, 0, 0), build_mannequin().faces)),
            "x = 1.00",
        ),
        (
            "mannequin.obj",
            format_obj(Surface(build_mannequin().vertices_cm / 100 - (0, 0, 1), build_mannequin().faces)),
            "centred",
        ),
    ],
    ids=range(14),
)
def test_invalid_body_error_names_cause(name, content, reason):
    Path(name).unlink() if content is None else Path(name).write_text(content)
    with pytest.raises(InputError, match=reason):
        read_body(MESH_PATH)


def test_duplicated_seam_vertices_are_not_a_boundary():
    vertices_m, faces = read_surface(MESH_PATH)
    faces[:500] += len(vertices_m)
    MESH_PATH.write_text(format_obj(Surface(np.tile(vertices_m, (2, 1)), faces)))
    assert (read_body(MESH_PATH).faces == faces).all()


def test_readers_accept_string_paths():
    assert read_body(str(MESH_PATH), measurements="mannequin.yaml", labels="mannequin_segmentation.json") == read_body(
        MESH_PATH
    )
    assert (read_surface(str(MESH_PATH)).faces == build_mannequin().faces).all()


def test_labels_are_independent_of_key_order():
    labels = json.loads((path := Path("mannequin_segmentation.json")).read_text())
    labels["body"] = list(range(len(build_mannequin().vertices_cm)))
    for keys in (sorted(labels), sorted(labels, reverse=True)):
        path.write_text(json.dumps({key: labels[key] for key in keys}))
        assert (read_body(MESH_PATH).vertex_parts == build_mannequin().vertex_parts).all()


def write_body(vertices_cm, faces, parts):
    MESH_PATH.write_text(format_obj(Surface(vertices_cm / 100, faces)))
    labels = {BodyPart(part).name.lower(): np.flatnonzero(parts == part).tolist() for part in set(parts.tolist())}
    Path("mannequin_segmentation.json").write_text(json.dumps(labels))


@pytest.fixture(params=["mannequin", "mean_all"])
def valid_body(request):
    if request.param == "mannequin":
        return build_mannequin()
    return read_body(request.getfixturevalue("reference") / "garment/bodies/mean_all.obj")


@pytest.mark.parametrize(
    ("axis", "degrees", "message"),
    [
        ("y", 180, "faces -z"),
        ("y", 90, "rotated by"),
        ("y", -90, "rotated by"),
        ("y", 30, "rotated by"),
        ("y", 170, "faces -z"),
        ("x", 15, "from vertical"),
        ("z", -20, "from vertical"),
        ("z", 180, "upside down"),
        ("x", 180, "upside down"),
    ],
)
def test_rotated_body_is_rejected(valid_body, axis, degrees, message):
    rotated_cm = Rotation.from_euler(axis, degrees, degrees=True).apply(valid_body.vertices_cm - (0, 95, 0))
    write_body(rotated_cm, valid_body.faces, valid_body.vertex_parts)
    with pytest.raises(InputError, match=rf"mannequin\.obj.*{message}"):
        read_body(MESH_PATH)


@pytest.mark.parametrize(("scale", "message"), [((1, 1, -1), "faces -z"), ((-1, 1, 1), "left and right")])
def test_mirrored_body_is_rejected(valid_body, scale, message):
    write_body(valid_body.vertices_cm * scale, valid_body.faces, valid_body.vertex_parts)
    with pytest.raises(InputError, match=message):
        read_body(MESH_PATH)


@pytest.mark.parametrize(
    "replacements",
    [
        {BodyPart.LEFT_ARM: BodyPart.RIGHT_ARM, BodyPart.RIGHT_ARM: BodyPart.LEFT_ARM},
        {BodyPart.LEFT_LEG: BodyPart.RIGHT_LEG, BodyPart.RIGHT_LEG: BodyPart.LEFT_LEG},
        {BodyPart.LEFT_LEG: BodyPart.LEFT_ARM, BodyPart.LEFT_ARM: BodyPart.LEFT_LEG},
        {BodyPart.BODY: BodyPart.LEFT_ARM, BodyPart.LEFT_ARM: BodyPart.BODY},
        {BodyPart.RIGHT_LEG: BodyPart.LEFT_LEG},
        {BodyPart.RIGHT_LEG: BodyPart.BODY},
        {BodyPart.LEFT_ARM: BodyPart.BODY},
        {BodyPart.BODY: BodyPart.FACE_INTERNAL},
    ],
)
def test_mislabelled_parts_are_rejected(valid_body, replacements):
    parts = np.array([replacements.get(part, part) for part in BodyPart])[valid_body.vertex_parts]
    write_body(valid_body.vertices_cm, valid_body.faces, parts)
    with pytest.raises(InputError, match=r"mannequin\.obj.*mannequin_segmentation\.json"):
        read_body(MESH_PATH)


@pytest.mark.parametrize("permutation", ["shuffled", "reversed", "rolled", "partial", "sorted_by_height"])
def test_renumbered_vertices_need_renumbered_labels(valid_body, permutation):
    generator, order = np.random.default_rng(0), np.arange(len(valid_body.vertices_cm))
    partial = order.copy()
    partial[::20] = generator.permutation(order[::20])
    order = {
        "shuffled": generator.permutation(order),
        "reversed": order[::-1],
        "rolled": np.roll(order, len(order) // 10),
        "partial": partial,
        "sorted_by_height": np.argsort(valid_body.vertices_cm[:, 1]),
    }[permutation]
    mesh = valid_body.vertices_cm[order], np.argsort(order)[valid_body.faces]
    write_body(*mesh, valid_body.vertex_parts)
    with pytest.raises(InputError, match=r"mannequin\.obj.*mannequin_segmentation\.json"):
        read_body(MESH_PATH)
    write_body(*mesh, valid_body.vertex_parts[order])
    assert (read_body(MESH_PATH).vertex_parts == valid_body.vertex_parts[order]).all()


@pytest.mark.parametrize(("arm_degrees", "width_scale"), [(45, 1), (-35, 1), (0, 1.4), (0, 0.8)])
def test_other_poses_and_builds_are_accepted(valid_body, arm_degrees, width_scale):
    vertices_cm = valid_body.vertices_cm.copy()
    for part, sign in ((BodyPart.LEFT_ARM, 1), (BodyPart.RIGHT_ARM, -1)):
        on_arm, shoulder_cm = valid_body.vertex_parts == part, (18 * sign, 137, 0)
        rotation = Rotation.from_euler("z", sign * arm_degrees, degrees=True)
        vertices_cm[on_arm] = rotation.apply(vertices_cm[on_arm] - shoulder_cm) + shoulder_cm
    write_body(vertices_cm * (width_scale, 1, width_scale), valid_body.faces, valid_body.vertex_parts)
    assert (read_body(MESH_PATH).vertex_parts == valid_body.vertex_parts).all()


def test_all_reference_bodies_are_accepted(reference):
    directory = reference / "garment/bodies"
    paths = [*directory.glob("*.obj"), *reference.glob("garment/gcd_published/bodies/*.obj")]
    files = {"measurements": directory / "mean_all.yaml", "labels": directory / "ggg_body_segmentation.json"}
    assert len({read_body(path, **files) for path in paths}) == len(paths) > 2


def test_smpl_labels_map_to_body_parts():
    segments = {
        "body": ["hips", "spine", "spine1", "spine2", "leftShoulder", "rightShoulder", "neck", "head"],
        **{f"{s}_arm": [s + n for n in ("Arm", "ForeArm", "Hand", "HandIndex1")] for s in ("left", "right")},
        **{f"{s}_leg": [s + n for n in ("UpLeg", "Leg", "Foot", "ToeBase")] for s in ("left", "right")},
    }
    labels = json.loads((path := Path("mannequin_segmentation.json")).read_text())
    smpl = {name: labels[part][i :: len(names)] for part, names in segments.items() for i, name in enumerate(names)}
    smpl["hips"] += labels["left_leg"][-20:]  # SMPL lists boundary vertices in both segments.
    path.unlink()
    Path("smpl_vert_segmentation.json").write_text(json.dumps(smpl))
    assert (read_body(MESH_PATH).vertex_parts == build_mannequin().vertex_parts).all()

    Path("ggg_body_segmentation.json").write_text('{"body": [23751]}')
    body = read_body(MESH_PATH.rename("f_smpl_average_A40.obj"), measurements="mannequin.yaml")
    assert (body.vertex_parts == build_mannequin().vertex_parts).all()
