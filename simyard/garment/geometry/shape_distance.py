"""Distances between two draped garments that depend little on where their folds fall."""

from typing import NamedTuple

import numpy as np

from simyard.garment.geometry.arrays import FloatArray, Surface, compute_norms

F_SCORE_THRESHOLD_CM = 1.0

_FOLD_DEPTH_CM = 2.0
_QUANTILE_LEVELS = (np.arange(64) + 0.5) / 64
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_DIRECTIONS = np.array(
    [np.roll([0, sign, _GOLDEN_RATIO], shift) / np.hypot(1, _GOLDEN_RATIO) for shift in range(3) for sign in (1, -1)]
    + np.eye(3).tolist()
)
"""The six axes of an icosahedron, and the three coordinate axes."""


class MeasuredSurface(NamedTuple):
    """A mesh's vertices, each with its share of the area and its distance to the other mesh."""

    vertices_cm: FloatArray
    areas_cm2: FloatArray
    distances_cm: FloatArray


def compute_vertex_areas_cm2(surface: Surface) -> FloatArray:
    """Return a third of the area of each vertex's triangles."""
    a, b, c = surface.vertices.astype(float)[surface.faces.T]
    face_areas_cm2 = compute_norms(np.cross(b - a, c - a)) / 2
    return np.bincount(surface.faces.ravel(), np.repeat(face_areas_cm2 / 3, 3), len(surface.vertices)).astype(float)


def compute_shape_distance_cm(first: MeasuredSurface, second: MeasuredSurface) -> float:
    """Return the areas' sliced Wasserstein distance, plus both mean surface distances beyond a fold's depth.

    Folds hardly change how area is distributed along an axis. The second term catches local differences that do not
    change it either, such as a neckline.
    """
    sliced_cm = np.abs(_compute_quantiles_cm(first) - _compute_quantiles_cm(second)).mean()
    excess_cm = [
        np.average(np.hypot(side.distances_cm, _FOLD_DEPTH_CM) - _FOLD_DEPTH_CM, weights=side.areas_cm2)
        for side in (first, second)
    ]
    return float(sliced_cm + sum(excess_cm))


def compute_f_score(first: MeasuredSurface, second: MeasuredSurface) -> float:
    """Return the harmonic mean of the two fractions of area within `F_SCORE_THRESHOLD_CM` of the other mesh."""
    precision, recall = (
        float(np.average(side.distances_cm < F_SCORE_THRESHOLD_CM, weights=side.areas_cm2)) for side in (first, second)
    )
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0


def _compute_quantiles_cm(surface: MeasuredSurface) -> FloatArray:
    quantiles_cm = []
    for projections_cm in _DIRECTIONS @ surface.vertices_cm.T:
        order = projections_cm.argsort()
        cumulative_cm2 = surface.areas_cm2.take(order).cumsum()
        quantiles_cm.append(
            np.interp(_QUANTILE_LEVELS * cumulative_cm2[-1], cumulative_cm2, projections_cm.take(order))
        )
    return np.array(quantiles_cm)
