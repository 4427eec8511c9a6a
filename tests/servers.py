"""Real servers for tests, all on loopback."""

import json
import logging
import os
import random
import shutil
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path

from tests.support import wait_until


def find_free_ports(count):
    """Return unused ports below the ephemeral range, in which an outgoing connection could take them first."""
    ports = random.SystemRandom().sample(range(15_000, 32_000), 100)
    return list(islice((port for port in ports if not is_listening(port)), count))


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def run_process(command, log, **options):
    with Path(log).open("a") as file:
        process = subprocess.Popen(list(map(str, command)), stdout=file, stderr=file, **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def run_moto():
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@contextmanager
def run_seaweedfs(program, directory):
    keys = [{"accessKey": "test", "secretKey": "test-secret"}]
    identities = [{"name": "test", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}]
    (directory / "s3.json").write_text(json.dumps({"identities": identities}))
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, find_free_ports(len(names)), strict=True))
    flags = [
        "-dir=.",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
        "-master.peers=none",
        "-volume.max=2000",
        "-master.volumeSizeLimitMB=16",
        "-volume.preStopSeconds=0",
        "-s3",
        "-s3.port.iceberg=0",
        "-s3.config=s3.json",
    ]
    command = [program, "-logtostderr", "server", *flags, *(f"-{name}={port}" for name, port in ports.items())]
    with run_process(command, directory / "log", cwd=directory):
        wait_until(lambda: is_listening(ports["s3.port"]))
        yield f"http://127.0.0.1:{ports['s3.port']}"


@contextmanager
def run_postgresql(bin_directory):
    [port], user = find_free_ports(1), None if os.getuid() else "nobody"  # It refuses to run as root.
    with tempfile.TemporaryDirectory() as directory:
        shutil.chown(directory, user or os.getuid())

        def run_pg_ctl(*arguments):
            subprocess.run([f"{bin_directory}/pg_ctl", "-D", "data", *arguments], user=user, cwd=directory, check=True)

        run_pg_ctl("init", "-o", "--username=prefect --auth=trust --encoding=UTF8 --no-sync")
        run_pg_ctl("start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {directory}")
        try:
            yield f"postgresql+asyncpg://prefect@127.0.0.1:{port}/postgres"
        finally:
            run_pg_ctl("stop", "--mode=immediate")


@contextmanager
def run_dask_cluster(directory, worker_flags, environment):
    """Run a scheduler and, for each list of flags, a worker with its own working directory, home and locks."""
    [port], dask = find_free_ports(1), [sys.executable, "-m", "dask"]
    loopback_flags = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    address = f"tcp://127.0.0.1:{port}"
    with ExitStack() as stack:
        stack.enter_context(
            run_process([*dask, "scheduler", "--port", port, *loopback_flags], directory / "scheduler.log")
        )
        workers = []
        for index, flags in enumerate(worker_flags):
            (home := directory / f"worker{index}").mkdir()
            private_environment = {
                name: str(home) for name in ("HOME", "TMPDIR", "PREFECT_HOME", "SIMYARD_LOCK_DIR", "SIMYARD_STORE")
            }
            shared_environment = {name: value for name, value in environment.items() if name != "PREFECT_API_URL"}
            command = [
                *dask,
                "worker",
                address,
                "--name",
                index,
                "--nthreads",
                1,
                "--no-nanny",
                *loopback_flags,
                *flags,
            ]
            workers.append(
                stack.enter_context(
                    run_process(command, home / "log", cwd=home, env=shared_environment | private_environment)
                )
            )
        logs = [directory / f"worker{index}" / "log" for index in range(len(workers))]
        wait_until(lambda: all("Registered to" in log.read_text() for log in logs))
        yield address, workers


class TcpProxy:
    """Forwards TCP to a server inside its `with` block. Outside it, connections are closed and refused."""

    def __init__(self, url, latency_s=0.0):
        self._latency_s = latency_s
        self._target, [self._port] = ("127.0.0.1", int(url.rpartition(":")[2])), find_free_ports(1)
        self.url, self._connections = f"http://127.0.0.1:{self._port}", []

    def __enter__(self):
        class Server(socketserver.ThreadingTCPServer):
            allow_reuse_address = daemon_threads = True
            request_queue_size = 128

        self._server = Server(("127.0.0.1", self._port), self._forward)
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        while self._connections:
            with suppress(OSError):
                self._connections.pop().shutdown(socket.SHUT_RDWR)

    def _forward(self, client, *_):
        def copy_stream(source, sink, delay_s=0.0):
            with suppress(OSError):
                while chunk := source.recv(1 << 16):
                    time.sleep(delay_s)
                    sink.sendall(chunk)
                sink.shutdown(socket.SHUT_WR)

        with socket.create_connection(self._target) as server:
            self._connections += [client, server]
            threading.Thread(target=copy_stream, args=[client, server, self._latency_s], daemon=True).start()
            copy_stream(server, client)
