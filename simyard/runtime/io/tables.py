"""Read numeric tables from delimited text files, as people and spreadsheets save them.

The `csv` module splits records. Files that hold only plain numbers go to NumPy's C parser, which is ten times as fast.
"""

import csv
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, count, islice
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from simyard.errors import InputError, translate_read_errors
from simyard.runtime.io.limits import MAX_FILE_BYTES, check_file_size
from simyard.runtime.io.number_formats import CELL_SEPARATOR, AmbiguousNumberError, normalize_numbers

MAX_LINE_LENGTH = 1_000_000
MAX_PREAMBLE_LINES = 1000

COMMENT_PATTERN = r"#(?!N/A|[A-Z/0]+[!?]).*"
"""A comment. Spreadsheet errors such as `#REF!` are excluded, so that their rows are reported and not dropped."""

_WHITESPACE = " "
"""The separator that stands for any run of spaces and tabs."""
_NUMBER = re.compile(r"[-+]?(?:[\d.,\xa0\u202f]*\d\.?(?:e[-+]?\d+)?|inf|infinity|nan)", re.IGNORECASE)
_BOOLEANS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


class Record(NamedTuple):
    """The cells of one row, with the 1-based number of its first line."""

    line_number: int
    cells: list[str]


def read_text(path: Path, max_bytes: int = MAX_FILE_BYTES) -> str:
    """Return the contents of a UTF-8 file of at most `max_bytes`, without its byte-order mark."""
    with translate_read_errors(path):
        check_file_size(path, max_bytes)
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8")
    return text.replace("\N{MINUS SIGN}", "-").replace("\N{INFINITY}", "inf")


def _iterate_lines(path: Path, text: str) -> Iterator[str]:
    """Yield lines lazily, so that a file that is refused early is never split."""
    for match in re.finditer(r".*\n|.+", text):
        if len(line := match[0]) > MAX_LINE_LENGTH:
            raise InputError(f"{path}: a line has {len(line):,} characters; the limit is {MAX_LINE_LENGTH:,}")
        yield line


def _strip_cells(cells: list[str]) -> list[str]:
    """Strip whitespace from each cell, and drop trailing empty cells."""
    cells = list(map(str.strip, cells))
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _detect_separator(line: str, separators: str, score: Callable[[list[str]], float]) -> tuple[str, list[str]]:
    """Return the first of the separators whose cells have the highest score, and those cells."""
    candidates = []
    for separator in separators:
        cells = []
        with suppress(csv.Error):
            text = line.replace("\t", " ") if separator == _WHITESPACE else line
            cells = _strip_cells(next(csv.reader([text.rstrip()], delimiter=separator, skipinitialspace=True)))
        candidates.append((separator, cells))
    return max(candidates, key=lambda candidate: score(candidate[1]))


