"""Recursive directory listing that raises on errors. `os.walk`, `Path.rglob` and fsspec omit what they cannot read."""

import os
import stat
from collections.abc import Iterator
from operator import attrgetter
from pathlib import Path


def scan_files(directory: str | Path) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the relative name and status of each regular file below `directory`, in sorted order.

    Symlinks are followed, except into a directory that contains them. A missing directory yields nothing, and
    broken symlinks and entries deleted during the scan are omitted.

    Raises:
        OSError: If a directory cannot be listed or an entry's status cannot be read.
    """
    try:
        status = Path(directory).stat()
    except FileNotFoundError:
        return iter(())
    return _scan_files(directory, "", ((status.st_dev, status.st_ino),))


def _scan_files(
    directory: str | Path, prefix: str, ancestors: tuple[tuple[int, int], ...]
) -> Iterator[tuple[str, os.stat_result]]:
    """`ancestors` holds the device and inode of `directory` and of each directory above it in the scan."""
    try:
        with os.scandir(directory) as iterator:
            entries = sorted(iterator, key=attrgetter("name"))
    except FileNotFoundError:
        return
    for entry in entries:
        try:
            status = entry.stat()
        except FileNotFoundError:
            continue
        if stat.S_ISREG(status.st_mode):
            yield prefix + entry.name, status
        elif stat.S_ISDIR(status.st_mode) and (identity := (status.st_dev, status.st_ino)) not in ancestors:
            yield from _scan_files(entry.path, f"{prefix}{entry.name}/", (*ancestors, identity))
