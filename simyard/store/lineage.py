"""The artifacts from which an artifact or an exported file was made."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from simyard.errors import InputError
from simyard.store.artifact import Artifact
from simyard.store.backend import MAX_CONCURRENT_REQUESTS
from simyard.store.exports import ExportManifest
from simyard.store.maintenance import list_entry_names
from simyard.store.store import Store

EntryName = tuple[str, str]
"""A step and a key."""

_INPUT_KEY_PATTERN = re.compile(r'"artifact"[,:] "([0-9a-f]{32})"')


def find_exported_entries(path: Path) -> tuple[list[EntryName], list[str]]:
    """Return the artifacts behind an exported file or directory, and the names of its files that have changed since.

    Raises:
        InputError: If no `.simyard.json` in or above `path` lists it.
    """
    path = path.resolve()
    for directory in [path, *path.parents] if path.is_dir() else path.parents:
        manifest, entries, changed_names = ExportManifest.read(directory), [], []
        for export in manifest.exports:
            if names := [name for name in export.files if (directory / name).is_relative_to(path)]:
                entries.append((export.provenance["step"], export.key))
                changed_names += [name for name in names if not manifest.is_file_unmodified(directory, name)]
        if entries:
            return entries, changed_names
    raise InputError(f"{path} was not exported by simyard: no .simyard.json in its directory or above lists it")


def trace_lineage(store: Store, roots: list[EntryName]) -> dict[EntryName, tuple[Artifact | None, list[EntryName]]]:
    """Return `roots` and all their ancestors, breadth first, each with its artifact, if present, and its inputs."""
    step_by_key: dict[str, str] = {}

    def open_artifact(name: EntryName) -> Artifact | None:
        with suppress(ValueError):
            return store.open(*name) if name[0] else None
        return None

    def list_inputs(artifact: Artifact) -> list[EntryName]:
        names = [(name.partition("/")[0], name.partition("/")[2]) for name in artifact.manifest.provenance.inputs]
        recorded_keys = {key for _, key in names}
        keys = dict.fromkeys(_INPUT_KEY_PATTERN.findall(json.dumps(artifact.manifest.recipe.settings)))
        unrecorded_keys = [key for key in keys if key not in recorded_keys]  # Without provenance, only keys are known.
        if unrecorded_keys and not step_by_key:
            step_by_key.update((key, step) for step, key in list_entry_names(store))
        return names + [(step_by_key.get(key, ""), key) for key in unrecorded_keys]

    lineage: dict[EntryName, tuple[Artifact | None, list[EntryName]]] = {}
    level = list(dict.fromkeys(roots))
    with ThreadPoolExecutor(1 if store.backend.is_local else MAX_CONCURRENT_REQUESTS) as pool:
        while level:
            for name, artifact in zip(level, pool.map(open_artifact, level), strict=True):
                lineage[name] = artifact, list_inputs(artifact) if artifact else []
            level = list(dict.fromkeys(name for child in level for name in lineage[child][1] if name not in lineage))
    return lineage
