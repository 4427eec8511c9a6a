"""`pipeline`, which turns a function of one settings model into a Prefect flow over steps."""

import inspect
import logging
import os
import threading
from collections.abc import Callable, Mapping
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, get_type_hints

import httpx
from prefect import Flow
from prefect.artifacts import create_markdown_artifact
from prefect.exceptions import ParameterTypeError
from prefect.logging import disable_run_logger, get_run_logger
from prefect.runtime import flow_run
from prefect.settings import get_current_settings, temporary_settings
from prefect.states import Completed

from simyard.catalog import load_presets
from simyard.config import FlowConfig
from simyard.errors import InputError, SimyardError
from simyard.runtime import progress
from simyard.runtime.ml.metrics import validate_wandb_request
from simyard.runtime.reports import REPORT_DATA, Note, Picture, Report
from simyard.store import Artifact, CorruptArtifactError, Store
from simyard.store.backend import is_dry_run
from simyard.store.leases import Lease
from simyard.store.runs import RunRecord
from simyard.tasks.core.cluster import connect_cluster
from simyard.tasks.core.context import FlowRun, active_flow_run, flow_run_callback
from simyard.tasks.core.history import collect_run_provenance, record_run
from simyard.tasks.core.messages import format_form_error, install_log_handlers, use_field_names
from simyard.tasks.core.planner import Planner, UnknownResultError
from simyard.tasks.core.prefect_internals import intercept_prefect_calls, retry_connections, skip_future_search
from simyard.tasks.core.run_names import format_default_name, select_run_name
from simyard.tasks.core.scheduler import Scheduler
from simyard.tasks.core.task_states import TaskFuture

log = logging.getLogger(__name__)

_CORRUPTION_RETRY_COUNT = 2
_CLOUD_PICTURES_VARIABLE = "SIMYARD_UPLOAD_PICTURES"

type Presets = Mapping[str, dict[str, Any]]


@dataclass(frozen=True)
class Outcome:
    """What a pipeline returns."""

    artifact: Artifact
    """The main result, or its future. If a Report was saved into it, the UI shows that."""
    values: dict[str, Any] = field(default_factory=dict)
    """JSON for the caller, which `--json` prints. The UI shows its `path`, or else its `report`, as the output."""
    failure: SimyardError | None = None
    """Ends the flow as Failed, after its report has been shown."""

    def __post_init__(self) -> None:
        if isinstance(artifact := self.artifact, TaskFuture):
            object.__setattr__(self, "artifact", artifact.result())

    def load_report(self) -> Report | None:
        has_report = REPORT_DATA in self.artifact.manifest.files
        return Report.model_validate_json(self.artifact[REPORT_DATA].read()) if has_report else None


