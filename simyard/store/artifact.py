"""References to artifacts and their files. Every read verifies the file's checksum."""

import io
import json
import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

from blake3 import blake3

from simyard.errors import InputError, SimyardError
from simyard.store.backend import Backend
from simyard.store.digests import hash_bytes
from simyard.store.manifest import Manifest
from simyard.store.results import decode_result

log = logging.getLogger(__name__)

ARTIFACTS_DIRECTORY = "artifacts"
MANIFEST_NAME = "manifest.json"
CHECKPOINT_NAME = "checkpoint"
QUARANTINE_NAME_PATTERN = r"quarantine\.[0-9a-f]{12}\.json"
_CHUNK_BYTES = 1 << 20
_SINGLE_REQUEST_BYTES = 16 << 20


class CorruptArtifactError(SimyardError):
    """A stored file is missing or altered. Its artifact has been quarantined, so the next request computes it."""


def get_entry_directory(step: str, key: str) -> str:
    """Return the directory, relative to the store, that holds everything stored under `key`."""
    return f"{ARTIFACTS_DIRECTORY}/{step}/{key}"


def get_quarantine_name(directory: str, manifest_content: bytes) -> str:
    """Return the name that a manifest in the entry `directory` has once it is quarantined."""
    return f"{directory}/quarantine.{hash_bytes(manifest_content)[:12]}.json"


def quarantine_manifest(backend: Backend, directory: str, content: bytes) -> None:
    """Rename the manifest that was read as `content`, so that look-ups miss it. Failure is logged, not raised."""
    try:
        with suppress(FileNotFoundError):
            if backend.read(f"{directory}/{MANIFEST_NAME}") == content:
                backend.rename(f"{directory}/{MANIFEST_NAME}", get_quarantine_name(directory, content))
    except InputError as error:
        log.warning("cannot quarantine %s: %s", directory, error)


def quarantine_artifact(artifact: "Artifact") -> None:
    """Hide `artifact` from look-ups, unless another has replaced it. Its files stay, for `simyard store export`."""
    backend = Backend(artifact.store_url)
    with suppress(FileNotFoundError, ValueError):
        content = backend.read(f"{artifact.entry_directory}/{MANIFEST_NAME}")
        if Manifest.parse(content, key=artifact.key).writer == artifact.manifest.writer:
            quarantine_manifest(backend, artifact.entry_directory, content)


@dataclass(frozen=True)
class Artifact:
    """A small reference to a step's files and result."""

    store_url: str
    manifest: Manifest

    @property
    def key(self) -> str:
        return self.manifest.key

    @cached_property
    def result(self) -> Any:
        """What the step returned, after a round trip through JSON. None is returned as an empty dict."""
        return decode_result(self.manifest.result)

    @property
    def entry_directory(self) -> str:
        return get_entry_directory(self.manifest.recipe.step, self.key)

    @property
    def files_directory(self) -> str:
        return f"{self.entry_directory}/{self.manifest.writer}"

    def __getitem__(self, name: str) -> "StoredFile":
        if name not in self.manifest.files:
            raise KeyError(f"{self.manifest.recipe.step} wrote no file {name}")
        return StoredFile(self, name)

    def files(self) -> list["StoredFile"]:
        return [StoredFile(self, name) for name in self.manifest.files]

    def cache_identity(self) -> dict[str, str]:
        return {"artifact": self.key, "digest": self.manifest.digest}

    def __repr__(self) -> str:
        return f"Artifact({self.manifest.recipe.step} {self.key})"


@dataclass(frozen=True)
class StoredFile:
    """One file of an artifact. As a step's argument it is keyed by its content alone.

    `read`, `load` and `copy_to` quarantine the artifact and raise CorruptArtifactError if the checksum does not match.
    """

    artifact: Artifact
    name: str

    def cache_identity(self) -> dict[str, str]:
        return {"file": self.artifact.manifest.files[self.name].blake3}

    def read(self) -> bytes:
        """Return the file's content."""
        content = io.BytesIO()
        self._copy_verified(content)
        return content.getvalue()

    def load(self) -> Any:
        """Parse a .json, .npy or .npz file. Nothing is unpickled."""
        if self.name.endswith(".json"):
            return json.loads(self.read())
        import numpy as np

        return np.load(io.BytesIO(self.read()), allow_pickle=False)

    def copy_to(self, path: Path) -> None:
        """Copy the file to `path`, creating its directory. A failed copy is deleted."""
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with path.open("wb") as file:
                self._copy_verified(file)
        except BaseException:
            path.unlink(missing_ok=True)
            raise

    def verify_checksum(self, sink: BinaryIO | None = None) -> str | None:
        """Read the file, into `sink` if given. Return a description of the corruption, or None if it is intact."""
        digest = blake3()
        try:
            for chunk in self._read_chunks():
                digest.update(chunk)
                if sink is not None:
                    sink.write(chunk)
        except FileNotFoundError:
            return f"{self.name} is missing"
        is_intact = digest.hexdigest() == self.artifact.manifest.files[self.name].blake3
        return None if is_intact else f"{self.name} does not match its checksum"

    def _read_chunks(self) -> Iterator[bytes]:
        backend, name = Backend(self.artifact.store_url), f"{self.artifact.files_directory}/{self.name}"
        if not backend.is_local and self.artifact.manifest.files[self.name].size_bytes < _SINGLE_REQUEST_BYTES:
            yield backend.read(name)  # Opening it would first request its size.
            return
        with backend.open(name) as file:
            while chunk := file.read(_CHUNK_BYTES):
                yield chunk

    def _copy_verified(self, sink: BinaryIO) -> None:
        if corruption := self.verify_checksum(sink):
            quarantine_artifact(self.artifact)
            raise CorruptArtifactError(f"{self.artifact} is corrupt and was quarantined: {corruption}")
