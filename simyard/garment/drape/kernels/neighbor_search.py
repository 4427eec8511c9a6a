"""The search for each vertex's nearest triangles, and for edges that cross them."""

# mypy: ignore-errors

import warp as wp

from simyard.garment.drape.kernels.primitives import (
    EPSILON,
    has_vertex,
    intersect_segment_triangle,
    project_onto_segment,
    project_onto_triangle,
)
from simyard.garment.drape.kernels.simd import (
    MODULE_OPTIONS,
    assume_non_negative,
    dot_xyz,
    get_lane_count,
    load_simd,
    load_xyz,
    store_simd,
)
from simyard.garment.drape.kernels.state import (
    LEFT_LEG,
    RIGHT_LEG,
    Cloth,
    NeighborSearch,
    compute_plane_distance,
    get_plane_normal,
    is_arm,
)

wp.set_module_options(MODULE_OPTIONS)

GRID_CELL_COUNT = 32 * 64 * 32
"""Cells in a garment's spatial hash grid, which wraps around and so is unbounded."""

_MAX_VERTICES_PER_CELL = wp.constant(128)
"""About twenty layers of cloth. Without this bound, a stack of identical panels would take quadratic time."""
_MAX_FOLD_RATIO_SQ = wp.constant(0.7**2)
_DIRECTION_SCALE = wp.constant(float(2**15))


@wp.func
def _get_cell(search: NeighborSearch, point: wp.vec3) -> wp.vec3i:
    scaled = point * (1.0 / search.cell_size)
    return wp.vec3i(int(wp.floor(scaled[0])), int(wp.floor(scaled[1])), int(wp.floor(scaled[2])))


@wp.func
def _hash_cell(x: int, y: int, z: int) -> int:
    return ((z & 31) * 64 + (y & 63)) * 32 + (x & 31)


@wp.kernel
def fill_grid(cloths: wp.array[Cloth]) -> None:
    """Insert each vertex into its cell's linked list, and reset its tangle state."""
    slot, vertex = wp.tid()
    cloth = cloths[slot]
    search = cloth.search
    while search.is_due and vertex < len(cloth.position):
        cell = _get_cell(search, load_xyz(cloth.position, vertex))
        search.cell[vertex] = _hash_cell(cell[0], cell[1], cell[2])
        search.next_in_cell[vertex] = wp.atomic_exch(search.first_in_cell, search.cell[vertex], vertex)
        store_simd(search.last_search_position, vertex, load_simd(cloth.position, vertex))
        cloth.contacts.is_tangled[vertex] = 0
        cloth.contacts.untangle_direction[vertex] = wp.vec3i()
        vertex += get_lane_count()


@wp.kernel
def finish_search(cloths: wp.array[Cloth]) -> None:
    """Empty the grid, and list the vertices that the contact solver must visit."""
    slot, vertex = wp.tid()
    cloth = cloths[slot]
    contacts = cloth.contacts
    while cloth.search.is_due and vertex < len(cloth.position):
        cloth.search.first_in_cell[cloth.search.cell[vertex]] = -1
        if contacts.neighbors[vertex][0] >= 0 or contacts.is_tangled[vertex] != 0:
            contacts.active_vertices[wp.atomic_add(contacts.active_count, 0, 1)] = vertex
            contacts.skip_substeps[vertex] = 0
        vertex += get_lane_count()


@wp.func
def _are_exclusive_parts(part: int, other: int) -> bool:
    """Return whether cloth of these parts must not overlap: a sleeve and another part, or the two legs."""
    both_legs = wp.min(part, other) == LEFT_LEG and wp.max(part, other) == RIGHT_LEG
    return both_legs or (part != other and (is_arm(part) or is_arm(other)))


