"""The loader of a user's code, named as `file.py:name` or `package.module:name`. It uses only the standard library."""

import hashlib
import inspect
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from simyard.errors import InputError


class EntryPoint(str):
    """A `file.py:name` or `package.module:name` that stands, in any step's key, for all that its object can reach."""


def resolve_entry_point(entry_point: str) -> str:
    """Return `entry_point`, whose `:name` is optional, with the path of its file made absolute."""
    location, name = split_entry_point(entry_point)
    location = str(Path(location).expanduser().resolve()) if location.endswith(".py") else location
    return f"{location}:{name}" if name else location


def parse_code_choice(built_in_names: Sequence[str], specification: str) -> str:
    """Return a built-in name unchanged and any other as a resolved `EntryPoint`, or raise ValueError."""
    if specification in built_in_names:
        return specification
    if not split_entry_point(specification)[1]:
        raise ValueError(f"must be {', '.join(built_in_names)}, file.py:name or package.module:name")
    return EntryPoint(resolve_entry_point(specification))


def split_entry_point(entry_point: str) -> tuple[str, str]:
    """Return the file or module, and the name in it, which is empty if there is none."""
    location, separator, name = entry_point.strip().rpartition(":")
    return (location, name) if separator and not name.endswith(".py") else (entry_point.strip(), "")


def load_module(location: str) -> ModuleType:
    """Import a file or a module, once in each process.

    A file's directory is put on `sys.path`, as when it is run. A module may also be in the working directory.

    Raises:
        InputError: If there is no such file or module. An error in its own code is raised unchanged.
    """
    if location.endswith(".py"):
        return _load_file(Path(location).expanduser().resolve())
    if not all(map(str.isidentifier, location.split("."))):
        raise InputError(f"{location!r} is neither a .py file nor a module name")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return import_module(location)
    except ModuleNotFoundError as error:
        if not f"{location}.".startswith(f"{error.name}."):
            raise
        raise InputError(f"there is no module {location} in {Path.cwd()} or among the installed packages") from None


def _load_file(path: Path) -> ModuleType:
    """Import `path` under its stem, so that child processes and its siblings find it, unless that name is taken."""
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    name = path.stem
    if name in sys.modules:
        origin = getattr(sys.modules[name], "__file__", None) or "built-in"
    else:
        origin = getattr(PathFinder.find_spec(name), "origin", None) or path
    if "." in name or name in sys.stdlib_module_names or Path(origin).resolve() != path:
        name = f"_user_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    if name not in sys.modules:
        if str(path.parent) not in sys.path:
            sys.path.insert(0, str(path.parent))
        spec = spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.modules[name] = module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def load_entry_point(entry_point: str) -> Any:
    """Return the object that `file.py:name` or `package.module:name` names.

    Raises:
        InputError: If `entry_point` has another form, or its file, module or name does not exist.
    """
    location, name = split_entry_point(entry_point)
    if not name:
        raise InputError(f"expected file.py:name or package.module:name, got {entry_point!r}")
    module = load_module(location)
    try:
        return attrgetter(name)(module)
    except AttributeError:
        raise InputError(f"{location} defines no {name}") from None


def check_signature(specification: str | None, role: str, parameter_names: Sequence[str]) -> None:
    """Raise InputError if `specification` is an `EntryPoint` whose object does not take these positional arguments."""
    if not isinstance(specification, EntryPoint):
        return
    code = load_entry_point(specification)
    try:
        with suppress(ValueError):  # A compiled callable may have no signature.
            inspect.signature(code).bind(*parameter_names)
    except TypeError as error:
        expected = ", ".join(parameter_names)
        raise InputError(f"the {role} {specification} must be callable with ({expected}): {error}") from None
