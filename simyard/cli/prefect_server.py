"""Find the Prefect server that a command reports to, or start one that ends with the command."""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import httpx

from simyard.cli.imports import suspend_garbage_collection
from simyard.errors import SimyardError
from simyard.runtime.children import Child, ChildTimeoutError
from simyard.runtime.credentials import (
    SERVER_AUTH_VARIABLE,
    find_auth_string,
    get_prefect_home,
    load_server_auth_string,
    register_server,
)
from simyard.runtime.locks import acquire_any_lock
from simyard.runtime.networking import LOOPBACK_HOSTS, bypass_proxy_for_loopback, create_listener, format_url
from simyard.runtime.telemetry import disable_telemetry
from simyard.runtime.terminal import redact_credentials

log = logging.getLogger(__name__)

_SERVED_URL_FILE_NAME = "simyard-serve.url"
_START_TIMEOUT_S = 300
_SHUTDOWN_GRACE_S = 10


def get_configured_url() -> str | None:
    """Return the API URL named by PREFECT_API_URL or by the active Prefect profile."""
    from prefect.settings import get_current_settings

    return get_current_settings().api.url


def get_served_url_path() -> Path:
    """Return the file in which `simyard serve` records its URL, so that other commands share its server."""
    return get_prefect_home() / _SERVED_URL_FILE_NAME


def get_cached_runs_directory() -> Path:
    """Return the directory in which runs that needed no server wait for `simyard serve`."""
    return get_prefect_home() / "simyard-cached-runs"


def find_served_url() -> str | None:
    """Return the API URL of this user's running `simyard serve`, if there is one."""
    with suppress(OSError):
        url = get_served_url_path().read_text()
        return url if is_reachable(url) else None
    return None


def is_reachable(api_url: str) -> bool:
    """Return whether a server responds at `api_url`, even if it demands credentials."""
    try:
        # Proxy settings must not divert a request to this machine.
        return httpx.get(f"{api_url}/health", timeout=5, trust_env=not is_loopback_url(api_url)).status_code < 500
    except httpx.TransportError:
        return False


def is_loopback_url(url: str) -> bool:
    return urlsplit(url).hostname in LOOPBACK_HOSTS


@contextmanager
def connect_to_server() -> Iterator[tuple[str | None, Callable[[], None]]]:
    """Point Prefect at the configured server, else at a running `simyard serve`, else at an embedded one.

    Yields:
        The URL of the UI, if there is one, and a function that waits for the server. Imports and validation can
        therefore overlap the server's start.
    """
    with ExitStack() as stack:
        # Only Prefect can say whether a profile names a server, and it is slow to import, so ours starts meanwhile.
        server, ui_url = None, None
        if not os.environ.get("PREFECT_API_URL") and not get_served_url_path().exists():
            server = stack.enter_context(start_server("127.0.0.1", 0, embedded=True, as_fallback=True))
        if (url := get_configured_url()) and is_loopback_url(url) and not is_reachable(url):
            raise SimyardError(
                f"no Prefect server answers at {redact_credentials(url)}; "
                "start one with `simyard serve`, or unset PREFECT_API_URL"
            )
        if url := url or find_served_url():
            from prefect.settings import get_current_settings

            stack.close()
            server, ui_url = (url, lambda: None), get_current_settings().ui_url or url.removesuffix("/api")
        url, wait_until_ready = server or stack.enter_context(start_server("127.0.0.1", 0, embedded=True))
        with use_server(url):
            yield ui_url, wait_until_ready


@contextmanager
def use_server(api_url: str) -> Iterator[None]:
    """Point Prefect at `api_url`, with the password of that server if simyard started it or the URL holds one."""
    from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, temporary_settings

    from simyard.tasks.core.prefect_internals import flush_workers

    bypass_proxy_for_loopback()
    settings: dict[Any, str] = {PREFECT_API_URL: redact_credentials(api_url)}  # Prefect logs its URL.
    if auth_string := unquote(urlsplit(api_url).netloc.rpartition("@")[0]) or find_auth_string(api_url):
        settings[PREFECT_API_AUTH_STRING] = auth_string
    with temporary_settings(settings):
        try:
            yield
        finally:  # States and logs are sent in the background, and our own server is about to end.
            flush_workers(_SHUTDOWN_GRACE_S)


