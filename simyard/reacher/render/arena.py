"""The floor, the walls and the arm's root, at every sample of a frame. The ray caster draws the rest over them."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from simyard.reacher.config import RenderConfig
from simyard.reacher.render.floor_texture import sample_floor_texture
from simyard.reacher.render.lighting import CAMERA_Z, LIGHT_Z, MIRROR_Z, compute_illumination, pack_colour, shade_vertex
from simyard.reacher.render.shapes import AXIS_Z, FUSED_MULTIPLY_ADD, add_scaled, cross, dot, real
from simyard.runtime.jit.decorators import inline_function, kernel
from simyard.runtime.jit.vectors import Vector

Floats = NDArray[np.float64]

FIELD_OF_VIEW_SLOPE = math.tan(math.radians(22.5))
SAMPLE_OFFSETS = np.array([[-1, 3, -3, 1], [-3, -1, 1, 3]], np.float32) / 8
"""Of the four samples from a pixel's centre [px]: to the right, and up."""
ROOT_RADIUS, ROOT_TOP_Z = real(0.011), real(0.02)
_ROOT_SECTOR_ANGLE = 2 * math.pi / 28
ARENA_HALF_WIDTH, _WALL_HEIGHT = 0.3, 0.04
_SUBPIXEL_COUNT = 256
_PIXEL_DTYPE = np.dtype(
    [("depth", np.float32, 4), ("shaded_z", np.float32, 4), ("headlight", np.int32, 4), ("spotlight", np.int32, 4)]
)
"""The four samples of a pixel, with the meanings of the ray caster's columns."""


class _Plane(NamedTuple):
    """A grid of quads, each split into two triangles from its (high u, low v) to its (low u, high v) corner."""

    centre: Vector
    u_axis: Vector
    v_axis: Vector
    """The cross product of the two axes is the normal."""
    u_grid: Floats
    v_grid: Floats
    colour: Vector = (0.3, 0.5, 0.7)
    is_textured: bool = False


def _make_square(half_width: float, z: float) -> _Plane:
    grid = np.linspace(-half_width, half_width, 3)
    return _Plane((0.0, 0.0, float(z)), (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), grid, grid)


def _make_wall(x: float, y: float) -> _Plane:
    """Return the wall that lies in the direction (x, y) and faces the centre."""
    along = np.array([-ARENA_HALF_WIDTH, *np.linspace(-0.28, 0.28, 15), ARENA_HALF_WIDTH])
    centre = ARENA_HALF_WIDTH * x, ARENA_HALF_WIDTH * y, 0.0
    return _Plane(centre, (-y, x, 0.0), (0.0, 0.0, -1.0), along, np.linspace(-_WALL_HEIGHT, 0, 3))


_FLOOR = _make_square(ARENA_HALF_WIDTH, 0)._replace(colour=(1.0, 1.0, 1.0), is_textured=True)
_ROOT_TOP = _make_square(float(ROOT_RADIUS), ROOT_TOP_Z)
_WALLS = [_make_wall(1.0, 0.0), _make_wall(0.0, 1.0), _make_wall(-1.0, 0.0), _make_wall(0.0, -1.0)]


@inline_function
def _intersect_plane(plane: _Plane, eye_z: float, slope_x: float, slope_y: float) -> Vector:
    """Return the u, v and height at which a ray from the eye meets a plane."""
    direction, normal = (slope_x, slope_y, math.copysign(1.0, -eye_z)), cross(plane.u_axis, plane.v_axis)
    eye = add_scaled((0.0, 0.0, eye_z), plane.centre, -1.0)
    point = add_scaled(eye, direction, -dot(eye, normal) / dot(direction, normal))
    z = plane.centre[2] + (point[2] if normal[2] == 0 else 0)  # Exact on the floor, which its depth identifies.
    return dot(point, plane.u_axis), dot(point, plane.v_axis), z


@inline_function
def _shade_grid(plane: _Plane, eye_z: float) -> NDArray[np.float64]:
    """Return the headlight's and the spotlight's colour at each vertex, shape (u count, v count, 2, 3)."""
    shades = np.empty((len(plane.u_grid), len(plane.v_grid), 2, 3))
    normal, eye, light = cross(plane.u_axis, plane.v_axis), (0.0, 0.0, eye_z), (0.0, 0.0, float(LIGHT_Z))
    for row, u in enumerate(plane.u_grid):
        for column, v in enumerate(plane.v_grid):
            position = add_scaled(add_scaled(plane.centre, plane.u_axis, u), plane.v_axis, v)
            illumination = compute_illumination(position, eye, light, (0.0, 0.0, 1.0))
            headlight, spotlight = shade_vertex(normal, plane.colour, illumination, eye_z < 0)
            for channel in range(3):
                shades[row, column, 0, channel], shades[row, column, 1, channel] = (
                    headlight[channel],
                    spotlight[channel],
                )
    return shades


@inline_function
def _find_cell(grid: Floats, hit: float, centre: float) -> tuple[int, float, float]:
    """Return the index of the interval of `grid` that holds `hit`, and both coordinates as fractions of it."""
    cell = 0
    while cell < len(grid) - 2 and hit > grid[cell + 1]:
        cell += 1
    return (
        cell,
        (hit - grid[cell]) / (grid[cell + 1] - grid[cell]),
        (centre - grid[cell]) / (grid[cell + 1] - grid[cell]),
    )


