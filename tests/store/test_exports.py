import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from simyard.errors import InputError
from simyard.store import Recipe, Store, exports
from simyard.store.exports import EXPORT_MANIFEST_NAME, Destination
from simyard.store.manifest import FileRecord


@pytest.fixture
def create_artifact(tmp_path):
    def make(text, step="text"):
        def compute(work):
            for name in "ab":
                (work.folder / name).write_text(text)

        return Store(tmp_path / "store").cached(Recipe.of(step, {"text": text}, source=""), compute)[0]

    return make


@pytest.fixture
def destination(tmp_path):
    return Destination(tmp_path / "out" / "set", ["a", "b"])


def read_files_by_name(destination):
    return {
        path.name: path.read_text()
        for path in destination.folder.iterdir()
        if path.is_file() and path.name != EXPORT_MANIFEST_NAME
    }


def test_up_to_date_directory_is_not_rewritten(create_artifact, destination):
    assert destination.export(create_artifact("1"), force=False)
    assert not destination.export(create_artifact("1"), force=False)
    assert read_files_by_name(destination) == {"a": "1", "b": "1"}
    assert list(destination.folder.parent.iterdir()) == [destination.folder]


def test_new_result_replaces_exported_files_and_preserves_others(create_artifact, destination, caplog):
    destination.export(create_artifact("1"), force=False)
    (destination.folder / "notes").write_text("mine")
    assert destination.export(create_artifact("2"), force=False)
    assert read_files_by_name(destination) == {"a": "2", "b": "2", "notes": "mine"}
    assert create_artifact("1").key[:12] in caplog.text
    assert not any(path.is_dir() for path in destination.folder.iterdir())


def test_another_pipelines_result_is_replaced_only_by_force(create_artifact, destination):
    destination.export(create_artifact("1", "driving.report"), force=False)
    with pytest.raises(InputError, match="holds a result of driving"):
        destination.export(create_artifact("2", "transit.report"), force=False)
    assert read_files_by_name(destination) == {"a": "1", "b": "1"}
    destination.export(create_artifact("2", "transit.report"), force=True)
    assert read_files_by_name(destination) == {"a": "2", "b": "2"}


def test_foreign_file_is_refused_and_with_force_moved_aside(create_artifact, destination):
    destination.folder.mkdir(parents=True)
    (destination.folder / "a").write_text("foreign")
    with pytest.raises(InputError, match="holds a, which simyard did not write"):
        destination.export(create_artifact("1"), force=False)
    assert read_files_by_name(destination) == {"a": "foreign"}
    destination.export(create_artifact("1"), force=True)
    assert read_files_by_name(destination) == {"a": "1", "b": "1"}
    assert [path.read_text() for path in destination.folder.glob("replaced-*/a")] == ["foreign"]


def test_edited_or_deleted_file_is_restored_and_the_edit_kept(create_artifact, destination):
    destination.export(create_artifact("1"), force=False)
    (destination.folder / "a").write_text("9")
    (destination.folder / "b").unlink()
    assert destination.export(create_artifact("1"), force=False)
    assert read_files_by_name(destination) == {"a": "1", "b": "1"}
    assert [path.read_text() for path in destination.folder.glob("replaced-*/*")] == ["9"]


def write_until_disk_full(staging):
    (staging / "a").write_text("half")
    Path("/dev/full").write_text("x")


def test_failed_write_creates_no_directory(create_artifact, destination, tmp_path):
    with pytest.raises(InputError, match="No space left"):
        destination.export(create_artifact("1"), write_until_disk_full, force=False)
    assert not (tmp_path / "out").exists()


def test_failed_write_preserves_the_old_export(create_artifact, destination):
    destination.export(create_artifact("1"), force=False)
    with pytest.raises(InputError):
        destination.export(create_artifact("2"), write_until_disk_full, force=False)
    assert not destination.export(create_artifact("1"), force=False)


def test_too_large_an_export_is_refused_before_writing(create_artifact, destination):
    with pytest.raises(InputError, match="MB needed"):
        destination.export(create_artifact("1"), lambda staging: pytest.fail("wrote"), force=False, size_bytes=10**18)


def test_unwritable_destination_is_refused_by_the_check(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"cannot write to .*file/set"):
        Destination(tmp_path / "file" / "set", ["a"]).check(force=False)


def test_concurrent_exports_write_once(create_artifact, destination):
    artifact = create_artifact("1")
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(lambda _: destination.export(artifact, force=False), range(4))) == 1


def test_large_file_is_rehashed_only_after_modification(create_artifact, destination, monkeypatch):
    monkeypatch.setattr(exports, "_LARGE_FILE_BYTES", 1)
    read = []
    matches = FileRecord.matches
    monkeypatch.setattr(FileRecord, "matches", lambda record, path: read.append(path.name) or matches(record, path))
    for text in "12":  # Into a new directory, and into one that exists.
        assert destination.export(create_artifact(text), force=False)
        assert not destination.export(create_artifact(text), force=False)
    assert read == []

    before = (destination.folder / "a").stat()
    time.sleep(0.02)  # Longer than a tick of the file system's clock.
    (destination.folder / "a").write_text("3")
    os.utime(destination.folder / "a", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert destination.export(create_artifact("2"), force=False)
    assert read_files_by_name(destination) == {"a": "2", "b": "2"}
    assert set(read) == {"a"}
