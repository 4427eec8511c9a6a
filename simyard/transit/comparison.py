"""Compare a designed network with the initial one: which trips gain, which lose, and where they start."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from simyard.transit.city import City
from simyard.transit.config import ServiceConfig
from simyard.transit.cost import compute_trip_minutes
from simyard.transit.definitions import Array
from simyard.transit.frequencies.assignment import assign_passengers
from simyard.transit.routefiles import RouteSet
from simyard.transit.routes import RouteRules

MIN_CHANGE_MINUTES = 0.5
"""A trip whose time changes by less neither gains nor loses."""


@dataclass(frozen=True)
class Comparison:
    """The changes from an initial network to a new one. Negative changes are gains."""

    initial: RouteSet
    change_minutes: Array
    """The change for each pair with demand that the initial network serves, and NaN for the others."""
    stop_change_minutes: Array
    """The mean change of the trips that start at each stop, or NaN."""
    summary: dict[str, Any]


def compare_networks(city: City, initial: RouteSet, new: RouteSet, service: ServiceConfig) -> Comparison:
    """Compare generalized times if both networks have frequencies, and otherwise times without waiting."""
    before, after = (
        assign_passengers(city, network.routes, network.frequencies or (), service).trip_minutes
        if initial.frequencies and new.frequencies
        else compute_trip_minutes(city, network.routes)
        for network in (initial, new)
    )
    is_compared = (city.demand > 0) & np.isfinite(before + after)
    change_minutes = np.subtract(after, before, out=np.full(before.shape, np.nan), where=is_compared)
    demand = city.demand * is_compared
    stop_totals = np.nansum(change_minutes * demand, axis=1)
    with np.errstate(invalid="ignore"):
        stop_change_minutes = stop_totals / demand.sum(axis=1)
    trips = {
        "gaining_trips_pct": demand[change_minutes <= -MIN_CHANGE_MINUTES],
        "losing_trips_pct": demand[change_minutes >= MIN_CHANGE_MINUTES],
        "newly_served_trips_pct": city.demand[np.isinf(before) & np.isfinite(after)],
    }
    summary = {
        "mean_change_minutes": float(stop_totals.sum() / (demand.sum() or 1)),
        **{name: float(100 * values.sum() / city.total_demand) for name, values in trips.items()},
        "kept_route_count": sum(RouteRules(initial.routes).mark_fixed(new.routes)),
    }
    return Comparison(initial, change_minutes, stop_change_minutes, summary)
