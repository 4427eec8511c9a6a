"""The construction environment: a batch of networks, each taking one action per step until it has all its routes."""

from collections.abc import Sequence

import numpy as np

from simyard.runtime.jit.decorators import inline_function, kernel
from simyard.transit.cost import CostParameters, compute_network_cost, count_stops_out_of_bounds, sum_trip_times
from simyard.transit.definitions import Array, Routes
from simyard.transit.kernels.decorators import reduction_kernel
from simyard.transit.kernels.simd import VECTOR_BYTES
from simyard.transit.learning.environment.action_features import (
    ACTION_FEATURES,
    ACTION_FEATURES_DTYPE,
    MAX_DELAY,
    softsign,
)
from simyard.transit.learning.environment.actions import (
    HALT,
    MOVE_DTYPE,
    PREPEND,
    ActionSet,
    PartialNetworks,
    list_actions,
)
from simyard.transit.learning.environment.graph_features import CityBatch
from simyard.transit.trips import add_route, compute_route_time

_NETWORK_STATE_DTYPE = np.dtype(
    [(name, "i8") for name in ("city", "route_count", "component_count", "stops_out_of_bounds", "disconnected_pairs")]
    + [(name, "f8") for name in ("alpha", "route_minutes")]
)
_STOP_STATE_DTYPE = np.dtype(
    [("relative_delay", "f4"), ("component", "u2"), ("serving_route_count", "u2"), ("is_disconnected", "?")], align=True
)


