"""The nightly flow, which runs the pipelines sequentially, each as a separate flow run."""

import logging

from simyard.catalog import NightlyConfig, resolve_nightly_runs
from simyard.errors import SimyardError
from simyard.runtime.reports import REPORT_PAGE
from simyard.store.exports import Destination
from simyard.tasks import Outcome, export, pipeline
from simyard.tasks.core.context import get_flow_run
from simyard.tasks.demo import render_summary_page

log = logging.getLogger(__name__)


def _get_destination(config: NightlyConfig) -> Destination:
    return Destination(config.out, [REPORT_PAGE], is_summary=True)


def _validate_destination(config: NightlyConfig) -> None:
    _get_destination(config).check(force=config.force)


@pipeline(check=_validate_destination, label="every pipeline")
def nightly(config: NightlyConfig) -> Outcome:
    """Run every pipeline in turn, and write one report page. A failure does not stop the others."""
    failures = []
    for entry, settings in resolve_nightly_runs(config):
        log.info("running %s", entry.command)
        if not (state := entry.load_flow()(settings, return_state=True)).is_completed():
            failures.append(f"{entry.command}: {state.result(raise_on_failure=False)}")
    page = render_summary_page("simyard nightly", get_flow_run().reports, failures)
    directory = export(page, _get_destination(config))
    return Outcome(
        page, {"report": str(directory / REPORT_PAGE)}, SimyardError("; ".join(failures)) if failures else None
    )
