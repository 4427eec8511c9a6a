"""What the UI says about a deployment: its description, and the fields that its form requires."""

from collections.abc import Mapping
from typing import Any

from simyard.catalog import FlowEntry
from simyard.config import FlowConfig
from simyard.store.provenance import redact_value
from simyard.tasks.core.prefect_internals import get_parameter_schemas


def describe_preset(entry: FlowEntry, preset: str, purpose: str | None) -> str:
    """Return Markdown with a preset's purpose, what its flow does, and its settings."""
    settings = [f"- `{name}: {value}`" for name, value in redact_value(dict(entry.presets[preset])).items()]
    parts = [purpose or f"The preset {preset}.", entry.load_flow().description, "\n".join(settings)]
    return "\n\n".join(filter(None, parts))


def mark_required_fields(deployment: Any, model: type[FlowConfig], values: Mapping[str, Any]) -> None:
    """Put the inputs that `values` lack at the top of a RunnerDeployment's form, labelled as required."""
    groups = [names for names in model.list_required_inputs(values) if not any(map(values.get, names))]
    if not groups:
        return
    schema = get_parameter_schemas(deployment)[model.__name__]
    for position, (name, *alternatives) in enumerate(groups, -len(groups)):
        condition = f" unless {' or '.join(alternatives)} is set" if alternatives else ""
        schema["properties"][name] |= {"title": f"{name} (required{condition})", "position": position}
        schema["properties"][name].pop("default", None)  # The form then opens with a text box, not with "not set".
        schema.setdefault("required", []).append(name)  # The form calls every other field optional.
    # The server would refuse a run that sets an alternative instead. The flow validates its settings itself.
    deployment.enforce_parameter_schema = False