@contextmanager
def start_server(
    host: str, port: int, *, embedded: bool, as_fallback: bool = False, auth: bool = True
) -> Iterator[tuple[str, Callable[[], None]]]:
    """Start a server in a child. An embedded one has no UI and runs no schedules. Port 0 takes any free port.

    With `as_fallback` it leaves the database alone if another server turns out to be configured.
    With `auth` it requires a password, which `use_server` and this user's other commands find by the server's URL.
    """
    disable_telemetry()
    bypass_proxy_for_loopback()
    auth_string = load_server_auth_string() if auth or os.environ.get(SERVER_AUTH_VARIABLE) else ""
    environment = _get_server_environment(host, port, embedded) | (
        {SERVER_AUTH_VARIABLE: auth_string} if auth_string else {}
    )
    with Child(env=environment, quiet=embedded) as child:
        port = child.call(_open_listener, host, port)
        url = format_url({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), port) + "/api"
        child.send(_run_server, embedded, as_fallback)
        is_ready = False

        def wait_until_ready() -> None:
            nonlocal is_ready
            if embedded:
                log.info("starting an embedded Prefect server (`simyard serve` in another terminal avoids this wait)")
            deadline_s = time.monotonic() + _START_TIMEOUT_S
            while not is_reachable(url):
                if child.has_result():
                    raise SimyardError(f"the Prefect server did not start: {child.receive()}")
                if time.monotonic() > deadline_s:
                    raise ChildTimeoutError(f"the Prefect server did not start in {_START_TIMEOUT_S} s")
            is_ready = True
            if not embedded and any(get_cached_runs_directory().glob("*.json")):
                threading.Thread(target=_import_cached_runs, daemon=True).start()

        try:
            with register_server(url, auth_string):
                yield url, wait_until_ready
        finally:
            child.close(grace_s=_SHUTDOWN_GRACE_S if is_ready else 0)


def _import_cached_runs() -> None:
    with Child() as child:  # It loads Prefect's database layer, which this process has no other use for.
        child.call("simyard.tasks.core.cached_runs:import_cached_runs", get_cached_runs_directory())


def _get_server_environment(host: str, port: int, embedded: bool) -> dict[str, str]:
    defaults = {
        "PREFECT_UI_API_URL": "/api",
        # Prefect's default lets any web page that the user opens call the API, and so run code.
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": f"http://{host}:{port}",
        # Leases kept in memory are lost in a restart, and the schedule that held one would never run again.
        "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": "prefect.server.concurrency.lease_storage.filesystem",
        # With one transaction for each task's every state, a burst of shards holds SQLite's lock for a minute.
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "200",
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
        "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_BATCH_SIZE": "200",
    }
    if embedded:  # Only the UI needs the built-in block types, and registering them is half of a first start.
        defaults["PREFECT_SERVER_REGISTER_BLOCKS_ON_START"] = "false"
        defaults["PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION"] = "false"
    return {name: os.environ.get(name, value) for name, value in defaults.items()}


_listener: socket.socket


def _open_listener(host: str, port: int) -> int:
    """Bind the socket in the child, which keeps it for `_run_server`."""
    global _listener
    _listener = create_listener(host, port)
    return int(_listener.getsockname()[1])


def _run_server(embedded: bool, as_fallback: bool) -> str:
    """Run the server in the child until SIGTERM, and return the reason if it cannot start."""
    try:
        with suspend_garbage_collection():
            if as_fallback and get_configured_url():
                return "another server is configured"
            import uvicorn
            from prefect.server.api.server import create_app

            app = create_app(ephemeral=embedded, final=not embedded)  # `final` only collects garbage.
        prefect_home = str(get_served_url_path().parent)
        with ExitStack() as startup_lock:
            # Two first starts would both migrate the database.
            startup_lock.enter_context(acquire_any_lock([prefect_home], waiting_for="another Prefect server to start"))

            class Server(uvicorn.Server):
                async def startup(self, sockets: list[socket.socket] | None = None) -> None:
                    await super().startup(sockets)
                    startup_lock.close()

            Server(uvicorn.Config(app, log_level="warning", lifespan="on")).run([_listener])
    except (Exception, SystemExit) as error:
        return f"{error!r}; `prefect server start` shows the details"
    finally:
        _listener.close()
    return "`prefect server start` shows why"
