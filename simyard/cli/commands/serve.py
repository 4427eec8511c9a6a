"""`simyard serve` and `simyard deploy`: run every deployment in this process, or on work pools."""

import logging
import os
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from simyard.catalog import DeploymentConfig, load_user_flows
from simyard.cli.commands import Command, Result
from simyard.errors import InputError
from simyard.runtime.credentials import SERVER_AUTH_VARIABLE, get_password_path
from simyard.runtime.networking import require_auth_beyond_loopback
from simyard.runtime.terminal import redact_credentials

log = logging.getLogger(__name__)


class ServeConfig(DeploymentConfig):
    """Run the Prefect server and UI, and serve every flow as a deployment.

    If a configured Prefect server answers, the deployments are served on that one instead.
    """

    host: str = "127.0.0.1"
    """Address to listen on. Beyond loopback, set PREFECT_SERVER_API_AUTH_STRING=user:password or pass --no-auth."""
    port: Annotated[int, Field(ge=0, le=65535)] = 4200
    """Port of the UI and the API."""
    auth: bool = True
    """Require a generated password. With --no-auth, anyone who can reach the address can run code as you."""


class DeployConfig(DeploymentConfig):
    """Put every deployment on the work pools cpu and gpu of the configured Prefect server."""


def _run_serve(config: ServeConfig) -> Result:
    from simyard.cli import prefect_server

    password = os.environ.get(SERVER_AUTH_VARIABLE)
    guard = f"{SERVER_AUTH_VARIABLE}=user:password"
    require_auth_beyond_loopback(
        config.host, guarded=bool(password) or not config.auth, risk="run code as you", guard=guard
    )
    import asyncio

    from prefect.exceptions import TerminationSignal
    from prefect.runner import Runner

    from simyard.deployments import build_deployments
    from simyard.store import Store

    Store(config.store).backend.check()
    for entry_point in config.flows:  # Refuse a wrong name before the server starts.
        load_user_flows(entry_point)
    with ExitStack() as stack:
        url = prefect_server.get_configured_url()
        if not (url and prefect_server.is_reachable(url)):
            # Two would own the same deployments, and pause them on stopping.
            if served_url := prefect_server.find_served_url():
                raise InputError(
                    f"simyard serve is already running at {served_url.removesuffix('/api')}; stop that first"
                )
            server = prefect_server.start_server(config.host, config.port, embedded=False, auth=config.auth)
            url, wait_until_ready = stack.enter_context(server)
            wait_until_ready()
            prefect_server.get_served_url_path().write_text(url)
            stack.callback(prefect_server.get_served_url_path().unlink, missing_ok=True)
            if config.auth and not password:
                log.info("to log in to the UI, paste the line that `cat %s` prints", get_password_path())
        stack.enter_context(prefect_server.use_server(url))
        ui_url = redact_credentials(url).removesuffix("/api")
        served = _prepare_served_deployments(build_deployments(config))
        runner = Runner(query_seconds=2, pause_on_shutdown=False)  # Its pause would look like a user's.
        stack.callback(_pause_on_exit, served)
        for deployment in served:
            runner.add_deployment(deployment)
        log.info("serving %d deployments at %s/deployments; Ctrl-C stops", len(served), ui_url)
        with suppress(KeyboardInterrupt, TerminationSignal):
            asyncio.run(runner.start())
    return {"stopped": ui_url}


def _prepare_served_deployments(deployments: list[Any]) -> list[Any]:
    """Return the deployments with their schedules on the server, except those on a work pool, which must stay there."""
    from simyard.deployments.schedules import merge_schedules, read_existing_deployments

    unpooled = []
    for deployment, existing in zip(deployments, read_existing_deployments(deployments), strict=True):
        if not (existing and existing.work_pool_name):
            merge_schedules(deployment, existing)
            unpooled.append(deployment)
    if len(unpooled) < len(deployments):
        log.warning("%d deployments are on work pools, and stay there", len(deployments) - len(unpooled))
    return unpooled


def _pause_on_exit(deployments: list[Any]) -> None:
    import httpx

    from simyard.deployments.schedules import pause_schedules

    try:
        pause_schedules(deployments)
    except httpx.HTTPError as error:
        log.warning("the schedules are not paused, because the server did not answer (%s)", type(error).__name__)


def _run_deploy(config: DeployConfig) -> Result:
    from prefect import get_client
    from prefect.client.schemas.actions import WorkPoolCreate
    from prefect.exceptions import ObjectAlreadyExists
    from prefect.workers.process import ProcessWorker

    from simyard.cli import prefect_server
    from simyard.deployments import build_deployments
    from simyard.deployments.schedules import merge_schedules, read_existing_deployments
    from simyard.store import Store

    url = prefect_server.get_configured_url() or prefect_server.find_served_url()
    if not (url and prefect_server.is_reachable(url)):
        raise InputError("no Prefect server answers; set PREFECT_API_URL to that of a running one")
    Store(config.store).backend.check()
    with prefect_server.use_server(url), get_client(sync_client=True) as client:
        deployments, template = build_deployments(config, on_pools=True), ProcessWorker.get_default_base_job_template()
        for pool in {deployment.work_pool_name for deployment in deployments}:
            with suppress(ObjectAlreadyExists):
                client.create_work_pool(WorkPoolCreate(name=pool, type="process", base_job_template=template))
        for deployment, existing in zip(deployments, read_existing_deployments(deployments), strict=True):
            merge_schedules(deployment, existing)
            deployment.apply()
    return {"deployments": len(deployments), "server": redact_credentials(url), "working_dir": str(Path.cwd())}


COMMANDS = {"serve": Command(ServeConfig, _run_serve), "deploy": Command(DeployConfig, _run_deploy)}
