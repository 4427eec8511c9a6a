"""Read and validate an INTERACTION track file."""

import logging
import math
from pathlib import Path

import numpy as np

from simyard.driving.definitions import DT_S, Array
from simyard.errors import InputError
from simyard.runtime.io.tables import Table, read_table

log = logging.getLogger(__name__)

COLUMNS = ("track_id", "frame_id", "x", "y", "vx", "vy", "psi_rad", "length", "width")
MAX_FRAMES = 864_000
CHALLENGE_CLIPS_MESSAGE = (
    "holds the 4-second clips of the INTERACTION prediction challenge (v1.2), which are too short to drive through a "
    "junction; simyard needs the whole recordings, vehicle_tracks_NNN.csv, of release v1.0 or v1.1"
)

_NON_VEHICLE_TYPES = ("pedestrian", "bicycle")
_VALUE_RANGES = {
    "x": (-1e7, 1e7, "a position in metres"),
    "y": (-1e7, 1e7, "a position in metres"),
    "vx": (-100, 100, "a speed in m/s"),
    "vy": (-100, 100, "a speed in m/s"),
    "psi_rad": (-2 * math.pi - 0.01, 2 * math.pi + 0.01, "an angle in radians"),
    "length": (0.1, 60, "a length in metres"),
    "width": (0.1, 10, "a width in metres"),
}
_MAX_STEP_M = 20.0

_MOTION_HALF_WINDOW_FRAMES = 2  # Differencing over 0.4 s keeps position noise out of the direction of motion.
_MIN_MOVING_SPEED_MPS = 2.0
_MAX_MEDIAN_HEADING_ERROR_DEG, _MAX_HEADING_ERROR_DEG = 15.0, 45.0
_MAX_MEDIAN_SPEED_FACTOR, _MAX_SPEED_FACTOR = 1.15, 1.5
_MAX_INCONSISTENT_FRAMES = 10


def read_tracks(path: Path) -> dict[str, Array]:
    """Return the `COLUMNS` of a file's vehicles, sorted by track and frame.

    Raises:
        InputError: If a value is invalid, a track is not continuous, or headings, speeds and positions disagree.
    """
    table = read_table(
        path,
        COLUMNS,
        optional=("timestamp_ms",),
        forbidden={"case_id": CHALLENGE_CLIPS_MESSAGE},
        exclude=("agent_type", _NON_VEHICLE_TYPES),
        row_noun="vehicles",
    )
    if table.excluded_row_count:
        log.warning("%s: left out %d rows of pedestrians and bicycles", path, table.excluded_row_count)
    _check_values(table)
    table = table.select_rows(np.lexsort((table.columns["frame_id"], table.columns["track_id"])))
    is_distinct = np.any([_compute_differences(values) != 0 for values in table.columns.values()], axis=0)
    table = table.select_rows(np.flatnonzero(is_distinct))
    _check_continuity(table)
    _check_motion(table)
    return {name: table.columns[name] for name in COLUMNS}


def _compute_differences(values: Array) -> Array:
    return np.diff(values, prepend=np.nan)


def _check_values(table: Table) -> None:
    for name, values in table.columns.items():
        table.reject_rows(~np.isfinite(values), f"{name} is {{{name}}}, but must be finite")
    for name in ("track_id", "frame_id"):
        values = table.columns[name]
        is_invalid = (values != np.round(values)) | (np.abs(values) > 2**53)
        table.reject_rows(is_invalid, f"{name} {{{name}}} is not a whole number")
    for name, (minimum, maximum, quantity) in _VALUE_RANGES.items():
        values = table.columns[name]
        table.reject_rows((values < minimum) | (values > maximum), f"{name} {{{name}}} is not {quantity}")
    if (is_transposed := table.columns["width"] > table.columns["length"]).mean() > 0.5:
        table.reject_rows(is_transposed, "width {width} exceeds length {length}, as in most rows; are they swapped?")


