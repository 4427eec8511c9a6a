"""The registry of flows, with their settings and presets, for the command line, the demo and the deployments."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module, resources
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import ValidationError, field_validator

from simyard.config import ClusterConfig, Config, FlowConfig, Location, OutputPath, UniqueTuple
from simyard.errors import InputError
from simyard.runtime.entry_points import load_entry_point, load_module, resolve_entry_point, split_entry_point
from simyard.runtime.io.documents import format_validation_error
from simyard.runtime.optional_dependencies import has_dm_control

SUBJECTS = {
    "reacher": "Reacher datasets, their diagnostics and the encoder",
    "garment": "Drape sewing patterns, and reward them against ground truth",
    "driving": "Imitate recorded drivers with GAIL over safe options",
    "transit": "Score and design bus networks, and train a policy that lays them out",
    "throughput": "Measure steps per second, and catch regressions",
}
"""Each names its flows in `simyard.<subject>.config.FLOWS`, and its presets in `data/presets/<subject>.yaml`."""


@dataclass(frozen=True)
class FlowEntry:
    """A flow, described without importing it."""

    module: str
    name: str
    model: type[FlowConfig]
    presets: dict[str, dict[str, Any]]

    @property
    def command(self) -> str:
        return self.name.replace("_", " ", 1)

    @property
    def entrypoint(self) -> str:
        return f"simyard.flows.{self.module}:{self.name}"

    @property
    def is_cacheable(self) -> bool:
        """Whether a rerun can be fully cached. Measurements run every time."""
        return self.module != "throughput"

    def build_config(self, values: Mapping[str, Any], directory: Path, parent: FlowConfig) -> FlowConfig:
        """Return the settings of a run inside `parent`: `values` over their preset, with outputs under `directory`."""
        overrides = dict(values)
        if (preset := overrides.pop("preset", None)) not in (None, *self.presets):
            raise ValueError(f"{self.command} has no preset {preset}; it has {', '.join(self.presets)}")
        outputs = _get_output_settings(self.model, directory / self.name)
        return self.model.model_validate(
            {**self.presets.get(preset, {}), **outputs, **dict(parent.select_fields(FlowConfig)), **overrides}
        )

    def load_flow(self) -> Any:
        """Import and return the flow."""
        return load_entry_point(self.entrypoint)


class UserFlowEntry(FlowEntry):
    """A user's flow. Its `module` is an absolute file name or a module name."""

    @property
    def command(self) -> str:
        return self.entrypoint

    @property
    def entrypoint(self) -> str:
        return f"{self.module}:{self.name}"


def load_user_flows(entry_point: str) -> list[FlowEntry]:
    """Return the flow that `file.py:name` or `package.module:name` names, or without `:name` all that it defines."""
    location, name = split_entry_point(resolve_entry_point(entry_point))
    module = load_module(location)
    members = {name: load_entry_point(f"{location}:{name}")} if name else vars(module)
    flows = {
        flow: flow_name
        for flow_name, flow in members.items()
        if hasattr(type(flow), "config_model") and (name or flow.body.__module__ == module.__name__)
    }
    if not flows:
        raise InputError(f"{entry_point} {'is not a' if name else 'defines no'} function decorated with @pipeline")
    return [UserFlowEntry(location, name, flow.config_model, flow.presets) for flow, name in flows.items()]


class DemoConfig(FlowConfig):
    """Run every pipeline, small, on generated data, and write one report page."""

    out: OutputPath = "simyard-demo"  # type: ignore[assignment]
    """Directory for the page and for what the pipelines make."""
    size: Literal["demo", "smoke"] = "demo"
    """Which preset each pipeline runs with."""


