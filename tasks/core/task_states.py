"""The future of one task call, and the description of runs that ended in the cache without a server."""

from concurrent.futures import Future
from datetime import UTC, datetime
from typing import Any, cast
from uuid import UUID, uuid7

from prefect.client.schemas.objects import State
from prefect.futures import PrefectConcurrentFuture
from pydantic import BaseModel, Field

CACHED_STATE_NAME = "Cached"


class CachedTaskRun(BaseModel):
    """A cache hit, or the hits of one `map` call."""

    id: UUID
    task_key: str
    name: str
    tags: set[str]
    upstream_ids: dict[str, set[UUID]]
    """For each parameter, the task runs that produced it."""
    ended_at: datetime = Field(default_factory=lambda: datetime.now(UTC))


class CachedFlowRun(BaseModel):
    """What a Prefect server would have been told about a flow run."""

    id: UUID
    flow: str
    name: str
    parameters: dict[str, Any]
    started_at: datetime
    ended_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    task_runs: list[CachedTaskRun]
    logs: list[tuple[str, int, str]]
    """The logger's name, the level and the message of each record."""
    report_markdown: str | None


class TaskFuture[R](PrefectConcurrentFuture[R]):
    """A Prefect future that records whether its outcome was retrieved.

    Attributes:
        value: The task's return value, once it has completed.
        error: Why it has not completed: its own exception, or that of the upstream task that it needed.
        is_retrieved: Whether the flow has read its result or its final state, or has passed it to another task.
    """

    def __init__(self) -> None:
        self.value: Any = None
        self.error: BaseException | None = None
        self.is_retrieved = False
        self._id = uuid7()
        super().__init__(self._id, Future())

    @property
    def task_run_id(self) -> UUID:
        """The id of its task run, which the cache hits of one `map` call share."""
        return self._id

    @property
    def state(self) -> State[Any]:
        self.is_retrieved |= self.wrapped_future.done()
        return super().state

    def result(self, timeout: float | None = None, raise_on_failure: bool = True) -> R:
        """Wait for the task, and return its value or raise its error."""
        self.wrapped_future.result(timeout)
        self.is_retrieved = True
        if self.error and raise_on_failure:
            raise self.error
        return self.error or self.value  # type: ignore[return-value]

    def finish(self, state: State[Any], value: Any = None, error: BaseException | None = None) -> None:
        """Set the outcome and run the callbacks."""
        self.value, self.error = value, error
        self._id = state.state_details.task_run_id or self._id
        self.wrapped_future.set_result(state)  # type: ignore[arg-type]

    def follow(self, leader: TaskFuture[R]) -> None:
        """Take the outcome of an identical call, once it has one."""
        leader.wrapped_future.add_done_callback(
            lambda finished: self.finish(cast(State[Any], finished.result()), leader.value, leader.error)
        )
