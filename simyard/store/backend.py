"""The file operations that a store needs, with the same semantics on a local disk and on S3."""

import os
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from itertools import batched, count
from pathlib import Path
from typing import Any, BinaryIO

from simyard.config import normalize_store_url
from simyard.errors import InputError, translate_write_errors
from simyard.runtime.io.atomic import move_into_place, write_atomic
from simyard.runtime.io.listing import scan_files
from simyard.runtime.terminal import escape_surrogates

MAX_CONCURRENT_REQUESTS = 64
_OUTAGE_RETRIES = 7
"""Botocore waits a random time of up to 1, 2, 4, ... s before each retry: about a minute in total."""
_CONFLICT_RETRIES = 8
_MAX_KEYS_PER_DELETE = 1000
_UPLOAD_LIMITS = {"batch_size": 8, "max_concurrency": 2, "chunksize": 16 << 20}
"""Concurrent files, concurrent parts of each, and bytes in a part. Their product bounds an upload's memory."""
_WRITE_PROBE_NAME = "leases/probe"

is_dry_run: ContextVar[bool] = ContextVar("is_dry_run", default=False)
"""A backend that is created while this is set refuses every change."""


class ReadOnlyStoreError(InputError):
    """A dry run reached code that writes to the store."""


@dataclass(frozen=True)
class FileInfo:
    size_bytes: int
    modified_s: float
    etag: str | None


def _get_s3_error_code(error: BaseException) -> str | None:
    code: str | None = (getattr(error.__cause__, "response", None) or {}).get("Error", {}).get("Code")
    return code


