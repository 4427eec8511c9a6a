"""Make a city, and its existing routes and frequencies, from a GTFS feed."""

import logging
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from simyard.errors import InputError
from simyard.transit.city import MAX_CITY_STOPS, City
from simyard.transit.cityfiles import CSV_SUFFIXES, SHAPES_SUFFIX, write_city
from simyard.transit.geojsonfiles import GEOJSON_FILE, write_network_geojson
from simyard.transit.gtfs.config import ImportConfig, parse_time_window
from simyard.transit.gtfs.demand import build_gravity_demand, read_demand
from simyard.transit.gtfs.destinations import check_destination, stage_files
from simyard.transit.gtfs.feedfiles import Feed, read_feed
from simyard.transit.gtfs.network import (
    MergedTrip,
    build_route_set,
    compute_link_minutes,
    find_link_shapes,
    find_main_component,
    merge_trips,
)
from simyard.transit.gtfs.schedule import Trip, select_trips
from simyard.transit.gtfs.stops import MergedStops, merge_stops
from simyard.transit.routefiles import ROUTES_FILE, write_route_sets

log = logging.getLogger(__name__)

_PASSENGERS_PER_VEHICLE_TRIP = 20


def import_feed(config: ImportConfig) -> dict[str, Any]:
    """Write the city and the route set of a feed into `config.out`, and return a summary.

    Raises:
        InputError: If the feed is invalid, has no trips or too many stops, or an output file exists.
    """
    name = re.sub(r"[\W_]*gtfs[\W_]*", "", config.feed.stem, flags=re.IGNORECASE).strip("._ ") or "city"
    file_names = [*(f"{name}{suffix}.txt" for suffix in CSV_SUFFIXES), name + SHAPES_SUFFIX, ROUTES_FILE, GEOJSON_FILE]
    check_destination(config.out, file_names, force=config.force)
    feed, hours = read_feed(config.feed), parse_time_window(config.hours).hours
    try:
        all_trips, date = select_trips(feed, config)
        stops, trips = _merge_network(feed, all_trips, config.merge_radius_m)
    except InputError as error:
        raise InputError(f"{config.feed}: {error}") from error
    if ignored_routes := sorted({trip.route_id for trip in all_trips} - {trip.source.route_id for trip in trips}):
        log.warning(
            "left out routes that do not meet the rest, or stay within one merged stop: %s. Import them with --routes, "
            "or change --merge-radius-m",
            ", ".join(ignored_routes),
        )
    network = build_route_set(f"Existing network on {date}, {config.hours}", feed.routes, trips, hours)
    street_minutes = compute_link_minutes(trips, len(stops.table), allow_one_way=config.one_way_links)
    vehicle_trips = sum(trip.source.departure_count for trip in trips) / hours
    if config.demand:
        demand, ignored_demand = read_demand(config.demand, feed.stops["stop_id"].tolist(), stops.indices)
    else:
        total_trips = config.trips_per_hour or _PASSENGERS_PER_VEHICLE_TRIP * vehicle_trips
        demand, ignored_demand = build_gravity_demand(street_minutes, network, total_trips), 0.0
        log.warning("a feed has no demand, so the city's is synthetic; give your own with --demand")
    is_route_end = np.isin(np.arange(len(demand)), [trip.pattern[end] for trip in trips for end in (0, -1)])
    city = City(
        stops.table[["stop_lon", "stop_lat"]].to_numpy(float),
        street_minutes,
        demand,
        is_route_end | (config.terminals == "all"),
        name,
        stop_ids=_escape_stop_ids(stops.table["stop_id"].tolist()),
        stop_names=[" ".join(text.split()) for text in stops.table["stop_name"].fillna("")],
        link_shapes=find_link_shapes(feed, trips),
        has_synthetic_demand=not config.demand,
    )
    route_properties = [
        {"route": number, "name": route_name, "trips_per_hour": frequency}
        for number, (route_name, frequency) in enumerate(
            zip(network.names or (), network.frequencies or (), strict=True), 1
        )
    ]
    with stage_files(config.out, file_names) as staging:
        write_city(city, staging / name)
        write_route_sets(staging / ROUTES_FILE, [network], city.stop_ids)
        write_network_geojson(staging / GEOJSON_FILE, city, network.routes, route_properties)
    return {
        "path": str(config.out),
        "city": str(config.out / name),
        "routes_file": str(config.out / ROUTES_FILE),
        "date": date.isoformat(),
        "hours": config.hours,
        "feed_stop_count": len({stop for trip in trips for stop in trip.source.stops.tolist()}),
        "stop_count": len(city),
        "feed_route_count": len({trip.source.route_id for trip in trips}),
        "route_count": len(network.routes),
        "ignored_routes": ignored_routes,
        "vehicle_trips_per_hour": vehicle_trips,
        "synthetic_demand": city.has_synthetic_demand,
        "demand_per_hour": city.total_demand,
        "ignored_demand_per_hour": ignored_demand + city.ignored_self_demand,
    }


def _merge_network(feed: Feed, trips: Sequence[Trip], radius_m: float) -> tuple[MergedStops, list[MergedTrip]]:
    """Return the merged stops and the trips of the largest connected part of the network."""
    stops = merge_stops(feed.stops, trips, radius_m)
    if not (merged_trips := merge_trips(trips, stops.indices)):
        raise InputError(f"every trip stays within one merged stop; lower --merge-radius-m from {radius_m:g}")
    is_main = find_main_component(merged_trips, len(stops.table))
    if (stop_count := int(is_main.sum())) > MAX_CITY_STOPS:
        raise InputError(
            f"{stop_count:,} stops remain after merging, but the limit is {MAX_CITY_STOPS:,}; raise --merge-radius-m "
            f"from {radius_m:g}, or select --routes or --route-types"
        )
    new_indices = np.append(np.where(is_main, is_main.cumsum() - 1, -1), -1)
    stops = MergedStops(stops.table[is_main], new_indices[stops.indices])
    return stops, merge_trips(trips, stops.indices)


def _escape_stop_ids(stop_ids: list[str]) -> list[str]:
    """Replace the characters at an id's ends that city and route files would read as a comment or as padding."""
    return [re.sub(r"^[#,;\"']|[,;\"']$", "_", stop_id) for stop_id in stop_ids]
