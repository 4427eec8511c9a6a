"""From an item to its result, in this process."""

import json
import shutil
from pathlib import Path
from statistics import median

import pytest
from scipy.spatial.distance import cdist

from simyard.errors import InputError
from simyard.garment.meshfiles import read_surface
from simyard.garment.rewards.items import read_items
from simyard.garment.rewards.samples import stretched
from simyard.garment.rewards.server.json_arrays import decode_array
from simyard.garment.rewards.validation import validate_specs
from simyard.garment.samples import SAMPLES, sample_specification
from tests.garment.rewards.support import TOP, create_score_function, make_item, make_top, write_lines
from tests.garment.support import make_tube
from tests.support import corrupt_file, list_stored_files

SKIRT = sample_specification("skirt")


@pytest.mark.parametrize("name", ["top", "skirt"])
def test_the_reward_falls_step_by_step_as_a_pattern_is_stretched(example, name):
    score, text = create_score_function(example), sample_specification(name)
    exact, *wrong = [score(stretched(text, factor), name)["reward"] for factor in (1, 1.05, 1.1, 1.2)]
    assert exact > wrong[0] > wrong[1] > wrong[2]
    assert all(score(stretched(text, 1), other)["reward"] < exact - 0.3 for other in set(SAMPLES) - {name})


def test_reference_patterns_score_highest_against_their_own_drapes(reference):
    score = create_score_function(reference / "garment", default_body="mean_all", quality="full")
    partition, names = reference / "garment/gcd/garments_5000_0/default_body", ["rand_K8EDJXJV7I", "rand_0J86CARJCM"]
    texts = [(partition / name / f"{name}_specification.json").read_text() for name in names]
    own = [score(text, name) for text, name in zip(texts, names, strict=True)]
    assert [result["body"] for result in own] == ["mean_all", "mean_all_apart"]
    assert median(result["reward"] for result in own) >= 0.85
    assert score(texts[0], "rand_FTQJIQY979")["reward"] < 0.7
    rewards = [score(stretched(texts[0], factor), names[0])["reward"] for factor in (1.05, 1.1, 1.2)]
    assert own[0]["reward"] > rewards[0] > rewards[1] > rewards[2]


def test_vertex_chamfer_is_in_metres_and_counts_a_seam_once(example, tmp_path):
    first = create_score_function(example, keep_directory=tmp_path / "kept", metric="vertex")(TOP, "top")
    shutil.copy(Path(first["work_dir"], "garment_sim.ply"), example / "gcd/garments_0/default_body/top/top_sim.ply")
    result = create_score_function(example, keep_directory=tmp_path / "kept", metric="vertex", chamfer_max=0.04)(
        make_top(30), "top"
    )
    pairs = cdist(*(read_surface(Path(entry["work_dir"], "garment_sim.obj")).vertices for entry in (first, result)))
    chamfer_m = (pairs.min(axis=0).mean() + pairs.min(axis=1).mean()) / 100
    assert result["chamfer"] == pytest.approx(chamfer_m, abs=1e-6)
    assert result["reward"] == pytest.approx(0.3 + 0.7 * (1 - chamfer_m / 0.04), abs=1e-4)
    assert list(result["timing_s"]) == ["total", "sim", "gt_lookup", "chamfer"]

    by_surface = create_score_function(example)(make_top(30), "top")
    assert not by_surface["draped"]
    assert by_surface["chamfer"] < result["chamfer"]
    assert create_score_function(example, chamfer_max=1e-4)(make_top(30), "top")["reward"] == 0.3


def test_sim_config_overrides_the_batch_material(example):
    own = create_score_function(example)(SKIRT, "skirt")
    assert (own["material"], own["reward"]) == ("batch", pytest.approx(1, abs=0.05))
    Path("checkout/assets/Sim_props").mkdir(parents=True)
    Path("checkout/assets/Sim_props/soft.yaml").write_text("sim: {config: {material: {garment_edge_ke: 1}}}")
    shutil.copytree(example / "bodies", "checkout/assets/bodies")
    in_checkout = {"bodies": None, "garmentcode_root": "checkout", "sim_config": "soft.yaml"}
    given = create_score_function(example, **in_checkout)(SKIRT, "skirt")
    assert given["material"] == "sim-config"
    assert given["reward"] < own["reward"] - 0.05

    properties = example / "gcd/garments_1/default_body/dataset_properties_default_body.yaml"
    properties.write_text("sim: {config: {material: {garment_edge_k: 100}}}")
    unreadable = create_score_function(example)(SKIRT, "skirt")
    assert (unreadable["tier"], unreadable["cause"]) == ("error", "bad_sample")
    assert create_score_function(example, **in_checkout)(SKIRT, "skirt")["reward"] == given["reward"]
    properties.unlink()
    default = create_score_function(example)(SKIRT, "skirt")
    assert (default["material"], default["reward"]) == ("default", given["reward"])


