"""Exact float64 nearest-primitive distances, using bounding volume hierarchies.

Primitives are sorted along a Morton curve. Each leaf of query points traverses the target hierarchy as one packet, so
that box and triangle tests are vectorized over its points.
"""

from typing import NamedTuple

import numpy as np

from simyard.garment.geometry.arrays import FloatArray, IndexArray
from simyard.runtime.jit.decorators import inline_function, kernel
from simyard.runtime.jit.vectors import Vector, cross, dot

_POINTS_PER_LEAF = 32
_TRIANGLES_PER_LEAF = 8
_MAX_GRID_COORDINATE = 2**21 - 1
_MAX_DEPTH = 66
"""Each level splits on one bit of a 64-bit key."""


class Bvh(NamedTuple):
    """A bounding volume hierarchy of points or triangles."""

    corners: FloatArray
    """The sorted primitives, shape (n, 1, 3) for points and (n, 3, 3) for triangles."""
    order: IndexArray
    """Each sorted primitive's index in the input."""
    nodes: IndexArray
    """Per node: its start and end primitive indices, and the first of its two children, or 0 for a leaf."""
    boxes: FloatArray
    """Per node: the lower and upper corners of its bounding box, shape (node_count, 6)."""


def build_point_bvh(points: FloatArray) -> Bvh:
    return _build_bvh(points, np.arange(len(points))[:, None], _POINTS_PER_LEAF)


def build_triangle_bvh(vertices: FloatArray, faces: IndexArray) -> Bvh:
    return _build_bvh(vertices, faces, _TRIANGLES_PER_LEAF)


def compute_nearest_distances(points: Bvh, target: Bvh) -> FloatArray:
    """Return the distance from each point, in input order, to the nearest primitive of `target`."""
    distances_sq = np.empty(len(points.order))
    packet, stack = np.empty((4, _POINTS_PER_LEAF)), np.empty(_MAX_DEPTH, np.int64)
    _traverse_bvh(
        points.corners,
        points.order,
        points.nodes,
        target.corners,
        target.nodes,
        target.boxes,
        packet,
        stack,
        distances_sq,
    )
    return np.sqrt(distances_sq)


def _build_bvh(vertices: FloatArray, primitives: IndexArray, leaf_size: int) -> Bvh:
    vertices = np.ascontiguousarray(vertices, dtype=np.float64)
    primitives = np.ascontiguousarray(primitives, dtype=np.int64)
    primitive_count = len(primitives)
    if not primitive_count or vertices.shape[1:] != (3,) or primitives.min() < 0 or primitives.max() >= len(vertices):
        raise ValueError(f"a mesh needs vertices of shape (n, 3), not {vertices.shape}, and faces that index them")
    lower, upper = float(vertices.min()), float(vertices.max())
    if not np.isfinite(upper - lower):
        raise ValueError(f"a vertex coordinate is not a finite number: the range is {lower} to {upper}")
    index_mask, keys = 2 ** primitive_count.bit_length() - 1, np.empty(primitive_count, np.int64)
    _compute_morton_keys(
        vertices, primitives, lower, _MAX_GRID_COORDINATE / max(upper - lower, 1e-30), index_mask, keys
    )
    keys.sort()
    order = keys & index_mask
    corners = vertices.take(primitives.take(order, axis=0), axis=0)
    nodes, boxes = np.empty((2 * primitive_count, 3), np.int64), np.empty((2 * primitive_count, 6))
    node_count = _build_nodes(keys, corners, leaf_size, nodes, boxes)
    return Bvh(corners, order, nodes[:node_count], boxes[:node_count])


