import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from simyard.reacher.config import RenderConfig
from simyard.reacher.datasets.latents import sample_ou_pairs
from simyard.reacher.datasets.references import SHARD_SIZES
from simyard.reacher.render import compute_fidelity, render
from simyard.runtime.reports import insert_output_path
from tests.reacher.support import write_h5
from tests.support import corrupt_file, list_stored_files, read_task_runs, wait_until

pytestmark = pytest.mark.usefixtures("prefect_server")

OU = ("reacher", "ou", "--n_train", 100, "--rho")
TRAIN = ("reacher", "train", "--preset", "smoke")


@pytest.fixture(autouse=True)
def _disable_gl_unless_requested(request, monkeypatch):
    if "gl" not in request.fixturenames:
        monkeypatch.setenv("MUJOCO_GL", "disable")


def load(result, name):
    path = Path(result["path"], name)
    return json.loads(path.read_text()) if name.endswith(".json") else np.load(path)


@pytest.mark.parametrize("mode", ["eval", "ou", "traj"])
def test_output_directories_match_the_original(cli, reference, mode):
    expected = json.loads((reference / "reacher/golden.json").read_text())["end_to_end"][mode]
    arrays = np.load(reference / "reacher/end_to_end.npz")
    flags = {
        "eval": ["--n_eval", 40],
        "ou": ["--rho", 0.95, "--n_train", 40],
        "traj": ["--delta", 16, "--n_train", 40, "--h5_path", reference / "reacher/episodes_small.h5"],
    }
    result = cli.run_json("reacher", mode, *flags[mode])
    assert result["path"] == str(Path("data/reacher", expected["folder"]).resolve())
    meta = load(result, "meta.json")
    assert list(meta) == list(expected["meta"])
    for name, value in expected["meta"].items():
        tolerance = 1e-3 if name.startswith("img") else 1e-9  # Statistics of the fast renderer's pixels.
        tolerance = 1e-5 if name.startswith("shapiro") else tolerance  # SciPy 1.17 and 1.18 agree to 7 digits.
        assert meta[name] == (value if name == "type" else pytest.approx(value, rel=tolerance, abs=0))
    for name in expected["files"]:
        actual, original = load(result, name), arrays[f"{mode}__{name.removesuffix('.npy')}"]
        assert (actual.shape, actual.dtype) == (original.shape, np.uint8 if actual.ndim == 4 else np.float32)
        if actual.ndim == 4:
            assert compute_fidelity(actual, original, render([[0, 0]]).background)["arm_mae"] < 0.6
        elif name.startswith("z"):
            assert (actual == original.astype(np.float32)).all()


def test_trajectory_training_is_cached_on_rerun(cli, store_url, monkeypatch):
    monkeypatch.setenv("SIMYARD_STORE", store_url)
    traj = ("reacher", "traj", "--delta", 8, "--n_train", 100, "--h5_path")
    pairs = cli.run_json(*traj, write_h5(lengths=(90, 10, 70)))
    assert (pairs["n"], pairs["meta"]["n_per_episode"]) == (99, None)
    assert "rounded down to 99" in pairs["notes"][0] and "1 episodes hold fewer" in pairs["notes"][1]
    assert Path(pairs["report"]).read_text().count("<img") == 4
    Path("default output.yaml").write_text("out: null")
    eval_set = cli.run_json("reacher", "eval", "--n-eval", 30)["path"]
    train = (*TRAIN, "--data-dir", pairs["path"] + "/", "--eval-dir", eval_set, "--config", "default output.yaml")
    model = cli.run_json(*train)
    assert model["path"].endswith("results/reacher/delta=8_lamb=1e-03_seed=0")
    result = load(model, "result.json")
    assert (result["render_seed"], result["seed"], result["delta"], result["r2_hz"]) == (9999, 0, 8, model["r2_hz"])
    assert list(load(model, "../summary_delta=8.json")) == [result["run_name"]]

    # Another file with the same two arrays is the same input.
    again = cli.run_json(*traj, write_h5("copy.h5", (90, 10, 70), pixels=np.zeros(5)))
    assert again["steps"] == {"computed": 0, "cached": pairs["steps"]["computed"]}
    assert cli.run_json(*train) == model | {"steps": {"computed": 0, "cached": 3}}
    for flow, count in (("reacher-traj", 5), ("reacher-train", 5)):
        assert {run.state.name for run in read_task_runs(flow, count)} == {"Cached"}


