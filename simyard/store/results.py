"""Conversion between a step's return value and the JSON object in its manifest."""

import json
import logging
import math
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

log = logging.getLogger(__name__)

_FLOAT_TAG = "simyard:float"
_VALUE_TAG = "simyard:value"
_NON_FINITE_FLOATS = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}


def encode_result(value: object, directory: Path) -> dict[str, Any]:
    """Return `value` as a strictly valid JSON object. This never fails: an unsupported value becomes its repr.

    Tuples and arrays become lists, NumPy scalars become numbers, and paths become strings. Non-finite floats and a
    `value` that is not a mapping are wrapped in tagged objects, which `decode_result` unwraps.

    Args:
        value: What the step returned. None gives an empty object.
        directory: The step's workspace. A path inside it is stored as the artifact's file name.
    """
    try:
        text = json.dumps(_convert_value({} if value is None else value, directory))
        encoded = json.loads(text, parse_constant=lambda constant: {_FLOAT_TAG: constant})
    except Exception:  # For example a circular reference. The step's files must still be published.
        text, encoded = "", _format_unsupported(value)
    return encoded if text.startswith("{") else {_VALUE_TAG: encoded}


def decode_result(encoded: Any) -> Any:
    """Return the value that `encode_result` encoded."""
    if isinstance(encoded, list):
        return [decode_result(item) for item in encoded]
    if not isinstance(encoded, dict):
        return encoded
    if len(encoded) == 1 and _VALUE_TAG in encoded:
        return decode_result(encoded[_VALUE_TAG])
    if len(encoded) == 1 and _FLOAT_TAG in encoded:
        return _NON_FINITE_FLOATS.get(str(encoded[_FLOAT_TAG]), encoded)
    return {name: decode_result(item) for name, item in encoded.items()}


def _convert_value(value: Any, directory: Path) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {_convert_key(key, directory): _convert_value(item, directory) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_value(item, directory) for item in value]
    if isinstance(value, BaseModel):
        return _convert_value(value.model_dump(), directory)
    if isinstance(value, os.PathLike):
        path = Path(value)
        return str(path.relative_to(directory) if path.is_relative_to(directory) else path)
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.ndarray | numpy.generic):
        return _convert_value((value.astype(float) if value.dtype.kind == "f" else value).tolist(), directory)
    return _format_unsupported(value)


def _convert_key(key: object, directory: Path) -> object:
    converted = _convert_value(key, directory)
    return _format_unsupported(key) if isinstance(converted, list | dict) else converted


def _format_unsupported(value: object) -> str:
    log.warning("a %s in a step's result cannot be stored as JSON, so its repr is stored", type(value).__name__)
    try:
        return repr(value)
    except Exception:
        return object.__repr__(value)