def test_missing_body_is_an_error_without_fallback(example):
    (example / "gcd/garments_0/default_body/top/top_body_measurements.yaml").write_text("body: {body_sample: tall}")
    score = create_score_function(example)
    result = score(TOP, "top")
    assert (result["tier"], result["reward"], result["draped"]) == ("error", 0, False)
    assert "tall.obj" in result["error"]
    assert not {"work_dir", "timing_s"} & result.keys()
    for path in list((example / "bodies").iterdir()):
        shutil.copy(path, path.with_name(path.name.replace("mannequin", "tall")))
    (example / "bodies/tall.obj").write_text("v 0 0 0")
    assert score(TOP, "top")["cause"] == "bad_body"
    shutil.copy(example / "bodies/mannequin.obj", example / "bodies/tall.obj")
    assert score(TOP, "top")["reward"] > 0.95


def test_every_low_reward_has_its_reason(example):
    partition = example / "gcd/garments_0/default_body"
    (partition / "trousers/trousers_sim.ply").write_bytes(b"")
    mesh = (partition / "top/top_sim.ply").read_bytes()
    (partition / "top/top_sim.ply").write_bytes(mesh[:-4] + b"\xff" * 4)  # The index reads only the header.
    cases = [
        (TOP[:99], "top", 0.2, "sim_fail", "not_json", "not valid JSON"),
        ('{"\\ud800": 1}', "top", 0.2, "sim_fail", "invalid_pattern", ""),
        (make_tube(200, 90, 100), "top", 0.2, "sim_fail", "static_equilibrium", "fell off"),
        (TOP, "../top", 0.3, "sim_ok", "unknown_sample", "'../top'"),
        (TOP, "trousers", 0.3, "sim_ok", "unreadable_truth", "the file is empty"),
        (TOP, "top", 0.3, "sim_ok", "unreadable_truth", "a face uses a vertex"),
        ("", "top", 0.0, "error", "bad_item", "missing spec_json"),
    ]
    score = create_score_function(example)
    for text, sample_id, *expected, message in cases:
        result = score(text, sample_id)
        assert [result[key] for key in ("reward", "tier", "cause", "chamfer")] == [*expected, None]
        assert message in result["reason"]


def test_corrupt_drape_is_recomputed_when_read(example):
    score = create_score_function(example)
    first = score(TOP, "top")
    assert (first["draped"], score(TOP, "top")["draped"]) == (True, False)
    corrupt_file(next(url for url in list_stored_files("store") if url.endswith("drape.npz")), "flipped")
    assert create_score_function(example, metric="vertex")(TOP, "top")["draped"]  # A new metric has to read the mesh.
    assert score(TOP, "top")["reward"] == first["reward"]


@pytest.fixture(params=[1, 3, 1000])
def chunk_size(request, monkeypatch):
    monkeypatch.setattr("simyard.garment.rewards.server.json_arrays._CHUNK_BYTES", request.param)


@pytest.mark.parametrize("body", ["[]", " [ ] ", "[12.5e3 , 100]", '\ufeff[{"spec_json": "é"} ,\n3,[]]\n', "[[],[1]]"])
def test_decoded_array_equals_json_loads(body, chunk_size):
    assert list(decode_array(body.encode())) == json.loads(body.encode())


@pytest.mark.parametrize(
    "body", ["", "{}", "[", "[1", "[1,", "[1,]", "[,1]", "[1 2]", "[1]]", "[1][2]", "[] x", "[1[2]"]
)
def test_invalid_array_is_refused(body, chunk_size):
    with pytest.raises(ValueError, match=r"[Ee]xpect"):
        list(decode_array(body.encode()))


def test_json_lines_are_read_lazily_and_verified():
    path = Path("specs.jsonl")
    path.write_bytes(
        f"\ufeff{json.dumps(make_item('é'))}\r\n\r\nnot json\r\n{json.dumps(make_item('b', 'x'))}".encode()
    )
    first, broken, last = read_items(path)
    assert (first.text.read().decode(), last.text.read(), last.sample_id, last.location) == ("é", b"b", "x", "line 4")
    assert (broken.text, broken.location) == (None, "line 3")
    write_lines(path, [make_item("c")])
    with pytest.raises(InputError, match="changed while"):
        first.text.read()
    path.write_text(json.dumps([make_item("a")], indent=1))
    with pytest.raises(InputError, match="line 1: each line must be one JSON object"):
        validate_specs(path)


def test_body_that_changes_after_hashing_is_not_cached_under_the_old_key(example):
    score, path = create_score_function(example), example / "bodies/mannequin.obj"
    original = path.read_text()
    result = score(TOP, "top", after_resolving=lambda: path.write_text(f"{original}# edited\n"))
    assert (result["cause"], result["draped"]) == ("bad_body", False)
    assert "changed while" in result["error"]
    path.write_text(original)
    assert score(TOP, "top")["draped"]


def test_kept_files_are_written_for_a_cached_drape(example, tmp_path):
    assert create_score_function(example)(TOP, "top")["work_dir"] is None
    score = create_score_function(example, keep_directory=tmp_path / "kept")
    first, second = score(TOP, "top"), score(TOP, "top")
    assert first == second
    assert not first["draped"]
    assert Path(first["work_dir"], "garment_sim.ply").exists()
