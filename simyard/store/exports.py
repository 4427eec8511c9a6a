"""Writing artifacts into a user's output directory, without ever deleting the only copy of a file."""

import json
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from simyard.errors import InputError, translate_read_errors, translate_write_errors
from simyard.runtime.io.atomic import TEMPORARY_NAME_PATTERN, create_staging_directory, move_into_place, write_atomic
from simyard.runtime.locks import lock_path
from simyard.store.artifact import Artifact
from simyard.store.digests import hash_file, list_files
from simyard.store.keys import get_subject
from simyard.store.manifest import FileName, FileRecord
from simyard.store.store import Store

log = logging.getLogger(__name__)

EXPORT_MANIFEST_NAME = ".simyard.json"
_PARTS_KEY = "simyard:parts"
_LARGE_FILE_BYTES = 1 << 20


class ExportRecord(BaseModel):
    """The files that one export wrote, and the artifact that they came from."""

    key: str
    digest: str
    files: dict[FileName, FileRecord]
    provenance: dict[str, Any]


class ExportManifest(BaseModel):
    """The `.simyard.json` of an output directory, which lists the files that simyard wrote."""

    exports: list[ExportRecord] = []
    signatures: dict[FileName, str] = {}
    """The status of each large file as written. While it is unchanged, the file's checksum is not recomputed."""

    @classmethod
    def read(cls, directory: Path) -> Self:
        """Return the manifest of `directory`. If it is missing or corrupt, no file counts as simyard's."""
        with translate_read_errors(directory / EXPORT_MANIFEST_NAME):
            try:
                return cls.model_validate(json.loads((directory / EXPORT_MANIFEST_NAME).read_bytes()))
            except (FileNotFoundError, NotADirectoryError, ValueError):
                return cls()

    def write(self, directory: Path) -> None:
        write_atomic(directory / EXPORT_MANIFEST_NAME, json.dumps(self.model_dump(), indent=1).encode())

    @property
    def files(self) -> dict[str, FileRecord]:
        return {name: record for export in self.exports for name, record in export.files.items()}

    def without_files(self, names: Iterable[str]) -> "ExportManifest":
        """Return a copy that does not list `names`."""
        excluded = set(names)
        exports = [
            export.model_copy(update={"files": files})
            for export in self.exports
            if (files := {name: record for name, record in export.files.items() if name not in excluded})
        ]
        signatures = {name: signature for name, signature in self.signatures.items() if name not in excluded}
        return ExportManifest(exports=exports, signatures=signatures)

    def with_export(self, new: ExportRecord) -> "ExportManifest":
        """Return a copy in which the files of `new` supersede those of the same names."""
        manifest = self.without_files(new.files)
        manifest.exports.append(new)
        return manifest

    def get_checksum(self, directory: Path, name: str) -> str:
        """Return the checksum of any file in `directory`."""
        return self.files[name].blake3 if self._matches_signature(directory, name) else hash_file(directory / name)

    def is_file_unmodified(self, directory: Path, name: str) -> bool:
        """Return whether the file exists exactly as simyard wrote it."""
        record = next((export.files[name] for export in self.exports if name in export.files), None)
        return record is not None and (self._matches_signature(directory, name) or record.matches(directory / name))

    def _matches_signature(self, directory: Path, name: str) -> bool:
        path = directory / name
        return name in self.signatures and path.is_file() and self.signatures[name] == _compute_signature(path)


def _compute_signature(path: Path) -> str:
    """Every write changes the signature: unlike the modification time, the change time cannot be set back."""
    status = path.stat()
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


