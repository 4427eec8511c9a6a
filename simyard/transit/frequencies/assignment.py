"""Assign passengers to routes with frequencies, and count the vehicles that those need."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from simyard.errors import InputError
from simyard.transit.city import City
from simyard.transit.config import ServiceConfig
from simyard.transit.definitions import Array
from simyard.transit.frequencies.strategies import Lines, Strategies, assign_lines
from simyard.transit.kernels.simd import VECTOR_BYTES, allocate_aligned
from simyard.transit.routes import Network, check_stop_indices, compute_round_trip_minutes, get_patterns

MIN_CYCLE_MINUTES = 1.0
"""A floor on a vehicle's cycle, so that a route of links without travel time has a finite frequency."""

_LANE_COUNT = VECTOR_BYTES // 8
_EXACT_TOLERANCE = 1e-14
_VEHICLE_TOLERANCE = 0.01  # A frequency rounded to three digits does not need another vehicle.


@dataclass(frozen=True)
class Assignment:
    """The result of an assignment. Times are means over the trips that have a path [min]."""

    generalized_minutes: float
    """Waiting, riding and the transfer penalties."""
    waiting_minutes: float
    riding_minutes: float
    transfers_per_trip: float
    unserved_demand: float
    trip_minutes: Array
    """The generalized time of each pair, infinite without a path. Columns without demand are NaN."""
    leg_loads: Array
    """Passengers an hour by route, direction and leg. Shape (route_count, 2, longest pattern)."""

    @property
    def peak_loads(self) -> Array:
        """The passengers an hour on each route's busiest leg."""
        peak_loads: Array = self.leg_loads.max(axis=(1, 2))
        return peak_loads


def assign_passengers(
    city: City, routes: Network, frequencies: Sequence[float] | Array, service: ServiceConfig | None = None
) -> Assignment:
    """Assign the demand by optimal strategies over common lines (Spiess and Florian), without crowding.

    Args:
        frequencies: The trips an hour of each route, in each direction.
        service: Its `wait_factor` is used. Default: 1.

    Raises:
        InputError: If a frequency is missing, negative or not finite, or a stop is not in the city.
    """
    frequencies = np.asarray(frequencies, float)
    if frequencies.shape != (len(routes),) or not (np.isfinite(frequencies) & (frequencies >= 0)).all():
        raise InputError(f"frequencies must be {len(routes)} finite numbers, 0 or more, not {frequencies.tolist()}")
    lines = build_lines(city, routes)
    set_frequencies(lines, frequencies, service or ServiceConfig())
    strategies = allocate_strategies(city, lines)
    assign_lines(lines, strategies, np.empty(0))

    is_waiting = strategies.rates > 0
    served_demand, volumes = float(strategies.demand[is_waiting].sum()), strategies.volumes[is_waiting]
    waiting, riding, transfers = (
        float(total) / served_demand if served_demand else 0.0
        for total in (
            (volumes / strategies.rates[is_waiting]).sum(),
            (strategies.loads * lines.leg_minutes).sum(),
            max(volumes.sum() - served_demand, 0),
        )
    )
    destinations, trip_minutes = _find_destinations(city), np.full(city.demand.shape, np.nan)
    columns = strategies.times.transpose(1, 0, 2).reshape(len(city), -1)[:, : len(destinations)]
    trip_minutes[:, destinations] = np.maximum(columns - city.transfer_minutes, 0)
    return Assignment(
        generalized_minutes=waiting + riding + city.transfer_minutes * transfers,
        waiting_minutes=waiting,
        riding_minutes=riding,
        transfers_per_trip=transfers,
        unserved_demand=float(strategies.demand[~is_waiting].sum()),
        trip_minutes=trip_minutes,
        leg_loads=strategies.loads.reshape(len(routes), 2, -1),
    )


def compute_cycle_minutes(city: City, routes: Network, service: ServiceConfig) -> Array:
    """Return the time after which a vehicle of each route can start its next trip, with a layover at each end [min]."""
    layovers = service.layover_minutes * np.array([len(get_patterns(route)) for route in routes])
    cycle_minutes: Array = np.array([compute_round_trip_minutes(city, route) for route in routes]) + layovers
    return cycle_minutes.clip(min=MIN_CYCLE_MINUTES)


def count_vehicles(frequencies: Sequence[float] | Array, cycle_minutes: Array) -> list[int]:
    """Return the whole vehicles that each route needs. Routes do not share vehicles."""
    needs = np.asarray(frequencies) * cycle_minutes / 60
    return [max(math.ceil(need - _VEHICLE_TOLERANCE), int(need > 0)) for need in needs.tolist()]


def build_lines(city: City, routes: Network, min_width: int = 1) -> Lines:
    """Return the directions of `routes`, with rates of 0 and room for at least `min_width` stops each."""
    patterns = [pattern for route in routes for pattern in (*get_patterns(route), ())[:2]]
    lengths = np.array(list(map(len, patterns)), np.intp)
    has_stop = np.arange(lengths.max(initial=min_width)) < lengths[:, None]
    stops = np.zeros(has_stop.shape, np.intp)
    stops[has_stop] = flat_stops = [stop for pattern in patterns for stop in pattern]
    check_stop_indices(flat_stops, len(city))
    leg_minutes = np.zeros(stops.shape)
    leg_minutes[:, :-1] = city.leg_minutes[stops[:, :-1], stops[:, 1:]] * has_stop[:, 1:]
    return Lines(stops.astype(np.uint16), leg_minutes, lengths, np.zeros(len(patterns)))


def set_frequencies(lines: Lines, frequencies: Array, service: ServiceConfig) -> None:
    """Set the rates of `lines` from each route's trips an hour."""
    lines.rates[:] = frequencies.repeat(2) / (60 * service.wait_factor)


def allocate_strategies(city: City, lines: Lines, tolerance: float = _EXACT_TOLERANCE) -> Strategies:
    """Allocate the memory to assign a city's demand to lines of the shape of `lines`."""
    destinations = _find_destinations(city)
    blocks, lanes = np.divmod(np.arange(len(destinations)), _LANE_COUNT)
    shape = (blocks[-1] + 1, len(city), _LANE_COUNT)
    demand, initial_times, times, rates, volumes = allocate_aligned((5, *shape), np.float64)
    demand[blocks, :, lanes] = city.demand[:, destinations].T
    initial_times[:] = np.inf
    initial_times[blocks, destinations, lanes] = 0
    return Strategies(
        demand,
        initial_times,
        times,
        rates,
        volumes,
        loads=np.zeros(lines.stops.shape),
        stop_scratch=allocate_aligned((2, len(city), _LANE_COUNT), np.float64),
        leg_scratch=allocate_aligned((2, lines.stops.size, _LANE_COUNT), np.float64),
        transfer_minutes=city.transfer_minutes,
        tolerance=tolerance,
    )


def _find_destinations(city: City) -> Array:
    return np.flatnonzero(city.demand.any(axis=0))
