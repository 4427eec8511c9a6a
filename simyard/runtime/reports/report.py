"""A titled list of blocks, and its files."""

import html
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from simyard.runtime.reports.blocks import Block, Heading, Table, Text
from simyard.runtime.reports.markdown import escape_markdown, format_code_block

if TYPE_CHECKING:
    from jinja2 import Template

REPORT_DATA = "report.json"
REPORT_PAGE = "report.html"
_OUTPUT_MARKER = "<!-- output -->"
"""The position in page.html.jinja of the output path, which is not known until the page is exported."""


class Report(BaseModel):
    """What a run shows to its user. Saved into a flow's main artifact, it appears in the Prefect UI."""

    title: Text
    blocks: list[Block] = []

    def add(self, *blocks: Block) -> None:
        """Append `blocks`."""
        self.blocks.extend(blocks)

    def add_settings(self, settings: Mapping[str, object], caption: str = "Settings") -> None:
        """Add a collapsed table of names and values, which is shown last."""
        self.add(Table.of_facts(caption, settings, collapsed=True))

    def sort_blocks(self) -> list[Block]:
        """Return the blocks in display order: collapsed tables come last under each heading."""
        sections: list[list[Block]] = [[]]
        for block in self.blocks:
            if isinstance(block, Heading):
                sections.append([])
            sections[-1].append(block)
        return [block for section in sections for block in sorted(section, key=_is_collapsed)]

    def to_markdown(self, output_path: str = "") -> str:
        """Render the report as Markdown, with pictures as data URIs, and any `output_path` under the title."""
        parts = [f"# {escape_markdown(self.title)}"]
        parts += ["Output:", format_code_block([output_path])] if output_path else []
        return "\n\n".join([*parts, *(block.to_markdown() for block in self.sort_blocks())])

    def save(self, folder: Path) -> None:
        """Write `report.json` and `report.html` into `folder`."""
        (folder / REPORT_DATA).write_text(self.model_dump_json(), encoding="utf-8")
        (folder / REPORT_PAGE).write_text(render_page(self.title, [self]), encoding="utf-8")


def summarize_output(directory: Path, result: Mapping[str, Any]) -> dict[str, Any]:
    """Return a flow's values: the paths of its output directory and report, then `result` without its provenance."""
    paths = {"path": str(directory), "report": str(directory / REPORT_PAGE)}
    return paths | {name: value for name, value in result.items() if name != "provenance"}


def _is_collapsed(block: Block) -> bool:
    return isinstance(block, Table) and block.collapsed


@cache
def _load_template() -> "Template":
    from jinja2 import Environment

    environment = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True)
    return environment.from_string(Path(__file__).with_name("page.html.jinja").read_text(encoding="utf-8"))


def render_page(title: str, reports: Sequence[Report]) -> str:
    """Render `reports` as one self-contained HTML page. With several, it begins with a table of contents."""
    return _load_template().render(title=title, reports=reports)


def insert_output_path(page_path: Path, output_path: Path) -> None:
    """Show `output_path` under the title of a page that `render_page` wrote. Any other file is unchanged."""
    paragraph = f"<p>Output: <code>{html.escape(str(output_path))}</code></p>".encode(errors="backslashreplace")
    page_path.write_bytes(page_path.read_bytes().replace(_OUTPUT_MARKER.encode(), paragraph, 1))
