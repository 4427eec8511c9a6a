"""Reacher: datasets, their diagnostics, the encoder, and the study that sweeps over them."""

import logging
from collections.abc import Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from prefect.futures import PrefectFuture
from prefect.utilities.annotations import quote

from simyard.config import SEED_LIMIT
from simyard.reacher import outputs, validation
from simyard.reacher.config import (
    EpisodesConfig,
    EvalConfig,
    EvaluateConfig,
    OuConfig,
    RenderConfig,
    SpotCheckSettings,
    SweepConfig,
    TrainConfig,
    TrainingSettings,
    TrajConfig,
)
from simyard.reacher.datasets.datasetfiles import EVAL_VIEWS, PAIR_VIEWS
from simyard.reacher.datasets.episodefiles import read_episodes
from simyard.reacher.datasets.references import (
    SHARD_SIZES,
    DatasetRef,
    DirectoryDataset,
    StoredDataset,
    name_shards,
    split_shards,
)
from simyard.reacher.gl import find_comparison_gl, find_render_gl
from simyard.runtime.reports import summarize_output
from simyard.store import Artifact
from simyard.tasks import Outcome, export, gather, pipeline, unmapped
from simyard.tasks import reacher as tasks
from simyard.tasks.core.context import get_flow_run

log = logging.getLogger(__name__)


@pipeline(check=validation.validate_dataset_config, label="eval set")
def reacher_eval(config: EvalConfig) -> Outcome:
    """Render frames of Gaussian joint angles, on which encoders are scored."""
    poses = tasks.sample_eval_poses.submit(config.n_eval, config.eval_seed, SHARD_SIZES[config.renderer])
    return _render_and_export(poses, config)


@pipeline(check=validation.validate_dataset_config, label="rho={config.rho}")
def reacher_ou(config: OuConfig) -> Outcome:
    """Render pairs of frames whose Gaussian joint angles are one Ornstein-Uhlenbeck step apart."""
    poses = tasks.sample_ou_poses.submit(config.rho, config.n_train, config.render_seed, SHARD_SIZES[config.renderer])
    return _render_and_export(poses, config)


@pipeline(check=validation.validate_dataset_config, label="delta={config.delta}")
def reacher_traj(config: TrajConfig) -> Outcome:
    """Render pairs of frames that are delta steps apart in episodes, with the episodes' diagnostics."""
    [poses] = _sample_trajectories(config, [config.delta])
    return _render_and_export(poses, config)


@pipeline(check=validation.validate_episodes_config, label="{config.n_episodes} episodes")
def reacher_episodes(config: EpisodesConfig) -> Outcome:
    """Simulate and render episodes of a random policy, and write them as one HDF5 file in LeWM's format."""
    render_config, destination = config.select_fields(RenderConfig), outputs.get_episodes_destination(config.out)
    poses = tasks.simulate_episodes.submit(config.n_episodes, config.episode_seed, SHARD_SIZES[config.renderer])
    [dataset] = _render_datasets([poses], render_config)
    [summary] = _summarize_datasets([dataset], render_config, config)
    directory = export(summary, destination, partial(outputs.write_episode_file, dataset, summary, destination.names))
    paths = {key: str(directory / name) for key, name in zip(("path", "report"), destination.names, strict=True)}
    return Outcome(summary, paths | _get_dataset_values(summary))


@pipeline(check=validation.validate_train_config, label="lamb={config.lamb} seed={config.seed}")
def reacher_train(config: TrainConfig) -> Outcome:
    """Train an encoder on pairs of frames, and measure how linearly it recovers the joint angles."""
    render_config = validation.get_eval_render_config(config)  # The pairs use it too, if they are rendered.
    shard_size, poses = SHARD_SIZES[render_config.renderer], []
    if not config.data_dir:
        poses.append(tasks.sample_ou_poses.submit(config.rho, config.n_train, config.render_seed, shard_size))
    if not config.eval_dir:
        poses.append(tasks.sample_eval_poses.submit(config.n_eval, config.eval_seed, shard_size))
    datasets = _render_datasets(poses, render_config)
    pairs, eval_set = _select_datasets(config, datasets)
    _summarize_datasets(datasets, render_config, config)

    encoder = tasks.train_encoder(pairs, eval_set, config.select_fields(TrainingSettings), config.device)
    report = tasks.report_training(encoder)
    directory = export(report, outputs.get_train_destination(config))
    if config.out is None:
        _export_run_summaries(directory.parent, [pairs.name])
    return Outcome(report, summarize_output(directory, encoder.result["scores"]))


