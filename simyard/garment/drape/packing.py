"""Converting a mesh and its settings to the values of the kernels' `Cloth`. It needs no device."""

import math
from typing import Any, NamedTuple

import numpy as np

from simyard.garment.body.model import Body
from simyard.garment.config import SimProps
from simyard.garment.drape.attachments import assign_body_parts, assign_layers, build_attachments
from simyard.garment.drape.fabric import (
    REFERENCE_SUBSTEP_S,
    Fabric,
    build_hinges,
    compute_inverse_masses,
    compute_min_altitudes_cm,
    compute_spring_weights,
)
from simyard.garment.drape.kernels import state
from simyard.garment.drape.kernels.neighbor_search import GRID_CELL_COUNT
from simyard.garment.drape.kernels.schedule import NO_HEIGHT_CM
from simyard.garment.drape.placement import find_sleeve_undersides
from simyard.garment.drape.queries import color_edges
from simyard.garment.geometry.arrays import FloatArray, compute_stable_order, get_face_edges
from simyard.garment.pattern.meshing import GarmentMesh

GRAVITY_CM_PER_S2 = 9.81
"""One hundredth of Earth's gravity, as in GarmentCode, whose stiffnesses and speeds assume it."""
EQUILIBRIUM_WINDOW_FRAMES = 20

_CLOTH_RADIUS_CM = 0.1
_MOVED_VERTEX_FRACTION = 0.01
_MAX_DROP_CM = 30.0
_MAX_SINKING_FRACTION = 0.15
_MIN_DRAG_SPEED_CM_PER_S = 4.0
"""Slower cloth is damped as if at this speed, since quadratic drag barely damps small oscillations."""
_MIN_DRAG_START_FRAME = 800
"""Any earlier, the minimum drag would stop a full hem before it has fallen inward."""
_CREEP_END_FRAME = 1200
_UNTANGLE_FRAMES, _REFINING_UNTANGLE_FRAMES = 1000, 100

# In edge lengths, that is in units of the resolution.
_PLANE_TOLERANCE_EDGES = 0.3
_CLOTH_THICKNESS_EDGES = 0.2
_MOVE_THRESHOLD_EDGES = 0.35
_SEARCH_RADIUS_EDGES = 0.65
_CELL_SIZE_EDGES = 2.0
_UNTANGLE_STEP_EDGES = 0.015

StructValues = dict[str, Any]
"""A Warp struct's fields by name. Omitted scalars are 0, and omitted arrays hold a 0 for each vertex."""


class PackedCloth(NamedTuple):
    """Everything that a simulation needs, except the initial positions and the frame range."""

    values: StructValues
    body: Body


def pack_cloth(mesh: GarmentMesh, body: Body, props: SimProps, *, is_refining: bool = False) -> PackedCloth:
    """Pack a garment. With `is_refining` it is already draped, so gravity acts at once and attachments are off."""
    fabric = Fabric(props.material, mesh.resolution_cm, is_refining)
    inverse_masses, faces = compute_inverse_masses(mesh, fabric), mesh.faces.astype(np.int32)
    corner_order, layers = compute_stable_order(mesh.faces.ravel()).astype(np.int32), assign_layers(mesh)
    corners, weights, stiffness, damping = build_hinges(mesh, fabric, inverse_masses)
    values = {
        "tick_frames": fabric.tick_frames,
        "inverse_mass": np.float32(inverse_masses * fabric.vertex_mass),
        "part": np.int32(assign_body_parts(mesh, body)),
        "faces": faces,
        "adjacency_offset": np.int32(np.append(0, np.bincount(faces.ravel()).cumsum())),
        "adjacency": get_face_edges(faces).reshape(-1, 2).take(corner_order, axis=0),
        "adjacent_faces": corner_order // 3,
        **_pack_springs(mesh, fabric, inverse_masses),
        "hinges": _pack_records(
            state.Hinge, corners, weights, stiffness / fabric.vertex_mass, damping / fabric.vertex_mass
        ),
        "bends_every_substep": fabric.bends_every_substep,
        "attachments": _pack_attachments(mesh, body, props, fabric, is_refining),
        "motion": _pack_motion(props, fabric, is_refining),
        "body": {
            "tolerance": _PLANE_TOLERANCE_EDGES * mesh.resolution_cm,
            "use_collision_filters": props.options.enable_body_collision_filters,
            "release_sign": np.float32(np.where(find_sleeve_undersides(mesh, body), -1, 1)),
            "nearest": np.tile(np.float32(body.vertices_cm[body.faces[0, 0]]), (mesh.vertex_count, 1)),
        },
        "search": _pack_search(mesh),
        "contacts": _pack_self_contacts(mesh, props, is_refining) | {"layer": np.int32(layers)},
        "stopping": _pack_stopping_test(mesh, body, props, fabric),
    }
    return PackedCloth(values, body)


def pad_points(points: FloatArray) -> FloatArray:
    """Return 3D points in the layout of `wp.vec4`."""
    return np.pad(points.astype(np.float32), ((0, 0), (0, 1)))


def _pack_records(struct: Any, *columns: Any) -> Any:
    """Return a NumPy array with a Warp struct's layout, filled from one column per field."""
    records = np.zeros(len(columns[0]), struct.numpy_dtype())
    for name, column in zip(struct.vars, columns, strict=True):
        records[name] = column
    return records


