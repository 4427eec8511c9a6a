"""The ego's top-down raster, pixel-identical to the authors' simulator with OpenCV 4.5."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simyard.driving.definitions import HISTORY_LENGTH, Array, Traffic
from simyard.driving.simulator.kernels.decorators import kernel, subroutine
from simyard.driving.simulator.kernels.motion import compute_path_pose
from simyard.driving.simulator.kernels.neighbors import collect_neighbors
from simyard.runtime.jit.decorators import inline_function

OCCUPIED_VALUE = 255
GROUP_SIZE = 16
_INVISIBLE, _LONG = -1, -2

View = tuple[float, float, float, float, float]
"""The ego's x and y, its heading's cosine and sine in pixels per metre, and the image center [px]."""


class RoadEdges(NamedTuple):
    """Line segments in groups, which are culled together."""

    segments: Array
    """The coordinates x1, y1, x2 and y2, shape (groups, 4, GROUP_SIZE)."""
    bounds: Array
    """The bounding circle (x, y, radius) of each group."""
    group_offsets: Array
    """The index of each location's first group, and then the group count."""


@inline_function
def _compute_pixel(view: View, x: float, y: float) -> tuple[float, float]:
    dx, dy = x - view[0], y - view[1]
    return np.trunc(view[4] + (dx * view[2] + dy * view[3])), np.trunc(view[4] - (dy * view[2] - dx * view[3]))


@inline_function
def _project_point(view: View, x: float, y: float) -> tuple[int, int]:
    column, row = _compute_pixel(view, x, y)
    return int(column), int(row)


@inline_function
def _is_outside_image(x1: float, y1: float, x2: float, y2: float, max_index: float) -> bool:
    return (min(max(x1, x2), max(y1, y2)) < 0) | (max(min(x1, x2), min(y1, y2)) > max_index)


@inline_function
def _clip_endpoint(free: int, clipped: int, other_free: int, other: int, max_index: int) -> tuple[int, int]:
    """Move an endpoint along its segment until its coordinate `clipped` is inside the image."""
    border = min(max(clipped, 0), max_index)
    if border == clipped:
        return free, clipped
    return free + int((border - clipped) * (other_free - free) / (other - clipped)), border


@subroutine
def _draw_segment(image: Array, x1: int, y1: int, x2: int, y2: int) -> None:
    max_index = len(image) - 1
    if min(x1, y1, x2, y2) < 0 or max(x1, y1, x2, y2) > max_index:
        if _is_outside_image(x1, y1, x2, y2, max_index):
            return
        x1, y1 = _clip_endpoint(x1, y1, x2, y2, max_index)
        x2, y2 = _clip_endpoint(x2, y2, x1, y1, max_index)
        if _is_outside_image(x1, y1, x2, y2, max_index):
            return
        y1, x1 = _clip_endpoint(y1, x1, y2, x2, max_index)
        y2, x2 = _clip_endpoint(y2, x2, y1, x1, max_index)
    if x2 < x1:
        x1, y1, x2, y2 = x2, y2, x1, y1
    width, height, row_step = x2 - x1, abs(y2 - y1), 1 if y2 >= y1 else -1
    major, minor = max(width, height), min(width, height)
    error = major - 2 * minor
    for _ in range(major + 1):
        image[y1, x1] = OCCUPIED_VALUE
        is_diagonal = error < 0
        error += 2 * major * is_diagonal - 2 * minor
        x1 += (width >= height) | is_diagonal
        y1 += row_step * ((width < height) | is_diagonal)


def group_road_edges(segments_by_location: Sequence[Array]) -> RoadEdges:
    """Group each location's segments (x1, y1, x2, y2). Its last group is filled up with copies of its last segment."""
    groups = [
        np.r_[segments, segments[-1:].repeat(-len(segments) % GROUP_SIZE, axis=0)].reshape(-1, GROUP_SIZE, 4)
        for segments in segments_by_location
    ]
    segments = np.concatenate(groups)
    points = segments.reshape(-1, 2 * GROUP_SIZE, 2)
    centers = points.mean(axis=1)
    radii = np.linalg.norm(points - centers[:, None], axis=2).max(axis=1)
    return RoadEdges(segments.transpose(0, 2, 1).copy(), np.c_[centers, radii], np.cumsum([0, *map(len, groups)]))


@inline_function
def _is_circle_outside_image(image: Array, view: View, x: float, y: float, radius_px: float) -> bool:
    column, row = _project_point(view, x, y)
    return max(-column, -row, column - len(image) + 1, row - len(image) + 1) > radius_px + 2


@inline_function
def _project_short_segments(view: View, size_px: float, segments: Array, ends: Array) -> None:
    """Fill `ends` with the flat pixel indices of the segments that have no other pixels, as most have none.

    Any other segment gets `_INVISIBLE` or `_LONG` in the first row. The loop vectorizes because it uses only floats.
    """
    for index in range(ends.shape[1]):
        x1, y1 = _compute_pixel(view, segments[0, index], segments[1, index])
        x2, y2 = _compute_pixel(view, segments[2, index], segments[3, index])
        is_short = (min(x1, y1, x2, y2) >= 0) & (max(x1, y1, x2, y2) < size_px) & (max(abs(x2 - x1), abs(y2 - y1)) <= 1)
        code = float(_INVISIBLE) if _is_outside_image(x1, y1, x2, y2, size_px - 1) else float(_LONG)
        ends[0, index], ends[1, index] = y1 * size_px + x1 if is_short else code, y2 * size_px + x2


