"""Locks between threads and processes. The kernel releases a lock when its holder dies."""

import errno
import fcntl
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from hashlib import sha256
from itertools import count
from pathlib import Path

from simyard.errors import translate_write_errors
from simyard.runtime.progress import raise_if_cancelled

log = logging.getLogger(__name__)

_POLL_INTERVAL_S = 0.05
_ATTEMPTS_BEFORE_LOGGING = 100


def _create_shared_directory(path: Path, mode: int) -> Path:
    with suppress(FileExistsError):
        path.mkdir(parents=True)
        path.chmod(mode)
    return path


def _try_lock(name: str, shared: bool) -> int | None:
    """Return a descriptor that holds the lock, or None if it is taken.

    A lock is an empty directory, which every user can open. The filelock package refuses other users' files.
    """
    # Not $TMPDIR: batch schedulers give each job its own, and a device is shared by all of them.
    root = Path(os.environ.get("SIMYARD_LOCK_DIR", "/tmp/simyard-locks"))
    with translate_write_errors(f"{root} (set SIMYARD_LOCK_DIR to use another directory)"):
        lock = _create_shared_directory(
            _create_shared_directory(root, 0o1777) / sha256(os.fsencode(name)).hexdigest()[:24], 0o555
        )
        descriptor = os.open(lock, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def _poll(waiting_for: str) -> Iterator[None]:
    """Yield once for each attempt, sleeping between attempts, until the run is cancelled."""
    for attempt in count():
        yield
        raise_if_cancelled()
        if attempt == _ATTEMPTS_BEFORE_LOGGING:
            log.info("waiting for %s", waiting_for)
        time.sleep(_POLL_INTERVAL_S)


@contextmanager
def acquire_any_lock(names: Sequence[str], *, waiting_for: str, shared: bool = False) -> Iterator[int]:
    """Hold the first free lock among the machine-wide locks `names`, and yield its index.

    Args:
        names: Lock names, shared by all users of this machine.
        waiting_for: Logged after "waiting for" if no lock becomes free soon.
        shared: Take a shared lock, which excludes only exclusive holders.
    """
    for _ in _poll(waiting_for):
        for index, name in enumerate(names):
            if (descriptor := _try_lock(name, shared)) is not None:
                try:
                    yield index
                finally:
                    os.close(descriptor)
                return


def _try_lock_file(descriptor: int, lock_file: Path) -> bool:
    """Lock `descriptor`. Return False if it is locked already, or if its previous holder has unlinked it."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return os.path.samestat(os.fstat(descriptor), lock_file.stat())
    except OSError as error:
        if error.errno not in (errno.EWOULDBLOCK, errno.ENOENT, errno.ESTALE):
            raise
        return False


@contextmanager
def lock_path(target: Path) -> Iterator[None]:
    """Hold an exclusive lock on `target`, through a hidden lock file beside it that exists while the lock is held.

    Symlinks are resolved first, and the lock is visible to other hosts on NFS. The directory of `target` must exist.
    """
    target = target.resolve()
    lock_file = target.with_name(f".{target.name.lstrip('.')}.lock")
    for _ in _poll(f"another process to finish writing {target}"):
        descriptor = os.open(lock_file, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)  # NFS needs write access.
        try:
            with suppress(PermissionError):  # Other users of a shared directory must be able to open it.
                os.fchmod(descriptor, 0o666)
            if _try_lock_file(descriptor, lock_file):
                try:
                    yield
                finally:
                    with suppress(OSError):
                        lock_file.unlink()
                return
        finally:
            os.close(descriptor)


class SharedContext[T]:
    """A context, such as a lock or a global setting, that the first of overlapping blocks enters and the last exits."""

    def __init__(self, create_context: Callable[[], AbstractContextManager[T]]) -> None:
        self._create_context, self._stack = create_context, ExitStack()
        self._lock, self._user_count = threading.Lock(), 0

    @contextmanager
    def hold(self) -> Iterator[T]:
        """Keep the context entered until the block ends, and yield what its context manager yielded."""
        with self._lock:
            if not self._user_count:
                self._value = self._stack.enter_context(self._create_context())
            self._user_count += 1
        try:
            yield self._value
        finally:
            with self._lock:
                self._user_count -= 1
                if not self._user_count:
                    self._stack.close()
