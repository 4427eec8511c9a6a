"""Trip-time matrices, and the kernels that update them one route at a time.

`trip_times[i, j]` is the fastest trip's time with a transfer penalty for *every* ride, including the first. It is 0
on the diagonal, and `get_unreachable_time(trip_times)` without a path. Rows are padded to whole SIMD vectors; only
the first stop_count columns are meaningful. `leg_times[i, j]` is the bus time between consecutive stops, in the
same unit.
"""

from typing import Any

import numpy as np

from simyard.runtime.jit.decorators import inline_function, kernel
from simyard.transit.definitions import TRANSFER_MINUTES, Array
from simyard.transit.kernels.simd import (
    VECTOR_BYTES,
    get_lane_count,
    get_unreachable_time,
    load_vector,
    relax_vector,
    store_vector,
)

_PIVOT_BLOCK_SIZE = 8


@inline_function
def allocate_trip_times(leg_times: Array) -> Array:
    """Return the trip times of an empty network, with the dtype of `leg_times`: float32, float64, uint8 or uint16."""
    stop_count, lanes = len(leg_times), get_lane_count(leg_times)
    width = (stop_count + lanes - 1) // lanes * lanes
    buffer = np.empty(stop_count * width + lanes, leg_times.dtype)
    # Align the rows: a load across cache lines is slow.
    offset = -np.intp(buffer.ctypes.data) % VECTOR_BYTES // leg_times.itemsize
    trip_times = buffer[offset : offset + stop_count * width].reshape(stop_count, width)
    clear_trip_times(trip_times)
    return trip_times


@inline_function
def clear_trip_times(trip_times: Array) -> None:
    for i in range(len(trip_times)):
        for j in range(trip_times.shape[1]):
            trip_times[i, j] = get_unreachable_time(trip_times)
        trip_times[i, i] = 0


@inline_function
def copy_trip_times(source: Array, target: Array) -> None:
    for i in range(len(source)):
        for column in range(0, source.shape[1], get_lane_count(source)):
            store_vector(target, i, column, load_vector(source, i, column))


@inline_function
def add_direct_rides(trip_times: Array, leg_times: Array, route: Array, transfer_time: float) -> None:
    """Add the direct rides of a route in both directions, without the transfers that they enable."""
    for first in range(len(route) - 1):
        origin = previous = np.uintp(route[first])
        forward_time = backward_time = transfer_time
        for last in range(first + 1, len(route)):
            stop = np.uintp(route[np.uintp(last)])
            forward_time += leg_times[previous, stop]
            backward_time += leg_times[stop, previous]
            trip_times[origin, stop] = min(trip_times[origin, stop], forward_time)
            trip_times[stop, origin] = min(trip_times[stop, origin], backward_time)
            previous = stop


@inline_function
def relax_pivot_rows(trip_times: Array, pivots: Array) -> None:
    """Run the Floyd-Warshall steps for `pivots`, updating only the pivots' own rows."""
    for pivot in pivots:
        for origin in pivots:
            time_to_pivot = trip_times[np.uintp(origin), np.uintp(pivot)]
            for column in range(0, trip_times.shape[1], get_lane_count(trip_times)):
                onward_times = load_vector(trip_times, pivot, column)
                store_vector(
                    trip_times,
                    origin,
                    column,
                    relax_vector(load_vector(trip_times, origin, column), time_to_pivot, onward_times),
                )


@inline_function
def compute_times_via(first_times: Array, onward_times: Array, pivots: Array, origin: int, column: int) -> Any:
    """Return a vector of times from `origin`: directly, or by `first_times` to a pivot and then by `onward_times`."""
    best = load_vector(first_times, origin, column)
    for pivot in pivots:
        best = relax_vector(
            best, first_times[np.uintp(origin), np.uintp(pivot)], load_vector(onward_times, pivot, column)
        )
    return best


@inline_function
def relax_pivots(trip_times: Array, pivots: Array) -> None:
    """Allow transfers at `pivots` on every trip."""
    relax_pivot_rows(trip_times, pivots)
    for origin in range(len(trip_times)):
        for column in range(0, trip_times.shape[1], get_lane_count(trip_times)):
            store_vector(trip_times, origin, column, compute_times_via(trip_times, trip_times, pivots, origin, column))


@inline_function
def relax_all_pivots(trip_times: Array, all_stops: Array) -> None:
    """Convert direct ride times to fastest trip times. `all_stops` is 0 to stop_count - 1."""
    for first in range(0, len(all_stops), _PIVOT_BLOCK_SIZE):
        relax_pivots(trip_times, all_stops[first : first + _PIVOT_BLOCK_SIZE])


@kernel
def add_route(trip_times: Array, leg_times: Array, route: Array, transfer_time: float = TRANSFER_MINUTES) -> None:
    """Update trip times in place for one more route, in O(route length * stop_count^2).

    Args:
        trip_times: A matrix as described in this module's docstring.
        leg_times: Shape (stop_count, stop_count).
        route: The 0-based stops, as an integer array.
        transfer_time: The transfer penalty, in the unit of `leg_times`.
    """
    add_direct_rides(trip_times, leg_times, route, transfer_time)
    relax_pivots(trip_times, route)


@inline_function
def compute_route_time(leg_times: Array, route: Array) -> float:
    """Return a route's one-way time, averaged over its two directions."""
    total = 0.0
    for index in range(1, len(route)):
        origin, destination = np.uintp(route[index - 1]), np.uintp(route[index])
        total += np.float64(leg_times[origin, destination]) + leg_times[destination, origin]
    return total / 2


@kernel
def compute_shortest_times(link_times: Array) -> Array:
    """Return all-pairs shortest path times, with padded rows. `link_times` is infinite where there is no link."""
    times = allocate_trip_times(link_times)
    for i in range(len(link_times)):
        for j in range(len(link_times)):
            times[i, j] = min(times[i, j], link_times[i, j])
    relax_all_pivots(times, np.arange(len(link_times)))
    return times
