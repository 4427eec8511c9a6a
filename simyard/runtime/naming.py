"""Names that tell runs and output directories apart by their settings."""

import re
import zlib
from collections.abc import Collection, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from pydantic_core import to_jsonable_python

from simyard.config import Config, get_field_order, is_unkeyed


def list_changed_settings(config: Config, base: Mapping[str, Any], exclude: Collection[str] = ()) -> list[str]:
    """Return `name=value` for each setting that can change the result and differs from `base`, or else its default."""
    values, words = config.model_dump(mode="json", fallback=str), []
    for name in get_field_order(type(config)):
        field = type(config).model_fields[name]
        if name in exclude or name not in values or is_unkeyed(field.rebuild_annotation()):
            continue
        default = base.get(name, field.get_default(call_default_factory=True, validated_data=dict(config)))
        if values[name] != to_jsonable_python(default, fallback=str):
            words.append(f"{name}={_format_value(values[name])}")
    return words


def _format_value(value: Any) -> str:
    """Return a JSON value as short text. A path is shortened to its last part, and a mapping to its keys."""
    if isinstance(value, list | dict):
        return ",".join(map(_format_value, value))
    if isinstance(value, str):
        return PurePath(value).name if re.match(r"/|\w+://", value) else value
    return f"{value:.12g}" if isinstance(value, float) else str(value).lower()


def join_words(words: Sequence[str], separator: str, max_length: int) -> str:
    """Join `words`. Text of over `max_length` characters is cut, and ends in a checksum of the whole."""
    text = separator.join(words)
    if len(text) <= max_length:
        return text
    suffix = f"{separator}{zlib.crc32(text.encode()):08x}"
    prefix = text[: max_length - len(suffix)]
    return (prefix.rpartition(separator)[0] or prefix) + suffix
