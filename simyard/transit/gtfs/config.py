"""Settings of the GTFS commands."""

import datetime
import re
from typing import Annotated, Any, Literal, NamedTuple
from zoneinfo import available_timezones

from pydantic import AfterValidator, BeforeValidator, Field

from simyard.config import Config, LocalPath, OutputPath, UniqueTuple
from simyard.transit.config import Identifiers

DAY_S = 86_400


class TimeWindow(NamedTuple):
    """Seconds after the start of a service day, up to but excluding `end_s`."""

    start_s: int
    end_s: int

    @property
    def hours(self) -> float:
        return (self.end_s - self.start_s) / 3600


def parse_time_window(text: str) -> TimeWindow:
    """Parse `7-9` or `07:30-09:00`. An end that is not after the start is on the next day."""
    time_pattern = r"\s*([0-4]?\d)(?::([0-5]\d))?(?::00)?\s*"
    if not (match := re.fullmatch(rf"{time_pattern}[-,\u2013]{time_pattern}", text)):
        raise ValueError("must be a start and an end, as in 7-9 or 07:30-09:00")
    start_s, end_s = (3600 * int(match[group]) + 60 * int(match[group + 1] or 0) for group in (1, 3))
    end_s += DAY_S * (end_s < start_s)
    if not 0 < end_s - start_s <= DAY_S:
        raise ValueError("must span more than 0 and at most 24 hours")
    return TimeWindow(start_s, end_s)


def _validate_time_window(text: str) -> str:
    parse_time_window(text)
    return text


def _parse_date(value: Any) -> Any:
    """Accept GTFS's own YYYYMMDD, which pydantic would read as a timestamp."""
    return datetime.date.fromisoformat(str(value)) if isinstance(value, str | int) else value


def _validate_timezone(name: str) -> str:
    if name != "Etc/UTC" and name not in available_timezones():
        raise ValueError("must be an IANA time zone, such as Australia/Brisbane")
    return name


Hours = Annotated[str, AfterValidator(_validate_time_window)]
Date = Annotated[datetime.date, BeforeValidator(_parse_date)]


class ImportConfig(Config):
    """Make a city, and its existing routes and frequencies, from a GTFS feed."""

    feed: LocalPath
    """The feed's zip file or directory."""
    out: OutputPath
    """Directory for the city's files, routes.txt and routes.geojson."""
    date: Date | None = None
    """The day, such as 2027-03-15. Default: the first of the days from Monday to Thursday with a typical service."""
    hours: Hours = "07:00-09:00"
    """Trips that leave their first stop in these hours count. Hours may pass midnight, as in 22-26."""
    routes: Identifiers = ()
    """The route_id or route_short_name of the routes to import. Default: all."""
    route_types: UniqueTuple[int] = ()
    """The route_type of the routes to import, such as 3 for buses. Default: all."""
    merge_radius_m: Annotated[float, Field(ge=0, le=10_000)] = 150
    """Stops this close to a busier stop become part of it. A station's platforms always become one stop."""
    one_way_links: bool = False
    """Make a link one-way if trips use it in one direction only. Otherwise every street is taken to be two-way."""
    terminals: Literal["all", "existing"] = "all"
    """Where routes may end: at every stop, or only where some route ends today."""
    demand: LocalPath | None = None
    """A table of from,to,demand with the feed's stop ids, in trips an hour. Default: a synthetic gravity model."""
    trips_per_hour: Annotated[float, Field(gt=0, le=1e9)] | None = None
    """Total of the synthetic demand. Default: 20 passengers for each vehicle trip."""
    force: bool = False
    """Replace files of the same names in --out."""


class ExportConfig(Config):
    """Write a network and its frequencies as a GTFS feed."""

    city: LocalPath
    """The common prefix of the city's files, such as dir/town, or a directory that contains one city."""
    routes_file: LocalPath
    """Route-set text with one set, such as a design's routes.txt."""
    out: OutputPath | None = None
    """The zip file to write. Default: gtfs.zip beside --routes-file."""
    hours: Hours = "06:00-22:00"
    """The hours of service, on every day."""
    start_date: Date | None = None
    """The first day of service. Default: today."""
    days: Annotated[int, Field(ge=1, le=36_500)] = 365
    """The number of days of service."""
    default_frequency: Annotated[float, Field(gt=0, le=3600)] = 4
    """Trips an hour of every route, if --routes-file has no frequencies."""
    agency_name: Annotated[str, Field(pattern=r"^[^\r\n]*\S[^\r\n]*$")] = "Planned network"
    """The name in agency.txt."""
    agency_url: Annotated[str, Field(pattern=r"^https?://\S+$")] = "https://example.com"
    """The address in agency.txt."""
    timezone: Annotated[str, AfterValidator(_validate_timezone)] = "Etc/UTC"
    """The agency's time zone."""
    force: bool = False
    """Replace --out if it exists."""
