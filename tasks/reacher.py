"""Reacher's steps. Heavy libraries are imported inside them, so that a cache hit does not load those."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np

from simyard.config import UNKEYED
from simyard.errors import InputError
from simyard.reacher.config import RenderConfig, TrainingSettings, get_code_name
from simyard.reacher.datasets import datasetfiles, episodes, latents
from simyard.reacher.datasets.datasetfiles import EVAL_VIEWS, PAIR_VIEWS, write_json
from simyard.reacher.datasets.references import (
    EPISODES_TYPE,
    FRAMES_FILE,
    DatasetRef,
    StoredDataset,
    load_frames,
    save_poses,
    save_rollouts,
)
from simyard.reacher.gl import GlBackend, require_gl
from simyard.reacher.outputs import SWEEP_TABLE_FILE
from simyard.reacher.render import compute_fidelity, render
from simyard.reacher.training import metrics, sweep
from simyard.runtime.optional_dependencies import has_dm_control
from simyard.runtime.reports import write_csv
from simyard.store import Artifact, StoredFile, Workspace, get_library_versions
from simyard.store.exports import list_parts
from simyard.tasks import step

_EPISODES_FILE, _CORRELATION_FILE = "episodes.npz", "correlation.json"
_PROBE_FILE, _EMBEDDINGS_FILE = "probe.npy", "evaluation.npz"
_REPORTED_SHARD_COUNT = 10
_MAX_EXPECTED_ARM_MAE = 2.0


@step
def import_episodes(work: Workspace, source: episodes.Episodes) -> None:
    """Store the joint angles of a LeWM file."""
    np.savez(work.folder / _EPISODES_FILE, **vars(source))


@step
def collect_episodes(work: Workspace, count: int, seed: int) -> None:
    """Simulate episodes of a random policy."""
    np.savez(work.folder / _EPISODES_FILE, **vars(episodes.collect_episodes(count, seed)))


@step
def simulate_episodes(work: Workspace, count: int, seed: int, shard_size: int) -> dict[str, Any]:
    """Simulate episodes of a random policy, and store their states and actions in shards."""
    save_rollouts(work.folder, episodes.iterate_rollouts(count, seed), shard_size)
    return {"name": "episodes", "views": EVAL_VIEWS, "meta": {"type": EPISODES_TYPE, "n_episodes": count, "seed": seed}}


@step
def sample_eval_poses(work: Workspace, count: int, seed: int, shard_size: int) -> dict[str, Any]:
    """Sample Gaussian joint angles."""
    save_poses(work.folder, {EVAL_VIEWS[0]: latents.sample_gaussian_poses(count, seed)}, shard_size)
    return {"name": "eval", "views": EVAL_VIEWS, "meta": {"n_eval": count, "seed": seed}}


@step(label="sample poses, rho={rho}")
def sample_ou_poses(work: Workspace, rho: float, count: int, seed: int, shard_size: int) -> dict[str, Any]:
    """Sample pairs of Gaussian joint angles that are one Ornstein-Uhlenbeck step apart."""
    save_poses(work.folder, dict(zip(PAIR_VIEWS, latents.sample_ou_pairs(rho, count, seed), strict=True)), shard_size)
    meta = {"type": "ou", "rho": rho, "n": count, "seed": seed}
    return {"name": datasetfiles.format_ou_name(rho), "views": PAIR_VIEWS, "meta": meta}


@step(label="sample poses, delta={delta}")
def sample_trajectory_poses(
    work: Workspace, source: Artifact, delta: int, requested_count: int, seed: int, shard_size: int
) -> dict[str, Any]:
    """Sample pairs of joint angles from episodes, and compute the diagnostics of all their pairs."""
    from simyard.reacher.datasets.diagnostics import compute_correlation_curve, compute_diagnostics

    recorded = episodes.Episodes(**source[_EPISODES_FILE].load())
    pairs = latents.sample_trajectory_pairs(recorded, delta, requested_count, seed)
    save_poses(work.folder, dict(zip(PAIR_VIEWS, pairs, strict=True)), shard_size)
    write_json(work.folder / _CORRELATION_FILE, compute_correlation_curve(recorded, delta))
    count, episode_count, notes = len(pairs[0]), len(recorded.lengths), []
    per_episode = count // episode_count
    if count != requested_count:
        notes.append(
            f"n_train {requested_count} was rounded down to {count}, a multiple of the {episode_count} episodes."
        )
    if short_count := np.count_nonzero(recorded.lengths - delta < per_episode):
        notes.append(
            f"{short_count} episodes hold fewer than {per_episode} pairs at delta {delta}, so the others gave more."
        )
    meta = {"type": "traj", "delta": delta, "n": count, "n_per_episode": None if short_count else per_episode}
    meta |= {"seed": seed, **compute_diagnostics(recorded, delta)}
    return {"name": datasetfiles.format_trajectory_name(delta), "views": PAIR_VIEWS, "meta": meta, "notes": notes}


@step(spread=True, label="render {title}")
def render_shard(
    work: Workspace, poses: StoredFile, title: Annotated[str, UNKEYED], config: RenderConfig, gl: GlBackend | None
) -> dict[str, Any]:
    """Render one shard of poses. `gl` is given for the MuJoCo renderer, whose pixels depend on the driver."""
    if gl and (driver := require_gl().driver) != gl.driver:
        raise InputError(f"MuJoCo's frames would differ: a worker draws with {driver}, the flow with {gl.driver}")
    frames = render(poses.load(), config, workers=1)  # Shards already run in parallel.
    frames.save(work.folder / FRAMES_FILE)
    return {"moments": frames.compute_moments(), "frame_count": len(frames), "render_config": config.model_dump()}


@step(label="compare {dataset.name} with MuJoCo")
def compare_with_mujoco(
    work: Workspace, dataset: StoredDataset, config: RenderConfig, frame_count: int, gl: GlBackend
) -> dict[str, Any]:
    """Measure how far some frames of the fast renderer are from MuJoCo's."""
    view = dataset.views[-1]
    frames = next(dataset.iterate_frames(view))
    rows = np.unique(np.linspace(0, len(frames) - 1, frame_count).astype(int))
    reference = render(
        dataset.load_poses(view, 1)[rows], config.select_fields(RenderConfig, renderer="mujoco"), workers=1
    )
    fidelity = compute_fidelity(frames[rows], reference[:], reference.background)
    note = f"MuJoCo on this GL driver draws the arm {fidelity['arm_mae']:.1f} levels away from these frames."
    return {"fidelity": fidelity | {"gl": gl.driver}, "notes": [note] * (fidelity["arm_mae"] > _MAX_EXPECTED_ARM_MAE)}


