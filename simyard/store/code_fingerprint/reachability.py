"""Walk from one definition to every symbol and library that it can reach, without importing anything.

Symbols are numbered in the order in which they are reached, so the digest depends on no module name or location.
"""

import builtins
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

from simyard.store.code_fingerprint.modules import (
    ExternalModule,
    SourceModule,
    find_submodule,
    get_summary,
    locate_module,
    read_source,
)
from simyard.store.code_fingerprint.syntax import IMPORT_EFFECTS, MAIN_BLOCK, ModuleSummary, Symbol
from simyard.store.digests import hash_json

_INFRASTRUCTURE = re.compile(
    r"simyard(\.tasks|\.(cli|store|tasks\.core|"
    r"runtime\.(jit\.(events|messages)|locks|ml\.metrics|progress|telemetry))(\..+)?)"
)
"""Modules that schedule, store and report on a result, and cannot change it."""
_REFLECTION = re.compile(r"(eval|exec|globals|sys\.modules)(\..*)?")
_DYNAMIC_IMPORT = re.compile(r"__import__|importlib\.(import_module|util).*|pkgutil\.resolve_name|runpy\..*")
_IMPORT_FUNCTIONS = ("import_module", "__import__")
_IMPORT_IN_STRING = re.compile(r"(?:^|;)\s*(?:from|import) +([\w.]+)", re.MULTILINE)
_ENTRY_POINT = re.compile(r"([\w.]+|.+\.py):([A-Za-z_][\w.]*)")

SymbolId = tuple[SourceModule, str]


@dataclass
class Reachability:
    """The result of a walk."""

    digest: str = ""
    symbols: dict[SymbolId, Symbol] = field(default_factory=dict)
    """In the order in which they were reached. A name that no statement defines has an empty symbol."""
    direct_symbols: set[SymbolId] = field(default_factory=set)
    """Those reached through references alone: not through import effects or strings."""
    external_names: dict[SourceModule, set[str]] = field(default_factory=dict)
    """For each module, the built-in and library names that its reached symbols use."""
    distributions: set[str] = field(default_factory=set)
    summaries: dict[SourceModule, ModuleSummary] = field(default_factory=dict)


@cache
def is_infrastructure(module_name: str) -> bool:
    return bool(_INFRASTRUCTURE.fullmatch(module_name))


def walk_references(module: SourceModule, qualname: str, *, as_loaded: bool) -> Reachability:
    """Walk from the definition `qualname`, or from the whole module if no statement defines it.

    Args:
        module: The module that holds the definition.
        qualname: Its qualified name. A method stands for its class.
        as_loaded: Read modules that are already imported as they were then, and not as they now are on disk.
    """
    return _Walker(module, as_loaded).walk(qualname)