@dataclass(frozen=True)
class Destination:
    """An output directory, and the names of the files to write into it."""

    folder: Path
    names: Sequence[str]
    is_summary: bool = False
    """The files summarize other results, so replacing them is not logged."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "folder", Path(self.folder))

    def check(self, *, force: bool, size_bytes: int = 0) -> None:
        """Raise InputError if `export` would fail. A directory that already holds an export may be read-only."""
        exported_files = ExportManifest.read(self.folder).files
        foreign_names = [name for name in self._list_existing() if name not in exported_files]
        if foreign_names and not force:
            raise InputError(
                f"{self.folder} holds {', '.join(foreign_names)}, which simyard did not write; "
                "choose another directory, or pass --force to have them moved aside"
            )
        if not exported_files:
            try:
                tempfile.TemporaryFile(dir=_find_existing_ancestor(self.folder)).close()
            except OSError as error:
                raise InputError(f"cannot write to {self.folder}: {error.strerror}") from error
            self._check_free_space(size_bytes)

    def export(
        self, artifact: Artifact, write: Callable[[Path], None] | None = None, *, force: bool, size_bytes: int = 0
    ) -> bool:
        """Write the files of `artifact` into the directory.

        Args:
            artifact: The result to export.
            write: Writes the files into the directory that it is given. By default they are copied from `artifact`.
            force: Write even if up to date, and replace foreign files and another subject's result.
            size_bytes: The approximate size of the files, to refuse a disk that is too small before writing.

        Returns:
            False if the directory was already up to date.
        """
        directory = self.folder.resolve()
        with translate_write_errors(self.folder):
            self.check(force=force)
            if not force and self.is_up_to_date(
                artifact
            ):  # Before locking, which a read-only directory does not allow.
                return False
            self._check_free_space(size_bytes)
            if not directory.is_dir():
                with _create_parents(directory), lock_path(directory):
                    if not directory.is_dir():
                        self._create_directory(directory, artifact, write)
                        return True
            with lock_path(directory / EXPORT_MANIFEST_NAME):
                self.check(force=force)
                if not force and self.is_up_to_date(artifact):
                    return False
                self._check_subject(artifact, force)
                with _stage_files(directory, directory.name) as staging:
                    self._replace_files(staging, artifact, self._write_files(staging, artifact, write))
        return True

    def remove_files(self, store_url: str) -> None:
        """Remove exported files. One that has changed, or that the store lacks, is moved into `replaced-*/`."""
        with translate_write_errors(self.folder), lock_path(self.folder.resolve() / EXPORT_MANIFEST_NAME):
            manifest = ExportManifest.read(self.folder)
            self._clear_files(manifest, store_url, {})
            manifest.without_files(self.names).write(self.folder)

    def copy_files(self, artifact: Artifact, directory: Path) -> None:
        """Copy the named files of `artifact` into `directory`."""
        for name in self.names:
            artifact[name].copy_to(directory / name)

    def is_up_to_date(self, artifact: Artifact) -> bool:
        """Return whether the directory holds an unmodified export of `artifact`."""
        expected, manifest = (artifact.key, artifact.manifest.digest, set(self.names)), ExportManifest.read(self.folder)
        recorded = [(export.key, export.digest, set(export.files)) for export in manifest.exports]
        return expected in recorded and len(self._list_unmodified(manifest)) == len(self.names)

    def _create_directory(self, directory: Path, artifact: Artifact, write: Callable[[Path], None] | None) -> None:
        with _stage_files(directory.parent, directory.name) as staging:
            record = self._write_files(staging, artifact, write)
            try:
                ExportManifest(exports=[record], signatures=_sign_large_files(staging, record)).write(staging)
                move_into_place({staging: directory})
            except OSError:
                if not (directory.is_dir() and staging.is_dir()):
                    raise
                with lock_path(directory / EXPORT_MANIFEST_NAME):  # An export into a subdirectory has created it.
                    self._replace_files(staging, artifact, record)

    def _write_files(self, staging: Path, artifact: Artifact, write: Callable[[Path], None] | None) -> ExportRecord:
        if write:
            write(staging)
        else:
            self.copy_files(artifact, staging)
        paths, result = list_files(staging), artifact.manifest.result
        with ThreadPoolExecutor() as pool:
            files = dict(zip(paths, pool.map(FileRecord.from_path, paths.values()), strict=True))
        provenance = {"step": artifact.manifest.recipe.step}
        if isinstance(result.get("provenance"), dict):
            provenance = provenance | result["provenance"] | provenance
        return ExportRecord(key=artifact.key, digest=artifact.manifest.digest, files=files, provenance=provenance)

    def _replace_files(self, staging: Path, artifact: Artifact, record: ExportRecord) -> None:
        """Move the staged files in. Old files leave first, so that a crash never leaves a mixture of two results."""
        old_manifest = ExportManifest.read(self.folder)
        self._clear_files(old_manifest, artifact.store_url, record.files)
        manifest = old_manifest.with_export(record)
        manifest.write(self.folder)
        move_into_place({staging / name: self.folder / name for name in self.names})
        if signatures := _sign_large_files(self.folder, record):  # After the rename, which updates the change time.
            manifest.signatures |= signatures
            manifest.write(self.folder)

    def _clear_files(self, old_manifest: ExportManifest, store_url: str, new_files: Mapping[str, FileRecord]) -> None:
        """Delete the files that the store can restore, and move the others aside. Those equal to `new_files` stay."""
        old_files = old_manifest.files
        changed_names = set(self._list_unmodified(old_manifest))
        identical_names = {name for name in changed_names if old_files[name] == new_files.get(name)}
        changed_names -= identical_names
        for old in old_manifest.exports:
            if (names := changed_names & old.files.keys()) and _is_intact_in_store(old, store_url):
                if not self.is_summary:
                    log.warning("replacing another result in %s; the store has it as %s", self.folder, old.key[:12])
                for name in names:
                    (self.folder / name).unlink()
        if unique_names := [name for name in self._list_existing() if name not in identical_names]:
            backup_directory = Path(tempfile.mkdtemp(prefix="replaced-", dir=self.folder))
            log.warning("the store has no copy of %s, so it is kept in %s", _join_names(unique_names), backup_directory)
            for name in unique_names:
                (backup_directory / name).parent.mkdir(parents=True, exist_ok=True)
                (self.folder / name).rename(backup_directory / name)

    def _check_subject(self, artifact: Artifact, force: bool) -> None:
        """Refuse to replace another subject's result that happens to use the same file names."""
        subject, existing_names = get_subject(artifact.manifest.recipe.step), self._list_existing()
        for old in () if force else ExportManifest.read(self.folder).exports:
            old_subject = get_subject(old.provenance["step"])
            if old_subject != subject and old.key != artifact.key and not old.files.keys().isdisjoint(existing_names):
                raise InputError(
                    f"{self.folder} holds a result of {old_subject}; choose another directory, or pass --force"
                )

    def _check_free_space(self, size_bytes: int) -> None:
        free_bytes = shutil.disk_usage(_find_existing_ancestor(self.folder)).free
        if size_bytes > free_bytes:
            amounts = f"{size_bytes / 1e6:,.0f} MB needed, {free_bytes / 1e6:,.0f} MB free"
            raise InputError(f"cannot write to {self.folder}: no space left ({amounts})")

    def _list_existing(self) -> list[str]:
        return [name for name in self.names if _exists(self.folder / name)]

    def _list_unmodified(self, manifest: ExportManifest) -> list[str]:
        return [name for name in self.names if manifest.is_file_unmodified(self.folder, name)]


