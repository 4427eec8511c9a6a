"""Detecting self-intersections of a closed polygon, and removing small ones."""

import numpy as np

from simyard.garment.geometry.arrays import FloatArray, IndexArray, compute_norms, cross_2d

MAX_OVERLAP_CM = 0.3
"""Overlaps up to this depth are repaired. GarmentCode's narrow straps and sharp corners produce them."""

_BLOCK_SIZE = 256
_MAX_INTERSECTIONS = 32
_MAX_ITERATIONS = 6


class SelfIntersectionError(Exception):
    """Two segments, identified by the indices of their start points, overlap too deeply to repair."""

    def __init__(self, first: int, second: int) -> None:
        self.segment_indices = (first, second)


def remove_small_overlaps(outline_cm: FloatArray, overlap_cm: float = MAX_OVERLAP_CM) -> FloatArray:
    """Return the outline, shape (n, 2), with overlaps of up to `overlap_cm` separated.

    Raises:
        SelfIntersectionError: If an intersection remains.
    """
    pairs = initial_pairs = find_intersections(outline_cm)
    for _ in range(_MAX_ITERATIONS):
        if not 0 < len(pairs) <= _MAX_INTERSECTIONS:
            break
        outline_cm = outline_cm + _compute_separation_directions(outline_cm, pairs) * overlap_cm / 2 / _MAX_ITERATIONS
        pairs = find_intersections(outline_cm)
    if len(pairs):
        raise SelfIntersectionError(*initial_pairs[0])
    return outline_cm


def find_intersections(outline: FloatArray) -> IndexArray:
    """Return pairs of intersecting segments, shape (n, 2), stopping early beyond `_MAX_INTERSECTIONS`."""
    ends = np.roll(outline, -1, axis=0)
    edge_vectors = ends - outline
    (left, bottom), (right, top) = np.minimum(outline, ends).T, np.maximum(outline, ends).T
    intersections = np.zeros((0, 2), dtype=int)
    for block_start in range(0, len(outline), _BLOCK_SIZE):
        rows = slice(block_start, block_start + _BLOCK_SIZE)
        overlap = (left[rows, None] <= right) & (right[rows, None] >= left)
        overlap &= (bottom[rows, None] <= top) & (top[rows, None] >= bottom)
        pairs = np.argwhere(overlap) + np.array([block_start, 0])
        index_distance = pairs[:, 1] - pairs[:, 0]
        pairs = pairs[(index_distance > 1) & (index_distance < len(outline) - 1)]
        swapped_pairs = pairs[:, ::-1]
        starts_left = cross_2d(edge_vectors[swapped_pairs], outline[pairs] - outline[swapped_pairs]) > 0
        ends_left = cross_2d(edge_vectors[swapped_pairs], ends[pairs] - outline[swapped_pairs]) > 0
        intersections = np.vstack([intersections, pairs[(starts_left != ends_left).all(axis=1)]])
        if len(intersections) > _MAX_INTERSECTIONS:
            break
    return intersections


def _compute_separation_directions(outline: FloatArray, pairs: IndexArray) -> FloatArray:
    """Return, for each point, a direction that shrinks the overlap that it bounds, or zero.

    The winding number beside the outline changes by one at each intersection. Where it differs from its dominant value,
    the outline lies on the wrong side of another section, and the sign of the difference gives the side.
    """
    edge_vectors = np.roll(outline, -1, axis=0) - outline
    crossing_signs = np.sign(cross_2d(edge_vectors[pairs[:, ::-1]], edge_vectors[pairs])).astype(int)
    winding_changes = np.bincount(pairs.ravel(), crossing_signs.ravel(), len(outline)).astype(int)
    winding_numbers = winding_changes.cumsum()
    dominant_winding = (
        np.bincount(winding_numbers - winding_numbers.min(), compute_norms(edge_vectors)).argmax()
        + winding_numbers.min()
    )
    overlap_signs = np.sign(2 * (winding_numbers - dominant_winding) - winding_changes)
    for segment, other in np.vstack([pairs, pairs[:, ::-1]]):
        overlap_signs[segment] = overlap_signs[segment] or overlap_signs[other]  # A segment may enter and exit.
    normals = (
        overlap_signs[:, None]
        * np.stack([-edge_vectors[:, 1], edge_vectors[:, 0]], axis=1)
        / compute_norms(edge_vectors)[:, None]
    )
    normals += np.roll(normals, 1, axis=0)
    directions: FloatArray = normals / np.maximum(compute_norms(normals), 1.0)[:, None]
    return directions
