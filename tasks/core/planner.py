"""Dry runs: a stand-in for the scheduler that looks each call up, and computes and writes nothing."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar, NoReturn

from prefect.states import Completed

from simyard.store import Artifact, Manifest, StoredFile
from simyard.store.backend import ReadOnlyStoreError
from simyard.tasks.core.calls import Call
from simyard.tasks.core.scheduler import Scheduler


class UnknownResultError(BaseException):
    """The flow needs something that a dry run does not compute. A flow's `except Exception` does not catch it."""


class PendingArtifact(Artifact):
    """The artifact of a step that a dry run has not computed. It can be passed to other steps, but not read."""

    __dataclass_fields__: ClassVar[dict[str, Any]] = {}  # Prefect would read the fields, in search of futures.
    label: str

    def __init__(self, label: str) -> None:
        object.__setattr__(self, "label", label)

    def _stop(self) -> NoReturn:
        raise UnknownResultError(f"the result of {self.label}")

    @property
    def manifest(self) -> Manifest:
        self._stop()

    @property
    def store_url(self) -> str:
        self._stop()

    def __getitem__(self, name: str) -> StoredFile:
        return StoredFile(self, name)

    def __repr__(self) -> str:
        return f"PendingArtifact({self.label})"

    __eq__, __hash__ = object.__eq__, object.__hash__


@dataclass
class PlannedTask:
    step: str
    label: str
    status: str
    """`cached`, `pending`, or `blocked` if its key depends on a task that has yet to run."""
    reason: str = ""
    key: str | None = None
    estimate_s: float | None = None


class Planner(Scheduler):
    """Completes each call at once, with its cached value or with a placeholder.

    Attributes:
        unplanned: Each point at which a flow needed a result that is not known.
        blocker: What every later call is blocked on, once an inner flow's result is unknown.
    """

    def __init__(self) -> None:
        super().__init__()
        self.unplanned: list[str] = []
        self.blocker: str | None = None
        self._steps: list[PlannedTask] = []
        self._exports: list[PlannedTask] = []
        self._pending_directories: list[Path] = []
        self._value_by_key: dict[str, Any] = {}

    def run_directly(self, call: Call) -> None:
        self.submit([call])

    def submit(self, calls: list[Call], *, look_up_now: bool = False) -> None:
        self._resolve_at_once(calls)
        blockers = {call: self._find_blocker(call) for call in calls}
        ready_calls = [call for call in calls if not blockers[call]]
        try:
            if ready_calls:
                ready_calls[0].task.find_cached(ready_calls)
        except UnknownResultError as error:  # A placeholder inside an object that only the fingerprint traverses.
            blockers |= dict.fromkeys(ready_calls, str(error))
        for call in calls:
            value = self._value_by_key.get(call.key or "") or self._plan_call(call, blockers[call])
            if call.key:
                self._value_by_key[call.key] = value
            call.future.finish(Completed(data=value), value)

    def wait_for_all(self) -> None:
        """Stop the plan if an export is outstanding, since the flow is about to read its directory."""
        if self._pending_directories:
            raise UnknownResultError(f"the export to {self._pending_directories[-1]}")

    def _find_blocker(self, call: Call) -> str | None:
        for artifact in call.list_input_artifacts():
            if isinstance(artifact, PendingArtifact):
                return f"the result of {artifact.label}"
        paths = [Path(value).absolute() for value in call.parameters.values() if isinstance(value, str | Path)]
        for directory in self._pending_directories:
            if any(path.is_relative_to(directory.absolute()) for path in paths):
                return f"the export to {directory}"
        return self.blocker

    def _plan_call(self, call: Call, blocker: str | None) -> Any:
        task = PlannedTask(call.task.name, call.task.format_label(call), "cached", key=call.key)
        if blocker:
            task.status, task.reason = "blocked", f"it needs {blocker}"
            task.estimate_s = call.task.estimate_duration_s()
        elif call.value is None:
            task.status = "pending"
            task.reason, task.estimate_s = call.task.explain_miss(call)
        if directory := call.task.get_output_directory(call):
            self._exports.append(task)
            self._pending_directories += [directory] * (task.status != "cached")
            return directory
        self._steps.append(task)
        return call.value or PendingArtifact(task.label)

    @contextmanager
    def stop_at_unknown_result(self, flow_name: str, source_file: str) -> Iterator[None]:
        """End the block where the flow defined in `source_file` needs an unknown result, and record that line."""
        try:
            yield
        except (UnknownResultError, Exception) as error:
            is_unknown = isinstance(error, UnknownResultError | ReadOnlyStoreError)
            if not (is_unknown or self._pending_directories):
                raise
            need = str(error) if is_unknown else f"the export to {self._pending_directories[-1]} ({error})"
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == source_file]
            location = f" at {Path(source_file).name}:{frames[-1].lineno}" if frames else ""
            self.unplanned.append(f"{flow_name} needs {need}{location}; any later steps are not known until then")

    def summarize_plan(self) -> dict[str, Any]:
        """Return the JSON result of the dry run."""
        return {
            "plan": [*map(asdict, self._steps)],
            "exports": [*map(asdict, self._exports)],
            "estimate_s": sum(task.estimate_s or 0 for task in self._steps),
            "unplanned": self.unplanned,
        }
