"""Read a GTFS feed with gtfs-kit, and check the tables and columns that an import needs."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import gtfs_kit
import pandas as pd

from simyard.errors import InputError, translate_read_errors

Feed = Any
"""A `gtfs_kit.Feed`, which has a DataFrame or None for each table."""

MAX_FEED_BYTES = 2_000_000_000

_REQUIRED_COLUMNS = {
    "stops": ("stop_id", "stop_lat", "stop_lon"),
    "routes": ("route_id",),
    "trips": ("route_id", "service_id", "trip_id"),
    "stop_times": ("trip_id", "stop_id", "stop_sequence", "arrival_time", "departure_time"),
}
_COLUMNS_IF_PRESENT = {
    "calendar": ("service_id", *gtfs_kit.WEEKDAYS, "start_date", "end_date"),
    "calendar_dates": ("service_id", "date", "exception_type"),
    "frequencies": ("trip_id", "start_time", "end_time", "headway_secs"),
    "shapes": ("shape_id", "shape_pt_lat", "shape_pt_lon", "shape_pt_sequence"),
}
_OPTIONAL_COLUMNS = {
    "stops": ("stop_name", "parent_station"),
    "routes": ("route_short_name", "route_long_name", "route_type"),
    "trips": ("shape_id",),
    "stop_times": ("pickup_type", "drop_off_type"),
}


def read_feed(path: Path) -> Feed:
    """Return a feed whose text is stripped, and in which absent optional columns are added as missing values.

    Raises:
        InputError: If the feed cannot be read, or lacks a required table or column.
    """
    try:
        with translate_read_errors(path):
            feed = gtfs_kit.read_feed(_locate_feed(path), dist_units="km")
    except (ValueError, TypeError, NotImplementedError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path}: not a valid GTFS feed of UTF-8 files: {error}") from error
    for name, columns in (_REQUIRED_COLUMNS | _COLUMNS_IF_PRESENT).items():
        if (table := getattr(feed, name)) is not None:
            if missing_columns := [column for column in columns if column not in table]:
                raise InputError(f"{path}: {name}.txt lacks the column {missing_columns[0]}")
            setattr(feed, name, _clean_table(path, name, table, columns))
        elif name in _REQUIRED_COLUMNS:
            raise InputError(f"{path}: {name}.txt is missing or empty")
    if feed.calendar is None and feed.calendar_dates is None:
        raise InputError(f"{path}: has neither calendar.txt nor calendar_dates.txt")
    for name, column in (("stops", "stop_id"), ("routes", "route_id"), ("trips", "trip_id")):
        if (is_repeated := getattr(feed, name)[column].duplicated()).any():
            raise InputError(
                f"{path}: {name}.txt has {column} {getattr(feed, name)[column][is_repeated].iloc[0]} twice"
            )
    return feed


def _locate_feed(path: Path) -> Path:
    """Return the zip file, or the directory at or one level below `path` that holds the tables.

    The result exists, as it must: gtfs-kit takes any other path for a URL.
    """
    if path.is_dir():
        stop_files = sorted(path.glob("stops.txt")) or sorted(path.glob("*/stops.txt"))
        source = stop_files[0].parent if stop_files else path
        size_bytes = sum(file.stat().st_size for file in source.glob("*.txt"))
    else:
        with zipfile.ZipFile(path) as archive:
            stop_files = [path / name for name in archive.namelist() if Path(name).name == "stops.txt"]
            source, size_bytes = path, sum(member.file_size for member in archive.infolist())
    if len(stop_files) > 1:  # From a zip file, gtfs-kit would take the last table of each name.
        names = " and ".join(file.relative_to(path).as_posix() for file in stop_files[:2])
        raise InputError(f"{path} holds several feeds, with {names}; import the directory of one")
    if size_bytes > MAX_FEED_BYTES:
        raise InputError(f"{path}: its files have {size_bytes:,} bytes; the limit is {MAX_FEED_BYTES // 10**9} GB")
    return source


def _clean_table(path: Path, name: str, table: pd.DataFrame, required_columns: tuple[str, ...]) -> pd.DataFrame:
    if not isinstance(table.index, pd.RangeIndex):  # pandas makes the surplus an index, which shifts every column.
        raise InputError(f"{path}: the rows of {name}.txt have more fields than its header; check for trailing commas")
    table = table.dropna(how="all").reindex(columns=[*required_columns, *_OPTIONAL_COLUMNS.get(name, ())])
    for column in table:
        try:  # gtfs-kit infers the type of a column whose name has spaces around it.
            values = table[column].astype(gtfs_kit.DTYPES[name][column])
        except (ValueError, TypeError) as error:
            raise InputError(f"{path}: {name}.txt has an invalid {column}: {error}") from error
        if pd.api.types.is_string_dtype(values):
            values = values.str.strip().replace("", pd.NA)
        # gtfs-kit reads the text NA as a missing value, which a required id cannot be.
        table[column] = values.fillna("NA") if column in required_columns and column.endswith("_id") else values
    return table.drop_duplicates()
