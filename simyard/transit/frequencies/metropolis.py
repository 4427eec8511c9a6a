"""The annealing kernel that changes routes while each keeps its vehicles, judged by passenger assignment."""

from typing import NamedTuple

import numpy as np

from simyard.runtime.jit.decorators import kernel
from simyard.transit.definitions import Array
from simyard.transit.frequencies.assignment import MIN_CYCLE_MINUTES
from simyard.transit.frequencies.strategies import (
    Lines,
    Strategies,
    compute_expected_times,
    estimate_route_saving,
    load_passengers,
)
from simyard.transit.kernels.decorators import unmanaged_helper
from simyard.transit.kernels.random_numbers import draw_integer, draw_uniform
from simyard.transit.search.moves import (
    RouteConstraints,
    copy_array,
    count_duplicates,
    count_route_violations,
    index_route_positions,
    is_same_route,
    propose_route,
)

TRIALS_PER_VISIT = 12
_MAX_TOURNAMENT_SIZE = 60


class FleetModel(NamedTuple):
    """The city and the service settings, as the kernel uses them."""

    leg_minutes: Array
    has_demand: Array
    total_demand: float
    max_minutes: float
    """The time that estimates charge for a trip without a path."""
    layover_minutes: float
    wait_factor: float
    vehicle_capacity: float


class FleetState(NamedTuple):
    """The free routes of a chain, and working memory. In `Lines` and per-route arrays, the fixed routes come first."""

    routes: Array
    route_lengths: Array
    vehicles: Array
    cycle_minutes: Array
    rng_state: Array
    buffer: Array
    candidate: Array
    is_visited: Array
    is_required: Array
    route_positions: Array
    tried_savings: Array
    """The estimate of each candidate in this visit. It identifies the candidate, so that none is evaluated twice."""


@kernel
def visit_routes(
    constraints: RouteConstraints,
    model: FleetModel,
    state: FleetState,
    lines: Lines,
    base: Strategies,
    trial: Strategies,
    indices: Array,
    price: float,
    temperature: float,
    max_candidate_count: int,
) -> int:
    """Run Metropolis steps on each of the free routes in `indices`, and return the number of candidates.

    `base` is solved without the route. Estimates from it select each step's candidate from a random tournament,
    and acceptance uses a full assignment in `trial`, whose `initial_times` are the times of `base`.

    Args:
        price: The energy of each vehicle that capacity requires and a route lacks [min].
    """
    candidate_count = 0
    for index in indices:
        row = len(state.vehicles) - len(state.routes) + index
        lines.rates[2 * row] = lines.rates[2 * row + 1] = 0
        compute_expected_times(lines, base)
        load_passengers(lines, base)
        required_count = _mark_required_stops(model, lines, state.is_required)
        _set_route(model, state, lines, row, state.routes[index, : state.route_lengths[index]])
        energy = _compute_energy(model, state, lines, trial, price, np.inf)
        for step in range(TRIALS_PER_VISIT):
            tournament_size = 1 + draw_integer(state.rng_state, _MAX_TOURNAMENT_SIZE)
            tournament_size = min(tournament_size, max_candidate_count - candidate_count)
            candidate_count += tournament_size
            length = _select_candidate(
                constraints, model, state, lines, base, index, step, tournament_size, required_count
            )
            if length:
                _set_route(model, state, lines, row, state.candidate[:length])
                max_energy = energy - temperature * np.log(draw_uniform(state.rng_state))
                new_energy = _compute_energy(model, state, lines, trial, price, max_energy)
                if new_energy < max_energy:
                    energy, state.route_lengths[index] = new_energy, length
                    copy_array(state.candidate[:length], state.routes[index])
        _set_route(model, state, lines, row, state.routes[index, : state.route_lengths[index]])
    return candidate_count


@unmanaged_helper
def _select_candidate(
    constraints: RouteConstraints,
    model: FleetModel,
    state: FleetState,
    lines: Lines,
    base: Strategies,
    index: int,
    step: int,
    tournament_size: int,
    required_count: int,
) -> int:
    """Write the untried valid proposal with the best estimate to `state.candidate`, and return its length or 0."""
    route, row = state.routes[index, : state.route_lengths[index]], len(state.vehicles) - len(state.routes) + index
    index_route_positions(route, state.route_positions)
    best_length, best_saving = 0, -1.0
    for _ in range(tournament_size):
        start, end = propose_route(
            constraints, route, state.route_positions, state.buffer, state.is_visited, state.rng_state
        )
        proposal, covered_count = state.buffer[start:end], 0
        for stop in proposal:
            covered_count += state.is_required[stop]
        if (
            covered_count < required_count
            or count_route_violations(constraints, proposal)
            or is_same_route(proposal, route)
        ):
            continue
        if not constraints.allow_duplicates and count_duplicates(
            constraints, proposal, state.routes, state.route_lengths, index
        ):
            continue
        _set_route(model, state, lines, row, proposal)
        saving, is_new = estimate_route_saving(lines, row, base, lines.rates[2 * row], model.max_minutes), True
        for earlier_saving in state.tried_savings[:step]:
            is_new &= abs(saving - earlier_saving) >= 1e-12 * saving
        if is_new and saving > best_saving:
            best_length, best_saving = len(proposal), saving
            copy_array(proposal, state.candidate)
    state.tried_savings[step] = best_saving
    return best_length


@unmanaged_helper
def _mark_required_stops(model: FleetModel, lines: Lines, is_required: Array) -> int:
    """Mark the stops with demand that no running line serves, and return their number."""
    copy_array(model.has_demand, is_required)
    for line in range(len(lines.stops)):
        for position in range(lines.lengths[line] if lines.rates[line] else 0):
            is_required[lines.stops[line, position]] = 0
    required_count = 0
    for flag in is_required:
        required_count += flag
    return required_count


@unmanaged_helper
def _set_route(model: FleetModel, state: FleetState, lines: Lines, row: int, route: Array) -> None:
    """Replace both lines of the route in `row`. Its frequency follows from its vehicles and its new cycle."""
    cycle_minutes, last = 2 * model.layover_minutes, len(route) - 1
    for position in range(len(route)):
        lines.stops[2 * row, position] = lines.stops[2 * row + 1, last - position] = route[position]
    for line in range(2 * row, 2 * row + 2):
        lines.lengths[line] = len(route)
        for position in range(last):
            minutes = model.leg_minutes[lines.stops[line, position], lines.stops[line, position + 1]]
            lines.leg_minutes[line, position] = minutes
            cycle_minutes += minutes
    state.cycle_minutes[row] = max(cycle_minutes, MIN_CYCLE_MINUTES)
    lines.rates[2 * row] = lines.rates[2 * row + 1] = state.vehicles[row] / (
        state.cycle_minutes[row] * model.wait_factor
    )


@unmanaged_helper
def _compute_energy(
    model: FleetModel, state: FleetState, lines: Lines, trial: Strategies, price: float, max_energy: float
) -> float:
    """Return the mean time plus the price of missing vehicles, or a lower bound on it that reaches `max_energy`."""
    energy: float = compute_expected_times(lines, trial) / model.total_demand
    if energy < max_energy and model.vehicle_capacity < np.inf:
        load_passengers(lines, trial)
        for row in range(len(state.vehicles)):
            peak_load = 0.0
            for position in range(lines.stops.shape[1]):
                peak_load = max(peak_load, trial.loads[2 * row, position], trial.loads[2 * row + 1, position])
            required_vehicles = peak_load / model.vehicle_capacity * state.cycle_minutes[row] / 60
            energy += price * max(required_vehicles - state.vehicles[row], 0.0)
    return energy