@step(label="summarize {dataset.name}")
def summarize_dataset(
    work: Workspace,
    dataset: StoredDataset,
    config: RenderConfig,
    gl: GlBackend | None,
    comparison: Artifact | None,
    parts: list[Artifact],
) -> dict[str, Any]:
    """Write a dataset's meta.json, pixel statistics and report. `parts` are the artifacts that hold its arrays."""
    from simyard.reacher import reports

    (mean, std), meta = dataset.compute_statistics(), dataset.build_meta()
    np.save(work.folder / datasetfiles.MEAN_FILE, mean)
    np.save(work.folder / datasetfiles.STD_FILE, std)
    write_json(work.folder / datasetfiles.META_FILE, meta)

    poses = [dataset.load_poses(view, _REPORTED_SHARD_COUNT) for view in dataset.views]
    first_frames = [load_frames(dataset.get_shards(view)[0]) for view in dataset.views]
    notes = [note for source in (dataset.poses, comparison) if source for note in source.result.get("notes", [])]
    fidelity = comparison.result["fidelity"] if comparison else None
    report = reports.build_dataset_report(
        dataset.name, dataset.row_count, meta, config, poses, first_frames, notes, fidelity
    )
    if _CORRELATION_FILE in dataset.poses.manifest.files:
        reports.add_diagnostics(report, meta, dataset.poses[_CORRELATION_FILE].load())
    report.save(work.folder)
    libraries = ["simyard", "mujoco", "numba", "numpy", *(["dm-control"] if has_dm_control() else [])]
    provenance = dict(config) | {"gl": gl and gl.driver, "versions": get_library_versions(libraries)}
    summary = {"n": dataset.row_count, "meta": meta, "notes": notes, "spot_check": fidelity}
    return summary | {"provenance": provenance} | list_parts(parts)


@step(gpu=True, keep=True, spread=True, label="train on {pairs.name}, lamb={settings.lamb}, seed={settings.seed}")
def train_encoder(
    work: Workspace,
    pairs: DatasetRef,
    eval_set: DatasetRef,
    settings: TrainingSettings,
    device: str,
    runs_per_gpu: int = 1,
) -> dict[str, Any]:
    """Train an encoder, and score it on the eval set."""
    from simyard.reacher.training import trainer

    train_data, eval_data = pairs.open(), eval_set.open()
    trained = trainer.train_encoder(train_data, eval_data, settings, device=device, checkpoints=work.checkpoints)
    meta = {"render_seed" if name == "seed" else name: value for name, value in train_data.meta.items()}
    names = {"run_name": datasetfiles.format_run_name(pairs.name, settings), "dataset": pairs.name}
    values = dict(settings) | {"encoder": get_code_name(settings.encoder), "loss": get_code_name(settings.loss)}
    scores = trained.evaluation.scores
    result = meta | {"n": len(train_data.poses)} | names | values | scores | {"log": trained.log}
    write_json(work.folder / datasetfiles.RESULT_FILE, result)
    trained.model.save(work.folder / datasetfiles.CHECKPOINT_FILE)
    np.save(work.folder / _PROBE_FILE, trained.evaluation.probe)
    np.savez(work.folder / _EMBEDDINGS_FILE, poses=eval_data.poses, embeddings=trained.evaluation.embeddings)
    return names | {"scores": scores, "provenance": {"versions": get_library_versions(["simyard", "torch"])}}


