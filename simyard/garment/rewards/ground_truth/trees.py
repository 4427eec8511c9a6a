"""Read-only access to a data set's files, on a disk or in object storage."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from simyard.errors import InputError, translate_read_errors
from simyard.store.backend import MAX_CONCURRENT_REQUESTS, Backend

FileVersion = tuple[int, str]
"""A file's size in bytes, and a string that changes when its content does."""
VersionLookup = Callable[[str], FileVersion | None]


class LocalTree:
    def __init__(self, root: str) -> None:
        self._root = root

    def list_directory(self, prefix: str) -> tuple[list[str], list[str]]:
        """Return the names of the subdirectories and of the files."""
        with translate_read_errors(f"{self._root}/{prefix}"), os.scandir(f"{self._root}/{prefix}") as entries:
            kinds = {entry.name: entry.is_dir() for entry in entries}
        return [name for name in kinds if kinds[name]], [name for name in kinds if not kinds[name]]

    def list_versions(self, prefix: str) -> VersionLookup:
        """Return a function from a name below `prefix` to that file's version."""
        return lambda name: self.get_version(prefix + name)

    def get_version(self, name: str) -> FileVersion | None:
        """Return a file's version, or None if it does not exist."""
        try:
            status = os.stat(f"{self._root}/{name}")  # noqa: PTH116 - a Path costs more than the call.
        except FileNotFoundError:
            return None
        except OSError as error:
            raise InputError(f"{self._root}/{name}: {error.strerror}") from error
        return status.st_size, f"{status.st_mtime_ns} {status.st_ctime_ns}"  # A copy can keep mtime, but not ctime.

    def read(self, name: str, size_bytes: int) -> bytes:
        descriptor = os.open(f"{self._root}/{name}", os.O_RDONLY | os.O_NONBLOCK)
        try:
            return os.read(descriptor, size_bytes)
        finally:
            os.close(descriptor)

    @contextmanager
    def fetch_file(self, name: str) -> Iterator[Path]:
        """Yield a local path with the file's content."""
        yield Path(self._root, name)

    def map[T, R](self, function: Callable[[T], R], items: Iterable[T], thread_count: int = 1) -> list[R]:
        """Apply a function that reads the tree to each item. Only a remote tree uses threads."""
        return list(map(function, items))


class RemoteTree(Backend):
    """A tree on S3, with the methods of `LocalTree`."""

    def list_directory(self, prefix: str) -> tuple[list[str], list[str]]:
        entries = []
        with self._translate_errors(), suppress(FileNotFoundError):
            entries = self._fs.ls(self.path(prefix), detail=True)
        kinds = {entry["name"].rpartition("/")[2]: entry["type"] for entry in entries}
        return [name for name in kinds if kinds[name] != "file"], [name for name in kinds if kinds[name] == "file"]

    def list_versions(self, prefix: str) -> VersionLookup:
        return {name: (file.size_bytes, str(file.etag)) for name, file in self.list_files(prefix).items()}.get

    def get_version(self, name: str) -> FileVersion | None:
        with suppress(FileNotFoundError), self._translate_errors():
            info = self._fs.info(self.path(name))
            return info["size"], str(info.get("ETag"))
        return None

    def read(self, name: str, size_bytes: int | None = None) -> bytes:
        with self._translate_errors():
            return b"" if size_bytes == 0 else bytes(self._fs.cat_file(self.path(name), start=0, end=size_bytes))

    @contextmanager
    def fetch_file(self, name: str) -> Iterator[Path]:
        with TemporaryDirectory(prefix="simyard-") as directory:  # plyfile is fast only on a file that it can map.
            path = Path(directory, Path(name).name)
            path.write_bytes(self.read(name))
            yield path

    def map[T, R](
        self, function: Callable[[T], R], items: Iterable[T], thread_count: int = MAX_CONCURRENT_REQUESTS
    ) -> list[R]:
        with ThreadPoolExecutor(thread_count) as executor:
            return list(executor.map(function, items))


Tree = LocalTree | RemoteTree


def open_tree(root: str) -> Tree:
    return RemoteTree(root) if "://" in root else LocalTree(root)
