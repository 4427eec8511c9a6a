"""The body's tangent plane at each cloth vertex."""

# mypy: ignore-errors

import warp as wp

from simyard.garment.drape.kernels.simd import MODULE_OPTIONS, dot_xyz, get_lane_count, load_simd, load_xyz
from simyard.garment.drape.kernels.state import (
    BODY,
    FACE_INTERNAL,
    LEFT_LEG,
    RIGHT_LEG,
    Cloth,
    compute_plane_distance,
    get_plane_normal,
    is_arm,
    is_leg,
)

wp.set_module_options(MODULE_OPTIONS)

_DISABLED_PLANE_OFFSET_CM = wp.constant(1e6)
_MAX_PIERCED_THICKNESS_CM = wp.constant(8.0)
_MIN_DECISIVE_COSINE = wp.constant(0.9)
"""Further from the closest face's normal, a point is beside a sharp edge, whose faces disagree on its side."""
_MAX_OPPOSED_COSINE = wp.constant(-0.3)


@wp.func
def _is_collision_filtered(cloth_part: int, body_part: int, normal: wp.vec3) -> bool:
    """Return whether cloth ignores this face. A wide trouser leg may start beyond the other leg, and must pass back."""
    return (
        (is_leg(cloth_part) and is_arm(body_part))
        or (cloth_part == BODY and body_part == FACE_INTERNAL)
        or (cloth_part == LEFT_LEG and body_part == RIGHT_LEG and normal[0] < 0.0)
        or (cloth_part == RIGHT_LEG and body_part == LEFT_LEG and normal[0] > 0.0)
    )


@wp.func
def _update_plane(cloth: Cloth, vertex: int) -> None:
    body, mesh, position = cloth.body, cloth.collider.mesh, load_xyz(cloth.position, vertex)
    max_distance = wp.length(position - body.nearest[vertex]) * 1.01 + 0.1  # Prunes the query.
    query = wp.mesh_query_point_no_sign(mesh, position, max_distance)
    if not query.result:
        return
    nearest = wp.mesh_eval_position(mesh, query.face, query.u, query.v)
    distance = wp.length(position - nearest)
    normal = wp.mesh_eval_face_normal(mesh, query.face)
    height = wp.dot(position - nearest, normal)
    sign = wp.sign(height)
    if distance > 1e-2:
        if wp.abs(height) < _MIN_DECISIVE_COSINE * distance:
            sign = wp.mesh_query_point_sign_normal(mesh, position, distance * 1.01 + 0.1).sign
        normal = (position - nearest) * (sign / distance)
    offset, body_part = wp.dot(normal, nearest), cloth.collider.face_part[query.face]
    body.touches_thin_part[vertex] = cloth.collider.is_thin_face[query.face] and sign * distance < 3.5 * body.tolerance
    if body.use_collision_filters and _is_collision_filtered(cloth.part[vertex], body_part, normal):
        offset = -_DISABLED_PLANE_OFFSET_CM
    body.nearest[vertex] = nearest
    plane = wp.vec4(normal[0], normal[1], normal[2], offset)
    body.tangent_plane[vertex] = plane
    body.plane[vertex] = plane
    radius = wp.max(body.tolerance, sign * distance - 1.5 * body.tolerance)
    body.validity_sphere[vertex] = wp.vec4(position[0], position[1], position[2], radius)


@wp.kernel
def update_contact_planes(cloths: wp.array[Cloth]) -> None:
    """Recompute the planes of vertices outside their validity spheres, whose radii grow with distance from the body."""
    slot, vertex = wp.tid()
    cloth = cloths[slot]
    while cloth.is_running and vertex < len(cloth.position):
        sphere = load_simd(cloth.body.validity_sphere, vertex)
        offset = load_simd(cloth.position, vertex) - sphere
        if dot_xyz(offset, offset) >= sphere[3] * sphere[3]:
            _update_plane(cloth, vertex)
        vertex += get_lane_count()


@wp.func
def _select_plane(cloth: Cloth, vertex: int) -> wp.vec4:
    position = load_xyz(cloth.position, vertex)
    own_plane = cloth.body.tangent_plane[vertex]
    plane = cloth.body.tangent_plane[vertex]
    for entry in range(2 * cloth.adjacency_offset[vertex], 2 * cloth.adjacency_offset[vertex + 1]):
        other = cloth.adjacency[entry >> 1][entry & 1]
        other_plane = cloth.body.tangent_plane[other]
        if (
            wp.dot(get_plane_normal(own_plane), get_plane_normal(other_plane)) < _MAX_OPPOSED_COSINE
            and (other_plane[1] - plane[1]) * cloth.body.release_sign[vertex] > 0.0
            and wp.length(load_xyz(cloth.position, other) - position) < _MAX_PIERCED_THICKNESS_CM
            and compute_plane_distance(other_plane, position) < 0.0
            and compute_plane_distance(own_plane, load_xyz(cloth.position, other)) < 0.0
        ):
            plane = other_plane
    return plane


@wp.kernel
def release_pierced_edges(cloths: wp.array[Cloth]) -> None:
    """Move both ends of an edge that passes through a thin part of the body to the side that `release_sign` gives.

    Each end of such an edge is behind the other's plane, and their contacts would hold it there. The end on the wrong
    side takes the other's plane instead, which pushes it through the part.
    """
    slot, vertex = wp.tid()
    cloth = cloths[slot]
    while cloth.is_running and vertex < len(cloth.position):
        if cloth.body.touches_thin_part[vertex]:
            cloth.body.plane[vertex] = _select_plane(cloth, vertex)
        vertex += get_lane_count()
