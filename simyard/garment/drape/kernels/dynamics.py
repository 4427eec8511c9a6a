"""Position-based dynamics: stretch, bending, attachments, contact response and integration."""

# mypy: ignore-errors

import warp as wp

from simyard.garment.drape.kernels.self_contact import solve_self_contacts
from simyard.garment.drape.kernels.simd import (
    MODULE_OPTIONS,
    SimdVector,
    assume_non_negative,
    dot_xyz,
    get_lane_count,
    load_simd,
    load_xyz,
    store_simd,
    to_simd,
)
from simyard.garment.drape.kernels.state import (
    FIXED_POINT_SCALE,
    AttachmentConstraint,
    Cloth,
    Hinge,
    MotionParameters,
    apply_impulse,
    compute_plane_distance,
    get_plane_normal,
)

wp.set_module_options(MODULE_OPTIONS)

_MAX_CURVATURE = wp.constant(2.0)


@wp.func
def _clamp_length(vector: SimdVector, max_length: float) -> SimdVector:
    length_sq = dot_xyz(vector, vector)
    if length_sq > max_length * max_length:
        return vector * (max_length / wp.sqrt(length_sq))
    return vector


@wp.kernel
def solve_stretch(cloths: wp.array[Cloth], color: int) -> None:
    """Project one group of distance constraints."""
    slot, lane = wp.tid()
    cloth = cloths[slot]
    if not cloth.is_running or color + 1 >= len(cloth.color_offsets):
        return
    index, end = assume_non_negative(cloth.color_offsets[color] + lane), cloth.color_offsets[color + 1]
    while index < end:
        spring = cloth.springs[index]
        i, j = assume_non_negative(spring.first), assume_non_negative(spring.second)
        a, b = load_simd(cloth.predicted, i), load_simd(cloth.predicted, j)
        length_sq = dot_xyz(b - a, b - a)
        # To first order this factor is 1 - rest_length / length, and it needs no square root.
        correction = (b - a) * ((length_sq - spring.rest_length_sq) / (length_sq + spring.rest_length_sq))
        store_simd(cloth.predicted, i, a + correction * spring.first_weight)
        store_simd(cloth.predicted, j, b - correction * spring.second_weight)
        index += get_lane_count()


@wp.func
def _solve_bending(cloth: Cloth, hinge: Hinge) -> None:
    """Apply the quadratic bending energy of Bergou et al. (2006), a dihedral spring for small angles."""
    curvature, predicted_curvature = SimdVector(), SimdVector()
    for k in range(4):
        corner = assume_non_negative(hinge.corners[k])
        curvature += load_simd(cloth.position, corner) * hinge.weights[k]
        predicted_curvature += load_simd(cloth.predicted, corner) * hinge.weights[k]
    impulse = (curvature - predicted_curvature) * hinge.damping
    impulse -= wp.min(wp.max(curvature, SimdVector(-_MAX_CURVATURE)), SimdVector(_MAX_CURVATURE)) * hinge.stiffness
    for k in range(4):
        apply_impulse(cloth.impulse, assume_non_negative(hinge.corners[k]), impulse * hinge.weights[k])


@wp.func
def _solve_attachment(cloth: Cloth, attachment: AttachmentConstraint) -> None:
    """Apply a one-sided attachment spring."""
    distance = compute_plane_distance(attachment.plane, load_xyz(cloth.position, attachment.vertex))
    predicted_distance = compute_plane_distance(attachment.plane, load_xyz(cloth.predicted, attachment.vertex))
    if predicted_distance < 0.0:
        impulse = wp.max(
            (distance - predicted_distance) * attachment.damping - predicted_distance * attachment.stiffness, 0.0
        )
        apply_impulse(cloth.impulse, attachment.vertex, to_simd(get_plane_normal(attachment.plane) * impulse))