@dataclass(frozen=True)
class _Body:
    """The data rows of a file."""

    path: Path
    text: str
    """The lines from `first_line_number` on, with comments blanked."""
    first_line_number: int
    separator: str
    default_to_point: bool
    """Whether `1.250` is a fraction if no other value decides. Spreadsheets in other locales use other separators."""
    header: Sequence[str] = ()
    excluded_column: int | None = None
    excluded_prefixes: tuple[str, ...] = ()
    excluded_line_numbers: set[int] = field(default_factory=set)
    """Filled by `iterate_records`."""
    text_columns: Sequence[int] = ()
    """The indices of the columns whose cells `parse_numbers` replaces by their `text_codes`."""
    text_codes: dict[str, int] = field(default_factory=lambda: defaultdict(count().__next__))
    """A code for each distinct text, in order of appearance. Filled by `parse_numbers`."""

    @classmethod
    def from_text(
        cls, path: Path, text: str, first_line_number: int, separator: str, assume_decimal_point: bool
    ) -> Self:
        default_to_point = assume_decimal_point or separator == "," or (separator == _WHITESPACE and "\t" not in text)
        if separator == _WHITESPACE:
            text = re.sub(COMMENT_PATTERN, "", text.replace("\t", " "))
        elif "#" in text:  # Within a delimited line, # may be part of a name.
            text = re.sub(rf'\n *+"?{COMMENT_PATTERN}', "\n", "\n" + text)[1:]
        return cls(path, text.replace("\ufeff", ""), first_line_number, separator, default_to_point)

    def create_error(self, line_number: int, cause: str) -> InputError:
        return InputError(f"{self.path}, line {line_number}: {cause}")

    def iterate_records(self) -> Iterator[tuple[int, list[str]]]:
        """Yield the line number and cells of each row, except empty rows, repeated headers and excluded rows."""
        reader = csv.reader(_iterate_lines(self.path, self.text), delimiter=self.separator, skipinitialspace=True)
        next_line_number, excluded = self.first_line_number, self.excluded_column
        try:
            for raw_cells in reader:
                line_number, next_line_number = next_line_number, self.first_line_number + reader.line_num
                if next_line_number > line_number + 1:
                    self._check_multiline_record(line_number, raw_cells)
                if not (cells := _strip_cells(raw_cells)) or cells == self.header:
                    continue
                if excluded is not None and "".join(cells[excluded : excluded + 1]).lower().startswith(
                    self.excluded_prefixes
                ):
                    self.excluded_line_numbers.add(line_number)
                    continue
                yield line_number, cells
        except csv.Error as error:
            raise self.create_error(next_line_number, f"{error}; is a quotation mark not closed?") from error

    def _check_multiline_record(self, line_number: int, cells: list[str]) -> None:
        """Refuse a quoted cell that contains whole rows, which a stray quotation mark would otherwise drop."""
        if any("\n" in cell and cell.count(self.separator) >= len(cells) - 1 for cell in cells):
            raise self.create_error(line_number, "a quotation mark is not closed")

    def get_record(self, row_index: int) -> Record:
        return Record(*next(islice(self.iterate_records(), row_index, None)))

    def check_row_count(self, max_rows: int | None, row_noun: str) -> None:
        if max_rows is not None and next(islice(self.iterate_records(), max_rows, None), None):
            raise InputError(f"{self.path}: more than {max_rows:,} rows, but the limit is {max_rows:,} {row_noun}")

    def parse_numbers(
        self, width: int, labels: Mapping[int, str], width_source: str, boolean_columns: Sequence[int] = ()
    ) -> NDArray[np.float64]:
        """Parse some columns of every row.

        Args:
            width: The maximum number of cells in a row. Cells after the last column in `labels` may be missing.
            labels: The name that messages use for each column to parse, by column index.
            width_source: What requires `width` cells, for the message about a row with another number.
            boolean_columns: Indices of the columns that may hold true, false, yes and no.

        Returns:
            Shape (row_count, len(labels)).
        """
        columns = list(labels)
        if self._may_be_plain():
            with suppress(ValueError):
                return self._parse_plain_numbers(width, columns)

        rows, min_width = [], max(set(columns).difference(self.text_columns)) + 1
        for line_number, cells in self.iterate_records():
            if not min_width <= len(cells) <= width:
                raise self.create_error(line_number, f"{len(cells)} values, but {width_source}")
            for column in self.text_columns:
                cells += [""] * (column + 1 - len(cells))
                cells[column] = str(self.text_codes[cells[column]])
            rows.append(CELL_SEPARATOR.join(map(cells.__getitem__, columns)).replace("\n", " "))
        try:
            rows = normalize_numbers(rows, default_to_point=self.default_to_point)
        except AmbiguousNumberError as error:
            raise self.create_error(self.get_record(error.row_index).line_number, str(error)) from None

        with suppress(ValueError):
            every_cell = chain.from_iterable(row.split(CELL_SEPARATOR) for row in rows)
            return np.fromiter(map(float, every_cell), np.float64).reshape(-1, len(columns))
        values = np.empty((len(rows), len(columns)))
        for row_index, row in enumerate(rows):
            for index, (column, cell) in enumerate(zip(columns, row.split(CELL_SEPARATOR), strict=True)):
                try:
                    is_boolean = column in boolean_columns and cell.lower() in _BOOLEANS
                    values[row_index, index] = _BOOLEANS[cell.lower()] if is_boolean else float(cell)
                except ValueError:
                    line_number, cells = self.get_record(row_index)
                    cause = f"{cells[column][:40]!r} is not a number" if cell else "is empty"
                    raise self.create_error(line_number, f"{labels[column]} {cause}") from None
        return values

    def _may_be_plain(self) -> bool:
        """Return whether NumPy's parser, if it succeeds, gives the same rows and values as `iterate_records`."""
        points_are_decimal = self.default_to_point or not re.search(r"\.\d{3}(?!\d)", self.text)
        has_excluded_rows = any(prefix in self.text.lower() for prefix in self.excluded_prefixes)
        has_rows = bool(self.text) and not self.text.isspace()
        return has_rows and points_are_decimal and '"' not in self.text and not has_excluded_rows

    def _parse_plain_numbers(self, width: int, columns: list[int]) -> NDArray[np.float64]:
        parsed_columns = set(columns)
        dtype = np.dtype([(f"c{index}", "f8" if index in parsed_columns else "U1") for index in range(width)])
        delimiter = None if self.separator == _WHITESPACE else self.separator
        converters: dict[int | str, Callable[[str], float]] = dict.fromkeys(
            self.text_columns, lambda cell: self.text_codes[cell.strip()]
        )
        lines = self.text.split("\n")
        rows = np.loadtxt(lines, dtype, delimiter=delimiter, comments=None, converters=converters or None, ndmin=1)
        if columns == list(range(width)):
            return rows.view(np.float64).reshape(-1, width)
        return np.column_stack([rows[f"c{index}"] for index in columns])


