"""Kernels for the optimal strategies of Spiess and Florian (1989), for a SIMD vector of destinations at a time.

A passenger at a stop boards the first vehicle of a set of attractive lines. With rates f and times c from boarding,
the expected time is (1 + sum of f c) / (sum of f), and a line is attractive if its c is below that.

The original algorithm sets labels from a heap, for one destination. These kernels correct labels instead: a round
sweeps each line backward for its times c, and takes one Newton step at every stop. Labels fall monotonically to the
same solution, and every destination follows the same control flow.
"""

from typing import Any, NamedTuple

import numpy as np

from simyard.runtime.jit.decorators import kernel
from simyard.transit.definitions import Array
from simyard.transit.kernels.decorators import inline_unmanaged_helper, unmanaged_helper
from simyard.transit.kernels.simd import fill_vector, load_vector, select_less, store_vector, sum_lanes

_TIE_MINUTES = 1e-9  # On a tie, passengers stay on board, and let the slower line pass.
_MIN_RATE = 1e-30


class Lines(NamedTuple):
    """The directions of all routes as padded rows. Route r has rows 2r and 2r + 1."""

    stops: Array
    leg_minutes: Array
    """The time from each position to the next."""
    lengths: Array
    rates: Array
    """The inverse of the expected wait for each line alone [1/min]. A line with 0 does not run."""


class Strategies(NamedTuple):
    """The demand, and the solution. Arrays of the first group have shape (block_count, stop_count, lane_count)."""

    demand: Array
    """Trips an hour from each stop to each destination. A lane holds one destination."""
    initial_times: Array
    """0 at the destination, and upper bounds elsewhere: infinity, or the times with fewer lines."""
    times: Array
    """The expected time to the destination [min], with a transfer penalty for every boarding, even the first."""
    rates: Array
    """The sum of the attractive lines' rates [1/min]."""
    volumes: Array
    """The passengers an hour who wait at each stop, or have arrived or are stranded there."""
    loads: Array
    """The passengers an hour on each leg. The shape of `Lines.stops`."""
    stop_scratch: Array
    """Shape (2, stop_count, lane_count)."""
    leg_scratch: Array
    """Shape (2, size of `Lines.stops`, lane_count)."""
    transfer_minutes: float
    tolerance: float
    """Iteration ends when the mean time [min], or the volumes relative to the demand, change by at most this."""


@inline_unmanaged_helper
def _ride_leg(leg_minutes: float, onboard_times: Any, alighting_times: Any) -> Any:
    """Return the times on board before a leg, given those of staying on board and of alighting after it."""
    return select_less(onboard_times, alighting_times, onboard_times, alighting_times) + leg_minutes


@inline_unmanaged_helper
def _sum_attractive_lines(lines: Lines, strategies: Strategies, block: int, should_record: bool) -> None:
    """Set `rates`, and the sums of rate times time on board in `stop_scratch[0]`, from the current times.

    With `should_record`, also store each position's time on board in `leg_scratch[0]`.
    """
    times, rates, sums = strategies.times[block], strategies.rates[block], strategies.stop_scratch[0]
    stops, leg_minutes, recorded_times = lines.stops, lines.leg_minutes, strategies.leg_scratch[0]
    boarding_margin, width = strategies.transfer_minutes + _TIE_MINUTES, stops.shape[1]
    for stop in range(len(times)):
        store_vector(rates, stop, 0, fill_vector(0))
        store_vector(sums, stop, 0, fill_vector(0))
    for line in range(len(stops)):
        rate, length = lines.rates[line], lines.lengths[line]
        if not rate or not length:
            continue
        onboard_times, stop_times = fill_vector(np.inf), load_vector(times, stops[line, length - 1], 0)
        if should_record:
            store_vector(recorded_times, line * width + length - 1, 0, onboard_times)
        for position in range(length - 2, -1, -1):
            stop = stops[line, np.uintp(position)]
            onboard_times = _ride_leg(leg_minutes[line, np.uintp(position)], onboard_times, stop_times)
            stop_times = load_vector(times, stop, 0)
            # Selecting the sums instead of their terms compiles to masked stores, which are slow with AVX2.
            limit = stop_times - boarding_margin
            rate_terms = select_less(onboard_times, limit, rate, 0.0)
            time_terms = select_less(onboard_times, limit, onboard_times * rate, 0.0)
            store_vector(rates, stop, 0, load_vector(rates, stop, 0) + rate_terms)
            store_vector(sums, stop, 0, load_vector(sums, stop, 0) + time_terms)
            if should_record:
                store_vector(recorded_times, line * width + position, 0, onboard_times)


@unmanaged_helper
def compute_expected_times(lines: Lines, strategies: Strategies) -> float:
    """Fill `times`, and return their sum over the demand, which is infinite if some trip has no path."""
    total, sums = fill_vector(0), strategies.stop_scratch[0]
    for block in range(len(strategies.times)):
        times, rates, demand = strategies.times[block], strategies.rates[block], strategies.demand[block]
        for stop in range(len(times)):
            store_vector(times, stop, 0, load_vector(strategies.initial_times[block], stop, 0))
        total_change = np.inf
        while total_change > strategies.tolerance * times.size:
            _sum_attractive_lines(lines, strategies, block, False)
            changes = fill_vector(0)
            for stop in range(len(times)):
                old = load_vector(times, stop, 0)
                new = (load_vector(sums, stop, 0) + 1.0) / load_vector(rates, stop, 0) + strategies.transfer_minutes
                changes = changes + select_less(new, old, old - new, 0.0)
                store_vector(times, stop, 0, select_less(new, old, new, old))
            total_change = sum_lanes(changes)
        for stop in range(len(times)):
            trips = load_vector(demand, stop, 0)
            total = total + select_less(0.0, trips, trips * load_vector(times, stop, 0), 0.0)
    return sum_lanes(total)  # type: ignore[no-any-return]


