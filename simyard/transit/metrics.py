"""Network metrics and feasibility as JSON, for commands and reports."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from simyard.transit.city import City, Limits, number_stops
from simyard.transit.config import ServiceConfig
from simyard.transit.cost import evaluate
from simyard.transit.feasibility import Violation, violations
from simyard.transit.frequencies.assignment import assign_passengers, compute_cycle_minutes, count_vehicles
from simyard.transit.routefiles import RouteSet
from simyard.transit.routes import (
    NO_RULES,
    DirectedRoute,
    Network,
    RouteRules,
    compute_round_trip_minutes,
    get_patterns,
)

_ROUNDING_FACTOR = 1 + 1e-9


def score_network(
    city: City,
    routes: Network,
    limits: Limits,
    alpha: float,
    rules: RouteRules = NO_RULES,
    frequencies: Sequence[float] | None = None,
    service: ServiceConfig | None = None,
) -> dict[str, Any]:
    """Return the fields of `cost.Score` as JSON, with feasibility and, given `frequencies`, the assignment."""
    score, found_violations = evaluate(city, routes, limits, alpha, rules), violations(city, routes, limits, rules)
    result = asdict(score) | {"shares": list(score.shares), "ignored_self_demand": city.ignored_self_demand}
    if city.has_synthetic_demand:
        result["synthetic_demand"] = True
    if frequencies:
        service_metrics, service_violations = _score_service(
            city, routes, frequencies, service or ServiceConfig(), score.unserved_demand
        )
        result, found_violations = result | service_metrics, found_violations + service_violations
    return result | {"feasible": not found_violations, "violations": [item._asdict() for item in found_violations]}


def _score_service(
    city: City, routes: Network, frequencies: Sequence[float], service: ServiceConfig, unserved_demand: float
) -> tuple[dict[str, Any], list[Violation]]:
    assignment = assign_passengers(city, routes, frequencies, service)
    cycle_minutes, found_violations = compute_cycle_minutes(city, routes, service), []
    vehicles, peak_loads = count_vehicles(frequencies, cycle_minutes), assignment.peak_loads.tolist()
    if assignment.unserved_demand > unserved_demand * _ROUNDING_FACTOR:
        message = f"{assignment.unserved_demand - unserved_demand:,.6g} trips depend on routes whose frequency is 0"
        found_violations.append(Violation("disconnected", message))
    for number, (frequency, load) in enumerate(zip(frequencies, peak_loads, strict=True), 1):
        if service.vehicle_capacity and load > (capacity := frequency * service.vehicle_capacity) * _ROUNDING_FACTOR:
            message = f"route {number} has a peak load of {load:,.1f} passengers an hour, and room for {capacity:,.1f}"
            found_violations.append(Violation("overloaded", message))
    names = ("generalized_minutes", "waiting_minutes", "riding_minutes", "transfers_per_trip")
    metrics = {name: getattr(assignment, name) for name in names} | {
        "fleet": sum(vehicles),
        "vehicle_hours_per_hour": float(cycle_minutes @ frequencies / 60),
        "frequencies_per_hour": list(frequencies),
        "vehicles": vehicles,
        "peak_loads_per_hour": peak_loads,
    }
    return metrics, found_violations


def describe_routes(city: City, network: RouteSet, score: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return a record for each route, with the user's stop ids and its entries in the result of `score_network`."""
    columns = {
        "trips_per_hour": "frequencies_per_hour",
        "vehicles": "vehicles",
        "peak_load_per_hour": "peak_loads_per_hour",
    }
    records = []
    for index, route in enumerate(network.routes):
        stops, *return_stops = ([city.stop_ids[stop] for stop in pattern] for pattern in get_patterns(route))
        records.append(
            {"route": index + 1}
            | ({"name": network.names[index]} if network.names else {})
            | {"stops": stops}
            | ({"return_stops": (return_stops or [[]])[0]} if isinstance(route, DirectedRoute) else {})
            | {"minutes": compute_round_trip_minutes(city, route) / 2}
            | {name: score[key][index] for name, key in columns.items() if key in score}
        )
    return records


def list_route_stops(city: City, routes: Network) -> list[list[int]] | list[list[str]]:
    """Return the first direction of each route: 0-based if the city's ids are the numbers from 1, else as its ids."""
    stops = [list(get_patterns(route)[0]) for route in routes]
    return (
        stops if city.stop_ids == number_stops(len(city)) else [[city.stop_ids[stop] for stop in row] for row in stops]
    )


def mark_pareto_optimal(points: list[tuple[float, float]]) -> list[bool]:
    """Return, for each pair of passenger time and operator cost, whether no other pair dominates it."""
    points = [(round(trip, 9), round(route, 7)) for trip, route in points]  # Ignore summation-order error.
    return [not any(x <= a and y <= b and (x, y) != (a, b) for x, y in points) for a, b in points]
