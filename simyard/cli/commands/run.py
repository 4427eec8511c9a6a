"""`simyard run`: a user's own flow, with the flags of its settings."""

import argparse

from simyard.catalog import load_user_flows
from simyard.cli import output
from simyard.cli.commands import Command, Result, create_flow_command
from simyard.cli.imports import suspend_garbage_collection
from simyard.cli.settings import Parser, add_flags
from simyard.config import Config
from simyard.errors import InputError


class RunConfig(Config):
    """Run a flow of your own. `simyard run FLOW --help` lists its settings."""

    flow: str
    """file.py:name or package.module:name. The name may be omitted if there is only one flow."""


def create_flow_parser(entry_point: str) -> argparse.ArgumentParser:
    """Import the flow that `entry_point` names, and return the parser of its flags."""
    with output.redirect_to_stderr(), suspend_garbage_collection():
        entry, *others = load_user_flows(entry_point)
    if others:
        names = ", ".join(flow.name for flow in (entry, *others))
        raise InputError(f"{entry_point} has several flows ({names}); name one, as in {entry_point}:{entry.name}")
    command = create_flow_command(entry.model, entry.load_flow, entry.presets)
    return add_flags(Parser(prog=f"simyard run {entry_point}"), command)


def _refuse_late_flow(config: RunConfig) -> Result:
    raise InputError(f"the flow must come before the flags: simyard run {config.flow} ...")


COMMANDS = {"run": Command(RunConfig, _refuse_late_flow, positional=("flow",))}
