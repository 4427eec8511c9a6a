"""Ray intersections with MuJoCo's tessellated capsules and spheres. Lengths are in metres.

Everything is float32, with no table look-ups and no early exits, so that a loop over rays compiles to SIMD.
A bare Python number would widen the arithmetic to float64, hence `real`.
"""

import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from simyard.runtime.jit import vectors
from simyard.runtime.jit.decorators import inline_function
from simyard.runtime.jit.vectors import Vector

real = cast(type[float], np.float32)
Rotation = tuple[float, float]
"""An angle's cosine and sine."""
Vertex = tuple[Vector, Vector]
"""Position and normal."""

FUSED_MULTIPLY_ADD: dict[str, Any] = {"fastmath": {"contract"}}
"""Options of the renderer's kernels, which the functions that they call inherit."""
# Compiled separately, so that other subjects' kernels do not inherit those options.
dot: Callable[[Vector, Vector], float] = inline_function(inspect.unwrap(vectors.dot))
cross: Callable[[Vector, Vector], Vector] = inline_function(inspect.unwrap(vectors.cross))

ZERO, ONE = real(0), real(1)
UP = (ZERO, ZERO, ONE)
AXIS_Z = real(0.01)
"""Height of every shape's centre."""


def _make_rotation(angle: float) -> Rotation:
    return real(math.cos(angle)), real(math.sin(angle))


# A capsule has 28 sectors, 8 bands from each equator to its pole, and 16 bands along its barrel.
HALF_SECTOR, HALF_BAND, BARREL_BANDS = _make_rotation(math.pi / 28), _make_rotation(math.pi / 32), real(16)
SECTOR_TANGENTS = np.tan(np.arange(7) * math.pi / 14).astype(np.float32)
SECTOR_CENTRES = np.array([_make_rotation((sector + 0.5) * math.pi / 14) for sector in range(7)])
BAND_SINES = np.sin(np.arange(8) * math.pi / 16).astype(np.float32)
BAND_CENTRES = np.array([_make_rotation((band + 0.5) * math.pi / 16) for band in range(8)])


class Shape(NamedTuple):
    """A capsule, or a sphere if `half_length` is 0."""

    centre: Vector
    axes: tuple[Vector, Vector, Vector]
    radius: float
    half_length: float
    colour: Vector


class Facet(NamedTuple):
    """One band of one sector. Its plane is `normal . point = offset`, with a normal of nearly unit length."""

    normal: Vector
    offset: float
    sector: Rotation
    latitude: Rotation


@inline_function
def limit_above(value: float, maximum: float) -> float:
    """Return the smaller number in one SIMD instruction. `min` needs three, for its rule about NaN."""
    return value if value < maximum else maximum


@inline_function
def limit_below(value: float, minimum: float) -> float:
    return value if value > minimum else minimum


@inline_function
def scale(a: Vector, factor: float) -> Vector:
    return a[0] * factor, a[1] * factor, a[2] * factor


@inline_function
def add_scaled(a: Vector, b: Vector, factor: float) -> Vector:
    """Return a + factor * b."""
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@inline_function
def normalize(a: Vector) -> Vector:
    return scale(a, ONE / math.sqrt(dot(a, a)))


@inline_function
def _rotate(a: Rotation, by: Rotation, sign: float) -> Rotation:
    return a[0] * by[0] - sign * a[1] * by[1], a[1] * by[0] + sign * a[0] * by[1]


@inline_function
def make_shape(x: float, y: float, angle: float, radius: float, length: float, colour: Vector) -> Shape:
    """Return a capsule that extends from (x, y) in the direction `angle` [rad], or a sphere if `length` is 0.

    A capsule's local x is up and its z points back along the link; a sphere's z is up and its x is along the link.
    """
    link = real(math.cos(angle)), real(math.sin(angle)), ZERO
    x_axis, z_axis = (UP, scale(link, -ONE)) if length else (link, UP)
    centre, colour32 = (
        add_scaled((real(x), real(y), AXIS_Z), link, real(length / 2)),
        (real(colour[0]), real(colour[1]), real(colour[2])),
    )
    return Shape(centre, (x_axis, cross(z_axis, x_axis), z_axis), real(radius), real(length / 2), colour32)


@inline_function
def to_local(shape: Shape, a: Vector) -> Vector:
    return dot(a, shape.axes[0]), dot(a, shape.axes[1]), dot(a, shape.axes[2])


@inline_function
def compute_distance_squared(shape: Shape, x: float, y: float) -> float:
    """Return the squared distance from a point to a shape's axis, projected onto the floor."""
    x, y = x - shape.centre[0], y - shape.centre[1]
    along = abs(x * shape.axes[2][0] + y * shape.axes[2][1])
    inside = limit_above(along, shape.half_length)
    return x * x + y * y - inside * (along + along - inside)


@inline_function
def make_ray(shape: Shape, source_z: float, slope_x: float, slope_y: float) -> tuple[Vector, Vector]:
    """Return origin and direction in a shape's frame. The origin is at the shape's height, for float32 precision."""
    source_distance = abs(source_z - AXIS_Z)
    origin = slope_x * source_distance - shape.centre[0], slope_y * source_distance - shape.centre[1], ZERO
    return to_local(shape, origin), to_local(shape, (slope_x, slope_y, math.copysign(ONE, -source_z)))


