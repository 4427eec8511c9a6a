"""Episodes, scenes, the user's encoders and losses, `evaluate`, and datasets opened from Python."""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

from simyard.errors import InputError
from simyard.reacher.config import RenderConfig
from simyard.reacher.datasets import episodes
from simyard.reacher.datasets.episodefiles import read_episodes
from simyard.reacher.datasets.latents import sample_ou_pairs
from simyard.reacher.datasets.loader import open_dataset
from simyard.reacher.datasets.references import SHARD_SIZES
from simyard.reacher.models import Model
from simyard.reacher.render import render
from simyard.runtime.children import Child
from simyard.store import CorruptArtifactError
from tests.support import corrupt_file, list_stored_files

pytestmark = pytest.mark.usefixtures("prefect_server")

TRAIN = ("reacher", "train", "--preset", "smoke", "--epochs", 1)
USER_CODE = """
from torch import nn

WIDTH = 8

def build(latent_dims, size_px):
    return nn.Sequential(nn.Flatten(), nn.Linear(3 * size_px**2, WIDTH), nn.Dropout(), nn.Linear(WIDTH, latent_dims))

def contrast(first, second, lamb):
    spread = first.std(0).log().mean()
    return {"spread": spread, "total": (first - second).square().mean() - lamb * spread}
"""


@pytest.fixture(autouse=True)
def _disable_gl(monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "disable")


def collect_with_dm_control(seed, episode_count):
    """Step the environment as stable-worldmodel's collector does, and return its columns."""
    from dm_control import suite

    generator, rows = np.random.default_rng((seed, 0)), []
    environment = suite.load("reacher", "hard", task_kwargs={"random": int(generator.integers(2**32))})
    for actions in generator.uniform(-1, 1, (episode_count, 200, 2)):
        time_step, data = environment.reset(), environment.physics.named.data
        for action in [*actions, np.full(2, np.nan)]:
            row = {"qpos": np.array(data.qpos), "qvel": np.array(data.qvel), "action": action}
            row |= {f"{name}_pos": data.geom_xpos[name, :2].copy() for name in ("finger", "target")}
            rows.append(row | {"observation": np.concatenate([*time_step.observation.values()], dtype=np.float32)})
            for _ in range(2):
                time_step = environment.step(np.nan_to_num(action))
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def test_episode_file_holds_the_collectors_columns_and_the_rendered_frames(cli, monkeypatch):
    import hdf5plugin  # noqa: F401

    monkeypatch.setitem(SHARD_SIZES, "fast", 250)
    command = ("reacher", "episodes", "--size-px", 40, "--episode-seed", 5, "--out", "data/run 1.h5", "--n-episodes")
    result = cli.run_json(*command, 3)
    assert result["path"] == str(Path("data/run 1.h5").resolve())
    assert "<img" in Path(result["report"]).read_text()
    with Child() as child:
        expected = child.call(collect_with_dm_control, 5, 3)
    with h5py.File(result["path"], swmr=True) as file:
        for name, values in expected.items():
            np.testing.assert_allclose(file[name][:], values, atol=1e-6, err_msg=name, strict=True)
        assert (file["ep_len"][:].tolist(), file["ep_offset"][:].tolist()) == ([201] * 3, [0, 201, 402])
        assert np.array_equal(201 * file["ep_idx"][:] + file["step_idx"][:], np.arange(603))
        images = render(file["qpos"][:], RenderConfig(size_px=40, target=None))[:]
        assert np.array_equal(file["pixels"][:], images.transpose(0, 2, 3, 1))
        assert file["pixels"].id.get_storage_size() < images.nbytes / 5
    assert np.array_equal(open_dataset(result["artifact"])[602]["img"], images[602])
    assert np.array_equal(read_episodes(Path(result["path"])).qpos, episodes.collect_episodes(3, 5).qpos)

    assert cli.run_json(*command, 3)["steps"]["computed"] == 0
    cli.run_json("store", "export", result["artifact"], "--out", "copy")
    with h5py.File("copy/reacher.h5") as file:
        assert np.array_equal(file["pixels"][-1], images[-1].transpose(1, 2, 0))
    assert cli.run_json(*command, 4)["steps"]["cached"] == 2  # The shards that were full.


def test_eval_frames_follow_the_scene_of_the_pairs_and_of_the_checkpoint(cli):
    scene = ("--size-px", 36, "--target", "-0.1,0.2", "--floor-color", "0.5,0.5,0.5", "--floor", "checker")
    pairs = cli.run_json("reacher", "ou", "--rho", 0.9, "--n-train", 256, *scene)["path"]
    Path(pairs, ".simyard.json").unlink()
    from_directory, rendered = (cli.run_json(*TRAIN, *flags) for flags in (("--data-dir", pairs), scene))
    assert from_directory["r2_hz"] == rendered["r2_hz"]
    evaluate = ("reacher", "evaluate", "--checkpoint", f"{rendered['path']}/checkpoint.pt")
    scores = cli.run_json(*evaluate, "--n-fit", 256, "--n-eval", 100)
    assert (scores["r2_hz"], scores["notes"]) == (pytest.approx(rendered["r2_hz"], abs=1e-6), [])
    rerun = [sys.executable, "-X", "importtime", "-m", "simyard", *evaluate, "--n-fit=256", "--n-eval=100"]
    imports = subprocess.run([*rerun, "--device=cpu"], capture_output=True, text=True, check=True).stderr.split()
    assert "prefect" in imports and "torch" not in imports

    other = cli.run_json("reacher", "eval", "--n-eval", 20, *scene[:2], *scene[4:], "--target", "none")["path"]
    assert "with --target -0.1,0.2" in cli.get_input_error(*TRAIN, "--data-dir", pairs, "--eval-dir", other)
    [note] = cli.run_json(*evaluate, "--n-fit", 20, "--eval-dir", other)["notes"]
    assert "trained with target -0.1,0.2, and is scored with none" in note


