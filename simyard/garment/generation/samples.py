"""Draping a shard's patterns, and writing each sample's files."""

from pathlib import Path
from typing import Any, NamedTuple

from simyard.errors import SimyardError
from simyard.garment.drape import Job, drape
from simyard.garment.drape.simulators import Simulator
from simyard.garment.generation.shards import Shard
from simyard.garment.many import map_drapes
from simyard.garment.outputs import encode_sample_files, get_statistics
from simyard.garment.pattern import parse_pattern
from simyard.garment.patternfiles import SPEC_SUFFIX, PatternError
from simyard.garment.rewards.ground_truth.partitions import MEASUREMENTS_SUFFIX
from simyard.garment.rewards.scoring.requests import DrapeSetup, EvaluationRequest, load_body
from simyard.garment.workers import get_default_worker_count
from simyard.runtime.io.documents import format_yaml, load_yaml
from simyard.runtime.progress import Progress


class _Sample(NamedTuple):
    directory: Path
    request: EvaluationRequest
    measurement_text: str


def write_shard(directory: Path, shard: Shard, device: str, workers: int | None) -> dict[str, dict[str, Any]]:
    """Write each sample below `directory`, and return its `fails` and statistics by its path."""
    samples = map(_Sample, map(directory.joinpath, shard.sample_paths), shard.batch.requests, shard.measurement_texts)
    worker_count = min(workers or get_default_worker_count(device != "cpu"), len(shard.sample_paths))
    records, progress = {}, Progress(f"draping shard {shard.batch.label}", len(shard.sample_paths))
    for path, record in zip(shard.sample_paths, map_drapes(_write_sample, samples, device, worker_count), strict=True):
        if isinstance(record, SimyardError):  # A crash says nothing about the pattern, so it must not be cached.
            raise SimyardError(f"{path} could not be draped: {record}")
        records[path] = record
        progress.advance()
    return records


def _write_sample(sample: _Sample, simulator: Simulator) -> dict[str, Any]:
    text, setup = sample.request.text.read(), sample.request.setup
    files = {SPEC_SUFFIX: text, MEASUREMENTS_SUFFIX: _encode_measurements(sample.measurement_text, setup)}
    body = load_body(setup.mesh, setup.labels, setup.measurements)
    try:
        result = drape(Job(parse_pattern(text), body, setup.props, setup.quality), simulator)
    except PatternError as error:
        record: dict[str, Any] = {"fails": {error.fail_key: str(error)}}
    else:
        files |= {f"_{suffix}": content for suffix, content in encode_sample_files(result).items()}
        record = {"fails": result.verdict.fails, "statistics": get_statistics(result)}
    sample.directory.mkdir(parents=True, exist_ok=True)
    for suffix, content in files.items():
        (sample.directory / (sample.directory.name + suffix)).write_bytes(content)
    return record


def _encode_measurements(text: str, setup: DrapeSetup) -> bytes:
    """Return the user's measurements, with the name and the five values that the drape used."""
    document: Any = load_yaml(text.encode(), "") if text else {"body": {}}
    document["body"] |= setup.measurements.model_dump() | {"body_sample": setup.mesh.path.stem}
    return format_yaml(document).encode()
