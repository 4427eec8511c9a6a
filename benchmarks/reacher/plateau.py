"""Why some runs stall near an R² of 0.4: `python -m benchmarks.reacher.plateau rho=0.99,lamb=0.005 delta=8,epochs=10`.

Each argument is one run on the paper's checker floor: `rho` or `delta`, with `n_train`, `size_px` or any setting.
It prints the scores, what a nonlinear probe recovers, and the loss beside that of the true angles. It needs no Prefect.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import torch
from scipy.spatial import KDTree
from scipy.special import ndtri
from torch import nn

from simyard.reacher.config import TrainingSettings
from simyard.reacher.datasets.episodes import collect_episodes
from simyard.reacher.datasets.latents import sample_gaussian_poses, sample_ou_pairs, sample_trajectory_pairs
from simyard.reacher.training.objective import create_objective
from simyard.reacher.training.trainer import draw_batches, train_encoder
from simyard.runtime.devices import list_device_slots
from tests.reacher.support import render_dataset


@cache
def sample_pairs(kind, value, count):
    if kind == "rho":
        return sample_ou_pairs(float(value), count, 9999)
    return sample_trajectory_pairs(collect_episodes(10_000, 0), int(value), count, 9999)


@cache
def render_datasets(kind, value, count, size_px):
    poses = sample_pairs(kind, value, count), [sample_gaussian_poses(10_000, 8888)]
    return [render_dataset(*views, floor="checker", size_px=size_px) for views in poses]


def build_mlp(latent_dims, size_px):
    """Return an encoder that trains in seconds on a CPU: `size_px=32,encoder=benchmarks.reacher.plateau:build_mlp`."""
    pool = nn.Unflatten(1, (1, 3)), nn.AvgPool3d((3, size_px // 16, size_px // 16)), nn.Flatten()
    centre = nn.BatchNorm1d(256, eps=0.1, affine=False)
    hidden = [layer for width in (256, 128) for layer in (nn.Linear(width, 128), nn.BatchNorm1d(128), nn.GELU())]
    return nn.Sequential(*pool, centre, *hidden, nn.Linear(128, latent_dims))


def compute_nonlinear_scores(z, h):
    """Return the R² of each joint's cosine and sine, predicted from the five nearest neighbours in the embedding."""
    points = np.exp(1j * z)
    predicted = points[KDTree(h).query(h, 6)[1][:, 1:]].mean(axis=1)
    return 1 - np.square(np.abs(points - predicted)).mean(axis=0) / points.var(axis=0)


def compute_oracle_loss(poses, settings):
    """Return the loss of the angles modulo 2 pi, each mapped monotonically to a Gaussian, at their best scale."""
    wrapped = (np.concatenate(poses) + np.pi) % (2 * np.pi)
    gaussian = ndtri((wrapped.argsort(axis=0).argsort(axis=0) + 0.5) / len(wrapped))
    views = torch.tensor(gaussian, dtype=torch.float32).view(2, -1, 2)
    objective = create_objective(settings.loss, settings.lamb)
    oracle_settings = settings.model_copy(update={"latent_dims": 2, "directions": 4})
    batches = list(draw_batches(oracle_settings, len(poses[0]), 0, torch.device("cpu")))

    def compute_loss(batch, directions):
        # Like the encoder's last batch norm, this removes the batch's sampling noise in mean and variance.
        standardized = (batch - batch.mean(1, keepdim=True)) / batch.std(1, keepdim=True)
        return [objective(scale * standardized, directions)["total"] for scale in (0.6, 0.8, 0.9, 0.95, 1)]

    return np.mean([compute_loss(views[:, rows], directions) for rows, directions in batches], axis=0).min()


def run_study(descriptions, on_result=lambda description, result: None):
    slots, runs = list_device_slots("auto", 4), []
    for description in descriptions:
        source, *values = (item.split("=") for item in description.split(","))
        values = dict(values)
        dataset_key = *source, int(values.pop("n_train", 100_000))
        datasets = render_datasets(*dataset_key, int(values.pop("size_px", 64)))
        runs.append((description, sample_pairs(*dataset_key), *datasets, TrainingSettings(**values)))

    def train(description, poses, pairs, eval_set, settings):
        result = train_encoder(pairs, eval_set, settings, device=slots[0].name)
        on_result(description, result)
        scores, curve = result.evaluation.scores, np.array(result.log["r2_hz"])
        columns = {
            "r2_hz": [scores["r2_hz"]],
            "by joint": scores["r2_hz_per_dim"],
            "r2_zh": [scores["r2_zh"]],
            "nonlinear": compute_nonlinear_scores(eval_set.poses, result.evaluation.embeddings),
        }
        summary = "; ".join(f"{name} {' '.join(f'{value:.3f}' for value in row)}" for name, row in columns.items())
        losses = f"loss {result.log['total'][-1]:.4f}, of the angles {compute_oracle_loss(poses, settings):.4f}"
        escape = f"over 0.8 in epoch {np.argmax(curve > 0.8) + 1}" if curve.max() > 0.8 else "never over 0.8"
        print(f"{description}: {summary}; {losses}; {escape}", flush=True)

    with ThreadPoolExecutor(len(slots)) as executor:
        for future in [executor.submit(train, *run) for run in runs]:
            future.result()


if __name__ == "__main__":
    run_study(sys.argv[1:])