@kernel
def _compute_morton_keys(
    vertices: FloatArray, primitives: IndexArray, lower: float, scale: float, index_mask: int, keys: IndexArray
) -> None:
    """Fill `keys` with Morton codes whose lowest bits hold the primitive's index, making them unique."""
    for primitive in range(len(primitives)):
        code = 0
        for axis in range(3):
            total = 0.0
            for corner in range(primitives.shape[1]):
                total += vertices[primitives[primitive, corner], axis] - lower
            bits = int(total * scale / primitives.shape[1])
            bits = (bits | bits << 32) & 0x1F00000000FFFF
            bits = (bits | bits << 16) & 0x1F0000FF0000FF
            bits = (bits | bits << 8) & 0x100F00F00F00F00F
            bits = (bits | bits << 4) & 0x10C30C30C30C30C3
            code |= ((bits | bits << 2) & 0x1249249249249249) << axis
        keys[primitive] = code & ~index_mask | primitive


@kernel
def _build_nodes(keys: IndexArray, corners: FloatArray, leaf_size: int, nodes: IndexArray, boxes: FloatArray) -> int:
    """Fill `nodes` and `boxes` from the sorted keys, and return the node count."""
    nodes[0, 0], nodes[0, 1] = 0, len(keys)
    node, node_count = 0, 1
    while node < node_count:
        start, end = nodes[node, 0], nodes[node, 1]
        nodes[node, 2] = 0
        if end - start > leaf_size:
            left, right = start, end - 1
            while right - left > 1:  # Binary search for the split of the highest differing bit.
                middle = (left + right) // 2
                if keys[middle] ^ keys[start] < keys[middle] ^ keys[end - 1]:
                    left = middle
                else:
                    right = middle
            nodes[node, 2] = node_count
            nodes[node_count, 0], nodes[node_count, 1] = start, right
            nodes[node_count + 1, 0], nodes[node_count + 1, 1] = right, end
            node_count += 2
        node += 1
    for node in range(node_count - 1, -1, -1):
        child = nodes[node, 2]
        for axis in range(3):
            lower, upper = np.inf, -np.inf
            if child:
                lower = min(boxes[child, axis], boxes[child + 1, axis])
                upper = max(boxes[child, 3 + axis], boxes[child + 1, 3 + axis])
            else:
                for primitive in range(nodes[node, 0], nodes[node, 1]):
                    for corner in range(corners.shape[1]):
                        coordinate = corners[primitive, corner, axis]
                        lower, upper = min(lower, coordinate), max(upper, coordinate)
            boxes[node, axis], boxes[node, 3 + axis] = lower, upper
    return node_count


@inline_function
def _load_vector(rows: FloatArray, row: int, start: int) -> Vector:
    return rows[row, start], rows[row, start + 1], rows[row, start + 2]