@pipeline(check=validation.validate_evaluate_config, label="evaluate")
def reacher_evaluate(config: EvaluateConfig) -> Outcome:
    """Measure how linearly a checkpoint's encoder recovers the joint angles."""
    dataset_scene = validation.read_dataset_scene(config)
    scene = tasks.select_scene(config.checkpoint, config.encoder, dataset_scene, config.size_px).result
    render_config, notes = RenderConfig(**scene["render_config"]), scene["notes"]
    validation.validate_evaluation_sets(config, render_config)
    shard_size, poses = SHARD_SIZES[render_config.renderer], []
    if not config.data_dir:
        poses.append(tasks.sample_eval_poses.submit(config.n_fit, config.render_seed, shard_size))
    if not config.eval_dir:
        poses.append(tasks.sample_eval_poses.submit(config.n_eval, config.eval_seed, shard_size))
    fit_set, eval_set = _select_datasets(config, _render_datasets(poses, render_config))
    evaluation = tasks.evaluate_checkpoint(config.checkpoint, config.encoder, fit_set, eval_set, notes, config.device)
    for note in notes:
        log.warning("%s", note)
    directory = export(evaluation, outputs.get_evaluation_destination(config))
    return Outcome(evaluation, summarize_output(directory, evaluation.result))


@pipeline(check=validation.validate_sweep_config, label="sweep")
def reacher_sweep(config: SweepConfig) -> Outcome:
    """Train an encoder for every dataset, lambda and seed, and tabulate the best lambda for each dataset."""
    render_config, shard_size = config.select_fields(RenderConfig), SHARD_SIZES[config.renderer]
    validation_seed = config.eval_seed + SEED_LIMIT  # Outside the range of `eval_seed`, so no eval set uses it.
    poses = [
        *tasks.sample_eval_poses.map(config.n_eval, [validation_seed, config.eval_seed], shard_size),
        *tasks.sample_ou_poses.map(config.rhos, config.n_train, config.render_seed, shard_size),
        *_sample_trajectories(config, config.deltas),
    ]
    validation_set, eval_set, *datasets = _render_datasets(poses, render_config)

    run_datasets, run_settings = zip(*product(datasets, config.list_runs()), strict=True)
    encoders = tasks.train_encoder.map(
        run_datasets, unmapped(eval_set), run_settings, config.device, config.get_runs_per_gpu()
    )
    validations = tasks.validate_encoder.map(encoders, unmapped(validation_set), unmapped(config.encoder))
    reports = tasks.report_training.map(encoders)
    _summarize_datasets([eval_set, *datasets], render_config, config)
    trained_encoders = gather(encoders, "encoders")
    table = tasks.tabulate_sweep(encoders, validations)
    run_names = [encoder.result["run_name"] for encoder in trained_encoders]

    export.map(reports, [outputs.get_run_destination(config.out / name) for name in run_names]).result()
    _export_run_summaries(config.out, [dataset.name for dataset in datasets])
    for row in table.result["table"]:
        log.info("%-12s lambda %-7g r2_hz %.3f ± %.3f", row["dataset"], row["lamb"], row["r2_hz"], row["r2_hz_std"])
    return Outcome(table, summarize_output(export(table, outputs.get_sweep_destination(config)), table.result))


