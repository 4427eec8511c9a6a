import tracemalloc
from pathlib import Path

import pytest

from simyard.errors import InputError
from simyard.runtime.io import tables
from simyard.runtime.io.tables import read_matrix, read_table

PATH = Path("table.csv")


def read_column(text):
    PATH.write_text(text, encoding="utf-8")
    return read_table(PATH, ("id", "value")).columns["value"].tolist()


def format_table(cells, separator=";"):
    rows = [("id", "value", "note"), *((str(index), f'"{cell}"', '"4,12"') for index, cell in enumerate(cells))]
    return "\n".join(separator.join(row) for row in rows)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["2.500", "0.125"], [2.5, 0.125]),
        (["2,500", "0,125"], [2.5, 0.125]),
        (["2.500", "1.234,5"], [2500, 1234.5]),
        (["2,500", "1,234.5"], [2500, 1234.5]),
        (["2.500", "1.234.567"], [2500, 1234567]),
        (["2,5", "3.5"], [2.5, 3.5]),
        (["1\xa0234,5", "\N{MINUS SIGN}1,5E-1"], [1234.5, -0.15]),
    ],
)
@pytest.mark.parametrize("separator", ",;\t| ")
def test_decimal_mark_is_resolved_from_the_parsed_columns(cells, expected, separator):
    assert read_column(format_table(cells, separator)) == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["3", "2.500"], "line 3: 2.500 could hold a decimal point"),
        (["3", "2,500"], "line 3: 2,500 could hold a decimal comma"),
        (["3,5", "2.500"], "line 3: 2.500 could hold"),
        (["3.5", "2,500"], "line 3: 2,500 could hold"),
        (["994.26", "1.017.561"], "line 3: value '1.017.561' is not a number"),
        (["1.234,5", "1.2.3"], "line 3: value '1.2.3' is not a number"),
        (["1", "yes"], "line 3: value 'yes' is not a number"),
    ],
)
def test_ambiguous_and_malformed_numbers_are_refused(cells, message):
    with pytest.raises(InputError, match=message):
        read_column(format_table(cells))


def test_multiline_cell_is_read_and_counted_in_line_numbers():
    text = 'id,value,note\n1,2,"first\nsecond"\n2,{},\n'
    assert read_column(text.format(3)) == [2, 3]
    with pytest.raises(InputError, match="line 4: value 'x'"):
        read_column(text.format("x"))


@pytest.mark.parametrize("last_note", ["", '"'])
def test_stray_quotation_mark_does_not_drop_rows(last_note):
    with pytest.raises(InputError, match="line 2: a quotation mark is not closed"):
        read_column(f'id,value,note\n1,2,"\n2,3,{last_note}\n')


@pytest.mark.parametrize("separator", ",; ")
def test_comment_line_does_not_force_splitting_in_python(monkeypatch, separator):
    monkeypatch.delattr(tables._Body, "iterate_records")
    assert read_column("id,value\n1,2\n# checked\n2,3\n".replace(",", separator)) == [2, 3]


def test_row_limit_is_enforced_before_the_file_is_split():
    PATH.write_text("1.5 2.5\n" * 1_000_000)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="more than 2,000 rows"):
            read_matrix(PATH, 2, "a position is x and y", max_rows=2000)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 4 * PATH.stat().st_size


def test_file_size_limit_is_enforced():
    with PATH.open("wb") as file:
        file.truncate(tables.MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="the limit is 200 MB"):
        read_table(PATH, ("id", "value"))
