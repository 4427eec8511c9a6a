"""The device state of one garment. Lengths are in cm, time is in substeps, and masses are relative to a typical vertex.

Arrays have one element per vertex unless stated. Each `wp.vec4` position has a fourth component of 0.
"""

# mypy: ignore-errors

import warp as wp

from simyard.garment.body.model import BodyPart
from simyard.garment.drape.kernels.simd import SimdVector

BODY, LEFT_ARM, RIGHT_ARM, LEFT_LEG, RIGHT_LEG, LEGS, FACE_INTERNAL = (int(part) for part in BodyPart)

FIXED_POINT_SCALE = wp.constant(float(2**22))


@wp.struct
class Spring:
    first: int
    second: int
    rest_length_sq: float
    first_weight: float
    second_weight: float
    """The weights are the fractions of the length error that each vertex corrects per substep."""


@wp.struct
class Hinge:
    """Two triangles that share an edge. The weighted sum of their corners is zero when they are coplanar."""

    corners: wp.vec4i
    weights: wp.vec4
    stiffness: float
    damping: float


@wp.struct
class AttachmentConstraint:
    vertex: int
    plane: wp.vec4
    """The plane that the vertex is kept above."""
    stiffness: float
    damping: float


@wp.struct
class MotionParameters:
    """Forces, the speed limit and body contact parameters. Steps are displacements per substep."""

    gravity: float
    gravity_start_frame: float
    attachment_end_frame: float
    drag: float
    drag_threshold_step: float
    min_drag: float
    min_drag_start_frame: float
    max_step: float
    contact_offset: float
    friction: float
    static_friction_rate: float
    """The fraction of its tangential motion that a vertex in static friction loses per substep, while cloth creeps."""
    creep_end_frame: float
    ground: bool


@wp.struct
class Collider:
    """A body, which garments share."""

    mesh: wp.uint64
    face_part: wp.array[int]
    is_thin_face: wp.array[bool]
    part_axes: wp.array2d[wp.vec3]
    """The end points of each body part's axis, shape (part_count, 2)."""


@wp.struct
class BodyContacts:
    plane: wp.array[wp.vec4]
    """The plane that each vertex is kept above: its unit normal and its offset from the origin."""
    tangent_plane: wp.array[wp.vec4]
    """The plane at each vertex's closest body point. It equals `plane` unless an edge pierces the body."""
    nearest: wp.array[wp.vec3]
    """Each vertex's closest body point at its last query."""
    validity_sphere: wp.array[wp.vec4]
    """The center and radius of the sphere in which each vertex's plane is valid."""
    touches_thin_part: wp.array[bool]
    release_sign: wp.array[float]
    """1 if a vertex belongs above a thin part that its edge pierces, and -1 if below."""
    tolerance: float
    """The distance that a vertex in contact may move before its plane is recomputed."""
    use_collision_filters: bool


@wp.struct
class NeighborSearch:
    """A spatial hash of the vertices, and its update schedule."""

    is_due: bool
    ticks_since_search: int
    moved_count: wp.array[int]
    """One element: the number of vertices that have moved over `move_threshold` since the last search."""
    max_moved_count: int
    move_threshold: float
    last_search_position: wp.array[wp.vec4]
    radius: float
    """Triangles within this distance of a vertex are its neighbors."""
    cell_size: float
    """Twice the maximum distance to a neighbor's nearest corner, so that eight cells contain all neighbors."""
    flat_position: wp.array[wp.vec4]
    """Each vertex's position in its flat panel. Panels lie far apart along z."""
    cell: wp.array[int]
    first_in_cell: wp.array[int]
    """One element per cell: the head of its linked list, or -1."""
    next_in_cell: wp.array[int]