class Pipeline(Flow[..., dict[str, Any]]):
    """A Prefect flow that takes one settings model, and returns its outcome's values with its step counts.

    Attributes:
        body: The undecorated function.
        presets: Named settings, for `--preset` and for deployments.
    """

    def __init__(
        self,
        body: Callable[[Any], Outcome],
        check: Callable[[Any], object] | None,
        label: str,
        presets: Presets | None = None,
        **options: Any,
    ) -> None:
        self.body, self._check, self._label, self.presets = body, check, label, dict(presets or {})

        @wraps(body)
        def run(config: FlowConfig) -> dict[str, Any]:
            with use_field_names(config):
                return skip_future_search(self._run(config))

        def name_run() -> str:
            return select_run_name(flow_run.name or "", self.format_run_name(flow_run.parameters["config"]))

        options = {"name": body.__name__.replace("_", "-"), "flow_run_name": name_run, **options}
        super().__init__(run, persist_result=False, **options)

    @property
    def config_model(self) -> type[FlowConfig]:
        """The settings model, from the annotation of the parameter `config`."""
        model = get_type_hints(self.body).get("config")
        if not (isinstance(model, type) and issubclass(model, FlowConfig)):
            raise InputError(
                f"{self.body.__name__} needs a parameter `config`, annotated with a subclass of FlowConfig"
            )
        return model

    def format_run_name(self, config: FlowConfig) -> str:
        """Return the name of a run that its user has not named."""
        presets = self.presets or load_presets(self.body.__module__, self.body.__name__)
        return format_default_name(config, self._label, presets)

    def validate_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        try:
            return super().validate_parameters(parameters)
        except ParameterTypeError as error:
            message = format_form_error(self.config_model, parameters.get("config")) or str(error)
            if flow_run.id:  # The run's context does not exist yet, so Prefect would leave its log empty.
                log.error("%s", message, extra={"flow_run_id": flow_run.id})
            raise ParameterTypeError(message) from None

    def check(self, config: FlowConfig) -> None:
        """Refuse bad input before any work. This needs no Prefect server."""
        validate_wandb_request()
        if self._check:
            self._check(config)
        Store(config.store).backend.check()

    def plan(self, config: FlowConfig) -> dict[str, Any]:
        """Return what a run would compute, and why. No step runs, the store is only read, and no server starts.

        The flow's own statements do run, up to the first that reads the result of a step that is not cached.
        """
        planner = Planner()
        with (
            is_dry_run.set(True),
            temporary_settings({"server.ephemeral.enabled": False}),
            disable_run_logger(),
            intercept_prefect_calls(lambda *args, **kwargs: _plan_inner_call(planner, *args, **kwargs)),
        ):
            self._plan_body(config, planner)
        return planner.summarize_plan()

    def _plan_body(self, config: FlowConfig, planner: Planner) -> dict[str, Any] | None:
        """Add the flow's calls to `planner`. Return its result, or None if that needs a step to be computed."""
        self.check(config)
        run = FlowRun(config.store, config.force, Lease(config.store), scheduler=planner, id=None)
        with planner.stop_at_unknown_result(self.name, inspect.getfile(inspect.unwrap(self.body))):
            with active_flow_run.set(run):
                outcome = self.body(config)
            if active_flow_run.get() is None:
                return None
            return self._summarize_outcome(outcome, run)
        return None

    def _run(self, config: FlowConfig) -> dict[str, Any]:
        self.check(config)
        provenance = collect_run_provenance(self.body, config, flow_run.id, flow_run.name)
        with record_run(self.name, config, provenance) as record:
            return self._run_recorded(config, record)

    def _run_recorded(self, config: FlowConfig, record: RunRecord) -> dict[str, Any]:
        with (
            retry_connections(),
            Lease(config.store) as lease,
            connect_cluster(config.dask, config.store) if config.dask else nullcontext() as cluster,
        ):
            run = FlowRun(config.store, config.force, lease, cluster, record.provenance)
            if callback := flow_run_callback.get():
                callback(run)
            outcome, report = self._retry_on_corruption(config, run)
        result = self.record_outcome(outcome, run, record)
        if output_path := get_output_path(result):
            get_run_logger().info("Output: %s", output_path)
        if report:
            self._upload_report(report, output_path)
        if outcome.failure:
            outcome.failure.result = result
            raise outcome.failure
        return result

    def record_outcome(self, outcome: Outcome, run: FlowRun, record: RunRecord) -> dict[str, Any]:
        """Add the flow's result and its main artifact to `record`, and return the result."""
        record.result = self._summarize_outcome(outcome, run)
        record.artifact = f"{outcome.artifact.manifest.recipe.step}/{outcome.artifact.key}"
        return record.result

    def _summarize_outcome(self, outcome: Outcome, run: FlowRun) -> dict[str, Any]:
        """Return the flow's result, and add its steps and its report to the run that encloses it, if any."""
        if outer_run := active_flow_run.get():
            outer_run.computed_steps |= run.computed_steps
            outer_run.cached_steps |= run.cached_steps
            outer_run.reports += (
                [outcome.artifact[REPORT_DATA]] if REPORT_DATA in outcome.artifact.manifest.files else []
            )
        step_counts = {status: counts.total() for status, counts in run.count_steps().items()}
        values = outcome.values if isinstance(outcome.values, dict) else {"result": outcome.values}
        return {**values, "artifact": outcome.artifact.key, "steps": step_counts}

    def _retry_on_corruption(self, config: FlowConfig, run: FlowRun) -> tuple[Outcome, Report | None]:
        """Run the body again after a corrupt artifact is quarantined. Only that artifact is then computed."""
        for _ in range(_CORRUPTION_RETRY_COUNT):
            try:
                return self._run_body(config, run)
            except CorruptArtifactError as error:
                log.warning("%s", error)
                run.scheduler, run.verifies_checksums = Scheduler(), True
        return self._run_body(config, run)

    def _run_body(self, config: FlowConfig, run: FlowRun) -> tuple[Outcome, Report | None]:
        cancellation = threading.Event()
        with active_flow_run.set(run), progress.cancellation_event.set(cancellation), closing(run.scheduler):
            try:
                outcome = self.body(config)
                run.scheduler.wait_for_all()
                run.scheduler.raise_unretrieved_error()  # Prefect alone would call the flow Completed.
                return outcome, outcome.load_report()
            finally:
                cancellation.set()  # After a failure or Ctrl-C, running steps end at their next check.

    def format_report(self, report: Report, output_path: str) -> str:
        """Return the report as Markdown for the UI."""
        blocks = list(report.blocks)
        if get_current_settings().connected_to_cloud and os.environ.get(_CLOUD_PICTURES_VARIABLE) != "1":
            blocks = [block for block in blocks if not isinstance(block, Picture)]  # They may show restricted data.
            blocks.append(Note(text=f"Pictures are not sent to Prefect Cloud unless {_CLOUD_PICTURES_VARIABLE}=1."))
        return report.model_copy(update={"blocks": blocks}).to_markdown(output_path)

    def _upload_report(self, report: Report, output_path: str) -> None:
        """Show the report in the UI. A failure is logged, since the report is also in the store."""
        try:
            markdown = self.format_report(report, output_path)
            create_markdown_artifact(markdown, key=self.name.lower().strip("-"), description=self.name)
        except httpx.HTTPError as error:
            log.warning("the Prefect server did not accept the report (%s); it is in the store", type(error).__name__)


