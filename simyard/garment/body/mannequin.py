"""A procedural mannequin, so that the demo and the tests need no scanned body."""

import json
from collections.abc import Sequence
from functools import cache

import numpy as np
import yaml

from simyard.garment.body.model import Body, BodyPart, Measurements
from simyard.garment.geometry.arrays import FloatArray, IndexArray, Surface, sum_by_group
from simyard.garment.meshfiles import format_obj

_GRID_SPACING_CM = 2.0
_GRID_MIN_CM, _GRID_MAX_CM = np.array([-67.0, -3.0, -18.0]), np.array([68.1, 176.0, 22.0])
_BLEND_RADIUS_CM = 3.0

_TORSO_CM = np.array(
    # Columns: y, half-width, half-depth and z offset.
    [
        (78, 9.0, 6.0, 0.0),
        (82, 16.0, 10.5, -0.5),
        (89, 18.0, 12.5, -1.0),
        (98, 16.5, 11.5, -0.5),
        (108, 14.0, 10.5, 0.5),
        (118, 15.0, 11.3, 1.0),
        (128, 16.3, 12.2, 1.0),
        (137, 16.5, 10.0, -0.5),
        (142, 14.0, 7.5, -1.5),
        (147, 6.0, 5.0, -1.5),
    ]
)
# Each limb is a chain of spheres: x, y, z and radius. The right side mirrors the left.
_HEAD_CM = [(0, 144, -1.5, 5.8), (0, 153, -0.5, 5.3), (0, 157, 1.5, 6.8), (0, 163.5, 0, 8.5)]
_ARM_CM = [(8, 141, -1.5, 4.5), (17.5, 137.5, -1.5, 5.4), (37, 117.5, -1.5, 4.0), (54, 100, 0, 2.7), (61, 92, 1, 3.0)]
_LEG_CM = [(9.5, 85, 0, 8.2), (12, 48, 0.5, 5.4), (13, 34, -1, 5.5), (14.5, 6, -1, 3.4), (15.5, 3, 12, 3.0)]

_MEASUREMENTS = Measurements(height=172.0, head_l=26.0, waist_line=38.0, armscye_depth=15.0, neck_w=17.0)


@cache
def build_mannequin() -> Body:
    """Return a 172 cm adult with arms at 45 degrees and legs apart. The result is cached."""
    axes = [
        np.arange(low, high, _GRID_SPACING_CM, dtype=np.float32)
        for low, high in zip(_GRID_MIN_CM, _GRID_MAX_CM, strict=True)
    ]
    grid_cm = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    cells, faces = _extract_surface_net(_compute_smooth_union(_compute_signed_distances_cm(grid_cm)))
    vertices_cm = _GRID_MIN_CM + cells * _GRID_SPACING_CM
    is_left = vertices_cm[:, 0] > 0
    arm, leg = (
        np.where(is_left, BodyPart.LEFT_ARM, BodyPart.RIGHT_ARM),
        np.where(is_left, BodyPart.LEFT_LEG, BodyPart.RIGHT_LEG),
    )
    parts = np.choose(
        np.argmin(_compute_signed_distances_cm(vertices_cm), axis=0), [BodyPart.BODY, BodyPart.BODY, arm, leg]
    )
    parts[(np.abs(vertices_cm[:, 0]) < _ARM_CM[1][0]) & (parts == arm)] = BodyPart.BODY  # The shoulders.
    vertices_cm[:, 1] = np.maximum(vertices_cm[:, 1], 0.0)
    return Body("mannequin", vertices_cm, faces, parts.astype(np.int32), _MEASUREMENTS)


def format_mannequin_files() -> dict[str, str]:
    """Return the text of the mannequin's mesh, measurements and label files, by file name."""
    body = build_mannequin()
    labels = {
        BodyPart(part).name.lower(): np.flatnonzero(body.vertex_parts == part).tolist()
        for part in set(body.vertex_parts)
    }
    return {
        "mannequin.obj": format_obj(Surface(body.vertices_cm / 100, body.faces)),
        "mannequin.yaml": yaml.safe_dump({"body": body.measurements.model_dump()}),
        "mannequin_segmentation.json": json.dumps(labels),
    }


def _compute_signed_distances_cm(points_cm: FloatArray) -> list[FloatArray]:
    """Return approximate signed distances to the torso, the head, the nearer arm and the nearer leg."""
    x, y, z = np.abs(points_cm[..., 0]), points_cm[..., 1], points_cm[..., 2]
    heights, *profiles = _TORSO_CM.T
    width, depth, z_offset = (np.interp(y, heights, profile) for profile in profiles)
    torso = np.maximum(
        (np.hypot(x / width, (z - z_offset) / depth) - 1) * depth, np.maximum(heights[0] - y, y - heights[-1])
    )

    def compute_limb_distances(spheres: Sequence[Sequence[float]]) -> FloatArray:
        distances = []
        for (*start, radius), (dx, dy, dz, radius_change) in zip(
            spheres, np.diff(spheres, axis=0).tolist(), strict=False
        ):
            px, py, pz = x - start[0], y - start[1], z - start[2]
            fraction = np.clip((px * dx + py * dy + pz * dz) / (dx**2 + dy**2 + dz**2), 0, 1)
            axis_distance = np.sqrt((px - fraction * dx) ** 2 + (py - fraction * dy) ** 2 + (pz - fraction * dz) ** 2)
            distances.append(axis_distance - radius - fraction * radius_change)
        return np.asarray(np.minimum.reduce(distances))

    return [torso, compute_limb_distances(_HEAD_CM), compute_limb_distances(_ARM_CM), compute_limb_distances(_LEG_CM)]


def _compute_smooth_union(distances_cm: list[FloatArray]) -> FloatArray:
    """Return the polynomial smooth minimum of the signed distances."""
    union = distances_cm[0]
    for other in distances_cm[1:]:
        union = np.minimum(union, other) - np.maximum(_BLEND_RADIUS_CM - np.abs(union - other), 0) ** 2 / (
            4 * _BLEND_RADIUS_CM
        )
    return union


def _extract_surface_net(field: FloatArray) -> tuple[FloatArray, IndexArray]:
    """Mesh the zero level set of a sampled field with surface nets, in grid units."""
    quads, zero_crossings = [], []
    for axis, step in enumerate(np.eye(3, dtype=int)):
        starts = np.argwhere(np.diff(field < 0, axis=axis))
        start_values, end_values = field[*starts.T], field[*(starts + step).T]
        zero_crossings.append(starts + np.outer(start_values / (start_values - end_values), step))
        u, v = np.roll(step, 1), np.roll(step, 2)
        cells = np.stack(
            [np.ravel_multi_index((starts - offset).T, field.shape) for offset in (u + v, v, 0, u)], axis=1
        )
        quads.append(np.where(start_values[:, None] < 0, cells, cells[:, ::-1]))
    cell_indices, corners = np.unique(np.concatenate(quads), return_inverse=True)
    sums = sum_by_group(corners.ravel(), np.repeat(np.concatenate(zero_crossings), 4, axis=0), len(cell_indices))
    return sums / np.bincount(corners.ravel())[:, None], corners[:, [[0, 1, 2], [0, 2, 3]]].reshape(-1, 3)
