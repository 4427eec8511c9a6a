"""Maps and recordings, as the arrays that the simulator reads."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from simyard.driving.definitions import LINE_DTYPE, ROW_DTYPE, VEHICLE_DTYPE, Array, LineKind
from simyard.driving.scenes.discovery import DatasetFiles, find_dataset_files
from simyard.driving.scenes.trackfiles import read_tracks
from simyard.errors import InputError


@dataclass(frozen=True, eq=False)
class Scene:
    """The recordings and road lines of one or more locations.

    Attributes:
        rows: A `ROW_DTYPE` record for each vehicle and frame, sorted by vehicle and then by frame.
        vehicles: A `VEHICLE_DTYPE` record for each vehicle, sorted by location and then by recording.
        lines: A `LINE_DTYPE` record for each segment of the maps.
        locations: The names that the `location` fields index.
        is_replayed: Whether the recorded vehicles are present as traffic. Otherwise they only provide paths.
    """

    rows: Array
    vehicles: Array
    lines: Array
    locations: Array
    is_replayed: bool = True

    @classmethod
    def from_recordings(
        cls, recordings: Mapping[int, Mapping[str, Array]], segments: Mapping[LineKind, Array], location: str = ""
    ) -> Self:
        """Build one location's scene from the results of `read_tracks` by recording number, and its map's segments."""
        rows: list[Array] = []
        vehicles: list[tuple[object, ...]] = []
        row_count = frame_count = 0
        for number, columns in recordings.items():
            frames = (columns["frame_id"] - columns["frame_id"].min()).astype(int) + frame_count
            frame_count = frames.max() + 2
            starts = np.flatnonzero(np.diff(columns["track_id"], prepend=np.nan) != 0)
            for start, stop in zip(starts, [*starts[1:], len(frames)], strict=True):
                track = {name: values[start:stop] for name, values in columns.items()}
                rows.append(_build_path_rows(track, len(vehicles)))
                half_size = track["length"][0] / 2, track["width"][0] / 2
                span = row_count, row_count + stop - start - 1, frames[start], frame_count - 1
                vehicles.append(
                    (0, number, track["track_id"][0], *span, *half_size, np.hypot(*half_size), rows[-1]["s"][-1])
                )
                row_count += len(rows[-1])
        lines = np.array([(points, kind, 0) for kind in segments for points in segments[kind]], LINE_DTYPE)
        return cls(np.concatenate(rows), np.array(vehicles, VEHICLE_DTYPE), lines, np.array([location]))

    @classmethod
    def concatenate(cls, scenes: Sequence["Scene"]) -> Self:
        """Join scenes, such as those of several locations. An episode sees only its own recording and map."""
        parts = [(scene.rows.copy(), scene.vehicles.copy(), scene.lines.copy(), scene.locations) for scene in scenes]
        row_count = vehicle_count = frame_count = location_count = 0
        for rows, vehicles, lines, locations in parts:
            rows["vehicle"] += vehicle_count
            for names, offset in ((("first_row", "last_row"), row_count), (("first_frame", "end_frame"), frame_count)):
                for name in names:
                    vehicles[name] += offset
            vehicles["location"] += location_count
            lines["location"] += location_count
            row_count, vehicle_count = row_count + len(rows), vehicle_count + len(vehicles)
            frame_count, location_count = vehicles["end_frame"][-1] + 1, location_count + len(locations)
        rows, vehicles, lines, locations = map(np.concatenate, zip(*parts, strict=True))
        return cls(rows, vehicles, lines, locations)

    @classmethod
    def read(cls, files: DatasetFiles, *, check_map: bool = True) -> Self:
        """Read `files`. With `check_map`, raise InputError if the map does not match the tracks."""
        from simyard.driving.scenes.mapfiles import (
            read_map,  # Deferred, so that a saved scene needs no pyproj or SciPy.
        )
        from simyard.driving.scenes.maps import describe_map_mismatch

        recordings = {number: read_tracks(path) for number, path in files.tracks.items()}
        road_map = read_map(files.map)
        for number, tracks in recordings.items() if check_map else ():
            if cause := describe_map_mismatch(road_map, np.c_[tracks["x"], tracks["y"]], tracks["track_id"]):
                raise InputError(
                    f"the map {files.map} does not lie under the tracks in {files.tracks[number]}: {cause}. "
                    "If it is the right map, pass --no-check-map"
                )
        segments = dict(zip(LineKind, (road_map.curbs, road_map.barriers, road_map.markings), strict=True))
        return cls.from_recordings(recordings, segments, files.location)

    def save(self, path: Path) -> None:
        np.savez(path, rows=self.rows, vehicles=self.vehicles, lines=self.lines, locations=self.locations)

    @cached_property
    def without_replay(self) -> "Scene":
        """The same paths and maps, with no replayed traffic."""
        return replace(self, is_replayed=False)

    @property
    def recorded_step_counts(self) -> Array:
        """The number of frames of each vehicle."""
        return np.asarray(self.vehicles["last_row"] - self.vehicles["first_row"] + 1)

    def compute_entry_steps(self) -> Array:
        """Return each vehicle's first frame, counted from the start of its recording."""
        end_frames, recordings = np.unique(self.vehicles["end_frame"], return_inverse=True)
        return np.asarray(self.vehicles["first_frame"] - np.r_[0, end_frames + 1][recordings])

    def find_recorded_rows(self, states: Array) -> Array:
        """Return the index of each ego's row after as many steps as it has taken, or of its last row."""
        first_rows, last_rows = (self.vehicles[name][states["vehicle"]] for name in ("first_row", "last_row"))
        return np.asarray(np.minimum(first_rows + states["steps"], last_rows))

    def get_segments(self, location: int, kinds: Sequence[LineKind]) -> Array:
        """Return the segments (x1, y1, x2, y2) [m] of the location with index `location`."""
        return np.asarray(
            self.lines["points"][(self.lines["location"] == location) & np.isin(self.lines["kind"], kinds)]
        )

    def find_vehicle(self, track_id: int) -> int:
        """Return the vehicle index of a track of the first recording, or raise InputError."""
        recording = self.vehicles["recording"][0]
        ids = self.vehicles["track_id"][self.vehicles["end_frame"] == self.vehicles["end_frame"][0]]
        if track_id not in ids:
            nearest = sorted(sorted(ids.tolist(), key=lambda candidate_id: abs(candidate_id - track_id))[:3])
            raise InputError(f"recording {recording} has no track {track_id}; the nearest ids are {nearest}")
        return int(np.argmax(ids == track_id))

    def find_longest_path_vehicle(self) -> int:
        """Return the index of the vehicle with the longest path."""
        return int(self.vehicles["s_max"].argmax())

    def egos(self, track_id: int | None) -> Array:
        """Return the vehicle index of `track_id` in the first recording as an array, or every index if it is None."""
        return np.arange(len(self.vehicles)) if track_id is None else np.array([self.find_vehicle(track_id)])

    def get_track(self, vehicle: int) -> Array:
        return self.rows[self.vehicles["first_row"][vehicle] : self.vehicles["last_row"][vehicle] + 1]


def load_scene(data: str | Path, location: str | None = None, recordings: Iterable[int] = (0,)) -> Scene:
    """Read recordings from a directory in INTERACTION's layout.

    Args:
        data: The directory that holds `maps/` and `trackfiles/`.
        location: The location's name. Optional if `data` has only one.
        recordings: The recordings' numbers.

    Raises:
        InputError: If a file is missing or invalid, or if the map does not match the tracks.
    """
    return Scene.read(find_dataset_files(Path(data).expanduser(), location, tuple(recordings)))


def _build_path_rows(track: Mapping[str, Array], vehicle: int) -> Array:
    rows = np.empty(len(track["x"]), ROW_DTYPE)
    rows["x"], rows["y"], rows["v"] = track["x"], track["y"], np.hypot(track["vx"], track["vy"])
    rows["s"] = np.r_[0, np.hypot(np.diff(track["x"]), np.diff(track["y"])).cumsum()]
    # Rows at equal arc length take the first row's heading, so that heading is a function of arc length.
    rows["heading"] = np.unwrap(track["psi_rad"])[np.searchsorted(rows["s"], rows["s"])]
    rows["vehicle"] = vehicle
    return rows
