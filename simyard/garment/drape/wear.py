"""Deciding from geometry alone whether a draped garment is worn."""

from dataclasses import dataclass

import numpy as np

from simyard.garment.body.model import Body, BodyPart
from simyard.garment.drape.attachments import compute_part_axes_cm
from simyard.garment.drape.layout import ARM_PARTS, extract_arms, infer_layout, sample_body_parts_cm
from simyard.garment.drape.queries import find_points_near_body
from simyard.garment.geometry.arrays import BoolArray, FloatArray
from simyard.garment.pattern.meshing import GarmentMesh

_MAX_SLEEVE_DISTANCE_CM = 5.0
_SLEEVE_SAMPLE_COUNT = 500
_MAX_ANGULAR_GAP = np.pi

# As fractions of the body's height.
_KNEE_HEIGHT = 0.28
_ANKLE_HEIGHT = 0.12


@dataclass(frozen=True, eq=False)
class ClothState:
    """One garment's mesh, body and current vertex positions."""

    mesh: GarmentMesh
    body: Body
    positions_cm: FloatArray


def find_misplaced_piece(cloth: ClothState) -> str | None:
    """Return the reason if a piece is placed below the knees and extends below the soles, or None."""
    mesh, body = cloth.mesh, cloth.body
    for piece in range(mesh.vertex_pieces.max() + 1):
        in_piece = mesh.vertex_pieces == piece
        heights_cm = cloth.positions_cm[in_piece, 1]
        if heights_cm.min() < 0 and heights_cm.max() < _KNEE_HEIGHT * body.measurements.height:
            return (
                f"{describe_piece(cloth, in_piece)} is placed below the body, from y = {heights_cm.min():.0f} to "
                f"{heights_cm.max():.0f} cm; the soles are at y = 0"
            )
    return None


def find_unworn_piece(cloth: ClothState, touches_body: BoolArray) -> str | None:
    """Return the reason if a piece is on the feet or the head, has empty sleeves, or does not surround the body."""
    mesh, measurements = cloth.mesh, cloth.body.measurements
    heights_cm = cloth.positions_cm[:, 1]
    in_sleeve = np.isin(infer_layout(mesh.pattern, cloth.body).panel_parts, ARM_PARTS)[mesh.vertex_panels]
    is_below_head = heights_cm < measurements.nape_height_cm
    for piece in range(mesh.vertex_pieces.max() + 1):
        in_piece = mesh.vertex_pieces == piece
        if heights_cm[in_piece].max() < _ANKLE_HEIGHT * measurements.height:
            return f"{describe_piece(cloth, in_piece)} is not worn: it lies on the feet"
        if (in_piece & in_sleeve).any() and not _is_near_arms(cloth, in_piece & in_sleeve):
            return f"{describe_piece(cloth, in_piece)} fell off: its sleeves are not on the arms"
    if not (touches_body & is_below_head).any():
        return "the garment is not worn: it lies on the head"
    axes_cm = compute_part_axes_cm(cloth.body)[[*sample_body_parts_cm(cloth.body), BodyPart.LEGS]]
    if not any(_surrounds_axis(cloth.positions_cm[is_below_head], *axis_cm) for axis_cm in axes_cm):
        return "the garment is not worn: it surrounds neither the trunk nor a limb"
    return None


def describe_piece(cloth: ClothState, in_piece: BoolArray) -> str:
    return f"the piece with panel {cloth.mesh.pattern.panels[cloth.mesh.vertex_panels[in_piece][-1]].name!r}"


def _is_near_arms(cloth: ClothState, is_selected: BoolArray) -> bool:
    points_cm = cloth.positions_cm[is_selected]
    samples_cm = points_cm[:: 1 + len(points_cm) // _SLEEVE_SAMPLE_COUNT]
    return bool(find_points_near_body(extract_arms(cloth.body), samples_cm, _MAX_SLEEVE_DISTANCE_CM).any())


def _surrounds_axis(points_cm: FloatArray, start_cm: FloatArray, end_cm: FloatArray) -> bool:
    """Return whether the points beside a segment span over half of the angles around it."""
    direction, *normals = np.linalg.svd((end_cm - start_cm)[None]).Vh
    offsets_cm = points_cm - (start_cm + end_cm) / 2
    offsets_cm = offsets_cm[np.abs(offsets_cm @ direction) < np.linalg.norm(end_cm - start_cm) / 2]
    angles = np.sort(np.arctan2(offsets_cm @ normals[0], offsets_cm @ normals[1]))
    return bool(len(angles) and np.diff(angles, append=angles[0] + 2 * np.pi).max() < _MAX_ANGULAR_GAP)
