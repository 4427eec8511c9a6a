"""Listing, verification and recovery of a store's contents, and garbage collection."""

import logging
import re
import time
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from heapq import nlargest
from itertools import batched
from typing import Any

from simyard.errors import InputError
from simyard.runtime.io.atomic import TEMPORARY_NAME_PATTERN
from simyard.store.artifact import (
    ARTIFACTS_DIRECTORY,
    CHECKPOINT_NAME,
    MANIFEST_NAME,
    QUARANTINE_NAME_PATTERN,
    Artifact,
    get_entry_directory,
)
from simyard.store.backend import MAX_CONCURRENT_REQUESTS, FileInfo
from simyard.store.digests import hash_stream
from simyard.store.eviction import SECONDS_PER_DAY, EvictionPolicy
from simyard.store.keys import KEY_DIGITS, STEP_PATTERN, Recipe, get_subject
from simyard.store.leases import list_leased_subjects, remove_expired_leases
from simyard.store.manifest import WRITER_PATTERN, FileRecord, Manifest, NewerFormatError, hash_content
from simyard.store.runs import read_last_uses
from simyard.store.store import Store

log = logging.getLogger(__name__)

LEFTOVER_AGE_DAYS = 7
"""Files with no manifest may be a running job's, so they stay until their entry has been unchanged for this long."""
_DELETE_BATCH_SIZE = 200

# Files that do not match are not simyard's, and are never listed or removed.
_STORE_FILE_PATTERN = re.compile(
    rf"(?P<step>{STEP_PATTERN})/(?P<key>[0-9a-f]{{{KEY_DIGITS}}})/(?P<name>{re.escape(MANIFEST_NAME)}|"
    rf"{CHECKPOINT_NAME}|{QUARANTINE_NAME_PATTERN}|{TEMPORARY_NAME_PATTERN}|{WRITER_PATTERN}/.+)"
)

FilesByEntry = dict[tuple[str, str], dict[str, FileInfo]]
"""The files of each entry, by step and key."""


def _create_reader_pool(store: Store) -> ThreadPoolExecutor:
    """Many threads hide network latency. On a local disk they would only contend for the GIL."""
    return ThreadPoolExecutor(2 if store.backend.is_local else MAX_CONCURRENT_REQUESTS)


def _is_manifest_name(name: str) -> bool:
    return name == MANIFEST_NAME or ("/" not in name and re.fullmatch(QUARANTINE_NAME_PATTERN, name) is not None)


@dataclass
class StoreEntry:
    """Everything stored under one key."""

    step: str
    key: str
    files: dict[str, FileInfo]
    artifacts: dict[str, Artifact | None] = field(default_factory=dict)
    """By the file name of the published or quarantined manifest. None stands for a corrupt manifest."""
    format_error: NewerFormatError | None = None

    @property
    def artifact(self) -> Artifact | None:
        """The published artifact, if its manifest is valid."""
        return self.artifacts.get(MANIFEST_NAME)

    @property
    def has_corrupt_manifest(self) -> bool:
        return self.artifact is None and MANIFEST_NAME in self.artifacts

    def list_recoverable_writers(self) -> list[str]:
        """Return the writers whose files are quarantined or may belong to a corrupt manifest, newest first."""
        known_writers = {artifact.manifest.writer for artifact in self.artifacts.values() if artifact}
        names = sorted((name for name in self.files if "/" in name), key=lambda name: -self.files[name].modified_s)
        return [
            writer
            for writer in dict.fromkeys(name.partition("/")[0] for name in names)
            if (writer in known_writers or None in self.artifacts.values())
            and not (self.artifact and writer == self.artifact.manifest.writer)
        ]

    def list_artifact_files(self, manifest_name: str) -> list[str]:
        """Return the names of a manifest and its files. A corrupt manifest may own any unpublished file."""
        artifact = self.artifacts[manifest_name]
        writers = [artifact.manifest.writer] if artifact else self.list_recoverable_writers()
        return [manifest_name, *(name for name in self.files if name.partition("/")[0] in writers)]


@dataclass(frozen=True)
class Garbage:
    """Files of one entry that can be deleted."""

    entry: StoreEntry
    reason: str
    files: list[str]

    @property
    def size_bytes(self) -> int:
        return sum(self.entry.files[name].size_bytes for name in self.files)


