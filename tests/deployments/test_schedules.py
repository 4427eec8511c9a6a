"""Schedules across restarts of `simyard serve`, on a real server."""

import pytest
from prefect import get_client
from prefect.client.schemas.actions import DeploymentUpdate
from prefect.client.schemas.schedules import CronSchedule

from simyard.catalog import DeploymentConfig
from simyard.cli.commands.serve import _prepare_served_deployments
from simyard.deployments import build_deployments, load_definitions
from simyard.deployments.schedules import pause_schedules

WEEKLY, YEARLY = "0 6 * * 0", "0 0 1 1 *"


@pytest.fixture
def api(prefect_server, monkeypatch):
    definitions = [item for item in load_definitions() if item["entrypoint"].endswith("store_verify")]
    monkeypatch.setattr("simyard.deployments.load_definitions", lambda: definitions)
    with get_client(sync_client=True) as client:
        yield client
        for name in ("default", "smoke", "weekly-verify"):
            client.delete_deployment(read_deployment(client, name).id)


def read_deployment(api, name="weekly-verify"):
    return api.read_deployment_by_name(f"store-verify/{name}")


def list_active_crons(api, name="weekly-verify"):
    deployment = read_deployment(api, name)
    return sorted(item.schedule.cron for item in deployment.schedules if item.active and not deployment.paused)


def restart_serve(*schedules):
    deployments = build_deployments(DeploymentConfig(schedules=schedules))
    pause_schedules(deployments)
    for deployment in _prepare_served_deployments(deployments):
        deployment.apply()


def switch_schedule(api, *, active):
    deployment = read_deployment(api)
    [schedule] = [item for item in deployment.schedules if item.schedule.cron == WEEKLY]
    api.update_deployment_schedule(deployment.id, schedule.id, active=active)


def test_schedules_switched_on_or_added_in_the_ui_survive_a_restart(api):
    restart_serve()
    assert list_active_crons(api) == []
    switch_schedule(api, active=True)
    for name in ("smoke", "weekly-verify"):
        api.create_deployment_schedules(read_deployment(api, name).id, [(CronSchedule(cron=YEARLY), True)])
    pause_schedules(build_deployments(DeploymentConfig()))
    assert list_active_crons(api) == list_active_crons(api, "smoke") == []
    restart_serve()
    assert (list_active_crons(api), list_active_crons(api, "smoke")) == ([YEARLY, WEEKLY], [YEARLY])

    api.pause_deployment(read_deployment(api).id)
    restart_serve()
    assert list_active_crons(api) == []


def test_flag_overrides_the_ui_only_when_it_changes(api):
    restart_serve("weekly-verify")
    assert list_active_crons(api) == [WEEKLY]
    api.create_deployment_schedules(read_deployment(api).id, [(CronSchedule(cron=YEARLY), True)])
    restart_serve()
    assert list_active_crons(api) == [YEARLY]
    restart_serve("all")
    assert list_active_crons(api) == [YEARLY, WEEKLY]
    switch_schedule(api, active=False)
    restart_serve("all")
    assert list_active_crons(api) == [YEARLY]


def test_deployment_that_release_0_3_paused_on_exit_is_resumed(api):
    restart_serve()
    api.update_deployment(read_deployment(api).id, DeploymentUpdate(version="5d41402abc4b2a76", paused=True))
    restart_serve()
    assert not read_deployment(api).paused
