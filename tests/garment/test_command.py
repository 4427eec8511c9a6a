import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image
from plyfile import PlyData

from simyard.garment.config import SimProps
from simyard.garment.meshfiles import read_surface
from simyard.garment.propsfiles import read_sim_props
from tests.garment.support import make_tube

SPEC = Path("band_specification.json")


@pytest.fixture(autouse=True)
def _write_band_specification(_isolate_directory_and_store):
    SPEC.write_text(make_tube(76, 100, 110, label="lower_interface"))


def test_drape_writes_garmentcode_output_files(cli):
    cli.run_json("garment", "samples", "--out", "in")
    result = cli.run_json(
        "garment", "drape", "in/trousers_specification.json", "--out", "out", "--body", "in/mannequin.obj"
    )
    assert (result["sim_ok"], result["fails"], result["mesh"]) == (
        True,
        [],
        str(Path("out/trousers_sim.ply").resolve()),
    )

    ply, obj = PlyData.read(result["mesh"]), read_surface(Path("out/trousers_sim.obj"))
    assert ply["vertex"].data.dtype.descr == [("x", "<f4"), ("y", "<f4"), ("z", "<f4"), ("s", "<f8"), ("t", "<f8")]
    rows = np.stack([ply["vertex"][axis] for axis in "xyz"], axis=1)
    is_new = np.append(True, np.diff(rows, axis=0).any(axis=1))
    assert not is_new.all()
    assert np.array_equal(rows[is_new], obj.vertices.astype(np.float32))
    assert np.array_equal((is_new.cumsum() - 1)[np.stack(ply["face"]["vertex_indices"])], obj.faces)
    assert 100 < obj.vertices[:, 1].max() < 112
    assert all(0 <= ply["vertex"][axis].min() < ply["vertex"][axis].max() <= 1 for axis in "st")

    segments = np.array(Path("out/trousers_sim_segmentation.txt").read_text().splitlines())
    assert segments[0].startswith("stitch_")
    assert obj.vertices[segments == "pant_left_front"].mean(axis=0)[[0, 2]].min() > 3
    waist = yaml.safe_load(Path("out/trousers_vertex_labels.yaml").read_text())["lower_interface"]
    assert obj.vertices[waist, 1].min() > 98
    stats = yaml.safe_load(Path("out/trousers_sim_props.yaml").read_text())["sim"]["stats"]
    assert stats["fin_frame"] == {"trousers": result["frames"] - 1}
    assert read_sim_props(Path("out/trousers_sim_props.yaml"))[0] == SimProps()

    front, back = (np.asarray(Image.open(f"out/trousers_render_{side}.png")).astype(int) for side in ("front", "back"))
    for image in (front, back):
        colored_rows = np.flatnonzero((np.ptp(image, axis=2) > 30).any(axis=1))
        assert (colored_rows.min(), colored_rows.max()) == pytest.approx((310, 720), abs=30)
    assert np.abs(front - back)[400:600].mean() > 2
    assert cli.run_json("garment", "chamfer", result["mesh"], "out/trousers_sim.obj") == pytest.approx(
        {"vertex_cm": 0, "surface_cm": 0}, abs=1e-3
    )
    Path("metres.obj").write_text("v 0 0 0\nv 0 1.7 0\nv 1 0 0\nf 1 2 3\n")
    assert "one may be in metres" in cli("garment", "chamfer", result["mesh"], "metres.obj").stderr


def test_failed_drape_exits_with_1_and_writes_output(cli):
    SPEC.write_text(make_tube(80, 90, 100, x_cm=150))
    process = cli("garment", "drape", SPEC, "--out", "out", "--json")
    assert (process.exit_status, json.loads(process.stdout)["fails"]) == (1, ["static_equilibrium"])
    fails = yaml.safe_load(Path("out/band_sim_props.yaml").read_text())["sim"]["stats"]["fails"]
    assert fails["static_equilibrium"] == ["band"]


def test_invalid_pattern_does_not_abort_directory_run(cli):
    Path("bad_specification.json").write_text("{}")
    process = cli("garment", "drape", ".", "--out", "out", "--workers", 1, "--json")
    outcomes = [(item["id"], item["fails"]) for item in json.loads(process.stdout)["results"]]
    assert outcomes == [("bad", ["pattern_loading"]), ("band", [])]
    assert "bad_specification.json: pattern: Field required" in cli.get_input_error(
        "garment", "drape", "bad_specification.json", "--out", "x"
    )
    assert not Path("x").exists()


def test_workers_write_output_without_cuda_warnings():
    Path("gone_specification.json").symlink_to("absent")
    command = [sys.executable, "-m", "simyard", "garment", "drape", ".", "--out", "out", "--quality", "coarse"]
    process = subprocess.run([*command, "--workers", "2", "--device", "cpu", "--json"], capture_output=True, text=True)
    band, gone = json.loads(process.stdout)["results"]
    assert len(read_surface(band["mesh"]).vertices) >= band["vertices"]
    assert gone["fails"] == ["pattern_loading"]
    assert "CUDA" not in process.stderr


def test_drape_overwrites_only_its_own_output(cli):
    Path("band_sim.ply").write_text("precious")
    assert "simyard did not write" in cli.get_input_error("garment", "drape", SPEC, "--out", ".")
    assert Path("band_sim.ply").read_text() == "precious"
    counts = [
        cli.run_json("garment", "drape", SPEC, "--out", "out", "--quality", q)["vertices"] for q in ("full", "coarse")
    ]
    assert len(read_surface(Path("out/band_sim.obj")).vertices) == counts[1] < counts[0]


