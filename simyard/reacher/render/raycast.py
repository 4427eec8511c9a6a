"""The fast renderer's kernel: it casts rays only through pixels near the arm, and shades them as MuJoCo's GL does.

To match it, shapes are tessellated and lit per vertex, with 4x multisampling, a shadow map and a floor reflection.
The arm and the target are drawn over the samples of `arena.draw_arena`. The entry point is `render_frames`.
"""

import math
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from simyard.reacher.config import FAST_SIZES_PX, LINK_LENGTH_M
from simyard.reacher.render.arena import ARENA_HALF_WIDTH, FIELD_OF_VIEW_SLOPE, ROOT_RADIUS, ROOT_TOP_Z, SAMPLE_OFFSETS
from simyard.reacher.render.lighting import (
    CAMERA_Z,
    FIELD_BITS,
    FIELD_ONES,
    LIGHT_Z,
    MIRROR_Z,
    compute_illumination,
    int32,
    pack_colour,
    saturate_colour,
    shade_vertex,
)
from simyard.reacher.render.shapes import (
    AXIS_Z,
    FUSED_MULTIPLY_ADD,
    ONE,
    UP,
    ZERO,
    Shape,
    add_scaled,
    compute_barycentric_weight,
    compute_distance_squared,
    dot,
    find_barrel_edges,
    find_triangle,
    intersect_shape,
    make_ray,
    make_shape,
    real,
    scale,
    to_local,
)
from simyard.runtime.jit.decorators import inline_function, kernel

SHADOW_TEXELS_PER_SLOPE = real(1024 / math.tan(math.radians(27)))
SHADOW_TEXEL_SLOPE = real(math.tan(math.radians(27)) / 1023)
POLYGON_OFFSET = real(1.5) * SHADOW_TEXEL_SLOPE
SHADOW_BIAS = real(3.6e-5)

HAND_LENGTH, LINK_RADIUS, TARGET_RADIUS = 0.1, 0.01, 0.05
FINGER_COLOUR = (0.7, 0.4, 0.2)
_BLACK = (ZERO, ZERO, ZERO)
_TARGET_INDEX = 3
_WHOLE_SHAPE, _BARREL, _CAPS = range(3)
_MAX_PARALLAX = 0.006
"""How far a shape's image, shadow or reflection lies from its position on the floor [m]."""
_MAX_SAMPLE_OFFSET_PX = real(0.4)

SIMD_LANE_COUNT = 8
_PIXEL_BATCH_SIZE = 128
_BATCH_SAMPLE_OFFSETS = np.tile(SAMPLE_OFFSETS, _PIXEL_BATCH_SIZE)
_RAY_CAPACITY = max(4 * _PIXEL_BATCH_SIZE, FAST_SIZES_PX[-1]) + 2 * SIMD_LANE_COUNT
# One record of fixed-size columns, so that the compiler can see that they do not overlap.
RAY_BUFFER_DTYPE = np.dtype(
    [
        ("slope", np.float32, (2, _RAY_CAPACITY)),  # Sideways metres for each metre from the ray's source.
        ("centre_slope", np.float32, (2, _RAY_CAPACITY)),  # Of the ray through the centre of its pixel.
        ("depth", np.float32, _RAY_CAPACITY),  # Of its hit, measured in z from AXIS_Z and along the ray.
        ("shaded_z", np.float32, _RAY_CAPACITY),  # Height of the point at which its colour is evaluated.
        ("headlight", np.int32, _RAY_CAPACITY),  # Its packed colour under the headlight.
        ("spotlight", np.int32, _RAY_CAPACITY),  # What the spotlight adds.
        ("shape_index", np.int32, _RAY_CAPACITY),  # The index of the shape that it hit, or -1.
        ("is_active", np.int32, _RAY_CAPACITY),
        ("source", np.int32, _RAY_CAPACITY),  # The row of another record that it was copied from.
    ],
    align=True,
)
RayBuffer = Any
Indices = NDArray[np.int64]
uint32 = cast(type[int], np.uint32)
"""An unsigned index saves Numba the test for a negative one."""


