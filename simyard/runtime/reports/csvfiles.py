"""Tables as CSV files."""

import csv
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

_FORMULA_START = re.compile(r"(?!-?\d+(\.\d+)?\Z)\s*[=+\-@]")
"""Matches text that begins like a formula and is not a plain number."""


def write_csv(path: Path, records: Sequence[Mapping[str, object]]) -> None:
    """Write one row for each record, under a header of the first record's keys.

    Text that a spreadsheet would evaluate as a formula gets a leading apostrophe.
    """
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        csv.writer(file).writerows([list(records[0]), *(map(_escape_formula, record.values()) for record in records)])


def _escape_formula(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and _FORMULA_START.match(value) else value
