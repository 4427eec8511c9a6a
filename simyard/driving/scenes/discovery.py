"""Discovery of a location's files in a copy of the INTERACTION dataset."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from simyard.driving.scenes.trackfiles import CHALLENGE_CLIPS_MESSAGE
from simyard.errors import InputError

_TRACK_DIRECTORIES = ("trackfiles", "recorded_trackfiles")

_TRACK_FILE_PATTERN = re.compile(r"vehicle_tracks_(\d+)\.csv", re.IGNORECASE)
_CLIP_FILE_PATTERN = re.compile(r".+_(train|val|obs)\.csv", re.IGNORECASE)


@dataclass(frozen=True)
class DatasetFiles:
    location: str
    map: Path
    tracks: dict[int, Path]
    """Track files by recording number."""


def find_dataset_files(data: Path, location: str | None, recordings: Sequence[int] | None = None) -> DatasetFiles:
    """Return the map and track files of `location`, which may be None if `data` has only one.

    Args:
        recordings: The recordings' numbers, or None for all.

    Raises:
        InputError: If the location is ambiguous, or if a file is missing.
    """
    if recordings is not None and not recordings:
        raise InputError("recordings is empty; give at least one recording's number")
    try:
        directory = _find_location_directory(data, location)
        track_paths = {
            int(match[1]): path
            for path in _list_visible_entries(directory)
            if (match := _TRACK_FILE_PATTERN.fullmatch(path.name))
        }
        recordings = recordings or sorted(track_paths) or [0]
        if missing := [number for number in recordings if number not in track_paths]:
            if not track_paths:
                _reject_challenge_clips(directory)
            available = ", ".join(map(str, sorted(track_paths))) or "none"
            raise InputError(
                f"{directory} has no vehicle_tracks_{missing[0]:03d}.csv; "
                f"its recordings are: {available}. Choose with --train and --test"
            )
        name = f"{directory.name}.osm"
        map_path = next((path for path in data.glob("maps/*") if path.name.lower() == name.lower()), None)
        if map_path is None:
            raise InputError(f"{data / 'maps' / name} is missing: each location needs its Lanelet2 map")
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from error
    return DatasetFiles(directory.name, map_path, {number: track_paths[number] for number in recordings})


def _list_visible_entries(directory: Path) -> list[Path]:
    return sorted(path for path in directory.iterdir() if not path.name.startswith("."))


def _find_location_directory(data: Path, location: str | None) -> Path:
    parents = [path for path in _list_visible_entries(data) if path.name in _TRACK_DIRECTORIES]
    directories = {path.name: path for parent in parents for path in _list_visible_entries(parent) if path.is_dir()}
    if not directories:
        _reject_challenge_clips(data)
        raise InputError(f"{data} holds neither trackfiles/<location>/ nor recorded_trackfiles/<location>/")
    matching = [name for name in directories if location is None or name.lower() == location.rstrip("/").lower()]
    if len(matching) != 1:
        problem = "has several locations" if matching else f"has no location {location}"
        raise InputError(f"{data} {problem}; give --location one of: {', '.join(directories)}")
    return directories[matching[0]]


def _reject_challenge_clips(directory: Path) -> None:
    for path in sorted([*directory.glob("*.csv"), *directory.glob("*/*.csv")]):
        if _CLIP_FILE_PATTERN.fullmatch(path.name):
            raise InputError(f"{directory}, with files such as {path.name}, {CHALLENGE_CLIPS_MESSAGE}")
