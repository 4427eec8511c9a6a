"""Parsing and validation of YAML and JSON documents."""

import reprlib
from pathlib import Path
from typing import Any

import yaml
from pydantic import TypeAdapter, ValidationError

from simyard.errors import InputError, translate_read_errors

MAX_YAML_DEPTH = 100
MAX_YAML_ALIAS_CHARACTERS = 1_000_000
_VALUE_REPR = reprlib.Repr(maxstring=80)


class _LimitError(Exception):
    """A document exceeds a limit."""


class YamlLoader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """A YAML loader that rejects deep nesting, and duplicate keys, of which PyYAML would silently keep the last.

    Attributes:
        keys: While a node is composed, the key node, list index or None that leads to it from each enclosing level.
    """

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self.keys: list[Any] = []
        self.ascend_resolver = self.keys.pop

    def descend_resolver(self, parent: yaml.Node | None, key: Any) -> None:
        if len(self.keys) > MAX_YAML_DEPTH:  # libyaml's composer would overflow the C stack.
            raise _LimitError(f"nested more than {MAX_YAML_DEPTH} levels deep")
        self.keys.append(key)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen_keys = set()
        for key, _ in node.value:
            if str(key.value) in seen_keys:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen_keys.add(str(key.value))
        return super().construct_mapping(node, deep)


def format_validation_error(error: ValidationError, document_name: str = "", *, field_name: str = "") -> str:
    """Return the first error as one line: the field, pydantic's message and a scalar value.

    Args:
        error: The error to format. A message from one of our validators continues the field's name as a sentence.
        document_name: Stands for the field if the error has no location.
        field_name: Replaces the dotted location.
    """
    details = error.errors(include_url=False)[0]
    name = field_name or ".".join(map(str, details["loc"])) or document_name
    if details["type"] == "value_error":
        return f"{name} {details['ctx']['error']}".strip()
    has_value = isinstance(details["input"], str | int | float | None) and details["type"] != "extra_forbidden"
    value = f", got {_VALUE_REPR.repr(details['input'])}" if has_value else ""
    return f"{name}: {details['msg']}{value}".removeprefix(": ")


def validate_document[T](path: Path | str, document: object, schema: type[T]) -> T:
    """Return `document` validated as `schema`. Raises InputError, naming `path`, if it is invalid."""
    try:
        return TypeAdapter(schema).validate_python(document)
    except ValidationError as error:
        raise InputError(f"{path}: {format_validation_error(error, 'the file')}") from None


def _check_alias_expansion(content: bytes) -> None:
    """Refuse aliases that expand enormously, from the parser's events."""
    size_by_anchor: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    size = alias_size = 0
    for event in yaml.parse(content, YamlLoader):
        if isinstance(event, yaml.ScalarEvent):
            size_by_anchor[event.anchor] = len(event.value) + 1
            size += len(event.value) + 1
        elif isinstance(event, yaml.CollectionStartEvent):
            size_by_anchor[event.anchor] = MAX_YAML_ALIAS_CHARACTERS + 1  # An alias inside it would be recursive.
            open_collections.append((event.anchor, size))
            size += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start_size = open_collections.pop()
            size_by_anchor[anchor] = size - start_size
        elif isinstance(event, yaml.AliasEvent):
            size += size_by_anchor.get(event.anchor, 0)
            alias_size += size_by_anchor.get(event.anchor, 0)
            if alias_size > MAX_YAML_ALIAS_CHARACTERS:
                raise _LimitError(f"aliases expand to more than {MAX_YAML_ALIAS_CHARACTERS:,} characters")


def load_yaml(content: bytes, path: Path | str, loader: Any = YamlLoader) -> object:
    """Parse `content`. Raises InputError, naming `path`, if it is invalid or exceeds a limit."""
    try:
        parser = loader(content)
        root = parser.get_single_node()
        if b"*" in content:
            _check_alias_expansion(content)
        return root and parser.construct_document(root)
    except _LimitError as error:
        raise InputError(f"{path}: {error}") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: {error.problem} (not valid YAML)") from None
    except yaml.YAMLError as error:
        raise InputError(f"{path}: not UTF-8 text ({str(error).splitlines()[0]})") from None


def read_yaml[T](path: Path, schema: type[T], loader: Any = YamlLoader) -> T:
    """Read a YAML file, and validate it as `schema`."""
    with translate_read_errors(path):
        return validate_document(path, load_yaml(path.read_bytes(), path, loader), schema)


def format_yaml(document: object) -> str:
    """Return the document as ASCII YAML, with its keys in order."""
    return yaml.dump(document, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper), sort_keys=False)
