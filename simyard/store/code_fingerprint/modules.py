"""Locate modules without importing them, and read their summaries as loaded and as they now are on disk."""

import os
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.machinery import ModuleSpec, all_suffixes
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from simyard.runtime.io.user_cache import read_cached_value, write_cached_value
from simyard.store.code_fingerprint.libraries import find_owning_distributions
from simyard.store.code_fingerprint.syntax import ModuleSummary, Symbol, summarize_source
from simyard.store.digests import hash_bytes

_loaded_sources: dict[Path, tuple[dict[str, Any], ModuleSpec | None, bytes]] = {}
"""For each file: the namespace and spec of the module that was loaded from it, and the source at that time."""
_seen_module_names: set[str] = set()


@dataclass(frozen=True)
class SourceModule:
    """A module outside the installed distributions. simyard's own modules always count as such."""

    path: Path
    """A source file, a compiled extension, or the directory of a namespace package."""
    name: str = field(compare=False)
    search_directories: tuple[Path, ...] = field(default=(), compare=False)
    """Where the submodules of a package are."""
    root_namespace: dict[str, Any] | None = field(default=None, compare=False)
    """The globals of a script, which `sys.modules` may not hold."""

    def __hash__(self) -> int:
        return hash(self.path)

    @cached_property
    def is_simyard(self) -> bool:
        return self.name.partition(".")[0] == "simyard"

    @property
    def package(self) -> str:
        return self.name if self.search_directories else self.name.rpartition(".")[0]

    def get_namespace(self) -> dict[str, Any] | None:
        """Return the module's globals, or None if it is not loaded."""
        if self.root_namespace is not None:
            return self.root_namespace
        return vars(module) if (module := sys.modules.get(self.name)) else None


@dataclass(frozen=True)
class ExternalModule:
    """A module of the standard library or of installed distributions, or one that cannot be found."""

    distributions: tuple[str, ...] = ()


def get_module_of_namespace(namespace: dict[str, Any]) -> SourceModule | ExternalModule | None:
    """Describe the module whose globals are `namespace`. Returns None if it has no file, as in a notebook."""
    spec, filename = namespace.get("__spec__"), namespace.get("__file__")
    name = spec.name if spec else namespace.get("__name__", "")
    located = locate_module(name) if name and name != "__main__" else None
    is_standard = name.partition(".")[0] in sys.stdlib_module_names
    if isinstance(located, ExternalModule) and (located.distributions or is_standard):
        return located
    if not (filename and os.path.isfile(filename)):  # noqa: PTH113
        return None
    directories = tuple(map(Path, namespace.get("__path__", ())))
    return SourceModule(Path(filename).resolve(), name, directories, namespace)


def locate_module(name: str, fallback_directories: tuple[Path, ...] = ()) -> SourceModule | ExternalModule:
    """Find the module that `import name` would load, trying `fallback_directories` after `sys.path`."""
    if name.partition(".")[0] == "simyard":
        return _locate_simyard_module(name)
    return _locate_module(name, fallback_directories)


@cache
def _locate_simyard_module(name: str) -> SourceModule | ExternalModule:
    return _locate_module(name, ())


def _locate_module(name: str, fallback_directories: tuple[Path, ...]) -> SourceModule | ExternalModule:
    parent_name, _, last_name = name.rpartition(".")
    if parent_name:
        parent = locate_module(parent_name, fallback_directories)
        if isinstance(parent, ExternalModule):
            return parent
        return find_submodule(parent, last_name) or ExternalModule()
    try:
        spec = find_spec(name)
    except (ImportError, ValueError):
        spec = None
    if spec is None:
        return _search_directories(name, name, fallback_directories) or ExternalModule()
    directories = tuple(map(Path, spec.submodule_search_locations or ()))
    locations = directories or ((Path(spec.origin),) if spec.origin and spec.has_location else ())
    if not locations or (name in sys.stdlib_module_names and locations[0].is_relative_to(sys.base_prefix)):
        return ExternalModule()
    if name != "simyard" and all(distributions := [find_owning_distributions(path) for path in locations]):
        return ExternalModule(tuple(distribution for owners in distributions for distribution in owners))
    return SourceModule(Path(spec.origin or locations[0]).resolve(), name, directories)


def find_submodule(package: SourceModule, name: str) -> SourceModule | None:
    return _search_directories(f"{package.name}.{name}", name, package.search_directories)


def _search_directories(module_name: str, stem: str, directories: tuple[Path, ...]) -> SourceModule | None:
    for directory in directories if stem.isidentifier() else ():
        if (path := directory / stem / "__init__.py").is_file():
            return SourceModule(path.resolve(), module_name, (path.parent,))
        for suffix in all_suffixes():
            if (path := directory / f"{stem}{suffix}").is_file():
                return SourceModule(path.resolve(), module_name)
        if (path := directory / stem).is_dir():
            return SourceModule(path.resolve(), module_name, (path,))
    return None


def record_loaded_sources() -> None:
    """Keep the source of each newly loaded module, so that a later edit is not mistaken for the code that runs."""
    for name in sys.modules.copy().keys() - _seen_module_names:
        _seen_module_names.add(name)
        namespace = getattr(sys.modules.get(name), "__dict__", {})
        filename = str(namespace.get("__file__"))
        is_installed = filename.startswith((sys.prefix, sys.base_prefix)) and not name.startswith("simyard")
        if filename.endswith(".py") and not is_installed:
            with suppress(OSError):
                _get_loaded_source(Path(filename).resolve(), namespace)


def _get_loaded_source(path: Path, namespace: dict[str, Any]) -> bytes:
    recorded = _loaded_sources.get(path)
    if recorded is None or recorded[0] is not namespace or recorded[1] is not namespace.get("__spec__"):
        recorded = _loaded_sources[path] = (namespace, namespace.get("__spec__"), path.read_bytes())
    return recorded[2]


def read_source(module: SourceModule, *, as_loaded: bool) -> bytes:
    """Return a module's file content, with `as_loaded` from the time of its import if it has been imported."""
    if as_loaded and module.path.suffix == ".py" and (namespace := module.get_namespace()) is not None:
        return _get_loaded_source(module.path, namespace)
    try:
        return module.path.read_bytes()
    except (FileNotFoundError, IsADirectoryError):
        return b""


@cache
def _hash_analyzer() -> str:
    """Return a digest of what a summary depends on besides its source: the analyzer and the Python version."""
    analyzer = b"".join(Path(__file__).with_name(name).read_bytes() for name in ("syntax.py", "path_literals.py"))
    return hash_bytes(analyzer + sys.version.encode())[:16]


@cache
def get_summary(source: bytes) -> ModuleSummary:
    """Return the summary of a source file, from the user's cache directory if possible."""
    cache_name = f"summaries/{_hash_analyzer()}/{hash_bytes(source)}"
    if fields := read_cached_value(cache_name):
        fields["symbols"] = {name: Symbol(**symbol) for name, symbol in fields["symbols"].items()}
        return ModuleSummary(**fields)
    try:
        summary = summarize_source(source, "<module>")
    except (SyntaxError, ValueError):  # A compiled extension, or a file in the middle of an edit.
        return ModuleSummary(digest=hash_bytes(source))
    symbols = {name: vars(symbol) for name, symbol in summary.symbols.items()}
    write_cached_value(cache_name, vars(summary) | {"symbols": symbols})
    return summary
