"""Generate flags from a settings model, and build the model from a preset, a YAML file and flags."""

import argparse
import difflib
import inspect
import os
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from functools import reduce
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NoReturn, Union, get_args, get_origin

import yaml
from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from simyard.cli.commands import Command
from simyard.config import Config, FlowConfig, format_flag, get_field_order
from simyard.errors import InputError, translate_read_errors
from simyard.runtime.io.documents import YamlLoader, format_validation_error, load_yaml

_DESTINATION_PREFIX = "setting:"
_EXPONENT_PATTERN = re.compile(r"\d+(\.\d+)?[eE]\+?\d\d?")
_MAIN_GROUP = "settings"
_COMMON_GROUP = "common options"


class Parser(argparse.ArgumentParser):
    """A parser that raises InputError, accepts no abbreviations, and suggests a close choice."""

    def __init__(self, **options: Any) -> None:
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(allow_abbrev=False, suggest_on_error=True, formatter_class=formatter, **options)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message.replace('maybe you meant', 'did you mean')} (see `{self.prog} --help`)")


class _ExtendList(argparse.Action):
    """A list, given as `a b c` or `a,b,c`. A repeated flag extends it."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        items = [item.strip() for value in values for item in value.split(",") if item.strip()]
        setattr(namespace, self.dest, [*getattr(namespace, self.dest, ()), *items])


class _StoreOnce(argparse.Action):
    """A scalar, which must not be given again with another value."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        if (previous := getattr(namespace, self.dest, None)) not in (None, values):
            parser.error(f"{option_string} takes one value, but is given twice: {previous} and {values}")
        setattr(namespace, self.dest, values)


