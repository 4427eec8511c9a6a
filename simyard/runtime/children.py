"""Child processes for native work that can hang or crash, and a pool of them. They end with their parent."""

import fcntl
import logging
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Self

from simyard.errors import SimyardError
from simyard.runtime.jit import messages
from simyard.runtime.progress import RunCancelledError, cancellation_event, raise_if_cancelled

log = logging.getLogger(__name__)

SINGLE_THREAD_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
"""The environment of children that run side by side, one on each core."""

_POLL_INTERVAL_S = 0.1
_START_TIMEOUT_S = 900
_PING_TIMEOUT_S = 10
_IDLE_CHECK_INTERVAL_S = 2
_REGISTER_SIMYARD_CODE = f"""import sys, types
sys.modules["simyard"] = types.ModuleType("simyard")
sys.modules["simyard"].__path__ = [{str(Path(__file__).parents[1])!r}]
"""


class ChildCrashedError(SimyardError):
    """The child died during a call."""


class ChildTimeoutError(SimyardError):
    """A call exceeded its timeout, and the child was killed."""


class Child:
    """A fresh interpreter that runs importable functions, one at a time, and keeps its state between calls.

    It starts on first use, and again after a crash or a timeout. Unlike `multiprocessing`, it does not import the
    caller's main script, and its environment can differ from the parent's. Use it from one thread at a time.
    """

    def __init__(self, *, env: Mapping[str, str] | None = None, quiet: bool = False, python: str | None = None) -> None:
        """Configure the process without starting it.

        Args:
            env: Variables to add to the parent's environment.
            quiet: Discard its output, which otherwise goes to standard error.
            python: Another environment's interpreter, which sees simyard's source but no package of this environment.
        """
        self._env = dict(env or {})
        self._python = python or sys.executable
        self._quiet = quiet
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call[T](self, function: Callable[..., T] | str, *args: Any, timeout_s: float | None = None) -> T:
        """Return `function(*args)` as run in the child, or raise what it raised there.

        Name the function as `module:name` if its module must not be imported here.
        """
        self.send(function, *args)
        result: T = self.receive(timeout_s=timeout_s)
        return result

    def send(self, function: Callable[..., Any] | str, *args: Any) -> None:
        """Begin a call without waiting for it."""
        if self._process is None or self._process.poll() is not None:
            self.close()
            self._start()
        self._function_name = getattr(function, "__name__", function)
        self._connection.send((function, args))

    def has_result(self) -> bool:
        """Return whether `receive` would return, or raise, at once."""
        return self._connection.poll()

    def receive(self, *, timeout_s: float | None = None) -> Any:
        """Wait for the call that `send` began."""
        assert self._process is not None, "no call was sent"
        started_s = time.monotonic()
        try:
            while True:
                while not self._connection.poll(_POLL_INTERVAL_S):
                    raise_if_cancelled()
                    if timeout_s is not None and time.monotonic() - started_s > timeout_s:
                        raise ChildTimeoutError(
                            f"{self._function_name} exceeded its timeout of {timeout_s:g} s, so its process was killed"
                        )
                if not isinstance(message := self._connection.recv(), str):
                    break
                messages.emit_message(message)
            succeeded, value = message
        except (EOFError, ConnectionResetError):
            status = self._process.wait()
            self.close()
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise ChildCrashedError(f"the process running {self._function_name} died ({cause})") from None
        except BaseException:
            self.close()
            raise
        if not succeeded:
            raise value
        return value

    def close(self, *, grace_s: float = 0.0) -> None:
        """End the child. With `grace_s`, it first gets SIGTERM and that long to clean up."""
        process, self._process = self._process, None
        if process is None:
            return
        try:
            if grace_s:
                process.terminate()
                process.wait(grace_s)
        except subprocess.TimeoutExpired:
            pass
        finally:
            process.kill()
            process.wait()
            self._connection.close()
            os.close(self._parent_pipe_writer)

    def _start(self) -> None:
        self._connection, child_end = Pipe()
        parent_pipe_reader, self._parent_pipe_writer = os.pipe()
        descriptors = (child_end.fileno(), parent_pipe_reader)
        output = subprocess.DEVNULL if self._quiet else 2  # Standard output is kept for the command's result.
        entry_point = _serve_calls.__name__  # A reference, not a string, so that code fingerprints reach it.
        code = f"from {__name__} import {entry_point}; {entry_point}{descriptors}"
        paths = {"PYTHONPATH": os.pathsep.join(sys.path)}
        if self._python != sys.executable:
            code, paths = _REGISTER_SIMYARD_CODE + code, {"PYTHONPATH": ""}
        self._process = subprocess.Popen(
            [self._python, "-P", "-c", code],
            env=os.environ | paths | self._env,
            pass_fds=descriptors,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,  # Ctrl-C goes to the parent, which ends its children in order.
        )
        child_end.close()
        os.close(parent_pipe_reader)


