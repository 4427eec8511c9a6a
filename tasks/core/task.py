"""The Prefect task whose cache is outside Prefect: the base of steps and exports."""

import inspect
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, cast
from uuid import UUID

import httpx
from prefect import Task
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.cache_policies import NO_CACHE
from prefect.futures import PrefectFuture, PrefectFutureList
from prefect.runtime import task_run
from prefect.states import Cancelled, Completed
from prefect.utilities.annotations import unmapped

from simyard.runtime import progress
from simyard.runtime.devices import get_core_count
from simyard.store import Artifact
from simyard.tasks.core import prefect_internals
from simyard.tasks.core.calls import Call, current_call
from simyard.tasks.core.context import get_flow_run
from simyard.tasks.core.messages import reword_errors
from simyard.tasks.core.planner import UnknownResultError
from simyard.tasks.core.task_states import CACHED_STATE_NAME, TaskFuture

log = logging.getLogger(__name__)

_MIN_LOGGED_DURATION_S = 2.0
_PREFECT_CACHE_OPTIONS = {
    "cache_expiration",
    "cache_key_fn",
    "cache_policy",
    "persist_result",
    "result_serializer",
    "result_storage",
    "result_storage_key",
}


class CachedTask[R](Task[..., R]):
    """A Prefect task that ends in the state Cached when its subclass finds the work already done.

    Attributes:
        title: The function's name in plain words, which is the default name of its task runs.
    """

    def __init__(self, name: str, signature: inspect.Signature, **options: Any) -> None:
        def run(*_: Any, **__: Any) -> Any:
            return _run_call(current_call.get())

        _refuse_cache_options(options)
        self._signature = run.__signature__ = signature  # type: ignore[attr-defined]
        run.__name__ = run.__qualname__ = name.rpartition(".")[2]
        self.title = run.__name__.replace("_", " ").strip()
        options = {"name": name, "task_run_name": self.title} | options
        super().__init__(run, cache_policy=NO_CACHE, persist_result=False, **options)

    def find_cached(self, calls: list[Call]) -> None:
        """Set the `value` of each call that is a cache hit, and the `key` of each call that has one."""
        raise NotImplementedError

    def compute(self, call: Call) -> tuple[R, bool]:
        """Return the value of a call, and whether it turned out to be a cache hit."""
        raise NotImplementedError

    def explain_miss(self, call: Call) -> tuple[str, float | None]:
        """Return why a call is not a cache hit, and its estimated duration [s] if there is one."""
        raise NotImplementedError

    def estimate_duration_s(self) -> float | None:
        """Return the usual duration of a call whose arguments are not known yet."""
        return None

    def get_output_directory(self, call: Call) -> Path | None:
        """Return the directory outside the store that a call writes."""
        return None

    def format_label(self, call: Call) -> str:
        """Return the name of a call's task run, or the title if that cannot be formatted yet."""
        if isinstance(self.task_run_name, str):
            with suppress(Exception, UnknownResultError):
                return self.task_run_name.format(**call.parameters)
        return self.title

    def format_group_label(self, hit_count: int) -> str:
        """Return the name of the task run that several cache hits share."""
        return f"{self.title} ({hit_count:,} cached)"

    def select_queue(self, call: Call) -> tuple[str, int]:
        """Return the name and the thread count of the queue in which a cache miss waits."""
        return "cpu", max(get_core_count(), 2)

    @property
    def has_hooks(self) -> bool:
        """Whether a hook expects one task run for each call."""
        return bool(self.on_completion_hooks or self.on_running_hooks or self.on_commit_hooks)

    def with_options(self, **options: Any) -> Self:
        """Return a copy with other Prefect options, such as `retries`, `timeout_seconds`, `tags` or hooks."""
        _refuse_cache_options(options)
        clone = object.__new__(type(self))
        vars(clone).update(vars(self) | vars(super().with_options(**options)))
        return clone

    def __call__(self, *args: Any, return_state: bool = False, wait_for: Any = None, **kwargs: Any) -> R:  # type: ignore[override]
        """Run the task in this thread, and return its value."""
        call = Call(self, self._bind_arguments(args, kwargs), wait_for, is_direct=True)
        get_flow_run().scheduler.run_directly(call)
        return cast(R, call.future.state if return_state else call.future.result())

    def submit(self, *args: Any, wait_for: Any = None, **kwargs: Any) -> TaskFuture[R]:  # type: ignore[override]
        """Start the task once the futures in its arguments and in `wait_for` have finished."""
        call = Call(self, self._bind_arguments(args, kwargs), wait_for)
        get_flow_run().scheduler.submit([call])
        return call.future

    def map(self, *args: Any, return_state: bool = False, wait_for: Any = None, **kwargs: Any) -> PrefectFutureList[R]:  # type: ignore[override]
        """Submit one call for each item of the iterable arguments. Wrap the others in `unmapped`.

        The calls are looked up in bulk, and the hits share one Cached task run unless the task has hooks.
        """
        arguments = self._signature.bind(*args, **kwargs).arguments
        arguments = {name: _prepare_mapped_argument(value) for name, value in arguments.items()}
        expanded = prefect_internals.expand_mapping_parameters(self.fn, arguments)
        calls = [Call(self, parameters, wait_for) for parameters in expanded]
        get_flow_run().scheduler.submit(calls, look_up_now=True)
        futures = PrefectFutureList[R]([call.future for call in calls])  # type: ignore[abstract]
        if return_state:
            futures.wait()
            return cast(PrefectFutureList[R], [future.state for future in futures])
        return futures

    def _bind_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.name}{self._signature}: {error}") from None
        bound.apply_defaults()
        return bound.arguments


