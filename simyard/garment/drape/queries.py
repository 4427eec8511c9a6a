"""NumPy wrappers of the Warp mesh queries."""

from functools import lru_cache
from typing import Any

import numpy as np
import warp as wp

from simyard.garment.body.model import Body
from simyard.garment.drape.kernels import mesh_queries
from simyard.garment.geometry.arrays import BoolArray, FloatArray, IndexArray, Surface

_MAX_THIN_PART_CM = 8.0


def create_warp_mesh(surface: Surface, device: str, leaf_size: int | None = None) -> wp.Mesh:
    points = wp.array(surface.vertices, dtype=wp.vec3, device=device)
    return wp.Mesh(points, wp.array(surface.faces.ravel(), dtype=wp.int32, device=device), bvh_leaf_size=leaf_size)


@lru_cache(maxsize=16)
def get_body_warp_mesh(body: Body, device: str) -> wp.Mesh:
    """Return the body's Warp mesh, cached per device."""
    return create_warp_mesh(body.surface, device, leaf_size=2)


def _launch_query(kernel: Any, thread_count: int, inputs: list[Any], output_types: list[Any], device: str) -> list[Any]:
    outputs: list[Any] = [wp.zeros(thread_count, dtype=dtype, device=device) for dtype in output_types]
    wp.launch(kernel, thread_count, inputs, outputs, device=device)
    return [output.numpy() for output in outputs]


def find_closest_points(points: FloatArray, surface: Surface, device: str = "cpu") -> tuple[IndexArray, FloatArray]:
    """Find each point's closest point on a surface.

    Returns:
        The vertex indices of the closest face and the barycentric weights on them, each of shape (point_count, 3).
    """
    mesh = create_warp_mesh(surface, device)
    inputs = [mesh.id, wp.array(points, dtype=wp.vec3, device=device)]
    faces, weights = _launch_query(mesh_queries.find_closest_points, len(points), inputs, [wp.int32, wp.vec3], device)
    return surface.faces[faces], weights


def find_self_intersections(surface: Surface, edges: IndexArray, device: str = "cpu") -> BoolArray:
    """Return which edges intersect a face with which they share no vertex."""
    mesh = create_warp_mesh(surface, device)
    inputs = [mesh.id, wp.array(edges, dtype=wp.vec2i, device=device)]
    return np.asarray(_launch_query(mesh_queries.find_self_intersections, len(edges), inputs, [wp.bool], device)[0])


def find_body_intersections(body: Body, vertices_cm: FloatArray, edges: IndexArray, device: str = "cpu") -> BoolArray:
    """Return which edges intersect the body's surface."""
    points, pairs = wp.array(vertices_cm, dtype=wp.vec3, device=device), wp.array(edges, dtype=wp.vec2i, device=device)
    inputs = [get_body_warp_mesh(body, device).id, points, pairs]
    return np.asarray(_launch_query(mesh_queries.find_body_intersections, len(edges), inputs, [wp.bool], device)[0])


def find_points_near_body(body: Body, points_cm: FloatArray, max_distance_cm: float) -> BoolArray:
    inputs = [get_body_warp_mesh(body, "cpu").id, wp.array(points_cm, dtype=wp.vec3, device="cpu"), max_distance_cm]
    return np.asarray(_launch_query(mesh_queries.find_near_points, len(points_cm), inputs, [wp.bool], "cpu")[0])


def find_thin_faces(body: Body, device: str) -> BoolArray:
    """Return which faces belong to parts that a cloth edge can span, such as feet, hands and ears."""
    inputs = [get_body_warp_mesh(body, device).id, _MAX_THIN_PART_CM]
    return np.asarray(_launch_query(mesh_queries.find_thin_faces, len(body.faces), inputs, [wp.bool], device)[0])


def color_edges(edges: IndexArray) -> IndexArray:
    """Return a greedy edge coloring: edges that share a vertex have different colors."""
    used_colors = wp.zeros(int(edges.max()) + 1, dtype=wp.uint64, device="cpu")
    colors = wp.zeros(len(edges), dtype=wp.int32, device="cpu")
    wp.launch(
        mesh_queries.color_edges, 1, [wp.array(edges, dtype=wp.vec2i, device="cpu"), used_colors, colors], device="cpu"
    )
    return np.asarray(colors)
