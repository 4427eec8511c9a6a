"""Resolve decimal marks and thousands separators in the numeric cells of one file.

A value such as `2.5`, `0,125` or `1.234,5` has one reading. `1.250` and `1,250` have two, and the file's other numeric
cells decide:

- The mark is decimal if another cell uses it as a decimal mark, and no cell uses the other mark so.
- It is a thousands separator if another cell can only be read that way, and no cell uses it as a decimal mark.
- Otherwise the value is ambiguous, and is refused.
"""

import re

CELL_SEPARATOR = "\0"

_OTHER_MARK = {".": ",", ",": "."}
_CELL_END = r"(?![^\0\n])"
_LEADING_GROUP = r"[+-]?[1-9]\d{0,2}"


class AmbiguousNumberError(ValueError):
    """A value has two readings, and the other values do not decide between them."""

    def __init__(self, value: str, row_index: int) -> None:
        mark_name = "point" if "." in value else "comma"
        super().__init__(
            f"{value} could hold a decimal {mark_name} or a thousands separator; "
            f"write {value}0 or {re.sub('[.,]', '', value)}"
        )
        self.row_index = row_index


def _compile_cell_pattern(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![^\0\n]){pattern}{_CELL_END}")


def _format_ambiguous_pattern(mark: str) -> str:
    return rf"{_LEADING_GROUP}[{mark}]\d{{3}}"


def _has_grouping(text: str, mark: str) -> bool:
    """Return whether a cell can only be read with `mark` as its thousands separator."""
    other = _OTHER_MARK[mark]
    # The first search starts with a literal, so it rules most files out much faster than the second.
    if not re.search(rf"{re.escape(mark)}\d{{3}}[.,]", text):
        return False
    group = rf"(?:[{mark}]\d{{3}})"
    return bool(_compile_cell_pattern(rf"{_LEADING_GROUP}(?:{group}+[{other}]\d*|{group}{{2,}})").search(text))


def _has_decimal_mark(text: str, mark: str) -> bool:
    """Return whether a cell without grouping can only be read with `mark` as its decimal mark."""
    pattern = rf"(?!{_format_ambiguous_pattern(mark)}{_CELL_END})[+-]?\d*+[{mark}]\d+(?:[eE][+-]?\d+)?"
    return mark in text and bool(_compile_cell_pattern(pattern).search(text))


def normalize_numbers(rows: list[str], *, default_to_point: bool) -> list[str]:
    """Rewrite numbers with decimal points and no thousands separators.

    Args:
        rows: The numeric cells of each row, stripped and joined by `CELL_SEPARATOR`.
        default_to_point: Whether `1.250` is a decimal fraction when no cell has a decimal comma.

    Raises:
        AmbiguousNumberError: For the first value that has two readings.
    """
    text = "\n".join(rows)
    if any(character in text for character in " '\xa0\u202f\u2019"):
        text = re.sub(r"(?<=\d)[ '\xa0\u202f\u2019](?=\d{3}(?!\d))", "", text)
    is_grouping = {mark: _has_grouping(text, mark) for mark in ".,"}
    is_decimal = {mark: is_grouping[other] or _has_decimal_mark(text, mark) for mark, other in _OTHER_MARK.items()}
    for mark, other in _OTHER_MARK.items():
        if is_grouping[mark] and not is_decimal[mark]:
            grouped = _compile_cell_pattern(rf"{_LEADING_GROUP}(?:[{mark}]\d{{3}})+(?:[{other}]\d*)?")
            text = grouped.sub(lambda match, mark=mark: match[0].replace(mark, ""), text)  # type: ignore[misc]
            continue
        is_resolved = (is_decimal[mark] or (mark == "." and default_to_point)) and not is_decimal[other]
        if mark in text and not is_resolved:  # noqa: SIM102
            if match := _compile_cell_pattern(_format_ambiguous_pattern(mark)).search(text):
                raise AmbiguousNumberError(match[0], text.count("\n", 0, match.start()))
    return text.replace(",", ".").split("\n") if rows else []
