"""Markdown for the Prefect UI, which removes all styles and draws a wide table over its side panel."""

import re
from collections.abc import Sequence

_MAX_TABLE_WIDTH = 72
"""The width of the UI's text column, in characters of a table."""
_CELL_PADDING = 2

Rows = Sequence[Sequence[str]]


def escape_markdown(text: str) -> str:
    """Return `text` on one line, with all ASCII punctuation escaped."""
    return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", " ".join(text.split()))


def format_code_block(lines: Sequence[str]) -> str:
    """Return `lines` as an indented code block, which is literal text and scrolls sideways."""
    return "\n".join(f"    {part}" for line in lines for part in line.splitlines())


def format_table(rows: Rows) -> str:
    """Return a header and its rows as tables that fit the UI's width, each beginning with the first column.

    A table that cannot be split to fit, because it has very long words, becomes a code block.
    """
    columns = list(zip(*rows, strict=True))
    widths = [
        max((len(word) for cell in cells for word in cell.split()), default=0) + _CELL_PADDING for cells in columns
    ]
    if not columns:
        return ""
    if widths[0] + max(widths[1:], default=0) > _MAX_TABLE_WIDTH:
        lengths = [max(map(len, cells)) for cells in columns]
        return format_code_block(["  ".join(map(str.ljust, row, lengths)).rstrip() for row in rows])
    groups = [[0]]
    for index in range(1, len(columns)):
        if sum(widths[member] for member in groups[-1]) + widths[index] > _MAX_TABLE_WIDTH:
            groups.append([0])
        groups[-1].append(index)
    return "\n\n".join(_format_pipe_table([[row[index] for index in group] for row in rows]) for group in groups)


def _format_pipe_table(rows: Rows) -> str:
    header, *body = [" | ".join(map(escape_markdown, cells)) for cells in rows]
    return "\n".join(f"| {line} |" for line in [header, " | ".join("---" for _ in rows[0]), *body])
