"""Leases, which stop `store gc` from deleting the artifacts of a subject that a running flow uses."""

import re
import threading
import time
import uuid
from contextlib import suppress
from typing import Self

from simyard.errors import SimyardError
from simyard.store.backend import Backend
from simyard.store.keys import get_subject

LEASES_DIRECTORY = "leases"
_LEASE_NAME_PATTERN = re.compile(r"[\w-]+\.[0-9a-f]{32}")
_RENEWAL_INTERVAL_S = 20.0
EXPIRY_S = 120.0
"""A killed run's lease is ignored after this long."""


class Lease:
    """A context manager that holds one small file for each subject in use, renews it, and deletes it on exit."""

    def __init__(self, store_url: str) -> None:
        self._backend, self._id = Backend(store_url), uuid.uuid4().hex
        self._names: list[str] = []
        self._released, self._lock = threading.Event(), threading.Lock()
        self._renewal_thread = threading.Thread(target=self._renew, daemon=True)

    def __enter__(self) -> Self:
        self._renewal_thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        for name in self._names:
            with suppress(SimyardError):
                self._backend.limit_retries().remove(name)

    def acquire(self, step: str) -> None:
        """Lease the subject of `step`. Call this before looking the step up."""
        with self._lock:
            if (name := f"{LEASES_DIRECTORY}/{get_subject(step)}.{self._id}") not in self._names:
                self._names.append(name)
                self._write(name)

    def _renew(self) -> None:
        while not self._released.wait(_RENEWAL_INTERVAL_S):
            for name in list(self._names):
                self._write(name)

    def _write(self, name: str) -> None:
        with suppress(SimyardError):  # A read-only store still serves cache hits.
            self._backend.write(name, b"in use", overwrite=True)


def list_leased_subjects(backend: Backend) -> set[str]:
    return {get_subject(name) for name, age_s in _get_lease_ages_s(backend).items() if age_s < EXPIRY_S}


def remove_expired_leases(backend: Backend) -> None:
    for name, age_s in _get_lease_ages_s(backend).items():
        if age_s >= EXPIRY_S:
            backend.remove(f"{LEASES_DIRECTORY}/{name}")


def _get_lease_ages_s(backend: Backend) -> dict[str, float]:
    leases = {
        name: entry
        for name, entry in backend.list_files(LEASES_DIRECTORY).items()
        if _LEASE_NAME_PATTERN.fullmatch(name)
    }
    return {name: time.time() - entry.modified_s for name, entry in leases.items()}
