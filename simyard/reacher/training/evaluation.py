"""Scoring an encoder with linear probes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch
from numpy.typing import NDArray

from simyard.errors import InputError
from simyard.reacher.config import (
    DEFAULT_SIZE_PX,
    PROBE_FRAME_COUNT,
    Floor,
    RenderConfig,
    SceneConfig,
    TrainingSettings,
    list_scene_differences,
)
from simyard.reacher.datasets.datasetfiles import Dataset
from simyard.reacher.models import Model
from simyard.reacher.models.checkpointfiles import ModelDescription
from simyard.reacher.models.encoder import Normalization, initialize_encoder
from simyard.reacher.render import render
from simyard.reacher.training import metrics
from simyard.runtime.entry_points import check_signature
from simyard.runtime.ml.determinism import use_deterministic_settings


@dataclass(frozen=True)
class Evaluation:
    scores: dict[str, Any]
    probe: metrics.Matrix
    """From embeddings to angles."""
    embeddings: NDArray[np.float32]
    """Of the eval set."""


@use_deterministic_settings()
def evaluate_model(model: Model, fit_set: Dataset, eval_set: Dataset) -> Evaluation:
    """Fit the probes on the first frames of `fit_set`, and score them on `eval_set`.

    Raises:
        InputError: If an embedding is not finite.
    """
    z_fit, h_fit = fit_set.poses[:PROBE_FRAME_COUNT], model.embed(fit_set.views[0], PROBE_FRAME_COUNT)
    h_eval = model.embed(eval_set.views[0])
    if not (np.isfinite(h_fit).all() and np.isfinite(h_eval).all()):
        raise InputError("the encoder gives NaN or infinite embeddings; if its training diverged, lower --lr")
    scores = metrics.compute_scores(z_fit, h_fit, eval_set.poses, h_eval)
    return Evaluation(scores, metrics.fit_probe(h_fit, z_fit), h_eval)


def load_model(checkpoint: Path | None, encoder: str, fit_set: Dataset) -> Model:
    """Load `checkpoint` or, if it is None, initialize an encoder with the default settings for `fit_set`."""
    if checkpoint:
        return Model.load(checkpoint, encoder)
    defaults = TrainingSettings()
    network = initialize_encoder(
        encoder,
        latent_dims=defaults.latent_dims,
        size_px=fit_set.size_px,
        channels=defaults.channels,
        seed=defaults.seed,
    )
    return Model(network, Normalization(fit_set.mean, fit_set.std), ModelDescription(defaults.latent_dims, None, None))


def resolve_evaluation_scene(
    checkpoint: Path | None, encoder: str, dataset_scene: RenderConfig | None, size_px: int | None
) -> tuple[RenderConfig, list[str]]:
    """Return the size and scene in which to score, with notes on how they may differ from the training frames'.

    They are `dataset_scene`, else those of the checkpoint with `size_px`.

    Raises:
        InputError: If the checkpoint does not load, or the user's encoder fails on that size.
    """
    check_signature(encoder, "encoder", ("latent_dims", "size_px"))
    model = Model.load(checkpoint, encoder) if checkpoint else None
    trained_config, notes = model and model.description.render_config, []
    if dataset_scene:
        scene = dataset_scene
    elif trained_config:
        scene = trained_config.with_size(size_px or trained_config.size_px)
    else:
        floor = _infer_floor(model.normalization) if model else "plain"
        scene = SceneConfig(floor=floor).with_size(size_px or DEFAULT_SIZE_PX)
        if model:
            notes.append(
                f"The checkpoint does not record its frames, so it is scored at {scene.size_px} px on the {floor} "
                "floor; for other frames, pass --size-px, or --data-dir and --eval-dir."
            )
    if model and trained_config and model.description.user_encoder and scene.size_px != trained_config.size_px:
        _check_input_size(model, trained_config.size_px, scene.size_px)
    differences = list_scene_differences(trained_config, scene) if trained_config else []
    return scene, notes + [
        f"The encoder was trained with {flag} {old}, and is scored with {new}." for flag, old, new in differences
    ]


def _check_input_size(model: Model, trained_size_px: int, size_px: int) -> None:
    try:
        with torch.no_grad():
            model.encoder(torch.zeros(1, 3, size_px, size_px))
    except Exception as error:  # The user's module may raise or assert anything.
        raise InputError(
            f"the encoder {model.description.user_encoder} was trained on frames of {trained_size_px} px, and fails on "
            f"{size_px} px: {error}"
        ) from error


def _infer_floor(normalization: Normalization) -> Floor:
    """Return the floor whose mean colour is nearest to that of the training frames."""

    def compute_distance(floor: Floor) -> float:
        mean = render([[0, 0]], RenderConfig(floor=floor))[0].mean(axis=(1, 2)) / 255
        return float(np.abs(mean - normalization.mean).sum())

    floors: tuple[Floor, ...] = get_args(Floor)
    return min(floors, key=compute_distance)
