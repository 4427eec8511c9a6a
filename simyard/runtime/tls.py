"""A workaround for https://github.com/python/cpython/issues/148594, in processes that hold several TLS connections.

A failed system call stays in the thread's OpenSSL error queue, and is then raised by every other non-blocking
connection of that thread. One write to a dead Dask worker would thus disconnect the scheduler from all the others.
"""

import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any


def _clear_errors_on_failure(method: Callable[..., Any]) -> Callable[..., Any]:
    def call_method(*args: Any, **kwargs: Any) -> Any:
        try:
            return method(*args, **kwargs)
        except OSError as error:
            if not isinstance(error, ssl.SSLError):
                with suppress(ssl.SSLError):  # Python exposes ERR_clear_error only through failures such as this one.
                    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("nonexistent")
            raise

    return call_method


class _IsolatedSocket(ssl.SSLSocket):
    do_handshake = _clear_errors_on_failure(ssl.SSLSocket.do_handshake)
    read = _clear_errors_on_failure(ssl.SSLSocket.read)
    send = _clear_errors_on_failure(ssl.SSLSocket.send)


def isolate_tls_errors() -> None:
    """Keep a failure of any TLS socket that this process creates from now on from affecting the others."""
    ssl.SSLContext.sslsocket_class = _IsolatedSocket


def dask_setup(_worker: object) -> None:
    """The hook that `dask worker --preload` calls."""
    isolate_tls_errors()
