"""The size limit of input files that are read into memory whole."""

from pathlib import Path

from simyard.errors import InputError

MAX_FILE_BYTES = 200_000_000


def check_file_size(path: Path, max_bytes: int = MAX_FILE_BYTES) -> None:
    """Raise InputError if the file has more than `max_bytes`."""
    if (size_bytes := path.stat().st_size) > max_bytes:
        raise InputError(f"{path}: the file has {size_bytes:,} bytes; the limit is {max_bytes // 10**6} MB")
