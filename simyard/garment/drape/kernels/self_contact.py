"""Cloth self-contact: separation and untangling."""

# mypy: ignore-errors

import warp as wp

from simyard.garment.drape.kernels.primitives import EPSILON, project_onto_triangle
from simyard.garment.drape.kernels.simd import load_xyz, to_simd
from simyard.garment.drape.kernels.state import Cloth, apply_impulse, get_plane_normal

_MAX_SKIPPED_SUBSTEPS = wp.constant(10)
_RELAXATION = wp.constant(0.4)
_PERSISTENT_SPEED_RATIO = wp.constant(0.3)


@wp.func
def _solve_vertex_face_contact(cloth: Cloth, vertex: int, face: wp.vec3i) -> int:
    """Separate a vertex and a face in contact, and return the number of substeps that can be skipped."""
    layer_difference = cloth.contacts.layer[vertex] - cloth.contacts.layer[face[0]]
    tangled_count = (
        cloth.contacts.is_tangled[vertex]
        + cloth.contacts.is_tangled[face[0]]
        + cloth.contacts.is_tangled[face[1]]
        + cloth.contacts.is_tangled[face[2]]
    )
    if cloth.contacts.skip_tangled_contacts and layer_difference == 0 and tangled_count > 1:
        return _MAX_SKIPPED_SUBSTEPS
    position = load_xyz(cloth.position, vertex)
    a, b, c = load_xyz(cloth.position, face[0]), load_xyz(cloth.position, face[1]), load_xyz(cloth.position, face[2])
    weights = project_onto_triangle(position, a, b, c)
    offset = position - (a * weights[0] + b * weights[1] + c * weights[2])
    distance = wp.sqrt(wp.length_sq(offset) + EPSILON)
    normal = offset / distance
    outward_component = wp.dot(normal, get_plane_normal(cloth.body.plane[vertex]))
    if wp.min(weights) > 0.0 and outward_component * float(wp.clamp(layer_difference, -1, 1)) < -0.3:
        normal, distance = -normal, 0.0  # The layers are in the wrong order: push them through each other.
    thickness = wp.min(cloth.contacts.thickness[vertex], cloth.contacts.thickness[face[0]])
    relative_step = load_xyz(cloth.predicted, vertex) - position
    inverse_mass = cloth.inverse_mass[vertex]
    for k in range(3):
        relative_step -= (load_xyz(cloth.predicted, face[k]) - load_xyz(cloth.position, face[k])) * weights[k]
        inverse_mass += cloth.inverse_mass[face[k]] * weights[k] * weights[k]
    depth = wp.min(thickness - distance, thickness * 0.1) - wp.dot(relative_step, normal)
    if depth > 0.0:
        impulse = normal * (_RELAXATION * depth / inverse_mass)
        apply_impulse(cloth.impulse, vertex, to_simd(impulse))
        for k in range(3):
            apply_impulse(cloth.impulse, face[k], to_simd(-impulse * weights[k]))
    return int((distance - thickness) / (2.0 * wp.abs(wp.dot(relative_step, normal)) + cloth.contacts.untangle_step))


@wp.func
def solve_self_contacts(cloth: Cloth, vertex: int) -> None:
    """Move a tangled vertex along its untangling direction, and resolve its contacts with triangles."""
    contacts = cloth.contacts
    if contacts.is_tangled[vertex] != 0:
        direction = wp.normalize(wp.vec3(contacts.untangle_direction[vertex]))
        speed = wp.dot(load_xyz(cloth.predicted, vertex) - load_xyz(cloth.position, vertex), direction)
        is_persistent = cloth.frame >= cloth.start_frame + contacts.untangle_frames
        step = (
            direction
            * 0.5
            * wp.max(contacts.untangle_step * wp.where(is_persistent, _PERSISTENT_SPEED_RATIO, 1.0) - speed, 0.0)
        )
        apply_impulse(cloth.impulse, vertex, to_simd(step / cloth.inverse_mass[vertex]))
    skip_substeps = contacts.skip_substeps[vertex] - 1
    if skip_substeps < 0 and contacts.enable_separation:
        rank, skip_substeps = wp.int32(0), wp.int32(_MAX_SKIPPED_SUBSTEPS)
        while rank < 4 and contacts.neighbors[vertex][rank] >= 0:
            face = cloth.faces[contacts.neighbors[vertex][rank]]
            skip_substeps = wp.min(skip_substeps, _solve_vertex_face_contact(cloth, vertex, face))
            rank += 1
    contacts.skip_substeps[vertex] = skip_substeps