@unmanaged_helper
def load_passengers(lines: Lines, strategies: Strategies) -> None:
    """Fill `rates`, `volumes` and `loads` from `times`. Each round follows passengers for one more ride."""
    stops, loads, width = lines.stops, strategies.loads, lines.stops.shape[1]
    waits, arrivals = strategies.stop_scratch[0], strategies.stop_scratch[1]
    recorded_times, flows = strategies.leg_scratch[0], strategies.leg_scratch[1]
    boarding_margin = strategies.transfer_minutes + _TIE_MINUTES
    for line in range(len(stops)):
        for position in range(width):
            loads[line, position] = 0
    for block in range(len(strategies.times)):
        times, rates = strategies.times[block], strategies.rates[block]
        demand, volumes, trips = strategies.demand[block], strategies.volumes[block], fill_vector(0)
        _sum_attractive_lines(lines, strategies, block, True)
        for stop in range(len(times)):
            store_vector(volumes, stop, 0, load_vector(demand, stop, 0))
            trips = trips + load_vector(demand, stop, 0)
        total_change = np.inf
        while total_change > strategies.tolerance * sum_lanes(trips):
            for stop in range(len(times)):
                store_vector(waits, stop, 0, load_vector(volumes, stop, 0) / (load_vector(rates, stop, 0) + _MIN_RATE))
                store_vector(arrivals, stop, 0, load_vector(demand, stop, 0))
            for line in range(len(stops)):
                flow, rate = fill_vector(0), lines.rates[line]
                for position in range(lines.lengths[line] if rate else 0):
                    stop, row = stops[line, position], line * width + position
                    stop_times, onboard_times = load_vector(times, stop, 0), load_vector(recorded_times, row, 0)
                    staying = select_less(onboard_times, stop_times + _TIE_MINUTES, flow, 0.0)
                    store_vector(arrivals, stop, 0, load_vector(arrivals, stop, 0) + (flow - staying))
                    with_boarders = staying + load_vector(waits, stop, 0) * rate
                    flow = select_less(onboard_times, stop_times - boarding_margin, with_boarders, staying)
                    store_vector(flows, row, 0, flow)
            changes = fill_vector(0)
            for stop in range(len(times)):
                changes = changes + (load_vector(arrivals, stop, 0) - load_vector(volumes, stop, 0))
                store_vector(volumes, stop, 0, load_vector(arrivals, stop, 0))
            total_change = sum_lanes(changes)
        for line in range(len(stops)):
            for position in range(lines.lengths[line] if lines.rates[line] else 0):
                loads[line, position] += sum_lanes(load_vector(flows, line * width + position, 0))


@unmanaged_helper
def estimate_route_saving(
    lines: Lines, route: int, strategies: Strategies, added_rate: float, max_minutes: float
) -> float:
    """Return the time that a route saves for the passengers now at its stops [min an hour], if nobody else moves.

    Args:
        added_rate: The route's rate if `strategies` was computed without it. Otherwise 0, and the result is then the
            derivative of the total time with respect to the logarithm of the route's headway.
        max_minutes: The time that is charged for a trip without a path.
    """
    total, stops = fill_vector(0), lines.stops
    for block in range(len(strategies.times)):
        times, rates, volumes = strategies.times[block], strategies.rates[block], strategies.volumes[block]
        for line in range(2 * route, 2 * route + 2):
            onboard_times = stop_times = fill_vector(np.inf)
            for position in range(lines.lengths[line] - 1, -1, -1):
                stop = stops[line, np.uintp(position)]
                onboard_times = _ride_leg(lines.leg_minutes[line, np.uintp(position)], onboard_times, stop_times)
                stop_times = load_vector(times, stop, 0)
                stop_times = select_less(stop_times, np.inf, stop_times, max_minutes)
                savings = stop_times - strategies.transfer_minutes - onboard_times
                waits = load_vector(volumes, stop, 0) / (load_vector(rates, stop, 0) + (added_rate + _MIN_RATE))
                total = total + select_less(0.0, savings, savings * waits, 0.0)
    return lines.rates[2 * route] * sum_lanes(total)  # type: ignore[no-any-return]


@kernel
def assign_lines(lines: Lines, strategies: Strategies, route_savings: Array) -> float:
    """Fill `strategies`, and return the result of `compute_expected_times`.

    Args:
        route_savings: Output, or empty to skip it. `estimate_route_saving` for each route.
    """
    total_minutes = compute_expected_times(lines, strategies)
    load_passengers(lines, strategies)
    for route in range(len(route_savings)):
        route_savings[route] = estimate_route_saving(lines, route, strategies, 0.0, 0.0)
    return total_minutes
