"""Adjusting the box mesh, so that its seams do not close through the hands, the arms or the feet."""

from typing import NamedTuple

import numpy as np

from simyard.garment.body.model import Body, BodyPart
from simyard.garment.drape.attachments import assign_body_parts, compute_part_axes_cm
from simyard.garment.drape.layout import ARM_PARTS, LEG_PARTS
from simyard.garment.geometry.arrays import BoolArray, FloatArray, IndexArray
from simyard.garment.pattern.curves import rotate_left
from simyard.garment.pattern.meshing import GarmentMesh

_ANKLE_HEIGHT = 0.08
"""As a fraction of the body's height."""
_FIRST_STATION, _WRIST_POSITION = 0.25, 0.68
"""As fractions of an arm's length from the shoulder. An arm is compared with its sleeve at stations along it."""
_STATION_SPACING_CM = 2.0
_SEAM_MARGIN_CM = 3.0
_MAX_NARROW_CUFF_CM = 14.0
"""The flat width up to which a cuff could close through the hand."""
_MAX_SHIFT_CM = 7.5
"""A sleeve that is further from its arm is misplaced, and is left there."""


class _ArmFrame(NamedTuple):
    """Coordinates along and across an arm, seen from the front, with the origin at the shoulder."""

    shoulder_cm: FloatArray
    axes: FloatArray
    """The two unit vectors as rows. The second is the first rotated counter-clockwise."""
    length_cm: float

    def transform_to_local(self, points_cm: FloatArray) -> FloatArray:
        return (points_cm[:, :2] - self.shoulder_cm) @ self.axes.T


def _compute_arm_frame(body: Body, arm: BodyPart) -> _ArmFrame:
    hand_cm, shoulder_cm = compute_part_axes_cm(body)[arm, :, :2]
    length_cm = float(np.linalg.norm(hand_cm - shoulder_cm))
    direction = (hand_cm - shoulder_cm) / length_cm
    return _ArmFrame(shoulder_cm, np.array([direction, rotate_left(direction)]), length_cm)


def compute_start_positions_cm(mesh: GarmentMesh, body: Body) -> FloatArray:
    """Return the positions from which a drape starts, in the body's frame."""
    positions_cm = body.lift_points(mesh.initial_positions_cm)
    parts = assign_body_parts(mesh, body)
    _raise_trouser_hems(positions_cm, np.flatnonzero(np.isin(parts, LEG_PARTS)), body)
    for arm in ARM_PARTS:
        if (parts == arm).any():
            _align_sleeve(positions_cm, mesh, parts == arm, body, arm)
    return positions_cm


def find_sleeve_undersides(mesh: GarmentMesh, body: Body) -> BoolArray:
    """Return which vertices are in a sleeve, and are placed below its arm's axis."""
    parts, is_below = assign_body_parts(mesh, body), np.zeros(mesh.vertex_count, dtype=bool)
    for arm in ARM_PARTS:
        if (in_sleeve := parts == arm).any():
            frame = _compute_arm_frame(body, arm)
            across_cm = frame.transform_to_local(body.lift_points(mesh.initial_positions_cm[in_sleeve]))[:, 1]
            is_below[in_sleeve] = across_cm * frame.axes[1, 1] < 0
    return is_below


def _raise_trouser_hems(positions_cm: FloatArray, leg_vertices: IndexArray, body: Body) -> None:
    """Compress trouser legs, in place, to end above the feet."""
    heights_cm, ankle_cm = positions_cm[leg_vertices, 1], _ANKLE_HEIGHT * body.measurements.height
    if len(heights_cm) and heights_cm.min() < ankle_cm < (top_cm := float(heights_cm.max())) / 2:
        positions_cm[leg_vertices, 1] = np.interp(heights_cm, [float(heights_cm.min()), top_cm], [ankle_cm, top_cm])


def _align_sleeve(positions_cm: FloatArray, mesh: GarmentMesh, in_sleeve: BoolArray, body: Body, arm: BodyPart) -> None:
    """In place, compress a narrow sleeve to end at the wrist, and shear it until the arm lies between its seams."""
    frame = _compute_arm_frame(body, arm)
    cloth_cm, length_cm = frame.transform_to_local(positions_cm), frame.length_cm
    seam_edges = mesh.edges[(in_sleeve & mesh.is_seam_vertex).take(mesh.edges.T).all(axis=0)]
    wrist_cm, end_cm = _WRIST_POSITION * length_cm, float(cloth_cm[in_sleeve, 0].max())
    cuffs_cm = [
        _find_crossings_cm(cloth_cm[seam_edges], station_cm)
        for station_cm in np.arange(wrist_cm, min(end_cm, length_cm), _STATION_SPACING_CM)
    ]
    if any(len(seams) and _STATION_SPACING_CM < np.ptp(seams) < _MAX_NARROW_CUFF_CM for seams in cuffs_cm):
        cloth_cm[cloth_cm[:, 0] > 0, 0] *= wrist_cm / end_cm

    arm_cm = frame.transform_to_local(body.vertices_cm[body.vertex_parts == arm])
    stations_cm, shifts_cm = [0.0], [0.0]
    for station_cm in np.arange(_FIRST_STATION * length_cm, length_cm, _STATION_SPACING_CM):
        seams = _find_crossings_cm(cloth_cm[seam_edges], station_cm)
        skin = arm_cm[np.abs(arm_cm[:, 0] - station_cm) < _STATION_SPACING_CM, 1]
        if len(seams) and len(skin) and (slack_cm := np.ptp(seams) - np.ptp(skin)) > -np.ptp(skin) / 3:
            margin_cm = min(slack_cm / 2, _SEAM_MARGIN_CM)
            stations_cm.append(station_cm)
            shifts_cm.append(np.clip(0, skin.max() + margin_cm - seams.max(), skin.min() - margin_cm - seams.min()))
    if np.abs(shifts_cm).max() <= _MAX_SHIFT_CM:
        cloth_cm[:, 1] += np.interp(cloth_cm[:, 0], stations_cm, shifts_cm)
        positions_cm[in_sleeve, :2] = cloth_cm[in_sleeve] @ frame.axes + frame.shoulder_cm


def _find_crossings_cm(segments_cm: FloatArray, station_cm: float) -> FloatArray:
    """Return the position across the arm of each segment, shape (n, 2, 2), that passes the station."""
    crossings_cm: FloatArray = segments_cm[(segments_cm[:, :, 0] < station_cm).sum(axis=1) == 1, :, 1].mean(axis=1)
    return crossings_cm