def get_output_path(result: Mapping[str, Any]) -> str:
    """Return where a flow's result says that its files are, or "" if it names none."""
    return str(result.get("path") or result.get("report") or "")


def _plan_inner_call(planner: Planner, callee: Any, *args: Any, return_state: bool = False, **kwargs: Any) -> Any:
    """Plan a pipeline that another one calls. Any other Prefect task or flow has no cache to consult."""
    if not isinstance(callee, Pipeline):
        raise UnknownResultError(f"the result of the Prefect task or flow {callee.name}")
    outer_blocker, planner.blocker = planner.blocker, None
    result = callee._plan_body(args[0] if args else kwargs["config"], planner)
    planner.blocker = outer_blocker or (f"the result of {callee.name}" if result is None else None)
    if return_state:
        return Completed(data=result)
    if result is None:
        raise UnknownResultError(f"the result of {callee.name}")
    return result


def pipeline[C: FlowConfig](
    *,
    check: Callable[[Any], object] | None = None,
    label: str = "",
    presets: Presets | None = None,
    **prefect_options: Any,
) -> Callable[[Callable[[C], Outcome]], Pipeline]:
    """Make `function(config)` a flow in which steps can be called.

    Args:
        check: Raises InputError for bad input that the settings model cannot detect, such as a missing file.
        label: A format string over `config`. It names a run that has no name, with the other changed settings.
        presets: Named settings. Each is a value of `--preset`, and a deployment when the flow is served.
        **prefect_options: Options of Prefect's `flow`, such as `retries` and hooks.
    """
    return lambda body: Pipeline(body, check, label, presets, **prefect_options)


install_log_handlers()
