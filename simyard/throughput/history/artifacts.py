"""The history in a store. Each batch of runs is its own artifact, which isolates crashes and concurrent writers."""

import logging
from collections.abc import Sequence

from simyard.store import Artifact, Recipe, Store
from simyard.store.maintenance import list_entries
from simyard.throughput.records import Run

log = logging.getLogger(__name__)

RECORD_STEP = "throughput.record"


def serialize_runs(runs: Sequence[Run]) -> dict[str, object]:
    """Return `runs` as the result of a `RECORD_STEP` artifact."""
    return {"runs": [run.model_dump(mode="json") for run in runs]}


def parse_runs(artifact: Artifact) -> list[Run]:
    return [Run.model_validate(run) for run in artifact.result["runs"]]


def read_history(store: Store) -> list[Run]:
    """Return every run, oldest first. If a run was imported twice, the later import is used."""
    entries = list_entries(store, step=RECORD_STEP)
    for entry in entries:
        if entry.has_corrupt_manifest:
            log.warning("the history's record %s is corrupt, so its runs are skipped", entry.key)
    records = sorted(
        (entry.artifact for entry in entries if entry.artifact), key=lambda artifact: artifact.manifest.created_at
    )
    runs = {run.id: run for record in records for run in parse_runs(record)}
    return sorted(runs.values(), key=lambda run: run.created_at)


def import_runs(store: Store, runs: Sequence[Run], machine: str) -> list[Run]:
    """Add `runs` to the history, with `machine` for the results that have none, and return the new ones."""
    stored_runs = {run.id: run for run in read_history(store)}
    new_runs = []
    for run in runs:
        if run.id in stored_runs and all(result.machine for result in run.results):
            continue
        if (named_run := run.fill_machines({result.task: machine for result in run.results})) != stored_runs.get(
            run.id
        ):
            new_runs.append(named_run)
    if new_runs:
        recipe = Recipe.of(RECORD_STEP, {"runs": [run.id for run in new_runs], "machine": machine}, source="import")
        store.create(recipe, lambda _: serialize_runs(new_runs), replace=True, keep=True)
    return new_runs
