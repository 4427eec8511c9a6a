"""Garments: the index of the ground truth, rewards for a batch of sewing patterns, and new data sets."""

from itertools import batched
from pathlib import Path

from simyard.config import FlowConfig
from simyard.errors import SimyardError
from simyard.garment.config import GenerateConfig, IndexConfig, Quality, ScoreConfig
from simyard.garment.generation.outputs import check_other_samples, check_stale_meshes
from simyard.garment.generation.shards import list_shards, read_props
from simyard.garment.rewards.evaluation.selection import resolve_predictions
from simyard.garment.rewards.ground_truth.index import GroundTruthIndex, log_problems
from simyard.garment.rewards.ground_truth.indexing import INDEX_FILE
from simyard.garment.rewards.ground_truth.partitions import list_partitions
from simyard.garment.rewards.outputs import (
    PROBLEMS_FILE,
    MeshBatch,
    Scores,
    get_score_destination,
    list_stale_meshes,
    load_evaluations,
)
from simyard.garment.rewards.samples import BODIES_DIRECTORY, DATASET_DIRECTORY, configure_example
from simyard.garment.rewards.scoring.requests import EvaluationRequest, RequestBatch, split_batches
from simyard.garment.rewards.scoring.resolver import list_requests
from simyard.garment.rewards.scoring.scorer import Scorer
from simyard.garment.rewards.validation import validate_dataset_config, validate_generate_config, validate_score_config
from simyard.runtime.devices import resolve_devices
from simyard.runtime.reports import REPORT_PAGE, summarize_output
from simyard.store import Artifact, Store
from simyard.tasks import Destination, Outcome, export, gather, pipeline, unmapped
from simyard.tasks.core.context import get_flow_run
from simyard.tasks.garment import (
    evaluate_batch,
    generate_example_dataset,
    generate_shard,
    index_partition,
    remove_stale_meshes,
    report_index,
    report_scores,
    summarize_batch,
    upload_artifact,
    write_meshes,
)

_MESH_BATCH_SIZE = 256


@pipeline(check=validate_dataset_config, label="index")
def garment_index(config: IndexConfig) -> Outcome:
    """Index each GarmentCodeData sample's mesh, body and material. Only batches that have changed are read."""
    root = config.gcd_root
    if root is None:
        dataset = generate_example_dataset("coarse")
        root = f"{dataset.store_url}/{dataset.files_directory}/{DATASET_DIRECTORY}"
    report = report_index(_index_partitions(root, config))
    problems = report[PROBLEMS_FILE].load()
    log_problems(problems)
    return Outcome(report, report.result | {"problems": problems})


@pipeline(check=validate_score_config, label="score by {config.metric} chamfer")
def garment_score(config: ScoreConfig) -> Outcome:
    """Reward each pattern for whether it drapes on its sample's body, and for how near it comes to that sample."""
    if config.example:
        config = configure_example(config, _export_example("full", config.out / "example"))
    assert config.gcd_root and config.specs
    index = GroundTruthIndex(partition[INDEX_FILE] for partition in _index_partitions(config.gcd_root, config))
    log_problems(index.problems)

    # The scorer caches each pattern separately, so only the misses are batched into tasks, which are not cached.
    cluster, scorer = get_flow_run().cluster, Scorer(config, Store(config.store))
    device_kind = cluster.get_device_kind(config.device) if cluster else resolve_devices(config.device)[0].kind
    items = resolve_predictions(config, index, device_kind)
    requests = list_requests(items)
    evaluations, misses = ({}, requests) if config.force else scorer.split_cached(requests)
    if cluster and (truth := next((request.truth for request in misses if request.truth), None)):
        cluster.require_readable(truth.root, truth.path, "--gcd-root")
    batches = split_batches(misses, for_cluster=bool(cluster))
    batch_artifacts = _evaluate_batches(batches, config, force=config.force)
    scores = Scores(items, evaluations | load_evaluations(batches, batch_artifacts), config)

    # A distance can stay in the store after its drape is removed, and the report's pictures need the drape.
    mesh_requests = scores.name_mesh_files() if config.save_meshes else {}
    pictured_requests = list(scores.pictured_requests.values())
    shown_requests = (*pictured_requests, *mesh_requests.values())
    drape_requests = dict.fromkeys(EvaluationRequest(request.text, request.setup) for request in shown_requests)
    _, missing_drapes = scorer.split_cached(list(drape_requests))
    batch_artifacts += _evaluate_batches(split_batches(missing_drapes, for_cluster=bool(cluster)), config, force=False)
    report = report_scores(scores, scorer.find_drapes(pictured_requests))
    directory = export(report, get_score_destination(config))
    drapes, mesh_directory = scorer.find_drapes(list(mesh_requests.values())), config.out / "meshes"
    mesh_entries = zip(mesh_requests, mesh_requests.values(), drapes, strict=True)
    for entries in batched(mesh_entries, _MESH_BATCH_SIZE, strict=False):
        meshes = write_meshes(MeshBatch(entries), 100 * config.chamfer_max)
        export(meshes, Destination(mesh_directory, list(meshes.manifest.files)))
    if stale_names := list_stale_meshes(mesh_directory, mesh_requests):
        remove_stale_meshes(mesh_directory, stale_names, config.store)

    scores.log_totals()
    summary = scores.summarize(drape_count=sum(artifact.result for artifact in batch_artifacts))
    summary["summary"] = report.result
    return Outcome(report, summarize_output(directory, summary), scores.get_failure())


@pipeline(check=validate_generate_config, label="generate {config.batch}")
def garment_generate(config: GenerateConfig) -> Outcome:
    """Drape each pattern on its body, and write a batch of a GarmentCodeData tree."""
    is_remote, batch_url = "://" in config.out, f"{config.out}/{config.batch}"
    if config.example:
        example = _export_example("coarse", Path("." if is_remote else config.out) / ".example")
        paths = {"specs": example / DATASET_DIRECTORY, "bodies": example / BODIES_DIRECTORY}
        config = config.model_copy(update=paths)
    shards = list_shards(config)
    check_other_samples(batch_url, (path for shard in shards for path in shard.sample_paths))
    artifacts = gather(generate_shard.map(shards, config.workers, config.device), "shards")
    check_stale_meshes(batch_url, artifacts)
    summary = summarize_batch(artifacts, read_props(config))
    # The properties come first, so that after an interruption no sample lacks its material or its failure.
    outputs = [(summary, [name for name in summary.manifest.files if name.endswith((".yaml", REPORT_PAGE))])]
    for artifact, names in outputs + [(artifact, list(artifact.manifest.files)) for artifact in artifacts]:
        if is_remote:
            upload_artifact(artifact, names, batch_url, config.force)
        else:
            export(artifact, Destination(Path(batch_url), names))
    failure = None if summary.result["samples"] else SimyardError(f"no drape passed: see {batch_url}/{REPORT_PAGE}")
    return Outcome(summary, summary.result | {"path": config.out, "report": f"{batch_url}/{REPORT_PAGE}"}, failure)


def _export_example(quality: Quality, directory: Path) -> Path:
    dataset = generate_example_dataset(quality)
    return export(dataset, Destination(directory, list(dataset.manifest.files)))


def _index_partitions(root: str, config: FlowConfig) -> list[Artifact]:
    return gather(index_partition.map(list_partitions(root), config.store, config.force), "indexing")


def _evaluate_batches(batches: list[RequestBatch], config: ScoreConfig, *, force: bool) -> list[Artifact]:
    return gather(evaluate_batch.map(batches, unmapped(config), force, config.device), "batches") if batches else []