def test_sim_props_apply_except_wall_clock_limits(cli):
    Path("props.yaml").write_text(
        "sim: {config: {resolution_scale: 2, max_sim_time: 0, max_frame_time: null}}\n"
        "render: {config: {resolution: [60, 90], sides: [back]}}"
    )
    assert cli.run_json("garment", "drape", SPEC, "--out", "out", "--sim-config", "props.yaml")["vertices"] < 400
    assert [Image.open(path).size for path in Path("out").glob("*.png")] == [(60, 90)]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("sim: {config: {material: {spring_k: 1}}}", "sim.config.material.spring_k: Extra inputs are not permitted"),
        ("sim: {config: {resolution_scale: 0}}", "sim.config.resolution_scale: Input should be greater"),
        ("sim: {config: {options: {attachment_damping: [1]}}}", "for each of attachment_label_names"),
        ("sim: {config: {}, material: {garment_edge_ke: 500}}", "sim.material: Extra inputs are not permitted"),
        ("sim: {config: {}}\nmaterial: {garment_edge_ke: 500}", "has material at the top level"),
        ("sim: [", "not valid YAML"),
        ("resolution_scale: 2", "sim: Field required"),
        ("simm: {config: {}}\nrender: {}", "sim: Field required"),
    ],
)
def test_invalid_sim_props_are_rejected(cli, text, reason):
    Path("props.yaml").write_text(text)
    assert reason in cli.get_input_error("garment", "drape", SPEC, "--out", "out", "--sim-config", "props.yaml")


def test_reference_sim_props_are_parsed(reference):
    read = {path.stem: read_sim_props(path)[0] for path in reference.glob("garment/sim_props/*.yaml")}
    assert read["default_sim_props"] == SimProps()
    assert {props.material.garment_edge_ke for props in read.values()} == {1, 100, 500}


def drape_coarsely(run, spec=SPEC, *flags):
    return run("garment", "drape", spec, "--out", "out", "--quality", "coarse", "--workers", 1, *flags)


def read_output_files():
    return {path.name: path.read_bytes() for path in Path("out").iterdir()}


@pytest.mark.parametrize("name", ["band_boxmesh.ply", "band_sim_props.yaml", "band_sim.ply"])
def test_modified_output_blocks_drape_until_deleted(cli, name):
    drape_coarsely(cli.run_json)
    Path("out", name).write_bytes(Path("out", name).read_bytes()[:-1] + b"#")
    before = read_output_files()
    assert f"holds {name}, which" in drape_coarsely(cli.get_input_error)
    assert read_output_files() == before
    Path("out", name).unlink()
    assert drape_coarsely(cli.run_json)["sim_ok"]
    assert read_output_files().keys() == before.keys()


def test_stale_outputs_are_removed_and_user_files_preserved(cli):
    drape_coarsely(cli.run_json)
    Path("props.yaml").write_text("sim: {config: {}}\nrender: {config: {sides: [back]}}")
    drape_coarsely(cli.run_json, SPEC, "--sim-config", "props.yaml")
    assert [name for name in read_output_files() if name.endswith(".png")] == ["band_render_back.png"]

    Path("out/band_render_front.png").write_text("precious")
    SPEC.write_text("{}")
    drape_coarsely(cli.get_input_error, SPEC, "--sim-config", "props.yaml")
    assert "band_sim.ply" in read_output_files()
    assert drape_coarsely(cli, ".", "--sim-config", "props.yaml").exit_status == 1
    assert read_output_files() == {"band_render_front.png": b"precious"}


def test_sim_props_accept_render_section_alone():
    Path("props.yaml").write_text("render: {config: {sides: [back]}}")
    props, render_props = read_sim_props(Path("props.yaml"))
    assert (props, render_props.sides) == (SimProps(), ("back",))


def test_optional_garmentcode_settings_are_accepted():
    options = "cloth_reference_k: 1.0e+7, store_vertex_normals: true, store_panels: true, enable_body_smoothing: no"
    Path("props.yaml").write_text(f"sim: {{config: {{options: {{{options}}}}}}}")
    assert read_sim_props(Path("props.yaml"))[0] == SimProps()


@pytest.mark.parametrize("key", ["enable_body_smoothing", "enable_particle_particle_collisions"])
def test_enabling_an_unimplemented_feature_is_rejected(cli, key):
    Path("props.yaml").write_text(f"sim: {{config: {{options: {{{key}: true}}}}}}")
    assert key in cli.get_input_error("garment", "drape", SPEC, "--out", "out", "--sim-config", "props.yaml")


@pytest.mark.parametrize(
    ("name", "content", "size_bytes", "limit"),
    [
        ("large.obj", b"v 0 0 0\n", 200_000_001, "200,000,000 bytes"),
        ("large.ply", b"ply\n", 200_000_001, "200,000,000 bytes"),
        ("vertices.obj", b"v 0 0 0\n" * 2_000_001 + b"f 1 1 1\n", None, "2,000,000"),
        (
            "faces.ply",
            b"ply\nformat binary_little_endian 1.0\nelement vertex 3\nproperty float x\n"
            b"element face 4000001\nproperty list uchar int vertex_indices\nend_header\n",
            60_000_000,
            "4,000,000",
        ),
    ],
    ids=range(4),
)
def test_oversized_mesh_is_rejected(cli, name, content, size_bytes, limit):
    with Path(name).open("wb") as file:
        file.write(content)
        file.truncate(size_bytes)
    message = cli.get_input_error("garment", "chamfer", name, name)
    assert f"limit is {limit}" in message
    assert len(message) < 400
