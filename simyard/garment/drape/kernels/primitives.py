"""Closest-point and intersection tests for points, segments and triangles."""

# mypy: ignore-errors

import warp as wp

EPSILON = wp.constant(1e-12)


@wp.func
def project_onto_segment(point: wp.vec3, start: wp.vec3, end: wp.vec3) -> float:
    """Return the parameter, from 0 to 1, of the segment's closest point."""
    direction = end - start
    return wp.clamp(wp.dot(point - start, direction) / (wp.length_sq(direction) + EPSILON), 0.0, 1.0)


@wp.func
def project_onto_triangle(point: wp.vec3, a: wp.vec3, b: wp.vec3, c: wp.vec3) -> wp.vec3:
    """Return the barycentric weights of the triangle's closest point; approximate beyond an obtuse corner."""
    ab, ac, ap = b - a, c - a, point - a
    bb, bc, cc = wp.dot(ab, ab), wp.dot(ab, ac), wp.dot(ac, ac)
    pb, pc = wp.dot(ap, ab), wp.dot(ap, ac)
    scale = 1.0 / (wp.abs(bb * cc - bc * bc) + EPSILON)
    v, w = (cc * pb - bc * pc) * scale, (bb * pc - bc * pb) * scale
    if v + w > 1.0:
        w = project_onto_segment(point, b, c)
        v = 1.0 - w
    elif v < 0.0 and (w >= 0.0 or pc > 0.0):
        v, w = 0.0, wp.clamp(pc / (cc + EPSILON), 0.0, 1.0)
    elif w < 0.0:
        v, w = wp.clamp(pb / (bb + EPSILON), 0.0, 1.0), 0.0
    return wp.vec3(1.0 - v - w, v, w)


@wp.func
def intersect_segment_triangle(start: wp.vec3, end: wp.vec3, a: wp.vec3, b: wp.vec3, c: wp.vec3) -> float:
    """Return the segment's parameter, from 0 to 1, where it intersects the triangle, or -1 if it does not."""
    normal = wp.cross(b - a, c - a)
    start_height, end_height = wp.dot(normal, start - a), wp.dot(normal, end - a)
    if start_height * end_height >= 0.0:
        return -1.0
    fraction = start_height / (start_height - end_height)
    point = start + fraction * (end - start)
    to_a, to_b, to_c = a - point, b - point, c - point
    weights = wp.vec3(
        wp.dot(wp.cross(to_b, to_c), normal), wp.dot(wp.cross(to_c, to_a), normal), wp.dot(wp.cross(to_a, to_b), normal)
    )
    return wp.where(wp.min(weights) >= 0.0, fraction, -1.0)


@wp.func
def has_vertex(face: wp.vec3i, vertex: int) -> bool:
    return face[0] == vertex or face[1] == vertex or face[2] == vertex
