import json
import os
import re
import signal
import socket
import subprocess
import sys
from datetime import UTC, datetime
from functools import partialmethod
from pathlib import Path
from uuid import uuid4

import httpx
import pytest
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.deployments.runner import RunnerDeployment

from simyard.catalog import list_all_flows
from simyard.cli.commands.serve import _prepare_served_deployments
from simyard.cli.prefect_server import get_cached_runs_directory, is_reachable
from simyard.deployments import load_definitions
from simyard.tasks.core.task_states import CachedFlowRun
from tests.servers import find_free_ports
from tests.support import wait_until

SIMYARD = [sys.executable, "-m", "simyard"]
PYTHON_CALL = """
from simyard.catalog import VerifyConfig
from simyard.flows.store import store_verify
store_verify(VerifyConfig())
"""


@pytest.fixture
def no_server(monkeypatch):
    monkeypatch.delenv("PREFECT_API_URL", raising=False)
    monkeypatch.setenv("MUJOCO_GL", "disable")


def run_command(*arguments, **environment):
    completed = subprocess.run(
        [*SIMYARD, *arguments, "--json"], capture_output=True, env=os.environ | environment, check=False
    )
    return completed.returncode, json.loads(completed.stdout)


def test_deployment_runs_from_the_api_and_commands_find_the_server(no_server, tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "prefect"))
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{find_free_ports(1)[0]}")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "")
    cached_run = CachedFlowRun(
        id=uuid4(),
        flow="earlier",
        name="cached",
        parameters={},
        started_at=datetime.now(UTC),
        task_runs=[],
        logs=[("simyard", 20, "a message")],
        report_markdown=None,
    )
    get_cached_runs_directory().mkdir(parents=True)
    (get_cached_runs_directory() / "run.json").write_text(cached_run.model_dump_json())
    with Path("log").open("w") as log:
        serve = subprocess.Popen([*SIMYARD, "serve", "--port", "0"], stderr=log, stdout=log)
    try:
        ui_url = wait_until(lambda: re.search(r"at (http://127.0.0.1:\d+)/deployments", Path("log").read_text()), 180)[
            1
        ]
        page = httpx.get(
            ui_url, headers={"Origin": "http://127.0.0.2"}, follow_redirects=True, trust_env=False, timeout=60
        )
        assert "<html" in page.text
        assert "access-control-allow-origin" not in page.headers
        assert httpx.post(f"{ui_url}/api/deployments/filter", trust_env=False).status_code == 401
        password_path = Path(re.search(r"`cat (.+)`", Path("log").read_text())[1])
        assert password_path.stat().st_mode & 0o777 == 0o600
        options = {"auth_string": password_path.read_text().strip(), "httpx_settings": {"trust_env": False}}
        with SyncPrefectClient(
            f"{ui_url}/api", **options
        ) as api:  # It retries when the server says that SQLite is busy.
            expected = len(load_definitions()) + sum(len(entry.presets) for entry in list_all_flows())
            wait_until(lambda: len(api.read_deployments()) == expected)
            deployment = api.read_deployment_by_name("reacher-ou/smoke")

            def create_flow_run(rho):
                config = deployment.parameters["config"] | {"rho": rho}
                return api.create_flow_run_from_deployment(deployment.id, parameters={"config": config})

            with pytest.raises(httpx.HTTPStatusError, match="rho"):
                create_flow_run(2)
            flow_run = create_flow_run(0.25)
            wait_until(lambda: api.read_flow_run(flow_run.id).state.is_final(), 180)
            assert api.read_flow_run(flow_run.id).state.is_completed()
            assert Path("results/smoke/reacher_ou/ou/rho=0.25/img_t.npy").exists()
            assert run_command("reacher", "ou", "--preset", "smoke", "--rho", "0.25")[1]["steps"]["computed"] == 0
            subprocess.run(
                [sys.executable, "-c", PYTHON_CALL], env=os.environ | {"PREFECT_API_URL": f"{ui_url}/api"}, check=True
            )
            wait_until(lambda: not any(get_cached_runs_directory().iterdir()))
            assert len(api.read_flow_runs()) == 4
            assert api.read_flow_run(cached_run.id).state.is_completed()
            assert [log.flow_run_id for log in api.read_logs() if log.message == "a message"] == [cached_run.id]
            assert f"already running at {ui_url}" in run_command("serve", "--port", "0")[1]["error"]
            assert run_command("doctor")[1]["server"] == {"found": True, "detail": f"{ui_url}/api"}
        serve.send_signal(signal.SIGINT)
        serve.wait(60)
    finally:
        serve.kill()
        serve.wait()
    assert not is_reachable(f"{ui_url}/api")


def test_non_loopback_host_requires_a_password(cli):
    assert "--no-auth" in cli.get_input_error("serve", "--host", "0.0.0.0")


def test_port_in_use_and_unreachable_server_give_one_error(no_server):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]
        assert run_command("serve", "--port", str(port)) == (
            2,
            {"error": f"cannot listen on 127.0.0.1:{port}: Address already in use"},
        )
        status, result = run_command("reacher", "eval", PREFECT_API_URL=f"http://127.0.0.1:{port}/api")
    assert status == 1
    assert "no Prefect server answers" in result["error"]


def test_doctor_reports_missing_components(no_server):
    Path("file").touch()
    status, probes = run_command("doctor", "--store", "file/store")
    assert status == 1
    assert [probes[name]["found"] for name in ("cpu", "gl", "store", "server")] == [True, False, False, False]
    assert "libegl1" in probes["gl"]["detail"]


def test_embedded_server_requires_a_password(prefect_server):
    assert httpx.post(f"{prefect_server}/flows/filter", trust_env=False).status_code == 401


def test_deployment_on_any_pool_and_any_page_is_not_served(prefect_server, monkeypatch):
    read_deployments = SyncPrefectClient.read_deployments
    monkeypatch.setattr(SyncPrefectClient, "read_deployments", partialmethod(read_deployments, limit=1))
    with get_client(sync_client=True) as client:
        client.create_work_pool(WorkPoolCreate(name="cluster"))
        flow_id, names = client.create_flow_from_name("pooled"), ["a", "b", "c"]
        ids = [client.create_deployment(flow_id, name, entrypoint="lab:f", work_pool_name="cluster") for name in names]
        requested = [RunnerDeployment(flow_name="pooled", name=name) for name in (*names, "d")]
        served = _prepare_served_deployments(requested)
        for deployment_id in ids:
            client.delete_deployment(deployment_id)
    assert served == requested[3:]


def test_temporary_server_of_a_python_call_requires_a_password(no_server, tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "prefect"))
    monkeypatch.setenv("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "180")
    probe = """
import httpx, prefect
with prefect.get_client(sync_client=True) as client:
    print(len(client.read_flow_runs()), httpx.post(f"{client.api_url}flows/filter", trust_env=False).status_code)
"""
    assert subprocess.check_output([sys.executable, "-c", PYTHON_CALL + probe], text=True).split() == ["1", "401"]
