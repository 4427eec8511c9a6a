"""The non-public parts of Prefect that simyard uses still exist and behave as assumed."""

import inspect
import logging
from uuid import uuid4

from prefect import flow, unmapped
from prefect.client.base import PrefectHttpxAsyncClient
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker, PrefectConsoleHandler
from prefect.server.schemas.actions import FlowRunCreate
from prefect.task_engine import run_task_sync

from simyard.tasks.core import prefect_internals


def test_engine_takes_a_task_run_id_and_dependencies():
    expected_names = {"task_run_id", "parameters", "wait_for", "return_type", "dependencies"}
    assert expected_names <= set(inspect.signature(run_task_sync).parameters)


def test_mapped_parameters_are_expanded_with_defaults():
    expanded = prefect_internals.expand_mapping_parameters(lambda a, b, c=3: None, {"a": [1, 2], "b": unmapped([0])})
    assert expanded == [{"a": 1, "b": [0], "c": 3}, {"a": 2, "b": [0], "c": 3}]


def test_new_client_counts_as_connected_only_while_a_flow_runs():
    assert "if self._has_connected" in inspect.getsource(PrefectHttpxAsyncClient)
    with prefect_internals.retry_connections():
        assert PrefectHttpxAsyncClient()._has_connected
    assert not PrefectHttpxAsyncClient()._has_connected


def test_background_workers_can_be_drained():
    for worker in (EventsWorker, APILogWorker):
        assert "timeout" in inspect.signature(worker.drain_all).parameters


def test_generated_run_names_are_recognized():
    assert all(prefect_internals.is_generated_name(FlowRunCreate(flow_id=uuid4()).name) for _ in range(200))
    assert not any(map(prefect_internals.is_generated_name, ("my-run", "brave-attempt", "otter", "")))


def test_console_handler_is_removed(monkeypatch):
    logger = logging.getLogger("prefect.task_runs")
    monkeypatch.setattr(logger, "handlers", [PrefectConsoleHandler()])
    prefect_internals.disable_console_logging()
    assert not any(isinstance(handler, PrefectConsoleHandler) for handler in logger.handlers)


def test_plain_flow_result_is_not_searched_for_futures(prefect_server):
    class CountingList(list):
        def __iter__(self):
            iterations.append(self)
            return super().__iter__()

    iterations, result = [], {"values": CountingList([1])}
    assert flow(lambda: prefect_internals.skip_future_search(result), name="plain")() is result
    assert iterations == []
    flow(lambda: result, name="searched")()
    assert iterations
