"""The server's work directory: accepted batches, their results, and a ledger of what it has added to the store."""

import re
import socket
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from simyard.store import Artifact, Store
from simyard.store.backend import Backend
from simyard.store.digests import hash_json

_JOB_ID = re.compile("[0-9a-f]{32}")
_ARTIFACT_OVERHEAD_BYTES = 12_288
"""A manifest and two directories."""
_SELECT_EXCESS = """SELECT row, step, key FROM (
    SELECT rowid AS row, step, key, sum(size_bytes) OVER (ORDER BY rowid DESC) AS total FROM stored
) WHERE total > ?"""


class BatchJob(NamedTuple):
    id: str
    file_name: str
    accepted_s: float
    """Unix time."""


class JobStore:
    """Persists batch requests and responses in a directory that several servers may share.

    At start-up, a server resumes the unfinished batches that match its host and port, or its settings. The former
    cannot belong to a live server. The latter can, but then both servers give the same results.
    """

    def __init__(self, directory: Path, port: int, settings: object, ttl_s: float) -> None:
        self._directory, self._backend, self._ttl_s = directory, Backend(directory), ttl_s
        self._owner_tags = [hash_json(owner)[:12] for owner in ([socket.gethostname(), port], settings)]
        self._backend.check(write=True)

    def save_request(self, job_id: str, body: bytes) -> BatchJob:
        name = f"accepted/{'.'.join([job_id, *self._owner_tags])}.json"
        self._backend.write(name, body, overwrite=True)
        return BatchJob(job_id, name, time.time())

    def load_unfinished(self) -> Iterator[tuple[BatchJob, bytes]]:
        """Yield each unfinished job with its request body, oldest first."""
        for name, file in sorted(self._backend.list_files("accepted").items(), key=lambda entry: entry[1].modified_s):
            job_id, *tags = name.split(".")
            if _JOB_ID.fullmatch(job_id) and set(tags) & set(self._owner_tags):
                with suppress(FileNotFoundError):
                    yield BatchJob(job_id, f"accepted/{name}", file.modified_s), self._backend.read(f"accepted/{name}")

    def save_response(self, job: BatchJob, response: bytes) -> None:
        self._backend.write(f"results/{job.id}.json", response, overwrite=False)
        (self._directory / job.file_name).unlink(missing_ok=True)

    def load_response(self, job_id: str) -> bytes | None:
        path = self._directory / "results" / f"{job_id}.json"
        with suppress(FileNotFoundError):
            if _JOB_ID.fullmatch(job_id) and time.time() < path.stat().st_mtime + self._ttl_s:
                return path.read_bytes()
        return None

    def remove_expired(self) -> None:
        for path in self._directory.glob("results/*.json"):
            with suppress(FileNotFoundError):
                if _JOB_ID.fullmatch(path.stem) and time.time() > path.stat().st_mtime + self._ttl_s:
                    path.unlink()

    def evict_artifacts(self, store: Store, new_artifacts: Iterable[Artifact], max_bytes: float) -> None:
        """Add `new_artifacts` to the ledger, and delete its oldest artifacts until the rest fit in `max_bytes`."""
        rows = [(new.manifest.recipe.step, new.key, new.manifest.size_bytes) for new in new_artifacts]
        with closing(sqlite3.connect(self._directory / f"stored-{hash_json(store.url)[:12]}.sqlite")) as ledger:
            with ledger:
                ledger.execute("CREATE TABLE IF NOT EXISTS stored (step, key, size_bytes)")
                ledger.executemany(f"INSERT INTO stored VALUES (?, ?, ? + {_ARTIFACT_OVERHEAD_BYTES})", rows)
            excess = ledger.execute(_SELECT_EXCESS, [max_bytes]).fetchall()
            for _, step, key in excess:
                with suppress(ValueError):
                    if artifact := store.open(step, key):
                        store.delete_artifact(artifact)
            with ledger:
                ledger.executemany("DELETE FROM stored WHERE rowid = ?", [(row,) for row, _, _ in excess])