def _exit_with_parent(parent_pipe: int) -> None:
    """Exit once the pipe that only the parent can write to is closed."""
    # Linux ends the process with SIGIO even while native code holds the GIL. PR_SET_PDEATHSIG would not do:
    # it fires when the spawning thread ends. The thread serves other systems, and a parent that is already gone.
    fcntl.fcntl(parent_pipe, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(parent_pipe, fcntl.F_SETFL, os.O_ASYNC)

    def exit_on_close() -> None:
        os.read(parent_pipe, 1)
        os._exit(1)

    threading.Thread(target=exit_on_close, daemon=True).start()


def _serve_calls(descriptor: int, parent_pipe: int) -> None:
    _exit_with_parent(parent_pipe)
    os.set_inheritable(descriptor, False)
    connection, send_lock = Connection(descriptor), threading.Lock()

    def send(message: object) -> None:
        with send_lock:
            connection.send(message)

    messages.redirect_messages(send)
    while True:
        function, args = connection.recv()
        try:
            send((True, (resolve_name(function) if isinstance(function, str) else function)(*args)))
        except Exception as error:
            error.add_note(f"In the child process:\n{traceback.format_exc()}")
            send((False, error))


@dataclass(frozen=True)
class WorkerSpec:
    """The configuration of one process in a pool."""

    env: Mapping[str, str] = field(default_factory=dict)
    acquire_device: Callable[[], AbstractContextManager[object]] = nullcontext
    """Returns a lock that is held during each call."""


@dataclass
class _QueueEntry:
    item: object
    key: Hashable
    futures: list[Future[Any]] = field(default_factory=list)
    is_started: bool = False
    has_failed: bool = False


class WorkerPool:
    """Single-threaded worker processes that serve their clients in round-robin order. Use it as a context manager.

    A worker that raises, dies or times out is replaced. Its item is retried once, unless it timed out, and then its
    outcome is the exception.

    Args:
        function: Maps an item to its result, in a worker.
        specs: One for each worker.
        initializer: Runs in each new process. With it, workers start at once and are replaced while idle.
        timeout_s: The limit for one call, which excludes queueing and starting.
        persistent: With False, each call gets a new process.
        convert_outcome: Maps an item's result or exception to the value of its futures. Called once for each item.
    """

    def __init__(
        self,
        function: Callable[[Any], Any],
        specs: Sequence[WorkerSpec],
        *,
        initializer: Callable[[], object] | None = None,
        timeout_s: float | None = None,
        persistent: bool = True,
        convert_outcome: Callable[[Any], Any] = lambda outcome: outcome,
    ) -> None:
        self._function, self._initializer, self._convert_outcome = function, initializer, convert_outcome
        self._timeout_s, self._is_persistent = timeout_s, persistent
        self._queues: dict[Hashable, deque[_QueueEntry]] = {}
        """Each client's queue, in round-robin order."""
        self._retries: deque[_QueueEntry] = deque()
        self._unfinished: dict[Hashable, _QueueEntry] = {}
        self._condition, self._closed = threading.Condition(), threading.Event()
        self._startups: list[Future[None]] = [Future() for _ in specs]
        self._threads = [
            threading.Thread(target=self._run_worker_loop, args=arguments, daemon=True)
            for arguments in zip(specs, self._startups, strict=True)
        ]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        """Kill the workers. Unfinished futures stay unfinished."""
        self._closed.set()
        with self._condition:
            self._condition.notify_all()
        for thread in self._threads:
            thread.join()

    def wait_until_ready(self) -> None:
        """Wait until every worker has run the initializer, or raise what it raised."""
        for startup in self._startups:
            wait_for_result(startup)

    def submit(self, item: object, *, client: Hashable = None, key: Hashable = None) -> Future[Any]:
        """Queue an item. It is dropped if all of its futures are cancelled before it starts.

        Args:
            item: Pickled to a worker.
            client: Identifies the queue. One client's items start in order.
            key: Unfinished items with equal keys run once, when the first of them is dequeued.
        """
        future: Future[Any] = Future()
        key = future if key is None else key
        with self._condition:
            entry = self._unfinished.setdefault(key, _QueueEntry(item, key))
            entry.futures.append(future)
            self._queues.setdefault(client, deque()).append(entry)
            self._condition.notify()
        return future

    def _run_worker_loop(self, spec: WorkerSpec, startup: Future[None]) -> None:
        cancellation_event.set(self._closed)
        with InitializedChild(spec.env, self._initializer) as worker, suppress(RunCancelledError):
            try:
                with suppress(ChildCrashedError):  # A start is retried once, as an item is.
                    worker.ensure_ready()
                worker.ensure_ready()
            except Exception as error:
                startup.set_exception(error)
                return
            startup.set_result(None)
            while not self._closed.is_set():
                if entry := self._take_entry():
                    self._run_entry(worker, spec, entry)
                    if not self._is_persistent:
                        worker.close()
                if not (self._queues or self._retries):
                    with suppress(Exception):  # The error recurs for the next item, which reports it.
                        worker.ensure_ready()

    def _take_entry(self) -> _QueueEntry | None:
        """Dequeue a retry, or the next entry in round-robin order. Return None after an idle timeout."""
        with self._condition:
            self._condition.wait_for(
                lambda: self._queues or self._retries or self._closed.is_set(), _IDLE_CHECK_INTERVAL_S
            )
            if self._retries:
                return self._retries.popleft()
            while self._queues:
                queue = self._queues.pop(client := next(iter(self._queues)))
                entry = queue.popleft()
                if queue:
                    self._queues[client] = queue
                if entry.is_started:
                    continue
                entry.is_started = True
                if not all(future.cancelled() for future in entry.futures):
                    return entry
                del self._unfinished[entry.key]
        return None

    def _run_entry(self, worker: "InitializedChild", spec: WorkerSpec, entry: _QueueEntry) -> None:
        """Run `entry`, and complete its futures or queue it for a retry."""
        try:
            with spec.acquire_device():
                worker.ensure_ready()
                outcome = worker.call(self._function, entry.item, timeout_s=self._timeout_s)
        except RunCancelledError:
            raise
        except Exception as error:
            worker.close()  # After an exception, native state may be corrupt.
            log.warning("replacing a worker: %s", error, exc_info=None if isinstance(error, SimyardError) else error)
            if not (entry.has_failed or isinstance(error, ChildTimeoutError)):
                entry.has_failed = True
                with self._condition:
                    self._retries.appendleft(entry)
                    self._condition.notify_all()
                return
            outcome = error
        value = self._convert_outcome(outcome)
        with self._condition:
            del self._unfinished[entry.key]
        for future in entry.futures:
            if future.set_running_or_notify_cancel():
                future.set_result(value)


class InitializedChild(Child):
    """A single-threaded child that runs `initializer` once in each of its processes."""

    def __init__(self, env: Mapping[str, str], initializer: Callable[[], object] | None) -> None:
        super().__init__(env=SINGLE_THREAD_ENVIRONMENT | dict(env))
        self._initializer = initializer
        self._initialized_pid: int | None = None

    def ensure_ready(self) -> None:
        """Initialize the process, replacing one that died or hung while idle so that no item is blamed for it."""
        if self._initializer is None:
            return
        with suppress(ChildCrashedError, ChildTimeoutError, OSError):
            if self.call(os.getpid, timeout_s=_PING_TIMEOUT_S) == self._initialized_pid:
                return
        self.call(self._initializer, timeout_s=_START_TIMEOUT_S)
        self._initialized_pid = self.call(os.getpid, timeout_s=_PING_TIMEOUT_S)


def wait_for_result[T](future: Future[T]) -> T:
    """Return the result of `future`, or raise RunCancelledError if the run is cancelled first."""
    while not wait([future], timeout=_POLL_INTERVAL_S).done:
        raise_if_cancelled()
    return future.result()
