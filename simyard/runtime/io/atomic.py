"""Atomic, durable file writes. After a crash or power loss, a target has its old or its new content."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO

TEMPORARY_NAME_PATTERN = r"\.?[0-9a-f]{12}\.draft"
"""Matches the temporary names of this module and of format 1, which had no leading dot."""


def _make_temporary_path(directory: Path, prefix: str = "") -> Path:
    return directory / f"{prefix}.{uuid.uuid4().hex[:12]}.draft"


def create_writable_directory(directory: Path) -> None:
    """Create `directory` if it is missing. Raises OSError unless a file can be created in it."""
    directory.mkdir(parents=True, exist_ok=True)
    TemporaryFile(dir=directory).close()


def sync_path(path: Path) -> None:
    """Flush a file's content, or a directory's entries, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some network file systems do not support fsync on a directory.
            raise
    finally:
        os.close(descriptor)


def _raise_error(error: OSError) -> None:
    raise error


def sync_tree(directory: Path) -> None:
    """Flush `directory` and every file and directory below it to the disk."""
    for parent, _, file_names in os.walk(directory, onerror=_raise_error):
        for path in (Path(parent, name) for name in file_names):
            if path.is_file():
                sync_path(path)
        sync_path(Path(parent))


@contextmanager
def open_atomic(path: Path, *, exclusive: bool = False, mode: int | None = None) -> Iterator[BinaryIO]:
    """Yield a binary file that becomes `path` when the block ends without an exception.

    A replaced file's permissions are preserved. If `path` is a symlink, its target is written.

    Args:
        path: The file to write. Its directory must exist.
        exclusive: Create `path` only if it does not exist. The file system must support hard links.
        mode: The file's permissions, applied before any other user can open it.

    Raises:
        FileExistsError: If `exclusive` is set and `path` exists.
    """
    path = path.resolve()
    temporary_path = _make_temporary_path(path.parent)
    try:
        with open(temporary_path, "xb", opener=partial(os.open, mode=mode or 0o666)) as file:
            if mode is None:
                with suppress(FileNotFoundError):
                    shutil.copymode(path, temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        (os.link if exclusive else os.replace)(temporary_path, path)
    finally:
        with suppress(OSError):
            temporary_path.unlink()
    sync_path(path.parent)


def write_atomic(path: Path, content: bytes, *, exclusive: bool = False, mode: int | None = None) -> None:
    """Write `content` to `path` with `open_atomic`."""
    with open_atomic(path, exclusive=exclusive, mode=mode) as file:
        file.write(content)


@contextmanager
def create_staging_directory(parent: Path, *, prefix: str = "") -> Iterator[Path]:
    """Yield a new hidden directory in `parent`, for `move_into_place`. What remains in it is deleted afterwards."""
    directory = _make_temporary_path(parent, prefix)
    directory.mkdir()
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def move_into_place(target_by_source: Mapping[Path, Path]) -> None:
    """Flush files or directory trees to the disk, then rename each over its target, in order.

    Each rename is atomic; the sequence is not. Missing parent directories of the targets are created.
    """
    for source in target_by_source:
        if not source.is_symlink():
            (sync_tree if source.is_dir() else sync_path)(source)
    for source, target in target_by_source.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        source.replace(target)
    for directory in {target.parent for target in target_by_source.values()}:
        sync_path(directory)