def _exists(path: Path) -> bool:
    """Unlike `os.path.lexists`, this does not report an I/O error as absence."""
    with translate_read_errors(path), suppress(FileNotFoundError, NotADirectoryError):
        path.lstat()
        return True
    return False


def list_parts(artifacts: Iterable[Artifact]) -> dict[str, list[list[str]]]:
    """Return a result entry that names the other artifacts from which an export of that result is assembled."""
    return {_PARTS_KEY: [[part.manifest.recipe.step, part.key, part.manifest.digest] for part in artifacts]}


def open_parts(artifact: Artifact) -> list[Artifact]:
    """Return the artifacts that `list_parts` named in the result of `artifact`.

    Raises:
        InputError: If one is no longer in the store.
    """
    store, parts = Store(artifact.store_url), []
    for step, key, digest in artifact.manifest.result.get(_PARTS_KEY, []):
        part = None
        with suppress(ValueError):
            part = store.open(step, key)
        if part is None or part.manifest.digest != digest:
            raise InputError(f"{artifact} needs {step} {key}, which the store no longer has; run its command again")
        parts.append(part)
    return parts


def _is_intact_in_store(export: ExportRecord, store_url: str) -> bool:
    """Return whether the store holds the artifact that `export` came from and its parts, with correct checksums."""
    store, required = Store(store_url), [[export.provenance["step"], export.key, export.digest]]
    try:
        for step, key, digest in required:
            artifact = store.open(step, key)
            if not artifact or artifact.manifest.digest != digest or store.find_corruption(artifact):
                return False
            required += artifact.manifest.result.get(_PARTS_KEY, [])
    except (ValueError, InputError):
        return False
    return True


def _sign_large_files(directory: Path, record: ExportRecord) -> dict[str, str]:
    large_names = [name for name, file in record.files.items() if file.size_bytes >= _LARGE_FILE_BYTES]
    return {name: _compute_signature(directory / name) for name in large_names}


def _join_names(names: Iterable[str], max_count: int = 10) -> str:
    names = list(names)
    return ", ".join(names[:max_count]) + (f" and {len(names) - max_count} more" if len(names) > max_count else "")


@contextmanager
def _stage_files(parent: Path, destination_name: str) -> Iterator[Path]:
    """Yield a staging directory in `parent`, after deleting those of killed exports. The caller holds the lock."""
    prefix = f".{destination_name}.export"
    for path in parent.iterdir():
        if re.fullmatch(re.escape(prefix) + TEMPORARY_NAME_PATTERN, path.name):
            shutil.rmtree(path, ignore_errors=True)
    with create_staging_directory(parent, prefix=prefix) as staging:
        yield staging


@contextmanager
def _create_parents(path: Path) -> Iterator[None]:
    """Create the missing parents of `path`. If the block fails, delete those that are still empty."""
    missing_parents = list(takewhile(lambda parent: not parent.exists(), path.parents))
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield
    except BaseException:
        with suppress(OSError):
            for parent in missing_parents:
                parent.rmdir()
        raise


def _find_existing_ancestor(path: Path) -> Path:
    return next(ancestor for ancestor in (path, *path.parents) if os.path.lexists(ancestor))
