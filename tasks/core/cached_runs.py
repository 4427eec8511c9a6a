"""Running a fully cached flow without a Prefect server, and adding that run to Prefect's history later."""

import logging
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from sys import maxsize
from typing import Any

from prefect.states import Completed

from simyard.config import FlowConfig
from simyard.runtime.io.atomic import write_atomic
from simyard.store import CorruptArtifactError
from simyard.store.leases import Lease
from simyard.tasks.core import prefect_internals
from simyard.tasks.core.calls import Call
from simyard.tasks.core.context import FlowRun, active_flow_run, flow_run_callback
from simyard.tasks.core.flow import Pipeline, get_output_path
from simyard.tasks.core.history import collect_run_provenance, record_run
from simyard.tasks.core.scheduler import Scheduler
from simyard.tasks.core.task_states import CachedFlowRun, CachedTaskRun

log = logging.getLogger(__name__)


class _NeedsServerError(BaseException):
    """The flow has work to do, or fails. A flow's `except Exception` does not catch it."""


class _CacheOnlyScheduler(Scheduler):
    """Completes each call at once with its cached value, and raises _NeedsServerError at the first miss."""

    def __init__(self) -> None:
        super().__init__()
        self.task_runs: list[CachedTaskRun] = []

    def run_directly(self, call: Call) -> None:
        self.submit([call])

    def submit(self, calls: list[Call], *, look_up_now: bool = False) -> None:
        if not calls:
            return
        self._resolve_at_once(calls)
        calls[0].task.find_cached(calls)
        if any(call.value is None for call in calls):
            raise _NeedsServerError
        task, task_run_id = calls[0].task, calls[0].future.task_run_id
        label = task.format_label(calls[0]) if len(calls) == 1 else task.format_group_label(len(calls))
        upstream_ids = self._merge_upstream_ids(calls)
        self.task_runs.append(
            CachedTaskRun(id=task_run_id, task_key=task.task_key, name=label, tags=task.tags, upstream_ids=upstream_ids)
        )
        self._finish(calls, Completed(state_details={"task_run_id": task_run_id}))


@contextmanager
def _buffer_logs() -> Iterator[list[logging.LogRecord]]:
    """Yield the list that receives simyard's log records in place of its handlers."""
    logger, buffer = logging.getLogger("simyard"), BufferingHandler(maxsize)
    handlers, propagate = logger.handlers, logger.propagate
    logger.handlers, logger.propagate = [buffer], False
    try:
        yield buffer.buffer
    finally:
        logger.handlers, logger.propagate = handlers, propagate


def run_from_cache(flow: Pipeline, config: FlowConfig, queue_directory: Path) -> dict[str, Any] | None:
    """Return the flow's result if all its tasks are cached and it succeeds. Otherwise return None, and record nothing.

    The caller then runs the flow again, so its own statements must have no side effects but logging.

    Args:
        flow: The flow.
        config: Its settings.
        queue_directory: Receives a description of the run, for `import_cached_runs`.
    """
    flow.check(config)
    result = None
    with _buffer_logs() as records:
        try:
            result = _run_and_enqueue(flow, config, queue_directory, records)
        except _NeedsServerError, Exception:  # The run on the server reports and records the error.
            # It also repeats the flow's messages, but not those about an artifact that is now quarantined.
            records[:] = [record for record in records if record.name.startswith(("simyard.store", __name__))]
    for record in records:
        logging.getLogger(record.name).handle(record)
    return result


def _run_and_enqueue(
    flow: Pipeline, config: FlowConfig, queue_directory: Path, log_records: list[logging.LogRecord]
) -> dict[str, Any]:
    scheduler, run_id = _CacheOnlyScheduler(), uuid.uuid4()
    name = flow.format_run_name(config)
    provenance = collect_run_provenance(flow.body, config, str(run_id), name)
    with record_run(flow.name, config, provenance, only_on_success=True) as record, Lease(config.store) as lease:
        run = FlowRun(config.store, False, lease, scheduler=scheduler, id=str(run_id))
        try:
            with active_flow_run.set(run):
                outcome = flow.body(config)
            report = outcome.load_report()
        except CorruptArtifactError as error:
            log.warning("%s", error)
            raise
        if outcome.failure:
            raise _NeedsServerError
        result = flow.record_outcome(outcome, run, record)
        cached_run = CachedFlowRun(
            id=run_id,
            flow=flow.name,
            name=provenance.label or name,
            parameters={"config": record.settings},
            started_at=record.started_at,
            task_runs=scheduler.task_runs,
            logs=[(each.name, each.levelno, each.getMessage()) for each in log_records],
            report_markdown=flow.format_report(report, get_output_path(result)) if report else None,
        )
        queue_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomic(queue_directory / f"{run_id}.json", cached_run.model_dump_json().encode())
    if callback := flow_run_callback.get():
        callback(run)
    return result


def import_cached_runs(queue_directory: Path) -> None:
    """Move the runs in `queue_directory` into Prefect's database, the oldest first."""
    for path in sorted(queue_directory.glob("*.json"), key=lambda path: path.stat().st_mtime_ns):
        try:
            prefect_internals.insert_flow_run(CachedFlowRun.model_validate_json(path.read_bytes()))
            path.unlink()
        except Exception as error:
            log.warning("the UI does not show the cached run in %s: %s", path, error)