def list_entry_names(store: Store, key_prefix: str = "") -> list[tuple[str, str]]:
    """Return the step and key of each entry directory whose key begins with `key_prefix`, without listing files."""

    def list_keys(step: str) -> list[tuple[str, str]]:
        return [(step, key) for key in store.backend.list_directories(f"{ARTIFACTS_DIRECTORY}/{step}", key_prefix)]

    with _create_reader_pool(store) as pool:
        steps = store.backend.list_directories(ARTIFACTS_DIRECTORY)
        return [name for names in pool.map(list_keys, steps) for name in names]


def list_entry_files(store: Store, *, step: str = "", step_prefix: str = "", key_prefix: str = "") -> FilesByEntry:
    """Return the files of each matching entry, by step and key. No manifest is read."""
    if key_prefix:
        directories = ["/".join(name) for name in list_entry_names(store, key_prefix) if step in ("", name[0])]
    else:
        directories = [step] if step else store.backend.list_directories(ARTIFACTS_DIRECTORY, step_prefix)
    paths = [f"{ARTIFACTS_DIRECTORY}/{directory}" for directory in directories]
    files_by_entry: FilesByEntry = defaultdict(dict)
    with _create_reader_pool(store) as pool:
        listings = (map if store.backend.is_local else pool.map)(store.backend.list_files, paths)
        for directory, files in zip(directories, listings, strict=True):
            for path, info in files.items():
                if match := _STORE_FILE_PATTERN.fullmatch(f"{directory}/{path}"):
                    files_by_entry[match["step"], match["key"]][match["name"]] = info
    return files_by_entry


def list_entries(
    store: Store, *, step: str = "", step_prefix: str = "", key_prefix: str = "", limit: int | None = None
) -> list[StoreEntry]:
    """Return the matching entries of a store, sorted by step and key. A newer format logs a warning.

    With `limit`, only that many of the most recently modified entries are read.
    """
    files_by_entry = list_entry_files(store, step=step, step_prefix=step_prefix, key_prefix=key_prefix)
    return read_entries(store, select_newest(files_by_entry, limit))


def select_newest(files_by_entry: FilesByEntry, limit: int | None) -> FilesByEntry:
    """Return the `limit` most recently modified entries, or all of them if `limit` is None."""
    if limit is None:
        return files_by_entry
    return dict(nlargest(limit, files_by_entry.items(), lambda item: max(info.modified_s for info in item[1].values())))


def read_entries(store: Store, files_by_entry: FilesByEntry) -> list[StoreEntry]:
    """Read the manifests of listed entries, and return the entries sorted by step and key."""

    def read_entry(step_and_key: tuple[str, str]) -> StoreEntry:
        entry = StoreEntry(*step_and_key, files_by_entry[step_and_key])
        for name in filter(_is_manifest_name, entry.files):
            try:
                content = store.backend.read(f"{get_entry_directory(*step_and_key)}/{name}")
                entry.artifacts[name] = Artifact(store.url, Manifest.parse(content, key=entry.key))
            except FileNotFoundError:
                continue
            except NewerFormatError as error:
                entry.format_error = error
            except ValueError:
                entry.artifacts[name] = None
        return entry

    with _create_reader_pool(store) as pool:
        entries = list((map if store.backend.is_local else pool.map)(read_entry, sorted(files_by_entry)))
    if errors := [entry.format_error for entry in entries if entry.format_error]:
        log.warning("skipping %d of the artifacts: %s", len(errors), errors[0])
    return entries


def _find_entry(store: Store, key_prefix: str) -> StoreEntry:
    entries = [entry for entry in list_entries(store, key_prefix=key_prefix) if entry.artifacts or entry.format_error]
    if len(entries) != 1:
        subject = f"{len(entries)} artifacts have" if entries else "no artifact has"
        raise InputError(f"{subject} a key that begins with {key_prefix!r} in {store.url}; see `simyard store ls`")
    if entries[0].format_error:
        raise entries[0].format_error
    return entries[0]


