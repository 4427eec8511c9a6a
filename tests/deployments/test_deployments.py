import json
import os
import re
import subprocess
import sys
from importlib import resources
from pathlib import Path
from typing import get_args

import pytest
from prefect import get_client
from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, temporary_settings
from pydantic import ValidationError

from simyard.catalog import DeploymentConfig, NightlyConfig, ScheduleName, list_all_flows
from simyard.cli.commands.serve import _prepare_served_deployments
from simyard.cli.prefect_server import is_reachable, start_server, use_server
from simyard.deployments import build_deployments, load_definitions
from simyard.flows.nightly import nightly
from simyard.runtime.credentials import find_auth_string
from simyard.tasks.core.messages import format_form_error
from simyard.tasks.core.prefect_internals import get_parameter_schemas
from tests.servers import find_free_ports, run_process
from tests.support import list_stored_files, wait_until


def build_scheduled_deployments(**settings):
    return {item.name: item for item in build_deployments(DeploymentConfig(**settings)) if item.schedules}


def get_active_names(deployments):
    return {name for name, item in deployments.items() if item.schedules[0].active}


def test_every_flow_is_defined_once_and_those_with_a_device_go_to_the_gpu_pool():
    pools = [
        (item["entrypoint"], item["work_pool"]["name"]) for item in load_definitions() if item["name"] == "default"
    ]
    on_gpu = [entry for entry in list_all_flows() if {"device", "size", "pipelines"} & set(entry.model.model_fields)]
    assert sorted(pools) == sorted(
        (entry.entrypoint, "gpu" if entry in on_gpu else "cpu") for entry in list_all_flows()
    )


def test_schedules_are_paused_by_default_and_cannot_overlap():
    deployments = build_scheduled_deployments()
    assert {*deployments, "all"} == set(get_args(ScheduleName))
    assert get_active_names(deployments) == set()
    assert {(item.concurrency_limit, item.concurrency_options.collision_strategy) for item in deployments.values()} == {
        (1, "CANCEL_NEW")
    }


def test_every_preset_has_its_own_purpose_and_forms_use_field_names():
    deployments = {item.full_name: item for item in build_deployments(DeploymentConfig())}
    for entry in list_all_flows():
        flow_name = entry.load_flow().name
        purposes = {
            deployments[f"{flow_name}/{name}"].description.split("\n")[0] for name in ("default", *entry.presets)
        }
        assert len(purposes) == len(entry.presets) + 1
        assert not any(purpose.startswith("The preset") for purpose in purposes)
        assert not re.search(r"--[a-z]", json.dumps(entry.model.model_json_schema()["properties"]))

    def list_required_titles(name):
        [schema] = get_parameter_schemas(deployments[name]).values()
        return [schema["properties"][field]["title"] for field in schema.get("required", ())]

    assert list_required_titles("driving-evaluate/default") == ["policy (required unless driver is set)"]
    assert list_required_titles("transit-design/mandl") == ["city (required)"]
    assert len(list_required_titles("garment-score/default")) == 3
    assert list_required_titles("garment-score/smoke") == []
    for entry in list_all_flows():
        name = f"{entry.load_flow().name}/default"
        is_incomplete = bool(format_form_error(entry.model, deployments[name].parameters["config"]))
        assert bool(list_required_titles(name)) == is_incomplete, name


def test_nightly_throughput_bisects():
    assert build_scheduled_deployments()["nightly-throughput"].parameters["config"]["bisect"] is True


def test_schedule_without_its_path_is_paused_with_a_reason():
    deployments = build_scheduled_deployments(schedules=["all"])
    assert get_active_names(deployments) == set(deployments) - {"nightly-index"}
    assert "--gcd-root" in deployments["nightly-index"].description

    deployments = build_scheduled_deployments(schedules=["nightly-index"], gcd_root="tree")
    assert not get_active_names(deployments)
    assert "there was no directory" in deployments["nightly-index"].description

    Path("tree").mkdir()
    deployments = build_scheduled_deployments(
        schedules=["nightly-index"], gcd_root="tree", pipelines={"garment index": {"gcd_root": "other"}}
    )
    assert get_active_names(deployments) == {"nightly-index"}
    assert deployments["nightly-index"].parameters["config"]["gcd_root"] == str(Path.cwd() / "tree")
    assert deployments["nightly-pipelines"].parameters["config"]["pipelines"] == {
        "garment index": {"gcd_root": str(Path.cwd() / "other")}
    }


@pytest.mark.parametrize(
    ("pipelines", "cause"),
    [
        ({"reacher walk": {}}, "has no flow 'reacher walk'"),
        ({"reacher ou": {"rho": 2}}, "bad settings for reacher ou: rho: Input should be less"),
        ({"reacher ou": {"preset": "huge"}}, "has no preset huge"),
    ],
)
def test_invalid_nightly_settings_are_refused_at_deployment(pipelines, cause):
    with pytest.raises(ValidationError, match=cause):
        DeploymentConfig(pipelines=pipelines)