class ConstructionEnv:
    """A vectorized environment that builds one network for each entry of `city_indices`.

    Args:
        city_indices: The index into `city_batch` of each network's city.
        alphas: The cost weight of each network.
        initial_routes: The routes that each network starts with. Default: none.
        force_linking: While demand is disconnected, forbid halting and actions that connect nothing new.
    """

    def __init__(
        self,
        city_batch: CityBatch,
        city_indices: Array,
        alphas: Array,
        initial_routes: Sequence[Routes] = (),
        force_linking: bool = False,
    ) -> None:
        self.city_batch, self._force_linking = city_batch, force_linking
        network_count, max_stop_count = len(city_indices), city_batch.stops.shape[1]
        n_routes = int(city_batch.cities["n_routes"].max())
        max_length = max(
            [city_batch.cities["max_stops"].max(), *(len(route) for routes in initial_routes for route in routes)]
        )
        lanes = VECTOR_BYTES // 4
        self.networks = networks = PartialNetworks(
            state=np.zeros(network_count, _NETWORK_STATE_DTYPE),
            stops=np.zeros((network_count, max_stop_count), _STOP_STATE_DTYPE),
            routes=np.zeros((network_count, n_routes, max_length), np.uint16),
            route_lengths=np.zeros((network_count, n_routes), np.int64),
            trip_times=np.full(
                (network_count, max_stop_count, -(-max_stop_count // lanes) * lanes), np.inf, np.float32
            ),
            costs=np.zeros((network_count, n_routes + 1)),
        )
        networks.state["city"] = city_indices
        networks.state["alpha"] = alphas
        networks.stops["component"] = np.arange(max_stop_count)
        networks.trip_times[:, np.arange(max_stop_count), np.arange(max_stop_count)] = 0
        for index, routes in enumerate(initial_routes):
            for route_index, route in enumerate(routes):
                networks.routes[index, route_index, : len(route)] = route
                networks.route_lengths[index, route_index] = len(route)
        _initialize_networks(
            city_batch, networks, np.array([len(routes) for routes in initial_routes] or [0] * network_count)
        )
        max_row_count = 2 * int(city_batch.cities["stop_count"][city_indices].sum())
        self._features = np.empty((max_row_count, len(ACTION_FEATURES)), np.float32)
        self.actions = ActionSet(
            self._features.view(ACTION_FEATURES_DTYPE)[:, 0],
            np.empty(max_row_count, MOVE_DTYPE),
            np.empty(network_count + 1, np.int64),
        )

    def list_actions(self) -> tuple[Array, Array]:
        """Return the features and the target graph node of every legal action. Both are empty when all are finished."""
        row_count = list_actions(self.city_batch, self.networks, self.actions, self._force_linking)
        return self._features[:row_count], self.actions.moves["node"][:row_count].copy()

    def apply_actions(self, rows: Array) -> None:
        """Apply the action in one row for each network. A negative row means no action."""
        _apply_actions(self.city_batch, self.networks, self.actions.moves, rows)

    @property
    def costs(self) -> Array:
        """The cost of each network's finished routes, in single precision."""
        costs: Array = self.networks.costs[np.arange(len(self.networks.state)), self.networks.state["route_count"]]
        return costs

    def get_routes(self, index: int) -> list[list[int]]:
        """Return the finished routes of one network."""
        route_lengths = self.networks.route_lengths[index, : self.networks.state["route_count"][index]].tolist()
        return [
            route[:length] for route, length in zip(self.networks.routes[index].tolist(), route_lengths, strict=False)
        ]


@kernel
def _initialize_networks(city_batch: CityBatch, networks: PartialNetworks, route_counts: Array) -> None:
    for index in range(len(route_counts)):
        for _ in range(route_counts[index]):
            _finish_route(city_batch, networks, index)
        _update_network_state(city_batch, networks, index)


@kernel
def _apply_actions(city_batch: CityBatch, networks: PartialNetworks, moves: Array, rows: Array) -> None:
    for index in range(len(rows)):
        if rows[index] < 0:
            continue
        move, network = moves[rows[index]], networks.state[index]
        if move.kind == HALT:
            _finish_route(city_batch, networks, index)
            _update_network_state(city_batch, networks, index)
            continue
        route, length = networks.routes[index, network.route_count], networks.route_lengths[index, network.route_count]
        if length:
            if move.kind == PREPEND:
                for position in range(length // 2):
                    route[position], route[length - 1 - position] = route[length - 1 - position], route[position]
            length += _append_path(route, length, city_batch.trees[network.city, route[length - 1]], move.stop)
        else:
            route[0], length = move.stop, 1
        networks.route_lengths[index, network.route_count] = length


@inline_function
def _append_path(route: Array, length: int, tree: Array, stop: int) -> int:
    """Append the tree's path to `stop` to a route, and return the number of stops added."""
    rank = 0
    while tree[rank].stop != stop:
        rank += 1
    added_count: int = tree[rank].hops
    for ancestor_rank in range(rank, 0, -1):
        if tree[ancestor_rank].stop == stop:
            route[length - 1 + tree[ancestor_rank].hops], stop = stop, tree[ancestor_rank].parent
    return added_count


@inline_function
def _get_cost_parameters(city_batch: CityBatch, index: int) -> CostParameters:
    city = city_batch.cities[index]
    limits = (city.n_routes, city.min_stops, city.max_stops)
    return CostParameters(city.total_demand, city.demand_pair_count, city.diameter_minutes, *limits)


@kernel
def _finish_route(city_batch: CityBatch, networks: PartialNetworks, index: int) -> None:
    network = networks.state[index]
    stop_count, leg_times = city_batch.cities[network.city].stop_count, city_batch.leg_times[network.city]
    route = networks.routes[index, network.route_count, : networks.route_lengths[index, network.route_count]]
    stops = networks.stops[index, :stop_count]
    add_route(
        networks.trip_times[index, :stop_count], leg_times, route, city_batch.cities[network.city].transfer_minutes
    )
    network.route_minutes += compute_route_time(leg_times, route)
    network.stops_out_of_bounds += count_stops_out_of_bounds(_get_cost_parameters(city_batch, network.city), len(route))
    network.route_count += 1
    for stop in route:
        stops[stop].serving_route_count += 1
        merged_component, component = stops[stop].component, stops[route[0]].component
        if merged_component != component:
            for other in stops:
                if other.component == merged_component:
                    other.component = component


@kernel
def _update_network_state(city_batch: CityBatch, networks: PartialNetworks, index: int) -> None:
    """Update the cost of the finished routes, and each stop's connectivity and delay."""
    network, trip_times = networks.state[index], networks.trip_times[index]
    stop_count, static_stops = city_batch.cities[network.city].stop_count, city_batch.stops[network.city]
    transfer_minutes = city_batch.cities[network.city].transfer_minutes
    totals = sum_trip_times(trip_times, city_batch.demand[network.city, :stop_count], transfer_minutes)
    networks.costs[index, network.route_count] = compute_network_cost(
        _get_cost_parameters(city_batch, network.city),
        network.alpha,
        totals,
        network.route_minutes,
        network.route_count,
        network.stops_out_of_bounds,
    )
    stops, is_counted = networks.stops[index, :stop_count], np.zeros(stop_count, np.bool_)
    network.disconnected_pairs, network.component_count = totals[2], 0
    for stop in range(stop_count):
        if network.disconnected_pairs and static_stops[stop].has_demand and not is_counted[stops[stop].component]:
            is_counted[stops[stop].component] = True
            network.component_count += 1
    delays = _compute_delays(
        trip_times,
        city_batch.shortest_times[network.city],
        city_batch.relative_demand[network.city, :stop_count],
        np.float32(transfer_minutes),
    )
    mean_delay = delays.mean() + 1e-3
    for stop in range(stop_count):
        stops[stop].is_disconnected = is_counted[stops[stop].component]
        stops[stop].relative_delay = softsign(delays[stop] / mean_delay)


@reduction_kernel
def _compute_delays(
    trip_times: Array, shortest_times: Array, relative_demand: Array, transfer_time: np.float32
) -> Array:
    """Return each stop's demand-weighted delay relative to the shortest street paths [min]."""
    delays = np.empty(len(relative_demand), np.float32)
    for stop in range(len(relative_demand)):
        total = np.float32(0)
        for other in range(len(relative_demand)):
            delay = trip_times[stop, other] - transfer_time - shortest_times[stop, other]
            total += relative_demand[stop, other] * (delay if delay < MAX_DELAY else MAX_DELAY)
        delays[stop] = total if total > 0 else 0
    return delays
