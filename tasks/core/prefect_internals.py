"""Every use of Prefect outside its documented API. tests/tasks/test_prefect_internals.py checks each one."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from importlib import import_module
from typing import Any
from uuid import UUID

import coolname.data
from prefect import Flow, Task, flow_engine
from prefect.client.base import PrefectHttpxAsyncClient
from prefect.client.schemas.objects import State, TaskRunResult
from prefect.events.worker import EventsWorker
from prefect.futures import resolve_futures_to_states
from prefect.logging.handlers import APILogWorker, PrefectConsoleHandler
from prefect.task_engine import run_task_sync
from prefect.utilities.annotations import quote
from prefect.utilities.asyncutils import run_coro_as_sync
from prefect.utilities.callables import expand_mapping_parameters

from simyard.tasks.core.task_states import CACHED_STATE_NAME, CachedFlowRun

__all__ = [
    "disable_console_logging",
    "expand_mapping_parameters",
    "flush_workers",
    "get_parameter_schemas",
    "insert_flow_run",
    "intercept_prefect_calls",
    "is_form_suggestion",
    "is_generated_name",
    "retry_connections",
    "run_task",
    "skip_future_search",
]

_FORM_SUGGESTION_PATTERN = re.compile(
    "(Awesome|Ergonomic|Fantastic|Generic|Gorgeous|Handcrafted|Handmade|Incredible|Intelligent|Licensed|Practical|"
    "Refined|Rustic|Sleek|Small|Tasty|Unbranded)-.{1,6}"
)
_retry_tokens: list[object] = []
_plain_result: ContextVar[object] = ContextVar("plain_result", default=None)


def run_task(
    task: Task[..., Any],
    task_run_id: UUID,
    parameters: Mapping[str, Any],
    upstream_ids: Mapping[str, set[UUID]],
    wait_for: Sequence[Any],
) -> State[Any]:
    """Run `task` in this thread under a given id, and return its last state.

    Args:
        task: The task.
        task_run_id: The id of the new task run.
        parameters: Resolved arguments. They are quoted, so that Prefect does not traverse and copy them.
        upstream_ids: For each parameter, the task runs that produced it. They become edges in the UI's graph.
        wait_for: Futures that have finished. If one has failed, the task run ends as NotReady.
    """
    state: State[Any] = run_task_sync(  # type: ignore[assignment]
        task,
        task_run_id=task_run_id,
        parameters={name: quote(value) for name, value in parameters.items()},
        wait_for=list(wait_for),
        return_type="state",
        dependencies={name: {TaskRunResult(id=id_) for id_ in ids} for name, ids in upstream_ids.items()},
    )
    return state


def _has_connected(client: PrefectHttpxAsyncClient) -> bool:
    return bool(_retry_tokens) or vars(client).get("_has_connected", False)


@contextmanager
def retry_connections() -> Iterator[None]:
    """Retry refused connections while a flow runs, so that it survives a restart of the server.

    Prefect retries only on a client that has connected before, and each tagged task gets a new client.
    """
    PrefectHttpxAsyncClient._has_connected = property(  # type: ignore[assignment]
        _has_connected, lambda client, value: vars(client).update(_has_connected=value)
    )
    _retry_tokens.append(None)
    try:
        yield
    finally:
        _retry_tokens.pop()


def _resolve_unless_plain(result: Any) -> Any:
    is_plain = result is _plain_result.get()
    _plain_result.set(None)
    return result if is_plain else resolve_futures_to_states(result)


def skip_future_search[T](result: T) -> T:
    """Return a flow's JSON result, which Prefect then does not search for futures: that takes 5 µs for each value.

    `quote` would also stop the search, but the flow's caller would receive the wrapper.
    """
    flow_engine.resolve_futures_to_states = _resolve_unless_plain  # type: ignore[attr-defined, assignment]
    _plain_result.set(result)
    return result


@contextmanager
def intercept_prefect_calls(handler: Callable[..., Any]) -> Iterator[None]:
    """Call `handler(task_or_flow, ...)` in place of running any plain Prefect task or any flow."""
    with ExitStack() as stack:
        for owner, name in [(Flow, "__call__"), *((Task, name) for name in ("__call__", "submit", "map", "delay"))]:
            stack.callback(setattr, owner, name, vars(owner)[name])
            setattr(owner, name, handler)
        yield


def insert_flow_run(run: CachedFlowRun) -> None:
    """Write `run` to the server's database in one transaction, unless it is there. The API cannot set its id."""
    run_coro_as_sync(_insert_flow_run(run))