@wp.func
def _compute_reference_drag(cloth: Cloth, vertex: int) -> wp.vec3:
    position = load_xyz(cloth.position, vertex)
    axis = cloth.collider.part_axes[cloth.part[vertex]]
    start, end = axis[0], axis[1]
    direction = wp.normalize(wp.lerp(start, end, project_onto_segment(position, start, end)) - position)
    plane = cloth.body.plane[vertex]
    is_at_body = (
        compute_plane_distance(plane, position) < cloth.contacts.reference_drag_distance
        and wp.dot(direction, get_plane_normal(plane)) < 0.0
    )
    return wp.where(is_at_body, wp.vec3(), direction)


@wp.func
def _compute_contour_gradient(edge: wp.vec3, to_opposite: wp.vec3, normal: wp.vec3) -> wp.vec3:
    """Return the edge displacement that shortens its triangle's intersection with a face of unit `normal`.

    This is the gradient of intersection contour minimization (Volino and Magnenat-Thalmann, 2006).
    """
    own_normal = wp.cross(edge, to_opposite)
    intersection_line = wp.normalize(wp.cross(normal, own_normal))
    intersection_line *= wp.sign(wp.dot(intersection_line, wp.cross(own_normal, edge)))
    normal_component = wp.dot(edge, normal)
    return intersection_line - normal * wp.clamp(
        wp.dot(edge, intersection_line) * normal_component / (normal_component * normal_component + EPSILON), -4.0, 4.0
    )


@wp.func
def _mark_tangled(cloth: Cloth, vertex: int, direction: wp.vec3, are_exclusive: bool) -> None:
    untangle_direction = wp.where(cloth.contacts.enable_untangling, direction, wp.vec3())
    if are_exclusive and cloth.contacts.enable_reference_drag:
        untangle_direction = _compute_reference_drag(cloth, vertex)
    wp.atomic_max(cloth.contacts.is_tangled, vertex, 1)
    wp.atomic_add(cloth.contacts.untangle_direction, vertex, wp.vec3i(untangle_direction * _DIRECTION_SCALE))


@wp.func
def _record_intersections(cloth: Cloth, vertex: int, face: wp.vec3i) -> None:
    """Mark the vertex's edges that intersect the face in the half nearer to this vertex."""
    start = load_xyz(cloth.position, vertex)
    a, b, c = load_xyz(cloth.position, face[0]), load_xyz(cloth.position, face[1]), load_xyz(cloth.position, face[2])
    for entry in range(2 * cloth.adjacency_offset[vertex], 2 * cloth.adjacency_offset[vertex + 1]):
        other, opposite = cloth.adjacency[entry >> 1][entry & 1], cloth.adjacency[entry >> 1][1 - (entry & 1)]
        end = load_xyz(cloth.position, other)
        fraction = intersect_segment_triangle(start, end, a, b, c)
        if fraction >= 0.0 and fraction <= 0.5 and not has_vertex(face, other):
            normal = wp.normalize(wp.cross(b - a, c - a))
            direction = _compute_contour_gradient(end - start, load_xyz(cloth.position, opposite) - start, normal)
            are_exclusive = _are_exclusive_parts(cloth.part[vertex], cloth.part[face[0]])
            _mark_tangled(cloth, vertex, direction * (1.0 - fraction), are_exclusive)
            _mark_tangled(cloth, other, direction * fraction, are_exclusive)
            for k in range(3):
                _mark_tangled(cloth, face[k], -direction / 3.0, are_exclusive)


@wp.func
def _get_fold_distance_sq(search: NeighborSearch, vertex: int, other: int) -> float:
    """Return the squared distance below which two vertices are folded together. Smooth cloth cannot touch itself."""
    flat_offset = load_simd(search.flat_position, other) - load_simd(search.flat_position, vertex)
    return _MAX_FOLD_RATIO_SQ * dot_xyz(flat_offset, flat_offset)


