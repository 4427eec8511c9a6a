"""Convert arguments, functions and classes to JSON that differs whenever a step could treat two of them differently."""

import copyreg
import dataclasses
import enum
import logging
import math
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from pydantic import BaseModel

from simyard.config import is_unkeyed
from simyard.errors import InputError
from simyard.runtime.entry_points import EntryPoint, load_entry_point, split_entry_point
from simyard.store.code_fingerprint import CodeGraph, get_code_graph, record_loaded_sources
from simyard.store.code_fingerprint.graph import Variable, get_attributes
from simyard.store.code_fingerprint.modules import ExternalModule, SourceModule, get_module_of_namespace
from simyard.store.code_fingerprint.reachability import is_infrastructure, parse_entry_point
from simyard.store.digests import hash_bytes, hash_json
from simyard.store.input_files import (
    convert_to_glob_pattern,
    expand_glob_pattern,
    find_referenced_paths,
    fingerprint_path,
    get_path_signature,
    is_data_directory,
    is_data_file,
)

_MAX_DEPTH = 40
_MAX_PATH_LENGTH = 4096
_PLAIN_TYPES = (type(None), bool, int, float, str, bytes, tuple, list, dict, set, frozenset)

_working_state_fingerprints: dict[tuple[Path, str], Any] = {}


@cache
def _get_unkeyed_fields(model: type[BaseModel]) -> set[str]:
    return {name for name, field in model.model_fields.items() if is_unkeyed(field.rebuild_annotation())}


def _fingerprint_bytecode(code: CodeType) -> str:
    constants = [
        _fingerprint_bytecode(constant)
        if isinstance(constant, CodeType)
        else (sorted(map(repr, constant)) if isinstance(constant, frozenset) else repr(constant))
        for constant in code.co_consts
    ]
    return hash_json([code.co_code.hex(), constants, code.co_names, code.co_freevars])