def _shade_samples(
    plane: _Plane,
    eye_z: float,
    is_visible: NDArray[np.bool_],
    slopes: Floats,
    centres: Floats,
    texture: Floats,
    corner: int,
    arena: NDArray[Any],
) -> None:
    """Draw a plane into sample `corner` of the pixels that `is_visible` selects. A reflection is added.

    The sample's ray chooses the triangle, and the colour is evaluated where the pixel's centre meets its plane.
    """
    shades, colours = _shade_grid(plane, eye_z), np.empty((2, 3))
    for pixel in range(len(arena)):
        if not is_visible[pixel]:
            continue
        hit = _intersect_plane(plane, eye_z, slopes[pixel, 0], slopes[pixel, 1])
        centre = _intersect_plane(plane, eye_z, centres[pixel, 0], centres[pixel, 1])
        row, hit_u, u = _find_cell(plane.u_grid, hit[0], centre[0])
        column, hit_v, v = _find_cell(plane.v_grid, hit[1], centre[1])
        is_upper = int(hit_u + hit_v > 1)
        u_weight, v_weight = (1 - v, 1 - u) if is_upper else (u, v)
        for light in range(2):
            for channel in range(3):
                shade = (1 - u_weight - v_weight) * shades[row + is_upper, column + is_upper, light, channel]
                shade += u_weight * shades[row + 1, column, light, channel]
                shade += v_weight * shades[row, column + 1, light, channel]
                colours[light, channel] = min(shade, 1) * (texture[pixel, channel] if plane.is_textured else 1)
        samples, headlight = arena[pixel], pack_colour((colours[0, 0], colours[0, 1], colours[0, 2]))
        if eye_z < 0:
            samples.headlight[corner] += headlight
            continue
        samples.depth[corner], samples.shaded_z[corner] = AXIS_Z - real(hit[2]), centre[2]
        samples.headlight[corner] = headlight
        samples.spotlight[corner] = pack_colour((colours[1, 0], colours[1, 1], colours[1, 2]))


_draw_plane = kernel(_shade_samples, **FUSED_MULTIPLY_ADD)


def _is_on_root(slopes: Floats) -> NDArray[np.bool_]:
    """Return whether each of the camera's rays hits the root's top, a regular polygon. Its side is never visible."""
    points = (slopes[:, 0] + 1j * slopes[:, 1]) * (CAMERA_Z - ROOT_TOP_Z)
    is_inside: NDArray[np.bool_] = np.abs(points) < ROOT_RADIUS
    angle_from_edge_normal = np.angle(points[is_inside]) % _ROOT_SECTOR_ANGLE - _ROOT_SECTOR_ANGLE / 2
    apothem = ROOT_RADIUS * math.cos(_ROOT_SECTOR_ANGLE / 2)
    is_inside[is_inside] = np.abs(points[is_inside]) * np.cos(angle_from_edge_normal) < apothem
    return is_inside


def draw_arena(config: RenderConfig) -> NDArray[Any]:
    """Return the four samples of each pixel, top row first. The spotlight is not yet tested against shadows."""
    pitch = 2 * FIELD_OF_VIEW_SLOPE / config.size_px
    column_slopes = (np.arange(config.size_px) - (config.size_px - 1) / 2) * pitch
    centres = np.stack(np.meshgrid(column_slopes, -column_slopes), axis=-1).reshape(-1, 2)
    texture = sample_floor_texture(config, column_slopes * CAMERA_Z).reshape(-1, 3) / 255
    memory = np.zeros((len(centres) + 1) * _PIXEL_DTYPE.itemsize, np.uint8)
    aligned_memory = memory[-memory.ctypes.data % _PIXEL_DTYPE.itemsize :]  # So that a pixel is one cache line.
    arena = np.frombuffer(aligned_memory.data, _PIXEL_DTYPE, len(centres)).view(np.recarray)
    for corner, offset in enumerate(SAMPLE_OFFSETS.T.astype(np.float64)):
        slopes = centres + offset * pitch
        for plane, eye_z, is_visible in _list_surfaces(slopes, pitch):
            _draw_plane(plane, float(eye_z), is_visible, slopes, centres, texture, corner, arena)
    return arena


def _is_on_open_seam(slopes: Floats, pitch: float) -> NDArray[np.bool_]:
    """Return whether each sample lies on the floor's left or bottom edge, which GL rounds to 1/256 px.

    MuJoCo draws only the wall's reflection there. This occurs at 51 px and its odd multiples.
    """
    edge = round(_SUBPIXEL_COUNT * ARENA_HALF_WIDTH / float(CAMERA_Z) / pitch)
    x, y = np.rint(slopes.T * (_SUBPIXEL_COUNT / pitch))
    is_seam: NDArray[np.bool_] = (np.minimum(x, y) == -edge) & (np.maximum(x, y) < edge)
    return is_seam


def _list_surfaces(slopes: Floats, pitch: float) -> Iterator[tuple[_Plane, float, NDArray[np.bool_]]]:
    """Yield, in drawing order, each plane with the height of the eye that sees it and the rays that hit it."""
    x, y = slopes.T
    wall_indices = np.where(np.abs(x) > np.abs(y), 2 * (x < 0), 1 + 2 * (y < 0))
    outward_slopes = np.maximum(np.abs(x), np.abs(y))
    is_floor = outward_slopes * CAMERA_Z < ARENA_HALF_WIDTH
    is_wall = ~is_floor & ~_is_on_open_seam(slopes, pitch)
    is_reflecting = ~is_wall & (outward_slopes * (_WALL_HEIGHT - MIRROR_Z) > ARENA_HALF_WIDTH)
    yield _FLOOR, CAMERA_Z, is_floor
    yield _ROOT_TOP, CAMERA_Z, _is_on_root(slopes)
    for index, wall in enumerate(_WALLS):
        yield wall, CAMERA_Z, is_wall & (wall_indices == index)
        yield wall, MIRROR_Z, is_reflecting & (wall_indices == index)
