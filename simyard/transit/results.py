"""Score the networks of a design run, select the main one, and compare it with the initial network."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from simyard.transit.comparison import Comparison, compare_networks
from simyard.transit.config import SHARE_NAMES, ServiceConfig
from simyard.transit.frequencies.allocation import optimize_frequencies
from simyard.transit.metrics import describe_routes, list_route_stops, mark_pareto_optimal, score_network
from simyard.transit.routefiles import RouteSet
from simyard.transit.routes import DirectedRoute, Route, get_route_key
from simyard.transit.sources import DesignInputs


class ScoredNetwork(NamedTuple):
    network: RouteSet
    score: dict[str, Any]
    """The result of `metrics.score_network`, with the search's settings and statistics."""


@dataclass(frozen=True)
class DesignResults:
    """Everything that the outputs of a design run show."""

    inputs: DesignInputs
    best: ScoredNetwork
    sweep: list[ScoredNetwork]
    comparison: Comparison | None
    initial_score: dict[str, Any] | None

    @property
    def front_rows(self) -> list[dict[str, Any]]:
        scores = [score for _, score in self.sweep]
        if self.best.network.frequencies:
            axes = ("generalized_minutes", "fleet")
            names = ["fleet", "generalized_minutes", "waiting_minutes", "riding_minutes", "transfers_per_trip"]
        else:
            axes, names = ("C_p", "C_o"), ["alpha", "cost"]
        front = mark_pareto_optimal([(score[axes[0]], score[axes[1]]) for score in scores])
        return [
            {name: score[name] for name in (*names, "C_p", "C_o")}
            | dict(zip(SHARE_NAMES, score["shares"], strict=True))
            | {"on_front": is_optimal}
            for score, is_optimal in zip(scores, front, strict=True)
        ]

    @property
    def route_records(self) -> list[dict[str, Any]]:
        records, fixed_count = describe_routes(self.inputs.city, *self.best), len(self.inputs.rules.fixed_routes)
        return [record | {"is_fixed": record["route"] <= fixed_count} for record in records] if fixed_count else records

    def to_json(self) -> dict[str, Any]:
        result = {name: value for name, value in self.best.score.items() if name != "history"}
        result["routes"] = list_route_stops(self.inputs.city, self.best.network.routes)
        result["route_details"] = self.route_records
        if len(self.sweep) > 1:
            result["front"] = self.front_rows
        if self.comparison:
            result |= {"initial": self.initial_score, "comparison": self.comparison.summary}
        return result


def collect_results(
    inputs: DesignInputs, designs: Sequence[Mapping[str, Any]], alpha: float, fleet: int | None, service: ServiceConfig
) -> DesignResults:
    """Score the records that the design tasks wrote.

    The main network is the one designed for `fleet` or, without a fleet, the one with the lowest cost at `alpha`.
    """
    city, rules, sweep = inputs.city, inputs.rules, []
    names_by_key = {get_route_key(route): name for route, name in inputs.route_names}

    def score_route_set(network: RouteSet, alpha: float) -> dict[str, Any]:
        return score_network(city, network.routes, inputs.limits, alpha, rules, network.frequencies, service)

    for design in designs:
        routes = [*rules.fixed_routes, *map(_parse_route, design["free_routes"])]
        names = [names_by_key.get(get_route_key(route), "") for route in routes]
        setting = f"fleet {design['fleet']}" if fleet else f"alpha {design['alpha']:g}"
        title = f"Network for {city.name}, {setting}"
        network = RouteSet(title, routes, design["frequencies"], names if any(names) else None)
        statistics = {"alpha": design.get("alpha", alpha)} | design["search"]
        sweep.append(ScoredNetwork(network, score_route_set(network, statistics["alpha"]) | statistics))
    if fleet:
        best = next(item for item, design in zip(sweep, designs, strict=True) if design["fleet"] == fleet)
    else:
        rescored = [ScoredNetwork(network, score | score_route_set(network, alpha)) for network, score in sweep]
        network, score = min(rescored, key=lambda item: (item.score["cost"], item.score["alpha"] != alpha))
        best = ScoredNetwork(
            network._replace(title=f"Network for {city.name}, alpha {alpha:g}"), score | {"alpha": alpha}
        )

    if not (initial := inputs.initial):
        return DesignResults(inputs, best, sweep, None, None)
    initial_score = score_route_set(initial, alpha)
    # Without a path for every trip, all allocations have an infinite time.
    if fleet and not initial.frequencies and len(initial.routes) <= fleet and not initial_score["disconnected_pairs"]:
        initial = initial._replace(
            frequencies=optimize_frequencies(city, initial.routes, fleet, service).frequencies.tolist()
        )
        initial_score = score_route_set(initial, alpha) | {"has_optimized_frequencies": True}
    return DesignResults(inputs, best, sweep, compare_networks(city, initial, best.network, service), initial_score)


def _parse_route(value: list[int] | dict[str, list[list[int]]]) -> Route:
    return value if isinstance(value, list) else DirectedRoute(tuple(map(tuple, value["patterns"])))
