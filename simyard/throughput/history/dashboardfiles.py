"""Reading and writing of throughput_data.json, the format of mjlab's benchmark script and dashboard."""

import json
import logging
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from simyard.errors import InputError, translate_read_errors, translate_write_errors
from simyard.runtime.io.atomic import create_writable_directory, write_atomic
from simyard.runtime.io.documents import format_validation_error
from simyard.runtime.io.limits import check_file_size
from simyard.runtime.locks import lock_path
from simyard.store.digests import hash_json
from simyard.throughput.records import (
    UNKNOWN_COMMIT,
    Measurement,
    PositiveRate,
    Rate,
    Run,
    SeriesKey,
    compute_overhead_pct,
)
from simyard.throughput.workloads.families import guess_family

log = logging.getLogger(__name__)

FILE_NAME = "throughput_data.json"


class _DashboardResult(BaseModel):
    task: str
    env_sps: PositiveRate
    num_envs: int | None = None
    num_steps: int | None = None
    decimation: int = 1
    physics_sps: PositiveRate | None = None
    simyard: Measurement | None = None

    def to_measurement(self, commit: str) -> Measurement:
        if self.simyard:  # Detection uses the value that the dashboard shows.
            rate = self.simyard.rate if self.simyard.rate.median == self.env_sps else Rate(median=self.env_sps)
            return self.simyard.model_copy(update={"rate": rate})
        return Measurement(
            **self.model_dump(include={"task", "num_envs", "num_steps", "decimation"}),
            rate=Rate(median=self.env_sps),
            uncontrolled_physics=Rate(median=self.physics_sps) if self.physics_sps else None,
            actions=guess_family(self.task).actions,
            commit=commit,
        )


class _DashboardEntry(BaseModel, coerce_numbers_to_str=True):
    created_at: datetime
    commit: str = UNKNOWN_COMMIT
    results: list[_DashboardResult]
    run_id: str | None = None

    def to_run(self) -> Run:
        created_at = self.created_at if self.created_at.tzinfo else self.created_at.replace(tzinfo=UTC)
        run_id = self.run_id or hash_json(self.model_dump(mode="json"))[:32]
        return Run(
            id=run_id, created_at=created_at, results=[result.to_measurement(self.commit) for result in self.results]
        )


def read_runs(path: Path) -> list[Run]:
    """Return the runs of a file, or of a directory's throughput_data.json, in file order."""
    return list(_read_file(path / FILE_NAME if path.is_dir() else path)[1])


def read_history(path: Path) -> list[Run]:
    """Like `read_runs`, but a result without a machine takes that of the latest series with the same name."""
    entries, runs = _read_file(path / FILE_NAME if path.is_dir() else path)
    machines = {name: series_key.machine for name, series_key in _map_names_to_series(entries, runs).items()}
    return [run.fill_machines(machines) for run in runs]


def _read_file(path: Path) -> tuple[list[Any], list[Run]]:
    with translate_read_errors(path):
        check_file_size(path)
        content = path.read_bytes()
    return _parse_content(content, path.resolve())


@lru_cache(1)  # A run validates the file before it measures, and reads it again under the lock to append.
def _parse_content(content: bytes, path: Path) -> tuple[list[Any], list[Run]]:
    """Return the raw entries and their runs. Callers must not modify them."""
    try:
        entries = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not JSON: {error}") from None
    if not isinstance(entries, list):
        raise InputError(f"{path}: expected a JSON array with one object for each run")
    runs = []
    for index, entry in enumerate(entries):
        try:
            runs.append(_DashboardEntry.model_validate(entry).to_run())
        except ValidationError as error:
            raise InputError(f"{path}: run {index}: {format_validation_error(error, 'the entry')}") from None
    return entries, runs


def validate_output_directory(directory: Path) -> None:
    """Raise InputError if the directory is not writable, or if its file exists and is invalid."""
    if (directory / FILE_NAME).exists():
        _read_file(directory / FILE_NAME)
    with translate_write_errors(directory):
        create_writable_directory(directory)


def append_run(directory: Path, run: Run, history: Sequence[Run] = ()) -> Path:
    """Atomically add `run` to the directory's file. `history` supplies the machines of imported runs."""
    with translate_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
    path = (directory / FILE_NAME).resolve()
    with translate_write_errors(path), lock_path(path):
        entries, runs = _read_file(path) if path.exists() else ([], [])
        machines = {
            (stored_run.id, result.task): result.machine for stored_run in history for result in stored_run.results
        }
        named_runs = [
            existing_run.fill_machines(
                {result.task: machines.get((existing_run.id, result.task)) for result in existing_run.results}
            )
            for existing_run in runs
        ]
        names = _assign_series_names(entries, named_runs, run)
        insertion_index = max(
            (index + 1 for index, existing_run in enumerate(runs) if existing_run.created_at <= run.created_at),
            default=0,
        )
        entries = [*entries[:insertion_index], _build_entry(run, names), *entries[insertion_index:]]
        write_atomic(path, json.dumps(entries, indent=2).encode())
    return directory / FILE_NAME


def _map_names_to_series(entries: list[Any], runs: list[Run]) -> dict[str, SeriesKey]:
    """Return the series that each name in the file was last used for."""
    return {
        raw_result["task"]: result.series_key
        for entry, run in zip(entries, runs, strict=True)
        for raw_result, result in zip(entry["results"], run.results, strict=True)
    }


def _assign_series_names(entries: list[Any], runs: list[Run], new_run: Run) -> dict[SeriesKey, str]:
    """Return a unique name for each series, because the dashboard identifies a series by `task` alone."""
    series_by_name = _map_names_to_series(entries, runs)
    names = {series_key: name for name, series_key in reversed(series_by_name.items())}
    for series_key in (result.series_key for result in new_run.results):
        if series_key not in names:
            existing_series = series_by_name.get(series_key.task)
            needs_suffix = existing_series or series_key.branch
            names[series_key] = f"{series_key.task} [{series_key.conditions}]" if needs_suffix else series_key.task
            if existing_series and existing_series.machine is None:
                advice = "to continue it, first run `simyard throughput import FILE --machine this`"
                log.warning(
                    "the file's series of %s names no machine, so this run starts another; %s",
                    existing_series.task,
                    advice,
                )
    return names


def _build_entry(run: Run, names: dict[SeriesKey, str]) -> dict[str, Any]:
    with_commit = [result for result in run.results if result.commit != UNKNOWN_COMMIT]
    commit_source = next(iter([result for result in run.results if result.uncontrolled_physics] + with_commit), None)
    return {
        "created_at": run.created_at.isoformat(),
        "commit": commit_source.commit if commit_source else UNKNOWN_COMMIT,
        "dirty": bool(commit_source and commit_source.dirty),
        "run_id": run.id,
        "results": [_build_result(result, names[result.series_key]) for result in run.results],
    }


def _build_result(result: Measurement, name: str) -> dict[str, Any]:
    # The dashboard requires a physics rate, so a workload without one reports zero overhead.
    physics = result.uncontrolled_physics or result.physics or result.rate
    return {
        "task": name,
        "num_envs": result.num_envs,
        "num_steps": result.num_steps,
        "decimation": result.decimation,
        "physics_sps": physics.median,
        "env_sps": result.rate.median,
        "overhead_pct": compute_overhead_pct(result.rate, physics),
        "same_states_physics_sps": result.physics and result.physics.median,
        "simyard": result.model_dump(mode="json"),
    }
