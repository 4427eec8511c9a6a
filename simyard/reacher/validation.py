"""Checks that refuse bad input before any work."""

from dataclasses import dataclass
from pathlib import Path
from zipfile import is_zipfile

import numpy as np

from simyard.errors import InputError, translate_read_errors
from simyard.reacher import outputs
from simyard.reacher.config import (
    COLLECTED_EPISODE_LENGTH,
    EpisodesConfig,
    EpisodeSource,
    EvalConfig,
    EvaluateConfig,
    OuConfig,
    RenderConfig,
    SweepConfig,
    TrainConfig,
    TrainingSettings,
    TrajConfig,
    list_scene_differences,
)
from simyard.reacher.datasets import datasetfiles
from simyard.reacher.datasets.datasetfiles import (
    EVAL_VIEWS,
    PAIR_VIEWS,
    format_ou_name,
    format_trajectory_name,
    read_dataset,
)
from simyard.reacher.datasets.episodefiles import read_episodes
from simyard.reacher.datasets.latents import allocate_pairs
from simyard.reacher.gl import require_gl
from simyard.runtime import devices
from simyard.runtime.entry_points import EntryPoint
from simyard.runtime.optional_dependencies import require_dm_control

MIN_TRAINING_SIZE_PX = 16
MIN_EVAL_FRAMES = 10


def validate_dataset_config(config: EvalConfig | OuConfig | TrajConfig) -> None:
    if isinstance(config, TrajConfig):
        frames = 2 * _count_trajectory_pairs(config, config.delta, config.n_train)
    else:
        frames = config.n_eval if isinstance(config, EvalConfig) else 2 * config.n_train
    outputs.get_dataset_destination(config).check(force=config.force, size_bytes=frames * 3 * config.size_px**2)
    _check_renderer(config)


def validate_episodes_config(config: EpisodesConfig) -> None:
    require_dm_control("collecting episodes")
    outputs.get_episodes_destination(config.out).check(force=config.force)
    _check_renderer(config)


def get_eval_render_config(config: TrainConfig) -> RenderConfig:
    """Return the settings that render an eval set to match the training pairs."""
    if config.data_dir is None:
        return config.select_fields(RenderConfig)
    pairs_config = read_dataset(config.data_dir, PAIR_VIEWS).render_config
    return pairs_config.select_fields(RenderConfig, renderer="mujoco") if config.renderer == "mujoco" else pairs_config


@dataclass(frozen=True)
class _DatasetShape:
    description: str
    count: int
    render_config: RenderConfig


def _get_dataset_shape(
    directory: Path | None, views: tuple[str, ...], count: int, render_config: RenderConfig
) -> _DatasetShape:
    """Describe the dataset in `directory`, or the one that will be rendered if that is None."""
    role = "the eval set" if views == EVAL_VIEWS else "the training set"
    if directory is None:
        _check_renderer(render_config)
        return _DatasetShape(role, count, render_config)
    dataset = read_dataset(directory, views)
    return _DatasetShape(f"{role} {directory}", len(dataset.poses), dataset.render_config)


def _check_datasets_match(pairs: _DatasetShape, eval_set: _DatasetShape, *, can_render_pairs: bool) -> None:
    for flag, pairs_value, eval_value in list_scene_differences(pairs.render_config, eval_set.render_config):
        remedy = (
            f"pass --{flag} {eval_value}" if can_render_pairs else f"render the eval set with --{flag} {pairs_value}"
        )
        raise InputError(
            f"{pairs.description} has {flag} {pairs_value}, "
            f"but {eval_set.description} has {flag} {eval_value}; {remedy}"
        )


def validate_train_config(config: TrainConfig) -> None:
    pairs = _get_dataset_shape(config.data_dir, PAIR_VIEWS, config.n_train, config)
    eval_set = _get_dataset_shape(config.eval_dir, EVAL_VIEWS, config.n_eval, get_eval_render_config(config))
    _check_datasets_match(pairs, eval_set, can_render_pairs=config.data_dir is None)
    _check_trainable(config, pairs.count, eval_set.count, pairs.render_config.size_px)
    destination = outputs.get_train_destination(config)
    destination.check(force=config.force)
    if config.out is None:
        outputs.get_summary_destination(destination.folder.parent, outputs.get_pairs_name(config)).check(
            force=config.force
        )


