"""Metrics of how linearly embeddings `h` recover the joint angles `z`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from simyard.reacher.datasets.episodes import JOINTS

Matrix = NDArray[np.floating[Any]]


def _append_intercept(inputs: Matrix) -> Matrix:
    return np.column_stack([inputs, np.ones(len(inputs))])


def fit_probe(inputs: Matrix, targets: Matrix) -> Matrix:
    """Return least-squares weights, with the intercept in the last row."""
    return np.linalg.lstsq(_append_intercept(inputs), targets.astype(np.float64))[0]


def apply_probe(probe: Matrix, inputs: Matrix) -> Matrix:
    return _append_intercept(inputs) @ probe


def compute_r_squared(probe: Matrix, inputs: Matrix, targets: Matrix, *, pooled: bool = False) -> Matrix:
    """Return the R² of each output, or with `pooled` one for their summed variances. A constant output scores 0."""
    residual = np.square(targets - apply_probe(probe, inputs)).mean(axis=0)
    variance = targets.var(axis=0, dtype=np.float64)
    if pooled:
        residual, variance = residual.sum(keepdims=True), variance.sum(keepdims=True)
    score: Matrix = 1 - np.divide(residual, variance, out=np.ones_like(residual), where=variance > 0)
    return score


def _whiten(rows: Matrix) -> Matrix:
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(rows.T)))
    whitened: Matrix = (rows - rows.mean(axis=0)) @ (axes / np.sqrt(np.maximum(variances, 1e-12))) @ axes.T
    return whitened


def compute_orthogonal_error(z: Matrix, h: Matrix) -> float:
    """Return the relative residual of the best rotation or reflection between the whitened `h` and `z`."""
    z, h = _whiten(z), _whiten(h)
    left, _, right = np.linalg.svd(h.T @ z, full_matrices=False)
    return float(np.linalg.norm(h @ left @ right - z) / np.linalg.norm(z))


def compute_scores(z_fit: Matrix, h_fit: Matrix, z_eval: Matrix, h_eval: Matrix) -> dict[str, Any]:
    """Return the paper's metrics. Each probe is fitted on the first two arrays and evaluated on the last two."""
    hz = compute_r_squared(fit_probe(h_fit, z_fit), h_eval, z_eval)
    zh = compute_r_squared(fit_probe(z_fit, h_fit), z_eval, h_eval)
    sincos = {
        f"{wave.__name__}_{joint}": float(value)
        for wave in (np.sin, np.cos)
        for joint, value in zip(
            JOINTS, compute_r_squared(fit_probe(h_fit, wave(z_fit)), h_eval, wave(z_eval)), strict=True
        )
    }
    return {
        "r2_hz": float(hz.mean()),
        "r2_hz_per_dim": hz.tolist(),
        "r2_zh": float(zh.mean()),
        "r2_sincos": sum(sincos.values()) / len(sincos),
        "r2_sincos_per": sincos,
        "orth_error": compute_orthogonal_error(z_eval, h_eval),
    }
