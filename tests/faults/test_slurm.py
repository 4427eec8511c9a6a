"""`--dask slurm` against a real SLURM controller and node."""

import signal
from pathlib import Path

import psutil
import pytest
from pydantic import ValidationError

from simyard.config import FlowConfig, SlurmConfig, parse_slurm_options
from tests.faults.shards import compute_expected_total
from tests.faults.slurm import run_slurm
from tests.support import is_running, wait_until


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    with run_slurm(tmp_path_factory.mktemp("slurm")) as slurm:
        yield slurm


@pytest.fixture
def start_on_slurm(slurm, start_pipeline, tmp_path):
    def start_on_slurm(options, *flags, **environment):
        environment |= slurm.environment | {"DASK_JOBQUEUE__SLURM__LOG_DIRECTORY": str(tmp_path / "logs")}
        return start_pipeline("--dask", f"slurm:cores=1,{options}", *flags, **environment)

    yield start_on_slurm
    slurm.cancel_jobs()


def test_slurm_options_are_parsed():
    assert parse_slurm_options("tcp://slurm:8786") is None
    assert parse_slurm_options("slurm") == SlurmConfig()
    assert parse_slurm_options("slurm:jobs=8, time=1-04:30,memory=32G,") == SlurmConfig(
        jobs=8, time="1-04:30", memory="32G"
    )


@pytest.mark.parametrize("option", ["jobs=0", "nodes=2", "memory=32", "time=4h", "partition=a\nb", "account=a b"])
def test_invalid_slurm_option_is_refused_by_name(option):
    with pytest.raises(ValidationError, match=option.partition("=")[0]):
        FlowConfig(dask=f"slurm:{option}")


@pytest.mark.long
def test_jobs_run_the_steps_and_end_with_the_run(start_on_slurm, slurm):
    run = start_on_slurm("jobs=3,gpus=1,time=10", "--device", "auto")  # The node has room for two.
    workers = {worker for _, worker, _ in run.wait_until_blocked()}
    assert sorted(slurm.list_jobs("%T")) == ["PENDING", "RUNNING", "RUNNING"]
    assert set(slurm.list_jobs("%l")) == {"10:00"}
    assert {psutil.Process(worker).environ()["SLURM_JOB_GPUS"] for worker in workers} == {"0", "1"}
    nannies = [psutil.Process(worker).parent() for worker in workers]
    assert all(any(word.startswith("tls://") for word in nanny.cmdline()) for nanny in nannies)
    assert len(list(Path("logs").rglob("*.key.*"))) == 1
    processes = [*psutil.Process().children(), *nannies, *map(psutil.Process, workers)]
    sockets = [item for process in processes for item in process.net_connections()]
    addresses = {item.laddr.ip for item in sockets if item.status == psutil.CONN_LISTEN}
    assert {address.partition(".")[0] for address in addresses} == {"127"}
    result = run.unblock().wait_for_result()
    assert (result["total"], result["steps"]) == (compute_expected_total(), {"computed": 5, "cached": 0})
    assert slurm.list_jobs(states="pending,running") == []
    assert "Traceback" not in run.log
    assert list(Path("logs").rglob("*.key.*")) == []
    wait_until(lambda: not any(map(is_running, workers)))


@pytest.mark.long
def test_preempted_step_continues_from_its_checkpoint(start_on_slurm, slurm):
    run = start_on_slurm("jobs=1", pipeline="train_with_checkpoints")
    run.wait_until_blocked(1)
    [preempted_id] = slurm.list_jobs()
    slurm.run_command("sbatch", "--partition=urgent", "--exclusive", "--wait", "--wrap=true")
    assert preempted_id in slurm.list_jobs(states="preempted")
    run.wait_until_blocked(2)
    [new_id] = slurm.list_jobs()
    assert run.unblock().wait_for_result()["job_ids"] == [preempted_id] * 2 + [new_id] * 2

    job_ids = slurm.list_jobs(states="all")
    rerun = start_on_slurm("jobs=1", pipeline="train_with_checkpoints")
    assert rerun.wait_for_result()["steps"] == {"computed": 0, "cached": 1}
    assert set(slurm.list_jobs(states="all")) <= set(job_ids)


@pytest.mark.long
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_terminated_run_ends_its_jobs(start_on_slurm, slurm, signal_number):
    run = start_on_slurm("jobs=1")
    [(_, *processes)] = run.wait_until_blocked(1)
    run.process.send_signal(signal_number)
    wait_until(lambda: run.process.poll() is not None and not slurm.list_jobs() and not any(map(is_running, processes)))


@pytest.mark.long
def test_failed_run_ends_its_jobs(start_on_slurm, slurm):
    run = start_on_slurm("jobs=1", "--size", -1)
    assert "negative dimensions" in run.wait_for_result(exit_status=1)["error"]
    assert slurm.list_jobs(states="pending,running") == []


@pytest.mark.long
@pytest.mark.parametrize(
    ("options", "environment", "cause"),
    [
        ("partition=absent", {}, "invalid partition specified: absent"),
        ("jobs=2", {"DASK_JOBQUEUE__SLURM__PYTHON": "/absent/python"}, "/absent/python: No such file"),
    ],
)
def test_jobs_that_cannot_start_give_one_error(start_on_slurm, slurm, options, environment, cause):
    run = start_on_slurm(options, **environment)
    assert cause in run.wait_for_result(exit_status=2)["error"]
    assert "Traceback" not in run.log
    assert slurm.list_jobs(states="pending,running") == []
