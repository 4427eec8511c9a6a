import json
import os
import time
from pathlib import Path

import pytest

from simyard.store import Recipe, Store
from simyard.store.provenance import format_command
from tests.support import corrupt_file, list_stored_files


def create_artifact(store_url, step, *, keep=False):
    def compute(work):
        (work.folder / "x.txt").write_text(f"made by {step}")

    return Store(store_url).cached(Recipe.of(step, {"n": 1}, source=""), compute, keep=keep)[0]


def test_ls_show_and_export(store_url, cli):
    frames, _ = create_artifact(store_url, "frames"), create_artifact(store_url, "model")
    [row] = cli.run_json("store", "ls", "--store", store_url, "--step", "fra")["artifacts"]
    assert (row["key"], row["size_bytes"]) == (frames.key, 14)
    assert frames.key[:12] in cli("store", "ls", "--store", store_url).stdout
    assert cli.run_json("store", "show", frames.key[:8], "--store", store_url)["recipe"]["settings"] == {"n": 1}
    cli.run_json("store", "export", frames.key, "--out", "my copy", "--store", store_url)
    assert Path("my copy/x.txt").read_text() == "made by frames"
    assert "no artifact" in cli.get_input_error("store", "show", "xyz", "--store", store_url)


@pytest.mark.parametrize("name", ["x.txt", "manifest.json"])
def test_verify_detects_corruption(store_url, cli, name):
    corrupt_artifact, _ = create_artifact(store_url, "bad"), create_artifact(store_url, "good")
    assert cli.run_json("store", "verify", "--store", store_url) == {"checked": 2, "damaged": []}
    corrupt_file(
        next(url for url in list_stored_files(store_url) if "/bad/" in url and url.endswith(name)), "truncated"
    )
    completed = cli("store", "verify", "--store", store_url, "--json")
    assert completed.exit_status == 1
    assert [item["key"] for item in json.loads(completed.stdout)["damaged"]] == [corrupt_artifact.key]


def test_gc_previews_and_keeps_models_unless_named(store_url, cli):
    frames, model = create_artifact(store_url, "frames"), create_artifact(store_url, "model", keep=True)
    gc_arguments = ("store", "gc", "--store", store_url, "--older-than-days", 0)
    assert [item["key"] for item in cli.run_json(*gc_arguments)["garbage"]] == [frames.key]
    assert len(list_stored_files(store_url)) == 4
    cli.run_json(*gc_arguments, "--yes")
    assert all("/model/" in url for url in list_stored_files(store_url))
    cli.run_json("store", "gc", model.key[:8], "--store", store_url, "--yes")
    assert list_stored_files(store_url) == []


def test_gc_deletes_only_old_orphaned_files(tmp_path, cli):
    root = tmp_path / "store"
    artifact = create_artifact(root, "frames")
    in_progress_file = root / "artifacts/frames" / ("a" * 32) / ("b" * 12) / "x"
    orphaned_file = root / artifact.entry_directory / ("c" * 12) / "x"
    user_files = [root / "notes.txt", root / artifact.entry_directory / "notes.txt", root / "artifacts/mine/x"]
    for path in (in_progress_file, orphaned_file, *user_files):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("x")
    for path in set(root.rglob("*")) - {in_progress_file}:
        os.utime(path, (0, time.time() - 30 * 86400))
    before = set(list_stored_files(str(root)))
    cli.run_json("store", "gc", "--yes")
    assert before - set(list_stored_files(str(root))) == {f"file://{orphaned_file}"}


def test_mistyped_store_is_not_created(cli):
    assert "no store at" in cli.get_input_error("store", "ls", "--store", "typo")
    assert not Path("typo").exists()


def test_gc_criteria_combine_and_spare_models(store_url, cli):
    frames, poses = create_artifact(store_url, "lab.frames"), create_artifact(store_url, "other.poses")
    create_artifact(store_url, "lab.model", keep=True)

    def preview(*arguments):
        return {row["key"] for row in cli.run_json("store", "gc", "--store", store_url, *arguments)["garbage"]}

    assert preview("--step", "lab") == preview("--step", "lab", "--unused-days", 0) == {frames.key}
    assert preview("--step", "lab", "--older-than-days", 1) == preview("--unused-days", 1) == set()
    assert preview("--max-size", "1GB") == set()
    assert preview("--max-size", 0) == {frames.key, poses.key}
    assert len(list_stored_files(store_url)) == 6


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--api-key", "abc", "--n", "1"], "--api-key REDACTED --n 1"),
        (["--hf_token=abc", "--max-tokens", "5"], "--hf_token=REDACTED --max-tokens 5"),
        (["https://me:abc@host/x?signature=abc"], "'https://host/x?REDACTED'"),
        (['{"password": "abc"}'], "'{\"password\": REDACTED'"),
    ],
)
def test_command_is_redacted(arguments, expected):
    assert format_command(arguments) == expected
