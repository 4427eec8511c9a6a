"""Checks that a body mesh is closed, is in the patterns' frame, and agrees with its part labels."""

import math

import numpy as np

from simyard.garment.body.model import BodyPart
from simyard.garment.geometry.arrays import (
    BoolArray,
    FloatArray,
    IndexArray,
    compute_norms,
    get_face_edges,
    label_components,
)

_MAX_CENTER_OFFSET_CM = 15.0
_MAX_YAW_DEGREES = 15.0
_MAX_TILT_DEGREES = 10.0
_MIN_TOE_OFFSET = 0.01
"""Offset of the soles from the ankles, as a fraction of the height, that shows a direction. Adults have about 0.04."""
_MAX_MISPLACED_FRACTION = 0.1
_MAX_ISOLATED_FRACTION = 0.01
_UNLABELLED_FRACTION = 0.002
"""Label files omit a few vertices, which then count as `body` wherever they are."""
_FRAME = "a body must stand with y up, facing +z, with its left at +x"


def count_boundary_edges(vertices: FloatArray, faces: IndexArray) -> int:
    """Return the number of edges that border a hole. Vertices duplicated along texture seams are merged first."""
    edges = get_face_edges(_weld_vertices(vertices)[faces]).reshape(-1, 2)
    edges = edges[edges[:, 0] != edges[:, 1]]
    _, use_counts = np.unique(edges.min(axis=1) * len(vertices) + edges.max(axis=1), return_counts=True)
    return int(np.count_nonzero(use_counts % 2))


def validate_center(center_cm: FloatArray) -> None:
    """Raise ValueError unless the center of volume is near the y axis."""
    x_cm, _, z_cm = center_cm
    if not math.hypot(x_cm, z_cm) <= _MAX_CENTER_OFFSET_CM:
        raise ValueError(
            f"is centred at x = {x_cm / 100:.2f} m, z = {z_cm / 100:.2f} m, but patterns are placed around "
            f"x = z = 0: a body must stand within {_MAX_CENTER_OFFSET_CM / 100:g} m of there"
        )


def validate_orientation(vertices_cm: FloatArray, faces: IndexArray) -> None:
    """Raise ValueError unless the shape is upright, is widest along x, and has feet that do not point to -z.

    Triangles are weighted by area, so the result does not depend on the mesh density.
    """
    a, b, c = vertices_cm[faces.T]
    areas = compute_norms(np.cross(b - a, c - a))
    centers = _normalize_height((a + b + c) / 3)

    def compute_band_center(bottom: float, top: float) -> FloatArray:
        weights = areas * ((centers[:, 1] >= bottom) & (centers[:, 1] <= top))
        center: FloatArray = weights @ centers / (weights.sum() or np.nan)  # NaN fails each comparison below.
        return center

    x, y, z = compute_band_center(0.6, 0.9) - compute_band_center(0.1, 0.4)
    if (tilt_degrees := math.degrees(math.atan2(math.hypot(x, z), y))) > _MAX_TILT_DEGREES:
        raise ValueError(f"leans {tilt_degrees:.0f} degrees from vertical (at most {_MAX_TILT_DEGREES:g}); {_FRAME}")
    (xx, xz), (_, zz) = np.cov(centers[:, ::2].T, aweights=areas)
    if (yaw_degrees := abs(math.degrees(math.atan2(2 * xz, xx - zz))) / 2) > _MAX_YAW_DEGREES:
        raise ValueError(f"is rotated by {yaw_degrees:.0f} degrees about y (at most {_MAX_YAW_DEGREES:g}); {_FRAME}")
    # The crown is narrower than a pair of feet.
    lateral = np.abs(centers[:, 0] - compute_band_center(0, 1)[0])
    if lateral[centers[:, 1] < 0.03].max() < 0.06 < lateral[centers[:, 1] > 0.97].max() < 0.2:
        raise ValueError(f"is upside down; {_FRAME}")
    if (compute_band_center(0, 0.03) - compute_band_center(0.06, 0.1))[2] < -_MIN_TOE_OFFSET:
        raise ValueError(f"faces -z, judging by its feet; {_FRAME}")


