"""The batch that `garment generate` writes: its properties, its report, and its upload to S3."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from simyard.errors import InputError
from simyard.garment.config import RenderProps, SimProps
from simyard.garment.propsfiles import build_sim_props_document
from simyard.garment.rewards.ground_truth.partitions import DEFAULT_BODY, MESH_SUFFIXES, RANDOM_BODY
from simyard.runtime.io.documents import format_yaml
from simyard.runtime.progress import raise_if_cancelled
from simyard.runtime.reports import Note, Report, Table
from simyard.store import Artifact
from simyard.store.backend import MAX_CONCURRENT_REQUESTS, Backend

_MAX_REPORTED_FAILURES = 100


def write_batch_summary(directory: Path, shards: Sequence[Artifact], props: SimProps) -> dict[str, Any]:
    """Write each body directory's properties file and the report, and return the counts."""
    stats: dict[str, dict[str, Any]] = defaultdict(lambda: defaultdict(dict))
    failures, sample_count = [], 0
    for path, record in sorted(entry for shard in shards for entry in shard.result["samples"].items()):
        (body_directory, sample_id), sample_count = path.split("/"), sample_count + 1
        for key in record["fails"]:
            stats[body_directory]["fails"].setdefault(key, []).append(sample_id)
        for name, value in record.get("statistics", {}).items():
            stats[body_directory][name][sample_id] = value
        if fails := record["fails"]:
            failures.append({"sample": path, "key": next(iter(fails)), "reason": "; ".join(fails.values())})
    for name, section in stats.items():
        document = build_sim_props_document(props, RenderProps(sides=()), {"fails": {}, **section})
        (directory / name).mkdir()
        (directory / name / f"dataset_properties_{name}.yaml").write_text(format_yaml(document))
    counts = {"samples": sample_count - len(failures), "patterns": sample_count, "failed": len(failures)}
    summary = f"{counts['samples']:,} of {sample_count:,} patterns gave a sample, and {len(failures):,} failed."
    report = Report(title="Generated garments", blocks=[Note(text=summary)])
    caption = "Failures"
    if len(failures) > _MAX_REPORTED_FAILURES:
        caption += f" (the first {_MAX_REPORTED_FAILURES} of {len(failures):,}; all are in the properties files)"
    if failures:
        report.add(Table.of(caption, failures[:_MAX_REPORTED_FAILURES]))
    report.add_settings(props.material.model_dump(), "Material")
    report.save(directory)
    return counts | {"fails": dict(Counter(failure["key"] for failure in failures))}


def check_other_samples(batch_url: str, sample_paths: Iterable[str]) -> None:
    """Raise InputError if the batch holds other samples, which this run's properties file would describe wrongly."""
    backend = Backend(batch_url)
    existing = {
        f"{parent}/{name}" for parent in (DEFAULT_BODY, RANDOM_BODY) for name in backend.list_directories(parent)
    }
    if other_paths := existing.difference(sample_paths):
        raise InputError(
            f"{batch_url} holds {len(other_paths):,} samples that --specs does not, such as {min(other_paths)}; "
            "remove them, or choose another --batch"
        )


def check_stale_meshes(batch_url: str, shards: Sequence[Artifact]) -> None:
    """Raise InputError if a pattern that is now rejected has an earlier run's mesh, which nothing would replace."""
    backend = Backend(batch_url)
    for path, record in (entry for shard in shards for entry in shard.result["samples"].items()):
        if "statistics" not in record and any(name.endswith(MESH_SUFFIXES) for name in backend.list_files(path)):
            raise InputError(
                f"the pattern of {path} is rejected ({'; '.join(record['fails'].values())}), but {batch_url}/{path} "
                "holds an earlier drape; repair the pattern, or remove that directory"
            )


def upload_files(artifact: Artifact, names: Sequence[str], batch_url: str, *, force: bool) -> None:
    """Copy the files to S3, skipping those that are there. An object with other content needs `force`."""
    backend = Backend(batch_url)

    def upload_file(name: str) -> None:
        content = artifact[name].read()
        if not backend.write(name, content, overwrite=force) and backend.read(name) != content:
            raise InputError(f"{batch_url}/{name} exists with other content; choose another --batch, or pass --force")

    with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as executor:
        for _ in executor.map(upload_file, names):
            raise_if_cancelled()
