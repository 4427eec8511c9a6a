"""Uniform triangulation of a panel's outline, without inserting boundary points."""

import numpy as np
import pythoncdt as cdt

from simyard.garment.geometry.arrays import (
    BoolArray,
    FloatArray,
    IndexArray,
    compute_norms,
    compute_signed_area,
    get_face_edges,
)

VERTEX_DENSITY = 1.2
"""Interior vertices per squared unit of resolution, approximately that of GarmentCode's mesher."""

_MAX_EDGE_LENGTH = 1.43
_BOUNDARY_CLEARANCE = 0.55
_LATTICE_SPACING = np.array([1.0, np.sqrt(3) / 2]) / np.sqrt(VERTEX_DENSITY * np.sqrt(3) / 2)
_JITTER = 0.12
_COS, _SIN = np.cos(np.pi / 12), np.sin(np.pi / 12)
_LATTICE_ROTATION = np.array([[_COS, -_SIN], [_SIN, _COS]])
"""A lattice bends most easily along its three directions, so none is aligned with the panel's axes."""
_MAX_REFINEMENT_ITERATIONS = 8


def triangulate_outline(
    outline_cm: FloatArray, is_seam_point: BoolArray, resolution_cm: float
) -> tuple[FloatArray, IndexArray]:
    """Compute a constrained Delaunay triangulation with the outline's winding order.

    Args:
        outline_cm: A closed polygon with points at most `resolution_cm` apart, shape (n, 2).
        is_seam_point: Which outline points lie on a seam. No interior edge joins two of them, since another panel could
            contain the same edge.
        resolution_cm: The target edge length.

    Returns:
        The points [cm], starting with the outline's, and the faces.

    Raises:
        RuntimeError: If the outline touches itself.
    """
    boundary_count = len(outline_cm)
    lattice = _generate_interior_lattice(outline_cm @ _LATTICE_ROTATION / resolution_cm)
    points = np.vstack([outline_cm, lattice @ _LATTICE_ROTATION.T * resolution_cm])
    boundary_indices = np.arange(boundary_count, dtype=np.uintc)
    boundary_edges = np.stack([boundary_indices, np.roll(boundary_indices, -1)], axis=1)
    triangulation = cdt.Triangulation(cdt.VertexInsertionOrder.AUTO, cdt.IntersectingConstraintEdges.NOT_ALLOWED, 0.0)
    triangulation.insert_vertices(points)
    triangulation.insert_edges(boundary_edges)

    for _ in range(_MAX_REFINEMENT_ITERATIONS):
        points, faces = _extract_interior(triangulation)
        start, end = get_face_edges(faces).reshape(-1, 2).T
        is_boundary_edge = (end < boundary_count) & ((end - start == 1) | (end - start == boundary_count - 1))
        is_interior_edge = (start < end) & ~is_boundary_edge
        start, end = start[is_interior_edge], end[is_interior_edge]
        on_seam = np.pad(is_seam_point, (0, len(points) - boundary_count))
        is_too_long = compute_norms(points[end] - points[start]) > _MAX_EDGE_LENGTH * resolution_cm
        needs_split = is_too_long | (on_seam[start] & on_seam[end])
        if not needs_split.any():
            break
        triangulation.insert_vertices((points[start[needs_split]] + points[end[needs_split]]) / 2)
    else:
        points, faces = _extract_interior(triangulation)
    if len(faces) != 2 * len(points) - boundary_count - 2:
        raise RuntimeError("the triangles do not form a disc")
    return points, faces if compute_signed_area(outline_cm) > 0 else faces[:, ::-1]


def _extract_interior(triangulation: cdt.Triangulation) -> tuple[FloatArray, IndexArray]:
    """Return the points and faces inside the outline, without the three vertices of the super-triangle."""
    vertices = triangulation.vertices_array()[3:]
    is_inside = np.array(triangulation.calculate_triangle_depths()) > 0
    faces = triangulation.triangles_array()["vertices"][is_inside].astype(np.int64) - 3
    return np.stack([vertices["x"], vertices["y"]], axis=1), faces


def _generate_interior_lattice(outline: FloatArray) -> FloatArray:
    """Return jittered triangular lattice points inside the outline, in units of the resolution."""
    min_corner, max_corner = outline.min(axis=0), outline.max(axis=0)
    half_counts = np.ceil((max_corner - min_corner) / 2 / _LATTICE_SPACING).astype(int) + 3
    origin = (min_corner + max_corner) / 2 - half_counts * _LATTICE_SPACING
    starts = (outline - origin) / _LATTICE_SPACING
    ends = np.roll(starts, -1, axis=0)

    # Even-odd scanline fill. A segment is short enough to cross at most two rows.
    crossing_counts = np.zeros(2 * half_counts[::-1] + 1, dtype=np.uint8)
    for row_offset in (0, 1):
        rows = np.ceil(np.minimum(starts[:, 1], ends[:, 1])).astype(int) + row_offset
        crosses_row = rows < np.maximum(starts[:, 1], ends[:, 1])
        rows, start, edge_vectors = rows[crosses_row], starts[crosses_row], (ends - starts)[crosses_row]
        x = start[:, 0] + edge_vectors[:, 0] * (rows - start[:, 1]) / edge_vectors[:, 1]
        np.add.at(crossing_counts, (rows, np.ceil(x - rows % 2 / 2).astype(int)), 1)
    is_inside = crossing_counts.cumsum(axis=1, dtype=np.uint8) % 2 == 1

    boundary_samples = np.concatenate([starts + fraction * (ends - starts) for fraction in (0, 1 / 3, 2 / 3)])
    for row_offset in (0, 1):
        rows = boundary_samples[:, 1].astype(int) + row_offset
        for column_offset in (0, 1):
            columns = (boundary_samples[:, 0] - rows % 2 / 2).astype(int) + column_offset
            is_near_boundary = (
                compute_norms((np.stack([columns + rows % 2 / 2, rows], axis=1) - boundary_samples) * _LATTICE_SPACING)
                < _BOUNDARY_CLEARANCE
            )
            is_inside[rows[is_near_boundary], columns[is_near_boundary]] = False

    rows, columns = np.nonzero(is_inside)
    jitter = np.random.default_rng(0).uniform(-_JITTER, _JITTER, (len(rows), 2))
    lattice: FloatArray = origin + np.stack([columns + rows % 2 / 2, rows], axis=1) * _LATTICE_SPACING + jitter
    return lattice
