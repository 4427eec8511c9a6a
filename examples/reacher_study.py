"""An encoder and a loss of your own, for `simyard reacher train` and `sweep`.

simyard reacher train --encoder examples/reacher_study.py:build_mlp --loss examples/reacher_study.py:barlow_twins
"""

import torch
from torch import nn


def build_mlp(latent_dims, size_px):
    """Map normalized images, shape (n, 3, size_px, size_px), to embeddings, shape (n, latent_dims)."""
    return nn.Sequential(
        nn.AvgPool2d(4),
        nn.Flatten(),
        nn.Linear(3 * (size_px // 4) ** 2, 128),
        nn.BatchNorm1d(128),
        nn.GELU(),
        nn.Linear(128, latent_dims),
    )


def barlow_twins(first, second, lamb):
    """Pull the cross-correlation of the two views' embeddings towards the identity."""
    first, second = ((view - view.mean(0)) / (view.std(0) + 1e-6) for view in (first, second))
    correlation = first.T @ second / len(first)
    invariance = (1 - correlation.diagonal()).square().sum()
    redundancy = (correlation - torch.diag(correlation.diagonal())).square().sum()
    return {"invariance": invariance, "redundancy": redundancy, "total": invariance + lamb * redundancy}
