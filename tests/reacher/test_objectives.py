"""The losses beside their definitions, and the interface of the user's code."""

from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

from simyard.errors import InputError
from simyard.reacher.config import TrainingSettings
from simyard.reacher.training.objective import create_objective
from simyard.reacher.training.user_code import check_user_code

VIEWS = np.random.default_rng(0).normal(0, (0.3, 2, 0.7), (2, 20, 3))


def compute_terms(loss, lamb):
    return {name: term.item() for name, term in create_objective(loss, lamb)(torch.tensor(VIEWS), None).items()}


def test_vicreg_matches_its_definition():
    covariances = np.array([np.cov(view.T) for view in VIEWS])
    variance = np.maximum(1 - np.sqrt(VIEWS.var(axis=1, ddof=1) + 1e-4), 0).mean()
    covariance = np.mean([np.square(matrix[~np.eye(3, dtype=bool)]).sum() / 3 for matrix in covariances])
    align = np.square(VIEWS - VIEWS.mean(axis=0)).mean()
    expected = {"align": align, "variance": variance, "covariance": covariance}
    assert compute_terms("vicreg", 0.1) == pytest.approx(
        expected | {"total": 4 * (variance + covariance) + 0.9 * align}
    )


def test_infonce_matches_its_definition():
    logits = -cdist(*VIEWS, "sqeuclidean") / 2
    expected = np.mean([logsumexp(logits, axis) - logits.diagonal() for axis in (0, 1)])
    assert compute_terms("infonce", 0.1) == pytest.approx({"total": expected})


@pytest.mark.parametrize(
    ("role", "code", "cause"),
    [
        ("encoder", "lambda dims: None", r"must be callable with \(latent_dims, size_px\)"),
        ("encoder", "3", "must be callable"),
        ("encoder", "lambda dims, size: 3", "must return a torch.nn.Module, not int"),
        ("encoder", "lambda dims, size: nn.Flatten()", "no parameters"),
        ("encoder", "lambda dims, size: nn.Conv2d(3, dims, size)", r"shape \(5, 2\), not \(5, 2, 1, 1\)"),
        ("loss", "lambda first, second: 0", r"must be callable with \(first, second, lamb\)"),
        ("loss", "lambda first, second, lamb: first - second", "must return a scalar tensor"),
        ("loss", "lambda first, second, lamb: {'loss': first.sum()}", "the key total"),
        ("loss", "lambda first, second, lamb: dict.fromkeys(['total', 'r2_hz'], first.sum())", "named r2_hz"),
        ("loss", "lambda first, second, lamb: first.sum().detach()", "no gradient"),
    ],
)
def test_code_that_breaks_the_interface_is_refused(role, code, cause):
    Path("broken.py").write_text(f"from torch import nn\ncode = {code}\n")
    with pytest.raises(InputError, match=cause):
        check_user_code(TrainingSettings(channels=1, **{role: "broken.py:code"}), 16)
