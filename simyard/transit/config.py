"""Settings of the transit commands."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from simyard.config import UNKEYED, Config, FlowConfig, LocalPath, OutputPath, Seed, UniqueTuple, format_flag
from simyard.transit.learning.config import DemandKind, StreetKind, TrainConfig, TuneConfig, check_stop_limits

DEFAULT_SECONDS = 60.0
DEFAULT_ROUTE_COUNT, DEFAULT_MAX_STOPS = 10, 12
_MIN_CHECKPOINT_SECONDS, _MIN_CHECKPOINT_EVALUATIONS = 120, 10**8
SHARE_NAMES = ("d0", "d1", "d2", "d_un")

Alpha = Annotated[float, Field(ge=0, le=1)]
RouteCount = Annotated[int, Field(ge=1, le=2000)]
StopCount = Annotated[int, Field(ge=2, le=10_000)]
FleetSize = Annotated[int, Field(ge=1, le=10**7)]
Minutes = Annotated[float, Field(ge=0, le=1440)]
Identifiers = UniqueTuple[Annotated[str, Field(coerce_numbers_to_str=True)]]


def list_changed_flags(config: Config, model: type[Config]) -> list[str]:
    """Return the flags of the settings in `model` that differ from their defaults."""
    changed = [name for name, value in config.select_fields(model) if value != model.model_fields[name].default]
    return list(map(format_flag, changed))


class ServiceConfig(Config):
    """How vehicles run on routes that have frequencies."""

    vehicle_capacity: Annotated[float, Field(gt=0)] | None = None
    """Passengers that a vehicle holds. No route's peak load may exceed what its trips can carry. Default: no limit."""
    wait_factor: Annotated[float, Field(ge=0.01, le=100)] = 1.0
    """Expected wait as a fraction of the combined headway: 1 for random arrivals of vehicles, 0.5 for regular ones."""
    layover_minutes: Minutes = 0.0
    """Time that a vehicle stands at each end of its route."""


class RulesConfig(Config):
    """Constraints on a network besides the number and length of its routes."""

    fixed_routes: LocalPath | None = None
    """Route-set text with routes to keep as they are, with any frequencies. They count toward --n-routes."""
    hubs: Identifiers = ()
    """Stop ids. Every route that is not fixed must start at one of them."""
    terminal_ends: Literal["both", "one"] = "both"
    """Which ends of a route must be terminals."""
    duplicate_routes: bool = True
    """Allow two routes with the same stops."""


class NetworkConfig(RulesConfig, ServiceConfig):
    """The settings that scoring and design share."""

    transfer_minutes: Minutes = 5.0
    """Penalty for each transfer between routes."""


class ScoreConfig(NetworkConfig):
    """Score route sets on a city, and list their feasibility violations."""

    city: LocalPath
    """The common prefix of the city's files, such as dir/Mumford0, or a directory that contains one city."""
    routes_file: LocalPath
    """Route-set text, with the city's stop ids. It may hold several sets, each with or without frequencies."""
    n_routes: RouteCount | None = None
    """Required number of routes. Default: the number in the set."""
    min_stops: StopCount = 2
    """Minimum number of stops on a route."""
    max_stops: StopCount | None = None
    """Maximum number of stops on a route. Default: no limit."""
    alpha: Alpha = 0.5
    """Weight of passenger time in the cost. Operator time has weight 1 - alpha."""

    @model_validator(mode="after")
    def _validate_limits(self) -> Self:
        check_stop_limits(self.min_stops, self.max_stops)
        return self


class Search(Config):
    """The search method and its budget."""

    method: Literal["anneal", "lc", "ea", "nea"] = "anneal"
    """lc samples the policy; ea evolves its best sample; nea does so with the policy as a mutation."""
    seconds: Annotated[float, Field(gt=0, le=1e6)] | None = None
    """Budget of wall time for each alpha or fleet. Default: 60, unless --evaluations is given."""
    evaluations: Annotated[int, Field(ge=1, le=10**14)] | None = None
    """Budget of candidate networks. Without --seconds, the same seed then gives the same network."""
    seed: Seed = 0
    """Seed of the search."""
    start: Literal["random", "policy"] = "random"
    """Initial network for anneal."""
    chains: Annotated[int, Field(ge=1, le=256)] | None = None
    """Number of parallel annealing chains. Default: one for each core, or 2 with --evaluations."""
    diverse_population: bool = False
    """Keep the members of anneal's population apart. It matters only if the budget allows a population."""

    @property
    def budget_seconds(self) -> float | None:
        return self.seconds or (None if self.evaluations else DEFAULT_SECONDS)

    @property
    def needs_checkpoints(self) -> bool:
        """Whether the search is long enough to justify checkpoints, which import PyTorch."""
        return (self.seconds or 0) > _MIN_CHECKPOINT_SECONDS or (self.evaluations or 0) > _MIN_CHECKPOINT_EVALUATIONS

    @property
    def uses_policy(self) -> bool:
        return self.method != "anneal" or self.start == "policy"


