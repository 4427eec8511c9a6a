"""Steps behave as Prefect tasks, against a real Prefect server."""

import math
import threading
import time
from pathlib import Path
from typing import Annotated

import httpx
import numpy as np
import prefect
import pytest
from prefect import allow_failure, get_client, unmapped
from prefect.client.schemas.filters import ArtifactFilter
from prefect.futures import as_completed
from prefect.settings import Settings

from simyard.config import UNKEYED, FlowConfig
from simyard.runtime.reports import Picture, Report
from simyard.store import Artifact, Store
from simyard.tasks import Destination, Outcome, export, pipeline, step
from simyard.tasks.core import flow
from tests.support import list_stored_files, read_task_runs

pytestmark = pytest.mark.usefixtures("prefect_server")


@step(label="multiply {value}")
def multiply(work, value, factor=1):
    if value < 0:
        raise ValueError(f"value is {value}")
    (work.folder / "product.json").write_text(str(value * factor))
    return value * factor


@step
def add(work, terms):
    return sum(term.result if isinstance(term, Artifact) else 1000 for term in terms)


@step()
def run_callback(work, callback: Annotated[object, UNKEYED], variant=0):
    (work.folder / "file.txt").write_text("content")
    return callback()


def run_flow(body, **settings):
    """Run `body()` inside a pipeline. Returns the flow's result, with the body's value under `value`."""

    @pipeline()
    def api(config: FlowConfig):
        value = body()
        return Outcome(multiply(0), {"value": value})

    return api(FlowConfig(**settings))


def test_step_is_a_prefect_task():
    assert isinstance(multiply, prefect.Task)
    assert isinstance(multiply.with_options(retries=1), type(multiply))


def test_map_takes_unmapped_and_its_futures_are_arguments():
    def body():
        return add(multiply.map([1, 2, 3], unmapped(10))).result

    assert run_flow(body)["value"] == 60
    assert run_flow(body)["steps"] == {"computed": 0, "cached": 5}


def test_map_hits_share_one_task_run_and_keep_their_edges():
    run_flow(lambda: multiply.map(range(1, 61)).result())
    result = run_flow(lambda: add(multiply.map(range(1, 63))).result)
    assert (result["value"], result["steps"]) == (sum(range(63)), {"computed": 3, "cached": 61})
    runs = {run.name: run for run in read_task_runs("api", 5)}
    assert runs["multiply (60 cached)"].state.name == "Cached"
    expected_edges = {runs[name].id for name in ("multiply (60 cached)", "multiply 61", "multiply 62")}
    assert {edge.id for edge in runs["add"].task_inputs["terms"]} == expected_edges


def test_map_over_futures_starts_each_item_when_its_own_input_is_ready():
    released = threading.Event()

    def body():
        slow = run_callback.submit(lambda: int(released.wait(30)))
        first, second = add.map([[multiply.submit(5)], [slow]])
        assert first.result().result == 5
        released.set()
        return [future.result().result for future in as_completed([second])]

    assert run_flow(body)["value"] == [1]


def test_steps_and_plain_prefect_tasks_take_each_others_futures():
    @prefect.task(cache_policy=None)
    def increment(artifact):
        return artifact.result + 1

    assert run_flow(lambda: multiply(increment.submit(multiply.submit(3)), 2).result)["value"] == 8


def test_wait_for_orders_tasks():
    events = []

    def body():
        first = run_callback.submit(lambda: (time.sleep(0.2), events.append("first")), 1)
        run_callback.submit(lambda: events.append("second"), 2, wait_for=[first]).result()

    run_flow(body)
    assert events == ["first", "second"]


def test_retries_and_hooks():
    outcomes, states = iter([OSError("transient"), 7]), []

    def fail_once():
        if isinstance(outcome := next(outcomes), Exception):
            raise outcome
        return outcome

    task = run_callback.with_options(retries=1, on_completion=[lambda task, run, state: states.append(state.name)])
    assert run_flow(lambda: task(fail_once).result)["value"] == 7
    run_flow(lambda: task.map([fail_once, fail_once]).result())
    assert states == ["Completed", "Cached", "Cached"]


@pytest.mark.parametrize("is_submitted", [False, True])
def test_timed_out_step_is_not_cached(is_submitted):
    def body():
        task = run_callback.with_options(timeout_seconds=0.3)
        with pytest.raises(TimeoutError):
            task.submit(sleep).result() if is_submitted else task(sleep)

    def sleep():
        for _ in range(500):
            time.sleep(0.01)

    run_flow(body)
    assert not [name for name in list_stored_files("store") if "run_callback" in name]