def read_dataset_scene(config: EvaluateConfig) -> RenderConfig | None:
    """Return the size and scene of `data_dir`, else of `eval_dir`. Raises InputError if `size_px` differs."""
    if not (directory := config.data_dir or config.eval_dir):
        return None
    scene = read_dataset(directory, PAIR_VIEWS if config.data_dir else EVAL_VIEWS).render_config
    if config.size_px not in (None, scene.size_px):
        raise InputError(f"--size-px is {config.size_px}, but {directory} has frames of {scene.size_px} px")
    return scene


def validate_evaluate_config(config: EvaluateConfig) -> None:
    """Check what needs no PyTorch. `validate_evaluation_sets` follows once the checkpoint is read."""
    if config.checkpoint:
        with translate_read_errors(config.checkpoint), config.checkpoint.open("rb") as file:
            if not is_zipfile(file):
                raise InputError(f"{config.checkpoint} is not a checkpoint.pt, or is truncated: it is no ZIP archive")
    read_dataset_scene(config)
    devices.resolve_devices(config.device)
    outputs.get_evaluation_destination(config).check(force=config.force)


def validate_evaluation_sets(config: EvaluateConfig, render_config: RenderConfig) -> None:
    fit_set = _get_dataset_shape(config.data_dir, PAIR_VIEWS, config.n_fit, render_config)
    eval_set = _get_dataset_shape(config.eval_dir, EVAL_VIEWS, config.n_eval, render_config)
    _check_datasets_match(fit_set, eval_set, can_render_pairs=False)
    _check_scorable(config, min(fit_set.count, eval_set.count), render_config.size_px)


def validate_sweep_config(config: SweepConfig) -> None:
    counts = [_count_trajectory_pairs(config, delta, config.n_train) for delta in config.deltas]
    _check_trainable(config, min([config.n_train, *counts]), config.n_eval, config.size_px)
    destinations, runs = [outputs.get_sweep_destination(config)], config.list_runs()
    for dataset in [*map(format_ou_name, config.rhos), *map(format_trajectory_name, config.deltas)]:
        destinations += [
            outputs.get_summary_destination(config.out, dataset),
            *(outputs.get_run_destination(config.out / datasetfiles.format_run_name(dataset, run)) for run in runs),
        ]
    for destination in destinations:
        destination.check(force=config.force)
    _check_renderer(config)


def _count_trajectory_pairs(source: EpisodeSource, delta: int, requested_count: int) -> int:
    if source.h5_path is None:
        require_dm_control("collecting episodes (without --h5-path)")
    lengths = (
        read_episodes(source.h5_path).lengths
        if source.h5_path
        else np.full(source.n_episodes, COLLECTED_EPISODE_LENGTH)
    )
    try:
        return int(allocate_pairs(lengths, delta, requested_count).sum())
    except InputError as error:
        raise InputError(f"{source.h5_path}: {error}" if source.h5_path else f"{error} (see --n-episodes)") from None


def _check_renderer(render_config: RenderConfig) -> None:
    if render_config.renderer == "mujoco":
        require_dm_control("the mujoco renderer")
        require_gl()


def _check_scorable(config: TrainConfig | SweepConfig | EvaluateConfig, frame_count: int, size_px: int) -> None:
    if size_px < MIN_TRAINING_SIZE_PX and not isinstance(config.encoder, EntryPoint):
        raise InputError(f"the encoder needs frames of at least {MIN_TRAINING_SIZE_PX} px, not {size_px}")
    if frame_count < MIN_EVAL_FRAMES:
        raise InputError(f"a set of {frame_count} frames is too small to score; it needs {MIN_EVAL_FRAMES}")
    devices.resolve_devices(config.device)


def _check_trainable(config: TrainConfig | SweepConfig, pairs: int, eval_frames: int, size_px: int) -> None:
    _check_scorable(config, eval_frames, size_px)
    if pairs < config.batch_size:
        raise InputError(
            f"a batch of {config.batch_size} needs more pairs than {pairs}; use more, or lower --batch-size"
        )
    if config.has_user_code:
        from simyard.reacher.training.user_code import check_user_code

        check_user_code(config.select_fields(TrainingSettings), size_px)
