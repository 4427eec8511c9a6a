"""Hexadecimal BLAKE3 digests. A file's digest equals the output of `b3sum`."""

import json
from pathlib import Path
from typing import Any, BinaryIO

from blake3 import blake3

from simyard.runtime.io.listing import scan_files

_CHUNK_BYTES = 1 << 20


def hash_bytes(content: bytes) -> str:
    return blake3(content).hexdigest()


def hash_json(value: Any) -> str:
    return hash_bytes(json.dumps(value, sort_keys=True).encode())


def hash_stream(file: BinaryIO) -> str:
    digest = blake3()
    while chunk := file.read(_CHUNK_BYTES):  # Not memory-mapped: a mapping counts towards the process's memory.
        digest.update(chunk)
    return digest.hexdigest()


def hash_file(path: Path) -> str:
    with path.open("rb", buffering=0) as file:
        return hash_stream(file)


def list_files(directory: Path) -> dict[str, Path]:
    """Return every file below `directory`, by relative name, in sorted order. A failed listing raises OSError."""
    return {name: directory / name for name, _ in scan_files(directory)}
