"""Every command, flag, preset, deployment and documented Python name of release 0.3.0 still exists."""

import inspect
import re
from importlib import resources
from pathlib import Path
from pkgutil import resolve_name

import pytest
import yaml

from simyard.catalog import list_all_flows
from simyard.cli import main

RELEASED = yaml.safe_load(Path(__file__).with_name("released_interface.yaml").read_bytes())


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_help_lists_released_flags(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "400")
    try:
        exit_status = main([*command.split(), "--help"])
    except SystemExit as system_exit:
        exit_status = system_exit.code
    assert not exit_status
    expected_flags = {*RELEASED["flags"][command].split(), "--json", "--config"}
    assert expected_flags - set(re.findall(r"--[\w.-]*\w", capsys.readouterr().out)) == set()


def test_released_presets_exist():
    presets = {flow.command: set(flow.presets) for flow in list_all_flows()}
    for command, names in RELEASED["presets"].items():
        assert set(names.split()) <= presets[command]


def test_released_deployments_exist():
    definitions = yaml.safe_load((resources.files("simyard.deployments") / "prefect.yaml").read_bytes())["deployments"]
    assert set(RELEASED["deployments"]) <= {f"{entry['entrypoint']}/{entry['name']}" for entry in definitions}


@pytest.mark.parametrize("entry", RELEASED["python"])
def test_documented_name_accepts_documented_keywords(entry):
    name, _, keywords = entry.rstrip(")").partition("(")
    owner_name, _, attribute = name.rpartition(".")
    if ":" in owner_name and attribute in getattr(resolve_name(f"simyard.{owner_name}"), "__dataclass_fields__", ()):
        return  # A dataclass field without a default is not a class attribute.
    value = resolve_name(f"simyard.{name}")
    if keywords:
        assert set(keywords.split(",")) <= set(inspect.signature(value).parameters)
