"""`simyard store`: list, export, verify and delete artifacts."""

import json
from typing import Annotated

from pydantic import ByteSize, Field

from simyard.cli.commands import Command, Result
from simyard.cli.store_queries import QUERY_COMMANDS, format_artifact_table, format_total, open_store
from simyard.config import OutputPath, StoreConfig

_DATASET_STEP = "reacher.summarize_dataset"


class ShowConfig(StoreConfig):
    """Print an artifact's manifest."""

    key: Annotated[str, Field(min_length=1)]
    """The artifact's key, or its first digits."""
    writer: str | None = None
    """A quarantined version of the artifact, as `simyard store ls` lists it."""


class ExportConfig(ShowConfig):
    """Copy an artifact's files into a directory. A Reacher dataset is assembled with its frames."""

    out: OutputPath
    """The directory to write."""
    force: bool = False
    """Move aside files of the same names that simyard did not write."""


class VerifyConfig(StoreConfig):
    """Read every artifact and check it against its checksums. Exits with 1 if any is corrupt."""


class GarbageCollectionConfig(StoreConfig):
    """Show what can be removed, and with --yes remove it.

    By default that is only what killed runs left over a week ago. An artifact must meet every criterion that is given,
    and trained models are removed only by key.
    """

    keys: tuple[Annotated[str, Field(min_length=4)], ...] = ()
    """Also these artifacts. Trained models are removed only when named here."""
    older_than_days: Annotated[float, Field(ge=0)] | None = None
    """Also artifacts written longer ago than this, except trained models."""
    step: str = ""
    """Artifacts of the steps whose name has this prefix."""
    unused_days: Annotated[float, Field(ge=0)] | None = None
    """Artifacts that no run has computed or reused for this long."""
    superseded: bool = False
    """Artifacts whose step has since been used with other code or library versions."""
    max_size: ByteSize | None = None
    """The least recently used artifacts, until the store is this small, such as 50GB."""
    yes: bool = False
    """Remove what is listed."""


def _show_manifest(config: ShowConfig) -> Result:
    from simyard.store.maintenance import find_artifact_by_prefix

    return dict(
        json.loads(find_artifact_by_prefix(open_store(config), config.key, writer=config.writer).manifest.serialize())
    )


def _export_artifact(config: ExportConfig) -> Result:
    from simyard.store import CorruptArtifactError
    from simyard.store.exports import Destination
    from simyard.store.maintenance import find_artifact_by_prefix

    artifact = find_artifact_by_prefix(open_store(config), config.key, writer=config.writer)
    if artifact.manifest.recipe.step == _DATASET_STEP:
        from simyard.reacher.outputs import prepare_dataset_export

        destination, write = prepare_dataset_export(artifact, config.out)
        destination.export(artifact, write, force=config.force)
        return {"path": str(config.out), "files": list(destination.names)}
    names, size_bytes = list(artifact.manifest.files), artifact.manifest.size_bytes
    try:
        Destination(config.out, names).export(artifact, force=config.force, size_bytes=size_bytes)
    except CorruptArtifactError as error:
        corrupt_names = [name for name in names if artifact[name].verify_checksum()]
        if intact_names := [name for name in names if name not in corrupt_names]:
            Destination(config.out, intact_names).export(artifact, force=config.force)
        error.args = (f"{error}; its {len(intact_names)} intact files were exported",)
        error.result = {"path": str(config.out), "files": intact_names, "corrupt_files": corrupt_names}
        raise
    return {"path": str(config.out), "files": names}


def _verify_artifacts(config: VerifyConfig) -> Result:
    from simyard.store.maintenance import verify_store

    return verify_store(open_store(config))


def _collect_garbage(config: GarbageCollectionConfig) -> Result:
    from simyard.store.eviction import EvictionPolicy
    from simyard.store.maintenance import collect_garbage, find_garbage

    store = open_store(config)
    policy = EvictionPolicy(config.step, config.unused_days, config.superseded, config.max_size)
    garbage = find_garbage(
        store,
        older_than_days=config.older_than_days,
        keys=config.keys,
        policy=None if policy == EvictionPolicy() else policy,
    )
    if config.yes:
        garbage = collect_garbage(store, garbage)
    rows = [
        {"key": item.entry.key, "step": item.entry.step, "reason": item.reason, "size_bytes": item.size_bytes}
        for item in garbage
    ]
    return {"garbage": rows, "removed": config.yes}


def _format_verification(result: Result) -> str:
    advice = "; a run that reads them computes them again, and `store gc KEY` removes them" if result["damaged"] else ""
    return format_artifact_table(
        result["damaged"], f"{result['checked']} checked, {len(result['damaged'])} damaged{advice}"
    )


def _format_garbage(result: Result) -> str:
    if not result["garbage"]:
        return "nothing to remove"
    action = "removed" if result["removed"] else "pass --yes to remove them"
    return format_artifact_table(result["garbage"], f"{format_total(result['garbage'])}: {action}")


COMMANDS = {
    **QUERY_COMMANDS,
    "show": Command(
        ShowConfig, _show_manifest, positional=("key",), format_result=lambda result: json.dumps(result, indent=2)
    ),
    "export": Command(ExportConfig, _export_artifact, positional=("key",)),
    "verify": Command(
        VerifyConfig,
        _verify_artifacts,
        format_result=_format_verification,
        exit_status=lambda result: int(bool(result["damaged"])),
    ),
    "gc": Command(GarbageCollectionConfig, _collect_garbage, positional=("keys",), format_result=_format_garbage),
}
