"""A CPU triangle rasterizer in Warp."""

# mypy: ignore-errors

import warp as wp

from simyard.garment.geometry.warp_setup import initialize_warp

initialize_warp()
wp.set_module_options({"enable_backward": False})

_LIGHT_DIRECTION = wp.constant(wp.vec3(-0.45, -0.5, 0.74))
_BACK_FACE_BRIGHTNESS = wp.constant(0.72)


@wp.func
def _compute_edge_function(a: wp.vec3, b: wp.vec3, point: wp.vec3) -> float:
    return (b[0] - a[0]) * (point[1] - a[1]) - (b[1] - a[1]) * (point[0] - a[0])


@wp.func
def _shade_pixel(color: wp.vec3, normal: wp.vec3) -> wp.vec3ub:
    diffuse = wp.max(wp.dot(normal, _LIGHT_DIRECTION), 0.0)
    shaded = color * (0.28 + 0.55 * diffuse + 0.24 * wp.abs(normal[2]))
    return wp.vec3ub(wp.min(shaded, wp.vec3(255.0)))


@wp.kernel
def rasterize_triangles(
    points: wp.array[wp.vec3],
    normals: wp.array[wp.vec3],
    colors: wp.array[wp.vec3],
    faces: wp.array[wp.vec3i],
    depth_buffer: wp.array2d[float],
    pixels: wp.array2d[wp.vec3ub],
) -> None:
    """Rasterize all faces in one thread. Points are in pixels: x right, y down, z toward the camera."""
    for index in range(faces.shape[0]):
        i, j, k = faces[index][0], faces[index][1], faces[index][2]
        a, b, c = points[i], points[j], points[k]
        area = _compute_edge_function(a, b, c)
        if area == 0.0:
            continue
        min_corner = wp.max(wp.min(a, wp.min(b, c)), wp.vec3())
        max_corner = wp.min(
            wp.max(a, wp.max(b, c)), wp.vec3(float(pixels.shape[1] - 1), float(pixels.shape[0] - 1), 0.0)
        )
        for row in range(int(wp.ceil(min_corner[1])), int(wp.floor(max_corner[1])) + 1):
            for column in range(int(wp.ceil(min_corner[0])), int(wp.floor(max_corner[0])) + 1):
                pixel = wp.vec3(float(column), float(row), 0.0)
                weights = (
                    wp.vec3(
                        _compute_edge_function(b, c, pixel),
                        _compute_edge_function(c, a, pixel),
                        _compute_edge_function(a, b, pixel),
                    )
                    / area
                )
                z = wp.dot(weights, wp.vec3(a[2], b[2], c[2]))
                if wp.min(weights) >= -1e-4 and z > depth_buffer[row, column]:
                    depth_buffer[row, column] = z
                    normal = wp.normalize(normals[i] * weights[0] + normals[j] * weights[1] + normals[k] * weights[2])
                    color = colors[i] * weights[0] + colors[j] * weights[1] + colors[k] * weights[2]
                    if area > 0.0:
                        normal, color = -normal, color * _BACK_FACE_BRIGHTNESS
                    pixels[row, column] = _shade_pixel(color, normal)
