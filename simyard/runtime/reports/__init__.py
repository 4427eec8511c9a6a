"""A run's notes, tables and pictures, rendered as one self-contained HTML page and as Markdown for the Prefect UI."""

from simyard.runtime.reports.blocks import Heading, Note, Picture, Table
from simyard.runtime.reports.csvfiles import write_csv
from simyard.runtime.reports.report import (
    REPORT_DATA,
    REPORT_PAGE,
    Report,
    insert_output_path,
    render_page,
    summarize_output,
)

__all__ = [
    "REPORT_DATA",
    "REPORT_PAGE",
    "Heading",
    "Note",
    "Picture",
    "Report",
    "Table",
    "insert_output_path",
    "render_page",
    "summarize_output",
    "write_csv",
]
