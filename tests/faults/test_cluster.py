"""Two Dask worker processes that share nothing with the flow but S3."""

import os
import signal
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import boto3
import fsspec
import pytest

from simyard.config import FlowConfig
from simyard.errors import InputError
from simyard.garment.rewards.scoring.requests import RequestBatch
from simyard.tasks import Outcome, pipeline, step
from tests.faults.shards import ShardsConfig, compute_expected_total, list_blocked_shards, sum_shards
from tests.garment.rewards.support import TOP, copy_example, get_data_flags, make_item, make_top, write_lines
from tests.servers import find_free_ports, is_listening, run_dask_cluster, run_process
from tests.support import is_running, read_task_runs, wait_until

pytestmark = pytest.mark.usefixtures("prefect_server")


@pytest.fixture(scope="module")
def cluster(s3_endpoint, tmp_path_factory):
    with run_dask_cluster(tmp_path_factory.mktemp("dask"), [[], ["--resources", "GPU=1"]], os.environ) as (address, _):
        yield address


def test_shards_use_both_workers_and_gpu_steps_use_the_gpu_worker(start_pipeline, cluster, s3_url):
    run = start_pipeline("--store", s3_url, "--device", "auto", SIMYARD_DASK=cluster)
    assert len({process for _, process, _ in run.wait_until_blocked()} - {run.process.pid}) == 2
    result = run.unblock().wait_for_result()
    assert (result["total"], result["directory"]) == (compute_expected_total(), "worker1")
    assert sum_shards(ShardsConfig(store=s3_url, device="auto"))["steps"] == {"computed": 0, "cached": 5}
    sum_shards(ShardsConfig(store=s3_url, device="auto", dask=cluster))
    assert {task.state.name for task in read_task_runs("sum-shards", 2)} == {"Cached"}  # The mapped hits are one.


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.long
def test_terminated_flow_cancels_its_jobs(start_pipeline, cluster, s3_url, signal_number):
    run = start_pipeline("--store", s3_url, "--dask", cluster)
    children = [child for *_, child in run.wait_until_blocked()]
    run.process.send_signal(signal_number)
    wait_until(lambda: run.process.poll() is not None and not any(map(is_running, children)), 10)


@pytest.mark.long
def test_job_of_a_killed_worker_is_rescheduled(start_pipeline, s3_url, tmp_path):
    with run_dask_cluster(tmp_path, [[], []], os.environ) as (address, workers):
        run = start_pipeline("--store", s3_url, "--dask", address)
        assert workers[0].pid in [process for _, process, _ in run.wait_until_blocked()]
        workers[0].kill()
        result = run.unblock().wait_for_result()
        assert (result["total"], result["steps"]) == (compute_expected_total(), {"computed": 5, "cached": 0})
        assert len(list_blocked_shards(run.signals)) == 3
        with pytest.raises(InputError, match="--resources GPU=1"):
            sum_shards(ShardsConfig(store=s3_url, dask=address, device="cuda"))


def test_inputs_inaccessible_to_workers_are_refused(cluster, s3_url):
    # /proc/self/cwd names a different directory in each process, as one path does on different machines.
    working_directory = Path("/proc/self/cwd")

    @step(spread=True)
    def measure_length(work, file: Path):
        return {"length": len(file.read_text())}

    @pipeline()
    def measure_lengths(config: FlowConfig):
        return Outcome(measure_length.submit(working_directory / "input.txt").result())

    Path("input.txt").write_text("text")
    with pytest.raises(InputError, match=r"input\.txt: No such file or directory, on the Dask worker"):
        measure_lengths(FlowConfig(store=s3_url, dask=cluster))


def test_store_inaccessible_to_workers_is_refused(start_pipeline, cluster):
    [port] = find_free_ports(1)
    with run_process([sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", port], "moto.log"):
        wait_until(lambda: is_listening(port))
        boto3.client("s3", endpoint_url=(url := f"http://127.0.0.1:{port}")).create_bucket(Bucket="flow-only")
        run = start_pipeline("--store", "s3://flow-only", "--dask", cluster, AWS_ENDPOINT_URL=url)
        assert "s3://flow-only does not reach the Dask worker" in run.wait_for_result(exit_status=2)["error"]


@pytest.mark.long
def test_unreachable_scheduler_gives_one_error(cli):
    assert "no Dask cluster" in cli.get_input_error(
        "reacher", "eval", "--dask", f"tcp://127.0.0.1:{find_free_ports(1)[0]}"
    )


def read_array_files(directory):
    return {str(path.relative_to(directory)): path.read_bytes() for path in Path(directory).rglob("*.npy")}


def test_distributed_dataset_equals_local_dataset(cli, cluster, s3_url):
    command = ("reacher", "ou", "--preset", "smoke", "--spot-check-frames", 0)
    distributed_result = cli.run_json(*command, "--data-root", "spread", "--store", s3_url, "--dask", cluster)
    local_result = cli.run_json(*command, "--data-root", "alone")
    assert distributed_result["artifact"] == local_result["artifact"]
    assert read_array_files("spread") == read_array_files("alone") != {}


@pytest.mark.long
@pytest.mark.parametrize(("command", "result_key"), [("reacher sweep", "table"), ("transit tune", "best_cost")])
def test_distributed_results_equal_local_results(cli, cluster, s3_url, command, result_key):
    flags = (*command.split(), "--preset", "smoke")
    distributed_result = cli.run_json(*flags, "--out", "spread", "--store", s3_url, "--dask", cluster)
    assert distributed_result[result_key] == cli.run_json(*flags, "--out", "alone")[result_key]


@pytest.mark.long
def test_garments_and_their_bodies_reach_workers_that_cannot_see_the_files(cli, cluster, s3_url, tmp_path):
    example = copy_example(tmp_path / "example")
    fsspec.filesystem("s3").put(str(example / "gcd"), f"{s3_url}/gcd", recursive=True)
    write_lines("specs.jsonl", [make_item(TOP), make_item(make_top(100)), make_item("{")])
    command = [
        "garment",
        "score",
        "--specs",
        "specs.jsonl",
        "--gcd-root",
        f"{s3_url}/gcd",
        *get_data_flags(example)[2:],
    ]
    local_results = cli.run_json(*command, "--out", "alone")["results"]

    def hide_files(batch, reduce=RequestBatch.__reduce__):
        kind, (requests, label) = reduce(batch)
        assert all(isinstance(request.text.source, bytes) for request in requests)
        setup = requests[0].setup
        mesh, labels = (replace(file, path=Path("/absent", file.path.name)) for file in (setup.mesh, setup.labels))
        return kind, ([request._replace(setup=replace(setup, mesh=mesh, labels=labels)) for request in requests], label)

    with patch.object(RequestBatch, "__reduce__", hide_files):
        results = cli.run_json(*command, "--out", "spread", "--store", s3_url, "--dask", cluster)["results"]
    assert [result["reward"] for result in results] == [result["reward"] for result in local_results]
    assert results[0]["reward"] > results[1]["reward"] > results[2]["reward"]
