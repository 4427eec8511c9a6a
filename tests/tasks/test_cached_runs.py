"""A rerun that needs no Prefect server, and its later appearance in Prefect's history."""

import json
import logging
import os
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from prefect.settings import get_current_settings

from simyard.cli.prefect_server import get_cached_runs_directory
from simyard.config import FlowConfig
from simyard.errors import SimyardError
from simyard.store import Store
from simyard.store.runs import iterate_runs
from simyard.tasks import Outcome, pipeline, step
from simyard.tasks.core.cached_runs import import_cached_runs, run_from_cache
from tests.support import wait_until


class NumbersConfig(FlowConfig):
    count: int = 2
    ending: str = "success"


@step
def write_number(work, number):
    (work.folder / "number.txt").write_text(str(number))


@pipeline(label="numbers")
def numbers(config: NumbersConfig):
    logging.getLogger("simyard.numbers").warning("starting")
    artifacts = write_number.map(range(config.count)).result()
    if config.ending == "exception":
        raise ValueError("failed")
    failure = SimyardError("failed") if config.ending == "failure" else None
    return Outcome(artifacts[0], {"text": artifacts[0]["number.txt"].read().decode()}, failure)


def describe_run(api_url, run_id):
    """Return what the UI shows of a flow run, apart from ids and times."""
    auth = tuple(get_current_settings().api.auth_string.get_secret_value().split(":"))
    with httpx.Client(base_url=api_url, auth=auth, trust_env=False) as client:
        run, selection = client.get(f"/flow_runs/{run_id}").json(), {"flow_runs": {"id": {"any_": [run_id]}}}
        tasks, artifacts = (
            client.post(f"/{kind}/filter", json=selection).json() for kind in ("task_runs", "artifacts")
        )
    name_by_id = {task["id"]: task["name"] for task in tasks}
    return {
        "run": (run["flow_id"], run["name"], run["state_name"], run["parameters"], run["total_run_time"] > 0),
        "tasks": {
            (task["name"], task["state_name"], task["start_time"] is not None): {
                name_by_id.get(source["id"]) for sources in task["task_inputs"].values() for source in sources
            }
            for task in tasks
        },
        "artifacts": [(artifact["key"], artifact["type"], artifact["data"]) for artifact in artifacts],
    }


def test_rerun_starts_no_server_and_is_shown_like_one_that_had_a_server(prefect_server, cli, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    command = ["reacher", "eval", "--preset", "smoke"]
    cli.run_json(*command)
    expected = cli.run_json(*command)
    environment = {name: value for name, value in os.environ.items() if name != "PREFECT_API_URL"}
    rerun = subprocess.run(
        [sys.executable, "-m", "simyard", *command, "--json"], env=environment, capture_output=True, text=True
    )
    assert json.loads(rerun.stdout) == expected
    assert "embedded" not in rerun.stderr
    assert "reacher.render_shard" in rerun.stderr
    without_server, with_server, _ = iterate_runs(Store(os.environ["SIMYARD_STORE"]).backend)
    fields = {"flow", "status", "settings", "result", "artifact", "used_keys"}
    assert without_server.model_dump(include=fields) == with_server.model_dump(include=fields)

    queued_file = get_cached_runs_directory() / f"{without_server.id}.json"
    content = queued_file.read_bytes()
    for _ in range(2):  # As if the first import had been killed before it deleted the file.
        queued_file.write_bytes(content)
        import_cached_runs(get_cached_runs_directory())
        assert not queued_file.exists()
    description = describe_run(prefect_server, without_server.id)
    wait_until(lambda: len(describe_run(prefect_server, with_server.id)["tasks"]) >= len(description["tasks"]))
    wait_until(lambda: {state for _, state, _ in describe_run(prefect_server, with_server.id)["tasks"]} == {"Cached"})
    assert description == describe_run(prefect_server, with_server.id)


@pytest.mark.parametrize("settings", [{"count": 3}, {"ending": "exception"}, {"ending": "failure"}])
def test_run_that_needs_a_server_leaves_no_record_or_message(prefect_server, caplog, settings):
    numbers(NumbersConfig())
    caplog.clear()
    assert run_from_cache(numbers, NumbersConfig(**settings), Path("queue")) is None
    assert not Path("queue").exists()
    assert len(list(Path("store/runs").iterdir())) == 1
    assert "starting" not in caplog.messages
    assert run_from_cache(numbers, NumbersConfig(), Path("queue"))["steps"] == {"computed": 0, "cached": 2}
    assert caplog.messages.count("starting") == 1


def test_corrupt_artifact_is_reported_and_left_to_the_server(prefect_server, caplog):
    key = numbers(NumbersConfig())["artifact"]
    [path] = Path("store/artifacts").glob(f"*/{key}/**/number.txt")
    path.chmod(0o600)
    path.write_text("7")
    assert run_from_cache(numbers, NumbersConfig(), Path("queue")) is None
    assert "number.txt" in caplog.text
    assert numbers(NumbersConfig())["text"] == "0"