def _pack_springs(mesh: GarmentMesh, fabric: Fabric, inverse_masses: FloatArray) -> StructValues:
    """Group the springs by edge coloring."""
    weights, colors = compute_spring_weights(mesh, fabric, inverse_masses), color_edges(mesh.edges).astype(np.uint8)
    springs = _pack_records(state.Spring, *mesh.edges.T, mesh.rest_lengths_cm**2, *weights)
    return {
        "springs": springs.take(np.argsort(colors, kind="stable")),
        "color_offsets": np.int32(np.append(0, np.bincount(colors).cumsum())),
    }


def _pack_attachments(mesh: GarmentMesh, body: Body, props: SimProps, fabric: Fabric, is_refining: bool) -> Any:
    impulse_scale = fabric.resolution_cm * fabric.substep_s / fabric.vertex_mass
    records = [_pack_records(state.AttachmentConstraint, [], 0, 0, 0)]
    for attachment in [] if is_refining else build_attachments(mesh, body, props.options):
        stiffness = min(attachment.stiffness * impulse_scale * fabric.substep_s, 1 / 4)
        damping = min(attachment.damping * impulse_scale, 1 / 4)
        plane = (*attachment.direction, attachment.limit_cm)
        records.append(_pack_records(state.AttachmentConstraint, attachment.vertices, plane, stiffness, damping))
    return np.concatenate(records)


def _get_contact_offset_cm(props: SimProps) -> float:
    return props.options.body_collision_thickness + _CLOTH_RADIUS_CM


def _pack_motion(props: SimProps, fabric: Fabric, is_refining: bool) -> StructValues:
    options, substep_s = props.options, fabric.substep_s
    return {
        "gravity": GRAVITY_CM_PER_S2 * substep_s**2,
        "gravity_start_frame": 0 if is_refining else props.zero_gravity_steps,
        "attachment_end_frame": options.attachment_frames,
        "drag": options.global_damping_factor,
        "drag_threshold_step": options.global_damping_effective_velocity * substep_s,
        "min_drag": options.global_damping_factor * _MIN_DRAG_SPEED_CM_PER_S * substep_s,
        "min_drag_start_frame": 0 if is_refining else _MIN_DRAG_START_FRAME,
        "max_step": options.global_max_velocity * substep_s,
        "contact_offset": _get_contact_offset_cm(props),
        "friction": (options.body_friction + props.material.fabric_friction) / 2,
        # Reproduces the creep in GarmentCode, whose friction lags its springs by one substep.
        "static_friction_rate": substep_s / (substep_s + REFERENCE_SUBSTEP_S),
        "creep_end_frame": 0 if is_refining else _CREEP_END_FRAME,
        "ground": props.ground,
    }


def _pack_search(mesh: GarmentMesh) -> StructValues:
    return {
        "moved_count": np.zeros(1, np.int32),
        "max_moved_count": int(mesh.vertex_count * _MOVED_VERTEX_FRACTION),
        "move_threshold": _MOVE_THRESHOLD_EDGES * mesh.resolution_cm,
        "radius": _SEARCH_RADIUS_EDGES * mesh.resolution_cm,
        "cell_size": _CELL_SIZE_EDGES * mesh.resolution_cm,
        "flat_position": pad_points(mesh.stacked_vertices_cm),
        "first_in_cell": np.full(GRID_CELL_COUNT, -1, np.int32),
    }


def _pack_self_contacts(mesh: GarmentMesh, props: SimProps, is_refining: bool) -> StructValues:
    options, max_thickness_cm = props.options, _CLOTH_THICKNESS_EDGES * mesh.resolution_cm
    return {
        "active_count": np.zeros(1, np.int32),
        "thickness": np.float32(np.minimum(max_thickness_cm, compute_min_altitudes_cm(mesh) / 2)),
        "untangle_step": _UNTANGLE_STEP_EDGES * mesh.resolution_cm,
        "untangle_frames": _REFINING_UNTANGLE_FRAMES if is_refining else _UNTANGLE_FRAMES,
        "reference_drag_distance": _get_contact_offset_cm(props) + options.cloth_reference_margin,
        "enable_separation": options.enable_triangle_particle_collisions,
        "enable_untangling": options.enable_edge_edge_collisions,
        "skip_tangled_contacts": options.enable_global_collision_filter,
        "enable_reference_drag": options.enable_cloth_reference_drag,
    }


def _pack_stopping_test(mesh: GarmentMesh, body: Body, props: SimProps, fabric: Fabric) -> StructValues:
    window_ticks = math.ceil(EQUILIBRIUM_WINDOW_FRAMES / fabric.tick_frames)
    max_displacement_cm = props.static_threshold * window_ticks * fabric.tick_frames
    return {
        "window_ticks": window_ticks,
        "max_displacement": max_displacement_cm,
        "max_sinking": _MAX_SINKING_FRACTION * max_displacement_cm,
        "max_moving_count": int(mesh.vertex_count * props.non_static_percent / 100),
        "vertex_counts": np.zeros(2, np.int32),
        "min_height": np.float32(body.lift_points(mesh.initial_positions_cm)[:, 1] - _MAX_DROP_CM),
        "layer_tops": np.full((mesh.vertex_pieces.max() + 1, 2), NO_HEIGHT_CM, np.float32),
    }