class _PipelinesConfig(Config):
    pipelines: dict[str, dict[str, Any]] = {}  # noqa: RUF012
    """Flows to run in turn, each with its settings: {"reacher train": {"preset": "quick"}, "file.py:name": {}}.
    Default: the demo's."""

    @field_validator("pipelines")
    @classmethod
    def _validate_pipelines(cls, pipelines: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        """Validate each flow's settings before any run, and make their paths absolute."""
        validated = {}
        for command, values in pipelines.items():
            entry = _find_flow(command)
            try:
                settings = entry.build_config(values, Path(), FlowConfig())
            except ValidationError as error:
                raise ValueError(f"has bad settings for {command}: {format_validation_error(error)}") from None
            validated[entry.command] = values | settings.model_dump(include=set(values), mode="json")
        return validated


class NightlyConfig(_PipelinesConfig, FlowConfig):
    """Run every pipeline in turn, and write one report page. A failure does not stop the others."""

    out: OutputPath = "simyard-nightly"  # type: ignore[assignment]
    """Directory for the page, and for the outputs of the pipelines that name no directory of their own."""


class VerifyConfig(FlowConfig):
    """Read every artifact and check it against its checksums."""


ScheduleName = Literal["all", "nightly-throughput", "nightly-index", "nightly-pipelines", "weekly-verify"]


class DeploymentConfig(_PipelinesConfig, ClusterConfig):
    schedules: UniqueTuple[ScheduleName] = ()
    """Schedules to turn on: all, nightly-throughput, nightly-index, nightly-pipelines or weekly-verify."""
    gcd_root: Location | None = None
    """The GarmentCodeData tree that nightly-index refreshes: a directory or an s3:// URL."""
    flows: UniqueTuple[str] = ()
    """Your own flows to deploy as well: file.py or package.module, with :name to select one."""


DEMO = FlowEntry("demo", "demo", DemoConfig, {"smoke": {"size": "smoke", "out": "results/smoke/demo"}})
_NIGHTLY_SMOKE_PRESET = {"pipelines": {"reacher eval": {"preset": "smoke"}}, "out": "results/smoke/nightly"}
NIGHTLY = FlowEntry("nightly", "nightly", NightlyConfig, {"smoke": _NIGHTLY_SMOKE_PRESET})
VERIFY = FlowEntry("store", "store_verify", VerifyConfig, {"smoke": {}})


def load_subject_flows(subject: str) -> dict[str, FlowEntry]:
    """Return a subject's flows by command name. Command `x` is the flow `simyard.flows.<subject>.<subject>_x`."""
    models = import_module(f"simyard.{subject}.config").FLOWS
    presets = yaml.safe_load((resources.files("simyard.data") / "presets" / f"{subject}.yaml").read_bytes())
    flows = {name: FlowEntry(subject, f"{subject}_{name}", model, presets[name]) for name, model in models.items()}
    for flow in flows.values():
        for preset in {"smoke", "demo"} & flow.presets.keys():  # Trying a flow must not replace a real result.
            flow.presets[preset] = (
                _get_output_settings(flow.model, Path("results", preset, flow.name)) | flow.presets[preset]
            )
    return flows


def load_presets(module_name: str, function_name: str) -> dict[str, dict[str, Any]]:
    """Return the presets of a built-in flow's function. Any other function has none here."""
    subject = module_name.removeprefix("simyard.flows.")
    entries = load_subject_flows(subject).values() if subject in SUBJECTS else (DEMO, NIGHTLY, VERIFY)
    return next((entry.presets for entry in entries if entry.entrypoint == f"{module_name}:{function_name}"), {})


def _get_output_settings(model: type[FlowConfig], directory: Path) -> dict[str, Any]:
    return {name: str(directory) for name in ("out", "data_root") if name in model.model_fields}


def _list_subject_flows() -> list[FlowEntry]:
    return [entry for subject in SUBJECTS for entry in load_subject_flows(subject).values()]


def _find_flow(command: str) -> FlowEntry:
    """Return the flow of a command such as `reacher train`, or the user's flow `file.py:name`."""
    if split_entry_point(command)[1]:
        try:
            return load_user_flows(command)[0]
        except InputError as error:
            raise ValueError(f"cannot load {command}: {error}") from None
    entries = {entry.command: entry for entry in _list_subject_flows()}
    if command not in entries:
        raise ValueError(f"has no flow {command!r}; the flows are {', '.join(entries)}, or your own as file.py:name")
    return entries[command]


def list_all_flows() -> list[FlowEntry]:
    """Return every built-in flow."""
    return [DEMO, NIGHTLY, VERIFY, *_list_subject_flows()]


def list_demo_flows() -> list[FlowEntry]:
    """Return the flows that have a `demo` preset. `reacher traj` collects episodes, so it needs dm-control."""
    flows = [entry for entry in _list_subject_flows() if "demo" in entry.presets]
    return [entry for entry in flows if entry.name != "reacher_traj" or has_dm_control()]


def resolve_nightly_runs(config: NightlyConfig) -> list[tuple[FlowEntry, FlowConfig]]:
    """Return each flow that `simyard nightly` runs, with its settings."""
    pipelines = config.pipelines or {entry.command: {"preset": "demo"} for entry in list_demo_flows()}
    entries = [(_find_flow(command), values) for command, values in pipelines.items()]
    return [(entry, entry.build_config(values, config.out, config)) for entry, values in entries]
