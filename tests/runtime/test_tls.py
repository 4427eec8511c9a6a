import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest
from distributed import Security

from simyard.runtime.tls import isolate_tls_errors


def create_tls_pair(security):
    server_socket, client_socket = socket.socketpair()
    server_context = security.get_listen_args("scheduler")["ssl_context"]
    with ThreadPoolExecutor() as executor:
        server = executor.submit(server_context.wrap_socket, server_socket, server_side=True)
        client = security.get_connection_args("client")["ssl_context"].wrap_socket(client_socket)
        return server.result(), client


def test_write_to_a_closed_peer_does_not_fail_other_connections(monkeypatch):
    monkeypatch.setattr(ssl.SSLContext, "sslsocket_class", ssl.SSLSocket)
    isolate_tls_errors()
    security = Security.temporary()
    (broken, closed_peer), (healthy, open_peer) = create_tls_pair(security), create_tls_pair(security)
    with broken, healthy, open_peer:
        closed_peer.close()
        healthy.setblocking(False)
        with pytest.raises(BrokenPipeError):
            broken.send(b"data")
        with pytest.raises(ssl.SSLWantReadError):
            healthy.recv(1)
