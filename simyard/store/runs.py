"""The record of each finished flow run: its settings, its result, and the artifacts that it used."""

import json
import logging
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from itertools import batched
from typing import Any

from pydantic import BaseModel

from simyard.errors import InputError
from simyard.store.backend import MAX_CONCURRENT_REQUESTS, Backend
from simyard.store.provenance import Provenance

log = logging.getLogger(__name__)

RUNS_DIRECTORY = "runs"
_RUN_NAME_PATTERN = re.compile(r"[0-9a-f-]{36}\.json")


class RunRecord(BaseModel):
    """The content of `runs/<id>.json`."""

    id: str
    flow: str
    status: str
    """`completed`, `failed` or `interrupted`."""
    started_at: datetime
    duration_s: float
    settings: dict[str, Any]
    result: dict[str, Any]
    error: str | None = None
    artifact: str | None = None
    """The `<step>/<key>` of its main artifact, which holds the report."""
    provenance: Provenance
    used_keys: list[str]
    """The keys that it computed or found."""


def _convert_value(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return dict(value)
    if isinstance(value, datetime):
        return value.isoformat()
    return value.tolist() if hasattr(value, "tolist") else str(value)


def write_run(backend: Backend, record: RunRecord) -> None:
    """Store `record`, in one request."""
    content = json.dumps(record, default=_convert_value, skipkeys=True).encode()
    backend.write(f"{RUNS_DIRECTORY}/{record.id}.json", content, overwrite=True)


def iterate_runs(backend: Backend, id_prefix: str = "") -> Iterator[RunRecord]:
    """Yield the runs whose ids begin with `id_prefix`, the last written first. A corrupt record logs a warning."""

    def read_run(name: str) -> RunRecord | None:
        try:
            return RunRecord.model_validate(json.loads(backend.read(f"{RUNS_DIRECTORY}/{name}")))
        except FileNotFoundError:
            return None
        except ValueError:
            log.warning("skipping %s/%s, which is corrupt", RUNS_DIRECTORY, name)
            return None

    files = backend.list_files(RUNS_DIRECTORY)
    names = [name for name in files if name.startswith(id_prefix) and _RUN_NAME_PATTERN.fullmatch(name)]
    names.sort(key=lambda name: -files[name].modified_s)
    with ThreadPoolExecutor(1 if backend.is_local else MAX_CONCURRENT_REQUESTS) as pool:
        for batch in batched(names, MAX_CONCURRENT_REQUESTS):
            yield from filter(None, pool.map(read_run, batch))


def find_run(backend: Backend, id_prefix: str) -> RunRecord:
    """Return the one run whose id begins with `id_prefix`."""
    runs = list(iterate_runs(backend, id_prefix))
    if len(runs) != 1:
        subject = f"{len(runs)} runs have" if runs else "no run has"
        raise InputError(f"{subject} an id that begins with {id_prefix!r} in {backend.url}; see `simyard runs ls`")
    return runs[0]


def read_last_uses(backend: Backend) -> dict[str, float]:
    """Return, for each key that a recorded run used, the POSIX time at which the last such run ended."""
    last_use_s: dict[str, float] = {}
    for run in iterate_runs(backend):
        ended_s = run.started_at.timestamp() + run.duration_s
        last_use_s.update((key, ended_s) for key in run.used_keys if last_use_s.get(key, 0) < ended_s)
    return last_use_s
