import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Annotated

import pytest
from prefect import get_client
from prefect.client.schemas.filters import ArtifactFilter

from simyard.config import UNKEYED, FlowConfig
from simyard.errors import InputError
from simyard.runtime import devices
from simyard.runtime.progress import Progress
from simyard.runtime.reports import Note, Report
from simyard.tasks import Outcome, pipeline, step
from tests.support import corrupt_file, is_running, list_stored_files, read_task_runs, wait_until

pytestmark = pytest.mark.usefixtures("prefect_server")


class Sums(FlowConfig):
    terms: tuple[int, ...] = (1, 2, 2)
    offset: int = 0
    workers: int = 1
    device: str = "cpu"


@step(label="square {n}")
def square(work, n, workers: Annotated[int, UNKEYED] = 1):
    if n < 0:
        raise InputError("negative")
    (work.folder / "value.json").write_text(str(1000 + n * n))


@step(gpu=True)
def total(work, parts, offset, device):
    Report(title="Sum", blocks=[Note(text="all done")]).save(work.folder)
    return {"total": offset + sum(part.load() - 1000 for part in parts)}


@pipeline()
def sums(config: Sums):
    parts = [square.submit(n, config.workers) for n in config.terms]
    artifact = total([part.result()["value.json"] for part in parts], config.offset, config.device)
    return Outcome(artifact, artifact.result)


def test_second_run_shows_as_cached(store_url):
    first = sums(Sums(store=store_url))
    assert (first["total"], first["steps"]) == (9, {"computed": 3, "cached": 0})
    assert sums(Sums(store=store_url, workers=4)) == first | {"steps": {"computed": 0, "cached": 3}}
    runs = {run.name: run for run in read_task_runs("sums", 3)}
    assert {name: run.state.name for name, run in runs.items()} == dict.fromkeys(
        ["square 1", "square 2", "total"], "Cached"
    )
    assert runs["total"].tags == ["gpu"]
    assert {edge.id for edge in runs["total"].task_inputs["parts"]} == {runs["square 1"].id, runs["square 2"].id}
    with get_client(sync_client=True) as client:
        reports = client.read_artifacts(
            artifact_filter=ArtifactFilter(flow_run_id={"any_": [runs["total"].flow_run_id]})
        )
    assert "all done" in reports[0].data


def test_only_what_changed_is_computed_unless_forced():
    sums(Sums())
    assert sums(Sums(terms=(1, 2, 3)))["steps"] == {"computed": 2, "cached": 2}
    assert sums(Sums(force=True))["steps"] == {"computed": 3, "cached": 0}


def test_damage_is_mended_within_the_same_run(store_url):
    sums(Sums(store=store_url, terms=(1, 2, 3, 4)))
    for url in list_stored_files(store_url):
        if url.endswith("value.json"):
            corrupt_file(url, "altered")
    again = sums(Sums(store=store_url, terms=(1, 2, 3, 4), offset=100))
    assert (again["total"], again["steps"]) == (130, {"computed": 5, "cached": 0})


def test_hit_does_not_wait_for_the_device():
    sums(Sums())
    with devices.acquire_device("cpu"):
        assert sums(Sums())["steps"]["computed"] == 0


def test_absent_gpu_is_an_error():
    with pytest.raises(InputError, match="cuda:99"):
        sums(Sums(device="cuda:99"))


def test_failure_that_nobody_waited_for_fails_the_flow():
    @pipeline()
    def careless(config: FlowConfig):
        square.submit(-1)
        return Outcome(square(1))

    state = careless(FlowConfig(), return_state=True)
    assert state.is_failed()
    assert "negative" in state.message


@step()
def endless(work):
    Path("started").touch()
    progress = Progress("endless", 10**6)
    for _ in range(10**6):
        time.sleep(0.01)
        progress.advance()


def test_failure_stops_other_steps_and_caches_neither(tmp_path):
    @pipeline()
    def doomed(config: FlowConfig):
        endless.submit()
        wait_until(Path("started").exists)
        return Outcome(square(-1))

    with pytest.raises(InputError, match="negative"):
        doomed(FlowConfig())
    assert list_stored_files(str(tmp_path / "store/artifacts")) == list_stored_files("store/leases") == []


def test_steps_from_one_factory_do_not_share_a_key():
    def times(factor):
        @step()
        def product(work, n):
            return {"value": factor * n}

        return product

    @pipeline()
    def products(config: FlowConfig):
        double, triple = times(2)(5), times(3)(5)
        return Outcome(triple, {"values": [double.result["value"], triple.result["value"]]})

    assert products(FlowConfig())["values"] == [10, 15]


SCRIPT = """
from simyard.cli import run_pipeline
from simyard.config import FlowConfig
from simyard.tasks import Outcome, pipeline, step

@step()
def return_constant(work):
    from helper import value
    print("noise on standard output")
    return {"value": value()}

@pipeline()
def mine(config: FlowConfig):
    artifact = return_constant()
    return Outcome(artifact, artifact.result)

run_pipeline(mine)
"""


def run_script(*arguments, **options):
    return json.loads(subprocess.check_output([sys.executable, "-B", *arguments, "--json"], **options))


def test_editing_a_function_that_a_users_step_calls_is_a_miss():
    Path("script.py").write_text(SCRIPT)
    for value in (1, 2):
        Path("helper.py").write_text(f"def value(): return {value}")
        assert run_script("script.py")["value"] == value
    Path("unrelated.py").write_text("x = 1")
    assert run_script("script.py")["steps"] == {"computed": 0, "cached": 1}


def test_ctrl_c_ends_the_command_and_its_children():
    Path("script.py").write_text(SCRIPT)
    Path("helper.py").write_text("""
import os, pathlib, time
from simyard.runtime.children import Child
def value():
    with Child() as child:
        pathlib.Path("pid").write_text(str(child.call(os.getpid)))
        child.call(time.sleep, 600)
""")
    with subprocess.Popen([sys.executable, "script.py"], stderr=subprocess.PIPE, text=True) as command:
        pid = wait_until(lambda: Path("pid").exists() and Path("pid").read_text())
        command.send_signal(signal.SIGINT)
        _, err = command.communicate(timeout=60)
    assert command.returncode == 130
    assert "Traceback" not in err
    assert not is_running(pid)
    assert list_stored_files("store/artifacts") == list_stored_files("store/leases") == []


def test_example_runs_on_an_embedded_server():
    shutil.copy(Path(__file__).parents[2] / "examples" / "random_walks.py", ".")
    no_server = {name: value for name, value in os.environ.items() if name != "PREFECT_API_URL"}
    result = run_script("random_walks.py", "--walkers", "5000", env=no_server)
    assert result["std"] == pytest.approx(10, rel=0.03)
    assert result["steps"] == {"computed": 5, "cached": 0}


def test_traceback_shows_only_the_users_frames():
    Path("script.py").write_text(SCRIPT)
    Path("helper.py").write_text("def value(): return 1 / 0")
    error_output = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True).stderr
    assert re.findall(r'File ".*?(\w+\.py)", line \d+, in (\S+)', error_output) == [
        ("script.py", "mine"),
        ("script.py", "return_constant"),
        ("helper.py", "value"),
    ]
