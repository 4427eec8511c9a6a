"""Fixtures that every test may use. All traffic stays on loopback, and nothing touches the user's own files."""

import json
import os
import signal
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path

import pytest

from simyard.runtime.telemetry import disable_telemetry
from tests.servers import run_moto, run_postgresql, run_seaweedfs

_temporary_directory = tempfile.TemporaryDirectory(prefix="simyard-tests-")
for _name in [name for name in os.environ if name.startswith(("AWS_", "PREFECT_", "SIMYARD_DASK", "SIMYARD_WANDB"))]:
    del os.environ[_name]
signal.signal(signal.SIGINT, signal.default_int_handler)  # Children of a background job would ignore Ctrl-C.
disable_telemetry()
os.environ.update(
    AWS_ACCESS_KEY_ID="test",
    AWS_CONFIG_FILE=os.devnull,
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_SECRET_ACCESS_KEY="test-secret",
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    OMP_WAIT_POLICY="passive",  # Tests run side by side, and PyTorch's idle threads would spin.
    PREFECT_HOME=f"{_temporary_directory.name}/prefect",
    PYTHONPATH=str(Path(__file__).parent.parent),
    SIMYARD_LOCK_DIR=f"{_temporary_directory.name}/locks",
)
_TOOLS_DIRECTORY = os.environ.get("SIMYARD_TEST_TOOLS")
_REFERENCE_DIRECTORY = (
    Path(os.environ["SIMYARD_REFERENCE_DATA"]).resolve() if os.environ.get("SIMYARD_REFERENCE_DATA") else None
)


@pytest.fixture(autouse=True)
def _isolate_directory_and_store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SIMYARD_METRICS_DIR", f"{_temporary_directory.name}/metrics")
    monkeypatch.setenv("SIMYARD_STORE", str(tmp_path / "store"))


@pytest.fixture(scope="session")
def reference():
    """The directory of reference data, which may not be redistributed."""
    if _REFERENCE_DIRECTORY is None:
        pytest.skip("SIMYARD_REFERENCE_DATA does not name the reference data")
    return _REFERENCE_DIRECTORY


@pytest.fixture(scope="session")
def prefect_server():
    """One real Prefect server, which this process and the commands that it starts all use."""
    from simyard.cli.prefect_server import start_server, use_server

    with start_server("127.0.0.1", 0, embedded=True) as (url, wait_until_ready), use_server(url):
        wait_until_ready()
        os.environ["PREFECT_API_URL"] = url
        yield url


@pytest.fixture(scope="session")
def s3_endpoint(tmp_path_factory):
    """moto's server or, where $SIMYARD_TEST_TOOLS names a directory of programs, SeaweedFS."""
    with (
        run_seaweedfs(f"{_TOOLS_DIRECTORY}/weed", tmp_path_factory.mktemp("weed"))
        if _TOOLS_DIRECTORY
        else run_moto() as url
    ):
        os.environ["AWS_ENDPOINT_URL"] = url
        yield url


@pytest.fixture
def postgres_url():
    with run_postgresql(
        _TOOLS_DIRECTORY or pytest.skip("SIMYARD_TEST_TOOLS does not name PostgreSQL's programs")
    ) as url:
        yield url


@pytest.fixture
def s3_url(s3_endpoint):
    import boto3

    bucket = uuid.uuid4().hex
    boto3.client("s3", endpoint_url=s3_endpoint).create_bucket(Bucket=bucket)
    return f"s3://{bucket}/yard"


@pytest.fixture(params=["local", "s3"])
def store_url(request, tmp_path):
    return request.getfixturevalue("s3_url") if request.param == "s3" else str(tmp_path / "store")


@dataclass
class CommandResult:
    exit_status: int
    stdout: str
    stderr: str


@pytest.fixture
def cli(capfd):
    """Run the command line in this process. A command that runs a flow also needs `prefect_server`."""
    from simyard.cli import main

    class CliRunner:
        def __call__(self, *arguments):
            capfd.readouterr()
            status = main([str(argument) for argument in arguments])
            return CommandResult(status, *capfd.readouterr())

        def run_json(self, *arguments):
            """Run a command that must succeed, and return its JSON result."""
            completed = self(*arguments, "--json")
            assert completed.exit_status == 0, completed.stderr
            return json.loads(completed.stdout)

        def get_input_error(self, *arguments):
            """Run a command that must exit with status 2, and return its single error message."""
            completed = self(*arguments, "--json")
            assert completed.exit_status == 2, completed.stderr
            assert "Traceback" not in completed.stderr
            assert completed.stderr.count("error: ") == 1
            return json.loads(completed.stdout)["error"]

    return CliRunner()


@pytest.fixture(scope="session")
def gl():
    from simyard.reacher.gl import find_gl

    return find_gl() or pytest.skip("no GL backend works here")
