"""The Prefect UI as a person uses it, in headless Chromium. Each stage leaves a screenshot in results/ui."""

import os
import re
import shutil
import signal
import sys
import time
from contextlib import ExitStack, closing
from datetime import timedelta
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import ArtifactCreate
from prefect.client.schemas.filters import FlowRunFilter, LogFilter
from prefect.client.schemas.schedules import IntervalSchedule

from simyard.runtime import devices
from simyard.runtime.plots import plot
from simyard.runtime.reports import Report, Table
from tests.servers import run_process
from tests.support import is_running, list_descendant_pids, wait_until

pytestmark = pytest.mark.browser

SCREENSHOT_DIRECTORY = Path(__file__).parents[2] / "results" / "ui"
_OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


class Server:
    """`simyard serve` in its own directory, which keeps its database across restarts."""

    def __init__(self, directory, stack):
        self.directory, self._stack = directory, stack
        self.start()

    def start(self):
        environment = {name: value for name, value in os.environ.items() if name != "PREFECT_API_URL"}
        environment |= {"PREFECT_HOME": f"{self.directory}/prefect", "SIMYARD_STORE": f"{self.directory}/store"}
        (log := self.directory / "log").write_text("")
        command = [sys.executable, "-m", "simyard", "serve", "--port", 0]
        self.process = self._stack.enter_context(run_process(command, log, cwd=self.directory, env=environment))
        self.url = wait_until(lambda: re.search(r"at (http://\S+)/deployments", log.read_text()), 240)[1]
        self.password = Path(re.search(r"`cat (.+)`", log.read_text())[1]).read_text().strip()
        self.api = self._stack.enter_context(SyncPrefectClient(f"{self.url}/api", auth_string=self.password))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with ExitStack() as stack:
        yield Server(tmp_path_factory.mktemp("served"), stack)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.fail("chromium is not on PATH")
    expect.set_options(timeout=300_000)  # A first run compiles its kernels.
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=program, args=_OFFLINE_FLAGS)) as browser,
    ):
        yield browser


@pytest.fixture
def login_page(browser, server):
    page = browser.new_page(base_url=server.url, viewport={"width": 1300, "height": 1300})
    page.set_default_timeout(60_000)
    page.route(lambda url: not url.startswith((server.url, "file:")), lambda request: request.abort())
    page.goto("/deployments")
    yield page
    save_screenshot(page, "last")
    page.close()


@pytest.fixture
def page(login_page, server):
    submit_password(login_page, server.password)
    login_page.locator("input[type=password]").wait_for(state="detached")
    return login_page


def submit_password(page, password):
    page.locator("input[type=password]").fill(password)
    page.keyboard.press("Enter")


def save_screenshot(page, name):
    page.screenshot(path=SCREENSHOT_DIRECTORY / f"{name}.png")


def open_form(page, flow, name):
    page.goto("/deployments")
    page.get_by_placeholder("Search deployments").fill(flow)
    page.get_by_role("row").filter(has_text=flow).get_by_role("link", name=name, exact=True).click()
    page.get_by_role("button", name="Run").first.click()
    page.get_by_role("menuitem", name="Custom run").click()


def fill_field(page, label, value):
    page.get_by_label(re.compile(rf"^{label}\b")).fill(str(value))


def submit_form(page):
    page.get_by_role("button", name="Submit").click()
    page.get_by_role("button", name="View run").click()
    page.wait_for_url("**/flow-run/**")


def show_newest_logs(page):
    """The page draws only the first lines of the log."""
    page.get_by_role("combobox", name="log sort order").click()
    page.get_by_role("option", name="Newest to oldest").click()


def show_final_logs(page, server, last_message):
    """The page stops reading the log when the run ends, which can be before the last lines arrive."""
    log_filter = LogFilter(flow_run_id={"any_": [re.search(r"flow-run/([\w-]+)", page.url)[1]]})
    wait_until(
        lambda: time.sleep(1) or any(last_message in log.message for log in server.api.read_logs(log_filter)), 300
    )
    page.reload()
    show_newest_logs(page)


def locate_state(page, name):
    return page.get_by_text(name, exact=True).first


def test_only_the_generated_password_logs_in(login_page, server):
    with login_page.expect_response(lambda response: response.status == 401):
        submit_password(login_page, f"{server.password}x")
    expect(login_page.locator("input[type=password]")).to_be_visible()
    save_screenshot(login_page, "login")
    submit_password(login_page, server.password)
    expect(login_page.get_by_role("link", name="default").first).to_be_visible()


def test_form_run_shows_report_and_rerun_is_cached(page, server):
    directory = server.directory / "results/smoke/reacher_ou/ou/rho=0.25"
    for attempt, task_state in (("first", "Completed"), ("second", "Cached")):
        open_form(page, "reacher-ou", "smoke")
        fill_field(page, "rho", 0.25)
        save_screenshot(page, "form")
        submit_form(page)
        show_final_logs(page, server, "Output: ")
        expect(locate_state(page, "Completed")).to_be_visible()
        expect(page.get_by_text(f"Output: {directory}")).to_be_visible()
        page.get_by_role("tab", name="Task Runs").click()
        expect(page.get_by_text(re.compile(r"poses.* rho=0\.25")).last).to_be_visible()
        expect(locate_state(page, task_state)).to_be_visible()
        save_screenshot(page, f"{attempt}-run")
    assert (directory / "img_t.npy").exists()
    page.get_by_role("tab", name="Artifacts").click()
    page.get_by_role("link").filter(has_text="markdown").click()
    expect(page.get_by_text(re.compile(r"^smoke rho=0\.25 \(")).first).to_be_visible()
    expect(page.get_by_text(str(directory)).filter(visible=True)).to_have_count(1)
    picture = page.locator("img[src^='data:image/png']").first
    expect(picture).to_be_visible()
    assert picture.evaluate("image => image.naturalWidth") > 500
    save_screenshot(page, "report")