def _check_continuity(table: Table) -> None:
    differences = {name: _compute_differences(values) for name, values in table.columns.items()}
    same_track, frame_steps, frames = differences["track_id"] == 0, differences["frame_id"], table.columns["frame_id"]
    table.reject_rows(same_track & (frame_steps == 0), "track {track_id} has two different rows for frame {frame_id}")
    table.reject_rows(same_track & (frame_steps > 1), "track {track_id} skips the frame before {frame_id}")
    table.reject_rows(
        same_track & (np.hypot(differences["x"], differences["y"]) > _MAX_STEP_M),
        f"track {{track_id}} jumps more than {_MAX_STEP_M:g} m in one frame, to ({{x}}, {{y}})",
    )
    table.reject_rows(frames - frames.min() >= MAX_FRAMES, "frame {frame_id} makes the recording longer than 24 hours")
    if "timestamp_ms" in differences:
        table.reject_rows(
            same_track & (np.abs(differences["timestamp_ms"] - 1000 * DT_S) > 10),
            "timestamp_ms {timestamp_ms} is not 100 ms after the frame before; recordings must be at 10 Hz",
        )


def _check_motion(table: Table) -> None:
    """Compare headings and speeds with the change of position, over the whole file and then for each track."""
    columns = table.columns
    _, starts, tracks, lengths = np.unique(
        columns["track_id"], return_index=True, return_inverse=True, return_counts=True
    )
    rows = np.arange(len(tracks))
    before = np.maximum(rows - _MOTION_HALF_WINDOW_FRAMES, starts[tracks])
    after = np.minimum(rows + _MOTION_HALF_WINDOW_FRAMES, (starts + lengths - 1)[tracks])
    positions = columns["x"] + 1j * columns["y"]
    velocities = (positions[after] - positions[before]) / (DT_S * np.maximum(after - before, 1))
    speeds, stated_speeds = np.abs(velocities), np.hypot(columns["vx"], columns["vy"])

    def find_inconsistent_tracks(is_compared: Array, is_inconsistent: Array, min_fraction: float) -> Array:
        """Mark the inconsistent rows of the tracks that have many, in number and as a fraction of those compared."""
        compared, inconsistent = np.bincount(tracks, is_compared), np.bincount(tracks, is_compared & is_inconsistent)
        is_invalid_track = (inconsistent > _MAX_INCONSISTENT_FRAMES) & (inconsistent > min_fraction * compared)
        is_invalid: Array = is_invalid_track[tracks] & is_compared & is_inconsistent
        return is_invalid

    if (is_moving := speeds > _MIN_MOVING_SPEED_MPS).any():
        rule = "psi_rad must be in radians, counterclockwise from the x axis"
        errors_deg = np.abs(np.angle(velocities * np.exp(-1j * columns["psi_rad"]), deg=True))
        if (median_deg := np.median(errors_deg[is_moving])) > _MAX_MEDIAN_HEADING_ERROR_DEG:
            raise InputError(
                f"{table.path}: psi_rad is a median of {median_deg:.0f} degrees off the direction of motion; {rule}"
            )
        table.reject_rows(
            find_inconsistent_tracks(is_moving, errors_deg > _MAX_HEADING_ERROR_DEG, 0),
            f"psi_rad {{psi_rad}} of track {{track_id}} is over {_MAX_HEADING_ERROR_DEG:g} degrees off its direction "
            f"of motion, as in {_MAX_INCONSISTENT_FRAMES} or more of its other frames; {rule}",
        )
    if (is_moving := (np.maximum(speeds, stated_speeds) > _MIN_MOVING_SPEED_MPS) & (after > before)).any():
        rule = "vx and vy must be in m/s, x and y in metres, and frames at 10 Hz"
        ratios = stated_speeds / np.maximum(speeds, 1e-9)
        if not 1 / _MAX_MEDIAN_SPEED_FACTOR <= (median := np.median(ratios[is_moving])) <= _MAX_MEDIAN_SPEED_FACTOR:
            raise InputError(
                f"{table.path}: the speed from vx and vy is a median of {median:.3g} times that from x and y; {rule}"
            )
        table.reject_rows(
            find_inconsistent_tracks(is_moving, (ratios > _MAX_SPEED_FACTOR) | (ratios < 1 / _MAX_SPEED_FACTOR), 0.5),
            f"vx {{vx}} and vy {{vy}} of track {{track_id}} disagree with its change of position; {rule}",
        )
