"""Looking up artifacts, and computing and publishing the missing ones."""

import logging
import shutil
import socket
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path

from simyard.errors import InputError, SimyardError, translate_write_errors
from simyard.runtime.io.atomic import sync_path, sync_tree
from simyard.runtime.ml.checkpoints import Checkpoints
from simyard.store.artifact import (
    CHECKPOINT_NAME,
    MANIFEST_NAME,
    Artifact,
    get_entry_directory,
    get_quarantine_name,
    quarantine_manifest,
)
from simyard.store.backend import MAX_CONCURRENT_REQUESTS, Backend
from simyard.store.digests import hash_bytes, list_files
from simyard.store.keys import Recipe
from simyard.store.manifest import FileRecord, Manifest, hash_content
from simyard.store.provenance import Provenance, get_process_provenance
from simyard.store.results import encode_result

log = logging.getLogger(__name__)

used_keys: ContextVar[set[str] | None] = ContextVar("used_keys", default=None)
"""Collects the keys that a run finds or creates, so that one record at its end gives their last use."""


def record_use(artifacts: Iterable[Artifact | None]) -> None:
    """Add the keys of `artifacts` to `used_keys`, if that is set."""
    if (keys := used_keys.get()) is not None:
        keys.update([artifact.key for artifact in artifacts if artifact])


@dataclass(frozen=True)
class Workspace:
    """The first argument of a step."""

    folder: Path
    """Every file written here becomes part of the artifact."""
    checkpoints: Checkpoints
    """State that survives a killed attempt at the same key."""


ComputeFunction = Callable[[Workspace], object]


@cache
def _check_writable(url: str) -> None:
    """S3 is first written after the work, so probe it beforehand, once in each process."""
    Backend(url).check(write=True)


@contextmanager
def _ignore_cleanup_failure() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        log.warning("unused files stay until `simyard store gc` removes them: %s", error)


class _CheckpointFile:
    """The checkpoint of one key: its checksum, a newline and the state."""

    def __init__(self, backend: Backend, name: str, *, resume: bool) -> None:
        self._backend, self._name, self._can_resume = backend, name, resume
        self._may_exist = not resume

    def read(self) -> bytes | None:
        if not self._can_resume:
            return None
        try:
            digest, _, state = self._backend.read(self._name).partition(b"\n")
        except FileNotFoundError:
            return None
        self._may_exist = True
        if digest == hash_bytes(state).encode():
            return state
        log.warning("the checkpoint %s is corrupt, so its step restarts", self._name)
        return None

    def write(self, state: bytes) -> None:
        self._backend.write(self._name, hash_bytes(state).encode() + b"\n" + state, overwrite=True)
        self._may_exist = self._can_resume = True

    def remove(self) -> None:
        if self._may_exist:
            self._may_exist = False
            with _ignore_cleanup_failure():
                self._backend.remove(self._name)