def test_shards_join_in_order_and_first_frames_are_shared_between_rhos(cli, monkeypatch):
    monkeypatch.setitem(SHARD_SIZES, "fast", 40)
    first, second = cli.run_json(*OU, 0.99), cli.run_json(*OU, 0.995)
    assert (Path(first["path"]).name, Path(second["path"]).name) == ("rho=0.99", "rho=0.995")
    assert second["steps"] == {"computed": 5, "cached": 3}
    for view, poses in zip(("t", "tp1"), sample_ou_pairs(0.995, 100, 9999), strict=True):
        assert (load(second, f"z_{view}.npy") == poses).all()
        assert (load(second, f"img_{view}.npy") == render(poses)[:]).all()
    np.testing.assert_allclose(load(second, "img_std.npy"), (load(second, "img_t.npy") / 255).std((0, 2, 3)), rtol=1e-6)


def test_smoke_preset_does_not_replace_a_real_dataset(cli):
    real = cli.run_json("reacher", "eval", "--n-eval", 30)
    assert len(load(cli.run_json("reacher", "eval", "--preset", "smoke"), "z.npy")) == 200
    assert len(load(real, "z.npy")) == 30


def test_outdated_export_is_replaced_and_foreign_files_are_kept(cli):
    notes = Path(cli.run_json(*OU, 0.5)["path"], "notes.txt")
    notes.write_text("mine")
    result = cli.run_json(*OU, 0.5, "--render_seed", 1, "--floor", "checker")
    assert (
        load(result, "img_t.npy") == render(sample_ou_pairs(0.5, 100, 1)[0], RenderConfig(floor="checker"))[:]
    ).all()
    assert notes.read_text() == "mine"
    assert load(result, ".simyard.json")["exports"][0]["provenance"]["floor"] == "checker"


def test_original_dataset_is_trainable_but_not_overwritten(cli):
    directory = Path(cli.run_json(*OU, 0.9, "--floor", "checker")["path"])
    actual = cli.run_json(*TRAIN, "--n-train", 100, "--floor", "checker", "--out", "from_rendered")
    for extra in (".simyard.json", "report.html"):
        (directory / extra).unlink()
    np.save(directory / "z_tp1.npy", np.load(directory / "z_tp1.npy").astype(np.float64))
    assert "simyard did not write" in cli.get_input_error(*OU, 0.9)
    # The eval set takes the pairs' floor.
    original = cli.run_json(*TRAIN, "--data-dir", directory, "--out", "from_original")
    assert original["r2_hz"] == actual["r2_hz"]
    assert Path("from_original/checkpoint.pt").exists()

    plain = cli.run_json("reacher", "eval", "--n_eval", 20)["path"]
    assert "--floor checker" in cli.get_input_error(*TRAIN, "--data-dir", directory, "--eval-dir", plain)
    assert "holds no img_t.npy" in cli.get_input_error(*TRAIN, "--data-dir", plain)
    assert "batch of 256" in cli.get_input_error("reacher", "train", "--data-dir", directory)
    corrupt_file(str(directory / "img_tp1.npy"), "truncated")
    assert "img_tp1.npy: truncated" in cli.get_input_error(*TRAIN, "--data-dir", directory)


def test_corrupt_shard_is_recomputed_in_the_same_command(cli, store_url):
    before = load(cli.run_json(*OU, 0.5, "--store", store_url), "img_t.npy")
    for url in list_stored_files(store_url):
        if url.endswith("frames.npz"):
            corrupt_file(url, "altered")
    shutil.rmtree("data")
    result = cli.run_json(*OU, 0.5, "--store", store_url)
    assert result["steps"]["computed"] == 2
    assert (load(result, "img_t.npy") == before).all()


def test_export_is_moved_aside_when_a_shard_has_left_the_store(cli):
    directory = Path(cli.run_json(*OU, 0.5)["path"])
    expected = (directory / "img_t.npy").read_bytes()
    shutil.rmtree("store/artifacts/reacher.render_shard")
    cli.run_json(*OU, 0.5, "--render_seed", 1)
    assert [path.read_bytes() for path in directory.glob("replaced-*/img_t.npy")] == [expected]


def test_fast_dataset_is_spot_checked_and_mujoco_draws_other_sizes(cli, gl):
    result = cli.run_json(*OU, 0.5, "--spot-check-frames", 8)
    assert result["spot_check"]["frames"] == 8
    assert f"{result['spot_check']['arm_mae']:.4g}" in Path(result["report"]).read_text()
    small = cli.run_json("reacher", "eval", "--n_eval", 3, "--renderer", "mujoco", "--size-px", 24)
    assert load(small, "img.npy").shape == (3, 3, 24, 24)


def test_encoder_does_not_depend_on_the_spot_check(cli, gl):
    first, second = (cli.run_json(*TRAIN, "--spot-check-frames", frames) for frames in (0, 2))
    assert second["steps"]["computed"] > 0
    assert second["artifact"] == first["artifact"]