class Backend:
    """Files under one directory or `s3://` URL, addressed by relative name.

    A missing file raises FileNotFoundError. Every other failure raises InputError, and never counts as absence.
    """

    def __init__(self, url: str | Path, *, retries: int = _OUTAGE_RETRIES) -> None:
        try:
            self.url = normalize_store_url(url)
        except ValueError as error:
            raise InputError(f"store: {error}") from error
        self.is_local = "://" not in self.url
        self._root, self._retries = self.url.rpartition("://")[2], retries
        self._is_read_only = is_dry_run.get()

    def require_writable(self) -> None:
        """Raise ReadOnlyStoreError in a dry run."""
        if self._is_read_only:
            raise ReadOnlyStoreError("a change to the store, which a dry run does not make")

    @cached_property
    def _fs(self) -> Any:
        import fsspec

        config = {
            "retries": {"mode": "legacy", "max_attempts": self._retries},
            "max_pool_connections": MAX_CONCURRENT_REQUESTS,
        }
        # A cached listing would hide other writers' changes.
        return fsspec.filesystem("s3", use_listings_cache=False, config_kwargs=config)

    def limit_retries(self) -> "Backend":
        """Return a backend that gives up quickly, for when a connection failure suggests a wrong address."""
        return Backend(self.url, retries=2)

    def path(self, name: str) -> str:
        """Return the absolute path, or the `bucket/key`, of `name`."""
        path = f"{self._root}/{name}".rstrip("/")
        return path if self.is_local else escape_surrogates(path)  # S3 keys are UTF-8.

    def check(self, *, write: bool = False) -> None:
        """Raise InputError if the store is unreachable or, with `write`, not writable. A local one is created."""
        if self.is_local and self._is_read_only:
            return
        if self.is_local:
            try:
                Path(self._root).mkdir(parents=True, exist_ok=True)
                if write:
                    tempfile.TemporaryFile(dir=self._root).close()
            except OSError as error:
                raise InputError(f"cannot write to the store {self.url}: {error.strerror}") from error
            return
        with self._translate_errors("s3:ListBucket"):
            self.limit_retries()._list_objects(f"{self._root}/", MaxKeys=1)
        if write and not self._is_read_only:
            self.write(_WRITE_PROBE_NAME, b"probe", overwrite=True)
            with suppress(InputError):
                self.remove(_WRITE_PROBE_NAME)

    def read(self, name: str) -> bytes:
        """Return a file's content. On S3 this is one request."""
        path = self.path(name)
        with self._translate_errors("s3:GetObject"):
            if self.is_local:
                with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path costs as much as the read)
                    return file.readall()
            try:
                content: bytes = self._fs.cat_file(path, max_concurrency=1)
            except PermissionError:
                # S3 answers 403 for a missing key unless the caller may list it, so ask with an explicit prefix.
                if not self._list_objects(path, MaxKeys=1).get("Contents"):
                    raise FileNotFoundError(path) from None
                raise
            return content

    @contextmanager
    def open(self, name: str) -> Iterator[BinaryIO]:
        """Yield a file opened for binary reading."""
        path = self.path(name)
        with (
            self._translate_errors("s3:GetObject"),
            Path(path).open("rb") if self.is_local else self._fs.open(path) as file,
        ):
            yield file

    def get_size(self, name: str) -> int:
        """Return a file's size in bytes."""
        path = self.path(name)
        with self._translate_errors("s3:GetObject"):
            return os.stat(path).st_size if self.is_local else int(self._fs.size(path))  # noqa: PTH116

    def list_files(self, directory: str) -> dict[str, FileInfo]:
        """Return every file below `directory`, by relative name. If the backend's URL is a file, its name is ""."""
        base = self.path(directory)
        with self._translate_errors("s3:ListBucket"):
            if not self.is_local:
                return self._list_s3_files(base, may_be_file=not directory)
            try:
                statuses = dict(scan_files(base))
            except NotADirectoryError:
                if directory or not stat.S_ISREG((status := Path(base).stat()).st_mode):
                    raise
                statuses = {"": status}
        return {name: FileInfo(status.st_size, status.st_mtime, None) for name, status in statuses.items()}

    def list_directories(self, directory: str, prefix: str = "") -> list[str]:
        """Return the sorted names of the directories directly in `directory` that begin with `prefix`."""
        base = self.path(directory)
        with self._translate_errors("s3:ListBucket"):
            if not self.is_local:
                pages = self._list_pages(f"{base}/{prefix}", Delimiter="/")
                return [item["Prefix"].split("/")[-2] for page in pages for item in page.get("CommonPrefixes", ())]
            with suppress(FileNotFoundError), os.scandir(base) as entries:
                return sorted(entry.name for entry in entries if entry.name.startswith(prefix) and entry.is_dir())
        return []

    def _list_pages(self, prefix: str, **options: Any) -> list[dict[str, Any]]:
        pages = [self._list_objects(prefix, **options)]
        while pages[-1].get("IsTruncated"):
            pages.append(self._list_objects(prefix, ContinuationToken=pages[-1]["NextContinuationToken"], **options))
        return pages

    def _list_objects(self, prefix: str, **options: Any) -> dict[str, Any]:
        bucket, _, key_prefix = prefix.partition("/")
        page: dict[str, Any] = self._fs.call_s3("list_objects_v2", Bucket=bucket, Prefix=key_prefix, **options)
        return page

    def _list_s3_files(self, base: str, *, may_be_file: bool) -> dict[str, FileInfo]:
        pages = self._list_pages(f"{base}/")
        objects, key = [item for page in pages for item in page.get("Contents", ())], base.partition("/")[2]
        if may_be_file and key and not objects:
            objects = [item for item in self._list_objects(base, MaxKeys=1).get("Contents", ()) if item["Key"] == key]
        return {
            item["Key"][len(key) :].lstrip("/"): FileInfo(
                item["Size"], item["LastModified"].timestamp(), item.get("ETag")
            )
            for item in objects
            if not item["Key"].endswith("/")  # A directory marker.
        }

    def write(self, name: str, content: bytes, *, overwrite: bool) -> bool:
        """Write a file atomically. Return False if it exists and `overwrite` is false."""
        self.require_writable()
        path = self.path(name)
        with self._translate_errors("s3:PutObject"):
            if not self.is_local:
                return self._put_object(path, content, overwrite)
            with translate_write_errors(f"the store {self.url}"):
                Path(path).parent.mkdir(parents=True, exist_ok=True)
                try:
                    write_atomic(Path(path), content, exclusive=not overwrite)
                except FileExistsError:
                    return False
        return True

    def _put_object(self, path: str, content: bytes, overwrite: bool) -> bool:
        for attempt in count():
            try:
                self._fs.pipe_file(path, content, mode="overwrite" if overwrite else "create")
                break
            except OSError as error:
                code = _get_s3_error_code(error)
                if not overwrite and (isinstance(error, FileExistsError) or code == "PreconditionFailed"):
                    return False
                if code != "ConditionalRequestConflict" or attempt == _CONFLICT_RETRIES:
                    raise
                time.sleep(0.05 * 2**attempt)
        return True

    def upload(self, path_by_name: dict[str, Path]) -> None:
        """Copy local files to S3."""
        if path_by_name:
            with self._translate_errors("s3:PutObject"):
                self._fs.put([*map(str, path_by_name.values())], [*map(self.path, path_by_name)], **_UPLOAD_LIMITS)

    def rename(self, name: str, new_name: str) -> None:
        """Rename a small file. On S3 it is copied, then deleted."""
        self.require_writable()
        if self.is_local:
            with self._translate_errors():
                move_into_place({Path(self.path(name)): Path(self.path(new_name))})
        else:
            self.write(new_name, self.read(name), overwrite=True)
            self.remove(name)

    def remove(self, name: str) -> None:
        """Delete a file if it exists."""
        self.require_writable()
        with self._translate_errors("s3:DeleteObject"), suppress(FileNotFoundError):
            if self.is_local:
                Path(self.path(name)).unlink()
            else:
                self._fs.rm_file(self.path(name))
        self._prune_directories(name)

    def remove_many(self, names: Sequence[str]) -> None:
        """Delete those of the files that exist, in bulk requests on S3."""
        self.require_writable()
        if self.is_local:
            for name in names:
                self.remove(name)
            return
        for batch in batched(names, _MAX_KEYS_PER_DELETE):
            request = {"Objects": [{"Key": self.path(name).partition("/")[2]} for name in batch], "Quiet": True}
            with self._translate_errors("s3:DeleteObject"):
                response = self._fs.call_s3("delete_objects", Bucket=self._root.partition("/")[0], Delete=request)
            for error in response.get("Errors", ()):
                raise InputError(f"store {self.url}: s3:DeleteObject failed for {error['Key']}: {error['Code']}")

    def remove_directory(self, name: str) -> None:
        """Delete a directory and everything below it, if it exists."""
        self.require_writable()
        if self.is_local:
            with self._translate_errors(), suppress(FileNotFoundError):
                shutil.rmtree(self.path(name))
            self._prune_directories(name)
        else:
            self.remove_many([f"{name}/{file}" for file in self.list_files(name)])

    def _prune_directories(self, removed_name: str) -> None:
        if self.is_local:
            with suppress(OSError):  # Not the top two levels: other runs may be about to write there.
                for directory in Path(removed_name).parents[:-3]:
                    Path(self._root, directory).rmdir()

    @contextmanager
    def _translate_errors(self, action: str = "s3:GetObject") -> Iterator[None]:
        """Translate every failure except a missing file into InputError. `action` is the IAM action in use."""
        try:
            yield
        except OSError as error:
            if _get_s3_error_code(error) == "NoSuchBucket":
                raise InputError(
                    f"store {self.url}: the bucket {self._root.partition('/')[0]} does not exist"
                ) from None
            if isinstance(error, FileNotFoundError):
                raise
            if isinstance(error, PermissionError) and not self.is_local:
                hint = "check the policy, and AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or AWS_PROFILE"
                raise InputError(f"store {self.url}: {action} was refused ({error}); {hint}") from error
            raise InputError(f"store {self.url}: {error}") from error
        except Exception as error:
            from botocore.exceptions import BotoCoreError, ClientError

            if isinstance(error, BotoCoreError | ClientError):
                raise InputError(f"store {self.url}: {error}") from error
            raise
