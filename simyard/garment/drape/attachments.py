"""Relating a garment to its body: attachment constraints, body part assignment and layer order."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from simyard.garment.body.model import Body, BodyPart
from simyard.garment.config import Options
from simyard.garment.drape.layout import ARM_PARTS, LEG_PARTS, find_nearest_part, infer_layout, sample_body_parts_cm
from simyard.garment.geometry.arrays import FloatArray, IndexArray
from simyard.garment.pattern.meshing import GarmentMesh

_PANEL_SAMPLE_COUNT = 64
_LABEL_PARTS = {"body": BodyPart.BODY, "arm": BodyPart.LEFT_ARM, "leg": BodyPart.LEGS}
_COLLAR_INSET_CM = 1.0
_DEPTH_TOLERANCE_CM = 1.0


class Attachment(NamedTuple):
    """One-sided springs that act on `vertices` while `dot(direction, position) < limit_cm`."""

    vertices: IndexArray
    direction: tuple[float, float, float]
    limit_cm: float
    stiffness: float
    damping: float


def build_attachments(mesh: GarmentMesh, body: Body, options: Options) -> list[Attachment]:
    """Return the enabled attachments at the mesh's labelled edges or, if it has none, at the inferred ones."""
    if not options.enable_attachment_constraint:
        return []
    measurements = body.measurements
    half_neck_cm = measurements.neck_w / 2 - _COLLAR_INSET_CM
    half_spaces = {
        "lower_interface": ((0.0, 1.0, 0.0), measurements.waist_height_cm),
        "strapless_top": ((0.0, 1.0, 0.0), measurements.armpit_height_cm),
        "right_collar": ((1.0, 0.0, 0.0), -half_neck_cm),
        "left_collar": ((-1.0, 0.0, 0.0), -half_neck_cm),
    }
    labels = mesh.labels if half_spaces.keys() & mesh.labels else _infer_labels(mesh, body)
    springs = zip(
        options.attachment_label_names, options.attachment_stiffness, options.attachment_damping, strict=False
    )
    return [
        Attachment(labels[label], *half_spaces[label], stiffness, damping)
        for label, stiffness, damping in springs
        if label in labels
    ]


def _infer_labels(mesh: GarmentMesh, body: Body) -> dict[str, IndexArray]:
    attached_edges = infer_layout(mesh.pattern, body).attached_edges
    labels = {label: mesh.collect_vertices(edges) for label, edges in attached_edges.items()}
    if (collar := labels.pop("collar", None)) is not None:
        is_left = mesh.initial_positions_cm[collar, 0] > 0
        labels |= {"left_collar": collar[is_left], "right_collar": collar[~is_left]}
    return labels


@lru_cache(maxsize=1)
def assign_body_parts(mesh: GarmentMesh, body: Body) -> IndexArray:
    """Return each vertex's body part. A panel's label overrides the inferred kind of part; the nearest limb is used."""
    layout, parts = infer_layout(mesh.pattern, body), []
    for index, panel in enumerate(mesh.pattern.panels):
        part = _LABEL_PARTS.get(panel.label or "", layout.panel_parts[index])
        if part in ARM_PARTS or (part == BodyPart.LEGS and layout.has_trouser_legs[index]):
            flat_points_cm = mesh.flat_points_cm[mesh.point_panels == index]
            points_cm = panel.transform_to_world(flat_points_cm[:: -(-len(flat_points_cm) // _PANEL_SAMPLE_COUNT)])
            part = find_nearest_part(body.lift_points(points_cm), body, ARM_PARTS if part in ARM_PARTS else LEG_PARTS)
        parts.append(part)
    return np.array(parts)[mesh.vertex_panels]


@lru_cache(maxsize=8)
def compute_part_axes_cm(body: Body) -> FloatArray:
    """Return the end points of each body part's principal axis, shape (part_count, 2, 3)."""
    axes = np.zeros((len(BodyPart), 2, 3))
    for part, points in sample_body_parts_cm(body).items():
        center = points.mean(axis=0)
        direction = np.linalg.svd(points - center, full_matrices=False).Vh[0]
        projections = (points - center) @ (direction := direction * np.copysign(1.0, direction[1]))
        axes[part] = center + np.outer([projections.min(), projections.max()], direction)
    axes[BodyPart.LEGS] = (axes[BodyPart.LEFT_LEG] + axes[BodyPart.RIGHT_LEG]) / 2
    return axes


def assign_layers(mesh: GarmentMesh) -> IndexArray:
    """Return each vertex's layer index, increasing from the body outward.

    Connected pieces are ordered by their initial extent in z, then by the height of their top.
    """
    pieces = [mesh.initial_positions_cm[mesh.vertex_pieces == piece] for piece in range(mesh.vertex_pieces.max() + 1)]
    depths = [round(np.ptp(piece[:, 2]) / _DEPTH_TOLERANCE_CM) for piece in pieces]
    order = np.lexsort(([piece[:, 1].max() for piece in pieces], depths))
    return np.argsort(order)[mesh.vertex_pieces]