@inline_function
def _subtract(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@inline_function
def _clamp(value: float, lower: float, upper: float) -> float:
    value = value if value > lower else lower
    return value if value < upper else upper


@inline_function
def _compute_box_distance_sq(point: Vector, lower: Vector, upper: Vector) -> float:
    x, y, z = point
    difference = x - _clamp(x, lower[0], upper[0]), y - _clamp(y, lower[1], upper[1]), z - _clamp(z, lower[2], upper[2])
    return dot(difference, difference)


@inline_function
def _compute_segment_distance_sq(offset: Vector, edge: Vector, inverse_length_sq: float) -> float:
    fraction = _clamp(dot(offset, edge) * inverse_length_sq, 0.0, 1.0)
    difference = _subtract(offset, (fraction * edge[0], fraction * edge[1], fraction * edge[2]))
    return dot(difference, difference)


@inline_function
def _update_packet_distances(packet: FloatArray, lane_count: int, a: Vector, b: Vector, c: Vector) -> None:
    """Lower each lane's minimum squared distance to its distance from the triangle."""
    ab, bc, ca = _subtract(b, a), _subtract(c, b), _subtract(a, c)
    normal = cross(ab, bc)
    inward_ab, inward_bc, inward_ca = cross(normal, ab), cross(normal, bc), cross(normal, ca)
    # A zero-length edge gives NaN below, which _clamp maps to 0.
    inverse_ab_sq, inverse_bc_sq, inverse_ca_sq = 1 / dot(ab, ab), 1 / dot(bc, bc), 1 / dot(ca, ca)
    inverse_normal_sq = 1 / dot(normal, normal)
    has_area = inverse_normal_sq < 1e20 * inverse_ab_sq * inverse_bc_sq
    for lane in range(lane_count):
        point = packet[0, lane], packet[1, lane], packet[2, lane]
        from_a, from_b, from_c = _subtract(point, a), _subtract(point, b), _subtract(point, c)
        min_distance_sq = _clamp(
            _compute_segment_distance_sq(from_a, ab, inverse_ab_sq),
            0.0,
            _compute_segment_distance_sq(from_b, bc, inverse_bc_sq),
        )
        min_distance_sq = _clamp(min_distance_sq, 0.0, _compute_segment_distance_sq(from_c, ca, inverse_ca_sq))
        is_inside = (
            has_area & (dot(from_a, inward_ab) > 0) & (dot(from_b, inward_bc) > 0) & (dot(from_c, inward_ca) > 0)
        )
        height = dot(from_a, normal)
        min_distance_sq = height * height * inverse_normal_sq if is_inside else min_distance_sq
        packet[3, lane] = _clamp(min_distance_sq, 0.0, packet[3, lane])


@kernel
def _traverse_bvh(
    points: FloatArray,
    order: IndexArray,
    query_nodes: IndexArray,
    corners: FloatArray,
    nodes: IndexArray,
    boxes: FloatArray,
    packet: FloatArray,
    stack: IndexArray,
    distances_sq: FloatArray,
) -> None:
    """Fill `distances_sq`. The rows of `packet` are x, y, z and the minimum squared distance so far."""
    for leaf in range(len(query_nodes)):
        if query_nodes[leaf, 2]:
            continue
        start, point_count = query_nodes[leaf, 0], query_nodes[leaf, 1] - query_nodes[leaf, 0]
        lane_count = (point_count + 7) // 8 * 8
        for lane in range(lane_count):
            for axis in range(3):
                packet[axis, lane] = points[start + min(lane, point_count - 1), 0, axis]
            packet[3, lane] = np.inf
        center = _load_vector(points[start + point_count // 2], 0, 0)
        stack[0], stack_size = 0, 1
        while stack_size:
            stack_size -= 1
            node = stack[stack_size]
            lower, upper, child = _load_vector(boxes, node, 0), _load_vector(boxes, node, 3), nodes[node, 2]
            active_lane_count = 0
            for lane in range(lane_count):
                active_lane_count += (
                    _compute_box_distance_sq((packet[0, lane], packet[1, lane], packet[2, lane]), lower, upper)
                    < packet[3, lane]
                )
            if not active_lane_count:
                continue
            if child:
                first_distance_sq = _compute_box_distance_sq(
                    center, _load_vector(boxes, child, 0), _load_vector(boxes, child, 3)
                )
                second_is_nearer = (
                    _compute_box_distance_sq(
                        center, _load_vector(boxes, child + 1, 0), _load_vector(boxes, child + 1, 3)
                    )
                    < first_distance_sq
                )
                stack[stack_size], stack[stack_size + 1] = child + 1 - second_is_nearer, child + second_is_nearer
                stack_size += 2
                continue
            for primitive in range(nodes[node, 0], nodes[node, 1]):
                a = corners[primitive, 0, 0], corners[primitive, 0, 1], corners[primitive, 0, 2]
                if corners.shape[1] == 3:
                    b = corners[primitive, 1, 0], corners[primitive, 1, 1], corners[primitive, 1, 2]
                    c = corners[primitive, 2, 0], corners[primitive, 2, 1], corners[primitive, 2, 2]
                    _update_packet_distances(packet, lane_count, a, b, c)
                else:
                    for lane in range(lane_count):
                        difference = _subtract((packet[0, lane], packet[1, lane], packet[2, lane]), a)
                        packet[3, lane] = _clamp(dot(difference, difference), 0.0, packet[3, lane])
        for lane in range(point_count):
            distances_sq[order[start + lane]] = packet[3, lane]
