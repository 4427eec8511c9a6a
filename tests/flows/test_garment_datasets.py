"""`garment generate`, and evaluating predictions against the tree that it writes."""

import csv
import json
import struct
from pathlib import Path

import pytest
import yaml

from simyard.garment.body.mannequin import build_mannequin, format_mannequin_files
from simyard.garment.geometry.arrays import Surface
from simyard.garment.meshfiles import format_obj
from tests.garment.support import make_tube

pytestmark = pytest.mark.usefixtures("prefect_server")

FLAGS = ("--bodies", "bodies", "--default-body", "mannequin", "--quality", "coarse", "--device", "cpu", "--workers", 1)
BAND, FALLING = make_tube(76, 100, 110), make_tube(80, 90, 110, x_cm=150)


def write_files(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.fixture(autouse=True)
def inputs():
    body, files = build_mannequin(), {f"bodies/{name}": text for name, text in format_mannequin_files().items()}
    files["bodies/007.obj"] = format_obj(Surface(body.vertices_cm * (0.011, 0.01, 0.011), body.faces))
    files["bodies/007_segmentation.json"] = files["bodies/mannequin_segmentation.json"]
    measurements = yaml.safe_dump({"body": body.measurements.model_dump() | {"hips": 99}}) + "  body_sample: 007\n"
    patterns = {"band": BAND, "deep/wide": make_tube(84, 100, 110), "fallen": FALLING, "broken": "{"}
    files |= {f"specs/{name}_specification.json": text for name, text in patterns.items()}
    files |= {"specs/deep/wide_body_measurements.yaml": measurements}
    write_files(files | {"stiff.yaml": "sim: {config: {material: {garment_edge_ke: 100}}}"})


def generate(cli, out, *flags):
    return cli.run_json(
        "garment", "generate", "--specs", "specs", "--out", out, "--sim-config", "stiff.yaml", *FLAGS, *flags
    )


def test_generated_tree_is_ground_truth_for_an_evaluation(cli):
    first = generate(cli, "tree")
    assert (first["samples"], first["fails"]) == (2, {"pattern_loading": 1, "static_equilibrium": 1})
    assert generate(cli, "tree")["steps"]["computed"] == 0
    body = yaml.safe_load(Path("tree/garments_0/default_body/wide/wide_body_measurements.yaml").read_text())["body"]
    assert (body["body_sample"], body["hips"]) == ("007", 99)

    score = ("garment", "score", "--gcd-root", "tree", *FLAGS)
    own = {result["sample_id"]: result for result in cli.run_json(*score, "--specs", "tree", "--out", "own")["results"]}
    assert [(own[name]["reward"], own[name]["body"]) for name in ("band", "wide")] == [(1, "mannequin"), (1, "007")]
    assert "sim.stats.fails.static_equilibrium" in own["fallen"]["reason"]

    write_files({"all_ids.txt": "band\nfallen\nbroken\n", "some/band_specification.json": BAND})
    write_files({"some/fallen_specification.json": FALLING})
    partial = cli.run_json(*score, "--specs", "some", "--ids", "all_ids.txt", "--out", "partial")
    assert [each["cause"] for each in partial["results"]] == [None, "static_equilibrium", "missing"]
    assert (partial["unscored"], partial["mean_reward"], partial["summary"]["success_rate"]) == (2, 1, 1)

    write_files({"ids.txt": "band\nwide\n", "predictions/band_specification.json": BAND})
    write_files({"predictions/retry/band_specification.json": FALLING, "predictions/=1+1_specification.json": BAND})
    result = cli.run_json(*score, "--specs", "predictions", "--ids", "ids.txt", "--save-meshes", "--out", "run")
    assert [each["cause"] for each in result["results"]] == [None, "static_equilibrium", "missing"]
    summary = result["summary"]
    assert (summary["missing"], summary["success_rate"], result["mean_reward"]) == (1, 0.333333, 0.4667)
    assert summary["stitch_f1"] == pytest.approx(2 / 3, abs=1e-6)
    assert "Failed drapes" in Path("run/report.html").read_text()
    assert sorted(path.name for path in Path("run/meshes").glob("*.glb")) == ["band.glb", "band~2.glb"]
    content = Path("run/meshes/band.glb").read_bytes()
    document = json.loads(content[20 : 20 + struct.unpack_from("<I", content, 12)[0]])
    assert [mesh["name"] for mesh in document["meshes"]] == ["body", "ground_truth", "drape"]
    assert document["accessors"][document["meshes"][0]["primitives"][0]["attributes"]["POSITION"]]["max"][1] < 2

    write_files({"run/meshes/mine.glb": "not simyard's"})
    cli.run_json(*score, "--specs", "predictions/retry", "--save-meshes", "--out", "run")
    assert sorted(path.name for path in Path("run/meshes").rglob("*.glb")) == ["band.glb", "mine.glb"]
    write_files({"run/meshes/band.glb": "edited"})
    cli.run_json(*score, "--specs", "predictions", "--ids", "ids.txt", "--out", "run")
    assert [path.name for path in Path("run/meshes").glob("*.glb")] == ["mine.glb"]
    assert [path.read_text() for path in Path("run/meshes").glob("replaced-*/*")] == ["edited"]

    cli.run_json(*score, "--specs", "predictions", "--out", "all")
    with Path("all/results.csv").open() as file:
        assert [row["sample_id"] for row in csv.DictReader(file)] == ["'=1+1", "band", "band"]
    assert cli.run_json("garment", "compare", "own", "run")["changed"][0]["sample"] == "garments_0/default_body/wide"
    write_files({"ids.txt": "band\nabsent\n"})
    assert "lacks 1 of the 2 samples" in cli.get_input_error(*score, "--specs", "predictions", "--ids", "ids.txt")


def test_rejected_pattern_is_not_left_beside_its_earlier_drape(cli):
    generate(cli, "tree")
    write_files({"specs/band_specification.json": "{"})
    message = cli.get_input_error("garment", "generate", "--specs", "specs", "--out", "tree", *FLAGS)
    assert "default_body/band holds an earlier drape" in message
    assert Path("tree/garments_0/default_body/band/band_specification.json").read_text() == BAND


def test_tree_is_written_to_s3_for_another_body_set(cli, s3_url):
    generate(cli, s3_url, "--body-set", "random_body")
    flags = ("--gcd-root", s3_url, "--specs", "specs/deep", "--body-set", "random_body", *FLAGS)
    (result,) = cli.run_json("garment", "score", *flags)["results"]
    assert (result["truth"], result["reward"]) == ("garments_0/random_body/wide", 1)
    command = ("garment", "generate", "--specs", "specs", "--out", s3_url, *FLAGS)
    assert "4 samples that --specs does not" in cli.get_input_error(*command)
    assert "exists with other content" in cli.get_input_error(*command, "--body-set", "random_body")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"specs/again/band_specification.json": BAND}, "another pattern also has the id band"),
        ({"specs/data_specification.json": BAND}, "cannot name a sample's directory"),
        ({"specs/band_body_measurements.yaml": "body: {body_sample: absent}"}, "needs absent.obj"),
        ({"specs/band_body_measurements.yaml": "height: 3"}, "no section named body"),
    ],
)
def test_bad_input_is_refused_before_any_drape(cli, files, message):
    write_files(files)
    assert message in cli.get_input_error("garment", "generate", "--specs", "specs", "--out", "tree", *FLAGS)
    assert not Path("tree").exists()
