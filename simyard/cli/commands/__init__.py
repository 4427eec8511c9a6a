"""The `Command` type, and the conversion of a flow into one. Each submodule defines a mapping named `COMMANDS`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Any

from simyard.cli import output, reruns
from simyard.cli.imports import suspend_garbage_collection
from simyard.cli.plans import format_plan
from simyard.config import Config, FlowConfig

if TYPE_CHECKING:
    from simyard.tasks.core.context import FlowRun

Result = dict[str, Any]


@dataclass(frozen=True)
class Command:
    """A settings model, whose docstring is the help, and the function that takes it."""

    model: type[Config]
    run: Callable[[Any], Result]
    positional: tuple[str, ...] = ()
    """Fields given without a flag."""
    presets: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    format_result: Callable[[Result], str] = output.format_result
    """Returns the text that is printed without --json."""
    exit_status: Callable[[Result], int] = lambda _: 0
    print_summary: Callable[[], None] = lambda: None
    """Called after the result is printed, and after a failure."""
    dry_run: Command | None = None
    """The command that --dry-run selects in place of this one."""

    @property
    def description(self) -> str:
        return inspect.getdoc(self.model) or ""


def create_flow_command(
    model: type[FlowConfig],
    load_flow: Callable[[], Any],
    presets: Mapping[str, Mapping[str, Any]] | None = None,
    *,
    tries_cache_first: bool = False,
    preloaded_modules: Sequence[str] = (),
) -> Command:
    """Return a command that imports a flow with `load_flow`, and runs it against a Prefect server.

    Args:
        model: The flow's settings.
        load_flow: Imports and returns the flow.
        presets: The values of `--preset`.
        tries_cache_first: A rerun starts no server unless it has work to do. The flow's own statements then run
            twice, so they must have no side effects.
        preloaded_modules: Modules that its steps need. A first run imports them while an embedded server starts.
    """
    flow_runs: list[FlowRun] = []
    ui_url: str | None = None

    def run_flow(config: FlowConfig) -> Result:
        if not (tries_cache_first or preloaded_modules):
            return run_on_server(config)
        if not reruns.has_completed(config):
            result = run_on_server(config, preloaded_modules)
            reruns.remember_settings(config)
            return result
        cached_result = reruns.rerun_from_cache(load_flow, config, flow_runs.append) if tries_cache_first else None
        return cached_result or run_on_server(config)

    def run_on_server(config: FlowConfig, module_names: Sequence[str] = ()) -> Result:
        from simyard.cli.prefect_server import connect_to_server

        nonlocal ui_url
        with ExitStack() as stack:
            with suspend_garbage_collection():
                (ui_url, wait_until_ready), flow = stack.enter_context(connect_to_server()), load_flow()
            from simyard.tasks.core.context import flow_run_callback
            from simyard.tasks.core.prefect_internals import disable_console_logging

            disable_console_logging()
            flow.check(config)
            with suspend_garbage_collection():
                for name in () if ui_url else module_names:
                    import_module(name)
            wait_until_ready()
            with flow_run_callback.set(flow_runs.append):
                result: Result = flow(config)
        return result

    def plan_flow(config: FlowConfig) -> Result:
        with suspend_garbage_collection():
            flow = load_flow()
        return dict(flow.plan(config))

    def print_summary() -> None:
        if flow_runs:  # The first is the outermost.
            output.print_step_table(flow_runs[0].count_steps(), ui_url and f"{ui_url}/runs/flow-run/{flow_runs[0].id}")

    # A user's settings may have a field of this name, and then the flag is theirs.
    dry_run = None if "dry_run" in model.model_fields else Command(model, plan_flow, format_result=format_plan)
    return Command(model, run_flow, presets=presets or {}, print_summary=print_summary, dry_run=dry_run)
