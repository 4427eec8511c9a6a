"""What a definition depends on: its reachable code, and the variables, files and environment that this code reads."""

import ast
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from types import FunctionType

from simyard.runtime.io.listing import scan_files
from simyard.store.code_fingerprint.modules import SourceModule, get_summary, read_source
from simyard.store.code_fingerprint.reachability import find_named_module, walk_references
from simyard.store.digests import hash_json
from simyard.store.input_files import (
    convert_to_glob_pattern,
    expand_glob_pattern,
    get_file_signature,
    is_data_directory,
    is_data_file,
    is_data_file_name,
)

_SETTINGS_ACCESS = re.compile(r"pydantic_settings.*")
_ENVIRONMENT_ACCESS = re.compile(rf"os\.(environ|getenv|path\.expandvars).*|{_SETTINGS_ACCESS.pattern}")
_ARGV_ACCESS = re.compile(r"(sys[.:])?argv\b.*|.*\b(ArgumentParser|parse_args|parse_known_args)")
_SHELL_ACCESS = re.compile(r"subprocess.*|os\.(system|popen)")
_PACKAGE_RESOURCE_ACCESS = re.compile(r"importlib\.resources.*|pkgutil\.get_data|jinja2\.PackageLoader")
_RESOURCE_ACCESS = re.compile(rf"__file__|__path__|{_PACKAGE_RESOURCE_ACCESS.pattern}")
_LITERAL_TYPES = (type(None), bool, int, float, str, bytes, tuple, list, dict)
_MISSING = object()

_graphs: dict[tuple[Path, str], "CodeGraph"] = {}


@dataclass(frozen=True)
class Variable:
    """The current value of a name that the source alone does not determine."""

    name: str
    value: object
    is_working_state: bool = False
    """Only the reached code modifies it, as it would a memoization table."""


def get_code_graph(module: SourceModule, qualname: str) -> "CodeGraph":
    """Return the graph of a definition. It is built again only when one of its source files has changed."""
    graph = _graphs.get((module.path, qualname))
    if graph is None or graph.root.root_namespace is not module.root_namespace or not graph.is_current():
        graph = _graphs[module.path, qualname] = CodeGraph(module, qualname)
    return graph


@cache
def _is_immutable_literal(text: str | None) -> bool:
    with suppress(TypeError, ValueError):
        return text is not None and hash(ast.literal_eval(text)) is not None
    return False


def _get_current_value(namespace: dict[str, object], dotted_name: str) -> object:
    name, *attributes = dotted_name.split(".")
    value = namespace.get(name, _MISSING)
    for attribute in attributes:
        value = getattr(value, "__dict__", {}).get(attribute, _MISSING)
    return value


def get_attributes(function: FunctionType) -> dict[str, object]:
    """Return the plain values that have been assigned to a function's attributes."""
    return {name: value for name, value in vars(function).items() if type(value) in _LITERAL_TYPES and name[0] != "_"}


def _list_data(package_directory: Path) -> list[Path]:
    """Return a package's data files, without those of its subpackages."""
    names = [name for name, _ in scan_files(package_directory)]
    subpackages = tuple(name.removesuffix("__init__.py") for name in names if name.endswith("/__init__.py"))
    return [package_directory / name for name in names if is_data_file_name(name) and not name.startswith(subpackages)]


def _get_spec(module: SourceModule) -> object:
    return (module.get_namespace() or {}).get("__spec__")