def test_users_encoder_and_loss_are_seeded_and_keyed_by_their_code(cli, monkeypatch):
    def train(directory, code, *flags):
        Path(directory).mkdir(exist_ok=True)
        Path(directory, "study.py").write_text(code)
        monkeypatch.delitem(sys.modules, "study", raising=False)
        code_flags = "--encoder", f"{directory}/study.py:build", "--loss", f"{directory}/study.py:contrast"
        return cli.run_json(*TRAIN, "--size-px", 32, "--latent-dims", 3, *code_flags, *flags)

    first = train("first", USER_CODE)
    result = json.loads(Path(first["path"], "result.json").read_text())
    assert result["run_name"] == "rho=0.90_lamb=1e-03_seed=0_encoder=build_loss=contrast_latent_dims=3"
    assert (result["encoder"], list(result["log"])) == ("build", ["epoch", "spread", "total", "z_std", "r2_hz"])
    assert train("moved", USER_CODE + "# A comment.\n")["artifact"] == first["artifact"]
    renamed = train("renamed", USER_CODE.replace("WIDTH", "HIDDEN_SIZE"))
    assert renamed["artifact"] != first["artifact"]
    assert renamed["r2_hz"] == first["r2_hz"]  # Dropout drew the same masks.
    edited = train("edited", USER_CODE.replace("- lamb *", "- 1000 * lamb *"))
    assert edited["r2_hz"] != first["r2_hz"]

    checkpoint = f"{edited['path']}/checkpoint.pt"
    assert Model.load(checkpoint, "edited/study.py:build").embed(np.zeros((4, 3, 32, 32), np.uint8)).shape == (4, 3)
    evaluate = ("reacher", "evaluate", "--checkpoint", checkpoint, "--n-fit", 256, "--n-eval", 100)
    assert "--encoder FILE.py:build" in cli.get_input_error(*evaluate)
    assert cli.run_json(*evaluate, "--encoder", "edited/study.py:build")["r2_hz"] == pytest.approx(edited["r2_hz"])
    error = cli.get_input_error(*evaluate, "--encoder", "edited/study.py:build", "--size-px", 48)
    assert "trained on frames of 32 px, and fails on 48 px" in error


def test_sweep_takes_a_users_encoder_and_trains_infonce_at_one_lambda(cli):
    Path("swept.py").write_text(USER_CODE)
    flags = "--encoder", "swept.py:build", "--loss", "infonce", "--latent-dims", 1, "--size-px", 32, "--epochs", 1
    result = cli.run_json("reacher", "sweep", "--preset", "smoke", *flags, "--deltas")
    [run] = json.loads(Path(result["path"], "summary_rho=0.90.json").read_text()).values()
    assert (run["loss"], run["r2_hz"]) == ("infonce", result["table"][0]["r2_hz"])


def test_dataset_opens_by_key_and_by_directory(cli, store_url, monkeypatch):
    monkeypatch.setitem(SHARD_SIZES, "fast", 20)
    result = cli.run_json("reacher", "ou", "--rho", 0.5, "--n-train", 45, "--store", store_url)
    poses, order = sample_ou_pairs(0.5, 45, 9999), np.random.default_rng(0).permutation(45)
    expected = {"z_t": poses[0], "z_tp1": poses[1], "img_t": render(poses[0])[:], "img_tp1": render(poses[1])[:]}
    for dataset in (open_dataset(result["artifact"][:10], store_url), open_dataset(result["path"])):
        assert (len(dataset), dataset.meta) == (45, result["meta"])
        assert np.array_equal(dataset[-1]["img_tp1"], expected["img_tp1"][-1])
        with pytest.raises(IndexError):
            dataset[45]
        content = pickle.dumps(dataset)
        assert len(content) < 50_000  # Workers receive no frames.
        batches = list(torch.utils.data.DataLoader(pickle.loads(content), 16, sampler=order))
        for name, values in expected.items():
            np.testing.assert_array_equal(torch.cat([batch[name] for batch in batches]), values[order], strict=True)

    shard_url = next(url for url in list_stored_files(store_url) if url.endswith("frames.npz"))
    with pytest.raises(InputError, match="is not a dataset"):
        open_dataset(shard_url.split("/")[-3], store_url)
    corrupt_file(shard_url, "altered")
    with pytest.raises(CorruptArtifactError):
        list(open_dataset(result["artifact"], store_url))


def test_dataset_and_checkpoint_of_release_0_3_open(cli):
    release = Path(__file__).parents[1] / "store/release-0.3/store"
    shutil.copytree(Path(__file__).parents[1] / "reacher/release-0.3", "old")
    [entry] = Path("old/artifacts/reacher.dataset").iterdir()
    dataset, poses = open_dataset(entry.name, "old"), sample_ou_pairs(0.9, 12, 9999)[1]
    images = np.array([sample["img_tp1"] for sample in dataset])
    assert np.abs(images.astype(int) - render(poses, RenderConfig(floor="checker"))[:]).mean() < 0.05

    [checkpoint] = release.glob("artifacts/reacher.encoder/*/*/checkpoint.pt")
    recorded = json.loads(checkpoint.with_name("result.json").read_text())
    scores = cli.run_json("reacher", "evaluate", "--checkpoint", checkpoint, "--n-fit", recorded["n"], "--n-eval", 16)
    assert scores["r2_hz"] == pytest.approx(recorded["r2_hz"], abs=0.01)
    assert "scored at 64 px on the plain floor" in scores["notes"][0]