@inline_function
def _shade_rays(shape: Shape, is_barrel: bool, source_z: float, batch: RayBuffer, count: int) -> None:
    """Shade each ray's triangle where the pixel's centre meets its plane, even outside the triangle, as GL does."""
    eye = to_local(shape, add_scaled((ZERO, ZERO, source_z), shape.centre, -ONE))
    light_position = to_local(shape, add_scaled((ZERO, ZERO, LIGHT_Z), shape.centre, -ONE))
    up, mirrored = to_local(shape, UP), source_z < 0
    for ray in range(count):
        origin, direction = make_ray(shape, source_z, batch.slope[0, ray], batch.slope[1, ray])
        depth, facet = intersect_shape(shape, origin, direction, is_barrel)
        hit = add_scaled(origin, direction, depth)
        origin, direction = make_ray(shape, source_z, batch.centre_slope[0, ray], batch.centre_slope[1, ray])
        centre_depth = (facet.offset - dot(facet.normal, origin)) / dot(facet.normal, direction)
        point = add_scaled(origin, direction, centre_depth)
        # The directions to the eye and the light are nearly linear over a triangle, so one evaluation serves all three.
        illumination = compute_illumination(point, eye, light_position, up)
        if is_barrel:  # Two of the three vertices then have the same normal, and so the same colour.
            normal_a, normal_b, weight_a = find_barrel_edges(shape, facet, point)
            weight_b, headlight, spotlight = ONE - weight_a, _BLACK, _BLACK
        else:
            a, b, c = find_triangle(shape, facet, hit)
            inverse_area = ONE / compute_barycentric_weight(a[0], b, c, facet.normal)
            normal_a, weight_a = a[1], compute_barycentric_weight(point, b, c, facet.normal) * inverse_area
            normal_b, weight_b = b[1], compute_barycentric_weight(point, c, a, facet.normal) * inverse_area
            head_c, spot_c = shade_vertex(c[1], shape.colour, illumination, mirrored)
            headlight, spotlight = scale(head_c, ONE - weight_a - weight_b), scale(spot_c, ONE - weight_a - weight_b)
        head_a, spot_a = shade_vertex(normal_a, shape.colour, illumination, mirrored)
        head_b, spot_b = shade_vertex(normal_b, shape.colour, illumination, mirrored)
        headlight = add_scaled(add_scaled(headlight, head_a, weight_a), head_b, weight_b)
        spotlight = add_scaled(add_scaled(spotlight, spot_a, weight_a), spot_b, weight_b)
        batch.headlight[ray], batch.spotlight[ray] = pack_colour(headlight), pack_colour(spotlight)
        batch.depth[ray], batch.shaded_z[ray] = depth, AXIS_Z - centre_depth


@inline_function
def _compute_shadow_heights(shape: Shape, batch: RayBuffer, count: int) -> None:
    """Set `shaded_z` to the height below which the shape shadows each of the light's rays, with GL's polygon offset."""
    x_axis, y_axis = to_local(shape, (ONE, ZERO, ZERO)), to_local(shape, (ZERO, ONE, ZERO))
    for ray in range(count):
        origin, direction = make_ray(shape, LIGHT_Z, batch.slope[0, ray], batch.slope[1, ray])
        depth, facet = intersect_shape(shape, origin, direction, False)
        depth_slope = max(abs(dot(facet.normal, x_axis)), abs(dot(facet.normal, y_axis))) / -dot(
            facet.normal, direction
        )
        inverse_depth = (ONE - POLYGON_OFFSET * depth_slope) / (LIGHT_Z - AXIS_Z + depth) - SHADOW_BIAS
        batch.shaded_z[ray] = LIGHT_Z - ONE / inverse_depth if inverse_depth > ZERO else -ONE


@inline_function
def _is_near(shape: Shape, source_z: float, slope_x: float, slope_y: float, margin: float) -> bool:
    """Return whether a ray may pass within `margin` of a shape."""
    source_distance, radius = abs(source_z - AXIS_Z), shape.radius + margin
    distance_squared = compute_distance_squared(shape, slope_x * source_distance, slope_y * source_distance)
    return distance_squared <= radius * radius * (ONE + slope_x * slope_x + slope_y * slope_y)


