"""Resolve the inputs of scoring and design from their settings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from simyard.errors import InputError, translate_read_errors
from simyard.runtime.hardware import describe_cpu
from simyard.store.digests import hash_file
from simyard.transit.city import City, Limits, number_stops
from simyard.transit.cityfiles import CityFiles, find_city
from simyard.transit.config import (
    DEFAULT_MAX_STOPS,
    DEFAULT_ROUTE_COUNT,
    DesignConfig,
    GeneratedCityConfig,
    RulesConfig,
)
from simyard.transit.learning.policyfiles import find_policy
from simyard.transit.routefiles import RouteSet, read_route_set
from simyard.transit.routes import Route, RouteRules, count_stops

CitySource = City | GeneratedCityConfig
"""A city from files, or the settings of one that is generated only if a task needs it."""


@dataclass(frozen=True)
class DesignInputs:
    """The city, constraints and existing routes of a design run."""

    city_source: CitySource
    transfer_minutes: float
    limits: Limits
    rules: RouteRules
    initial: RouteSet | None
    route_names: Sequence[tuple[Route, str]]
    """The names of the fixed and initial routes that have one."""

    @property
    def city(self) -> City:
        return resolve_city(self.city_source, self.transfer_minutes)


def read_city_cached(path: Path) -> City:
    """Read a city, or reuse an earlier read of the same contents: a flow reads it to validate it and to run."""
    files = find_city(path)
    with translate_read_errors(path):
        return _read_city_files(files, tuple(map(hash_file, files.paths)))


@lru_cache(maxsize=8)
def _read_city_files(files: CityFiles, _digests: tuple[str, ...]) -> City:
    return files.read()


@lru_cache(maxsize=1)
def resolve_city(source: CitySource, transfer_minutes: float) -> City:
    """Return the city of a source with the given transfer penalty, generating it if necessary."""
    if not isinstance(source, City):
        from simyard.transit.samples import generate_city

        source = generate_city(source.city_stops, source.city_seed, streets=source.streets, demand=source.demand)
    return source if source.transfer_minutes == transfer_minutes else replace(source, transfer_minutes=transfer_minutes)


def read_rules(config: RulesConfig, stop_ids: Sequence[str]) -> tuple[RouteRules, RouteSet | None]:
    """Return the rules that the settings describe, and the contents of the file of fixed routes."""
    if unknown_hubs := [hub for hub in config.hubs if hub not in stop_ids]:
        raise InputError(
            f"--hubs: there is no stop {unknown_hubs[0]}; the city's ids are {', '.join(stop_ids[:3])}, ..."
        )
    fixed = read_route_set(config.fixed_routes, stop_ids) if config.fixed_routes else None
    rules = RouteRules(
        fixed_routes=fixed.routes if fixed else (),
        fixed_frequencies=fixed.frequencies if fixed else None,
        hubs=tuple(map(stop_ids.index, config.hubs)),
        terminal_ends=config.terminal_ends,
        allow_duplicates=config.duplicate_routes,
    )
    return rules, fixed


def read_design_inputs(config: DesignConfig) -> DesignInputs:
    source = read_city_cached(config.city) if config.city else config.select_fields(GeneratedCityConfig)
    stop_ids = source.stop_ids if isinstance(source, City) else number_stops(source.city_stops)
    rules, fixed = read_rules(config, stop_ids)
    initial = read_route_set(config.initial_routes, stop_ids) if config.initial_routes else None
    existing_sets = [route_set for route_set in (initial, fixed) if route_set]
    existing_lengths = [count_stops(route) for route_set in existing_sets for route in route_set.routes]
    if initial:
        default_route_count = len(rules.fixed_routes) + len(rules.select_free(initial.routes))
    else:
        default_route_count = max(DEFAULT_ROUTE_COUNT, len(rules.fixed_routes))
    limits = Limits(
        config.n_routes or default_route_count,
        config.min_stops,
        config.max_stops or max(DEFAULT_MAX_STOPS, config.min_stops, *existing_lengths),
    )
    names = [item for routes in existing_sets if routes.names for item in zip(routes.routes, routes.names, strict=True)]
    return DesignInputs(source, config.transfer_minutes, limits, rules, initial, [item for item in names if item[1]])


def find_policy_file(config: DesignConfig) -> Path | None:
    """Return the policy file that the search will read, or None if it uses no policy."""
    return find_policy(config.policy) if config.uses_policy else None


def describe_search_hardware(config: DesignConfig) -> str | None:
    """Return the processor if the budget is a duration, since the result then depends on it."""
    return describe_cpu() if config.budget_seconds else None