def test_cancelling_ends_every_process_and_frees_the_device(page, server):
    open_form(page, "reacher-train", "smoke")
    fill_field(page, "epochs", 1_000_000)
    fill_field(page, "spot_check_frames", 0)
    submit_form(page)
    show_newest_logs(page)
    expect(page.get_by_text(re.compile(r"training on .* left")).first).to_be_visible()
    save_screenshot(page, "progress")
    run_pids = [
        pid
        for pid in list_descendant_pids(server.process.pid)
        if "prefect.engine" in Path(f"/proc/{pid}/cmdline").read_text()
    ]
    assert run_pids
    run_pids += [pid for parent in run_pids for pid in list_descendant_pids(parent)]
    page.get_by_role("button", name="Open menu").first.click()
    page.get_by_role("menuitem", name="Cancel").click()
    page.get_by_role("alertdialog").get_by_role("button", name=re.compile("Confirm|Cancel Flow", re.I)).click()
    wait_until(lambda: not any(map(is_running, run_pids)), 10)
    with devices.acquire_device("cpu"):
        expect(locate_state(page, "Cancelled")).to_be_visible()
    save_screenshot(page, "cancelled")


def test_form_marks_required_fields_and_failure_names_the_field(page, server):
    open_form(page, "reacher-evaluate", "default")
    expect(page.get_by_text("checkpoint (required unless untrained is set)", exact=True)).to_be_visible()
    expect(page.get_by_text(re.compile(r"--[a-z]"))).to_have_count(0)
    page.locator("textarea").first.fill("/absent/checkpoint.pt")  # Prefect does not link the label of such a field.
    page.get_by_label("Run Name").fill("my first try")
    save_screenshot(page, "required")
    submit_form(page)
    show_final_logs(page, server, "Finished in state Failed")
    expect(page.get_by_text("`checkpoint`: /absent/checkpoint.pt").first).to_be_visible()
    expect(page.get_by_text("my first try").first).to_be_visible()
    expect(page.get_by_text("Traceback")).to_have_count(0)
    save_screenshot(page, "failure")


def test_conflicting_settings_are_explained_in_the_log(page, server):
    open_form(page, "transit-design", "smoke")
    fill_field(page, "min_stops", 13)
    submit_form(page)
    show_final_logs(page, server, "is above")
    expect(page.get_by_text("`min_stops` 13 is above `max_stops` 12").first).to_be_visible()
    expect(page.get_by_text("Traceback")).to_have_count(0)
    save_screenshot(page, "conflict")


def test_wide_tables_fit_the_ui_and_a_phone(page, server, tmp_path):
    metrics = {"dataset": "rho=0.90"} | {f"r2_metric_{index}": "-0.214±0.000" for index in range(9)}
    files = {"sample": "garments_0/default_body/rand_00YONAPXZE", "reason": "/very/long/path" * 9}
    report = Report(title="Wide", blocks=[Table.of("Metrics", [metrics]), Table.of("Files", [files])])
    with plot(report, "Plot") as figure:
        figure.subplots()
    artifact = ArtifactCreate(type="markdown", data=report.to_markdown("/very/long/path" * 9))
    page.goto(f"/artifacts/artifact/{server.api.create_artifact(artifact).id}")
    expect(page.locator("table").first).to_be_visible()
    save_screenshot(page, "wide-tables")
    assert page.locator(".prose:has(table)").evaluate("column => column.scrollWidth - column.clientWidth") == 0

    report.save(tmp_path)
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto((tmp_path / "report.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.locator("img").bounding_box()["width"] > 600


def test_schedule_fires_and_changes_in_the_ui_survive_a_restart(page, server):
    page.goto("/deployments")
    page.get_by_placeholder("Search deployments").fill("nightly-index")
    page.get_by_role("link", name="nightly-index").click()
    page.get_by_role("tab", name="Description").click()
    expect(page.get_by_text("--gcd-root")).to_be_visible()

    weekly, smoke = (server.api.read_deployment_by_name(f"store-verify/{name}") for name in ("weekly-verify", "smoke"))
    page.goto(f"/deployments/deployment/{weekly.id}")
    expect(page.get_by_text("No runs found")).to_be_visible()  # A click while the page loads can be lost.
    with page.expect_response(lambda response: response.request.method == "PATCH") as update:
        page.get_by_role("switch", checked=False).click()
    assert update.value.ok, update.value.text()
    wait_until(lambda: server.api.read_deployment(weekly.id).schedules[0].active)
    save_screenshot(page, "schedule")
    server.process.send_signal(signal.SIGINT)
    server.process.wait(60)

    server.start()
    wait_until(lambda: not server.api.read_deployment(weekly.id).paused, 120)
    assert server.api.read_deployment(weekly.id).schedules[0].active
    # It repeats, because the scheduler looks for new schedules once a minute and skips times that have passed.
    server.api.create_deployment_schedules(smoke.id, [(IntervalSchedule(interval=timedelta(seconds=30)), True)])
    run_filter = FlowRunFilter(
        deployment_id={"any_": [smoke.id]}, state={"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}}
    )
    [run, *_] = wait_until(lambda: time.sleep(1) or server.api.read_flow_runs(flow_run_filter=run_filter), 240)
    assert (run.auto_scheduled, run.state.name, run.name) == (True, "Completed", "verify")
