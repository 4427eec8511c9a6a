"""Dry runs, reasons, lineage and run history, on a user's pipeline."""

import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from simyard.cli import run_pipeline
from simyard.store import Recipe, Store
from simyard.store.reasons import StepHistory
from tests.support import corrupt_file, list_stored_files

pytestmark = pytest.mark.usefixtures("prefect_server")

SCRIPT = """
from pathlib import Path

from prefect import task
from pydantic import SecretStr

from simyard.config import FlowConfig
from simyard.runtime.reports import Note, Report
from simyard.tasks import Destination, Outcome, export, pipeline, step


class Settings(FlowConfig):
    terms: tuple[int, ...] = (1, 2)
    offset: int = 0
    branches: bool = False
    login: SecretStr = SecretStr("")


def compute_power(n):
    return n**2


@step(label="power of {n}")
def power(work, n, scale_file):
    (work.folder / "value.json").write_text(str(compute_power(n) * int(scale_file.read_text())))


@step
def total(work, parts, offset):
    Report(title="Sum", blocks=[Note(text="all done")]).save(work.folder)
    return {"total": offset + sum(part.load() for part in parts)}


@task
def touch():
    Path("touched").touch()


@pipeline()
def sums(config: Settings):
    if config.offset < 0:
        raise ValueError("negative offset")
    parts = power.map(config.terms, Path("scale.txt")).result()
    summary = total([part["value.json"] for part in parts], config.offset)
    export(summary, Destination(Path("out"), ["report.html"]))
    if config.branches and summary.result["total"]:
        touch()
    return Outcome(summary, {"total": summary.result["total"]})


@step
def count(work, parts):
    return len(parts)


@pipeline()
def chained(config: Settings):
    return Outcome(count.submit([count.submit(power.map(config.terms, Path("scale.txt")))]))


@pipeline()
def outer(config: Settings):
    sums(config, return_state=True)
    return Outcome(total([], 7))
"""


@pytest.fixture
def run_script(capfd, monkeypatch):
    Path("lab.py").write_text(SCRIPT)
    Path("scale.txt").write_text("1")

    def run(*arguments, flow="sums", exit_status=0, as_json=True):
        arguments = [*map(str, arguments), *["--json"] * as_json]
        monkeypatch.setattr(sys, "argv", ["lab.py", *arguments])
        pipeline = runpy.run_path(str(Path("lab.py").resolve()))[flow]
        capfd.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            run_pipeline(pipeline, arguments)
        stdout, run.stderr = capfd.readouterr()
        assert exit_info.value.code == exit_status, run.stderr
        return json.loads(stdout) if as_json else stdout

    return run


def list_statuses(result):
    return [(task["label"], task["status"]) for task in result["plan"]]


def read_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in Path(directory).rglob("*")}


def test_dry_run_of_empty_store_writes_nothing(run_script):
    before = read_tree(".")
    result = run_script("--dry-run", "--branches")
    assert list_statuses(result) == [("power of 1", "pending"), ("power of 2", "pending"), ("total", "blocked")]
    assert [task["status"] for task in result["exports"]] == ["blocked"]
    line_number = SCRIPT.splitlines().index('    if config.branches and summary.result["total"]:') + 1
    assert f"needs the result of total at lab.py:{line_number}" in result["unplanned"][0]
    assert "0 cached, 2 pending, 1 blocked" in run_script("--dry-run", as_json=False)
    assert read_tree(".") == before


def test_dry_run_gives_the_reason_that_the_run_logs(run_script, store_url, cli):
    run_script("--store", store_url)
    result = run_script("--store", store_url, "--dry-run")
    assert ({task["status"] for task in result["plan"] + result["exports"]}, result["unplanned"]) == ({"cached"}, [])

    files = list_stored_files(store_url)
    task = run_script("--store", store_url, "--dry-run", "--offset", 5)["plan"][-1]
    assert list_stored_files(store_url) == files
    assert task["reason"].startswith("setting offset: 0 -> 5 (nearest: ")
    assert task["estimate_s"] is not None
    assert run_script("--store", store_url, "--offset", 5)["artifact"] == task["key"]
    assert f"computing total: {task['reason']}" in run_script.stderr


def test_cached_direct_call_logs_no_reason(run_script):
    run_script()
    assert run_script()["steps"] == {"computed": 0, "cached": 3}
    assert "computing" not in run_script.stderr


def test_concurrent_publication_or_deletion_is_not_reported_as_corruption():
    store, recipe = Store("store"), Recipe.of("lab.total", {}, source="1")
    artifact = store.create(recipe, lambda _: 1)
    history = StepHistory(store, recipe.step)
    assert history.explain_miss(recipe, "total", {})[0] == "another run stored it after the look-up"
    store.delete_artifact(artifact)
    assert history.explain_miss(recipe, "total", {})[0] == "its artifact was deleted during this run"


def test_reason_names_the_input_function_or_corruption(run_script):
    run_script()
    assert run_script("--dry-run", "--force")["plan"][0]["reason"] == "force is set"
    Path("scale.txt").write_text("2")
    assert run_script("--dry-run")["plan"][0]["reason"].startswith("input scale_file changed (")
    Path("scale.txt").write_text("1")
    Path("lab.py").write_text(SCRIPT.replace("n**2", "n**3"))
    assert run_script("--dry-run")["plan"][1]["reason"].startswith("code lab.py:compute_power changed (")
    Path("lab.py").write_text(SCRIPT)
    corrupt_file(next(url for url in list_stored_files("store") if url.endswith("value.json")), "deleted")
    before = read_tree("store")
    assert "its stored artifact is corrupt" in [task["reason"] for task in run_script("--dry-run")["plan"]]
    assert read_tree("store") == before


