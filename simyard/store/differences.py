"""Readable settings and results of artifacts, and the differences between two recipes."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from simyard.errors import InputError
from simyard.store.backend import Backend
from simyard.store.digests import hash_json
from simyard.store.keys import Recipe
from simyard.store.provenance import redact_value

CODE_DIRECTORY = "code"
_DIGEST_PATTERN = re.compile(r"[0-9a-f]{32,}")
_MAX_VALUE_LENGTH = 60
_MAX_LISTED_COUNT = 4
_COMPACT_ENCODER = json.JSONEncoder(default=str, separators=(",", ":"))


@dataclass(frozen=True)
class Digest:
    """A value that a recipe holds only as a digest: an artifact, a file, an array or code."""

    kind: str
    """`input` or `code`."""
    digest: str

    def __str__(self) -> str:
        return f"<{self.kind} {self.digest[:8]}>"


@dataclass(frozen=True)
class Difference:
    """One part of a key or a result that differs. An absent value is None."""

    kind: str
    """`setting`, `input`, `code`, `library`, `result` or `file`."""
    name: str
    old: Any
    new: Any

    def __str__(self) -> str:
        if self.kind in ("input", "code", "file"):
            verb = "was added" if self.old is None else "was removed" if self.new is None else "changed"
            return f"{self.kind} {self.name} {verb}"
        return f"{self.kind} {self.name}: {format_value(self.old)} -> {format_value(self.new)}"


def format_value(value: Any) -> str:
    """Return a setting's value as short text."""
    text = str(value) if isinstance(value, str | Digest) else _COMPACT_ENCODER.encode(value)
    return text if len(text) <= _MAX_VALUE_LENGTH else f"{text[: _MAX_VALUE_LENGTH - 3]}..."


def _is_plain(value: Any) -> bool:
    return not isinstance(value, dict | list) and not (isinstance(value, str) and _DIGEST_PATTERN.search(value))


def flatten_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fingerprints in a recipe's `settings` as plain values and Digests, by dotted name."""
    flat: dict[str, Any] = {}

    def add(name: str, value: Any) -> None:
        if isinstance(value, dict):
            keys = value.keys()
            if keys == {"type", "value"}:
                if isinstance(kind := value["type"], str) and ":" in kind:
                    flat[f"{name} ({kind.partition(':')[0]})"] = Digest("code", kind.partition(":")[2])
                add(name, value["value"])
            elif keys in ({"tuple"}, {"set"}, {"frozenset"}, {"float"}):
                add(name, *value.values())
            elif keys == {"dict"} and isinstance(value["dict"], list):
                add(name, {str(key): item for key, item in value["dict"]})
            elif not keys.isdisjoint(("artifact", "file", "directory", "listing", "array", "bytes", "code")) and any(
                isinstance(item, str) and _DIGEST_PATTERN.fullmatch(item) for item in value.values()
            ):
                flat[name] = Digest("code" if "code" in keys else "input", hash_json(value))
            else:
                for key, item in value.items():
                    add(f"{name}.{key}", item)
        elif _is_plain(value) or (isinstance(value, list) and all(map(_is_plain, value))):
            flat[name] = value
        else:
            is_code = isinstance(value, str) and re.fullmatch(r"[\w.<>]+:[0-9a-f]{64}", value)
            flat[name] = Digest("code" if is_code else "input", hash_json(value))

    for name, value in settings.items():
        add(name, value)
    return flat


def describe_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return flattened settings as JSON without secrets, with plain values before inputs, and without code."""
    plain = {name: redact_value(value, name) for name, value in settings.items() if not isinstance(value, Digest)}
    return plain | {name: str(value) for name, value in settings.items() if getattr(value, "kind", "") == "input"}


def select_scalars(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if isinstance(value, str | int | float)}


def flatten_values(values: Any, prefix: str = "") -> dict[str, Any]:
    """Return the leaves of nested dicts by dotted name. simyard's own bookkeeping entries are omitted."""
    if not isinstance(values, dict):
        return {prefix or "value": values}
    flat: dict[str, Any] = {}
    for name, value in values.items():
        if not name.startswith("simyard:"):
            flat |= flatten_values(value, f"{prefix}.{name}" if prefix else name)
    return flat


def _is_same(first: Any, second: Any) -> bool:
    """Unlike `==`, this tells 1 from 1.0 and True, as a key does, and NaN equals NaN."""
    return type(first) is type(second) and (first == second or (first != first and second != second))


def list_differing_names(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return [name for name in {**old, **new} if not _is_same(old.get(name, ...), new.get(name, ...))]


def list_varying_names(rows: Sequence[Mapping[str, Any]]) -> set[str]:
    """Return the names whose values are not the same in all `rows`."""
    first_values = {name: rows[0].get(name, ...) for name in set().union(*rows)}
    return {
        name for name, first in first_values.items() if not all(_is_same(first, row.get(name, ...)) for row in rows)
    }


def compare_values(kind: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> list[Difference]:
    """Return the differences between two flat mappings, with secrets redacted. A Digest overrides `kind`."""
    differences = []
    for name in list_differing_names(old, new):
        values = old.get(name), new.get(name)
        digest_kind = next((value.kind for value in values if isinstance(value, Digest)), None)
        shown = (str(value) if isinstance(value, Digest) else redact_value(value, name) for value in values)
        differences.append(Difference(digest_kind or kind, name, *shown))
    return differences


def _get_code_name(source: str) -> str:
    return f"{CODE_DIRECTORY}/{hash_json(source)[:32]}.json"


def write_code_digests(backend: Backend, source: str, digests: Mapping[str, str]) -> None:
    """Store the digest of each definition, variable and data file that a recipe's `source` covers."""
    with suppress(InputError):  # They only make later reasons more precise.
        backend.limit_retries().write(_get_code_name(source), json.dumps(digests).encode(), overwrite=False)


def read_code_digests(backend: Backend, source: str) -> dict[str, str]:
    """Return what `write_code_digests` stored, or an empty dict."""
    with suppress(FileNotFoundError, ValueError):
        return dict(json.loads(backend.read(_get_code_name(source))))
    return {}


def compare_recipes(
    old: Recipe, new: Recipe, old_code: Mapping[str, str], new_code: Mapping[str, str]
) -> list[Difference]:
    """Return why two recipes have different keys, given their `read_code_digests`."""
    differences = compare_values("setting", flatten_settings(old.settings), flatten_settings(new.settings))
    if not differences and hash_json(old.settings) != hash_json(new.settings):  # Only a type or an order differs.
        digests = ({name: hash_json(value)[:8] for name, value in recipe.settings.items()} for recipe in (old, new))
        differences = compare_values("input", *digests)
    if old.source != new.source:
        definitions = compare_values("code", old_code, new_code) if old_code and new_code else []
        definitions.sort(key=lambda difference: None in (difference.old, difference.new))
        differences += definitions or [Difference("code", f"of {new.step}", old.source[-8:], new.source[-8:])]
    return differences + compare_values("library", old.versions, new.versions)


def format_differences(differences: Sequence[Difference]) -> str:
    """Return the first few differences on one line."""
    omitted_count = len(differences) - _MAX_LISTED_COUNT
    return "; ".join([*map(str, differences[:_MAX_LISTED_COUNT]), *[f"and {omitted_count} more"] * (omitted_count > 0)])