@inline_function
def _draw_road_edges(
    image: Array, view: View, edges: RoadEdges, location: int, metres_per_px: float, ends: Array
) -> None:
    bounds, pixels = edges.bounds, image.flat
    for group in range(edges.group_offsets[location], edges.group_offsets[location + 1]):
        if _is_circle_outside_image(image, view, bounds[group, 0], bounds[group, 1], bounds[group, 2] / metres_per_px):
            continue
        segments = edges.segments[group]
        _project_short_segments(view, float(len(image)), segments, ends)
        for index in range(GROUP_SIZE):
            if ends[0, index] >= 0:
                pixels[np.uint64(ends[0, index])] = pixels[np.uint64(ends[1, index])] = OCCUPIED_VALUE
            elif ends[0, index] == _LONG:
                x1, y1 = _project_point(view, segments[0, index], segments[1, index])
                x2, y2 = _project_point(view, segments[2, index], segments[3, index])
                _draw_segment(image, x1, y1, x2, y2)


@subroutine
def _draw_vehicle(
    image: Array, view: View, x: float, y: float, heading: float, half_length: float, half_width: float
) -> None:
    cos, sin, max_index = math.cos(heading), math.sin(heading), len(image) - 1
    front_x, front_y, left_x, left_y = half_length * cos, half_length * sin, -half_width * sin, half_width * cos
    corners = (
        _project_point(view, x + front_x + left_x, y + front_y + left_y),
        _project_point(view, x - front_x + left_x, y - front_y + left_y),
        _project_point(view, x - front_x - left_x, y - front_y - left_y),
        _project_point(view, x + front_x - left_x, y + front_y - left_y),
    )
    top, bottom = max_index + 1, 0
    for edge in range(4):
        (x1, y1), (x2, y2) = corners[edge], corners[(edge + 1) % 4]
        _draw_segment(image, x1, y1, x2, y2)
        top, bottom = min(top, y1), max(bottom, y1)
    for row in range(max(top, 0), min(bottom, max_index + 1)):
        left, right = math.inf, -math.inf
        for edge in range(4):
            (x1, y1), (x2, y2) = corners[edge], corners[(edge + 1) % 4]
            if min(y1, y2) <= row < max(y1, y2):
                crossing = x1 + (row - y1) * (x2 - x1) / (y2 - y1)
                left, right = min(left, crossing), max(right, crossing)
        for column in range(max(math.ceil(left), 0), min(math.floor(right), max_index) + 1):
            image[row, column] = OCCUPIED_VALUE


@inline_function
def _create_view(x: float, y: float, heading: float, size_px: int, metres_per_px: float) -> View:
    return x, y, math.cos(heading) / metres_per_px, math.sin(heading) / metres_per_px, size_px / 2


@kernel
def draw_rasters(
    traffic: Traffic, edges: RoadEdges, states: Array, metres_per_px: float, neighbors: Array, ends: Array, out: Array
) -> None:
    """Draw into `out`, which must be zeroed. Frames that a state shares with the previous state are copied.

    `neighbors` and `ends`, int32 of shape (2, GROUP_SIZE), are scratch space.
    """
    rows, vehicles = traffic.rows, traffic.vehicles
    is_replayed = states.shape[1] == 1  # Otherwise the ego's state does not determine the frame.
    for index in range(len(states)):
        state, previous = states[index, 0], states[max(index - 1, 0), 0]
        ego = vehicles[state.vehicle]
        is_consecutive = is_replayed and previous.vehicle == state.vehicle and previous.steps + 1 == state.steps
        for age in range(min(HISTORY_LENGTH, state.steps + 1)):
            image = out[index, age]
            if age and is_consecutive and previous.s[age - 1] == state.s[age]:
                source, target = out[index - 1, age - 1].flat, image.flat
                for pixel in range(image.size):
                    target[np.uint64(pixel)] = source[np.uint64(pixel)]
            elif state.s[age] <= ego.s_max:
                x, y, heading = compute_path_pose(rows, ego, state.s[age])
                view = _create_view(x, y, heading, len(image), metres_per_px)
                _draw_road_edges(image, view, edges, ego.location, metres_per_px, ends)
                _draw_vehicle(image, view, x, y, heading, ego.half_length, ego.half_width)
                for neighbor_index in range(collect_neighbors(traffic, states[index], age, neighbors)):
                    neighbor = neighbors[neighbor_index]
                    x, y, other = neighbor.x, neighbor.y, vehicles[neighbor.vehicle]
                    if not _is_circle_outside_image(image, view, x, y, other.radius / metres_per_px):
                        _draw_vehicle(image, view, x, y, neighbor.heading, other.half_length, other.half_width)