class Fingerprinter:
    """Fingerprints the inputs of one call or of one batch of calls, and detects later changes to them.

    It remembers every function, class and file that it has seen, so use a new one for each batch.

    Args:
        infers_paths: Also cover the file, directory or `module:name` that a string names.

    Attributes:
        distributions: The installed distributions that the fingerprinted values reach. The caller may reset it.
        input_files: The fingerprint of each path that was read, and whether it was inferred.
        graphs: The code graph of each function and class.
    """

    def __init__(self, *, infers_paths: bool = True) -> None:
        record_loaded_sources()
        self.distributions: set[str] = set()
        self.input_files: dict[Path, tuple[dict[str, str], bool]] = {}
        self.graphs: list[CodeGraph] = []
        self._infers_paths = infers_paths
        self._graph_values: dict[str, Any] = {}
        self._memo: dict[int, tuple[object, Any, set[str]]] = {}
        self._entry_points: dict[str, CodeGraph | None] = {}
        self._ancestors: list[int] = []
        self._enclosing_graph: CodeGraph | None = None
        self._is_output = False
        self._directories: list[Path] = []
        self._watches: list[tuple[str, Callable[[], object], object]] = []

    def find_changed_input(self) -> str | None:
        """Return the name of a file, variable or function that has changed since it was fingerprinted, or None."""
        for name, read_state, state in self._watches:
            with suppress(OSError, InputError):
                if read_state() == state:
                    continue
            return name
        return None

    def get_code_digests(self) -> dict[str, str]:
        """Return a short digest of each definition, variable and data file that the fingerprinted code reaches."""
        symbols = {name: digest for graph in self.graphs for name, digest in graph.get_symbol_digests().items()}
        return {name: hash_json(value)[:8] for name, value in (symbols | self._graph_values).items()}

    def _watch(self, name: str, read_state: Callable[[], object]) -> None:
        """Make `find_changed_input` return `name` once `read_state()` differs from its current value."""
        self._watches.append((name, read_state, read_state()))

    def watch_path(self, path: Path) -> None:
        """Make `find_changed_input` report any later write to a file or directory."""
        self._watch(str(path), lambda: get_path_signature(path))

    def fingerprint_once(self, value: object) -> Any:
        """Return `fingerprint_value(value)`, computing it once for each object."""
        return self._memoize(value, self.fingerprint_value)

    def fingerprint_entry_point(self, text: str) -> str | None:
        """Return the digest of the code that `file.py:name` or `package.module:name` names, or None for other text."""
        if text not in self._entry_points:
            entry_point = parse_entry_point(text)
            self._entry_points[text] = entry_point and get_code_graph(*entry_point)
        graph = self._entry_points[text]
        if graph is None or id(graph) in self._ancestors:
            return None
        with self._override(ancestors=[*self._ancestors, id(graph)]):
            return str(self._memoize(graph, lambda graph: self._fingerprint_graph(graph, {})))

    def _memoize[T](self, value: T, compute: Callable[[T], Any]) -> Any:
        if id(value) not in self._memo:
            outer_distributions, self.distributions = self.distributions, set()
            try:
                self._memo[id(value)] = value, compute(value), self.distributions
            finally:
                self.distributions = outer_distributions
        _, fingerprint, distributions = self._memo[id(value)]
        self.distributions |= distributions
        return fingerprint

    def fingerprint_value(self, value: Any) -> Any:
        """Return JSON that covers the type, content and order of `value`. A path stands for its content.

        Raises:
            TypeError: If `value` holds an object whose state cannot be read, such as an open file.
            InputError: If it holds a path that is missing or unreadable.
        """
        kind = type(value)
        if value is None or kind is bool or kind is int:
            return value
        if kind is float:
            return value if math.isfinite(value) else {"float": str(value)}
        if kind is str:
            return self._fingerprint_string(value)
        if kind is EntryPoint:
            target = load_entry_point(value)  # Its module's variables have values only once it is loaded.
            code = self.fingerprint_entry_point(value) or self.fingerprint_value(target)
            return {"name": split_entry_point(value)[1], "code": code}
        if kind is bytes:
            return {"bytes": hash_bytes(value)}
        if isinstance(value, Path):
            return self._fingerprint_path(value)
        if id(value) in self._ancestors:
            return {"cycle": self._ancestors[::-1].index(id(value))}
        if len(self._ancestors) > _MAX_DEPTH:
            return self._fingerprint_opaque(value)
        self._ancestors.append(id(value))
        try:
            return self._fingerprint_object(value)
        finally:
            self._ancestors.pop()

    def _fingerprint_object(self, value: Any) -> Any:
        kind, fingerprint = type(value), self.fingerprint_value
        if kind is list:
            return [*map(fingerprint, value)]
        if kind is tuple:
            return {"tuple": [*map(fingerprint, value)]}
        if kind is dict:
            return {"dict": [[fingerprint(key), fingerprint(item)] for key, item in value.items()]}
        if kind is set or kind is frozenset:
            return {kind.__name__: sorted(map(fingerprint, value), key=hash_json)}
        if isinstance(value, type | FunctionType | ModuleType):
            return self._memoize(value, self._fingerprint_code)
        if isinstance(value, MethodType):
            return {"method": fingerprint(value.__func__), "self": fingerprint(value.__self__)}
        if callable(value) and (function := _unwrap_callable(value)):
            return fingerprint(function)
        if isinstance(value, logging.Logger):  # Its name depends on how the script was started.
            return "logger"
        state = self._fingerprint_state(value)
        return {"type": self._memoize(kind, self._fingerprint_code), "value": state}

    def _fingerprint_state(self, value: Any) -> Any:
        fingerprint = self.fingerprint_value
        kind: type = type(value)
        if hasattr(kind, "cache_identity"):
            with self._override(infers_paths=False):
                identity = fingerprint(value.cache_identity())
            if kind.__module__ != "simyard.store.artifact":
                reread = Fingerprinter.fingerprint_identity
                self._watches.append((f"a {kind.__name__}", lambda: reread(value), identity))
            return identity
        if isinstance(value, enum.Enum):
            return [value.name, fingerprint(value.value)]
        if isinstance(value, BaseModel):
            fields = {name: item for name, item in value if name not in _get_unkeyed_fields(kind)}
            return {name: fingerprint(item) for name, item in (fields | (value.__pydantic_private__ or {})).items()}
        if dataclasses.is_dataclass(value):
            return {field.name: fingerprint(getattr(value, field.name, None)) for field in dataclasses.fields(value)}
        if (torch := sys.modules.get("torch")) and issubclass(kind, getattr(torch, "Tensor", ())):
            content = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
            return [hash_bytes(content.tobytes()), str(value.dtype), list(value.shape), value.requires_grad]
        if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.ndarray | numpy.generic):
            content = fingerprint(value.tolist()) if value.dtype.hasobject else hash_bytes(value.tobytes())
            mask = fingerprint(getattr(value, "mask", None))
            return {"array": content, "dtype": str(value.dtype), "shape": list(value.shape), "mask": mask}
        if isinstance(value, Mapping):
            return fingerprint(dict(value))
        return self._fingerprint_reduction(value)

    @staticmethod
    def fingerprint_identity(value: Any) -> Any:
        return Fingerprinter(infers_paths=False).fingerprint_value(value.cache_identity())

    def _fingerprint_reduction(self, value: Any) -> Any:
        """Cover any other object through the state that `pickle` would save. Nothing is pickled."""
        try:
            # Dask registers reducers that add an exception's traceback, which differs between equal failures.
            reduce = None if isinstance(value, BaseException) else copyreg.dispatch_table.get(type(value))
            reduction = reduce(value) if reduce else value.__reduce_ex__(4)
        except Exception:
            return self._fingerprint_opaque(value)
        if isinstance(reduction, str):  # A module-level object, such as a NumPy ufunc.
            return [getattr(value, "__module__", None) if isinstance(value, BuiltinFunctionType) else None, reduction]
        parts = [list(part) if isinstance(part, Iterator) else part for part in reduction]
        return hash_json(self.fingerprint_value(parts))

    def _fingerprint_opaque(self, value: object) -> str:
        if self._enclosing_graph is None:
            raise TypeError(
                f"a {type(value).__name__} cannot be part of a cache key; give it a cache_identity() method, "
                "or annotate the parameter with UNKEYED"
            )
        return type(value).__name__  # A lock or a client in a variable. The code that creates it is covered.

    def _fingerprint_string(self, value: str) -> Any:
        text = self._remove_location(value)
        if not self._infers_paths or not 0 < len(value) < _MAX_PATH_LENGTH:
            return text
        if code := self.fingerprint_entry_point(value):
            return {"str": text, "code": code}
        if os.path.exists(expanded := os.path.expanduser(value)):  # noqa: PTH110, PTH111
            return {"str": text, **self._fingerprint_inferred_path(Path(expanded))}
        pattern = convert_to_glob_pattern(value)
        if pattern and "*" in pattern and (matches := expand_glob_pattern(pattern, Path())):
            return {
                "str": text,
                "matches": hash_json([[str(path), self._fingerprint_inferred_path(path)] for path in matches]),
            }
        return text

    def _fingerprint_path(self, path: Path) -> dict[str, str]:
        if self._enclosing_graph is None:
            return {"suffix": "" if path.is_dir() else path.suffix, **self._read_path(path, is_inferred=False)}
        return {"path": self._remove_location(str(path)), **self._fingerprint_inferred_path(path)}

    def _remove_location(self, text: str) -> str:
        """Make a variable's absolute path relative to its script, so that moving the project changes nothing."""
        return text.removeprefix(str(self._enclosing_graph.root.path.parent)) if self._enclosing_graph else text

    def _fingerprint_inferred_path(self, path: Path) -> dict[str, str]:
        if os.path.isdir(path):  # noqa: PTH112
            self._directories.append(path)
        accepts_directory = self._enclosing_graph.is_data_directory if self._enclosing_graph else is_data_directory
        # `__file__`, whose comments must not count, and the log that a variable names.
        is_excluded = self._enclosing_graph is not None and path.suffix in (".py", ".log")
        if not self._is_output and not is_excluded and (is_data_file(path) or accepts_directory(path)):
            with suppress(InputError):
                return self._read_path(path, is_inferred=True)
        return {}

    def _read_path(self, path: Path, *, is_inferred: bool) -> dict[str, str]:
        """Fingerprint a path together with the files that it names, as a MuJoCo model does its includes."""
        fingerprint = self._read_single_path(path.absolute(), is_inferred=is_inferred)
        if self._infers_paths and (referenced := find_referenced_paths(path.resolve())):
            references = [self._read_single_path(other, is_inferred=True) for other in referenced]
            return fingerprint | {"references": hash_json(references)}
        return fingerprint

    def _read_single_path(self, path: Path, *, is_inferred: bool) -> dict[str, str]:
        if path not in self.input_files or self.input_files[path][1] != is_inferred:
            self.watch_path(path)
            self.input_files[path] = fingerprint_path(path, is_inferred=is_inferred), is_inferred
        return self.input_files[path][0]

    def _fingerprint_code(self, value: Any) -> str:
        """Return the name of a function, class or module, with a digest of all that it reaches."""
        if isinstance(value, FunctionType):
            namespace, qualname = value.__globals__, value.__code__.co_qualname
        elif isinstance(value, ModuleType):
            namespace, qualname = vars(value), ""
        else:
            namespace, qualname = _get_class_namespace(value), value.__qualname__
        module, captured = get_module_of_namespace(namespace), _get_captured_values(value, qualname)
        if module is None:
            is_compiled_type = isinstance(value, type) and "__firstlineno__" not in vars(value)
            if self._enclosing_graph or is_compiled_type:  # The first is generated code, as in a dataclass.
                return qualname
            raise TypeError(f"{qualname} must be defined in a file, so that editing it changes its cache key")
        if isinstance(module, ExternalModule):
            self.distributions.update(module.distributions)
            name = f"{namespace.get('__name__')}.{qualname}"
            if wrapped := isinstance(value, FunctionType) and getattr(value, "__wrapped__", None):
                captured["__wrapped__"] = wrapped
            return f"{name}:{hash_json(self.fingerprint_value(captured))}" if captured else name
        if is_infrastructure(module.name):
            return qualname
        return f"{qualname.rpartition('.')[2]}:{self._fingerprint_definition(value, module, qualname, captured)}"

    def _fingerprint_definition(self, value: Any, module: SourceModule, qualname: str, captured: dict[str, Any]) -> str:
        graph = get_code_graph(module, qualname)
        parts = [qualname.rpartition("<locals>.")[2], self._fingerprint_graph(graph, captured)]
        if isinstance(value, FunctionType) and graph.is_ambiguous():
            parts.append(_fingerprint_bytecode(value.__code__))
        return hash_json(parts)

    def _fingerprint_graph(self, graph: CodeGraph, captured: dict[str, Any]) -> str:
        self.graphs.append(graph)
        self.distributions |= graph.distributions
        name = f"the code of {graph.qualname or graph.root.name}"
        self._watches.append((name, lambda: get_code_graph(graph.root, graph.qualname).digest, graph.digest))
        variables = [*graph.read_variables(), *(Variable(name, value) for name, value in captured.items())]
        with self._override(enclosing_graph=graph, infers_paths=not graph.root.is_simyard, directories=[]):
            values = [[variable.name, self._fingerprint_variable(graph, variable)] for variable in variables]
            environment = {name: self.fingerprint_value(value) for name, value in graph.read_environment().items()}
            paths = graph.find_data_files(self._directories[:])
            files = [self._fingerprint_inferred_path(path) for path in paths]
        self._graph_values |= {f"variable {name}": value for name, value in values}
        self._graph_values |= {f"data file {path.name}": file for path, file in zip(paths, files, strict=True)}
        self._graph_values |= {f"environment variable {name}": value for name, value in environment.items()}
        if not graph.root.is_simyard:
            self._watch(f"a variable that {graph.qualname} reads", lambda: _format_plain_variables(graph))
        return hash_json([graph.digest, values, files, environment])

    def _fingerprint_variable(self, graph: CodeGraph, variable: Variable) -> Any:
        """Cover working state as first seen, so that filling a memoization table does not change later keys."""
        state_id = graph.root.path, variable.name
        if variable.is_working_state and state_id in _working_state_fingerprints:
            return _working_state_fingerprints[state_id]
        with self._override(is_output=variable.name in graph.written_names):
            fingerprint = self.fingerprint_value(variable.value)
        if variable.is_working_state:
            _working_state_fingerprints[state_id] = fingerprint
        return fingerprint

    @contextmanager
    def _override(self, **attributes: object) -> Iterator[None]:
        previous = {f"_{name}": getattr(self, f"_{name}") for name in attributes}
        vars(self).update({f"_{name}": value for name, value in attributes.items()})
        try:
            yield
        finally:
            vars(self).update(previous)


