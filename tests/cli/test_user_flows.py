"""A user's flow has the same keys whether it is run, imported, served or run nightly."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from prefect import get_client
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings

from simyard.catalog import DeploymentConfig
from simyard.deployments import build_deployments
from simyard.errors import InputError
from simyard.runtime.entry_points import load_entry_point
from tests.support import wait_until

pytestmark = pytest.mark.usefixtures("prefect_server")

SCRIPT = '''
from pydantic import BaseModel

from simyard.cli import run_pipeline
from simyard.config import FlowConfig
from simyard.tasks import Outcome, pipeline, step


class Shape(BaseModel):
    side: int


class Settings(FlowConfig):
    side: int = 2
    """The length of a side."""


@step
def measure(work, shape):
    from orchard_helpers import square

    return {"area": square(shape.side)}


@pipeline(presets={"large": {"side": 9}})
def orchard(config: Settings):
    artifact = measure(Shape(side=config.side))
    return Outcome(artifact, artifact.result)


if __name__ == "__main__":
    run_pipeline(orchard)
'''


@pytest.fixture(autouse=True)
def _write_project(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    Path("my lab").mkdir()
    Path("my lab/trees.py").write_text(SCRIPT)
    Path("my lab/orchard_helpers.py").write_text("def square(n):\n    return n * n\n")
    yield
    for name in ("trees", "orchard_helpers"):
        sys.modules.pop(name, None)


def test_every_way_to_run_a_flow_shares_one_cache(cli, monkeypatch):
    output = subprocess.check_output([sys.executable, "my lab/trees.py", "--preset", "large", "--json"])
    expected = json.loads(output) | {"steps": {"computed": 0, "cached": 1}}
    assert expected["area"] == 81
    assert cli.run_json("run", "my lab/trees.py:orchard", "--side", 9) == expected
    assert cli.run_json("run", "my lab/trees.py", "--dry-run")["plan"][0]["reason"].startswith("setting shape.side: 9")
    pipelines = json.dumps({"my lab/trees.py:orchard": {"preset": "large"}})
    assert cli.run_json("nightly", "--pipelines", pipelines)["steps"] == {"computed": 1, "cached": 1}
    monkeypatch.chdir("my lab")
    assert cli.run_json("run", "trees:orchard", "--preset", "large") == expected
    assert "The length of a side." in subprocess.check_output(
        [sys.executable, "-m", "simyard", "run", "trees:orchard", "--help"], text=True
    )


def test_served_run_fills_the_same_cache(cli):
    def find_deployment():
        try:
            return client.read_deployment_by_name("orchard/large")
        except ObjectNotFound:
            assert serve.poll() is None

    environment = os.environ | get_current_settings().to_environment_variables(exclude_unset=True)
    serve = subprocess.Popen([sys.executable, "-m", "simyard", "serve", "--flows", "my lab/trees.py"], env=environment)
    try:
        with get_client(sync_client=True) as client:
            deployment = wait_until(find_deployment, 180)
            assert "The length of a side." in json.dumps(deployment.parameter_openapi_schema)
            run = client.create_flow_run_from_deployment(deployment.id)
            wait_until(lambda: client.read_flow_run(run.id).state.is_final(), 180)
            assert client.read_flow_run(run.id).state.is_completed()
    finally:
        serve.send_signal(signal.SIGINT)
        serve.wait(60)
    assert cli.run_json("runs", "show", run.id)["runs"][0]["result"]["area"] == 81
    assert cli.run_json("run", "my lab/trees.py", "--side", 9)["steps"] == {"computed": 0, "cached": 1}


def test_flows_are_deployed_to_pools_under_distinct_names():
    deployments = build_deployments(DeploymentConfig(flows=["my lab/trees.py"]), on_pools=True)
    actual = [(item.name, item.work_pool_name) for item in deployments if item.flow_name == "orchard"]
    assert actual == [("default", "cpu"), ("large", "cpu")]
    Path("trees.py").write_text(SCRIPT)
    with pytest.raises(InputError, match="both named orchard"):
        build_deployments(DeploymentConfig(flows=["my lab/trees.py", "trees.py"]))


@pytest.mark.parametrize(
    ("entry_point", "message"),
    [
        ("absent.py:flow", "there is no file"),
        ("absent.module:flow", "there is no module absent.module"),
        ("my lab/trees.py:typo", "defines no typo"),
        ("my lab/trees.py:measure", "is not a function decorated with @pipeline"),
        ("my lab/orchard_helpers.py", "defines no function decorated with @pipeline"),
    ],
)
def test_wrong_entry_point_gives_one_error(cli, entry_point, message):
    assert message in cli.get_input_error("run", entry_point)


def test_file_does_not_replace_a_module_of_the_same_name():
    Path("json.py").write_text("VALUE = 3")
    assert load_entry_point("json.py:VALUE") == 3
    assert sys.modules["json"] is json
