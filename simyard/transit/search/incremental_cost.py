"""Incremental passenger time for a network in which one route changes."""

from typing import NamedTuple

import numpy as np

from simyard.transit.city import City, LegTimes
from simyard.transit.definitions import Array
from simyard.transit.kernels.decorators import unmanaged_helper
from simyard.transit.kernels.simd import (
    VECTOR_BYTES,
    accumulate_savings,
    accumulate_times,
    add_delay,
    allocate_aligned,
    create_accumulator,
    get_lane_count,
    load_vector,
    relax_vector,
    store_vector,
    sum_lanes,
)
from simyard.transit.trips import add_direct_rides, compute_times_via, relax_pivot_rows

_WIDE_ROW_VECTORS = 4


class TravelData(NamedTuple):
    """A city's times [ticks] and demand, padded for SIMD access."""

    leg_times: Array
    transfer_time: float
    unreachable_time: float
    """The time that estimates charge for a trip without a path."""
    demand: Array
    """If `is_symmetric`, the demand of both directions is stored below the diagonal, which halves the work."""
    two_way_demand: Array
    is_symmetric: bool
    fixed_components: Array
    """For each stop, the lowest stop that the fixed routes join to it in both directions."""


def allocate_padded(shape: tuple[int, ...], leg_times: Array, dtype: type | np.dtype) -> Array:
    """Allocate cache-aligned zeros of shape (*shape, width), where width is that of a padded trip-time row."""
    lanes = VECTOR_BYTES // leg_times.itemsize
    return allocate_aligned((*shape, -(-len(leg_times) // lanes) * lanes), dtype)


def build_travel_data(city: City, ticks: LegTimes, fixed_minutes: Array) -> tuple[TravelData, float]:
    """Return a city's `TravelData`, and the fraction of total demand that one unit of its demand represents.

    Args:
        fixed_minutes: The trip times over the fixed routes alone, infinite where there is no path.
    """
    stop_count, leg_times = len(city), ticks.leg_times
    demand_unit = 2.0 ** np.round(np.log2(city.demand.max()))  # Fits float32, and keeps integers exact.
    scaled_demand = city.demand / demand_unit * ~np.eye(stop_count, dtype=bool)
    is_symmetric = (
        np.allclose(leg_times, leg_times.T, rtol=1e-7, atol=0)
        if leg_times.dtype.kind == "f"
        else (leg_times == leg_times.T).all()
    ) and np.allclose(fixed_minutes, fixed_minutes.T, rtol=1e-7, atol=0)
    fixed_components = np.isfinite(fixed_minutes + fixed_minutes.T).argmax(axis=1)
    demand = allocate_padded((stop_count,), leg_times, np.float32)
    two_way_demand = allocate_padded((stop_count,), leg_times, np.float32)
    two_way_demand[:, :stop_count] = scaled_demand + scaled_demand.T
    demand[:, :stop_count] = np.tril(scaled_demand + scaled_demand.T) if is_symmetric else scaled_demand
    unreachable_time = 3 * (leg_times.max().item() + ticks.transfer_time)
    return TravelData(
        leg_times, ticks.transfer_time, unreachable_time, demand, two_way_demand, bool(is_symmetric), fixed_components
    ), demand_unit / city.total_demand


@unmanaged_helper
def compute_passenger_time(
    travel: TravelData, base_times: Array, route: Array, scratch: Array, improved_stops: Array, unreachable_time: float
) -> float:
    """Return the demand-weighted trip time once `route` is added to the network with times `base_times`.

    Args:
        scratch: Working memory of the shape of `base_times`.
        improved_stops: Working memory, shape (stop_count,).
        unreachable_time: The time charged for a trip without a path.
    """
    lanes, width = get_lane_count(base_times), base_times.shape[1]
    for stop in route:
        for column in range(0, width, lanes):
            store_vector(scratch, stop, column, load_vector(base_times, stop, column))
    add_direct_rides(scratch, travel.leg_times, route, travel.transfer_time)
    relax_pivot_rows(scratch, route)
    total = 0.0
    if travel.is_symmetric and width > _WIDE_ROW_VECTORS * lanes:
        # A trip improves only through a stop that the route brings closer. On wide rows, filtering those pays off.
        for origin in range(len(base_times)):
            improved_count = 0
            for stop in route:
                improved_stops[improved_count] = stop
                improved_count += scratch[stop, origin] < base_times[stop, origin]
            sums = create_accumulator(base_times)
            for column in range(0, origin, lanes):
                times = load_vector(base_times, origin, column)
                for stop in improved_stops[:improved_count]:
                    times = relax_vector(times, scratch[stop, origin], load_vector(base_times, stop, column))
                sums = accumulate_times(sums, travel.demand, origin, column, times, unreachable_time)
            total += sum_lanes(sums)
        return total
    for column in range(0, width, lanes):
        sums = create_accumulator(base_times)
        for origin in range(column if travel.is_symmetric else 0, len(base_times)):
            sums = accumulate_times(
                sums,
                travel.demand,
                origin,
                column,
                compute_times_via(base_times, scratch, route, origin, column),
                unreachable_time,
            )
        total += sum_lanes(sums)
    return total


@unmanaged_helper
def estimate_saving(travel: TravelData, base_times: Array, route: Array, scratch: Array, stop_savings: Array) -> float:
    """Estimate the time that `route` saves on trips that start or end on it, at a tenth of the exact cost's work.

    Two sweeps along the route give the fastest time from each of its stops to every stop, with one ride on the
    route.
    """
    leg_times, total = travel.leg_times, 0.0
    for column in range(0, base_times.shape[1], get_lane_count(base_times)):
        previous = route[0]
        onboard_times = load_vector(base_times, previous, column)
        for index in range(len(route)):
            stop = route[index]
            onboard_times = relax_vector(
                load_vector(base_times, stop, column), leg_times[stop, previous], onboard_times
            )
            store_vector(scratch, index, 0, onboard_times)
            previous = stop
        sums = create_accumulator(base_times)
        for index in range(len(route) - 1, -1, -1):
            stop = route[np.uintp(index)]
            onboard_times = relax_vector(load_vector(scratch, index, 0), leg_times[stop, previous], onboard_times)
            before, after = load_vector(base_times, stop, column), add_delay(onboard_times, travel.transfer_time)
            sums = accumulate_savings(sums, travel.two_way_demand, stop, column, before, after, travel.unreachable_time)
            previous = stop
        store_vector(stop_savings, 0, column, sums)
        total += sum_lanes(sums)
    for stop in route:
        total -= stop_savings[0, stop] / 2  # Trips within the route were counted from both ends.
    return total