def _format_plain_variables(graph: CodeGraph) -> list[str]:
    """Return the plain variables that the reached code does not modify itself, to notice a concurrent assignment."""
    return [
        repr(variable.value)
        for variable in graph.read_variables()
        if type(variable.value) in _PLAIN_TYPES and variable.name.rpartition(".")[2] not in graph.mutated_names
    ]


def _unwrap_callable(value: Any) -> Any:
    """Return the function inside a step, a `functools.cache`, a Numba dispatcher or a Warp function."""
    attributes = getattr(value, "__dict__", {})
    is_warp = type(value).__module__.startswith("warp")
    return attributes.get("function" if hasattr(type(value), "with_options") else "func" if is_warp else "__wrapped__")


def _get_class_namespace(kind: type) -> dict[str, Any]:
    """Return the globals of the module that defines a class, which for a served script is not in `sys.modules`."""
    for member in vars(kind).values():
        if isinstance(member, FunctionType) and member.__code__.co_qualname.startswith(f"{kind.__qualname__}."):
            return member.__globals__
    return getattr(sys.modules.get(kind.__module__), "__dict__", {})


def _get_captured_values(value: Any, qualname: str) -> dict[str, Any]:
    """Return what a nested function or class has taken from the call that created it."""
    captured: dict[str, Any] = {}
    if isinstance(value, FunctionType):
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with suppress(ValueError):  # The cell is empty.
                captured[name] = cell.cell_contents
        captured |= get_attributes(value)
        if "<" in qualname and (value.__defaults__ or value.__kwdefaults__):
            captured["<defaults>"] = value.__defaults__, value.__kwdefaults__
    elif isinstance(value, type) and "<locals>" in qualname:
        for name, member in vars(value).items():
            is_method = isinstance(member, FunctionType) and member.__code__.co_qualname.startswith(qualname)
            if (is_method and name != "__annotate_func__") or (type(member) in _PLAIN_TYPES and name[0] != "_"):
                captured[name] = member
    captured.pop("__class__", None)
    return captured
