"""The tasks of the garment flows."""

import json
from pathlib import Path
from typing import Annotated, Any

from simyard.config import UNKEYED
from simyard.errors import InputError
from simyard.garment.config import Quality, ScoreConfig, SimProps
from simyard.garment.generation.outputs import upload_files, write_batch_summary
from simyard.garment.generation.shards import Shard
from simyard.garment.rewards.evaluation.summary import summarize_run
from simyard.garment.rewards.ground_truth.index import GroundTruthIndex
from simyard.garment.rewards.ground_truth.indexing import INDEX_FILE, get_partition_index
from simyard.garment.rewards.ground_truth.partitions import DatasetPartition
from simyard.garment.rewards.outputs import EVALUATIONS_FILE, PROBLEMS_FILE, MeshBatch, Scores
from simyard.garment.rewards.samples import write_example_dataset
from simyard.garment.rewards.scoring.requests import RequestBatch
from simyard.garment.rewards.scoring.scorer import Scorer
from simyard.store import Artifact, Store, Workspace
from simyard.tasks import Destination, step


@step()
def generate_example_dataset(work: Workspace, quality: Quality) -> None:
    """Drape the bundled patterns into a GarmentCodeData tree, and write their body and example predictions."""
    write_example_dataset(work.folder, quality)


@step(label="index {partition.name}")
def index_partition(
    work: Workspace, partition: DatasetPartition, store_url: Annotated[str, UNKEYED], force: Annotated[bool, UNKEYED]
) -> None:
    """Record each sample's mesh, body and material, where the reward server also finds them."""
    get_partition_index(Store(store_url), partition, force=force).copy_to(work.folder / INDEX_FILE)


@step()
def report_index(work: Workspace, partitions: list[Artifact]) -> dict[str, int]:
    """Count the samples, and list those that are duplicated or unreadable."""
    from simyard.garment.rewards.reports import build_index_report

    index = GroundTruthIndex(partition[INDEX_FILE] for partition in partitions)
    summary = index.summarize()
    (work.folder / PROBLEMS_FILE).write_text(json.dumps(index.problems))
    build_index_report(index, summary).save(work.folder)
    return summary


@step(cache=False, gpu=True, spread=True, label="evaluate batch {batch.label}")
def evaluate_batch(work: Workspace, batch: RequestBatch, config: ScoreConfig, force: bool, device: str) -> int:
    """Drape and measure patterns, and return how many were draped. The scorer caches each one separately."""
    scorer = Scorer(config, Store(config.store))
    evaluations = scorer.evaluate(batch.requests, device, force=force, label=f"draping batch {batch.label}")
    (work.folder / EVALUATIONS_FILE).write_text(json.dumps(evaluations))
    return scorer.drape_count


@step()
def report_scores(work: Workspace, scores: Scores, drapes: list[Artifact | None]) -> dict[str, Any]:
    """Write every result, and a report with pictures of `drapes`, which are those of `scores.pictured_requests`."""
    from simyard.garment.rewards.reports import build_score_report

    build_score_report(scores, scores.estimates, drapes).save(work.folder)
    scores.write_tables(work.folder)
    return summarize_run(scores.results, scores.estimates)


@step(label="write meshes")
def write_meshes(work: Workspace, batch: MeshBatch, max_distance_cm: float) -> None:
    """Write a glTF file for each drape, with its body and its ground truth."""
    from simyard.garment.rewards.evaluation.scenes import encode_gltf, load_scene

    for name, request, drape in batch.entries:
        if not (scene := load_scene(request, drape)):
            raise InputError(f"the drape or the ground truth of {name} changed during this run; run it again")
        (work.folder / name).write_bytes(encode_gltf(scene, max_distance_cm))


@step(cache=False)
def remove_stale_meshes(
    work: Workspace, directory: Annotated[Path, UNKEYED], names: list[str], store_url: Annotated[str, UNKEYED]
) -> None:
    """Remove the glTF files of an earlier run, which do not belong to this run's results."""
    Destination(directory, names).remove_files(store_url)


@step(gpu=True, spread=True, label="generate shard {shard.batch.label}")
def generate_shard(
    work: Workspace, shard: Shard, workers: Annotated[int | None, UNKEYED], device: str
) -> dict[str, Any]:
    """Drape patterns, and write each one's sample directory."""
    from simyard.garment.generation.samples import write_shard

    return {"samples": write_shard(work.folder, shard, device, workers)}


@step()
def summarize_batch(work: Workspace, shards: list[Artifact], props: SimProps) -> dict[str, Any]:
    """Write the batch's material, statistics and failures, and a report."""
    return write_batch_summary(work.folder, shards, props)


@step(cache=False, label="upload")
def upload_artifact(
    work: Workspace, artifact: Artifact, names: list[str], url: Annotated[str, UNKEYED], force: bool
) -> None:
    """Copy files into a tree on S3."""
    upload_files(artifact, names, url, force=force)