def test_sweep_tabulates_every_run_and_trains_only_new_seeds(cli):
    sweep = ("reacher", "sweep", "--preset", "smoke", "--epochs", 1)
    result = cli.run_json(*sweep)
    with Path(result["path"], "sweep.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["dataset"] for row in rows] == ["rho=0.90"] * 2 + ["delta=8"] * 2
    for chosen, tried in zip(result["table"], (rows[:2], rows[2:]), strict=True):
        assert chosen["validation_r2_hz"] == max(float(row["validation_r2_hz"]) for row in tried) != chosen["r2_hz"]
        run = load(result, f"{chosen['dataset']}_lamb={chosen['lamb']:.0e}_seed=0/result.json")
        assert run["r2_hz"] == chosen["r2_hz"]
    more = cli.run_json(*sweep, "--seeds", "0,1", "--lambs", 0.01, "--deltas")
    assert more["steps"]["computed"] == 5  # The encoder, its report, its validation, the table and the summary.
    assert len(load(more, "summary_rho=0.90.json")) == 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("ou --rho 1.5", "--rho: Input should be less than or equal to 1"),
        ("ou --rho nan", "--rho: Input should be a finite number"),
        ("ou --rho 0.5 --n_train 0", "--n-train"),
        ("ou --rho 0.5 --n_train 99999999999", "--n-train"),
        ("ou --rho 0.5 --n_train 50000000 --renderer mujoco --size-px 2048", "MB needed"),
        ("ou --rho 0.5 --store /proc/store", "cannot write to the store"),
        ("ou --rho 0.5 --size-px 513", "--renderer mujoco"),
        ("ou --rho 0.5 --target 0.1", "--target must be X,Y or none"),
        ("ou --rho 0.5 --target 0.1,0.3", "less than or equal to 0.25"),
        ("ou --rho 0.5 --arm-color 255,0,0", "less than or equal to 1"),
        ("episodes --out episodes.h5", "simyard did not write"),
        ("train --loss byol", "--loss must be sigreg, vicreg, infonce, file.py:name"),
        ("train --encoder absent.py:build", "there is no file"),
        ("evaluate", "either --checkpoint FILE or --untrained"),
        ("evaluate --checkpoint absent.pt", "absent.pt"),
        ("evaluate --checkpoint episodes.h5", "is not a checkpoint.pt"),
        ("ou --rho 0.5 --renderer mujoco", "libegl1"),
        ("ou --rho 0.5 --data_root episodes.h5/under", "cannot write to"),
        ("ou --rho 0.5 --data_root s3://bucket/data", "must be a local path"),
        ("ou --rho 0.5 --store episodes.h5/under", "cannot write to the store"),
        ("traj --delta 0", "--delta"),
        ("traj --delta 30 --h5_path episodes.h5", "delta 30 is out of range"),
        ("traj --delta 1 --h5_path episodes.h5 --n_train 2", "fewer than the 3 episodes"),
        ("traj --delta 1 --h5_path absent.h5", "absent.h5: No such file"),
        ("train --device cuda:99", "cuda:99"),
        ("train --data-dir absent", "no such directory"),
        ("sweep --deltas 1,201", "delta 201 is out of range"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(cli, arguments, cause):
    write_h5()
    assert cause in cli.get_input_error("reacher", *arguments.split())
    assert [path.name for path in Path().iterdir()] == ["episodes.h5"]


def test_killed_run_exports_nothing_and_reuses_finished_shards(cli):
    arguments = ["reacher", "eval", "--n_eval", "40000"]
    with subprocess.Popen([sys.executable, "-m", "simyard", *arguments]) as command:
        wait_until(lambda: list(Path("store").glob("artifacts/reacher.render_shard/*/manifest.json")), timeout_s=120)
        command.kill()
    assert not Path("data/reacher/eval").exists()
    result = cli.run_json(*arguments)
    assert result["steps"]["cached"] >= 2
    images = np.load(Path(result["path"], "img.npy"), mmap_mode="r")
    assert (images[::997] == render(load(result, "z.npy")[::997])[:]).all()
    shutil.rmtree("data")  # Half a gigabyte.


def test_store_export_assembles_a_dataset(cli):
    result = cli.run_json(*OU, 0.5)
    assert {task["status"] for task in cli.run_json(*OU, 0.5, "--dry-run")["plan"]} == {"cached"}
    copy = cli.run_json("store", "export", result["artifact"], "--out", "copy")
    assert {"img_t.npy", "img_tp1.npy", "z_t.npy", "meta.json"} <= set(copy["files"])
    insert_output_path(Path("copy/report.html"), Path(result["path"]))
    for name in copy["files"]:
        assert Path("copy", name).read_bytes() == Path(result["path"], name).read_bytes()
    lineage = cli.run_json("store", "lineage", "copy/img_t.npy")["artifacts"]
    assert {row["step"] for row in lineage[1:]} == {"reacher.sample_ou_poses", "reacher.render_shard"}
    cli.run_json("store", "gc", "--step", "reacher.render_shard", "--yes")
    assert "no longer has" in cli.get_input_error("store", "export", result["artifact"], "--out", "other")
