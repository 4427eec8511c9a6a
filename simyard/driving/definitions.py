"""The array types that scenes, kernels and drivers share. Units are metres, seconds and radians."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

DT_S = 0.1
HISTORY_LENGTH = 5
"""The number of frames in an observation."""
PATH_SPACING_M = 0.5


class Ending(IntEnum):
    RUNNING = 0
    ARRIVAL = 1
    COLLISION = 2
    TIMEOUT = 3


class LineKind(IntEnum):
    CURB = 0
    BARRIER = 1
    """A guard rail or a road border."""
    MARKING = 2


LINE_DTYPE = np.dtype([("points", "f8", (4,)), ("kind", "i8"), ("location", "i8")])
"""A segment (x1, y1, x2, y2) of a map."""

PATH_SAMPLE_DTYPE = np.dtype([(name, "f8") for name in ("x", "y", "cos", "sin")])

ROW_DTYPE = np.dtype([("s", "f8"), ("v", "f8"), ("x", "f8"), ("y", "f8"), ("heading", "f8"), ("vehicle", "i8")])
"""A vehicle in one recorded frame. Its rows are also the knots of its path, with `s` the arc length."""

VEHICLE_DTYPE = np.dtype(
    [
        ("location", "i8"),
        ("recording", "i8"),
        ("track_id", "i8"),
        ("first_row", "i8"),
        ("last_row", "i8"),
        ("first_frame", "i8"),
        ("end_frame", "i8"),  # The empty frame after the recording, which represents all later times.
        ("half_length", "f8"),
        ("half_width", "f8"),
        ("radius", "f8"),
        ("s_max", "f8"),
    ]
)

STATE_DTYPE = np.dtype(
    [("vehicle", "i8"), ("steps", "i8"), ("ending", "i8"), ("v", "f8"), ("s", "f8", (HISTORY_LENGTH,))]
)
"""The state of a simulated vehicle. `s[k]` is its arc length k steps ago, and `steps` counts from its entry."""


class Traffic(NamedTuple):
    """Concatenated recordings. Frame f replays the rows `row_indices[frame_offsets[f]:frame_offsets[f + 1]]`.

    `path_samples[sample_offsets[i] + k]` is the pose of vehicle i at arc length k * `PATH_SPACING_M`.
    `expert_motion` has the expert's `s` and `v` at the time of each row.
    """

    rows: Array
    vehicles: Array
    frame_offsets: Array
    row_indices: Array
    path_samples: Array
    sample_offsets: Array
    expert_motion: Array
