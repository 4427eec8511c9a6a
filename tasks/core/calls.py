"""One call of a cached task: its arguments, the futures in them, and its Prefect task run."""

from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from uuid import UUID

from prefect.client.schemas.objects import State
from prefect.futures import PrefectFuture
from prefect.utilities.annotations import BaseAnnotation, allow_failure, quote
from prefect.utilities.collections import StopVisiting, visit_collection

from simyard.store import Artifact, Manifest, StoredFile
from simyard.tasks.core.task_states import TaskFuture

if TYPE_CHECKING:
    from simyard.tasks.core.task import CachedTask


type _Sources = tuple[list[PrefectFuture[Any] | Artifact], bool]


def _find_sources(argument: Any) -> _Sources:
    """Return the futures and artifacts in an argument, and whether it holds anything to resolve or unwrap."""
    sources: list[PrefectFuture[Any] | Artifact] = []
    needs_resolving = False

    def visit(value: Any, context: dict[str, Any]) -> None:
        nonlocal needs_resolving
        if isinstance(value, str | int | float) or isinstance(context.get("annotation"), quote):
            raise StopVisiting
        if isinstance(value, Artifact | StoredFile):
            sources.append(value if isinstance(value, Artifact) else value.artifact)
            raise StopVisiting
        needs_resolving |= isinstance(value, PrefectFuture | BaseAnnotation | State)
        sources.extend([value] if isinstance(value, PrefectFuture) else [])

    visit_collection(argument, visit, context={})
    return sources, needs_resolving


@dataclass(eq=False)
class Call:
    """The arguments of one call, and what is known about its outcome."""

    task: CachedTask[Any]
    parameters: dict[str, Any]
    wait_for: Any = None
    is_direct: bool = False
    """It runs in the caller's thread."""
    future: TaskFuture[Any] = field(default_factory=TaskFuture)
    context: Context = field(default_factory=copy_context)
    key: str | None = None
    """Set by the look-up. Calls of one task with equal keys run once."""
    value: Any = None
    """The cached value that the look-up found, and later the computed one."""
    failed_futures: list[PrefectFuture[Any]] = field(default_factory=list)
    """The upstream futures whose failure keeps it from running."""
    upstream: dict[str, list[PrefectFuture[Any] | Artifact]] = field(default_factory=dict)
    """The futures and artifacts in each parameter."""
    _unresolved_names: list[str] = field(default_factory=list)
    """The parameters that hold futures or annotations. The empty name stands for `wait_for`."""

    def find_upstream_futures(self, memo: dict[int, _Sources]) -> list[PrefectFuture[Any]]:
        """Fill in `upstream`, and return the futures that must finish first, those of `wait_for` included.

        Args:
            memo: Shared between the calls of one `map`, so that a repeated argument is traversed once.
        """
        futures: list[PrefectFuture[Any]] = []
        for name, value in [*self.parameters.items(), ("", self.wait_for)]:
            if id(value) not in memo:
                memo[id(value)] = _find_sources(value)
            sources, needs_resolving = memo[id(value)]
            futures += [source for source in sources if not isinstance(source, Artifact)]
            self.upstream |= {name: sources} if name else {}
            self._unresolved_names += [name] if needs_resolving else []
        return futures

    def resolve_futures(self) -> None:
        """Replace each finished future with its value, or with its error where `allow_failure` wraps it."""

        def visit(value: Any, context: dict[str, Any]) -> Any:
            annotation = context.get("annotation")
            if isinstance(value, Artifact | StoredFile | Manifest) or isinstance(annotation, quote):
                raise StopVisiting
            if not isinstance(value, PrefectFuture | State):
                return value
            state = value.state if isinstance(value, PrefectFuture) else value
            if state.is_completed():
                return value.result()
            if not isinstance(annotation, allow_failure):
                self.failed_futures.append(value)  # type: ignore[arg-type]
            return get_error(value)

        for name in self._unresolved_names:
            argument = self.parameters[name] if name else self.wait_for
            resolved = visit_collection(argument, visit, context={}, return_data=True, remove_annotations=True)
            self.parameters |= {name: resolved} if name else {}

    def list_input_artifacts(self) -> list[Artifact]:
        """Return the artifacts in the arguments, once their futures have finished."""
        sources = (source for sources in self.upstream.values() for source in sources)
        values = (source.value if isinstance(source, TaskFuture) else source for source in sources)
        return [value for value in values if isinstance(value, Artifact)]

    def get_upstream_ids(self, id_by_key: dict[str, UUID]) -> dict[str, set[UUID]]:
        """Return the task runs behind each parameter, given the task run that produced each artifact."""
        return {
            name: {
                task_run_id
                for source in sources
                if (task_run_id := id_by_key.get(source.key) if isinstance(source, Artifact) else source.task_run_id)
            }
            for name, sources in self.upstream.items()
        }


def get_error(outcome: PrefectFuture[Any] | State[Any]) -> BaseException | None:
    """Return the exception that reading the result of a finished future or a state raises, if any."""
    try:
        outcome.result()
    except BaseException as error:
        return error
    return None


current_call: ContextVar[Call] = ContextVar("current_call")