@pytest.mark.usefixtures("prefect_server")
def test_nightly_continues_after_a_failed_pipeline_and_then_fails():
    pipelines = {"garment index": {"gcd_root": "absent"}, "reacher eval": {"n_eval": 50, "spot_check_frames": 0}}
    state = nightly(NightlyConfig(pipelines=pipelines), return_state=True)
    assert state.is_failed()
    assert "garment index: " in state.message
    page = Path("simyard-nightly/report.html").read_text()
    assert "absent" in page
    assert "<img" in page


def build_prefect_command(*arguments):
    return [sys.executable, "-m", "prefect", "--no-prompt", *arguments]


def run_worker(pool):
    command = build_prefect_command("worker", "start", "--pool", pool, "--type", "process", "--install-policy", "never")
    return run_process(command, "worker.log", cwd="/", env=os.environ | {"PREFECT_WORKER_QUERY_SECONDS": "1"})


def run_deployment(api, name, **settings):
    deployment = api.read_deployment_by_name(name)
    config = deployment.parameters["config"] | settings
    run = api.create_flow_run_from_deployment(deployment.id, parameters={"config": config})
    wait_until(lambda: api.read_flow_run(run.id).state.is_final(), 240)
    assert api.read_flow_run(run.id).state.is_completed(), Path("worker.log").read_text()


@pytest.mark.long
def test_documented_team_deployment_runs_flows(cli, postgres_url, s3_url, tmp_path, monkeypatch):
    guide = (Path(__file__).parents[2] / "docs" / "deployment.md").read_text()
    [port], exported = find_free_ports(1), " ".join(re.findall(r"^export (.*)", guide, re.MULTILINE))
    url = f"http://127.0.0.1:{port}/api"
    local_settings = {
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": postgres_url,
        "PREFECT_API_URL": url,
        "SIMYARD_STORE": s3_url,
    }
    settings = dict(pair.split("=") for pair in exported.split())
    assert local_settings.keys() <= settings.keys()
    for name, value in (settings | local_settings | {"PREFECT_HOME": str(tmp_path / "prefect")}).items():
        monkeypatch.setenv(name, value)
    with (
        run_process(build_prefect_command("server", "start", "--host", "127.0.0.1", "--port", port), "server.log"),
        temporary_settings({PREFECT_API_URL: url, PREFECT_API_AUTH_STRING: settings["PREFECT_API_AUTH_STRING"]}),
    ):
        wait_until(lambda: is_reachable(url), 120)
        cli.run_json("deploy", "--schedules", "weekly-verify")
        with get_client(sync_client=True) as api, run_worker("cpu"), run_worker("gpu"):
            run_deployment(api, "reacher-eval/smoke")
            run_deployment(api, "reacher-train/smoke")
            run_deployment(api, "store-verify/weekly-verify")
            run_deployment(api, "reacher-eval/smoke")
            wait_until(lambda: "Cached" in {task.state.name for task in api.read_task_runs()})
    assert any("reacher.train_encoder" in file for file in list_stored_files(s3_url))
    assert not (tmp_path / "prefect" / "prefect.db").exists()


@pytest.mark.long
def test_work_pools_run_deployments_from_both_deploy_commands(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "prefect"))
    monkeypatch.setenv("PWD", str(tmp_path))
    with (
        start_server("127.0.0.1", 0, embedded=False) as (url, wait_until_ready),
        use_server(url),
        get_client(sync_client=True) as api,
    ):
        wait_until_ready()
        monkeypatch.setenv("PREFECT_API_URL", url)
        monkeypatch.setenv("PREFECT_API_AUTH_STRING", find_auth_string(url))
        assert cli.run_json("deploy", "--schedules", "weekly-verify")["deployments"] == len(api.read_deployments())
        assert api.read_deployment_by_name("store-verify/weekly-verify").schedules[0].active
        with run_worker("cpu"):
            run_deployment(api, "reacher-ou/smoke")
            assert Path("results/smoke/reacher_ou/ou/rho=0.90/img_t.npy").exists()

            deployment = api.read_deployment_by_name("store-verify/weekly-verify")
            pair = [api.create_flow_run_from_deployment(deployment.id).id for _ in range(2)]
            wait_until(lambda: all(api.read_flow_run(run).state.is_final() for run in pair), 240)
            assert sorted(api.read_flow_run(run).state.type.value for run in pair) == ["CANCELLED", "COMPLETED"]
            assert _prepare_served_deployments(build_deployments(DeploymentConfig())) == []

            file = resources.files("simyard.deployments") / "prefect.yaml"
            subprocess.run(build_prefect_command("deploy", "--all", "--prefect-file", file), check=True)
            assert not api.read_deployment_by_name("store-verify/weekly-verify").schedules[0].active
            run_deployment(api, "reacher-eval/default", n_eval=50)
            assert Path("data/reacher/eval/img.npy").exists()
            run_deployment(api, "store-verify/weekly-verify")