def find_artifact_by_prefix(store: Store, key_prefix: str, *, writer: str | None = None) -> Artifact:
    """Return the one artifact whose key begins with `key_prefix`.

    Args:
        store: The store to search.
        key_prefix: The first digits of the key.
        writer: Selects a quarantined version. By default the published one is returned, or else the newest.
            If its manifest is corrupt, one is rebuilt in memory from the files as they are now.
    """
    entry = _find_entry(store, key_prefix)
    writers = [*([entry.artifact.manifest.writer] if entry.artifact else []), *entry.list_recoverable_writers()]
    writer = writer or next(iter(writers), None)
    for artifact in entry.artifacts.values():
        if artifact and writer in (None, artifact.manifest.writer):
            return artifact
    if writer is None or writer not in writers:
        raise InputError(f"artifact {entry.key} has no files of writer {writer}; its writers are {writers}")
    log.warning("the manifest of %s is corrupt, so its files cannot be checked against their checksums", entry.key)
    return _rebuild_artifact(store, entry, writer)


def _rebuild_artifact(store: Store, entry: StoreEntry, writer: str) -> Artifact:
    files = {}
    for name, info in entry.files.items():
        if name.startswith(f"{writer}/"):
            with store.backend.open(f"{get_entry_directory(entry.step, entry.key)}/{name}") as file:
                files[name.partition("/")[2]] = FileRecord(size_bytes=info.size_bytes, blake3=hash_stream(file))
    manifest = Manifest(
        key=entry.key,
        recipe=Recipe(step=entry.step, source="", settings={}, versions={}),
        writer=writer,
        files=files,
        result={},
        digest=hash_content(files, {}),
        keep=True,
        created_at=datetime.now(UTC),
        duration_s=0,
    )
    return Artifact(store.url, manifest)


def list_quarantined(entries: Iterable[StoreEntry]) -> list[dict[str, str]]:
    """Return the `key`, `step` and `writer` of each set of files that only `simyard store export` can reach."""
    return [
        {"key": entry.key, "step": entry.step, "writer": writer}
        for entry in entries
        for writer in entry.list_recoverable_writers()
    ]


def verify_store(store: Store) -> dict[str, Any]:
    """Read every published artifact, and change nothing.

    Returns:
        `checked`, the number of artifacts, and `damaged`, the `key`, `step` and `fault` of each corrupt one.
    """

    def find_corruption(entry: StoreEntry) -> str | None:
        return store.find_corruption(entry.artifact) if entry.artifact else "the manifest is corrupt"

    published = [entry for entry in list_entries(store) if MANIFEST_NAME in entry.artifacts]
    with _create_reader_pool(store) as pool:
        faults = zip(published, pool.map(find_corruption, published), strict=True)
        corrupt = [{"key": entry.key, "step": entry.step, "fault": fault} for entry, fault in faults if fault]
    return {"checked": len(published), "damaged": corrupt}


def find_garbage(
    store: Store,
    *,
    older_than_days: float | None = None,
    keys: Iterable[str] = (),
    policy: EvictionPolicy | None = None,
) -> list[Garbage]:
    """Return what `collect` may delete: old leftovers of killed runs, and the artifacts that the arguments select.

    Entries of a leased subject or of a newer format are never selected.

    Args:
        store: The store to search.
        older_than_days: Select artifacts older than this, unless they are marked `keep` or their manifest is corrupt.
        keys: Select these artifacts, by key prefix, with their quarantined versions.
        policy: Select the artifacts that meet it and `older_than_days`, unless they are marked `keep`.
    """
    named_keys = {_find_entry(store, key).key for key in keys}
    garbage, leased_subjects = [], list_leased_subjects(store.backend)
    if leased_subjects:
        log.warning("a run is using %s, so those artifacts are left alone", " and ".join(sorted(leased_subjects)))
    entries, evictable = list_entries(store), dict[str, StoreEntry]()
    for entry in entries:
        if get_subject(entry.step) in leased_subjects or entry.format_error:
            continue
        if policy and not (entry.step.startswith(policy.step) or entry.key in named_keys):
            continue
        age_days = (time.time() - max(info.modified_s for info in entry.files.values())) / SECONDS_PER_DAY
        is_old, is_stale = older_than_days is not None and age_days > older_than_days, age_days > LEFTOVER_AGE_DAYS
        if policy and (is_old or older_than_days is None) and entry.key not in named_keys:
            evictable[entry.key], is_old = entry, False
        selected, retained = set(entry.files if is_stale else ()), set[str]()
        for name, artifact in entry.artifacts.items():
            is_expired = is_old or (is_stale and name != MANIFEST_NAME)
            is_garbage = entry.key in named_keys or (is_expired and artifact is not None and not artifact.manifest.keep)
            (selected if is_garbage else retained).update(entry.list_artifact_files(name))
        if names := sorted(selected - retained):
            reason = "named" if entry.key in named_keys else "old" if MANIFEST_NAME in names else "leftover"
            garbage.append(Garbage(entry, reason, names))
    return _add_evicted(store, garbage, entries, evictable, policy) if policy else garbage


