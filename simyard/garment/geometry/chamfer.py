"""Chamfer distances between meshes, in the meshes' units."""

from collections.abc import Sequence

import numpy as np

from simyard.garment.geometry.arrays import FloatArray, IndexArray, Surface
from simyard.garment.geometry.bvh import build_point_bvh, build_triangle_bvh, compute_nearest_distances


def compute_surface_distances(points: FloatArray, surface: Surface) -> FloatArray:
    """Return the distance from each point, shape (n, 3), to the surface's nearest triangle."""
    return compute_nearest_distances(build_point_bvh(points), build_triangle_bvh(*surface))


def compute_vertex_distances(surface: Surface, other: Surface) -> FloatArray:
    """Return the distance from each vertex to the nearest triangle of `other`, or 0 if no face uses the vertex."""
    distances, used = np.zeros(len(surface.vertices)), _list_used_vertices(surface)
    distances[used] = compute_surface_distances(surface.vertices[used], other)
    return distances


def sum_mean_distances(surfaces: Sequence[Surface], vertex_distances: Sequence[FloatArray]) -> float:
    """Return the surface chamfer of two surfaces, given the result of `compute_vertex_distances` for each."""
    sides = zip(surfaces, vertex_distances, strict=True)
    return sum(float(distances[_list_used_vertices(surface)].mean()) for surface, distances in sides)


def compute_surface_chamfer(a: Surface, b: Surface) -> float:
    """Return the sum of the two mean vertex-to-surface distances. Vertices that no face uses are ignored."""
    return sum_mean_distances((a, b), (compute_vertex_distances(a, b), compute_vertex_distances(b, a)))


def _list_used_vertices(surface: Surface) -> IndexArray:
    return np.flatnonzero(np.bincount(surface.faces.ravel()))


def compute_vertex_chamfer(a: Surface, b: Surface) -> float:
    """Return the sum of the two mean nearest-vertex distances."""
    tree_a, tree_b = build_point_bvh(a.vertices), build_point_bvh(b.vertices)
    return float(compute_nearest_distances(tree_a, tree_b).mean() + compute_nearest_distances(tree_b, tree_a).mean())
