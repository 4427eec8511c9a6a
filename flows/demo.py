"""The demo flow, which runs every pipeline that has a `demo` preset and merges their reports."""

from simyard.catalog import DemoConfig, list_demo_flows
from simyard.runtime.reports import REPORT_DATA, REPORT_PAGE
from simyard.store.exports import Destination
from simyard.tasks import Outcome, export, pipeline
from simyard.tasks.demo import render_summary_page


def _get_destination(config: DemoConfig) -> Destination:
    return Destination(config.out, [REPORT_PAGE], is_summary=True)


def _validate_destination(config: DemoConfig) -> None:
    _get_destination(config).check(force=config.force)


@pipeline(check=_validate_destination, label="demo")
def demo(config: DemoConfig) -> Outcome:
    """Run every pipeline, small, on generated data, ending in one report page."""
    preset = {"preset": config.size}
    outcomes = [entry.load_flow().body(entry.build_config(preset, config.out, config)) for entry in list_demo_flows()]
    page = render_summary_page("simyard demo", [outcome.artifact[REPORT_DATA] for outcome in outcomes], [])
    failure = next((outcome.failure for outcome in outcomes if outcome.failure), None)
    return Outcome(page, {"report": str(export(page, _get_destination(config)) / REPORT_PAGE)}, failure)
