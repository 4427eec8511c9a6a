"""Small JSON values that are slow to derive, kept in the user's cache directory. Losing one only costs time."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from simyard.runtime.io.atomic import write_atomic


def _get_path(name: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "simyard" / f"{name}.json"


def read_cached_value(name: str) -> Any:
    """Return the value stored under the relative path `name`, or None."""
    with suppress(OSError, RuntimeError, ValueError):
        return json.loads(_get_path(name).read_bytes())
    return None


def write_cached_value(name: str, value: object) -> None:
    """Store `value` under `name`, unless there is no writable cache directory."""
    with suppress(OSError, RuntimeError):
        _get_path(name).parent.mkdir(0o700, parents=True, exist_ok=True)
        write_atomic(_get_path(name), json.dumps(value).encode())


def delete_cached_value(name: str) -> None:
    with suppress(OSError, RuntimeError):
        _get_path(name).unlink()