def test_dry_run_plans_inner_pipelines_and_runs_no_prefect_task(run_script):
    result = run_script("--dry-run", flow="outer")
    assert [status for _, status in list_statuses(result)] == ["pending", "pending", "blocked", "blocked"]
    run_script(flow="outer")
    assert {task["status"] for task in run_script("--dry-run", flow="outer")["plan"]} == {"cached"}
    assert "Prefect task or flow touch" in run_script("--dry-run", "--branches")["unplanned"][0]
    assert not Path("touched").exists()


def test_dry_run_follows_futures_to_the_end(run_script):
    result = run_script("--dry-run", flow="chained")
    assert [status for _, status in list_statuses(result)] == ["pending", "pending", "blocked", "blocked"]
    assert result["unplanned"] == []


def test_lineage_diff_and_ls(run_script, cli, store_url):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "lab.py"], ["commit", "-m", "Add the script"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    first = run_script("--store", store_url, "--login", "hunter2")["artifact"]
    second = run_script("--store", store_url, "--offset", 5)["artifact"]

    root, *inputs = cli.run_json("store", "lineage", "out/report.html", "--store", store_url)["artifacts"]
    assert (root["key"], root["git_commit"], root["inputs"]) == (second, commit, [row["key"] for row in inputs])
    assert [row["label"] for row in inputs] == ["power of 1", "power of 2"]
    assert inputs[0]["input_files"] == [str(Path("scale.txt").absolute())]
    assert inputs[0]["command"] == f"lab.py --store {store_url} --login REDACTED --json"
    assert inputs[0]["flow_run"] != root["flow_run"]
    assert "power of 2" in cli("store", "lineage", first[:8], "--store", store_url).stdout
    assert "was not exported" in cli.get_input_error("store", "lineage", "lab.py", "--store", store_url)
    Path("out/report.html").write_text("edited")
    assert cli.run_json("store", "lineage", "out", "--store", store_url)["changed_files"] == ["report.html"]

    differences = cli.run_json("store", "diff", first, second, "--store", store_url)["differences"]
    assert [tuple(row.values()) for row in differences] == [("setting", "offset", 0, 5), ("result", "total", 5, 10)]
    rows = cli.run_json("store", "ls", "--step", "lab.total", "--store", store_url)["artifacts"]
    assert [(row["settings"], row["result"]) for row in rows] == [
        ({"offset": 5}, {"total": 10}),
        ({"offset": 0}, {"total": 5}),
    ]


def test_runs_are_listed_shown_and_compared(run_script, cli):
    run_script("--login", "hunter2")
    run_script("--offset", 5)
    run_script("--offset=-1", exit_status=1)
    failed, second, first = cli.run_json("runs", "ls")["runs"]
    assert (failed["status"], failed["error"]) == ("failed", "negative offset")
    assert (second["flow"], second["settings"]["offset"], second["result"]["total"]) == ("sums", 5, 10)
    assert not any(content and b"hunter2" in content for content in read_tree("store").values())
    assert "offset=5" in cli("runs", "ls").stdout
    assert "total: 5" in cli("runs", "show", first["id"], "--out", "page").stdout
    assert "all done" in Path("page/report.html").read_text()
    differences = cli.run_json("runs", "compare", first["id"], second["id"])["differences"]
    assert (differences["settings.offset"], differences["result.total"]) == ([0, 5], [5, 10])
    assert "settings.terms" not in differences
    assert "no run has" in cli.get_input_error("runs", "show", "zzz")


def test_gc_selects_by_last_use_and_superseded_code(run_script, cli):
    first, second = run_script()["artifact"], run_script("--offset", 5)["artifact"]
    run_script()
    size_bytes = cli.run_json("store", "du")["size_bytes"]
    assert [row["key"] for row in cli.run_json("store", "gc", "--max-size", size_bytes - 1)["garbage"]] == [second]
    assert cli.run_json("store", "gc", "--superseded")["garbage"] == []
    Path("lab.py").write_text(SCRIPT.replace("all done", "finished"))
    run_script()
    assert {row["key"] for row in cli.run_json("store", "gc", "--superseded", "--yes")["garbage"]} == {first, second}
    assert run_script()["steps"] == {"computed": 0, "cached": 3}


@pytest.mark.parametrize("release", ["release-0.2", "release-0.3/store"])
def test_stores_without_provenance_work(cli, release):
    shutil.copytree(Path(__file__).parents[1] / "store" / release, "store")
    rows = cli.run_json("store", "ls")["artifacts"]
    for row in rows:
        assert cli.run_json("store", "lineage", row["key"])["artifacts"][0]["step"] == row["step"]
        assert row["step"] in cli("store", "lineage", row["key"]).stdout
    assert cli.run_json("store", "diff", rows[0]["key"], rows[1]["key"])["differences"]
    assert sum(row["artifact_count"] for row in cli.run_json("store", "du")["steps"]) == len(rows)
    assert cli.run_json("runs", "ls") == {"runs": []}
    garbage_steps = {row["step"] for row in cli.run_json("store", "gc", "--max-size", 0)["garbage"]}
    assert "reacher.eval_poses" in garbage_steps
    assert garbage_steps.isdisjoint({"reacher.encoder", "transit.policy"})