async def _insert_flow_run(run: CachedFlowRun) -> None:
    from prefect.server.database import provide_database_interface

    # Imported by name, because mypy cannot await the functions that Prefect's `db_injector` decorates.
    models, actions, core, states = (
        import_module(f"prefect.server.{name}")
        for name in ("models", "schemas.actions", "schemas.core", "schemas.states")
    )
    async with provide_database_interface().session_context(begin_transaction=True, with_for_update=True) as session:
        if await models.flow_runs.read_flow_run(session, run.id):
            return
        flow = await models.flows.create_flow(session, core.Flow(name=run.flow))
        running = states.Running(timestamp=run.started_at)
        await models.flow_runs.create_flow_run(
            session, core.FlowRun(id=run.id, flow_id=flow.id, name=run.name, parameters=run.parameters, state=running)
        )
        for task_run in run.task_runs:
            fields = task_run.model_dump(include={"id", "task_key", "name", "tags"}, mode="json")
            inputs = {name: [core.TaskRunResult(id=id_) for id_ in ids] for name, ids in task_run.upstream_ids.items()}
            state = states.Completed(name=CACHED_STATE_NAME, timestamp=task_run.ended_at)
            fields |= {"dynamic_key": fields["id"], "task_inputs": inputs, "start_time": task_run.ended_at}
            await models.task_runs.create_task_run(session, core.TaskRun(flow_run_id=run.id, state=state, **fields))
        await models.flow_runs.set_flow_run_state(session, run.id, states.Completed(timestamp=run.ended_at), force=True)
        for name, level, message in run.logs:
            entry = actions.LogCreate(
                name=name, level=level, message=message, timestamp=run.ended_at, flow_run_id=run.id
            )
            await models.logs.create_logs(session, [entry])
        if run.report_markdown:
            report = core.Artifact(
                key=run.flow, type="markdown", description=run.flow, data=run.report_markdown, flow_run_id=run.id
            )
            await models.artifacts.create_artifact(session, report)


def _list_slug_words(name: str) -> list[str]:
    entry: Any = coolname.data.config[name]
    return entry.get("words") or [word for part in entry["lists"] for word in _list_slug_words(part)]


def is_generated_name(name: str) -> bool:
    """Return whether a flow run's name is one that the server invents when none is given, such as `brave-otter`."""
    adjective, _, animal = name.partition("-")
    return adjective in _list_slug_words("adj_any") and animal in _list_slug_words("subj")


def is_form_suggestion(name: str) -> bool:
    """Return whether a flow run's name has the pattern of those that the UI's form opens with."""
    return bool(_FORM_SUGGESTION_PATTERN.fullmatch(name))


def get_parameter_schemas(deployment: Any) -> dict[str, Any]:
    """Return the JSON schemas in a RunnerDeployment's form by model name, as its own copy, which may be changed."""
    deployment._parameter_openapi_schema = deployment._parameter_openapi_schema.model_copy(deep=True)
    return dict(deployment._parameter_openapi_schema.definitions)


def flush_workers(timeout_s: float) -> None:
    """Send the events and logs that Prefect's background threads still hold."""
    EventsWorker.drain_all(timeout=timeout_s)
    APILogWorker.drain_all(timeout=timeout_s)


def disable_console_logging() -> None:
    """Stop Prefect from printing every state change and traceback. They still reach the UI."""
    for name in ("", "prefect", "prefect._internal", "prefect.flow_runs", "prefect.task_runs"):
        logger = logging.getLogger(name)
        logger.handlers = [handler for handler in logger.handlers if not isinstance(handler, PrefectConsoleHandler)]
        logger.addHandler(logging.NullHandler())  # A record that finds no handler at all is printed.