def test_cache_false_computes_every_call():
    values = iter(range(3))
    task = run_callback.with_options(cache=False)
    assert run_flow(lambda: [task(values.__next__).result for _ in range(3)])["value"] == [0, 1, 2]


def test_prefect_cache_options_are_refused():
    with pytest.raises(TypeError, match="cache_key_fn"):
        multiply.with_options(cache_key_fn=lambda *_: "key")


def test_caught_failures_do_not_fail_the_flow():
    def body():
        with pytest.raises(ValueError, match="value is -1"):
            multiply(-1)
        with pytest.raises(ValueError, match="value is -2"):
            add.submit([multiply.submit(-2)]).result()
        assert multiply(-3, return_state=True).is_failed()
        assert isinstance(multiply.submit(-4).result(raise_on_failure=False), ValueError)
        return add([multiply.submit(2), allow_failure(multiply.submit(-5))]).result

    assert run_flow(body)["value"] == 1002


def test_unretrieved_upstream_failure_fails_the_flow():
    with pytest.raises(ValueError, match="value is -1"):
        run_flow(lambda: add.submit([multiply.submit(-1)]))


def test_results_keep_numpy_scalars_and_nan():
    for _ in range(2):
        result = run_flow(lambda: run_callback(lambda: {"loss": np.float32("nan"), "count": np.int64(3)}).result)
        assert math.isnan(result["value"]["loss"])
        assert result["value"]["count"] == 3


def test_export_takes_futures_and_maps():
    def body():
        destinations = [Destination(Path(name).absolute(), ["product.json"]) for name in "ab"]
        return [(path / "product.json").read_text() for path in export.map(multiply.map([1, 2]), destinations).result()]

    assert run_flow(body)["value"] == run_flow(body)["value"] == ["1", "2"]


@step()
def read_input(work, path, before_reading: Annotated[object, UNKEYED], after_reading: Annotated[object, UNKEYED]):
    before_reading()
    (work.folder / "copy.txt").write_text(Path(path).read_text())
    after_reading()


@pytest.mark.parametrize("path_type", [Path, str])
@pytest.mark.parametrize("is_restored", [False, True])
def test_input_changed_after_hashing_is_not_stored_under_the_old_key(path_type, is_restored):
    def read(before_reading=list, after_reading=list):
        return read_input(path_type("input.txt"), before_reading, after_reading)["copy.txt"].read()

    path = Path("input.txt")
    path.write_text("old")
    time.sleep(0.02)  # One tick of the file system's clock.
    assert (
        run_flow(lambda: read(lambda: path.write_text("new"), lambda: is_restored and path.write_text("old")))["value"]
        == b"new"
    )
    path.write_text("old")
    assert run_flow(read)["value"] == b"old"


def test_submitted_steps_are_looked_up_concurrently(monkeypatch):
    def body():
        return [future.result().result for future in [multiply.submit(value) for value in range(1, 9)]]

    run_flow(body)
    barrier, find_many = threading.Barrier(8, timeout=20), Store.find_many
    monkeypatch.setattr(Store, "find_many", lambda *args, **kwargs: (barrier.wait(), find_many(*args, **kwargs))[1])
    assert run_flow(body)["steps"]["computed"] == 0
    assert not barrier.broken


@step()
def draw(work):
    Report(title="Drive", blocks=[Picture(caption="Recording", content=b"restricted")]).save(work.folder)


@pipeline()
def drawing(config: FlowConfig):
    return Outcome(draw.submit(), {"path": "results", "run_id": prefect.runtime.flow_run.id})


@pytest.mark.parametrize(
    ("is_cloud", "variable", "has_picture"), [(False, "", True), (True, "", False), (True, "1", True)]
)
def test_pictures_reach_prefect_cloud_only_on_request(monkeypatch, is_cloud, variable, has_picture):
    monkeypatch.setattr(Settings, "connected_to_cloud", property(lambda _: is_cloud))
    monkeypatch.setenv("SIMYARD_UPLOAD_PICTURES", variable)
    run_id = drawing(FlowConfig())["run_id"]
    with get_client(sync_client=True) as client:
        [report] = client.read_artifacts(artifact_filter=ArtifactFilter(flow_run_id={"any_": [run_id]}))
    assert ("base64" in report.data) == has_picture
    assert "results" in report.data


def test_refused_report_upload_does_not_fail_the_flow(monkeypatch):
    def refuse(*args, **kwargs):
        httpx.Response(413, request=httpx.Request("POST", "http://127.0.0.1/api/artifacts")).raise_for_status()

    monkeypatch.setattr(flow, "create_markdown_artifact", refuse)
    assert drawing(FlowConfig())["steps"]["computed"] == 1