class _Walker:
    def __init__(self, root: SourceModule, as_loaded: bool) -> None:
        self._root, self._as_loaded = root, as_loaded
        self._result = Reachability()
        self._indices: dict[SymbolId, int] = {}
        self._queue: deque[SymbolId] = deque()
        self._indirect_queue: deque[tuple[SourceModule, Symbol | None]] = deque()
        self._imported_modules: set[SourceModule] = set()
        self._located: dict[str, SourceModule | ExternalModule] = {}
        self._resolved: dict[SourceModule, dict[str, list[object]]] = {}
        self._entries: list[object] = []
        self._lists_subclasses = False

    def walk(self, qualname: str) -> Reachability:
        symbols = self._get_summary(self._root).symbols
        while qualname and qualname not in symbols:
            qualname = qualname.rpartition(".")[0]
        self._entries.append(self._add_symbol(self._root, qualname) if qualname else self._add_module(self._root))
        self._process_queue()
        self._result.direct_symbols = set(self._result.symbols)
        while self._indirect_queue:
            module, symbol = self._indirect_queue.popleft()
            if symbol is None:
                self._add_import_effects(module)
            else:
                self._add_code_in_strings(module, symbol)
            self._process_queue()
        if any(
            symbol.reads_docstrings and not module.is_simyard for (module, _), symbol in self._result.symbols.items()
        ):
            summaries = self._result.summaries.items()
            self._entries.append([summary.docstring_digest for module, summary in summaries if not module.is_simyard])
        self._result.digest = hash_json(self._entries)
        return self._result

    def _get_summary(self, module: SourceModule) -> ModuleSummary:
        if (summary := self._result.summaries.get(module)) is None:
            summary = self._result.summaries[module] = get_summary(read_source(module, as_loaded=self._as_loaded))
        return summary

    def _locate(self, importer: SourceModule, name: str) -> SourceModule | ExternalModule:
        try:
            name = resolve_name(name, importer.package)
        except ImportError:
            return ExternalModule()
        if name not in self._located:
            script_directories = () if importer.is_simyard else (self._root.path.parent, importer.path.parent)
            located = locate_module(name, script_directories)
            self._located[name] = self._root if located == self._root else located
        return self._located[name]

    def _add_symbol(self, module: SourceModule, name: str) -> int:
        if (index := self._indices.get((module, name))) is None:
            index = self._indices[module, name] = len(self._indices)
            self._result.symbols[module, name] = self._get_summary(module).symbols.get(name) or Symbol()
            self._queue.append((module, name))
            self._mark_imported(module)
        return index

    def _mark_imported(self, module: SourceModule | ExternalModule | None) -> None:
        if isinstance(module, SourceModule) and module not in self._imported_modules:
            self._imported_modules.add(module)
            self._indirect_queue.append((module, None))

    def _process_queue(self) -> None:
        while self._queue:
            module, _ = symbol_id = self._queue.popleft()
            symbol = self._result.symbols[symbol_id]
            resolved = self._resolved.setdefault(module, {})
            for reference in symbol.references:
                if reference not in resolved:
                    resolved[reference] = list(self._resolve_reference(module, reference))
            edges = [resolved[reference] for reference in symbol.references]
            self._entries.append([symbol.digests, edges])
            for name in symbol.imports:
                if isinstance(imported := self._locate(module, name), ExternalModule):
                    self._result.distributions.update(imported.distributions)
                self._mark_imported(imported)
            self._indirect_queue.append((module, symbol))

    def _resolve_reference(
        self, module: SourceModule, reference: str, visited: frozenset[SymbolId] = frozenset()
    ) -> Iterator[object]:
        """Yield the index of each symbol, or the dotted library name, that `reference` can mean in `module`."""
        module_name, is_import, attributes = reference.rpartition(":")
        if not is_import:
            yield from self._resolve_attribute(module, attributes, visited, is_global=True)
        elif isinstance(target := self._locate(module, module_name), SourceModule):
            self._mark_imported(target)
            yield from self._resolve_attribute(target, attributes, visited, is_global=False)
        else:
            self._result.distributions.update(target.distributions)
            yield from self._add_external_name(module, f"{module_name}.{attributes}".rstrip("."))

    def _resolve_attribute(
        self, module: SourceModule, attributes: str, visited: frozenset[SymbolId], *, is_global: bool
    ) -> Iterator[object]:
        name, _, rest = attributes.partition(".")
        submodule = find_submodule(module, name) if module.search_directories and not is_global else None
        if is_infrastructure(module.name) and not submodule:
            yield name
            return
        summary = self._get_summary(module)
        if not name or (module.path.suffix != ".py" and module.path.is_file()):
            yield self._add_module(module)
            return
        is_cycle = (module, name) in visited
        targets = [] if is_cycle else summary.bindings.get(name, [])
        is_defined = name in summary.symbols or name in summary.bindings
        if name in summary.symbols:
            yield self._add_symbol(module, name)
            self._lists_subclasses |= rest.endswith("__subclasses__")
        elif not is_defined and not is_cycle:
            targets = [target + name for target in summary.bindings.get("*", [])]
        for target in targets:
            reference = f"{target}.{rest}".rstrip(".").replace(":.", ":")
            yield from self._resolve_reference(module, reference, visited | {(module, name)})
        if submodule and (is_cycle or name not in summary.bindings):
            self._mark_imported(submodule)
            yield from self._resolve_attribute(submodule, rest, visited, is_global=False)
        elif not is_defined and (hasattr(builtins, name) or name.startswith("__")):
            yield from self._add_external_name(module, attributes)
        elif not is_defined:  # Assigned at run time, or exported lazily.
            yield self._add_symbol(module, name)
            if "__getattr__" in summary.symbols:
                yield self._add_module(module)

    def _add_external_name(self, module: SourceModule, name: str) -> Iterator[object]:
        names = self._result.external_names.setdefault(module, set())
        is_new = name not in names
        names.add(name)
        yield name
        if is_new and not module.is_simyard and _REFLECTION.fullmatch(name):
            yield self._add_module(module)

    def _add_module(self, module: SourceModule, *, as_script: bool = False) -> object:
        """Cover all of a module whose use cannot be followed, as in `getattr(module, name)`."""
        if (module, "") in self._indices or is_infrastructure(module.name):
            return None
        self._indices[module, ""] = len(self._indices)
        self._mark_imported(module)
        summary = self._get_summary(module)
        names = [name for name in {**summary.symbols, **summary.bindings} if "<" not in name and name != "*"]
        names += [path.stem for directory in module.search_directories for path in sorted(directory.glob("[!_]*"))]
        edges: list[object] = [] if summary.symbols or summary.bindings else [summary.digest]
        for name in dict.fromkeys(names):
            edges += self._resolve_attribute(module, name, frozenset(), is_global=False)
        for target in summary.bindings.get("*", []):
            edges += self._resolve_reference(module, target)
        if as_script and MAIN_BLOCK in summary.symbols:
            edges.append(self._add_symbol(module, MAIN_BLOCK))
        return edges

    def _add_import_effects(self, module: SourceModule) -> None:
        if is_infrastructure(module.name):
            return
        summary = self._get_summary(module)
        if self._lists_subclasses and not module.is_simyard:
            self._entries.append(self._add_module(module))
        if IMPORT_EFFECTS in summary.symbols:
            self._add_symbol(module, IMPORT_EFFECTS)
        if "." in module.name:
            self._mark_imported(self._locate(module, module.name.rpartition(".")[0]))
        for name in () if module.is_simyard else summary.imports:  # simyard's modules only affect themselves.
            if not name.startswith("simyard"):
                self._mark_imported(self._locate(module, name))

    def _add_code_in_strings(self, module: SourceModule, symbol: Symbol) -> None:
        """Follow `module:name` strings, and in users' code also scripts, `-m`, `-c` and dynamic imports."""
        for string in symbol.strings:
            if (":" in string or not module.is_simyard) and (entry := parse_entry_point(string, module.path.parent)):
                self._entries.append(list(self._resolve_attribute(*entry, frozenset(), is_global=False)))
        if module.is_simyard:
            return
        external_names = self._result.external_names.get(module, ())
        imports_dynamically = any(map(_DYNAMIC_IMPORT.fullmatch, external_names))
        words = [word for string in [*symbol.strings, *symbol.path_patterns] for word in string.split()]
        locations = [word for word in words if word.endswith(".py")]
        locations += [name for string in symbol.strings for name in _IMPORT_IN_STRING.findall(string)]
        if imports_dynamically or "-m" in symbol.strings:
            locations += [string.strip(".") for string in symbol.strings]
        targets = [target for location in locations if (target := find_named_module(location, module.path.parent))]
        if not targets and any(word in reference for reference in symbol.references for word in _IMPORT_FUNCTIONS):
            targets = [_describe_script(path) for path in sorted(module.path.parent.glob("*.py"))]
        for target in targets:
            self._entries.append(self._add_module(target, as_script=True))


def _describe_script(path: Path) -> SourceModule:
    return SourceModule(path.resolve(), path.stem)


def find_named_module(location: str, directory: Path) -> SourceModule | None:
    """Return the source module that `package.module` or `file.py` names. Files may be relative to `directory`."""
    if location.endswith(".py"):
        paths = (root / location for root in (directory, Path()))
        return next((_describe_script(path) for path in paths if path.is_file()), None)
    if all(map(str.isidentifier, location.split("."))):
        return module if isinstance(module := locate_module(location, (directory,)), SourceModule) else None
    return None


def parse_entry_point(string: str, directory: Path = Path()) -> tuple[SourceModule, str] | None:
    """Return the module and name of `file.py:name`, `package.module:name` or `package.module.name`, if they exist."""
    if entry_point := _ENTRY_POINT.fullmatch(string):
        module = find_named_module(entry_point[1], directory)
        return (module, entry_point[2]) if module else None
    location, _, name = string.rpartition(".")
    if name.isidentifier() and location and (module := find_named_module(location, directory)):
        summary = get_summary(read_source(module, as_loaded=True))
        return (module, name) if name in summary.symbols or name in summary.bindings else None
    return None
