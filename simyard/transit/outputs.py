"""The output files of the design flow."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

from simyard.runtime.naming import join_words, list_changed_settings
from simyard.runtime.reports import REPORT_PAGE, write_csv
from simyard.store.exports import Destination
from simyard.transit.city import City
from simyard.transit.cityfiles import CSV_SUFFIXES, find_city, write_city
from simyard.transit.config import DEFAULT_MAX_STOPS, DEFAULT_ROUTE_COUNT, DesignConfig, Search
from simyard.transit.geojsonfiles import GEOJSON_FILE, write_network_geojson
from simyard.transit.routefiles import ROUTES_FILE, write_route_sets

if TYPE_CHECKING:
    from simyard.transit.results import DesignResults

DESIGN_FILE = "design.json"
FRONT_ROUTES_FILE, FRONT_TABLE_FILE = "front.txt", "front.csv"
GENERATED_PREFIX = "city"

_MAX_DIRECTORY_NAME_LENGTH = 120
_OMITTED_SETTINGS = {*Search.model_fields, "alpha", "city", "city_stops", "fleet", "fleet_sweep", "policy", "sweep"}
"""Those that begin the default directory's name, and those that only decide how well the same problem is solved."""


def get_design_destination(config: DesignConfig) -> Destination:
    names = [REPORT_PAGE, ROUTES_FILE, GEOJSON_FILE, DESIGN_FILE, FRONT_ROUTES_FILE, FRONT_TABLE_FILE]
    names += [] if config.city else [f"{GENERATED_PREFIX}{suffix}.txt" for suffix in CSV_SUFFIXES]
    return Destination(config.out or Path("results/transit", _format_directory_name(config)).resolve(), names)


def _format_directory_name(config: DesignConfig) -> str:
    """Return a name that differs between design problems."""
    city_name = find_city(config.city).name if config.city else f"synthetic-{config.city_stops}"
    defaults = {"n_routes": DEFAULT_ROUTE_COUNT, "max_stops": DEFAULT_MAX_STOPS}
    unset_names = {name for name, value in config if value is None}
    changes = list_changed_settings(config, {} if config.initial_routes else defaults, _OMITTED_SETTINGS | unset_names)
    words = [city_name, config.method, config.objective_label, *changes]
    return join_words([word.replace("/", "-") for word in words], "_", _MAX_DIRECTORY_NAME_LENGTH)


def write_design_files(directory: Path, results: "DesignResults") -> None:
    """Write every output except the report."""
    inputs, city, network = results.inputs, results.inputs.city, results.best.network
    (directory / DESIGN_FILE).write_text(json.dumps(results.to_json() | inputs.limits._asdict()))
    write_route_sets(directory / ROUTES_FILE, [network], city.stop_ids)
    stop_properties = {"change_minutes": results.comparison.stop_change_minutes} if results.comparison else {}
    write_network_geojson(directory / GEOJSON_FILE, city, network.routes, results.route_records, stop_properties)
    # Written for a single network too, to replace the front of an earlier sweep.
    write_route_sets(directory / FRONT_ROUTES_FILE, [item.network for item in results.sweep], city.stop_ids)
    write_csv(directory / FRONT_TABLE_FILE, results.front_rows)
    if not isinstance(inputs.city_source, City):
        write_city(city, directory / GENERATED_PREFIX)
