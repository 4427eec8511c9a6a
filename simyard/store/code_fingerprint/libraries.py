"""Map imported names to installed distributions and their versions, without importing them."""

import re
import sys
from collections.abc import Iterable
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

from simyard.errors import InputError
from simyard.store.digests import hash_bytes

_REQUIREMENT = re.compile(rb"^Requires-Dist: ([\w.-]+)(?!.*\bextra\b)", re.MULTILINE)
_VERSION = re.compile(rb"^Version: (\S+)", re.MULTILINE)
_NON_NUMERICAL = re.compile(
    r"certifi|charset-normalizer|filelock|fsspec|idna|packaging|platformdirs|prefect.*|requests|setuptools|six|tqdm"
    r"|typing-.*|urllib3|wheel"
)
"""Distributions that are left out of a key when only another distribution requires them."""


def _normalize_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


@cache
def _list_metadata_directories(site_directory: Path) -> dict[str, Path]:
    return {_normalize_name(path.name.partition("-")[0]): path for path in sorted(site_directory.glob("*.dist-info"))}


@cache
def _read_record(metadata_directory: Path) -> bytes:
    path = metadata_directory / "RECORD"
    return b"\n" + path.read_bytes() if path.is_file() else b""


@cache
def find_owning_distributions(path: Path) -> tuple[str, ...]:
    """Return the distributions that installed a top-level package directory or module file.

    The result is empty for code that no installer copied there, which includes an editable install.
    """
    directories, prefix = _list_metadata_directories(path.parent), f"\n{path.name}{'/' if path.is_dir() else ','}"
    name = _normalize_name(path.name.partition(".")[0])
    if name in directories and prefix.encode() in _read_record(directories[name]):
        return (name,)
    return tuple(name for name, directory in directories.items() if prefix.encode() in _read_record(directory))


@cache
def _read_metadata(name: str) -> tuple[str, list[str]] | None:
    """Return a distribution's version and requirements, or None if it is not installed."""
    for entry in sys.path:
        if directory := _list_metadata_directories(Path(entry).absolute()).get(name):
            header = (directory / "METADATA").read_bytes().partition(b"\n\n")[0]
            version = b"".join(_VERSION.findall(header)[:1]).decode()
            if (directory / "direct_url.json").exists():  # Installed from git or a directory: one version, many builds.
                sources = [line for line in _read_record(directory).splitlines() if b".py," in line or b".so," in line]
                version += "+" + hash_bytes(b"".join(sorted(sources)))[:12]
            return version, [_normalize_name(requirement.decode()) for requirement in _REQUIREMENT.findall(header)]
    try:
        return distribution(name).version, []
    except PackageNotFoundError:
        return None


def get_library_versions(names: Iterable[str]) -> dict[str, str]:
    """Return the version of each named distribution.

    Raises:
        InputError: If one is not installed.
    """
    versions = {}
    for name in sorted(map(_normalize_name, names)):
        if (metadata := _read_metadata(name)) is None:
            raise InputError(f"the package {name} is not installed")
        versions[name] = metadata[0]
    return versions


@cache
def get_versions_with_requirements(names: frozenset[str]) -> dict[str, str]:
    """Return the versions of the named distributions and of the installed ones that they require, transitively."""
    included_names = sorted(map(_normalize_name, names))
    for name in included_names:
        _, requirements = _read_metadata(name) or ("", [])
        included_names += [
            requirement
            for requirement in dict.fromkeys(requirements)
            if requirement not in included_names
            and not _NON_NUMERICAL.fullmatch(requirement)
            and _read_metadata(requirement)
        ]
    return get_library_versions(included_names)