class CodeGraph:
    """The symbols that one definition can reach.

    Attributes:
        digest: Covers their source, without comments, docstrings, layout or location.
        distributions: The installed distributions that they import.
    """

    def __init__(self, root: SourceModule, qualname: str) -> None:
        self.root, self.qualname = root, qualname
        self._reached = reached = walk_references(root, qualname, as_loaded=True)
        self._signatures = {module: get_file_signature(module.path) for module in reached.summaries}
        self._specs = {module: _get_spec(module) for module in reached.summaries}
        self.digest, self.distributions = reached.digest, frozenset(reached.distributions)
        summaries = reached.summaries.items()
        if any(get_summary(read_source(module, as_loaded=False)) is not loaded for module, loaded in summaries):
            # This process runs the old code, and a child process would run the new code.
            on_disk = walk_references(root, qualname, as_loaded=False)
            self.digest = self.digest if on_disk.digest == self.digest else hash_json([self.digest, on_disk.digest])
        symbols = reached.symbols.values()
        self.written_names = {name for symbol in symbols for name in symbol.written}
        self.mutated_names = {part for symbol in symbols for name in symbol.mutated for part in re.split("[.:]", name)}

    def is_current(self) -> bool:
        """Return whether no reached module has been edited or reloaded."""
        return all(
            get_file_signature(module.path) == signature for module, signature in self._signatures.items()
        ) and all(spec is None or _get_spec(module) is spec for module, spec in self._specs.items())

    def is_ambiguous(self) -> bool:
        """Return whether several definitions, or none, have the root's qualified name."""
        symbol = self._reached.symbols.get((self.root, self.qualname))
        return len(symbol.digests) > 1 if symbol else "<lambda>" in self.qualname

    def get_module_digests(self) -> list[tuple[str, str]]:
        """Return the name and digest of each reached module that another machine could import by name."""
        summaries = self._reached.summaries.items()
        return [(module.name, summary.digest) for module, summary in summaries if module.name != "__main__"]

    def get_symbol_digests(self) -> dict[str, str]:
        """Return a digest of each reached definition, by `file.py:name`, to tell which one an edit has changed."""
        digests: dict[str, list[str]] = {}
        for (module, name), symbol in self._reached.symbols.items():
            file_name = "/".join(module.path.parts[-2:]) if module.search_directories else module.path.name
            digests.setdefault(f"{file_name}:{name}", []).extend(symbol.digests)
        return {name: hash_json(parts) for name, parts in digests.items() if parts}

    def read_variables(self) -> Iterator[Variable]:
        """Yield the reached variables whose values do not follow from the source.

        These are the computed variables of users' modules, which are imported if necessary, and every literal or
        function that has been replaced at run time.
        """
        for module, name, literal in self._variable_names:
            is_computed = "." not in name and self._is_computed(module, name) and not _is_immutable_literal(literal)
            if is_computed and module.get_namespace() is None:
                with suppress(Exception):  # It may only be importable in a child's environment.
                    import_module(module.name)
            value = _get_current_value(module.get_namespace() or {}, name)
            if value is _MISSING and literal is not None:
                value = ast.literal_eval(literal)
            if literal is not None and type(value) in _LITERAL_TYPES:
                is_included = repr(value) != literal
            else:
                is_included = value is not _MISSING and "." not in name and self._is_rebound(module, name, value)
            if is_included or (literal is not None and self._is_working_state(module, name)):
                yield Variable(name, value, self._is_working_state(module, name))

    @cached_property
    def _variable_names(self) -> list[tuple[SourceModule, str, str | None]]:
        """The module, the name and the literal, if any, of each symbol and class attribute to inspect."""
        names = []
        for module, name in self._reached.symbols:
            literals = self._reached.summaries[module].literals
            if (module, name) in self._reached.direct_symbols and "<" not in name:
                names.append((module, name, literals.get(name)))
                names += [(module, key, text) for key, text in literals.items() if key.startswith(f"{name}.")]
        return [
            (module, name, literal)
            for module, name, literal in names
            if not module.is_simyard or (_is_immutable_literal(literal) and name not in self.mutated_names)
        ]

    def _is_computed(self, module: SourceModule, name: str) -> bool:
        symbol = self._reached.symbols[module, name]
        return symbol.is_variable or not symbol.digests

    def _is_rebound(self, module: SourceModule, name: str, value: object) -> bool:
        """Return whether `value` may be something other than the `def` or `class` of that name."""
        is_other_function = isinstance(value, FunctionType) and (value.__name__ != name or bool(get_attributes(value)))
        return self._is_computed(module, name) or is_other_function

    def _is_working_state(self, module: SourceModule, name: str) -> bool:
        name = name.rpartition(".")[2]
        return name in self.mutated_names and not any(
            name in re.split("[.:]", mutated_name)
            for owner in (module, self.root)
            for qualname, symbol in self._reached.summaries[owner].symbols.items()
            if (owner, qualname) not in self._reached.symbols and "<locals>" not in qualname
            for mutated_name in symbol.mutated
        )

    def read_environment(self) -> dict[str, str]:
        """Return the environment variables that users' code names, and the command line if a function parses it."""
        values = {}
        if any(self._uses(module, _ENVIRONMENT_ACCESS) for module in self._user_modules):
            words = {word for string in self._list_strings(self._user_modules) for word in re.findall(r"\w+", string)}
            for module in self._user_modules:  # The fields of a pydantic-settings model.
                if self._uses(module, _SETTINGS_ACCESS):
                    words |= {name.rpartition(".")[2].upper() for name in self._reached.summaries[module].literals}
            prefixes = tuple(word for word in words if re.fullmatch(r"[A-Z]\w+_", word))
            values = {
                name: os.environ[name] for name in sorted(os.environ) if name in words or name.startswith(prefixes)
            }
        for module, name in self._reached.direct_symbols:
            symbol = self._reached.symbols[module, name]
            if not (module.is_simyard or symbol.is_variable) and any(map(_ARGV_ACCESS.fullmatch, symbol.references)):
                values["<command line>"] = repr(sys.argv[1:])
        return values

    def find_data_files(self, directories: Iterable[Path]) -> list[Path]:
        """Return the existing files and directories that the reached code names and does not write to.

        Args:
            directories: The values of its variables that are directories, against which relative names are tried too.
        """
        paths = list(self._shipped_files)
        if self._user_modules:
            roots = [*(module.path.parent for module in self._user_modules), Path.cwd(), *directories]
            paths += self._match_names(self._user_modules, list(dict.fromkeys(roots)))
        return list(dict.fromkeys(paths))

    def is_data_directory(self, directory: Path) -> bool:
        """Return False for a directory that holds the reached source, and so probably also its outputs."""
        return is_data_directory(directory) and not any(
            module.path.is_relative_to(directory.resolve()) for module in self._user_modules
        )

    @cached_property
    def _user_modules(self) -> list[SourceModule]:
        return list(dict.fromkeys(module for module, _ in self._reached.symbols if not module.is_simyard))

    @cached_property
    def _shipped_files(self) -> list[Path]:
        """The data files of each package whose code locates files through `__file__` or `importlib.resources`."""
        paths: list[Path] = []
        for module in self._reached.external_names:
            if self._uses(module, _RESOURCE_ACCESS if module.package else _PACKAGE_RESOURCE_ACCESS):
                strings = self._list_strings([module]) if self._uses(module, _PACKAGE_RESOURCE_ACCESS) else []
                named = (find_named_module(string, module.path.parent) for string in strings)
                roots = [root for package in named if package for root in package.search_directories]
                roots = [root for root in roots if root.name != "simyard"] or [module.path.parent] * bool(
                    module.package
                )
                paths += self._match_names([module], roots) or [path for root in roots for path in _list_data(root)]
        return paths

    def _uses(self, module: SourceModule, external_name: re.Pattern[str]) -> bool:
        return any(map(external_name.fullmatch, self._reached.external_names.get(module, ())))

    def _list_strings(self, modules: list[SourceModule], attribute: str = "strings") -> list[str]:
        module_set = set(modules)
        symbols = (symbol for (module, _), symbol in self._reached.symbols.items() if module in module_set)
        strings = dict.fromkeys(string for symbol in symbols for string in getattr(symbol, attribute))
        return [string for string in strings if string not in self.written_names and string.isprintable()]

    def _match_names(self, modules: list[SourceModule], roots: list[Path]) -> list[Path]:
        strings, patterns = self._list_strings(modules), self._list_strings(modules, "path_patterns")
        if any(self._uses(module, _SHELL_ACCESS) for module in modules):
            strings += [word for string in strings if " " in string for word in string.split()]
        suffixes, stems = [string for string in strings if string[0] == "."], [module.path.stem for module in modules]
        strings += [stem + suffix for suffix in suffixes for stem in (*stems, *patterns)]  # As in `with_suffix`.
        strings += [string[1:] for string in strings if string[0] == "/"]  # As in `root + "/table.csv"`.
        paths = [root / string for root in roots for string in strings if os.path.isfile(root / string)]  # noqa: PTH113
        patterns += [pattern for string in strings if (pattern := convert_to_glob_pattern(string))]
        paths += [path for pattern in patterns for root in roots for path in expand_glob_pattern(pattern, root)]
        return [
            path
            for path in paths
            if (self.is_data_directory(path) if path.is_dir() else is_data_file_name(path.name) and is_data_file(path))
        ]