@wp.struct
class SelfContacts:
    neighbors: wp.array[wp.vec4i]
    """Each vertex's four nearest triangles, or -1."""
    active_vertices: wp.array[int]
    """The vertices that have a neighbor or are tangled, in any order."""
    active_count: wp.array[int]
    skip_substeps: wp.array[int]
    """The number of substeps before each vertex could reach a neighbor."""
    thickness: wp.array[float]
    layer: wp.array[int]
    """The layer index of each vertex's piece, increasing from the body outward."""
    is_tangled: wp.array[int]
    untangle_direction: wp.array[wp.vec3i]
    """For a tangled vertex, the fixed-point sum of the directions that shrink its intersections."""
    untangle_step: float
    """The displacement of a tangled vertex per substep."""
    untangle_frames: float
    """After this part of the stage, untangling slows down, so that cloth with a lasting tangle can come to rest."""
    reference_drag_distance: float
    enable_separation: bool
    enable_untangling: bool
    skip_tangled_contacts: bool
    enable_reference_drag: bool


@wp.struct
class StoppingTest:
    """The test for rest and for fallen pieces, which runs at the end of each window of ticks."""

    window_ticks: int
    min_end_frame: float
    max_end_frame: float
    window_start_position: wp.array[wp.vec4]
    max_displacement: float
    max_sinking: float
    max_moving_count: int
    vertex_counts: wp.array[int]
    """Two elements: the numbers of vertices over `max_displacement` and over `max_sinking`."""
    min_height: wp.array[float]
    """A vertex below this height has dropped."""
    layer_tops: wp.array2d[float]
    """Per layer: the height of its top, and of its highest vertex that has not dropped."""


@wp.struct
class Outcome:
    """The part of a slot's state that the host polls."""

    is_finished: bool
    is_at_rest: bool
    fallen_layer: int
    """The layer index of a piece that fell off, or -1."""
    frame: float


@wp.struct
class Cloth:
    is_running: bool
    tick: int
    frame: float
    """The simulated time at the start of this tick, in frames."""
    start_frame: float
    tick_frames: float

    position: wp.array[wp.vec4]
    predicted: wp.array[wp.vec4]
    """The position at the end of this substep, including the spring corrections so far."""
    impulse: wp.array[wp.vec4i]
    """The other corrections times the vertex's mass, in fixed point."""
    inverse_mass: wp.array[float]
    step_retention: wp.array[float]
    """The fraction of each step that drag leaves for the next substep."""
    part: wp.array[int]

    faces: wp.array[wp.vec3i]
    adjacency_offset: wp.array[int]
    adjacency: wp.array[wp.vec2i]
    """The other two vertices of each incident triangle, grouped by vertex."""
    adjacent_faces: wp.array[int]
    """The face index of each entry of `adjacency`."""
    springs: wp.array[Spring]
    color_offsets: wp.array[int]
    """The boundaries of the groups in `springs`. No two springs of a group share a vertex."""
    hinges: wp.array[Hinge]
    bends_every_substep: bool
    attachments: wp.array[AttachmentConstraint]

    motion: MotionParameters
    collider: Collider
    body: BodyContacts
    search: NeighborSearch
    contacts: SelfContacts
    stopping: StoppingTest


@wp.func
def is_arm(part: int) -> bool:
    return part >= LEFT_ARM and part <= RIGHT_ARM


@wp.func
def is_leg(part: int) -> bool:
    return part >= LEFT_LEG and part <= LEGS


@wp.func
def apply_impulse(impulses: wp.array[wp.vec4i], vertex: int, impulse: SimdVector) -> None:
    components = wp.array(ptr=impulses.ptr, shape=(0, 4), dtype=int)
    for k in range(4):
        wp.atomic_add(components, vertex, k, int(impulse[k] * FIXED_POINT_SCALE))


@wp.func
def get_plane_normal(plane: wp.vec4) -> wp.vec3:
    return wp.vec3(plane[0], plane[1], plane[2])


@wp.func
def compute_plane_distance(plane: wp.vec4, point: wp.vec3) -> float:
    return wp.dot(get_plane_normal(plane), point) - plane[3]
