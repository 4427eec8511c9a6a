"""Digests of the files and directories that a step reads, and signatures that reveal a later change to them."""

import os
import re
import tempfile
import time
from pathlib import Path

from simyard.errors import InputError
from simyard.runtime.io.listing import scan_files
from simyard.store.digests import hash_file, hash_json

FileSignature = tuple[int, int, int, int]

_MAX_HASHED_FILE_COUNT = 1000
_MAX_HASHED_BYTES = 256 << 20
_MAX_SCANNED_BYTES = 1 << 20
_MODEL_SUFFIXES = (".xml", ".urdf", ".xacro", ".sdf")
_REFERRING_SUFFIXES = (*_MODEL_SUFFIXES, ".yaml", ".yml", ".toml", ".json", ".ini", ".cfg", ".sh")
_TIMESTAMP_RESOLUTION_NS = 2_000_000_000

_file_digests: dict[Path, tuple[FileSignature, str]] = {}


def _to_signature(status: os.stat_result) -> FileSignature:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def get_file_signature(path: Path) -> FileSignature | None:
    """Return a value that every write changes, even one that restores the content. None if there is no file."""
    try:
        return _to_signature(path.stat())
    except OSError:
        return None


def _list_signatures(directory: Path) -> dict[str, FileSignature]:
    return {name: _to_signature(status) for name, status in scan_files(directory) if "__pycache__" not in name}


def get_path_signature(path: Path) -> object:
    """Return the signature of a file, or those of the files in a directory."""
    return _list_signatures(path) if path.is_dir() else get_file_signature(path)


def _hash_file(path: Path) -> str:
    signature = _to_signature(path.stat())
    if (known := _file_digests.get(path)) and known[0] == signature:
        return known[1]
    is_settled = time.time_ns() - signature[-1] > _TIMESTAMP_RESOLUTION_NS  # Else a write could keep the signature.
    digest = hash_file(path)
    if is_settled:
        _file_digests[path] = signature, digest
    return digest


def fingerprint_path(path: Path, *, is_inferred: bool = False) -> dict[str, str]:
    """Return the digest of a file's content, or of a directory's relative names and contents.

    Args:
        path: The file or directory.
        is_inferred: A string or a variable names it, so it may not be an input at all. A large directory is then
            known by its files' signatures, and is not read.

    Raises:
        InputError: If it is missing or unreadable.
    """
    try:
        if not path.is_dir():
            return {"file": _hash_file(path)}
        signatures = _list_signatures(path)
        size_bytes = sum(signature[1] for signature in signatures.values())
        if is_inferred and (len(signatures) > _MAX_HASHED_FILE_COUNT or size_bytes > _MAX_HASHED_BYTES):
            return {"listing": hash_json(signatures)}
        return {"directory": hash_json({name: _hash_file(path / name) for name in signatures})}
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from error


def is_data_file_name(name: str) -> bool:
    """Return False for Python files, which count through their symbols, and for logs and temporary files."""
    return not re.search(r"\.(py[ci]?|log)$|~$|\.sw.$|(^|/)(__pycache__|\.git)(/|$)", name)


def is_data_file(path: Path) -> bool:
    return os.path.isfile(path) and not str(path).startswith(("/proc/", "/sys/", "/dev/"))  # noqa: PTH113


def is_data_directory(path: Path) -> bool:
    """Return False for the current, home and temporary directories and their ancestors, which always change."""
    if not os.path.isdir(path):  # noqa: PTH112
        return False
    volatile = (Path.cwd(), Path(os.path.expanduser("~")), Path(tempfile.gettempdir()), Path("/proc"))  # noqa: PTH111
    return not any(directory.is_relative_to(path.resolve()) for directory in volatile)


def convert_to_glob_pattern(text: str) -> str | None:
    """Return a glob pattern if `text` looks like a path, with `*` for each `%s` or `{}` field. Otherwise None."""
    pattern = re.sub(r"\{[^{}]*\}|%(\(\w+\))?[\d.]*[sdif]", "*", text)
    is_path = "/" in pattern or re.search(r"\*.*\.[A-Za-z]\w*$", pattern)
    return pattern if is_path and " " not in pattern and any(map(str.isalnum, pattern)) else None


def expand_glob_pattern(pattern: str, root: Path) -> list[Path]:
    """Return the sorted matches of an absolute pattern, or of a relative one under `root`. An invalid one has none."""
    try:
        path = Path(pattern).expanduser()
        return sorted(Path(path.anchor or root).glob(str(path.relative_to(path.anchor))))
    except (OSError, RuntimeError, ValueError):
        return []


def find_referenced_paths(path: Path) -> list[Path]:
    """Return the files that a configuration file names, transitively, and the asset directories of a robot model."""
    paths = [path]
    for referrer in paths:
        if (
            referrer.suffix in _REFERRING_SUFFIXES
            and referrer.is_file()
            and referrer.stat().st_size < _MAX_SCANNED_BYTES
        ):
            is_model = referrer.suffix in _MODEL_SUFFIXES
            text = referrer.read_text(errors="replace")
            names = re.findall(r"[\w./~-]*\w\.[A-Za-z]\w*", text)
            names += re.findall(r'dir="([^"]+)"', text) if is_model else []
            for candidate in (root / name for name in dict.fromkeys(names) for root in (referrer.parent, Path.cwd())):
                is_input = is_data_file(candidate) and candidate.suffix != ".log"
                if (is_input or (is_model and is_data_directory(candidate))) and candidate.resolve() not in paths:
                    paths.append(candidate.resolve())
    return paths[1:]
