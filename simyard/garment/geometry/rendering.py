"""Rendering a garment on a body, without OpenGL."""

from typing import Literal

import numpy as np
import warp as wp
from PIL import Image

from simyard.garment.geometry import rasterizer
from simyard.garment.geometry.arrays import FloatArray, Surface, compute_norms, sum_by_group

_SUPERSAMPLING = 2
_FRAME_FILL_FRACTION = 0.94
BODY_RGB = (205, 203, 200)

ViewSide = Literal["front", "back"]


def render_view(
    cloth: Surface, cloth_rgb: FloatArray, body: Surface, side: ViewSide, size_px: tuple[int, int]
) -> Image.Image:
    """Render an orthographic view that contains both meshes. Back faces of the cloth are darker.

    Args:
        cloth: The garment [cm].
        cloth_rgb: Vertex colors from 0 to 255, shape (vertex_count, 3).
        body: The body [cm].
        side: The side that faces the camera.
        size_px: The image's width and height.
    """
    width, height = (length * _SUPERSAMPLING for length in size_px)
    all_vertices = np.vstack([body.vertices, cloth.vertices[np.isfinite(cloth.vertices).all(axis=1)]])
    min_corner, max_corner = all_vertices.min(axis=0), all_vertices.max(axis=0)
    center, extent = (min_corner + max_corner) / 2, max_corner - min_corner
    px_per_cm = _FRAME_FILL_FRACTION * min(width / extent[0], height / extent[1])
    axis_signs = np.array([1, -1, 1] if side == "front" else [-1, -1, -1])

    depth_buffer = np.full((height, width), -np.inf, dtype=np.float32)
    pixels = np.full((height, width, 3), 255, dtype=np.uint8)
    for surface, rgb in (
        (Surface(np.nan_to_num(cloth.vertices), cloth.faces), cloth_rgb),
        (body, np.tile(BODY_RGB, (len(body.vertices), 1))),
    ):
        points = (surface.vertices - center) * axis_signs * px_per_cm + (width / 2, height / 2, 0)
        vectors = [
            wp.array(rows, dtype=wp.vec3, device="cpu")
            for rows in (points, _compute_vertex_normals(surface) * axis_signs, rgb)
        ]
        faces = wp.array(surface.faces, dtype=wp.vec3i, device="cpu")
        wp.launch(rasterizer.rasterize_triangles, 1, [*vectors, faces, depth_buffer, pixels], device="cpu")
    return Image.fromarray(pixels).reduce(_SUPERSAMPLING)


def _compute_vertex_normals(surface: Surface) -> FloatArray:
    a, b, c = surface.vertices[surface.faces.T]
    sums = sum_by_group(surface.faces.ravel(), np.repeat(np.cross(b - a, c - a), 3, axis=0), len(surface.vertices))
    return sums / np.maximum(compute_norms(sums), 1e-12)[:, None]
