"""The Prefect entry points of users' flows: each attribute of this module is a percent-encoded `file.py:name`.

A served run therefore loads its flow as `simyard run` does. Prefect's own loader would take the script's directory
off `sys.path` again, which breaks imports inside steps and in child processes.
"""

from typing import Any
from urllib.parse import quote, unquote

from simyard.runtime.entry_points import load_entry_point


def encode_entry_point(entry_point: str) -> str:
    """Return the Prefect entry point that loads `entry_point`."""
    return f"{__name__}.{quote(entry_point, safe='').replace('.', '%2E')}"


def __getattr__(name: str) -> Any:
    if ":" not in unquote(name):
        raise AttributeError(name)
    return load_entry_point(unquote(name))