def _sample_trajectories(config: TrajConfig | SweepConfig, deltas: Sequence[int]) -> list[PrefectFuture[Artifact]]:
    """Import or simulate the episodes, and return the future of each delta's poses."""
    if not deltas:
        return []
    if config.h5_path:
        episodes = tasks.import_episodes.submit(read_episodes(config.h5_path))
    else:
        episodes = tasks.collect_episodes.submit(config.n_episodes, config.episode_seed)
    shard_size = SHARD_SIZES[config.renderer]
    return tasks.sample_trajectory_poses.map(episodes, deltas, config.n_train, config.render_seed, shard_size)


def _render_datasets(pose_futures: Sequence[PrefectFuture[Artifact]], config: RenderConfig) -> list[StoredDataset]:
    """Render the shards of all datasets concurrently."""
    gl, shard_futures = find_render_gl(config), []
    for future in pose_futures:
        poses = future.result()
        shard_futures.append(tasks.render_shard.map(split_shards(poses), name_shards(poses), unmapped(config), gl))
    gather([future for shards in shard_futures for future in shards], "shards")
    return [
        StoredDataset(poses.result(), shards.result())
        for poses, shards in zip(pose_futures, shard_futures, strict=True)
    ]


def _select_datasets(
    config: TrainConfig | EvaluateConfig, rendered: list[StoredDataset]
) -> tuple[DatasetRef, DatasetRef]:
    """Return the training and eval sets: each is the user's directory, or else the first or last of `rendered`."""
    return (
        DirectoryDataset(config.data_dir, PAIR_VIEWS) if config.data_dir else rendered[0],
        DirectoryDataset(config.eval_dir, EVAL_VIEWS) if config.eval_dir else rendered[-1],
    )


def _summarize_datasets(
    datasets: list[StoredDataset], render_config: RenderConfig, config: SpotCheckSettings
) -> list[Artifact]:
    """Compare each dataset with MuJoCo where GL works, write its report, and log its notes."""
    comparisons: Sequence[object] = [None] * len(datasets)
    if datasets and config.spot_check_frames and (gl := find_comparison_gl(render_config)):
        comparisons = tasks.compare_with_mujoco.map(datasets, unmapped(render_config), config.spot_check_frames, gl)
    parts = [[dataset.poses, *dataset.shards] for dataset in datasets]
    gl = find_render_gl(render_config)
    summaries = tasks.summarize_dataset.map(datasets, unmapped(render_config), gl, comparisons, parts).result()
    for note in (note for summary in summaries for note in summary.result["notes"]):
        log.warning("%s", note)
    return summaries


def _render_and_export(poses: PrefectFuture[Artifact], config: EvalConfig | OuConfig | TrajConfig) -> Outcome:
    """Render `poses`, summarize the dataset, and assemble its shards in the output directory."""
    render_config = config.select_fields(RenderConfig)
    [dataset] = _render_datasets([poses], render_config)
    [summary] = _summarize_datasets([dataset], render_config, config)
    size_bytes = len(dataset.views) * summary.result["n"] * 3 * config.size_px**2
    write = partial(outputs.write_dataset, dataset, summary)
    directory = export(summary, outputs.get_dataset_destination(config), write, size_bytes=size_bytes)
    return Outcome(summary, summarize_output(directory, _get_dataset_values(summary)))


def _get_dataset_values(summary: Artifact) -> dict[str, Any]:
    return {name: summary.result[name] for name in ("n", "notes", "meta", "spot_check")}


def _export_run_summaries(root: Path, dataset_names: list[str]) -> None:
    """Export one JSON file for each of `dataset_names`, with the results of all its runs in `root`."""
    get_flow_run().scheduler.wait_for_all()  # It reads exported files, so a dry run must stop if any are outstanding.
    destinations = [outputs.get_summary_destination(root, name) for name in dataset_names]
    results = [quote(outputs.read_run_results(root, name)) for name in dataset_names]  # Skips the search for futures.
    summaries = tasks.summarize_runs.map([destination.names[0] for destination in destinations], results)
    export.map(summaries, destinations).result()
