"""One short description of each artifact, for listings. Those of large steps are cached on the user's disk.

A cached summary is used only while the store's own listing shows its manifest unchanged, so it is never stale.
"""

from collections import defaultdict
from typing import Any, NamedTuple

from simyard.runtime.io.user_cache import read_cached_value, write_cached_value
from simyard.store.artifact import MANIFEST_NAME
from simyard.store.backend import FileInfo
from simyard.store.differences import Digest, describe_settings, flatten_settings, flatten_values, select_scalars
from simyard.store.digests import hash_json
from simyard.store.maintenance import list_entry_files, list_quarantined, read_entries, select_newest
from simyard.store.manifest import Manifest
from simyard.store.results import decode_result
from simyard.store.store import Store

_CACHE_VERSION = 1
"""Increase it when the content of a summary changes."""
_MIN_CACHED_COUNT = 100


class Summary(NamedTuple):
    """The JSON values that describe one artifact."""

    key: str
    created_s: float
    created_at: str
    size_bytes: int
    label: str | None
    code: str
    """The digest of its code and library versions."""
    settings: dict[str, Any]
    result: dict[str, Any]


def _summarize_manifest(manifest: Manifest) -> Summary:
    return Summary(
        manifest.key,
        manifest.created_at.timestamp(),
        manifest.created_at.isoformat(timespec="seconds"),
        manifest.size_bytes,
        manifest.provenance.label,
        str(Digest("code", hash_json([manifest.recipe.source, manifest.recipe.versions]))),
        describe_settings(flatten_settings(manifest.recipe.settings)),
        select_scalars(flatten_values(decode_result(manifest.result))),
    )


def _get_cache_name(store: Store, step: str) -> str:
    return f"summaries/{hash_json([_CACHE_VERSION, store.url, step])[:32]}"


def _get_signature(key: str, files: dict[str, FileInfo]) -> str:
    """Return text that changes when the entry's manifest is rewritten, or a file is added or removed."""
    manifest = files.get(MANIFEST_NAME)
    return f"{key} {len(files)} {manifest and (manifest.size_bytes, manifest.modified_s, manifest.etag)}"


def list_summaries(
    store: Store, *, step_prefix: str = "", limit: int | None = None
) -> tuple[dict[str, list[Summary]], list[dict[str, str]]]:
    """Return the summaries of the published artifacts by step, and `list_quarantined` of the same entries.

    With `limit`, only that many of the most recently modified entries are included.
    """
    files_by_entry = select_newest(list_entry_files(store, step_prefix=step_prefix), limit)
    caches = {
        step: read_cached_value(_get_cache_name(store, step)) or {} for step in {step for step, _ in files_by_entry}
    }
    summaries: dict[str, list[Summary]] = defaultdict(list)
    new_caches: dict[str, dict[str, Summary]] = defaultdict(dict)
    uncached = {}
    for (step, key), files in files_by_entry.items():
        if values := caches[step].get(signature := _get_signature(key, files)):
            new_caches[step][signature] = summary = Summary(*values)
            summaries[step].append(summary)
        else:
            uncached[step, key] = files
    entries = read_entries(store, uncached)
    quarantined = list_quarantined(entries)
    quarantined_keys = {item["key"] for item in quarantined}
    for entry in entries:
        if entry.artifact:
            summaries[entry.step].append(summary := _summarize_manifest(entry.artifact.manifest))
            if entry.key not in quarantined_keys and not entry.format_error:
                new_caches[entry.step][_get_signature(entry.key, entry.files)] = summary
    for step, cache in new_caches.items() if limit is None else ():
        if len(cache) >= _MIN_CACHED_COUNT and cache.keys() != caches[step].keys():
            write_cached_value(_get_cache_name(store, step), cache)
    return summaries, quarantined