@inline_function
def _overlaps_rows(shape: Shape, part: int, bottom_y: float, top_y: float) -> bool:
    """Return whether the image, shadow or reflection of `part` of a shape may lie between two lines on the floor."""
    half_span, padding = abs(shape.axes[2][1]) * shape.half_length, 1.2 * shape.radius + _MAX_PARALLAX
    low, high = bottom_y - padding - shape.centre[1], top_y + padding - shape.centre[1]
    is_between_caps = low > -half_span and high < half_span
    return low < half_span and high > -half_span and not (part == _CAPS and is_between_caps)


@inline_function
def _overlaps_samples(shape: Shape, part: int, samples: RayBuffer, count: int) -> bool:
    """Apply `_overlaps_rows` to camera samples, which run from the top row to the bottom one."""
    return _overlaps_rows(shape, part, samples.slope[1, count - 4] * CAMERA_Z, samples.slope[1, 3] * CAMERA_Z)


@inline_function
def _select_rays(
    shape: Shape, index: int, part: int, source_z: float, rays: RayBuffer, count: int, batch: RayBuffer
) -> int:
    """Copy the active rays that pass close to `part` of shape `index`, and have not hit it, into `batch`.

    Return their number. `part` is _WHOLE_SHAPE, _BARREL or _CAPS.
    """
    is_any_selected, selected_count = int32(0), np.uint64(0)
    for ray in range(count):
        x, y = rays.slope[0, ray], rays.slope[1, ray]
        origin, direction = make_ray(shape, source_z, x, y)
        misses_caps = abs(origin[2]) + abs(direction[2]) * shape.radius < shape.half_length
        is_near = _is_near(shape, source_z, x, y, ZERO) & ((part == _WHOLE_SHAPE) | (misses_caps == (part == _BARREL)))
        is_selected = int32(rays.is_active[ray] & is_near & (rays.shape_index[ray] != int32(index)))
        batch.is_active[ray], is_any_selected = is_selected, int32(is_any_selected | is_selected)
    for pixel in range(count // 4 * is_any_selected):
        first = uint32(4 * pixel)
        if (
            batch.is_active[first]
            | batch.is_active[first + 1]
            | batch.is_active[first + 2]
            | batch.is_active[first + 3]
        ):
            for corner in range(4):
                batch.source[selected_count] = first + corner
                selected_count += np.uint64(batch.is_active[uint32(first + corner)])
    for row in range(int32(selected_count)):
        source = uint32(batch.source[row])
        for axis in range(2):
            batch.slope[axis, row] = rays.slope[axis, source]
            batch.centre_slope[axis, row] = rays.centre_slope[axis, source]
    return int32(selected_count)


@inline_function
def _pad_to_lanes(count: int) -> int:
    """Round up to whole SIMD vectors, to avoid a scalar remainder loop. The extra rows are never read."""
    return (count + SIMD_LANE_COUNT - 1) // SIMD_LANE_COUNT * SIMD_LANE_COUNT


@inline_function
def _get_pixel_slope(index: int, size_px: int) -> float:
    """Return the slope of the ray through the centres of a column, or minus that of a row."""
    return (real(index) - real(size_px - 1) / real(2)) * real(2 * FIELD_OF_VIEW_SLOPE / size_px)


@inline_function
def _find_pixel_range(first: float, second: float, third: float, size_px: int) -> tuple[int, int]:
    """Return the columns, or with negated y the rows, that an arm with joints at these coordinates can change."""
    pixels_per_metre, padding = size_px / (2 * FIELD_OF_VIEW_SLOPE * CAMERA_Z), 1.5 * LINK_RADIUS
    low, high = min(first, second, third) - padding, max(first, second, third) + padding
    return int(size_px / 2 + low * pixels_per_metre) - 1, int(size_px / 2 + high * pixels_per_metre) + 2


@inline_function
def _list_pixels_near_arm(
    shapes: tuple[Shape, ...], size_px: int, row_buffer: RayBuffer, pixels: NDArray[np.uint32]
) -> int:
    """List the pixels that may show the arm, its reflection or its shadow, which lies between the two."""
    margin = _MAX_SAMPLE_OFFSET_PX * real(2 * FIELD_OF_VIEW_SLOPE / size_px) * (CAMERA_Z + AXIS_Z)
    upper_arm, finger, count = shapes[0], shapes[2], np.uint64(0)
    first_column, end_column = _find_pixel_range(0.0, 2.0 * upper_arm.centre[0], finger.centre[0] * 1.0, size_px)
    first_row, end_row = _find_pixel_range(0.0, -2.0 * upper_arm.centre[1], -1.0 * finger.centre[1], size_px)
    padded_width = _pad_to_lanes(end_column - first_column)
    for row in range(first_row, end_row):
        y = -_get_pixel_slope(row, size_px)
        row_buffer.is_active[:padded_width] = 0
        for index in range(_TARGET_INDEX):
            shape = shapes[index]
            if _overlaps_rows(shape, _WHOLE_SHAPE, y * CAMERA_Z - margin, y * CAMERA_Z + margin):
                for offset in range(padded_width):
                    x = _get_pixel_slope(int32(first_column + offset), size_px)
                    is_near = _is_near(shape, CAMERA_Z, x, y, margin) | _is_near(shape, MIRROR_Z, x, y, margin)
                    row_buffer.is_active[offset] |= int32(is_near)
        for offset in range(end_column - first_column):
            pixels[count] = row * size_px + first_column + offset
            count += np.uint64(row_buffer.is_active[offset])
    return int32(count)


@inline_function
def _generate_samples(pixels: NDArray[np.uint32], arena: NDArray[Any], size_px: int, samples: RayBuffer) -> int:
    """Initialize the four samples of each pixel with the arena's, and return their count."""
    pitch = real(2 * FIELD_OF_VIEW_SLOPE / size_px)
    for index in range(len(pixels)):  # A short loop, so that many of its cache misses overlap.
        static = arena[pixels[index]]
        for corner in range(4):
            samples.depth[uint32(4 * index + corner)] = static.depth[corner]
    for index in range(len(pixels)):
        row, column = divmod(pixels[index], np.uint32(size_px))
        x, y = _get_pixel_slope(int32(column), size_px), -_get_pixel_slope(int32(row), size_px)
        static = arena[pixels[index]]
        for corner in range(4):
            sample = np.uint64(4 * index + corner)
            samples.centre_slope[0, sample], samples.centre_slope[1, sample] = x, y
            samples.shaded_z[sample] = static.shaded_z[corner]
            samples.headlight[sample], samples.spotlight[sample] = static.headlight[corner], static.spotlight[corner]
    for ray in range(4 * len(pixels)):
        for axis in range(2):
            samples.slope[axis, ray] = samples.centre_slope[axis, ray] + _BATCH_SAMPLE_OFFSETS[axis, ray] * pitch
        samples.shape_index[ray] = -1
    return 4 * len(pixels)


@inline_function
def _add_part(shape: Shape, index: int, part: int, samples: RayBuffer, count: int, batch: RayBuffer) -> None:
    """Replace each sample for which `part` of shape `index` is the nearest hit so far."""
    selected_count = _select_rays(shape, index, part, CAMERA_Z, samples, count, batch)
    _shade_rays(shape, part == _BARREL, CAMERA_Z, batch, _pad_to_lanes(selected_count))
    for row in range(selected_count):
        sample = uint32(batch.source[row])
        if batch.depth[row] < samples.depth[sample]:
            samples.depth[sample], samples.shaded_z[sample] = batch.depth[row], batch.shaded_z[row]
            samples.headlight[sample], samples.spotlight[sample] = batch.headlight[row], batch.spotlight[row]
            samples.shape_index[sample] = index


@inline_function
def _add_shapes(shapes: tuple[Shape, ...], visible: Indices, samples: RayBuffer, count: int, batch: RayBuffer) -> None:
    """Replace each sample with its nearest hit on the `visible` indices of `shapes`."""
    for index in visible:
        for sample in range(count):  # A sample on the root is above the whole arm.
            samples.is_active[sample] = samples.depth[sample] > -shapes[index].radius
        if shapes[index].half_length:
            _add_part(shapes[index], index, _BARREL, samples, count, batch)
        if _overlaps_samples(shapes[index], _CAPS, samples, count):
            _add_part(shapes[index], index, _CAPS, samples, count, batch)


@inline_function
def _list_shapes_in_rows(
    shapes: tuple[Shape, ...], drawn: range, samples: RayBuffer, count: int, indices: Indices
) -> Indices:
    """Return the `drawn` shapes that may affect the samples."""
    visible_count = 0
    for index in drawn:
        indices[visible_count] = index
        visible_count += _overlaps_samples(shapes[index], _WHOLE_SHAPE, samples, count)
    return indices[:visible_count]


@inline_function
def _add_reflections(
    shapes: tuple[Shape, ...], visible: Indices, samples: RayBuffer, count: int, batch: RayBuffer, mirror: RayBuffer
) -> None:
    """Add to each floor sample what a mirrored camera below the floor sees."""
    for sample in range(count):
        samples.is_active[sample] = samples.depth[sample] == AXIS_Z
        mirror.depth[sample], mirror.headlight[sample] = ONE, 0
    for index in visible:
        selected_count = _select_rays(shapes[index], index, _WHOLE_SHAPE, MIRROR_Z, samples, count, batch)
        _shade_rays(shapes[index], False, MIRROR_Z, batch, _pad_to_lanes(selected_count))
        for row in range(selected_count):
            sample = uint32(batch.source[row])
            if -AXIS_Z < batch.depth[row] < mirror.depth[sample]:
                mirror.depth[sample], mirror.headlight[sample] = batch.depth[row], batch.headlight[row]
    for sample in range(count):
        samples.headlight[sample] += mirror.headlight[sample]


@inline_function
def _get_arena_shadow_height(slope_x: float, slope_y: float) -> float:
    """Return the height below which the floor, a wall or the root shadows one of the light's rays."""
    outward_slope = max(abs(slope_x), abs(slope_y))
    wall_z = LIGHT_Z - real(ARENA_HALF_WIDTH) / (outward_slope - POLYGON_OFFSET)
    hits_root = (slope_x * slope_x + slope_y * slope_y) * (LIGHT_Z - ROOT_TOP_Z) ** 2 < ROOT_RADIUS * ROOT_RADIUS
    return wall_z if outward_slope > real(ARENA_HALF_WIDTH) else ROOT_TOP_Z if hits_root else ZERO


@inline_function
def _add_spotlight(
    shapes: tuple[Shape, ...], visible: Indices, samples: RayBuffer, count: int, batch: RayBuffer, light: RayBuffer
) -> None:
    """Add the spotlight to each sample that the ray through its shadow-map texel reaches.

    A convex shape shadows only those of its own facets that face away from the light, so it is not tested on itself.
    """
    for sample in range(count):
        z = samples.shaded_z[sample]
        texels = SHADOW_TEXELS_PER_SLOPE * (CAMERA_Z - z) / (LIGHT_Z - z)
        x = (np.floor(samples.centre_slope[0, sample] * texels) + real(0.5)) * SHADOW_TEXEL_SLOPE
        y = (np.floor(samples.centre_slope[1, sample] * texels) + real(0.5)) * SHADOW_TEXEL_SLOPE
        light.slope[0, sample], light.slope[1, sample], light.shape_index[sample] = x, y, samples.shape_index[sample]
        light.is_active[sample] = z >= _get_arena_shadow_height(x, y) - SHADOW_BIAS
    for index in visible:
        selected_count = _select_rays(shapes[index], index, _WHOLE_SHAPE, LIGHT_Z, light, count, batch)
        _compute_shadow_heights(shapes[index], batch, _pad_to_lanes(selected_count))
        for row in range(selected_count):
            sample = uint32(batch.source[row])
            light.is_active[sample] = samples.shaded_z[sample] >= batch.shaded_z[row]
    for sample in range(count):
        total = int32(samples.headlight[sample] + (samples.spotlight[sample] & -light.is_active[sample]))
        samples.headlight[sample] = saturate_colour(total)


@inline_function
def _make_shapes(pose: NDArray[np.float64], scene: NDArray[np.float64]) -> tuple[Shape, ...]:
    """Return the upper arm, the hand, the fingertip and the target."""
    shoulder, heading = pose[0], pose[0] + pose[1]
    arm_colour, target_colour = (scene[0], scene[1], scene[2]), (scene[3], scene[4], scene[5])
    elbow_x, elbow_y = LINK_LENGTH_M * math.cos(shoulder), LINK_LENGTH_M * math.sin(shoulder)
    tip_x, tip_y = elbow_x + LINK_LENGTH_M * math.cos(heading), elbow_y + LINK_LENGTH_M * math.sin(heading)
    return (
        make_shape(0.0, 0.0, shoulder, LINK_RADIUS, LINK_LENGTH_M, arm_colour),
        make_shape(elbow_x, elbow_y, heading, LINK_RADIUS, HAND_LENGTH, arm_colour),
        make_shape(tip_x, tip_y, heading, LINK_RADIUS, 0.0, FINGER_COLOUR),
        make_shape(scene[6], scene[7], 0.0, TARGET_RADIUS, 0.0, target_colour),
    )


def _render_frames(
    poses: NDArray[np.float64],
    has_arm: bool,
    scene: NDArray[np.float64],
    arena: NDArray[Any],
    background: NDArray[np.int32],
    scratch: NDArray[Any],
    starts: NDArray[np.int64],
    pixels: NDArray[np.uint32],
    colours: NDArray[np.uint8],
) -> int:
    """Render `poses` into the arrays of a Frames object, until they are full. Return the number of frames.

    Args:
        poses: Finite joint angles [rad], shape (n, 2).
        has_arm: With False, every pixel is drawn, without the arm.
        scene: The arm's colour, the target's colour, and the target's x and y, which are NaN if it is hidden.
        arena: From `draw_arena`.
        background: The packed colours from which the output pixels differ, shape (size, size).
        scratch: Three records of RAY_BUFFER_DTYPE.
        starts: Output, shape (n + 1,).
        pixels: Output, with room for at least size² entries.
        colours: Output, shape (len(pixels), 3).
    """
    samples, batch, secondary_rays = scratch[0], scratch[1], scratch[2]
    size_px, background_colours = len(background), background.ravel()
    shape_indices = np.empty(_TARGET_INDEX + 1, np.int64)
    drawn = range(0 if has_arm else _TARGET_INDEX, _TARGET_INDEX if math.isnan(scene[6]) else _TARGET_INDEX + 1)
    candidates, candidate_count = np.arange(size_px**2).astype(np.uint32), size_px**2
    pixel_count = starts[0] = 0
    for frame in range(len(poses)):
        shapes = _make_shapes(poses[frame], scene)
        if has_arm:
            candidate_count = _list_pixels_near_arm(shapes, size_px, batch, candidates)
        if pixel_count + candidate_count > len(pixels):
            return frame
        for first in range(0, candidate_count, _PIXEL_BATCH_SIZE):
            batch_pixels = candidates[first : min(first + _PIXEL_BATCH_SIZE, candidate_count)]
            count = _generate_samples(batch_pixels, arena, size_px, samples)
            visible = _list_shapes_in_rows(shapes, drawn, samples, count, shape_indices)
            _add_shapes(shapes, visible, samples, count, batch)
            _add_reflections(shapes, visible, samples, count, batch, secondary_rays)
            _add_spotlight(shapes, visible, samples, count, batch, secondary_rays)
            # Average each pixel's four samples. A pixel that equals the background is overwritten by the next one.
            for index in range(len(batch_pixels)):
                total, entry = 2 * FIELD_ONES, np.uint64(pixel_count)
                for corner in range(4):
                    total += samples.headlight[np.uint64(4 * index + corner)]
                average = total >> 2 & FIELD_ONES * 255
                for channel in range(3):
                    colours[entry, channel] = average >> channel * FIELD_BITS & 255
                pixels[entry] = batch_pixels[index]
                pixel_count += average != background_colours[batch_pixels[index]]
        starts[frame + 1] = pixel_count
    return len(poses)


render_frames = kernel(_render_frames, **FUSED_MULTIPLY_ADD)