class _SwitchOnce(argparse.BooleanOptionalAction):
    """A boolean, which must not be both set and cleared."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        previous = getattr(namespace, self.dest, None)
        super().__call__(parser, namespace, values, option_string)
        if previous not in (None, getattr(namespace, self.dest)):
            parser.error(f"{' and '.join(self.option_strings)} are both given")


def _unwrap_type(annotation: Any) -> Any:
    """Return the type without `Annotated` or `| None`."""
    members = [member for member in get_args(annotation) if member is not NoneType]
    origin = get_origin(annotation)
    is_wrapped = origin is Annotated or (origin in (Union, UnionType) and len(members) == 1)
    return _unwrap_type(members[0]) if is_wrapped else annotation


def _iterate_fields(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo, Any]]:
    """Yield the dotted name, description and unwrapped type of each leaf field."""
    for name in get_field_order(model):
        field = model.model_fields[name]
        field_type = _unwrap_type(field.annotation)
        if isinstance(field_type, type) and issubclass(field_type, BaseModel):
            yield from _iterate_fields(field_type, f"{prefix}{name}.")
        else:
            yield prefix + name, field, field_type


def _get_group_title(model: type[BaseModel], name: str) -> str:
    """Return the help section of a field, named after the base class that declares it."""
    owner = next(base for base in model.__mro__ if name.partition(".")[0] in inspect.get_annotations(base))
    if owner in FlowConfig.__mro__:
        return _COMMON_GROUP
    if owner is model or len(inspect.get_annotations(owner)) == 1:
        return _MAIN_GROUP
    return " ".join(re.findall(r"[A-Z][a-z]*", owner.__name__.removesuffix("Config"))).lower()


def _format_help(field: FieldInfo) -> str:
    text = field.description or ""
    if field.is_required():
        text += " Required."
    elif field.default_factory is None and field.default is not None and field.default is not False:
        values = field.default if isinstance(field.default, list | tuple) else [field.default]
        text += f" Default: {default}." if (default := ",".join(map(str, values))) else ""
    return text.replace("%", "%%")


def add_flags(parser: argparse.ArgumentParser, command: Command) -> argparse.ArgumentParser:
    """Add the arguments of `command` to `parser`, and return `parser`."""
    fields, usage = list(_iterate_fields(command.model)), []
    titles = {name: _get_group_title(command.model, name) for name, _, _ in fields}
    ordered_titles = sorted(dict.fromkeys([_MAIN_GROUP, *titles.values(), _COMMON_GROUP]), key=_COMMON_GROUP.__eq__)
    groups = {title: parser.add_argument_group(title) for title in ordered_titles}
    for name, field, field_type in fields:
        options: dict[str, Any] = {"action": _StoreOnce, "default": argparse.SUPPRESS, "help": _format_help(field)}
        if field_type is bool:
            options["action"] = _SwitchOnce
        elif get_origin(field_type) is Literal:
            options["metavar"] = "{" + ",".join(map(str, get_args(field_type))) + "}"
        else:
            options["metavar"] = {int: "N", float: "X", Path: "PATH"}.get(field_type, name.rpartition(".")[2].upper())
            if get_origin(field_type) in (list, tuple):
                options |= {"action": _ExtendList, "nargs": "*"}
        if name in command.positional:
            options = {"nargs": None if field.is_required() else "?"} | options | {"metavar": name.upper()}
            groups[_MAIN_GROUP].add_argument(_DESTINATION_PREFIX + name, **options)
            usage.append(name.upper() if field.is_required() else f"[{name.upper()}]")
        else:
            groups[titles[name]].add_argument(format_flag(name), dest=_DESTINATION_PREFIX + name, **options)
            usage += [f"{format_flag(name)} {options.get('metavar', '')}"] if field.is_required() else []
    add_option = groups[_COMMON_GROUP].add_argument
    if command.presets:
        add_option("--preset", action=_StoreOnce, choices=list(command.presets), help="Start from these settings.")
    if command.dry_run:
        add_option("--dry-run", action="store_true", help="Show what would be computed, and why. Nothing is written.")
    add_option("--config", action=_StoreOnce, type=Path, metavar="FILE", help="YAML settings. Flags override them.")
    add_option("--json", action="store_true", help="Print the result as one JSON object.")
    parser.usage, parser.description = " ".join(["%(prog)s", *usage, "[options]"]), command.description
    parser.set_defaults(command=command, parser=parser)
    return parser


def parse_arguments(parser: argparse.ArgumentParser, arguments: list[str]) -> tuple[Command, Config]:
    """Return the selected command and its settings. Flags may be spelled with underscores.

    Raises:
        InputError: If a command, flag or value is invalid.
    """
    parts = (argument.partition("=") for argument in arguments)
    arguments = [(format_flag(name[2:]) if name[:2] == "--" else name) + sign + value for name, sign, value in parts]
    parsed, unknown = parser.parse_known_args(arguments)
    if unknown:
        names = [name for name, _, _ in _iterate_fields(parsed.command.model) if name not in parsed.command.positional]
        flags = [format_flag(name) for name in (*names, "config", "json", *["preset"] * bool(parsed.command.presets))]
        flags += ["--dry-run"] * bool(parsed.command.dry_run)
        flag = next((argument.partition("=")[0] for argument in unknown if argument.startswith("-")), "")
        parsed.parser.error(f"unrecognized arguments: {' '.join(unknown)}{_suggest_name(flag, flags)}")
    command = parsed.command.dry_run if getattr(parsed, "dry_run", False) else parsed.command
    return command, _build_config(parsed.command, parsed)


def _suggest_name(name: str, known_names: list[str]) -> str:
    return "".join(f"; did you mean {match}?" for match in difflib.get_close_matches(name, known_names, 1, 0.7))


def _build_config(command: Command, parsed: argparse.Namespace) -> Config:
    """Validate the preset, overridden by the file, overridden by the flags."""
    types = {name: field_type for name, _, field_type in _iterate_fields(command.model)}
    file_values = _read_settings_file(parsed.config) if parsed.config else {}
    layers = [command.presets.get(getattr(parsed, "preset", ""), {}), file_values]
    flag_names = [name for name in types if _DESTINATION_PREFIX + name in parsed]
    for name in flag_names:
        value = getattr(parsed, _DESTINATION_PREFIX + name)
        if dict in (types[name], get_origin(types[name])):
            value = load_yaml(os.fsencode(value), format_flag(name))  # JSON is YAML too.
        layers.append(reduce(lambda inner, key: {key: inner}, name.split(".")[::-1], value))
    values = {  # An integer may be written as 1e5.
        name: f"{Decimal(value):f}" if types.get(name) is int and _EXPONENT_PATTERN.fullmatch(str(value)) else value
        for name, value in reduce(_merge_settings, layers).items()
    }
    try:
        return command.model.model_validate(values)
    except ValidationError as error:
        details = error.errors()[0]
        name = label = ".".join(part for part in details["loc"] if isinstance(part, str))
        if details["loc"] and details["loc"][0] in file_values and name not in flag_names:
            label = f"{parsed.config}: {name}"
        elif name:
            label = name.upper() if name in command.positional else format_flag(name)
        suggestion = _suggest_name(name, list(types)) if details["type"] == "extra_forbidden" else ""
        raise InputError(format_validation_error(error, field_name=label) + suggestion) from None


def _merge_settings(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    nested = {
        name: _merge_settings(base[name], value)
        for name, value in overrides.items()
        if isinstance(value, Mapping) and isinstance(base.get(name), Mapping)
    }
    return {**base, **overrides, **nested}


class _SettingsLoader(YamlLoader):
    """Accepts keys with hyphens, as flags are spelled."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        for key, _ in node.value:
            key.value = str(key.value).replace("-", "_")
        return super().construct_mapping(node, deep)


# Scalars stay strings, so that the model parses them as it parses flags. YAML 1.1 reads 010 as 8, and 1:30 as 90.
for _tag in ("int", "float", "bool", "timestamp"):
    _SettingsLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def _read_settings_file(path: Path) -> dict[str, Any]:
    with translate_read_errors(path):
        settings = load_yaml(path.expanduser().read_bytes(), path, _SettingsLoader)
    if not isinstance(settings, dict | None):
        raise InputError(f"{path}: expected lines of the form `name: value`, got a {type(settings).__name__}")
    return settings or {}
