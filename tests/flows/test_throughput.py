import json
from pathlib import Path

import pytest
from prefect import get_client
from prefect.client.schemas.sorting import FlowRunSort

from simyard.store import Store, maintenance
from simyard.throughput.history import artifacts
from simyard.throughput.records import Rate
from tests.throughput.histories import create_run
from tests.throughput.repositories import Repository, create_timed_files

pytestmark = pytest.mark.usefixtures("prefect_server")

SLEEPING_TASK = "tests.throughput.fake_workloads:SleepingWorkload"
RAISING_TASK = "tests.throughput.fake_workloads:RaisingWorkload"
RUN = ("throughput", "run", "--num_envs", 4, "--num-steps", 3, "--warmup-steps", 1, "--samples", 3, "--sample-s", 0)


def get_latest_state():
    with get_client(sync_client=True) as client:
        return client.read_flow_runs(sort=FlowRunSort.START_TIME_DESC, limit=1)[0].state.name


def test_run_prints_mjlab_columns_and_is_never_cached(cli, store_url):
    flags = (
        *RUN,
        "--tasks",
        f"['dm_control/reacher-hard','{SLEEPING_TASK}']",
        "--output-dir",
        "site",
        "--store",
        store_url,
    )
    header, reacher, *_ = cli(*flags).stdout.splitlines()
    assert header.split()[:7] == ["Task", "Dec", "Physics", "SPS", "Env", "SPS", "Overhead"]
    assert reacher.split()[:2] == ["dm_control/reacher-hard", "1"]

    second = cli.run_json(*flags, "--commit", "abc1234")
    assert (second["steps"]["cached"], second["run"]) == (0, 1)
    assert [result["num_envs"] for result in second["results"]] == [1, 4]
    assert [entry["commit"] for entry in json.loads(Path("site/throughput_data.json").read_text())][1:] == ["abc1234"]
    assert cli.run_json("throughput", "check", "--store", store_url)["runs"] == 2


def test_failed_workload_fails_flow_and_keeps_other_results(cli):
    completed = cli(*RUN, "--tasks", RAISING_TASK, SLEEPING_TASK, "--output-dir", ".", "--json")
    result = json.loads(completed.stdout)
    assert (completed.exit_status, get_latest_state()) == (1, "Failed")
    assert [item["task"] for item in result["results"]] == [SLEEPING_TASK]
    assert "no such robot" in result["error"]
    assert cli.run_json("throughput", "check", "throughput_data.json")["curves"] == 1
    page = maintenance.find_artifact_by_prefix(Store("store"), result["artifact"])["report.html"].read().decode()
    assert "&lt;b&gt;no such robot" in page
    assert "Too few runs" in page
    assert "Regressions in" not in page


def test_flow_fails_only_on_run_that_confirms_regression(cli):
    cli.run_json(*RUN, "--tasks", SLEEPING_TASK)
    [measured_run] = artifacts.read_history(Store("store"))

    def create_earlier_run(night, factor):
        result = measured_run.results[0].model_copy(
            update={"rate": Rate(median=factor * measured_run.results[0].rate.median)}
        )
        created_at = measured_run.created_at.replace(year=2000 + night, day=1)
        return measured_run.model_copy(update={"id": str(night), "created_at": created_at, "results": [result]})

    artifacts.import_runs(
        Store("store"), [create_earlier_run(night, 1000 if night < 8 else 1) for night in range(9)], ""
    )
    completed = cli(*RUN, "--tasks", SLEEPING_TASK)
    assert (completed.exit_status, get_latest_state()) == (3, "Failed")
    assert "since run 8" in completed.stderr
    assert [drop["new"] for drop in cli.run_json(*RUN, "--tasks", SLEEPING_TASK)["regressions"]] == [False]
    assert cli("throughput", "check").exit_status == 3


def test_branch_run_shows_its_change_and_confirmed_drop_is_bisected(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    repository, flags = Repository(), (*RUN, "--tasks", "bench.py:Timed")
    monkeypatch.syspath_prepend(tmp_path / "src")
    commits = [repository.commit_files(create_timed_files(cost)) for cost in (1, 1.0, 2, 2.0)]
    result = cli.run_json(*flags, "--no-record", "--output-dir", "site")
    assert (result["run"], artifacts.read_history(Store("store")), list(Path("site").iterdir())) == (None, [], [])

    fields = {name: result["results"][0][name] for name in ("task", "num_envs", "num_steps", "machine")}
    history = [(1000, commits[0])] * 6 + [(500, commits[3])] * 2
    runs = [
        create_run(night - 1000, rate, commit=commit[:7], actions="random", **fields)
        for night, (rate, commit) in enumerate(history)
    ]
    artifacts.import_runs(Store("store"), runs, "")
    repository.run_git("switch", "-qc", "feature")
    header, row, *_ = cli(*flags).stdout.splitlines()
    assert header.split()[:4] == ["Task", "Rate", "±", "Change"]
    assert row.split()[1:5] == ["500", "<b>moves|*x*/s", "0.0%", "-50.0%"]

    completed = cli(*flags, "--branch", "main", "--bisect", "--json")
    [drop] = json.loads(completed.stdout)["regressions"]
    assert (completed.exit_status, drop["first_bad_commit"]) == (3, commits[2])
    assert f"commit {commits[2][:7]}" in completed.stderr


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--tasks", "reacher"], "is not a workload"),
        (["--tasks", "absent.py:Walk"], "absent.py does not exist"),
        (["--tasks", "Mjlab-Lift-Cube-Yam", "--mjlab-python", "absent"], "absent does not exist"),
        (["--tasks", SLEEPING_TASK, "--output-dir", "."], "not JSON"),
    ],
)
def test_invalid_input_is_rejected_before_any_measurement(cli, flags, cause):
    Path("throughput_data.json").write_text("[{")
    assert cause in cli.get_input_error(*RUN, *flags)
    assert artifacts.read_history(Store("store")) == []


@pytest.mark.parametrize(
    ("task", "suggestion"), [("dm_control/reacher-soft", "reacher-hard"), ("gym/CartPol-v1", "CartPole")]
)
def test_mistyped_task_is_refused_before_any_measurement(cli, task, suggestion):
    assert suggestion in cli.get_input_error(*RUN, "--tasks", SLEEPING_TASK, task)
    assert artifacts.read_history(Store("store")) == []