@step(label="report on {encoder.result[run_name]}")
def report_training(work: Workspace, encoder: Artifact) -> Any:
    """Write an encoder's report, beside copies of the files of its output directory."""
    from simyard.reacher import reports

    evaluation, result = encoder[_EMBEDDINGS_FILE].load(), encoder[datasetfiles.RESULT_FILE].load()
    predicted = metrics.apply_probe(encoder[_PROBE_FILE].load(), evaluation["embeddings"])
    reports.build_training_report(result, evaluation["poses"], evaluation["embeddings"], predicted).save(work.folder)
    for name in (datasetfiles.CHECKPOINT_FILE, datasetfiles.RESULT_FILE):
        encoder[name].copy_to(work.folder / name)
    return encoder.result


@step()
def select_scene(
    work: Workspace, checkpoint: Path | None, encoder: str, dataset_scene: RenderConfig | None, size_px: int | None
) -> dict[str, Any]:
    """Return the size and scene in which to score a checkpoint, and how they differ from its training frames'."""
    from simyard.reacher.training.evaluation import resolve_evaluation_scene

    scene, notes = resolve_evaluation_scene(checkpoint, encoder, dataset_scene, size_px)
    return {"render_config": scene.model_dump(mode="json"), "notes": notes}


@step(gpu=True)
def evaluate_checkpoint(
    work: Workspace,
    checkpoint: Path | None,
    encoder: str,
    fit_set: DatasetRef,
    eval_set: DatasetRef,
    notes: list[str],
    device: str,
) -> dict[str, Any]:
    """Score a checkpoint, or an untrained encoder if it is None, and write the scores and their report."""
    from simyard.reacher import reports
    from simyard.reacher.training.evaluation import evaluate_model, load_model

    fit_data, eval_data = fit_set.open(), eval_set.open()
    model = load_model(checkpoint, encoder, fit_data)
    model.encoder.to(device)
    evaluation = evaluate_model(model, fit_data, eval_data)
    predicted = metrics.apply_probe(evaluation.probe, evaluation.embeddings)
    report = reports.build_evaluation_report(
        evaluation.scores, notes, eval_data.poses, evaluation.embeddings, predicted
    )
    report.save(work.folder)
    result = evaluation.scores | {"notes": notes}
    write_json(work.folder / datasetfiles.EVALUATION_FILE, result)
    return result


@step(spread=True, label="validate {encoder.result[run_name]}")
def validate_encoder(
    work: Workspace, encoder: Artifact, validation_set: StoredDataset, encoder_code: str
) -> dict[str, float]:
    """Compute an encoder's r2_hz on frames that are in neither its training set nor the eval set."""
    from simyard.reacher.models import Model

    data, model = validation_set.open(), Model.parse(encoder[datasetfiles.CHECKPOINT_FILE].read(), encoder_code)
    scores = metrics.compute_r_squared(encoder[_PROBE_FILE].load(), model.embed(data.views[0]), data.poses)
    return {"validation_r2_hz": float(scores.mean())}


@step(label="write {file_name}")
def summarize_runs(work: Workspace, file_name: str, results: dict[str, dict[str, Any]]) -> None:
    """Write the results of every run of one dataset."""
    write_json(work.folder / file_name, results)


@step
def tabulate_sweep(work: Workspace, encoders: list[Artifact], validations: list[Artifact]) -> dict[str, Any]:
    """Write the sweep's table and plots."""
    from simyard.reacher import reports

    pairs = zip(encoders, validations, strict=True)
    rows = sweep.aggregate_over_seeds(
        [encoder[datasetfiles.RESULT_FILE].load() | validation.result for encoder, validation in pairs]
    )
    best_rows = sweep.select_best_lambdas(rows)
    write_csv(work.folder / SWEEP_TABLE_FILE, [row | {"chosen": row in best_rows} for row in rows])
    reports.build_sweep_report(best_rows, rows).save(work.folder)
    return {"table": best_rows}
