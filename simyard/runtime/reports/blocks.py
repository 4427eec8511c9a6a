"""The blocks of a report, and their Markdown. Text is always escaped, never interpreted as markup."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict

from simyard.runtime.reports.markdown import escape_markdown, format_table
from simyard.runtime.terminal import escape_surrogates

Text = Annotated[str, AfterValidator(escape_surrogates)]
"""A string in which the undecodable bytes of a file name are backslash escapes."""

_ROUNDING_ERROR = 1e-12


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        value = 0.0 if abs(value) < _ROUNDING_ERROR else value
        return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.4g}"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else str(value)


class Heading(BaseModel):
    """The title of a section."""

    heading: Text

    def to_markdown(self) -> str:
        return f"## {escape_markdown(self.heading)}"


class Note(BaseModel):
    """A paragraph."""

    text: Text

    def to_markdown(self) -> str:
        return escape_markdown(self.text)


class Table(BaseModel):
    """A captioned table of formatted cells."""

    caption: Text
    columns: list[Text]
    rows: list[list[Text]]
    collapsed: bool = False
    """Show the table after all other blocks and, in HTML, in a closed `<details>` element."""

    @classmethod
    def of(cls, caption: str, records: Sequence[Mapping[str, object]], *, collapsed: bool = False) -> Self:
        """Build a table with one row for each record, and the first record's keys as its columns."""
        columns = list(records[0]) if records else []
        rows = [[_format_cell(record[name]) for name in columns] for record in records]
        return cls(caption=caption, columns=columns, rows=rows, collapsed=collapsed)

    @classmethod
    def of_facts(cls, caption: str, facts: Mapping[str, object], *, collapsed: bool = False) -> Self:
        """Build a table with the columns `name` and `value`."""
        return cls.of(caption, [{"name": name, "value": value} for name, value in facts.items()], collapsed=collapsed)

    def to_markdown(self) -> str:
        return f"**{escape_markdown(self.caption)}**\n\n{format_table([self.columns, *self.rows])}"


class Picture(BaseModel):
    """A captioned image, embedded in the report."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    caption: Text
    content: bytes
    format: Literal["png", "gif"] = "png"

    @property
    def uri(self) -> str:
        return f"data:image/{self.format};base64,{b64encode(self.content).decode()}"

    def to_markdown(self) -> str:
        return f"**{escape_markdown(self.caption)}**\n\n![]({self.uri})"


Block = Heading | Note | Table | Picture