def _refuse_cache_options(options: dict[str, Any]) -> None:
    if names := sorted(_PREFECT_CACHE_OPTIONS & options.keys()):
        raise TypeError(
            f"{names[0]} configures Prefect's cache, but steps use the store; pass cache=False to disable it"
        )


def _prepare_mapped_argument(value: Any) -> Any:
    """An artifact is never iterated. A plain Prefect task's future is awaited, since its result may be."""
    if isinstance(value, PrefectFuture) and not isinstance(value, TaskFuture):
        value = value.result()
    return unmapped(value) if isinstance(value, Artifact | TaskFuture) else value


def _run_call(call: Call) -> Any:
    """The body of every task run."""
    if call.value is not None:
        return Completed(name=CACHED_STATE_NAME, data=call.value)
    progress_ids: dict[str, UUID] = {}

    def show_progress(label: str, fraction: float) -> None:
        with suppress(httpx.HTTPError):  # An unreachable server must not fail the step.
            if label in progress_ids:
                update_progress_artifact(progress_ids[label], 100 * fraction)
            else:
                progress_ids[label] = cast(UUID, create_progress_artifact(100 * fraction, description=label))

    started_s, token = time.monotonic(), progress.progress_callback.set(show_progress)
    try:
        with reword_errors():
            value, is_cached = call.task.compute(call)
    except progress.RunCancelledError as cancellation:
        return Cancelled(message=str(cancellation))
    finally:
        progress.progress_callback.reset(token)
    call.value = value
    if is_cached:
        return Completed(name=CACHED_STATE_NAME, data=value)
    elapsed_s = time.monotonic() - started_s
    if elapsed_s > _MIN_LOGGED_DURATION_S:
        log.info("%s: %.0f s", task_run.get_name(), elapsed_s)
    return value


def gather[R](futures: Sequence[PrefectFuture[R]], label: str) -> list[R]:
    """Wait for submitted steps, showing progress under `label`, and return their artifacts in order."""
    waiting, values = progress.Progress(label, len(futures)), []
    for future in futures:
        values.append(future.result())
        waiting.advance()
    return values