@dataclass(frozen=True)
class Table:
    """Named columns of numbers, which can report the line that a row came from."""

    columns: dict[str, NDArray[np.float64]]
    units: Mapping[str, str]
    """The bracketed text after each column's name in the header, in lower case."""
    _body: _Body
    _text_names: Sequence[str] = ()
    _row_indices: NDArray[np.intp] | None = None

    @property
    def path(self) -> Path:
        return self._body.path

    @property
    def excluded_row_count(self) -> int:
        """The number of rows that `exclude` skipped."""
        return len(self._body.excluded_line_numbers)

    def get_texts(self, name: str) -> list[str]:
        """Return the cells of a column that was read as text. `columns` holds an integer code for each."""
        texts = list(self._body.text_codes)
        return [texts[code] for code in self.columns[name].astype(int).tolist()]

    def select_rows(self, indices: NDArray[np.intp]) -> "Table":
        """Return the rows at `indices`, in that order."""
        columns = {name: values[indices] for name, values in self.columns.items()}
        file_indices = indices if self._row_indices is None else self._row_indices[indices]
        return replace(self, columns=columns, _row_indices=file_indices)

    def reject_rows(self, is_invalid: NDArray[Any], message: str) -> None:
        """Raise InputError for the first invalid row, if any. `message` is a format string over the columns."""
        if is_invalid.any():
            index = int(is_invalid.argmax())
            values = {name: f"{column[index]:.12g}" for name, column in self.columns.items()}
            row = self.select_rows(np.array([index]))
            values |= {name: row.get_texts(name)[0][:60] for name in self._text_names}
            record = self._body.get_record(index if self._row_indices is None else int(self._row_indices[index]))
            raise self._body.create_error(record.line_number, message.format_map(values))


def _normalize_name(cell: str) -> str:
    """Return a header cell in snake case, without a leading # or a bracketed unit."""
    return "_".join(re.split(r"[(\[]", cell.lower(), maxsplit=1)[0].replace("-", " ").lstrip("#").split())