class Store:
    """Artifacts under one directory or `s3://` URL. Any number of processes and machines may share it."""

    def __init__(self, url: str | Path) -> None:
        self.backend = Backend(url)
        self.url = self.backend.url

    def cached(
        self, recipe: Recipe, compute: ComputeFunction, *, force: bool = False, keep: bool = False
    ) -> tuple[Artifact, bool]:
        """Return the artifact of `recipe`, computing it on a miss, and whether it was a cache hit."""
        if not force and (artifact := self.find(recipe)):
            return artifact, True
        return self.create(recipe, compute, replace=force, keep=keep), False

    def find(self, recipe: Recipe, *, verify_checksums: bool | None = None) -> Artifact | None:
        """Return the artifact of `recipe`, or None if it is absent or corrupt. A corrupt one is quarantined.

        Args:
            recipe: The step and inputs to look up.
            verify_checksums: Read every file now. Otherwise a local look-up checks file sizes, an S3 look-up reads
                only the manifest, and each checksum is verified when its file is read.

        Raises:
            InputError: If the store cannot be read, or the artifact has a newer format.
        """
        key = recipe.key
        directory = get_entry_directory(recipe.step, key)
        if (content := self._read_manifest(directory)) is None:
            return None
        artifact = self._validate_artifact(content, key, verify_checksums=bool(verify_checksums))
        if artifact is None:
            quarantine_manifest(self.backend, directory, content)
        record_use([artifact])
        return artifact

    def find_many(self, recipes: Iterable[Recipe], *, verify_checksums: bool | None = None) -> list[Artifact | None]:
        """Return `find` of each recipe, in order. On S3 the look-ups are concurrent, with one request each."""
        find = partial(self.find, verify_checksums=verify_checksums)
        if self.backend.is_local:
            return list(map(find, recipes))
        with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as pool:
            artifacts = list(pool.map(find, recipes))
        record_use(artifacts)
        return artifacts

    def open(self, step: str, key: str) -> Artifact | None:
        """Return the artifact under `key` without checking its files, or None if there is none.

        Raises:
            ValueError: If the manifest is corrupt.
        """
        content = self._read_manifest(get_entry_directory(step, key))
        return None if content is None else Artifact(self.url, Manifest.parse(content, key=key))

    def find_corruption(self, artifact: Artifact) -> str | None:
        """Read every file of `artifact`. Return a description of the first corrupt one, or None."""
        return next(filter(None, (file.verify_checksum() for file in artifact.files())), None)

    def create(
        self,
        recipe: Recipe,
        compute: ComputeFunction,
        *,
        replace: bool = False,
        keep: bool = False,
        provenance: Provenance | None = None,
    ) -> Artifact:
        """Run `compute`, and publish the files that it wrote and the value that it returned.

        Args:
            recipe: Determines the key.
            compute: Takes a Workspace. See `encode_result` for what it may return.
            replace: Ignore any checkpoint and replace an existing artifact. Otherwise the first writer wins.
            keep: Exempt the artifact from garbage collection by age, and flush its files to the disk. Other files
                are not flushed: after a power loss their checksums fail, and they are computed again.
            provenance: Recorded outside the key, with this machine as its host. Default: that of this process.

        Returns:
            The published artifact, which is another writer's if that one finished first.
        """
        self.backend.require_writable()
        provenance = (provenance or get_process_provenance()).model_copy(update={"host": socket.gethostname()})
        key, writer = recipe.key, uuid.uuid4().hex[:12]
        entry_directory = get_entry_directory(recipe.step, key)
        checkpoint = _CheckpointFile(self.backend, f"{entry_directory}/{CHECKPOINT_NAME}", resume=not replace)
        checkpoint.remove()
        started_s = time.monotonic()
        with self._create_workspace(f"{entry_directory}/{writer}") as (directory, retain_on_failure):
            value = compute(Workspace(directory, Checkpoints(checkpoint.read, checkpoint.write)))
            if keep:
                retain_on_failure()
            result, paths = encode_result(value, directory), list_files(directory)
            files = {name: FileRecord.from_path(path) for name, path in paths.items()}
            manifest = Manifest(
                key=key,
                recipe=recipe,
                writer=writer,
                files=files,
                result=result,
                digest=hash_content(files, result),
                keep=keep,
                created_at=datetime.now(UTC),
                duration_s=round(time.monotonic() - started_s, 3),
                provenance=provenance,
            )
            artifact = Artifact(self.url, manifest)
            if not self.backend.is_local:
                self.backend.upload({f"{artifact.files_directory}/{name}": path for name, path in paths.items()})
            elif keep:
                sync_tree(directory)
                for parent in directory.parents[1:3]:
                    sync_path(parent)
            if self.backend.is_local:
                retain_on_failure()  # A write that reports failure may still have published the manifest.
            published, superseded = self._publish(artifact, replace)
        if superseded:
            with _ignore_cleanup_failure():
                self.backend.remove_directory(superseded.files_directory)
        checkpoint.remove()
        record_use([published])
        return published

    def delete_artifact(self, artifact: Artifact) -> None:
        """Delete `artifact` and its files, but not an artifact that has since replaced it."""
        with suppress(ValueError):
            if self.open(artifact.manifest.recipe.step, artifact.key) == artifact:
                self.backend.remove(f"{artifact.entry_directory}/{MANIFEST_NAME}")
        self.backend.remove_directory(artifact.files_directory)

    def _read_manifest(self, entry_directory: str) -> bytes | None:
        try:
            return self.backend.read(f"{entry_directory}/{MANIFEST_NAME}")
        except FileNotFoundError:
            return None

    def _validate_artifact(self, content: bytes, key: str, *, verify_checksums: bool) -> Artifact | None:
        """Return the artifact whose manifest is `content`, or log a warning and return None if it is corrupt."""
        try:
            artifact = Artifact(self.url, Manifest.parse(content, key=key))
        except ValueError:
            log.warning("the manifest of %s is corrupt, so it is quarantined and computed again", key)
            return None
        if corruption := self.find_corruption(artifact) if verify_checksums else self._find_size_mismatch(artifact):
            log.warning("%s is corrupt, so it is quarantined and computed again: %s", artifact, corruption)
            return None
        return artifact

    def _find_size_mismatch(self, artifact: Artifact) -> str | None:
        for name, record in artifact.manifest.files.items() if self.backend.is_local else ():
            try:
                if self.backend.get_size(f"{artifact.files_directory}/{name}") != record.size_bytes:
                    return f"{name} has the wrong size"
            except FileNotFoundError:
                return f"{name} is missing"
        return None

    def _publish(self, artifact: Artifact, replace: bool) -> tuple[Artifact, Artifact | None]:
        """Write the manifest. Return the published artifact, and any whose files are now unreferenced."""
        directory, content = artifact.entry_directory, artifact.manifest.serialize()
        while not self.backend.write(f"{directory}/{MANIFEST_NAME}", content, overwrite=False):
            if (existing_content := self._read_manifest(directory)) is None:
                continue
            if existing_content == content:  # A request succeeded, but its response was lost and it was retried.
                break
            existing = self._validate_artifact(existing_content, artifact.key, verify_checksums=not replace)
            if existing and not replace:
                return existing, artifact
            if existing is None:  # Copied, not renamed, so that this works without permission to delete.
                self.backend.write(get_quarantine_name(directory, existing_content), existing_content, overwrite=True)
            self.backend.write(f"{directory}/{MANIFEST_NAME}", content, overwrite=True)
            return artifact, existing
        return artifact, None

    @contextmanager
    def _create_workspace(self, name: str) -> Iterator[tuple[Path, Callable[[], None]]]:
        """Yield a local directory for the files `name`, and a function that stops a failure from deleting it."""
        is_retained, is_local = False, self.backend.is_local

        def retain_on_failure() -> None:
            nonlocal is_retained
            is_retained = True

        if not is_local:
            _check_writable(self.url)
        with translate_write_errors(f"the store {self.url}" if is_local else "the temporary directory"):
            directory = Path(self.backend.path(name) if is_local else tempfile.mkdtemp(prefix="simyard-"))
            directory.mkdir(parents=True, exist_ok=True)
            try:
                yield directory, retain_on_failure
            except BaseException:
                if is_retained:
                    log.warning("publishing failed; the step's finished files are in %s", directory)
                elif is_local:
                    with suppress(SimyardError):
                        self.backend.remove_directory(name)
                else:
                    shutil.rmtree(directory, ignore_errors=True)
                raise
            if not is_local:
                shutil.rmtree(directory, ignore_errors=True)
