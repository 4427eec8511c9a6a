"""Mesh queries that run once per drape."""

# mypy: ignore-errors

import warp as wp

from simyard.garment.drape.kernels.primitives import has_vertex, intersect_segment_triangle

wp.set_module_options({"enable_backward": False})

_MAX_QUERY_DISTANCE_CM = wp.constant(1e6)


@wp.kernel
def color_edges(edges: wp.array[wp.vec2i], used_colors: wp.array[wp.uint64], colors: wp.array[int]) -> None:
    """Assign each edge, in one thread, the lowest color that is unused at both its vertices."""
    for index in range(edges.shape[0]):
        edge = edges[index]
        unavailable, bit, color = used_colors[edge[0]] | used_colors[edge[1]], wp.uint64(1), wp.int32(0)
        while (unavailable & bit) != wp.uint64(0):
            bit <<= wp.uint64(1)
            color += 1
        colors[index] = color
        used_colors[edge[0]] = used_colors[edge[0]] | bit
        used_colors[edge[1]] = used_colors[edge[1]] | bit


@wp.kernel
def find_closest_points(
    mesh: wp.uint64, points: wp.array[wp.vec3], faces: wp.array[int], weights: wp.array[wp.vec3]
) -> None:
    """Find each point's closest point on the mesh, as a face index and barycentric weights."""
    index = wp.tid()
    query = wp.mesh_query_point_no_sign(mesh, points[index], _MAX_QUERY_DISTANCE_CM)
    faces[index] = query.face
    weights[index] = wp.vec3(query.u, query.v, 1.0 - query.u - query.v)


@wp.kernel
def find_near_points(mesh: wp.uint64, points: wp.array[wp.vec3], max_distance: float, is_near: wp.array[bool]) -> None:
    is_near[wp.tid()] = wp.mesh_query_point_no_sign(mesh, points[wp.tid()], max_distance).result


@wp.kernel
def find_self_intersections(mesh: wp.uint64, edges: wp.array[wp.vec2i], intersects: wp.array[bool]) -> None:
    cloth, edge = wp.mesh_get(mesh), edges[wp.tid()]
    start, end = cloth.points[edge[0]], cloth.points[edge[1]]
    for index in wp.mesh_query_aabb(mesh, wp.min(start, end), wp.max(start, end)):
        face = wp.vec3i(cloth.indices[3 * index], cloth.indices[3 * index + 1], cloth.indices[3 * index + 2])
        if has_vertex(face, edge[0]) or has_vertex(face, edge[1]):
            continue
        if (
            intersect_segment_triangle(start, end, cloth.points[face[0]], cloth.points[face[1]], cloth.points[face[2]])
            >= 0.0
        ):
            intersects[wp.tid()] = True
            return


@wp.kernel
def find_thin_faces(body: wp.uint64, max_thickness: float, is_thin: wp.array[bool]) -> None:
    """Mark the faces whose inward normal leaves the body within `max_thickness`."""
    face = wp.tid()
    inward = -wp.mesh_eval_face_normal(body, face)
    start = wp.mesh_eval_position(body, face, 1.0 / 3.0, 1.0 / 3.0) + inward * 0.01
    is_thin[face] = wp.mesh_query_ray_anyhit(body, start, inward, max_thickness)


@wp.kernel
def find_body_intersections(
    body: wp.uint64, points: wp.array[wp.vec3], edges: wp.array[wp.vec2i], intersects: wp.array[bool]
) -> None:
    edge = edges[wp.tid()]
    direction = points[edge[1]] - points[edge[0]]
    intersects[wp.tid()] = wp.mesh_query_ray_anyhit(
        body, points[edge[0]], wp.normalize(direction), wp.length(direction)
    )
