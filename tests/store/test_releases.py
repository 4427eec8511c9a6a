"""release-0.3 and release-0.4 were written by those versions. Never regenerate them: every later one must open them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

ARTIFACT_COUNTS = {"0.3": 7, "0.4": 8}
POLICY_STEP_NAMES = {"0.3": "policy", "0.4": "train_policy"}
ENCODER_OUTPUT_STEPS = {"0.3": "reacher.encoder", "0.4": "reacher.report_training"}


@pytest.fixture(params=ARTIFACT_COUNTS, autouse=True)
def release(request):
    """The version whose files were copied into the working directory."""
    shutil.copytree(Path(__file__).with_name(f"release-{request.param}"), Path.cwd(), dirs_exist_ok=True)
    return request.param


@pytest.fixture
def keys(cli):
    return {entry["step"]: entry["key"] for entry in cli.run_json("store", "ls")["artifacts"]}


def test_every_artifact_is_verified_and_exported_unchanged(cli, keys, release):
    verification = cli.run_json("store", "verify")
    assert (verification["checked"], verification["damaged"]) == (ARTIFACT_COUNTS[release], [])
    for step, key in keys.items():
        cli.run_json("store", "export", key, "--out", step)
        for path in Path("store/artifacts", step, key).glob("*/*"):
            assert Path(step, path.name).read_bytes() == path.read_bytes()


def test_models_load(cli, keys, release):
    from simyard.driving.policyfiles import load_policy as load_driving_policy
    from simyard.reacher.models import Model
    from simyard.reacher.render import render
    from simyard.transit.learning.policyfiles import load_policy as load_transit_policy

    for pipeline, load_policy in (("driving", load_driving_policy), ("transit", load_transit_policy)):
        cli.run_json("store", "export", keys[f"{pipeline}.{POLICY_STEP_NAMES[release]}"], "--out", pipeline)
        assert all(weights.isfinite().all() for weights in load_policy(f"{pipeline}/policy.pt").parameters())
    assert np.isfinite(Model.load("outputs/encoder/checkpoint.pt").embed(render([[0.3, -1.2]])[:])).all()


def test_output_directory_is_recognized_as_simyards(cli, keys, release):
    """Files that the export manifest does not cover would be refused or moved to `replaced-*/`."""
    cli.run_json("store", "export", keys[ENCODER_OUTPUT_STEPS[release]], "--out", "outputs/encoder")
    assert not list(Path("outputs/encoder").glob("replaced-*"))


def test_throughput_history_is_read_from_the_store_and_from_its_file(cli):
    from_store, from_file = (
        json.loads(cli("throughput", "export", *arguments).stdout)
        for arguments in ([], ["outputs/site/throughput_data.json"])
    )
    assert from_store == from_file
    assert any("gym/CartPole-v1" in entry["name"] for entry in from_store)


@pytest.mark.parametrize("release", ["0.4"], indirect=True)
def test_run_record_and_provenance_are_read(cli, release):
    [run] = cli.run_json("runs", "ls")["runs"]
    assert (run["flow"], run["status"]) == ("reacher-train", "completed")
    cli.run_json("runs", "show", run["id"], "--out", "run")
    assert Path("run/report.html").exists()
    assert "simyard reacher train" in json.dumps(cli.run_json("store", "lineage", "outputs/encoder/checkpoint.pt"))
