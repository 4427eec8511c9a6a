"""The metrics that compare a predicted sewing pattern with the true one. docs/evaluation.md defines each."""

import math
from statistics import fmean

import numpy as np
from scipy.optimize import linear_sum_assignment

from simyard.garment.geometry.arrays import FloatArray, compute_norms
from simyard.garment.pattern.model import EdgeRef, Panel, Pattern

_END_AND_MIDDLE = np.array([0.0, 0.5])


class _PanelFeatures:
    """A panel's corners and edge midpoints about its center, and that center's placed position."""

    def __init__(self, panel: Panel) -> None:
        corners_cm, midpoints_cm = np.stack([curve.evaluate(_END_AND_MIDDLE) for curve in panel.edges], axis=1)
        center_cm = corners_cm.mean(axis=0)
        self.panel, self.corners_cm, self.midpoints_cm = panel, corners_cm - center_cm, midpoints_cm - center_cm
        self.position_cm = panel.transform_to_world(center_cm[None])[0]


def compute_pattern_metrics(predicted: Pattern, truth: Pattern) -> dict[str, float]:
    """Return the metrics, with panels and edges matched by assignment, so that names and order do not matter."""
    own, true = ([_PanelFeatures(panel) for panel in pattern.panels] for pattern in (predicted, truth))
    offsets_cm = _compute_pairwise_distances(*(np.array([each.position_cm for each in side]) for side in (own, true)))
    sizes_cm = [np.sqrt([[each.panel.area_cm2] for each in side]) for side in (own, true)]
    matches = list(zip(*linear_sum_assignment(offsets_cm + _compute_pairwise_distances(*sizes_cm)), strict=True))
    true_edges = {
        EdgeRef(i, edge): EdgeRef(j, true_edge)
        for i, j in matches
        for edge, true_edge in zip(
            *linear_sum_assignment(_compute_pairwise_distances(own[i].midpoints_cm, true[j].midpoints_cm)), strict=True
        )
    }
    true_stitches = {frozenset(stitch[:2]) for stitch in truth.stitches}
    correct_count = sum(frozenset(map(true_edges.get, stitch[:2])) in true_stitches for stitch in predicted.stitches)
    own_count, true_count = len(predicted.stitches), len(truth.stitches)
    return {
        "panel_count_accuracy": float(len(own) == len(true)),
        "edge_count_accuracy": sum(len(own[i].corners_cm) == len(true[j].corners_cm) for i, j in matches) / len(true),
        "panel_l2_cm": fmean(_compute_corner_distance_cm(own[i].corners_cm, true[j].corners_cm) for i, j in matches),
        "rotation_error_deg": fmean(
            _compute_angle_deg(own[i].panel.rotation, true[j].panel.rotation) for i, j in matches
        ),
        "translation_error_cm": fmean(offsets_cm[match] for match in matches),
        "stitch_precision": correct_count / own_count if own_count else float(not true_count),
        "stitch_recall": correct_count / true_count if true_count else float(not own_count),
        "stitch_f1": 2 * correct_count / (own_count + true_count) if own_count + true_count else 1.0,
    }


def _compute_pairwise_distances(first: FloatArray, second: FloatArray) -> FloatArray:
    return compute_norms(first[:, None] - second[None])


def _compute_corner_distance_cm(first_cm: FloatArray, second_cm: FloatArray) -> float:
    """Return the mean distance of corners paired in loop order, or of nearest corners if their counts differ."""
    distances_cm, indices = _compute_pairwise_distances(first_cm, second_cm), np.arange(len(first_cm))
    if len(first_cm) != len(second_cm):
        return float(distances_cm.min(axis=0).mean() + distances_cm.min(axis=1).mean()) / 2
    pairings = np.concatenate([indices[:, None] + sign * indices for sign in (1, -1)]) % len(indices)
    return float(distances_cm[indices, pairings].mean(axis=1).min())


def _compute_angle_deg(first: FloatArray, second: FloatArray) -> float:
    """Return the angle between two rotation matrices, from their chordal distance."""
    return math.degrees(2 * math.asin(min(float(np.linalg.norm(first - second)) / math.sqrt(8), 1.0)))
