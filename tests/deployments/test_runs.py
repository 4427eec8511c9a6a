"""Runs that a deployment starts, as the UI shows them: their names, logs, errors and reports."""

import re
from pathlib import Path

import pytest
from prefect import get_client
from prefect.client.schemas.filters import ArtifactFilter, LogFilter
from prefect.flow_engine import run_flow
from pydantic import SecretStr

from simyard.catalog import list_all_flows, load_subject_flows
from simyard.config import FlowConfig, LocalPath, OutputPath, is_unkeyed
from simyard.errors import InputError
from simyard.runtime.reports import REPORT_PAGE, Report
from simyard.tasks import Destination, Outcome, export, pipeline, step
from simyard.tasks.core.messages import format_form_error, reword_error
from simyard.tasks.core.prefect_internals import flush_workers
from simyard.tasks.core.run_names import format_default_name
from simyard.transit.config import DesignConfig


class PageConfig(FlowConfig):
    page_count: int = 1
    source_file: LocalPath | None = None
    out: OutputPath = "a<b>_c"


@step()
def write_page(work, page_count):
    if page_count > 9:
        raise InputError("lower --page-count")
    Report(title=f"{1 / page_count}").save(work.folder)


def validate_source(config):
    if config.source_file:
        raise InputError(f"{config.source_file}: No such file or directory")


@pipeline(check=validate_source)
def publish_page(config: PageConfig) -> Outcome:
    page = write_page(config.page_count)
    return Outcome(page, {"path": str(export(page, Destination(config.out, [REPORT_PAGE])))})


@pytest.fixture
def api(prefect_server):
    with get_client(sync_client=True) as client:
        yield client


def run_from_deployment(api, name=None, **settings):
    """Run in this process as a served run's process does, and return the flow run with its log."""
    deployment_id = api.create_deployment(api.create_flow(publish_page), "default")
    run = api.create_flow_run_from_deployment(deployment_id, name=name, parameters={"config": settings})
    run_flow(publish_page, flow_run=run, parameters=run.parameters, return_type="state")
    flush_workers(30)
    logs = api.read_logs(LogFilter(flow_run_id={"any_": [run.id]}))
    return api.read_flow_run(run.id), "\n".join(log.message for log in logs)


def test_typed_name_is_kept_and_output_path_is_in_the_log_and_both_reports(api):
    run, log = run_from_deployment(api, "brave-attempt")
    path = Path("a<b>_c").absolute()
    assert run.name == "brave-attempt"
    assert f"Output: {path}" in log
    [artifact] = api.read_artifacts(artifact_filter=ArtifactFilter(flow_run_id={"any_": [run.id]}))
    assert f"\n    {path}" in artifact.data
    assert f"<code>{Path.cwd()}/a&lt;b&gt;_c</code>" in (path / REPORT_PAGE).read_text()


@pytest.mark.parametrize(
    ("typed_name", "settings", "expected_name", "expected_message"),
    [
        (None, {"source_file": "/absent/a"}, "source_file=a", "`source_file`: /absent/a: No such file"),
        ("Sleek-Otter", {"page_count": 10}, "page_count=10 (Sleek-Otter)", "lower `page_count`"),
        ("mine", {"out": " "}, "mine", "out must not be empty"),
    ],
)
def test_expected_failure_names_the_field_without_a_traceback(
    api, typed_name, settings, expected_name, expected_message
):
    run, log = run_from_deployment(api, typed_name, **settings)
    assert (run.name, run.state.name) == (expected_name, "Failed")
    assert expected_message in run.state.message
    assert not re.search("Traceback|--page", log)


def test_unexpected_failure_keeps_its_traceback(api):
    assert "Traceback" in run_from_deployment(api, page_count=0)[1]


@pytest.mark.parametrize("entry", list_all_flows(), ids=lambda entry: entry.name)
def test_every_absent_input_path_is_reported_under_its_field(entry):
    for name, field in entry.model.model_fields.items():
        if "Path" not in str(field.annotation) or is_unkeyed(field.rebuild_annotation()):
            continue
        if name in ("mjlab_python", "output_dir"):  # The preset does not use the first, and the second is created.
            continue
        path = Path("absent").absolute()
        settings = {"policy": {"method": "lc"}, "city": {"dataset": "city"}}.get(name, {})
        settings = {key: value for key, value in settings.items() if key in entry.model.model_fields}
        settings[name] = [path] if "tuple" in str(field.annotation) else path
        if format_form_error(entry.model, values := entry.presets["smoke"] | settings):
            continue  # The preset brings its own input.
        config = entry.model(**values)
        with pytest.raises(InputError) as caught:
            entry.load_flow().check(config)
        assert f"`{name}`" in reword_error(caught.value, config)


def test_form_error_names_fields():
    assert format_form_error(DesignConfig, {"min_stops": 5, "max_stops": 3}) == "`min_stops` 5 is above `max_stops` 3"


def test_default_names_tell_runs_apart():
    presets = load_subject_flows("transit")["design"].presets

    def format_name(**settings):
        return format_default_name(DesignConfig(**settings), "{config.method} {config.objective_label}", presets)

    assert format_name(out="elsewhere", force=True) == "anneal alpha=0.5"
    assert format_name(city="/data/town", n_routes=8, alpha=1) == "anneal alpha=1 city=town n_routes=8"
    assert format_name(**presets["smoke"], seed=3) == "smoke anneal alpha=0.5 seed=3"
    long_names = {format_name(hubs=[*range(100), last]) for last in (100, 101)}
    assert len(long_names) == 2
    assert max(map(len, long_names)) <= 100


def test_default_name_holds_no_secret():
    class LoginConfig(FlowConfig):
        api_key: str = ""
        phrase: SecretStr | None = None

    assert "hunter2" not in format_default_name(LoginConfig(api_key="hunter2", phrase="hunter2"), "", {})
