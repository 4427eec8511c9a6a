"""The commands in an environment where dm_control has neither a module nor metadata, as after `pip install`."""

import json
import shlex
import subprocess
import sysconfig
import tomllib
import venv
from pathlib import Path

import pytest

from simyard.runtime.optional_dependencies import DM_CONTROL_REQUIREMENT

pytestmark = pytest.mark.usefixtures("prefect_server")


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """An interpreter with links to every installed package except dm-control and pip."""
    root = tmp_path_factory.mktemp("environment")
    venv.create(root, symlinks=True)
    site_packages = next(root.glob("lib/*/site-packages"))
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if path.name.partition("-")[0] not in ("dm_control", "pip"):
            (site_packages / path.name).symlink_to(path)
    return root / "bin/python"


def run_command(python, *arguments):
    process = subprocess.run([python, "-m", "simyard", *arguments, "--json"], capture_output=True, text=True)
    assert "Traceback" not in process.stderr
    return process.returncode, json.loads(process.stdout)


def format_uv_command(python):
    return f"uv pip install --python {shlex.quote(str(python))} --no-deps {DM_CONTROL_REQUIREMENT}"


@pytest.mark.long
def test_demo_runs(python):
    status, result = run_command(python, "demo", "--size", "smoke")
    assert status == 0, result
    assert Path(result["report"]).is_file()


@pytest.mark.parametrize(
    "command",
    [
        "reacher traj --preset smoke",
        "reacher episodes --preset smoke",
        "reacher eval --preset smoke --renderer mujoco",
        "throughput run --tasks dm_control/cheetah-run",
    ],
)
def test_feature_that_needs_dm_control_prints_the_install_command(python, command):
    status, result = run_command(python, *command.split())
    assert status == 2
    assert result["error"].endswith(format_uv_command(python))


def test_doctor_prints_the_install_command_for_pip_if_present(python, tmp_path):
    assert run_command(python, "doctor")[1]["dm-control"]["detail"].endswith(format_uv_command(python))
    (tmp_path / "pip.py").touch()  # `python -m` puts the working directory on the import path.
    detail = run_command(python, "doctor")[1]["dm-control"]["detail"]
    assert detail.endswith(f"{shlex.quote(str(python))} -m pip install --no-deps {DM_CONTROL_REQUIREMENT}")


def test_install_command_names_the_locked_version():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    assert project["dependency-groups"]["dm-control"] == [DM_CONTROL_REQUIREMENT]