@wp.func
def _are_adjacent(cloth: Cloth, vertex: int, other: int) -> bool:
    entry, match_count = assume_non_negative(cloth.adjacency_offset[vertex]), wp.int32(0)
    while entry < cloth.adjacency_offset[vertex + 1]:
        match_count += int(cloth.adjacency[entry][0] == other) + int(cloth.adjacency[entry][1] == other)
        entry += 1
    return match_count > 0


@wp.func
def _has_nearer_corner(cloth: Cloth, vertex: int, corners: wp.vec2i, max_distance_sq: float) -> bool:
    """Return whether a face is visited from one of its other two corners."""
    for k in range(2):
        distance_sq = wp.length_sq(load_xyz(cloth.position, corners[k]) - load_xyz(cloth.position, vertex))
        if corners[k] == vertex or (
            distance_sq < max_distance_sq and distance_sq < _get_fold_distance_sq(cloth.search, vertex, corners[k])
        ):
            return True
    return False


@wp.func
def _find_vertex_neighbors(cloth: Cloth, vertex: int) -> wp.vec4i:
    search, position = cloth.search, load_xyz(cloth.position, vertex)
    max_corner_distance_sq = search.cell_size * search.cell_size / 4.0
    min_cell = _get_cell(search, position - wp.vec3(search.cell_size / 2.0))
    nearest, distances_sq = wp.vec4i(-1), wp.vec4(search.radius * search.radius)
    cell_index = wp.int32(0)
    while cell_index < 8:
        next_index = search.first_in_cell[
            _hash_cell(
                min_cell[0] + (cell_index & 1), min_cell[1] + (cell_index >> 1 & 1), min_cell[2] + (cell_index >> 2)
            )
        ]
        cell_index += 1
        visited_count = wp.int32(0)
        while next_index >= 0 and visited_count < _MAX_VERTICES_PER_CELL:
            visited_count += 1
            corner = assume_non_negative(next_index)
            next_index = search.next_in_cell[corner]
            offset = load_simd(cloth.position, corner) - load_simd(cloth.position, vertex)
            corner_distance_sq = dot_xyz(offset, offset)
            # One comparison is rarely true, and so is predicted well; two would not be.
            if corner_distance_sq >= wp.min(max_corner_distance_sq, _get_fold_distance_sq(search, vertex, corner)):
                continue
            if _are_adjacent(cloth, vertex, corner):  # Across a seam, the flat distance does not exclude these.
                continue
            for entry in range(cloth.adjacency_offset[corner], cloth.adjacency_offset[corner + 1]):
                if _has_nearer_corner(cloth, vertex, cloth.adjacency[entry], corner_distance_sq):
                    continue
                index = cloth.adjacent_faces[entry]
                face = cloth.faces[index]
                a, b = load_xyz(cloth.position, face[0]), load_xyz(cloth.position, face[1])
                c = load_xyz(cloth.position, face[2])
                weights = project_onto_triangle(position, a, b, c)
                distance_sq = wp.length_sq(a * weights[0] + b * weights[1] + c * weights[2] - position)
                if distance_sq >= search.radius * search.radius:
                    continue
                if cloth.contacts.layer[vertex] == cloth.contacts.layer[corner]:
                    _record_intersections(cloth, vertex, face)
                for k in range(4):  # Insertion sort, with ties broken by index.
                    if distance_sq < distances_sq[k] or (distance_sq == distances_sq[k] and index < nearest[k]):
                        displaced_distance, displaced_index = distances_sq[k], nearest[k]
                        distances_sq[k] = distance_sq
                        nearest[k] = index
                        distance_sq, index = displaced_distance, displaced_index
    return nearest


@wp.kernel
def find_neighbors(cloths: wp.array[Cloth]) -> None:
    """Find each vertex's nearest triangles, and record its edges' intersections with them."""
    slot, vertex = wp.tid()
    cloth = cloths[slot]
    while cloth.search.is_due and vertex < len(cloth.position):
        cloth.contacts.neighbors[vertex] = _find_vertex_neighbors(cloth, vertex)
        vertex += get_lane_count()
