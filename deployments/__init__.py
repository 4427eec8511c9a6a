"""The deployments of prefect.yaml and one for each preset, with their paths and schedules filled in."""

from importlib import metadata, resources
from pathlib import Path
from typing import Any

import yaml
from pydantic import TypeAdapter

from simyard.catalog import DeploymentConfig, FlowEntry, UserFlowEntry, list_all_flows, load_user_flows
from simyard.deployments.user_flows import encode_entry_point
from simyard.errors import InputError
from simyard.runtime.telemetry import disable_telemetry


def _load_yaml(name: str) -> Any:
    return yaml.safe_load((resources.files(__name__) / name).read_bytes())


def load_definitions() -> list[dict[str, Any]]:
    """Return the entries of prefect.yaml."""
    return list(_load_yaml("prefect.yaml")["deployments"])


def build_deployments(config: DeploymentConfig, *, on_pools: bool = False) -> list[Any]:
    """Return every deployment, with the store of `config` and absolute output directories as its defaults."""
    disable_telemetry()
    from prefect.client.schemas.objects import ConcurrencyLimitConfig
    from prefect.types.entrypoint import EntrypointType

    from simyard.deployments.forms import describe_preset, mark_required_fields
    from simyard.deployments.schedules import VERSION_PREFIX, get_schedule_options

    purposes, version = _load_yaml("presets.yaml"), VERSION_PREFIX + metadata.version("simyard")
    entries, deployments = {entry.entrypoint: entry for entry in list_all_flows()}, []
    definitions = [(entries[definition["entrypoint"]], definition) for definition in load_definitions()]
    for entry, definition in [*definitions, *_define_user_flows(config, definitions)]:
        name, pool = definition["name"], definition["work_pool"]
        options: dict[str, Any] = {"version": version, "entrypoint_type": EntrypointType.MODULE_PATH}
        if on_pools:
            job = pool["job_variables"] | {"working_dir": str(Path.cwd())}
            options |= {"work_pool_name": pool["name"], "job_variables": job}
        settings = _resolve_default_paths(entry) | config.model_dump(include={"store", "dask"})
        variants = {name: settings} | {preset: settings | values for preset, values in entry.presets.items()}
        if "schedules" in definition:
            overrides = config.model_dump(include=set(entry.model.model_fields), exclude_none=True, mode="json")
            variants = {name: definition["parameters"]["config"] | settings | overrides}
            options |= get_schedule_options(definition, config)
            options["concurrency_limit"] = ConcurrencyLimitConfig(**definition["concurrency_limit"])
        options["tags"] = [Path(entry.module).name, *options.get("tags", ())]
        for variant, values in variants.items():
            deployment = entry.load_flow().to_deployment(variant, parameters={"config": values}, **options)
            purpose = purposes.get(f"{entry.command}/{variant}", purposes.get(variant))
            if isinstance(entry, UserFlowEntry):
                deployment.entrypoint, purpose = encode_entry_point(entry.entrypoint), None
            if variant in entry.presets:
                deployment.description = describe_preset(entry, variant, purpose)
            mark_required_fields(deployment, entry.model, values)
            deployments.append(deployment)
    return deployments


def _define_user_flows(
    config: DeploymentConfig, definitions: list[tuple[FlowEntry, dict[str, Any]]]
) -> list[tuple[FlowEntry, dict[str, Any]]]:
    """Return a definition for each of `config.flows`, on the pool that a built-in flow of its kind has."""
    pools = {definition["work_pool"]["name"]: definition["work_pool"] for _, definition in definitions}
    entries = {entry.entrypoint: entry for location in config.flows for entry in load_user_flows(location)}
    owners = {entry.load_flow().name: entry.entrypoint for entry, _ in definitions}
    for entry in entries.values():
        if (owner := owners.setdefault(name := entry.load_flow().name, entry.entrypoint)) != entry.entrypoint:
            raise InputError(f"{entry.entrypoint} and {owner} are both named {name}; use @pipeline(name=...)")
    return [
        (entry, {"name": "default", "work_pool": pools["gpu" if "device" in entry.model.model_fields else "cpu"]})
        for entry in entries.values()
    ]


def _resolve_default_paths(entry: FlowEntry) -> dict[str, str]:
    return {
        name: str(TypeAdapter(field.rebuild_annotation()).validate_python(field.get_default(call_default_factory=True)))
        for name, field in entry.model.model_fields.items()
        if field.annotation is Path and not field.is_required()
    }