class GeneratedCityConfig(Config):
    """The settings of a generated city."""

    city_stops: Annotated[int, Field(ge=5, le=2000)] = 30
    """Number of stops in the generated city."""
    streets: StreetKind = "voronoi"
    """Street generator of the generated city."""
    demand: DemandKind = "clustered"
    """Demand model of the generated city."""
    city_seed: Seed = 0
    """Seed of the generated city."""


class DesignConfig(Search, NetworkConfig, GeneratedCityConfig, FlowConfig):
    """Design a network of bus routes for a city."""

    city: LocalPath | None = None
    """The common prefix of the city's files, such as dir/Mumford0, or its directory. Default: generated."""
    require_city: Annotated[bool, UNKEYED] = False
    """Refuse to generate a city. The presets of the benchmark cities set it."""
    n_routes: RouteCount | None = None
    """Number of routes. Default: as many as --initial-routes has, or else 10, and at least the fixed routes."""
    min_stops: StopCount = 2
    """Minimum number of stops on a route."""
    max_stops: StopCount | None = None
    """Maximum number of stops on a route. Default: 12, or the most that a fixed or initial route has."""
    alpha: Alpha = 0.5
    """Weight of passenger time in the cost. Operator time has weight 1 - alpha."""
    sweep: Annotated[UniqueTuple[Alpha], Field(max_length=101)] = ()
    """More alphas to design for, such as 0,0.25,0.75,1. The report then has the Pareto front."""
    initial_routes: LocalPath | None = None
    """Route-set text with today's network. The search starts from it, and the report compares the result with it."""
    fleet: FleetSize | None = None
    """Number of vehicles. With it, routes and frequencies are chosen together for the lowest generalized time."""
    fleet_sweep: Annotated[UniqueTuple[FleetSize], Field(max_length=101)] = ()
    """More fleets to design for, such as 20,40,80. The report then has the Pareto front."""
    policy: LocalPath | None = None
    """A policy from `simyard transit train`, or its directory. Default: the bundled policy."""
    out: OutputPath | None = None
    """Directory for routes.txt and the report. Default: under results/transit, named after the city and settings."""

    @property
    def alphas(self) -> list[float]:
        return sorted({self.alpha, *self.sweep})

    @property
    def objective_label(self) -> str:
        return f"fleet={self.fleet}" if self.fleet else f"alpha={self.alpha:g}"

    @property
    def fleets(self) -> list[int]:
        return sorted({self.fleet, *self.fleet_sweep}) if self.fleet else []

    @classmethod
    def list_required_inputs(cls, values: Mapping[str, Any]) -> list[tuple[str, ...]]:
        return [("city",)] if values.get("require_city") else []

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        has_existing_routes = self.fixed_routes or self.initial_routes
        check_stop_limits(self.min_stops, self.max_stops or (None if has_existing_routes else DEFAULT_MAX_STOPS))
        for flag in list_changed_flags(self, GeneratedCityConfig) if self.city else ():
            raise ValueError(f"{flag} is for a generated city; leave out either --city, or that flag or its preset")
        if self.policy and not self.uses_policy:
            raise ValueError("--method anneal does not use --policy unless given --start policy")
        if self.fleet and self.sweep:
            raise ValueError("--sweep varies alpha, which --fleet does not use; list more fleets in --fleet-sweep")
        for flag in (
            [] if self.fleet else list_changed_flags(self, ServiceConfig) + ["--fleet-sweep"] * bool(self.fleet_sweep)
        ):
            raise ValueError(f"{flag} needs --fleet, the number of vehicles")
        flags = list_changed_flags(self, RulesConfig) + ["--initial-routes"] * bool(self.initial_routes)
        for flag in flags + ["--fleet"] * bool(self.fleet) if self.uses_policy else ():
            raise ValueError(f"the policy does not support {flag}; use --method anneal without --start policy")
        return self


FLOWS: dict[str, type[FlowConfig]] = {"design": DesignConfig, "train": TrainConfig, "tune": TuneConfig}
