"""Dask workers and work pool workers on simulated hosts, which share only S3 and the scheduler or the Prefect API.

The signal files of tests/faults/shards.py, and the source code, are on the one real disk.
"""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress

import boto3
import pytest
from prefect.client.orchestration import SyncPrefectClient

from simyard.cli.prefect_server import start_server
from simyard.runtime.credentials import find_auth_string
from tests.faults import shards
from tests.faults.conftest import PipelineProcess
from tests.faults.network import HUB_ADDRESS, enter_hub, run_hosts
from tests.faults.shards import compute_expected_total, list_blocked_shards
from tests.servers import run_process
from tests.support import wait_until

pytestmark = pytest.mark.long

S3_PORT, SCHEDULER_PORT, WORKER_PORT = 9000, 8786, 8790
BUCKET = "lab"
STORE_URL = f"s3://{BUCKET}"
DASK = [sys.executable, "-m", "dask"]
NO_DASHBOARD = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def is_hub_listening(port):
    with suppress(OSError), socket.create_connection((HUB_ADDRESS, port)):
        return True
    return False


@pytest.fixture
def hosts(tmp_path, monkeypatch):
    """Two hosts. S3, a Prefect server and the test itself are on the hub, in a directory that the hosts cannot see."""
    (hub_directory := tmp_path / "hub").mkdir()
    monkeypatch.chdir(hub_directory)
    monkeypatch.setenv("PREFECT_HOME", str(hub_directory / "prefect"))
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{HUB_ADDRESS}:{S3_PORT}")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "*")
    with (
        enter_hub(),
        run_process([sys.executable, "-m", "moto.server", "--host", HUB_ADDRESS, "--port", S3_PORT], "moto.log"),
        start_server(HUB_ADDRESS, 0, embedded=False) as (url, wait_until_ready),
        run_hosts(2, tmp_path, hub_directory) as hosts,
    ):
        wait_until_ready()
        monkeypatch.setenv("PREFECT_API_URL", url)
        monkeypatch.setenv("PREFECT_API_AUTH_STRING", find_auth_string(url))
        wait_until(lambda: is_hub_listening(S3_PORT))
        boto3.client("s3").create_bucket(Bucket=BUCKET)
        yield hosts


def run_simyard(*arguments, **options):
    command = [sys.executable, "-m", "simyard", *map(str, arguments), "--store", STORE_URL, "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, **options).stdout)


def read_hosts_by_label():
    """Return the name of the host that published each artifact."""
    s3 = boto3.client("s3")
    keys = [item["Key"] for item in s3.list_objects_v2(Bucket=BUCKET, Prefix="artifacts/")["Contents"]]
    bodies = [s3.get_object(Bucket=BUCKET, Key=key)["Body"] for key in keys if key.endswith("/manifest.json")]
    return {item["label"]: item["host"] for item in (json.load(body)["provenance"] for body in bodies)}


def test_job_of_a_partitioned_dask_worker_is_rescheduled(hosts, tmp_path):
    address = f"tcp://{HUB_ADDRESS}:{SCHEDULER_PORT}"
    with run_process([*DASK, "scheduler", "--host", address, *NO_DASHBOARD], "scheduler.log"):
        flags = ["--nthreads", 1, "--no-nanny", "--worker-port", WORKER_PORT, *NO_DASHBOARD]
        workers = [host.start_process([*DASK, "worker", address, "--host", host.address, *flags]) for host in hosts]
        wait_until(lambda: all("Registered to" in host.log for host in hosts), 120)
        assert hosts[0].can_connect(hosts[0].address, WORKER_PORT)
        assert not hosts[1].can_connect(hosts[0].address, WORKER_PORT)

        with closing(PipelineProcess(["--store", STORE_URL, "--dask", address], tmp_path / "signals", {})) as run:
            [index] = [index for index, pid, _ in run.wait_until_blocked() if pid == workers[0].pid]
            with hosts[0].partition():
                assert not hosts[0].can_connect(HUB_ADDRESS, S3_PORT)
                result = run.unblock().wait_for_result()
        assert (result["total"], result["steps"]) == (compute_expected_total(), {"computed": 5, "cached": 0})
        workers[0].wait(120)  # It finishes or abandons its copy of the shard, and exits.
    assert read_hosts_by_label()[f"shard {index}"] == hosts[1].name
    assert run_simyard("store", "verify") == {"checked": 5, "damaged": []}


def test_pool_run_survives_a_partition_and_shares_its_artifacts(hosts, tmp_path):
    run_simyard("deploy", "--flows", f"{shards.__file__}:sum_shards", cwd=tmp_path)
    worker = [sys.executable, "-m", "prefect", "worker", "start", "--pool", "gpu", "--type", "process", "--limit", 1]
    worker += ["--install-policy", "never"]
    url, signals = os.environ["PREFECT_API_URL"], tmp_path / "signals"
    signals.mkdir()
    with SyncPrefectClient(url, auth_string=find_auth_string(url)) as api:
        deployment = api.read_deployment_by_name("sum-shards/default")

        def start_run(host, **settings):
            parameters = {"config": deployment.parameters["config"] | settings}
            run = api.create_flow_run_from_deployment(deployment.id, parameters=parameters)
            host.start_process(worker)
            return run.id

        def wait_for_completion(run_id, host):
            wait_until(lambda: time.sleep(1) or api.read_flow_run(run_id).state.is_final(), 240)
            assert api.read_flow_run(run_id).state.is_completed(), host.log

        partitioned_run_id = start_run(hosts[0], signals=str(signals))
        wait_until(lambda: len(list_blocked_shards(signals)) == 2, 240)
        with hosts[0].partition():
            assert not hosts[0].can_connect(HUB_ADDRESS, S3_PORT)
            wait_for_completion(start_run(hosts[1]), hosts[1])
            (signals / "go").touch()  # Its uploads and state changes now fail, and are retried.
            time.sleep(5)
            assert api.read_flow_run(partitioned_run_id).state.is_running()
        wait_for_completion(partitioned_run_id, hosts[0])
    assert read_hosts_by_label() == {
        **dict.fromkeys(["shard 0", "shard 1"], hosts[0].name),
        **dict.fromkeys(["shard 2", "shard 3", "compute total"], hosts[1].name),
    }
    assert [run["result"]["total"] for run in run_simyard("runs", "ls")["runs"]] == [compute_expected_total()] * 2
    assert run_simyard("store", "verify") == {"checked": 5, "damaged": []}
