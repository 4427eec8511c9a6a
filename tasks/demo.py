"""The step that combines the reports of `demo` and `nightly`."""

from simyard.runtime.reports import REPORT_DATA, REPORT_PAGE, Heading, Note, Report, render_page
from simyard.store import StoredFile, Workspace
from simyard.tasks import step


@step()
def render_summary_page(work: Workspace, title: str, reports: list[StoredFile], failures: list[str]) -> None:
    """Combine `reports` into one page, after a list of `failures`."""
    parts = [Report(title="Failed", blocks=[Note(text=failure) for failure in failures])] if failures else []
    parts += [Report.model_validate_json(report.read()) for report in reports]
    combined = Report(
        title=title, blocks=[block for part in parts for block in (Heading(heading=part.title), *part.blocks)]
    )
    (work.folder / REPORT_DATA).write_text(combined.model_dump_json(), encoding="utf-8")
    (work.folder / REPORT_PAGE).write_text(render_page(combined.title, parts), encoding="utf-8")
