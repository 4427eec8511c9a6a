"""Cut the shapes of a feed into the shapes of the links between stops."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import shapely

from simyard.transit.definitions import Array
from simyard.transit.geography import get_degree_lengths_m

_SIMPLIFY_TOLERANCE_M = 5
_SAMPLE_SPACING_M = 20
_MAX_SAMPLE_COUNT = 20_000
_MAX_STOP_OFFSET_M = 300


def cut_shape(shape_degrees: Array, stop_degrees: Array) -> Iterator[Array]:
    """Yield the simplified points between each two consecutive stops. There are none if the shape misses a stop.

    Stops are matched to points of the shape in order, with the least total distance, so that a loop or a street
    that is used twice is cut at the right pass.
    """
    scale = get_degree_lengths_m(stop_degrees[0, 1])
    line = shapely.LineString(shape_degrees * scale)
    spacing_m = max(_SAMPLE_SPACING_M, line.length / _MAX_SAMPLE_COUNT)
    points_m = shapely.get_coordinates(line.segmentize(spacing_m) if line.length else line)
    offsets_m = np.abs((stop_degrees * scale @ [1, 1j])[:, None] - points_m @ [1, 1j])
    totals_m = offsets_m.copy()
    for stop in range(1, len(totals_m)):
        totals_m[stop] += np.minimum.accumulate(totals_m[stop - 1])
    matches = [len(points_m) - 1]
    for totals in totals_m[::-1]:
        matches.append(int(totals[: matches[-1] + 1].argmin()))
    for stop, (start, end) in enumerate(pairwise(matches[:0:-1])):
        if end > start and max(offsets_m[stop, start], offsets_m[stop + 1, end]) < _MAX_STOP_OFFSET_M:
            part = shapely.LineString(points_m[start : end + 1]).simplify(
                _SIMPLIFY_TOLERANCE_M, preserve_topology=False
            )
            yield shapely.get_coordinates(part)[1:-1] / scale
        else:
            yield np.empty((0, 2))
