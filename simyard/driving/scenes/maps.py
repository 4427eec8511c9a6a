"""A location's road lines, and the check that they match a recording."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from simyard.driving.definitions import Array

_MAX_LINE_DISTANCE_M = 15.0
_EDGE_CONTACT_DISTANCE_M = 0.4
_SAMPLE_SPACING_M = 0.4


@dataclass(frozen=True)
class RoadMap:
    """Line segments (x1, y1, x2, y2) [m], each array of shape (segment_count, 4)."""

    curbs: Array
    barriers: Array
    """Guard rails and road borders. With `curbs` they are the road edges, the only lines in the ego's raster."""
    markings: Array
    """Lines that only the animation shows."""
    lines: Array
    """The segments of every way."""


def describe_map_mismatch(road_map: RoadMap, points: Array, track_ids: Array) -> str | None:
    """Return why the map does not match the recorded `points` [m], or None if it matches."""
    is_off_map = ~_is_near_segments(road_map.lines, points, _MAX_LINE_DISTANCE_M)
    if is_off_map.mean() > 0.5:
        return (
            f"{is_off_map.mean():.0%} of the positions are over {_MAX_LINE_DISTANCE_M:g} m from every line "
            f"(the tracks span {_format_extent(points)}, the map {_format_extent(road_map.lines.reshape(-1, 2))})"
        )
    is_on_edge = _is_near_segments(np.r_[road_map.curbs, road_map.barriers], points, _EDGE_CONTACT_DISTANCE_M)
    crossing_fraction = len(np.unique(track_ids[is_on_edge])) / len(np.unique(track_ids))
    return f"{crossing_fraction:.0%} of the vehicles drive across road edges" if crossing_fraction > 0.5 else None


def _is_near_segments(segments: Array, points: Array, distance_m: float) -> Array:
    starts, spans = segments[:, :2], segments[:, 2:] - segments[:, :2]
    counts = np.minimum(np.hypot(*spans.T) / _SAMPLE_SPACING_M, 1000).astype(int) + 2
    samples = [
        start + np.linspace(0, 1, n)[:, None] * span for start, span, n in zip(starts, spans, counts, strict=True)
    ]
    distances, _ = KDTree(np.concatenate([np.empty((0, 2)), *samples])).query(points, distance_upper_bound=distance_m)
    return np.asarray(distances <= distance_m)


def _format_extent(points: Array) -> str:
    (west, south), (east, north) = points.min(axis=0), points.max(axis=0)
    return f"x {west:.0f} to {east:.0f} and y {south:.0f} to {north:.0f}"