def validate_labels(vertices_cm: FloatArray, faces: IndexArray, vertex_parts: IndexArray) -> None:
    """Raise ValueError unless each part is one patch of the surface and lies where that part of a body does."""
    welded = _weld_vertices(vertices_cm)
    parts = np.zeros_like(vertex_parts)
    np.maximum.at(parts, welded, vertex_parts)
    faces = welded[faces]
    used = np.flatnonzero(np.bincount(faces.ravel()))
    isolated_count = _count_isolated_vertices(
        faces, np.where(parts == BodyPart.FACE_INTERNAL, BodyPart.BODY, parts), used
    )
    if isolated_count > _MAX_ISOLATED_FRACTION * len(used):
        raise ValueError(
            f"{isolated_count:,} of {len(used):,} vertices are disconnected from the rest of their part; "
            "the labels are for another vertex order"
        )

    x, y, _ = _normalize_height(vertices_cm[used]).T
    x, parts = x - (np.percentile(x[y > 0.85], [1, 99]).mean()), parts[used]

    def require_majority(selected: BoolArray, valid: BoolArray, description: str) -> None:
        allowed_count = max(_MAX_MISPLACED_FRACTION * selected.sum(), _UNLABELLED_FRACTION * len(used))
        if (invalid_count := (selected & ~valid).sum()) > allowed_count:
            raise ValueError(f"{invalid_count:,} of the {selected.sum():,} vertices {description}")

    for side, sign, arm, leg in (
        ("left", 1, BodyPart.LEFT_ARM, BodyPart.LEFT_LEG),
        ("right", -1, BodyPart.RIGHT_ARM, BodyPart.RIGHT_LEG),
    ):
        outward = sign * x
        for part in (arm, leg):
            swapped = "are on the other side: left and right are swapped, or the mesh is mirrored (left is +x)"
            require_majority(parts == part, outward > -0.02, f"of {part.name.lower()} {swapped}")
        require_majority(parts == leg, y < 0.65, f"of {side}_leg are above the waist, or the mesh is upside down")
        require_majority(
            parts == arm, (y > 0.3) & (outward > 0.04), f"of {side}_arm are on the legs, the torso or the head"
        )
        require_majority((outward > 0.22) & (y > 0.35), parts == arm, f"on the {side} arm are not labelled {side}_arm")
        require_majority(
            (outward > 0.03) & (y > 0.08) & (y < 0.3), parts == leg, f"on the {side} shin are not {side}_leg"
        )
    require_majority(parts == BodyPart.FACE_INTERNAL, y > 0.75, "of face_internal are below the head")
    require_majority(
        (np.abs(x) < 0.04) & (y > 0.62) & (y < 0.75), parts == BodyPart.BODY, "on the chest are not labelled body"
    )


def _normalize_height(points: FloatArray) -> FloatArray:
    """Scale and shift points so that y runs from 0 to 1."""
    normalized: FloatArray = (points - np.array([0, points[:, 1].min(), 0])) / np.ptp(points[:, 1])
    return normalized


def _weld_vertices(vertices: FloatArray) -> IndexArray:
    """Return, for each vertex, the lowest index of a vertex at the same position."""
    order = np.lexsort(vertices.T)
    is_first = np.append(True, np.diff(vertices[order], axis=0).any(axis=1))
    welded = np.empty(len(vertices), dtype=int)
    welded[order] = order[is_first][is_first.cumsum() - 1]
    return welded


def _count_isolated_vertices(faces: IndexArray, parts: IndexArray, used: IndexArray) -> int:
    """Count the `used` vertices outside their part's largest patch. Separate shells, such as eyes, count separately."""
    edges = get_face_edges(faces).reshape(-1, 2)
    edges = edges[edges[:, 0] < edges[:, 1]]  # A closed surface has each edge once in each direction.
    is_internal = parts[edges[:, 0]] == parts[edges[:, 1]]
    patches = label_components(len(parts), edges[is_internal])
    shells = label_components(len(parts), patches[edges[~is_internal]])
    roots, sizes = np.unique(patches[used], return_counts=True)
    largest = np.zeros((len(parts), len(BodyPart)), dtype=int)
    np.maximum.at(largest, (shells[roots], parts[roots]), sizes)
    return int(len(used) - largest.sum())
