"""Faults injected while a flow is running."""

import os
import signal
import subprocess
import time
from pathlib import Path

import fsspec
import pytest
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient

from simyard.cli.prefect_server import start_server
from simyard.runtime import devices
from simyard.runtime.credentials import find_auth_string
from simyard.store import Store, leases, maintenance
from tests.faults.shards import ShardsConfig, compute_expected_total, sum_shards
from tests.servers import TcpProxy, find_free_ports
from tests.support import corrupt_file, is_running, list_stored_files, wait_until


def count_intact_artifacts(store_url):
    verification = maintenance.verify_store(Store(store_url))
    assert verification["damaged"] == []
    return verification["checked"]


def test_two_runs_race_for_the_same_keys(start_pipeline, store_url):
    runs = [start_pipeline("--store", store_url) for _ in range(2)]
    assert [sorted(shard for shard, *_ in run.wait_until_blocked()) for run in runs] == [[2, 3]] * 2
    first, second = (run.wait_for_result() for run in [run.unblock() for run in runs])
    assert (first["total"], first["artifact"]) == (compute_expected_total(), second["artifact"])
    assert count_intact_artifacts(store_url) == 5
    assert sum(name.endswith("numbers.npy") for name in list_stored_files(store_url)) == 4


@pytest.mark.parametrize("outage_s", [1, pytest.param(10, marks=pytest.mark.long)])
def test_run_survives_an_s3_outage(start_pipeline, s3_endpoint, s3_url, outage_s):
    with (proxy := TcpProxy(s3_endpoint)):
        run = start_pipeline("--store", s3_url, AWS_ENDPOINT_URL=proxy.url)
        run.wait_until_blocked()
    run.unblock()
    time.sleep(outage_s)
    assert run.process.poll() is None
    with proxy:
        result = run.wait_for_result()
    assert (result["total"], result["steps"]) == (compute_expected_total(), {"computed": 5, "cached": 0})
    assert count_intact_artifacts(s3_url) == 5


def test_full_disk_is_an_input_error_and_leaves_no_partial_file(start_pipeline, store_url):
    """The store's disk or, with S3, that of the temporary directory is a small one that only the command sees."""
    on_s3 = store_url.startswith("s3:")
    (disk := Path("scratch" if on_s3 else store_url).resolve()).mkdir()
    script = (
        'mount -t tmpfs -o size=1m tmpfs "$0" && { "$@"; status=$?; find "$0" -name "*.npy" > left; exit $status; }'
    )
    mount_prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, disk]
    if subprocess.run([*mount_prefix, "true"], capture_output=True).returncode:
        pytest.skip("a file system cannot be mounted here")
    flags = ("--store", store_url, "--size", 200_000)
    run = start_pipeline(*flags, prefix=mount_prefix, **{"TMPDIR": str(disk)} if on_s3 else {})
    assert "No space left" in run.unblock().wait_for_result(exit_status=2)["error"]
    assert "Traceback" not in run.log
    assert Path("left").read_text() == ""
    assert count_intact_artifacts(store_url) == 0
    assert sum_shards(ShardsConfig(store=store_url, size=200_000))["total"] == compute_expected_total(size=200_000)


@pytest.mark.long
def test_run_survives_a_prefect_server_restart(start_pipeline, store_url, tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "prefect"))
    [port] = find_free_ports(1)
    with start_server("127.0.0.1", port, embedded=True) as (url, wait_until_ready):
        wait_until_ready()
        run = start_pipeline("--store", store_url, PREFECT_API_URL=url)
        run.wait_until_blocked()
    run.unblock()
    time.sleep(3)
    with (
        start_server("127.0.0.1", port, embedded=True) as (url, wait_until_ready),
        SyncPrefectClient(url, auth_string=find_auth_string(url)) as api,
    ):
        wait_until_ready()
        result = run.wait_for_result()
        assert (result["total"], result["steps"]) == (compute_expected_total(), {"computed": 5, "cached": 0})
        assert [flow_run.state.name for flow_run in api.read_flow_runs()] == ["Completed"]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_terminated_run_releases_resources_and_keeps_finished_shards(start_pipeline, signal_number):
    run = start_pipeline()
    children = [child for *_, child in run.wait_until_blocked()]
    run.process.send_signal(signal_number)
    wait_until(lambda: run.process.poll() is not None and not any(map(is_running, children)), 10)
    with devices.acquire_cores(alone=True), devices.acquire_device("cpu"):
        assert count_intact_artifacts("store") == 2
    assert sum_shards(ShardsConfig())["steps"] == {"computed": 3, "cached": 2}


@pytest.mark.usefixtures("prefect_server")
@pytest.mark.parametrize("corruption", ["truncated", "altered", "deleted"])
def test_corruption_is_detected_by_verify_and_never_served(store_url, corruption):
    from simyard.catalog import VerifyConfig
    from simyard.flows.store import store_verify

    sum_shards(ShardsConfig(store=store_url))
    assert store_verify(VerifyConfig(store=store_url))["damaged"] == []
    corrupt_file(next(name for name in list_stored_files(store_url) if name.endswith("numbers.npy")), corruption)
    assert "corrupt artifacts: 1" in store_verify(VerifyConfig(store=store_url), return_state=True).message
    assert sum_shards(ShardsConfig(store=store_url, count=5))["total"] == compute_expected_total(5)
    count_intact_artifacts(store_url)


def test_gc_preserves_leased_artifacts_and_foreign_files(start_pipeline, store_url, cli, monkeypatch):
    with fsspec.open(f"{store_url}/leases/notes.txt", "w") as file:
        file.write("mine")
    gc = ("store", "gc", "--store", store_url, "--older-than-days", 0)
    run = start_pipeline("--store", store_url)
    run.wait_until_blocked()
    assert cli.run_json(*gc, "--yes")["garbage"] == []
    run.process.kill()
    run.process.wait()
    monkeypatch.setattr(leases, "EXPIRY_S", -1)
    assert len(cli.run_json(*gc)["garbage"]) == count_intact_artifacts(store_url) == 2
    cli.run_json(*gc, "--yes")
    assert count_intact_artifacts(store_url) == 0
    assert [name.rpartition("/")[2] for name in list_stored_files(f"{store_url}/leases")] == ["notes.txt"]


def test_no_credential_is_written_anywhere(start_pipeline, s3_url, cli):
    secret = os.environ["AWS_SECRET_ACCESS_KEY"]
    run = start_pipeline("--store", s3_url).unblock()
    written = [str(run.wait_for_result()), run.log]
    written += [str(fsspec.open(name).open().read()) for name in list_stored_files(s3_url)]
    with get_client(sync_client=True) as api:
        written += [str(records) for records in (api.read_flow_runs(), api.read_logs(), api.read_artifacts())]
    for flag, url_template in (("--store", "s3://key:{}@bucket"), ("--dask", "tcp://user:{}@127.0.0.1:1")):
        written.append(cli.get_input_error("reacher", "eval", flag, url_template.format(secret)))
    assert s3_url in "".join(written)
    assert secret not in "".join(written)
