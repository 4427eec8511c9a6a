"""Schedules: those that `--schedules` switches on, and the changes that users make to them in the UI."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from prefect import get_client
from prefect.client.schemas.actions import DeploymentScheduleCreate, DeploymentUpdate
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.sorting import DeploymentSort
from prefect.schedules import Cron

from simyard.catalog import DeploymentConfig
from simyard.config import format_flag

log = logging.getLogger(__name__)

VERSION_PREFIX = "simyard "
"""Begins the version of a deployment whose tags say why it is scheduled or paused."""
_REQUESTED_TAG = "scheduled-by-flag"
_STOPPED_TAG = "paused-by-serve"
_REQUIRED_PATH_BY_SCHEDULE = {"nightly-index": "gcd_root"}


def get_schedule_options(definition: dict[str, Any], config: DeploymentConfig) -> dict[str, Any]:
    """Return the schedules, tags and description of a scheduled entry in prefect.yaml."""
    name, problem = definition["name"], ""
    path = getattr(config, path_field) if (path_field := _REQUIRED_PATH_BY_SCHEDULE.get(name)) else None
    if path_field and not path:
        problem = f"It was deployed without {format_flag(path_field)}, which it needs."
    elif path and "://" not in path and not Path(path).is_dir():
        problem = f"When it was deployed, there was no directory {path}."
    is_requested = name in config.schedules or "all" in config.schedules
    if is_requested and problem:
        log.warning("the schedule %s is not switched on. %s", name, problem)
    is_active = is_requested and not problem
    instruction = f"Switch its schedule on or off on this page, or on with `--schedules {name}`."
    return {
        "schedules": [
            Cron(item["cron"], timezone=item["timezone"], slug=item["slug"], active=is_active)
            for item in definition["schedules"]
        ],
        "tags": [_REQUESTED_TAG] * is_active,
        "description": "\n\n".join(filter(None, [definition["description"], problem, instruction])),
    }


def read_existing_deployments(deployments: Sequence[Any]) -> list[DeploymentResponse | None]:
    """Return the server's record of each RunnerDeployment, or None if it has none."""
    records: list[DeploymentResponse] = []
    with get_client(sync_client=True) as client:
        while page := client.read_deployments(sort=DeploymentSort.CREATED_DESC, offset=len(records)):
            records += page
        flow_names = {flow_id: client.read_flow(flow_id).name for flow_id in {record.flow_id for record in records}}
    by_name = {(flow_names[record.flow_id], record.name): record for record in records}
    return [by_name.get((deployment.flow_name, deployment.name)) for deployment in deployments]


def merge_schedules(deployment: Any, existing: DeploymentResponse | None) -> None:
    """Give a RunnerDeployment the schedules and the pause that it has on the server.

    `--schedules` overrides them only where it differs from the previous deployment.
    """
    deployment.paused = False
    if existing:
        schedules = [
            DeploymentScheduleCreate(schedule=old.schedule, active=old.active, slug=old.slug, parameters=old.parameters)
            for old in existing.schedules
        ]
        is_requested = _REQUESTED_TAG in deployment.tags
        if is_requested != (_REQUESTED_TAG in existing.tags):
            for default in deployment.schedules:
                matches = [old for old in schedules if old.slug == default.slug or old.schedule == default.schedule]
                for schedule in matches:
                    schedule.active = is_requested
                schedules += [default] if is_requested and not matches else []
        elif existing.paused and _STOPPED_TAG not in existing.tags:
            deployment.paused = (existing.version or "").startswith(VERSION_PREFIX)
        deployment.schedules = schedules
    if _is_scheduled(deployment):
        log.info("the schedule of %s is on", deployment.full_name)
    elif _REQUESTED_TAG in deployment.tags:
        log.warning("the schedule of %s stays off, because it was switched off in the UI", deployment.full_name)


def pause_schedules(deployments: Sequence[Any]) -> None:
    """Pause served deployments that have a schedule, so that no runs are queued until they are served again."""
    with get_client(sync_client=True) as client:
        for record in read_existing_deployments(deployments):
            if record and _is_scheduled(record) and not record.work_pool_name:
                client.update_deployment(record.id, DeploymentUpdate(tags=[*record.tags, _STOPPED_TAG]))
                client.pause_deployment(record.id)


def _is_scheduled(deployment: Any) -> bool:
    return not deployment.paused and any(schedule.active for schedule in deployment.schedules or ())