def _find_header(
    path: Path, text: str, required: Sequence[str], forbidden: Mapping[str, str]
) -> tuple[Record, str, int]:
    """Return the first line that names all required columns, its separator, and the offset of the next line.

    An incomplete header with a `forbidden` column is returned too, so that the caller reports that column.
    """

    def count_required(cells: list[str]) -> int:
        return len(set(required).intersection(map(_normalize_name, cells)))

    closest, offset = Record(0, []), 0
    for line_number, line in enumerate(islice(_iterate_lines(path, text), MAX_PREAMBLE_LINES), 1):
        offset += len(line)
        separator, cells = _detect_separator(line.lstrip("#"), ",;\t| ", count_required)
        is_forbidden = count_required(cells) > 1 and not forbidden.keys().isdisjoint(map(_normalize_name, cells))
        if is_forbidden or count_required(cells) == len(required):
            return Record(line_number, cells), separator, offset
        closest = max(closest, Record(line_number, cells), key=lambda record: count_required(record.cells))
    if count_required(closest.cells) > 1:
        missing = [name for name in required if name not in map(_normalize_name, closest.cells)]
        raise InputError(f"{path}, line {closest.line_number}: the header lacks {', '.join(missing)}")
    raise InputError(f"{path}: no header line names the columns {', '.join(required)}")


def read_table(
    path: Path,
    required: Sequence[str],
    *,
    optional: Sequence[str] = (),
    booleans: Sequence[str] = (),
    texts: Sequence[str] = (),
    forbidden: Mapping[str, str] | None = None,
    exclude: tuple[str, tuple[str, ...]] | None = None,
    max_rows: int | None = None,
    row_noun: str = "rows",
    assume_decimal_point: bool = False,
) -> Table:
    """Read numeric columns by name from a file with a header. Other columns do not affect the result.

    Columns may come in any order and letter case, below title lines. The separator is a comma, semicolon, tab, bar
    or whitespace. `number_formats` describes how decimal marks are resolved.

    Args:
        required: Names of the columns that must be present, in snake case.
        optional: Names of the columns that may be absent.
        booleans: Optional columns that may also hold true, false, yes and no. `x` may be named `is_x`, `xs` or `x?`.
        texts: The required or optional columns that hold any text. `Table.get_texts` returns them.
        forbidden: For each column that must be absent, the reason to report.
        exclude: The name of an optional text column, and lower-case prefixes of the values whose rows are skipped.
        max_rows: A longer file is refused before its values are parsed.
        row_noun: What the rows are, in the plural, for messages.
        assume_decimal_point: Read `1.250` as a fraction unless the file has decimal commas, whatever the separator.
            It suits coordinates, which often have three decimals throughout.

    Raises:
        InputError: If the header, a row or a value is invalid or ambiguous. The message names the line.
    """
    text = read_text(path)
    header, separator, offset = _find_header(path, text, required, forbidden or {})
    body = replace(
        _Body.from_text(path, text[offset:], header.line_number + 1, separator, assume_decimal_point),
        header=header.cells,
    )
    del text
    names = list(map(_normalize_name, header.cells))
    for name, reason in (forbidden or {}).items():
        if name in names:
            raise body.create_error(header.line_number, f"has a {name} column, so it {reason}")
    for boolean in set(booleans) - set(names):
        names = [boolean if re.fullmatch(rf"(is_?)?{boolean}s?\??", name) else name for name in names]
        if boolean not in names and (similar := [cell for cell in header.cells if boolean in cell.lower()]):
            cause = f"is {similar[0][:40]!r} the column {boolean}? Name it {boolean} if so, and else without that word"
            raise body.create_error(header.line_number, cause)
    labels = {names.index(name): name for name in (*required, *optional, *booleans) if name in names}
    if duplicates := [name for name in labels.values() if names.count(name) > 1]:
        raise body.create_error(header.line_number, f"the header has {duplicates[0]} twice")
    if exclude and exclude[0] in names:
        body = replace(body, excluded_column=names.index(exclude[0]), excluded_prefixes=exclude[1])

    text_labels = {index: name for index, name in labels.items() if name in texts}
    body = replace(body, text_columns=list(text_labels))
    body.check_row_count(max_rows, row_noun)
    boolean_columns = [index for index, name in labels.items() if name in booleans]
    values = body.parse_numbers(len(names), labels, f"the header names {len(names)} columns", boolean_columns)
    if not len(values):
        raise InputError(f"{path}: has a header but no {row_noun}")
    units = {
        name: "".join(re.findall(r"[(\[]([^)\]]*)", header.cells[index].lower())) for index, name in labels.items()
    }
    return Table(dict(zip(labels.values(), values.T, strict=True)), units, body, list(text_labels.values()))


