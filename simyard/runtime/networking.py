"""Listening sockets, loopback addresses and proxy settings."""

import os
import socket

from simyard.errors import InputError

LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")


def require_auth_beyond_loopback(host: str, *, guarded: bool, risk: str, guard: str) -> None:
    """Raise InputError if `host` is not loopback and not `guarded`. `risk` and `guard` complete the message."""
    if host not in LOOPBACK_HOSTS and not guarded:
        raise InputError(
            f"anyone who reaches {host} could {risk}; set {guard}, or pass --no-auth on a network that you trust"
        )


def create_listener(host: str, port: int) -> socket.socket:
    """Return a listening socket. Port 0 binds any free port; requests queue until a server accepts them."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise InputError(f"cannot listen on {host}:{port}: {cause}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def format_url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def bypass_proxy_for_loopback() -> None:
    """Add the loopback hosts to `no_proxy`, for this process and its children, if a proxy is configured."""
    if not any(
        value for name, value in os.environ.items() if name.lower() in ("http_proxy", "https_proxy", "all_proxy")
    ):
        return
    hosts = (os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")).replace(",", " ").split()
    if "*" not in hosts:
        os.environ.update(dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(dict.fromkeys([*hosts, *LOOPBACK_HOSTS]))))
