"""Write a network as a GTFS feed, with one template trip for each direction and its headway in frequencies.txt."""

import datetime
import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from typing import Any

import gtfs_kit
import numpy as np
import pandas as pd

from simyard.errors import InputError
from simyard.transit.city import City
from simyard.transit.cityfiles import read_city
from simyard.transit.geography import NOMINAL_CENTER, StreetGeometry
from simyard.transit.gtfs.config import ExportConfig, parse_time_window
from simyard.transit.gtfs.destinations import check_destination, stage_files
from simyard.transit.routefiles import RouteSet, read_route_set
from simyard.transit.routes import get_patterns

log = logging.getLogger(__name__)

_AGENCY_ID, _SERVICE_ID, _BUS_ROUTE_TYPE = "1", "daily", 3

Tables = dict[str, list[dict[str, Any]]]
"""The rows of each GTFS table."""


def export_feed(config: ExportConfig) -> dict[str, Any]:
    """Write the feed that `config` describes, and return a summary.

    Raises:
        InputError: If a file is invalid, no route runs, or the output exists.
    """
    path = config.out or config.routes_file.with_name("gtfs.zip")
    path = path if path.suffix.lower() == ".zip" else path / "gtfs.zip"
    check_destination(path.parent, [path.name], force=config.force)
    city = read_city(config.city)
    network, geometry = read_route_set(config.routes_file, city.stop_ids), StreetGeometry(city)
    frequencies = network.frequencies or [config.default_frequency] * len(network.routes)
    if not any(frequencies):
        raise InputError(f"{config.routes_file}: every frequency is 0, so there is no service to export")
    if not network.frequencies:
        log.warning(
            "%s has no frequencies, so each route has %g trips an hour", config.routes_file.name, frequencies[0]
        )
    if not geometry.is_georeferenced:
        log.warning(
            "%s: positions are not degrees, so stops are near longitude %g, latitude %g", city.name, *NOMINAL_CENTER
        )
    elif "timezone" not in config.model_fields_set:
        log.warning("the feed's hours are in %s; set --timezone to the city's", config.timezone)
    tables = _build_service_tables(config) | _build_route_tables(geometry, network, frequencies, config.hours)
    feed = gtfs_kit.Feed("km", **{name: pd.DataFrame(rows) for name, rows in tables.items()})
    with stage_files(path.parent, [path.name]) as staging:
        feed.to_file(staging / "feed.zip", ndigits=6)
        (staging / "feed.zip").rename(staging / path.name)
    return {
        "path": str(path),
        "route_count": len(tables["routes"]),
        "stop_count": len(tables["stops"]),
        "georeferenced": geometry.is_georeferenced,
    }


def _build_service_tables(config: ExportConfig) -> Tables:
    start_date = config.start_date or datetime.date.today()
    start, end = (f"{start_date + datetime.timedelta(days):%Y%m%d}" for days in (0, config.days - 1))
    agency = {"agency_name": config.agency_name, "agency_url": config.agency_url, "agency_timezone": config.timezone}
    publisher = {"feed_publisher_name": config.agency_name, "feed_publisher_url": config.agency_url, "feed_lang": "en"}
    version = {"feed_start_date": start, "feed_end_date": end, "feed_version": start}
    return {
        "agency": [{"agency_id": _AGENCY_ID} | agency],
        "calendar": [
            {"service_id": _SERVICE_ID, **dict.fromkeys(gtfs_kit.WEEKDAYS, 1), "start_date": start, "end_date": end}
        ],
        "feed_info": [publisher | version | {"feed_contact_url": config.agency_url}],
    }


def _build_route_tables(
    geometry: StreetGeometry, network: RouteSet, frequencies: Sequence[float], hours: str
) -> Tables:
    city, window, served_stops = geometry.city, parse_time_window(hours), set[int]()
    tables: Tables = defaultdict(list)
    used_numbers = {_split_route_name(name or "")[0] for name in network.names or ()}
    free_numbers = (number for number in map(str, count(len(network.routes) + 1)) if number not in used_numbers)
    for index, (route, frequency) in enumerate(zip(network.routes, frequencies, strict=True)):
        route_id, patterns = str(index + 1), get_patterns(route) if frequency else ()
        if patterns:
            name = network.names[index] if network.names else ""
            terminals = " - ".join(_get_stop_name(city, patterns[0][end]) for end in (0, -1))
            short_name, long_name = _split_route_name(name) if name else ("", terminals)
            short_name = short_name or (next(free_numbers) if route_id in used_numbers else route_id)
            names = {"route_short_name": short_name, "route_long_name": long_name}
            tables["routes"].append(
                {"route_id": route_id, "agency_id": _AGENCY_ID, **names, "route_type": _BUS_ROUTE_TYPE}
            )
        for direction, stops in enumerate(map(list, patterns)):
            trip = {"trip_id": f"{route_id}_{direction}"}
            shape = {"shape_id": trip["trip_id"]}
            served_stops.update(stops)
            tables["trips"].append(
                {"route_id": route_id, "service_id": _SERVICE_ID, **trip, "direction_id": direction, **shape}
                | {"trip_headsign": _get_stop_name(city, stops[-1])}
            )
            period = {"start_time": _format_time(window.start_s), "end_time": _format_time(window.end_s)}
            tables["frequencies"].append({**trip, **period, "headway_secs": max(round(3600 / frequency), 1)})
            times = map(_format_time, window.start_s + 60 * np.cumsum([0, *city.leg_minutes[stops[:-1], stops[1:]]]))
            tables["stop_times"] += [
                {
                    **trip,
                    "arrival_time": time,
                    "departure_time": time,
                    "stop_id": city.stop_ids[stop],
                    "stop_sequence": position,
                }
                for position, (stop, time) in enumerate(zip(stops, times, strict=True), 1)
            ]
            tables["shapes"] += [
                {**shape, "shape_pt_lat": latitude, "shape_pt_lon": longitude, "shape_pt_sequence": position}
                for position, (longitude, latitude) in enumerate(geometry.trace_pattern(stops).tolist(), 1)
            ]
    for stop in sorted(served_stops):
        position = dict(zip(("stop_lon", "stop_lat"), geometry.stop_points[stop].tolist(), strict=True))
        tables["stops"].append({"stop_id": city.stop_ids[stop], "stop_name": _get_stop_name(city, stop), **position})
    return tables


def _split_route_name(name: str) -> tuple[str, str]:
    """Return the line number that begins `name`, such as 110, N7 or 12a, or "" if there is none, and the rest."""
    match = re.fullmatch(r"([A-Z]{0,2}\d{1,4}[A-Za-z]?)(?: +(.*))?", name)
    return (match[1], match[2] or "") if match else ("", name)


def _get_stop_name(city: City, stop: int) -> str:
    name = city.stop_names[stop] if city.stop_names else ""
    return " ".join((name or f"Stop {city.stop_ids[stop]}").split())


def _format_time(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
