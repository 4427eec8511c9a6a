"""Start each call once its inputs are ready: look it up, and give a thread only to a cache miss.

Prefect's task runner would hold a thread for each task that waits for its inputs, and queue hits behind misses.
"""

import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any
from uuid import UUID

from prefect.client.schemas.objects import State
from prefect.futures import PrefectFuture
from prefect.states import Cancelled, Crashed

from simyard.runtime import progress
from simyard.store import Artifact
from simyard.tasks.core import prefect_internals
from simyard.tasks.core.calls import Call, current_call, get_error
from simyard.tasks.core.task_states import TaskFuture

_LOOKUP_THREAD_COUNT = 32


class Scheduler:
    """Runs the task calls of one attempt at a flow."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._lookup_executor = ThreadPoolExecutor(_LOOKUP_THREAD_COUNT, "simyard-lookup")
        self._executors: dict[str, ThreadPoolExecutor] = {}
        self._futures: list[TaskFuture[Any]] = []
        self._leaders: dict[tuple[int, str], tuple[object, TaskFuture[Any]]] = {}
        self._task_run_ids: dict[str, UUID] = {}

    def run_directly(self, call: Call) -> None:
        """Wait for the inputs of `call`, and run it in this thread."""
        for future in call.find_upstream_futures({}):
            future.wait()
        call.resolve_futures()
        self._run([call])

    def submit(self, calls: list[Call], *, look_up_now: bool = False) -> None:
        """Start calls of one task. Those that are ready together are looked up together.

        Args:
            calls: The calls, whose futures this completes.
            look_up_now: Look up those that are already ready before returning.
        """
        ready_calls: list[Call] = []
        pending_counts: dict[Call, int] = {}

        def dispatch_ready_calls() -> None:
            with self._lock:
                batch, ready_calls[:] = ready_calls[:], []
            if batch:
                batch[0].context.copy().run(self._dispatch, batch)

        def count_down(call: Call, *, is_registering: bool = False) -> None:
            with self._lock:
                pending_counts[call] -= 1
                if pending_counts[call] == 0:
                    ready_calls.append(call)
                    if len(ready_calls) == 1 and not (is_registering and look_up_now):
                        self._lookup_executor.submit(dispatch_ready_calls)

        memo: dict[int, Any] = {}
        upstream_futures = [call.find_upstream_futures(memo) for call in calls]
        with self._lock:
            for call, futures in zip(calls, upstream_futures, strict=True):
                self._futures.append(call.future)
                pending_counts[call] = len(futures) + 1
                for future in futures:
                    future.add_done_callback(lambda _, call=call: count_down(call))  # type: ignore[misc]
                count_down(call, is_registering=True)
        if look_up_now:
            dispatch_ready_calls()

    def wait_for_all(self) -> None:
        while pending := [future.wrapped_future for future in self._futures if not future.wrapped_future.done()]:
            wait(pending)

    def raise_unretrieved_error(self) -> None:
        """Raise the error of the first call whose outcome nobody retrieved."""
        for future in self._futures:
            if future.error and not future.is_retrieved:
                raise future.error

    def close(self) -> None:
        self.wait_for_all()
        for executor in (self._lookup_executor, *self._executors.values()):
            executor.shutdown()

    def _dispatch(self, calls: list[Call]) -> None:
        """Look up calls whose inputs have finished, record the hits, and queue the misses."""
        task, unassigned = calls[0].task, dict.fromkeys(calls)
        try:
            progress.raise_if_cancelled()
            for call in calls:
                call.resolve_futures()
            with suppress(Exception):  # Each task run repeats its look-up, and so fails with its own error.
                task.find_cached([call for call in calls if not call.failed_futures])
            hits, blocked = [], []
            for call in calls:
                if call.failed_futures:
                    blocked.append([call])
                elif not self._follow_identical_call(call):
                    if call.value is not None:
                        hits.append(call)
                        continue
                    self._get_executor(call).submit(call.context.copy().run, self._run, [call])
                if not call.failed_futures:
                    del unassigned[call]
            for group in [*blocked, *([[hit] for hit in hits] if task.has_hooks else [hits] if hits else [])]:
                for call in group:
                    del unassigned[call]
                self._run(group)
        except BaseException as error:
            for call in unassigned:
                call.future.finish(Crashed(message=str(error), data=error), error=error)
            if not isinstance(error, Exception):
                raise

    def _follow_identical_call(self, call: Call) -> bool:
        """Share the outcome of an earlier call with the same key, unless that one has failed."""
        if call.key is None or call.task.has_hooks:
            return False
        with self._lock:
            _, leader = self._leaders.get((id(call.task), call.key), (None, None))
            if leader is None or leader.error:
                self._leaders[id(call.task), call.key] = call.task, call.future
                return False
            call.future.follow(leader)
        return True

    def _get_executor(self, call: Call) -> ThreadPoolExecutor:
        name, thread_count = call.task.select_queue(call)
        with self._lock:
            if name not in self._executors:
                self._executors[name] = ThreadPoolExecutor(thread_count, f"simyard-{name}")
            return self._executors[name]

    def _run(self, calls: list[Call]) -> None:
        """Run one call, or record several cache hits, as one Prefect task run. Always completes their futures."""
        first, task = calls[0], calls[0].task
        error: BaseException | None
        token = current_call.set(first)
        try:
            progress.raise_if_cancelled()
            upstream_ids = self._merge_upstream_ids(calls)
            if len(calls) > 1:
                task = task.with_options(task_run_name=task.format_group_label(len(calls)))
            wait_for: list[PrefectFuture[Any]] = [*first.failed_futures, *filter(None, [first.wait_for])]
            state = prefect_internals.run_task(task, first.future.task_run_id, first.parameters, upstream_ids, wait_for)
            error = None if state.is_completed() else get_error(next(iter(first.failed_futures), state))
        except progress.RunCancelledError as cancellation:
            state, error = Cancelled(message=str(cancellation)), cancellation
        except BaseException as crash:
            state, error = Crashed(message=str(crash), data=crash), crash
        finally:
            current_call.reset(token)
        self._finish(calls, state, error)
        if isinstance(error, KeyboardInterrupt):
            raise error

    def _merge_upstream_ids(self, calls: list[Call]) -> dict[str, set[UUID]]:
        upstream_ids: dict[str, set[UUID]] = {}
        for call in calls:
            for name, ids in call.get_upstream_ids(self._task_run_ids).items():
                upstream_ids.setdefault(name, set()).update(ids)
        return upstream_ids

    def _finish(self, calls: list[Call], state: State[Any], error: BaseException | None = None) -> None:
        """Complete the futures of the calls that share one task run."""
        with self._lock:  # Held throughout, so that the calls that wait for a group become ready together.
            for call in calls:
                if isinstance(call.value, Artifact):
                    self._task_run_ids[call.value.key] = calls[0].future.task_run_id
                call.future.finish(state if error else state.model_copy(update={"data": call.value}), call.value, error)

    def _resolve_at_once(self, calls: list[Call]) -> None:
        """Resolve the arguments of `calls`, for a subclass whose futures are finished as soon as they are submitted."""
        memo: dict[int, Any] = {}
        for call in calls:
            call.find_upstream_futures(memo)
        for call in calls:
            call.resolve_futures()
