"""Sharing one GPU's solver among worker processes, which mesh and validate garments on the CPU cores.

A client passes the descriptor of a temporary file with its stage over a Unix socket. The service overwrites the file
with the result and answers with one byte, so it never waits for a busy client.
"""

import faulthandler
import os
import pickle
import select
import socket
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from simyard.garment.drape.solver import Solver, Stage, StageResult
from simyard.runtime.children import ChildCrashedError

_HANG_TIMEOUT_S = 120


@dataclass(frozen=True)
class RemoteSimulator:
    """A client of the service at the socket path `address`."""

    address: str

    @contextmanager
    def start_stage(self, stage: Stage) -> Iterator[Callable[[], StageResult]]:
        """Start a stage, and yield a function that waits for its result."""
        with tempfile.TemporaryFile() as file, socket.socket(socket.AF_UNIX) as connection:

            def wait_for_result() -> StageResult:
                if not connection.recv(1):
                    raise ChildCrashedError("the process that drives the GPU died during this drape")
                result: StageResult = _read_message(file)
                return result

            _write_message(file, stage)
            connection.connect(self.address)
            socket.send_fds(connection, [b"s"], [file.fileno()])
            yield wait_for_result


def start_service(address: str, device: str, slot_count: int) -> None:
    """Serve `address`, a path in a private directory, from a thread whose failure or hang ends the process."""
    solver, listener = Solver(device, slot_count), socket.socket(socket.AF_UNIX)
    Path(address).unlink(missing_ok=True)
    listener.bind(address)
    listener.listen(socket.SOMAXCONN)
    threading.Thread(target=_serve_stages, args=(listener, solver), daemon=True).start()


def _serve_stages(listener: socket.socket, solver: Solver) -> None:
    try:
        while True:
            if not solver.stage_count:
                faulthandler.cancel_dump_traceback_later()
                select.select([listener], [], [])
            faulthandler.dump_traceback_later(_HANG_TIMEOUT_S, exit=True)
            while solver.stage_count < solver.slot_count and select.select([listener], [], [], 0)[0]:
                _accept_stage(listener, solver)
            for (connection, file), result in (solver.advance() if solver.stage_count else {}).items():
                with connection, file, suppress(ConnectionError):
                    _write_message(file, result)
                    connection.send(b"r")
    except BaseException:
        traceback.print_exc()
        os._exit(1)  # After an error, the CUDA context may be unusable.


def _accept_stage(listener: socket.socket, solver: Solver) -> None:
    connection, _ = listener.accept()
    _, descriptors, _, _ = socket.recv_fds(connection, 1, 1)
    if not descriptors:  # The client was killed.
        connection.close()
        return
    file = os.fdopen(descriptors[0], "r+b")
    solver.add_stage((connection, file), _read_message(file))


def _write_message(file: IO[bytes], message: object) -> None:
    os.lseek(file.fileno(), 0, os.SEEK_SET)
    with open(file.fileno(), "wb", closefd=False) as stream:
        pickle.dump(message, stream, pickle.HIGHEST_PROTOCOL)


def _read_message(file: IO[bytes]) -> Any:
    os.lseek(file.fileno(), 0, os.SEEK_SET)
    with open(file.fileno(), "rb", closefd=False) as stream:
        return pickle.load(stream)
