import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from simyard.runtime.io.atomic import open_atomic, write_atomic
from simyard.runtime.locks import lock_path


def test_failed_write_preserves_the_old_content(tmp_path):
    path = tmp_path / "file"
    write_atomic(path, b"old")
    with pytest.raises(ZeroDivisionError), open_atomic(path) as file:
        file.write(b"new" * (1 // 0))
    with pytest.raises(FileExistsError):
        write_atomic(path, b"new", exclusive=True)
    assert {entry.name: entry.read_bytes() for entry in tmp_path.iterdir()} == {"file": b"old"}


def test_replacement_follows_symlinks_and_preserves_permissions():
    Path("file").touch(mode=0o600)
    Path("link").symlink_to("file")
    write_atomic(Path("link"), b"new")
    assert Path("link").is_symlink()
    assert (Path("file").read_bytes(), Path("file").stat().st_mode & 0o777) == (b"new", 0o600)


def test_file_is_synced_before_the_rename_and_the_directory_after(tmp_path, monkeypatch):
    path, calls = tmp_path / "file", []
    monkeypatch.setattr(os, "fsync", lambda fd: calls.append((Path(f"/proc/self/fd/{fd}").is_dir(), path.exists())))
    write_atomic(path, b"new")
    assert calls == [(False, False), (True, True)]


def test_lock_excludes_writers_that_use_different_symlinks(tmp_path):
    Path("counter").write_text("0")
    for index in range(4):
        Path(f"link{index}").symlink_to("counter")

    def increment_counter(index):
        with lock_path(path := Path(f"link{index % 4}")):
            value = int(path.read_text())
            time.sleep(0.005)
            write_atomic(path, str(value + 1).encode())

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment_counter, range(12)))
    assert Path("counter").read_text() == "12"
    assert not list(tmp_path.glob(".*"))
