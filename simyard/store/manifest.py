"""The JSON file that makes a set of files an artifact. docs/storage.md describes the format."""

import json
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, Field

from simyard.errors import InputError
from simyard.store.digests import hash_file, hash_json
from simyard.store.keys import Recipe
from simyard.store.provenance import Provenance

FORMAT_VERSION = 1
WRITER_PATTERN = "[0-9a-f]{12}"


class NewerFormatError(InputError):
    """A manifest was written by a later release."""


def _validate_file_name(name: str) -> str:
    if not name or name.startswith("/") or ".." in name.split("/"):
        raise ValueError("a file name must be relative and must not contain ..")
    return name


FileName = Annotated[str, AfterValidator(_validate_file_name)]


class FileRecord(BaseModel, frozen=True):
    """The size and checksum of a file."""

    size_bytes: int
    blake3: str

    @classmethod
    def from_path(cls, path: Path) -> Self:
        return cls(size_bytes=path.stat().st_size, blake3=hash_file(path))

    def matches(self, path: Path) -> bool:
        return path.is_file() and path.stat().st_size == self.size_bytes and hash_file(path) == self.blake3


def hash_content(files: dict[str, FileRecord], result: dict[str, Any]) -> str:
    return hash_json([{name: vars(record) for name, record in files.items()}, result])


class Manifest(BaseModel, frozen=True):
    """The content of `manifest.json`."""

    format_version: int = FORMAT_VERSION
    key: str
    recipe: Recipe
    writer: str = Field(pattern=f"^{WRITER_PATTERN}$")
    """The directory beside the manifest that holds the files. Each attempt has its own."""
    files: dict[FileName, FileRecord]
    result: dict[str, Any]
    digest: str
    """Covers `files` and `result`."""
    keep: bool
    """The artifact is expensive to compute, like a trained model, so `store gc` removes it only by name."""
    created_at: datetime
    duration_s: float
    provenance: Provenance = Provenance()

    @property
    def size_bytes(self) -> int:
        return sum(record.size_bytes for record in self.files.values())

    def serialize(self) -> bytes:
        """Return the manifest as JSON. Unlike pydantic's serializer, this accepts non-UTF-8 file names."""
        fields = self.model_dump() | {"provenance": self.provenance.model_dump(exclude_defaults=True)}
        return json.dumps(fields, indent=1, default=datetime.isoformat).encode()

    @classmethod
    def parse(cls, content: bytes, *, key: str) -> Self:
        """Parse and validate the manifest of `key`.

        Raises:
            ValueError: If `content` is corrupt, or is another key's manifest.
            NewerFormatError: If a later release wrote it.
        """
        fields = json.loads(content)
        version = fields.get("format_version") if isinstance(fields, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise NewerFormatError(f"artifact {key} has format {version}, from a newer simyard; upgrade to read it")
        manifest = cls.model_validate(fields)
        if not manifest.key == manifest.recipe.key == key:
            raise ValueError("the manifest does not match its key")
        if manifest.digest != hash_content(manifest.files, manifest.result):
            raise ValueError("the manifest does not match its digest")
        return manifest
