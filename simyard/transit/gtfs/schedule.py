"""Select the trips of a feed that run on a day and in some hours, with a time at each of their stops."""

import datetime
from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd

from simyard.errors import InputError
from simyard.transit.definitions import Array
from simyard.transit.geography import get_degree_lengths_m
from simyard.transit.gtfs.config import DAY_S, ImportConfig, TimeWindow, parse_time_window
from simyard.transit.gtfs.feedfiles import Feed

_MAX_CANDIDATE_DAYS = 400
_THURSDAY = 3
_NO_SERVICE = 1  # The value of pickup_type and drop_off_type.


class Trip(NamedTuple):
    """One trip of a feed."""

    route_id: str
    shape_id: str | None
    stops: Array
    """The row in stops.txt of each stop that it serves."""
    minutes: Array
    """Its departure from each stop, and its arrival at the last."""
    departure_count: int
    """How often it starts in the selected hours. It can exceed 1 with frequencies.txt."""


class _Calendar:
    """The services of each date."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        periods = [] if feed.calendar is None else [feed.calendar["start_date"], feed.calendar["end_date"]]
        exceptions = [] if feed.calendar_dates is None else [feed.calendar_dates["date"]]
        texts = pd.concat(periods + exceptions).drop_duplicates()
        try:
            dates = [datetime.date.fromisoformat(text) for text in texts.fillna("")]
        except ValueError as error:
            raise InputError(f"the feed's calendar has a date that is not YYYYMMDD: {error}") from error
        self.first_date, self.last_date = min(dates), max(dates)

    def get_services(self, date: datetime.date) -> list[str]:
        services: list[str] = self._feed.get_active_services(f"{date:%Y%m%d}")
        return services

    def find_typical_date(self, trips: pd.DataFrame) -> datetime.date:
        """Return the first day with the number of trips that accounts for most trips, on Monday to Thursday if any."""
        trip_counts = Counter(trips["service_id"])
        day_count = min((self.last_date - self.first_date).days + 1, _MAX_CANDIDATE_DAYS)
        dates = [self.first_date + datetime.timedelta(days) for days in range(day_count)]
        for candidates in ([date for date in dates if date.weekday() <= _THURSDAY], dates):
            totals = [sum(trip_counts[service] for service in self.get_services(date)) for date in candidates]
            if any(totals):
                return candidates[totals.index(max(totals, key=lambda total: total * totals.count(total)))]
        raise InputError(f"the feed has no trips from {dates[0]} to {dates[-1]}; choose a day with --date")


def select_trips(feed: Feed, config: ImportConfig) -> tuple[list[Trip], datetime.date]:
    """Return the trips that start in the hours and on the date of `config`, and that date.

    Raises:
        InputError: If there are none, or one has an unknown stop or invalid times.
    """
    calendar, window = _Calendar(feed), parse_time_window(config.hours)
    trips = feed.trips[feed.trips["route_id"].isin(_select_routes(feed.routes, config))].set_index("trip_id")
    date = config.date or calendar.find_typical_date(trips)
    # A trip belongs to the day on which its service starts, although its times may pass 24:00.
    services_by_offset = {days: calendar.get_services(date + datetime.timedelta(days)) for days in range(-2, 3)}
    trips = trips[trips["service_id"].isin(set().union(*services_by_offset.values()))]
    stop_times = _read_stop_times(feed, trips.index)
    starts = _list_trip_starts(feed, stop_times)
    counts = sum(
        _count_departures(starts, window, days) * starts.index.map(trips["service_id"]).isin(services)
        for days, services in services_by_offset.items()
    )
    departure_counts = pd.Series(counts, starts.index).groupby(level=0).sum()
    stop_times = stop_times[stop_times["trip_id"].isin(departure_counts.index[departure_counts > 0])]
    if not (selected := _build_trips(feed, stop_times, trips.assign(departure_count=departure_counts))):
        raise InputError(
            f"no trip starts on {date} in the hours {config.hours}; the feed's calendar runs from "
            f"{calendar.first_date} to {calendar.last_date}. Change --date or --hours"
        )
    return selected, date


def _select_routes(routes: pd.DataFrame, config: ImportConfig) -> pd.Series:
    is_selected = pd.Series(True, routes.index)
    for flag, values, columns in (
        ("--routes", config.routes, ["route_id", "route_short_name"]),
        ("--route-types", config.route_types, ["route_type"]),
    ):
        for value in values:
            if not routes[columns].isin([value]).any(axis=None):
                raise InputError(f"{flag}: no route in the feed has the {' or '.join(columns)} {value}")
        is_selected &= routes[columns].isin(values).any(axis=1) if values else True
    return routes["route_id"][is_selected]


def _parse_seconds(texts: pd.Series, table_name: str) -> Array:
    """Convert H:MM:SS to seconds, and missing values to NaN. Only distinct values are parsed."""
    codes, distinct_texts = pd.factorize(texts)
    parts = pd.Series(distinct_texts, dtype="string").str.extract(r"^(\d{1,3}):([0-5]?\d)(?::([0-5]?\d))?$")
    if parts[0].isna().any():
        invalid_text = distinct_texts[parts[0].isna().to_numpy()][0]
        raise InputError(f"{table_name}.txt has the {texts.name} {invalid_text[:40]!r}, which is not HH:MM:SS")
    seconds: Array = np.append(parts.fillna("0").to_numpy(float) @ [3600, 60, 1], np.nan)[codes]
    return seconds


def _read_stop_times(feed: Feed, trip_ids: pd.Index) -> pd.DataFrame:
    """Return the rows of some trips in order of travel, with `arrival_s` and `departure_s` completing each other."""
    rows = feed.stop_times[feed.stop_times["trip_id"].isin(trip_ids)].sort_values(["trip_id", "stop_sequence"])
    arrivals, departures = (_parse_seconds(rows[f"{name}_time"], "stop_times") for name in ("arrival", "departure"))
    return rows.assign(
        arrival_s=np.where(np.isnan(arrivals), departures, arrivals),
        departure_s=np.where(np.isnan(departures), arrivals, departures),
    )


def _list_trip_starts(feed: Feed, stop_times: pd.DataFrame) -> pd.DataFrame:
    """Return `start_s`, `end_s` and `headway_s` by trip id. A trip without frequencies has a period of one start."""
    first_departures = stop_times.groupby("trip_id")["departure_s"].first().dropna()  # On-demand trips have none.
    starts = pd.DataFrame({"start_s": first_departures, "end_s": first_departures + 1, "headway_s": 1.0})
    if feed.frequencies is None:
        return starts
    rows = feed.frequencies[feed.frequencies["trip_id"].isin(starts.index)]
    periods = pd.DataFrame(
        {f"{name}_s": _parse_seconds(rows[f"{name}_time"], "frequencies") for name in ("start", "end")}
        | {"headway_s": rows["headway_secs"].to_numpy(float, na_value=np.nan)},
        rows["trip_id"],
    )
    if (is_invalid := ~((periods["headway_s"] > 0) & (periods["end_s"] >= periods["start_s"]))).any():
        raise InputError(
            f"frequencies.txt: trip {is_invalid.idxmax()} needs a headway_secs above 0, and an end_time after its "
            "start_time"
        )
    return pd.concat([starts[~starts.index.isin(periods.index)], periods])


def _count_departures(starts: pd.DataFrame, window: TimeWindow, day_offset: int) -> Array:
    """Return how many departures of each period are in `window`, if its service day is `day_offset` days later."""
    start_s, end_s, headway_s = starts.to_numpy().T
    before_start, before_end = (
        np.ceil((np.clip(limit_s - day_offset * DAY_S, start_s, end_s) - start_s) / headway_s) for limit_s in window
    )
    counts: Array = (before_end - before_start).astype(int)
    return counts


def _build_trips(feed: Feed, stop_times: pd.DataFrame, trips: pd.DataFrame) -> list[Trip]:
    stops = pd.Index(feed.stops["stop_id"]).get_indexer(stop_times["stop_id"])
    degrees = np.vstack([feed.stops[["stop_lon", "stop_lat"]].to_numpy(float, na_value=np.nan), [np.nan, np.nan]])[
        stops
    ]
    if (is_invalid := ~(np.abs(degrees) <= (180, 90)).all(axis=1)).any():
        row = stop_times.iloc[is_invalid.argmax()]
        raise InputError(
            f"trip {row['trip_id']} serves stop {row['stop_id']}, which has no valid position in stops.txt"
        )
    is_served = ~stop_times[["pickup_type", "drop_off_type"]].eq(_NO_SERVICE).fillna(False).all(axis=1).to_numpy(bool)
    arrivals_s, departures_s = stop_times["arrival_s"].to_numpy(), stop_times["departure_s"].to_numpy()
    results, records = [], trips.to_dict("index")
    for trip_id, rows in stop_times.groupby("trip_id").indices.items():
        seconds = np.append(departures_s[rows[:-1]], arrivals_s[rows[-1]])
        if np.isnan(seconds[[0, -1]]).any():
            raise InputError(f"stop_times.txt: trip {trip_id} has no time at its first or last stop")
        if not (np.diff(seconds[~np.isnan(seconds)]) >= 0).all():
            raise InputError(f"stop_times.txt: the times of trip {trip_id} decrease; write 24:10:00 for 00:10 at night")
        if np.count_nonzero(mask := is_served[rows]) > 1:
            record, minutes = records[trip_id], _interpolate_times(seconds, degrees[rows]) / 60
            shape_id = None if pd.isna(record["shape_id"]) else record["shape_id"]
            results.append(
                Trip(record["route_id"], shape_id, stops[rows][mask], minutes[mask], int(record["departure_count"]))
            )
    return results


def _interpolate_times(seconds: Array, degrees: Array) -> Array:
    """Fill the missing times in proportion to the straight distances between stops."""
    if (is_known := ~np.isnan(seconds)).all():
        return seconds
    lengths_m = np.hypot(*(np.diff(degrees, axis=0) * get_degree_lengths_m(degrees[0, 1])).T)
    distances_m = np.append(0, np.cumsum(lengths_m + 1e-6))
    interpolated: Array = np.interp(distances_m, distances_m[is_known], seconds[is_known])
    return interpolated