def _add_evicted(
    store: Store,
    garbage: list[Garbage],
    entries: list[StoreEntry],
    evictable: dict[str, StoreEntry],
    policy: EvictionPolicy,
) -> list[Garbage]:
    """Return `garbage` and the published artifacts among `evictable` that `policy` selects."""
    garbage_by_key = {item.entry.key: item for item in garbage}
    size_bytes = sum(info.size_bytes for entry in entries for info in entry.files.values())
    size_bytes -= sum(item.size_bytes for item in garbage)
    max_size_bytes = -1 if policy.max_size_bytes is None else policy.max_size_bytes
    artifacts = [entry.artifact for entry in entries if entry.artifact]
    for artifact in policy.list_candidates(artifacts, read_last_uses(store.backend)):
        if size_bytes > max_size_bytes and (entry := evictable.get(artifact.key)):
            if any(other is None or other.manifest.keep for other in entry.artifacts.values()):
                continue
            item = Garbage(entry, policy.reason, entry.list_artifact_files(MANIFEST_NAME))
            size_bytes -= item.size_bytes
            leftovers = garbage_by_key[entry.key].files if entry.key in garbage_by_key else []
            garbage_by_key[entry.key] = Garbage(entry, item.reason, sorted({*item.files, *leftovers}))
    if size_bytes > max_size_bytes >= 0:
        log.warning("%s MB would remain: the rest is kept, in use or not selected", f"{size_bytes / 1e6:,.1f}")
    return list(garbage_by_key.values())


def collect_garbage(store: Store, garbage: Iterable[Garbage]) -> list[Garbage]:
    """Delete `garbage` in batches, and return what was deleted. What has changed or been leased since is skipped."""
    remove_expired_leases(store.backend)
    return [item for batch in batched(garbage, _DELETE_BATCH_SIZE) for item in _collect_batch(store, batch)]


def _collect_batch(store: Store, batch: Iterable[Garbage]) -> list[Garbage]:
    """Delete the manifests, check the leases again, then delete the files.

    A run takes its lease before its look-up. So it either finds no manifest, or its lease is seen here and the
    manifest is restored.
    """
    backend = store.backend

    def get_path(item: Garbage, name: str) -> str:
        return f"{get_entry_directory(item.entry.step, item.entry.key)}/{name}"

    def is_unchanged(item: Garbage) -> bool:
        current = backend.list_files(get_entry_directory(item.entry.step, item.entry.key))
        return all(
            current.get(name) == item.entry.files.get(name)
            for name in {*current, *item.entry.files}
            if _is_manifest_name(name)
        )

    def read_manifest(item: Garbage) -> bytes | None:
        with suppress(FileNotFoundError):
            return backend.read(get_path(item, MANIFEST_NAME)) if MANIFEST_NAME in item.files else None
        return None

    leased_subjects = list_leased_subjects(backend)
    items = [item for item in batch if get_subject(item.entry.step) not in leased_subjects]
    with _create_reader_pool(store) as pool:
        states = zip(items, list(pool.map(read_manifest, items)), pool.map(is_unchanged, items), strict=True)
        manifests = [(item, content) for item, content, unchanged in states if unchanged]
    backend.remove_many([get_path(item, MANIFEST_NAME) for item, content in manifests if content is not None])
    deleted, leased_subjects = [], list_leased_subjects(backend)
    for item, content in manifests:
        if get_subject(item.entry.step) not in leased_subjects:
            deleted.append(item)
        elif content is not None:
            backend.write(get_path(item, MANIFEST_NAME), content, overwrite=False)
    backend.remove_many([get_path(item, name) for item in deleted for name in item.files if name != MANIFEST_NAME])
    return deleted
