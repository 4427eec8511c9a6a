"""release-0.2 was written by simyard 0.2.0. Never write it again: every later release must open it as it is."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from simyard.store import Store, maintenance


@pytest.fixture
def released_store():
    store = Store(shutil.copytree(Path(__file__).with_name("release-0.2"), "store"))
    return store, {entry.step: entry.artifact for entry in maintenance.list_entries(store)}


def test_every_artifact_is_listed_verified_and_exported(released_store, cli):
    assert cli.run_json("store", "verify") == {"checked": 6, "damaged": []}
    for row in cli.run_json("store", "ls")["artifacts"]:
        files = cli.run_json("store", "export", row["key"], "--out", row["step"])["files"]
        assert all(Path(row["step"], name).stat().st_size for name in files)
    assert all(released_store[0].find(artifact.manifest.recipe) == artifact for artifact in released_store[1].values())


def test_throughput_history_is_read(released_store):
    from simyard.throughput.history.artifacts import read_history

    [run] = read_history(released_store[0])
    assert [result.task for result in run.results] == ["dm_control/reacher-hard", "gym/CartPole-v1"]
    assert run.results[0].physics.median > run.results[0].rate.median


def test_stored_frames_match_their_poses(released_store):
    from simyard.reacher.datasets.references import load_frames
    from simyard.reacher.render import render

    [poses] = released_store[1]["reacher.eval_poses"].files()
    assert (
        np.abs(load_frames(released_store[1]["reacher.frames"])[:] - render(poses.load())[:].astype(int)).mean() < 0.1
    )


def test_trained_models_and_designs_load(released_store):

    from simyard.reacher.datasets.references import load_frames
    from simyard.reacher.models import Model
    from simyard.transit.learning.policyfiles import parse_policy

    artifacts = released_store[1]
    encoder = Model.parse(artifacts["reacher.encoder"]["checkpoint.pt"].read())
    assert np.isfinite(encoder.embed(load_frames(artifacts["reacher.frames"]))).all()
    assert all(
        weights.isfinite().all()
        for weights in parse_policy(artifacts["transit.policy"]["policy.pt"].read()).parameters()
    )
    assert len(artifacts["transit.network"]["design.json"].load()["routes"]) == 4
