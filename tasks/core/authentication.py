"""Prefect server passwords for flows that are called from Python, not from the command line."""

import secrets

from prefect.settings import get_current_settings
from pydantic import SecretStr

from simyard.runtime.credentials import find_auth_string
from simyard.runtime.networking import bypass_proxy_for_loopback


def configure_prefect_client() -> None:
    """Exempt loopback from proxies, and set the password of the server that flows will use.

    That is the password of the configured server if simyard started it. If no server is configured, Prefect starts a
    temporary one with this process's settings, so both sides get a random password.
    """
    bypass_proxy_for_loopback()
    settings = get_current_settings()
    if settings.api.url:
        if auth_string := find_auth_string(settings.api.url):
            settings.api.auth_string = SecretStr(auth_string)
    elif not settings.api.key:  # A password would take precedence over a Prefect Cloud key.
        server = settings.server
        password = server.api.auth_string or settings.api.auth_string or SecretStr(f"simyard:{secrets.token_hex()}")
        settings.api.auth_string = server.api.auth_string = password
        settings.server, server.api = server, server.api  # The server inherits only fields that are marked as set.
