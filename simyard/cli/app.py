"""The entry points: parse a command line, run its command, and return the exit status."""

import argparse
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NoReturn

from simyard.catalog import DEMO, NIGHTLY, SUBJECTS, load_subject_flows
from simyard.cli import output
from simyard.cli.commands import Command, create_flow_command, doctor, kernels, run, serve
from simyard.cli.examples import EXAMPLES
from simyard.cli.settings import Parser, add_flags, parse_arguments
from simyard.errors import SimyardError
from simyard.runtime.networking import bypass_proxy_for_loopback
from simyard.runtime.telemetry import disable_telemetry
from simyard.runtime.terminal import escape_control_characters

_INTERRUPTED_EXIT_STATUS = 130
_GROUPS = {
    **SUBJECTS,
    "store": "List, trace, compare, export, verify and delete artifacts",
    "runs": "List and compare finished runs",
}
_REPORT_MODULES = ("simyard.runtime.plots",)
_TRAINING_MODULES = (*_REPORT_MODULES, "torch._dynamo")  # A first optimizer imports the latter.
_TRAINING_COMMANDS = ("train", "sweep", "tune")
_DEMO_MODULES = (
    *_TRAINING_MODULES,
    "simyard.reacher.training.trainer",
    "simyard.garment.drape.engine",
    "simyard.driving.training",
    "simyard.transit.design",
)


def main(arguments: list[str] | None = None) -> int:
    """Run the `simyard` command on `arguments` (default: `sys.argv`), and return its exit status."""
    arguments = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if arguments[0] == "run" and arguments[1:] and not arguments[1].startswith("-"):
        return _execute(lambda: run.create_flow_parser(arguments[1]), arguments[2:])
    return _execute(lambda: create_parser(arguments[0]), arguments)


def run_pipeline(pipeline: Any, arguments: list[str] | None = None) -> NoReturn:
    """Run a script's own pipeline with simyard's flags, output and server, then exit with its status.

    Args:
        pipeline: A function decorated with `@pipeline`. The annotation of its `config` parameter defines the flags.
        arguments: The command line without the program name. Default: `sys.argv[1:]`.
    """
    command = create_flow_command(pipeline.config_model, lambda: pipeline, pipeline.presets)
    sys.exit(_execute(lambda: add_flags(Parser(), command), sys.argv[1:] if arguments is None else arguments))


def create_parser(first_argument: str) -> argparse.ArgumentParser:
    """Build the parser. Only the group that `first_argument` names is populated, which keeps start-up short."""
    description = "Turn simulators into datasets, rewards and trained models."
    parser = Parser(prog="simyard", description=description, epilog="example:\n  simyard demo")
    parser.add_argument("--version", action="version", version=_get_version() if first_argument == "--version" else "")
    subparsers = parser.add_subparsers(required=True, title="commands", metavar="COMMAND")
    demo = create_flow_command(DEMO.model, DEMO.load_flow, DEMO.presets, preloaded_modules=_DEMO_MODULES)
    nightly = create_flow_command(NIGHTLY.model, NIGHTLY.load_flow, NIGHTLY.presets)
    _add_commands(subparsers, {DEMO.name: demo, NIGHTLY.name: nightly})
    for name, summary in _GROUPS.items():
        group = subparsers.add_parser(name, help=summary, description=summary)
        if name == first_argument:
            _add_commands(group.add_subparsers(required=True, title="commands", metavar="COMMAND"), _load_group(name))
            example = next(f"{command} {flags}" for command, flags in EXAMPLES.items() if command.startswith(name))
            group.epilog = f"example:\n  simyard {example}"
    _add_commands(subparsers, {**run.COMMANDS, **serve.COMMANDS, **doctor.COMMANDS, **kernels.COMMANDS})
    return parser


def _get_version() -> str:
    from importlib.metadata import version

    return f"simyard {version('simyard')}"


def _load_group(group: str) -> dict[str, Command]:
    """Return the commands of `simyard.cli.commands.<group>`, if it exists, and the group's flows."""
    module_name = f"simyard.cli.commands.{group}"
    module = import_module(module_name) if find_spec(module_name) else None
    commands: dict[str, Command] = dict(getattr(module, "COMMANDS", {}))
    for name, flow in load_subject_flows(group).items() if group in SUBJECTS else ():
        formatter = getattr(module, "FORMATTERS", {}).get(name, output.format_result)
        command = create_flow_command(
            flow.model,
            flow.load_flow,
            flow.presets,
            tries_cache_first=flow.is_cacheable,
            preloaded_modules=_TRAINING_MODULES if name in _TRAINING_COMMANDS else _REPORT_MODULES,
        )
        commands[name] = replace(command, format_result=formatter)
    return commands


def _add_commands(subparsers: Any, commands: Mapping[str, Command]) -> None:
    for name, command in commands.items():
        parser = subparsers.add_parser(name, help=command.description.partition("\n")[0].rstrip(".").replace("%", "%%"))
        flags = EXAMPLES.get(parser.prog.removeprefix("simyard "), "--preset smoke")
        parser.epilog = f"example:\n  {parser.prog} {flags}".rstrip()
        add_flags(parser, command)


def _execute(get_parser: Callable[[], argparse.ArgumentParser], arguments: list[str]) -> int:
    disable_telemetry()
    bypass_proxy_for_loopback()
    command, result, message = None, None, None
    try:
        command, config = parse_arguments(get_parser(), arguments)
        with output.redirect_to_stderr():
            result = command.run(config)
        exit_status = command.exit_status(result)
    except KeyboardInterrupt:
        message, exit_status = "interrupted; finished steps are kept", _INTERRUPTED_EXIT_STATUS
    except SimyardError as error:
        result, message, exit_status = error.result, str(error), error.exit_status
    except Exception as error:
        print(
            *map(output.sanitize_message, output.format_user_traceback(error).splitlines()), sep="\n", file=sys.stderr
        )
        message, exit_status = f"{type(error).__name__}: {error}", 1
    try:
        if "--json" in arguments:
            print(output.format_json(result or {}, message), flush=True)
        elif command and result is not None:
            print(escape_control_characters(command.format_result(result)), flush=True)
    except BrokenPipeError:  # As in `simyard store ls | head`. Python would flush again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    if command:
        command.print_summary()
    if message is not None:
        print(f"error: {output.sanitize_message(message)}", file=sys.stderr)
    return exit_status