@inline_function
def _find_facet(shape: Shape, point: Vector, is_barrel: bool) -> Facet:
    """Return the facet whose sector and band contain `point`, which is in the shape's frame."""
    x, y, z = point
    height = -ONE if is_barrel else (abs(z) - shape.half_length) * (ONE / shape.radius)
    cos, sin, across, along = SECTOR_CENTRES[0, 0], SECTOR_CENTRES[0, 1], ONE, ZERO
    for sector in range(1, len(SECTOR_TANGENTS)):
        if abs(y) >= abs(x) * SECTOR_TANGENTS[sector]:
            cos, sin = SECTOR_CENTRES[sector, 0], SECTOR_CENTRES[sector, 1]
    for band in range(len(BAND_SINES)):
        if height >= BAND_SINES[band]:
            across, along = BAND_CENTRES[band, 0], BAND_CENTRES[band, 1]
    offset = HALF_SECTOR[0] * (shape.radius * (ONE if height < 0 else HALF_BAND[0]) + along * shape.half_length)
    cos, sin, along = math.copysign(cos, x), math.copysign(sin, y), ZERO if is_barrel else math.copysign(along, z)
    return Facet((across * cos, across * sin, HALF_SECTOR[0] * along), offset, (cos, sin), (across, along))


@inline_function
def _intersect_sphere(origin: Vector, direction: Vector, radius: float) -> float:
    """Return the depth at which a ray enters a sphere about the origin, or NaN."""
    square, along = dot(direction, direction), dot(origin, direction)
    return (-along - math.sqrt(along * along - square * (dot(origin, origin) - radius * radius))) / square


@inline_function
def _advance_to_facet(
    shape: Shape, origin: Vector, direction: Vector, depth: float, is_barrel: bool
) -> tuple[float, Facet]:
    """Advance to the plane of the facet beneath the ray. The shape is convex, so a ray that leaves one has missed."""
    point = add_scaled(origin, direction, depth)
    facet = _find_facet(shape, point, is_barrel)
    gap, approach = dot(facet.normal, point) - facet.offset, -dot(facet.normal, direction)
    return (depth + gap / approach if approach > ZERO else real(math.nan)), facet


@inline_function
def intersect_shape(shape: Shape, origin: Vector, direction: Vector, is_barrel: bool) -> tuple[float, Facet]:
    """Return the hit's depth, or NaN, and its facet. It starts at the smooth capsule and advances by facet planes.

    A constant `is_barrel` promises that the ray misses both caps, so that the compiler drops their arithmetic.
    """
    depth = _intersect_sphere((origin[0], origin[1], ZERO), (direction[0], direction[1], ZERO), shape.radius)
    if not is_barrel:
        z = origin[2] + depth * direction[2]
        cap_origin = origin[0], origin[1], origin[2] - math.copysign(shape.half_length, z)
        cap_depth = _intersect_sphere(cap_origin, direction, shape.radius)
        depth, _ = _advance_to_facet(
            shape, origin, direction, depth if abs(z) < shape.half_length else cap_depth, False
        )
    depth, _ = _advance_to_facet(shape, origin, direction, depth, is_barrel)
    return _advance_to_facet(shape, origin, direction, depth, is_barrel)


@inline_function
def _get_corner(shape: Shape, facet: Facet, z: float, band_sign: float, sector_sign: float) -> Vertex:
    """Return the corner of the facet at height `z` that `band_sign` and `sector_sign`, each 1 or -1, select."""
    on_barrel, band_length = facet.latitude[1] == ZERO, shape.half_length * (real(2) / BARREL_BANDS)
    across, along = (ONE, ZERO) if on_barrel else _rotate(facet.latitude, HALF_BAND, band_sign)
    cos, sin = _rotate(facet.sector, HALF_SECTOR, sector_sign)
    barrel_z = (np.floor(z * (ONE / band_length)) + max(band_sign, ZERO)) * band_length
    normal = across * cos, across * sin, along
    return add_scaled(
        (ZERO, ZERO, barrel_z if on_barrel else math.copysign(shape.half_length, z)), normal, shape.radius
    ), normal


@inline_function
def find_triangle(shape: Shape, facet: Facet, point: Vector) -> tuple[Vertex, Vertex, Vertex]:
    """Return the triangle of a facet that contains a point. At a pole there is only one."""
    low, high = _get_corner(shape, facet, point[2], -ONE, ONE), _get_corner(shape, facet, point[2], ONE, -ONE)
    side = -dot(cross(add_scaled(high[0], low[0], -ONE), add_scaled(point, low[0], -ONE)), facet.normal)
    half = math.copysign(ONE, -point[2] if facet.latitude[0] == BAND_CENTRES[-1, 0] else side)
    return low, high, _get_corner(shape, facet, point[2], half, half)


@inline_function
def find_barrel_edges(shape: Shape, facet: Facet, point: Vector) -> tuple[Vector, Vector, float]:
    """Return the normals along the two long edges of a barrel's facet, and the first one's weight at `point`."""
    first, second = _rotate(facet.sector, HALF_SECTOR, ONE), _rotate(facet.sector, HALF_SECTOR, -ONE)
    across = point[1] * facet.sector[0] - point[0] * facet.sector[1]
    weight = real(0.5) + across * (real(0.5) / (shape.radius * HALF_SECTOR[1]))
    return (first[0], first[1], ZERO), (second[0], second[1], ZERO), weight


@inline_function
def compute_barycentric_weight(point: Vector, second: Vertex, third: Vertex, normal: Vector) -> float:
    """Return the first corner's unnormalized barycentric weight."""
    return dot(cross(add_scaled(second[0], point, -ONE), add_scaled(third[0], point, -ONE)), normal)