@wp.kernel
def accumulate_impulses(cloths: wp.array[Cloth], substep: int) -> None:
    """Solve bending, attachments and self-contacts."""
    slot, lane = wp.tid()
    cloth = cloths[slot]
    if not cloth.is_running:
        return
    if substep == 0 or cloth.bends_every_substep:
        index = assume_non_negative(lane)
        while index < len(cloth.hinges):
            _solve_bending(cloth, cloth.hinges[index])
            index += get_lane_count()
    if cloth.frame < cloth.motion.attachment_end_frame:
        for entry in range(lane, len(cloth.attachments), get_lane_count()):
            _solve_attachment(cloth, cloth.attachments[entry])
    for entry in range(lane, cloth.contacts.active_count[0], get_lane_count()):
        solve_self_contacts(cloth, assume_non_negative(cloth.contacts.active_vertices[entry]))


@wp.func
def _resolve_plane_contact(
    plane: SimdVector, position: SimdVector, step: SimdVector, motion: MotionParameters
) -> SimdVector:
    """Return the step after non-penetration and Coulomb friction at the plane."""
    height = dot_xyz(plane, position) - plane[3]
    min_normal_step, normal_step = wp.min(motion.contact_offset - height, motion.max_step), dot_xyz(step, plane)
    if normal_step >= min_normal_step:
        return step
    normal = SimdVector(plane[0], plane[1], plane[2], 0.0, 0.0)
    tangential_step = step - normal * normal_step
    if height > 0.0:  # There is no friction inside the body.
        tangential_step -= _clamp_length(
            tangential_step * motion.static_friction_rate,
            motion.friction * wp.max(wp.min(min_normal_step, 0.0) - normal_step, 0.0),
        )
    return tangential_step + normal * min_normal_step


@wp.kernel
def update_drag(cloths: wp.array[Cloth]) -> None:
    """Compute each vertex's drag for a whole tick, which keeps a square root out of every substep."""
    slot, lane = wp.tid()
    cloth = cloths[slot]
    motion, vertex = cloth.motion, assume_non_negative(lane)
    min_drag = wp.where(cloth.frame >= motion.min_drag_start_frame, motion.min_drag, 0.0)
    while cloth.is_running and vertex < len(cloth.position):
        step = load_simd(cloth.predicted, vertex) - load_simd(cloth.position, vertex)
        length = wp.sqrt(dot_xyz(step, step))
        drag = wp.where(length > motion.drag_threshold_step, wp.max(motion.drag * length, min_drag), 0.0)
        cloth.step_retention[vertex] = 1.0 / (1.0 + drag)
        vertex += get_lane_count()


@wp.kernel
def integrate_positions(cloths: wp.array[Cloth]) -> None:
    """Apply the corrected step, subject to the speed limit and contacts, and predict the next position."""
    slot, lane = wp.tid()
    cloth = cloths[slot]
    if not cloth.is_running:
        return
    motion = cloth.motion
    if cloth.frame >= motion.creep_end_frame:
        motion.static_friction_rate = 1.0
    impulses = wp.array(ptr=cloth.impulse.ptr, shape=(0, 4), dtype=int)
    gravity = SimdVector(0.0, wp.where(cloth.frame >= motion.gravity_start_frame, motion.gravity, 0.0), 0.0, 0.0, 0.0)
    vertex = assume_non_negative(lane)
    while vertex < len(cloth.position):
        position, plane, impulse = load_simd(cloth.position, vertex), load_simd(cloth.body.plane, vertex), SimdVector()
        for k in range(4):
            impulse[k] = float(impulses[vertex, k])
        for k in range(4):
            impulses[vertex, k] = 0
        step = load_simd(cloth.predicted, vertex) - position
        step = _clamp_length(step + impulse * (cloth.inverse_mass[vertex] / FIXED_POINT_SCALE), motion.max_step)
        if dot_xyz(plane, position + step) - plane[3] < motion.contact_offset:
            step = _resolve_plane_contact(plane, position, step, motion)
        if motion.ground:
            step = _resolve_plane_contact(SimdVector(0.0, 1.0, 0.0, 0.0, 0.0), position, step, motion)
        store_simd(cloth.position, vertex, position + step)
        store_simd(cloth.predicted, vertex, position + (step * cloth.step_retention[vertex] + (step - gravity)))
        vertex += get_lane_count()