@dataclass(frozen=True)
class Matrix:
    """The numbers of a file without a header."""

    values: NDArray[np.float64]
    """Shape (row_count, column_count)."""
    preamble: list[Record]
    """The non-empty lines above the first row, such as a title or a row count."""
    _body: _Body

    def reject_cells(self, is_invalid: NDArray[Any], requirement: str) -> None:
        """Raise InputError for the first invalid cell, if any. `requirement` says what a cell must be."""
        if is_invalid.any():
            row_index, column = np.unravel_index(is_invalid.argmax(), is_invalid.shape)
            line_number, cells = self._body.get_record(int(row_index))
            cause = f"value {column + 1} is {cells[column][:40]}, but must be {requirement}"
            raise self._body.create_error(line_number, cause)


def _score_numeric_cells(cells: list[str]) -> float:
    """Return the fraction of cells that look like numbers. A single cell scores 0.5, below any row of numbers."""
    return sum(_NUMBER.fullmatch(cell) is not None for cell in cells) / max(len(cells), 2)


def read_matrix(
    path: Path,
    column_count: int,
    width_source: str,
    *,
    max_rows: int,
    row_noun: str = "rows",
    assume_decimal_point: bool = False,
) -> Matrix:
    """Read rows of numbers from a file without a header. The first row is the first line that is mostly numbers.

    Args:
        column_count: The number of values in each row, at least 2.
        width_source: What requires that number, for the message about a row with another.
        max_rows: A longer file is refused before its values are parsed.
        row_noun: What the rows are, in the plural, for messages.
        assume_decimal_point: Read `1.250` as a fraction unless the file has decimal commas, whatever the separator.
            It suits coordinates, which often have three decimals throughout.

    Raises:
        InputError: If a row or a value is invalid or ambiguous. The message names the line.
    """
    text = read_text(path)
    preamble, offset = [], 0
    for line_number, line in enumerate(islice(_iterate_lines(path, text), MAX_PREAMBLE_LINES), 1):
        separator, cells = _detect_separator(re.sub(COMMENT_PATTERN, "", line), ";| ,", _score_numeric_cells)
        if _score_numeric_cells(cells) > 0.5 and (len(cells) == column_count or _NUMBER.fullmatch(cells[0])):
            break
        offset += len(line)
        if cells:
            preamble.append(Record(line_number, cells))
    else:
        raise InputError(f"{path}: holds no rows of numbers")
    body = _Body.from_text(path, text[offset:], line_number, separator, assume_decimal_point)
    if text.count("\n", offset) >= max_rows:  # Counting lines is much faster than splitting wide rows.
        nonempty_lines = (line for line in _iterate_lines(path, body.text) if line.strip(f'{separator}" \n'))
        if next(islice(nonempty_lines, max_rows, None), None):
            body.check_row_count(max_rows, row_noun)
    labels = {index: f"value {index + 1}" for index in range(column_count)}
    return Matrix(body.parse_numbers(column_count, labels, width_source), preamble, body)
