"""Mesh and settings readers, on valid variants and on corrupt files."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
import yaml
from plyfile import PlyData, PlyElement

from simyard.errors import InputError
from simyard.garment.body.mannequin import format_mannequin_files
from simyard.garment.bodyfiles import read_measurements
from simyard.garment.config import SimProps
from simyard.garment.geometry.arrays import Surface
from simyard.garment.meshfiles import encode_ply, format_obj, read_surface
from simyard.garment.propsfiles import parse_dataset_properties, read_sim_props
from simyard.garment.rewards.items import read_items

TRIANGLE = Surface(np.eye(3), np.array([[0, 1, 2]]))
PLY = encode_ply(TRIANGLE, np.zeros((3, 2)))
ASCII_PLY = (
    b"ply\nformat ascii 1.0\nelement vertex 3\nproperty float x\nproperty float y\nproperty float z\n"
    b"element face 2\nproperty list uchar int vertex_indices\nend_header\n1 0 0\n0 1 0\n0 0 1\n3 0 1 2\n3 2 1 0\n"
)
PROPS = yaml.safe_dump({"sim": {"config": SimProps().model_dump(mode="json")}}).encode()


def test_exporter_variants_of_polygons_are_triangulated():
    corners = [(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0)]
    lines = [
        "\ufeffv 0 0 0 1 1 1",
        "v\t1 0 0 # note",
        " v 1 1 0",
        "vn 0 0 1",
        "v 0 1 0",
        "f 1/1/1 2//1 3/2 4",
        "f -1 -2 \\",
        "-3",
    ]
    Path("quad.OBJ").write_text("\r\n".join(lines))
    faces = np.array([([0, 1, 2, 3],), ([3, 2, 1],)], dtype=[("vertex_indices", "O")])
    vertices = np.array(corners, dtype=[(axis, "f4") for axis in "xyz"])
    for name, text in (("text.ply", True), ("binary.ply", False)):
        PlyData([PlyElement.describe(vertices, "vertex"), PlyElement.describe(faces, "face")], text=text).write(name)
    for name in ("quad.OBJ", "text.ply", "binary.ply"):
        surface = read_surface(Path(name))
        assert (surface.vertices == corners).all()
        assert surface.faces.tolist() == [[0, 1, 2], [0, 2, 3], [3, 2, 1]]


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_ascii_ply_equals_its_binary_form_without_row_by_row_parsing(newline, monkeypatch):
    generator = np.random.default_rng(0)
    vertices = np.rec.fromarrays(generator.normal(size=(4, 30)), names="quality,z,x,y", formats="f8,f4,f4,f8")
    rows = [(7, generator.integers(30, size=size), generator.random(2 * size)) for size in generator.integers(3, 7, 40)]
    faces = np.array(rows, dtype=[("flags", "u1"), ("vertex_index", "O"), ("texcoord", "O")])
    elements = [
        PlyElement.describe(np.zeros(2, [("focus", "f4")]), "camera"),
        PlyElement.describe(faces, "face", val_types={"texcoord": "f4"}),
        PlyElement.describe(vertices, "vertex"),
    ]
    PlyData(elements).write("binary.ply")
    PlyData(elements, text=True).write("ascii.ply")
    Path("ascii.ply").write_bytes(Path("ascii.ply").read_bytes().replace(b"\n", newline))
    monkeypatch.setattr("plyfile.PlyProperty._from_fields", None)
    actual, expected = read_surface("ascii.ply"), read_surface("binary.ply")
    assert np.array_equal(actual.vertices, expected.vertices)
    assert np.array_equal(actual.faces, expected.faces)


@pytest.mark.parametrize("row", [b"4 2 1 0\n", b"2 2 1 0\n", b"3 2 1 0.5\n", b"\n3 2 1 0\n", b""])
def test_malformed_ascii_ply_row_is_named(row):
    Path("mesh.ply").write_bytes(ASCII_PLY.replace(b"3 2 1 0\n", row))
    with pytest.raises(InputError, match="element 'face': row 1"):
        read_surface("mesh.ply")


def test_statistics_are_skipped_and_failed_ids_stay_text():
    content = b"""
sim:
  config: {max_sim_steps: 77}
  stats:
    frames: {a: 1, a: 2001-13-45}
    fails: {crashes: [0123, null], fast_finish: null, meshgen-timeout: }
"""
    properties = parse_dataset_properties(content, "batch.yaml")
    assert (properties.props.max_sim_steps, properties.failures) == (77, {"0123": "crashes", "null": "crashes"})
    Path("batch.yaml").write_bytes(content)
    assert read_sim_props(Path("batch.yaml"))[0] == properties.props


@pytest.mark.parametrize("seed", range(10))
def test_random_meshes_round_trip(seed):
    generator = np.random.default_rng(seed)
    vertices = (generator.normal(size=(generator.integers(3, 50), 3)) * 10.0 ** generator.integers(-8, 8)).astype(
        np.float32
    )
    surface = Surface(vertices, generator.integers(len(vertices), size=(generator.integers(1, 50), 3)))
    Path("é [1].obj").write_text(format_obj(surface, Surface(vertices[:, :2], surface.faces[::-1])))
    Path("é [1].ply").write_bytes(encode_ply(surface, vertices[:, :2]))
    for actual in map(read_surface, ("é [1].obj", "é [1].ply")):
        assert np.array_equal(actual.vertices.astype(np.float32), vertices)
        assert np.array_equal(actual.faces, surface.faces)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (b"face 1", b"face 90000000000", "cut short"),
        (b"element face", b"element edge", "no faces"),
        (b"simyard", "é".encode(), "header must be ASCII"),
    ],
)
def test_invalid_ply_error_names_cause(old, new, reason):
    Path("mesh.ply").write_bytes(PLY.replace(old, new))
    with pytest.raises(InputError, match=reason):
        read_surface("mesh.ply")


@pytest.mark.filterwarnings("ignore:loadtxt")
@pytest.mark.parametrize(
    ("name", "content", "read"),
    [
        ("mesh.ply", PLY, read_surface),
        ("ascii.ply", ASCII_PLY, read_surface),
        ("mesh.obj", format_obj(TRIANGLE).encode(), read_surface),
        ("body.yaml", format_mannequin_files()["mannequin.yaml"].encode(), read_measurements),
        ("props.yaml", PROPS, read_sim_props),
        ("batch.yaml", PROPS, lambda path: parse_dataset_properties(path.read_bytes(), path.name)),
        ("specs.jsonl", json.dumps({"spec_json": "é", "sample_id": "a"}).encode(), lambda path: list(read_items(path))),
    ],
    ids=range(7),
)
def test_fuzzed_files_raise_only_input_error(name, content, read):
    generator, path = random.Random(0), Path(name)
    for _ in range(100):
        start = generator.randrange(len(content))
        fragment = generator.choice([b"", b"\n", b" ", b"-", b"9" * 12, b"[", b"nan", generator.randbytes(2)])
        path.write_bytes(content[:start] + fragment + content[start + generator.choice([0, 1, 5, len(content)]) :])
        try:
            read(path)
        except InputError as error:
            assert name in str(error)
