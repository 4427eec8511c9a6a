"""The password of the Prefect servers that simyard starts, shared through files that only their owner can read."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from simyard.errors import translate_write_errors
from simyard.runtime.io.atomic import write_atomic
from simyard.runtime.locks import lock_path
from simyard.runtime.networking import LOOPBACK_HOSTS

SERVER_AUTH_VARIABLE = "PREFECT_SERVER_API_AUTH_STRING"


def get_prefect_home() -> Path:
    """Return Prefect's home directory without importing Prefect."""
    return Path(os.environ.get("PREFECT_HOME") or "~/.prefect").expanduser()


def get_password_path() -> Path:
    """Return the file that holds the generated `user:password`."""
    return get_prefect_home() / "simyard-password"


def load_server_auth_string() -> str:
    """Return `user:password` for a new server: from the environment, or else from a file generated on first use."""
    if auth_string := os.environ.get(SERVER_AUTH_VARIABLE):
        return auth_string
    path = get_password_path()
    with translate_write_errors(f"{path.parent} (set PREFECT_HOME to use another directory)"):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with lock_path(path):
            if not (path.exists() and path.read_text().strip()):
                write_atomic(path, f"simyard:{secrets.token_urlsafe(24)}\n".encode(), mode=0o600)
        return path.read_text().strip()


def _get_registration_path(api_url: str) -> Path:
    parts = urlsplit(api_url)
    host = "loopback" if parts.hostname in LOOPBACK_HOSTS else parts.hostname
    return get_prefect_home() / f"simyard-server-{host}-{parts.port}.auth"


@contextmanager
def register_server(api_url: str, auth_string: str) -> Iterator[None]:
    """Make `find_auth_string(api_url)` return `auth_string` in this user's processes until the block ends."""
    path = _get_registration_path(api_url)
    with translate_write_errors(path.parent):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomic(path, auth_string.encode(), mode=0o600)
    try:
        yield
    finally:
        path.unlink(missing_ok=True)


def find_auth_string(api_url: str) -> str | None:
    """Return the `user:password` of the server at `api_url` if simyard started it. No other server is sent it."""
    with suppress(OSError, ValueError):
        return _get_registration_path(api_url).read_text() or None
    return None
