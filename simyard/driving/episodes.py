"""Complete episodes under a driver."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from simyard.driving.definitions import DT_S, Array, Ending
from simyard.driving.drivers import Driver
from simyard.driving.faults import assign_faults
from simyard.driving.simulator import Simulator
from simyard.driving.states import concatenate_states, copy_ego_states, view_records
from simyard.runtime.progress import raise_if_cancelled


@dataclass(frozen=True, eq=False)
class Episodes:
    """One episode for each vehicle of a set. The states are the egos' alone."""

    steps: Array
    """The state before each step, sorted by vehicle and then by time."""
    final_states: Array
    """The last state of each episode, by vehicle."""
    is_at_fault: Array
    """Whether each episode ends in a collision that is the ego's fault."""
    entry_delays: Array | None = None
    """In closed loop, the steps by which each vehicle entered late."""

    @classmethod
    def from_batches(
        cls, batches: Sequence[Array], final_states: Array, is_at_fault: Array, entry_delays: Array | None = None
    ) -> Self:
        """Sort `batches`, the states before steps in time order, by vehicle."""
        steps = concatenate_states(batches)
        return cls(steps[np.argsort(steps["vehicle"], kind="stable")], final_states, is_at_fault, entry_delays)

    @cached_property
    def start_indices(self) -> Array:
        """The index in `steps` of each episode's first state."""
        return np.asarray(self.final_states["steps"].cumsum() - self.final_states["steps"])

    def get_states(self, vehicle: int) -> Array:
        """Return one vehicle's states, including the final one."""
        return np.concatenate([part[part["vehicle"] == vehicle] for part in (self.steps, self.final_states)])

    def select(self, is_selected: Array) -> "Episodes":
        """Return the episodes for which the boolean array `is_selected` is true."""
        return Episodes(
            self.steps[np.repeat(is_selected, self.final_states["steps"])],
            self.final_states[is_selected],
            self.is_at_fault[is_selected],
            None if self.entry_delays is None else self.entry_delays[is_selected],
        )

    def save(self, path: Path) -> None:
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        np.savez_compressed(path, **{name: array for name, array in arrays.items() if array is not None})


def drive(simulator: Simulator, driver: Driver, vehicles: Array) -> Episodes:
    """Run an episode for each vehicle index until it arrives, collides or times out."""
    states, visited = simulator.create_states(np.unique(vehicles)), []
    while (running := states["ending"] == Ending.RUNNING).any():
        raise_if_cancelled()
        batch = states[running]
        visited.append(driver(simulator, batch))
        states[running] = batch
    return Episodes.from_batches(visited, copy_ego_states(states), assign_faults(simulator, states))


def restore_traffic(simulator: Simulator, ego_states: Array) -> Array:
    """Return the whole states of one episode, by simulating its traffic again around the ego's `ego_states`."""
    states = [simulator.create_states(ego_states["vehicle"][0])]
    for ego_state, acceleration in zip(ego_states[1:], np.diff(ego_states["v"]) / DT_S, strict=True):
        states.append(states[-1].copy())
        simulator.step(states[-1], acceleration)
        view_records(states[-1])[0, 0] = ego_state  # Discards rounding errors.
    return concatenate_states(states)


def compute_step_changes(values: Array, final_values: Array, step_counts: Array) -> Array:
    """Return how much each step changes a quantity.

    `values` holds consecutive segments of `step_counts` values, each of which leads to one of `final_values`.
    """
    next_values = np.roll(values, -1)
    next_values[step_counts.cumsum() - 1] = final_values
    return np.asarray(next_values - values)
