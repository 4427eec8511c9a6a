"""The two kinds of driver. A call advances running states in place, and returns the ego's state before each step."""

from collections.abc import Callable
from dataclasses import dataclass

from simyard.driving.definitions import Array
from simyard.driving.simulator import Simulator
from simyard.driving.states import copy_ego_states


@dataclass(frozen=True)
class StepDriver:
    """Applies `compute_accelerations(simulator, states)` [m/s²] at every step."""

    compute_accelerations: Callable[[Simulator, Array], Array]

    def __call__(self, simulator: Simulator, states: Array) -> Array:
        previous_states = copy_ego_states(states)
        simulator.step(states, self.compute_accelerations(simulator, states))
        return previous_states


@dataclass(frozen=True)
class OptionDriver:
    """Runs the option indices from `select_options(simulator, states)`."""

    select_options: Callable[[Simulator, Array], Array]

    def __call__(self, simulator: Simulator, states: Array) -> Array:
        return simulator.run_options(states, self.select_options(simulator, states), keep_traffic=False).states


Driver = StepDriver | OptionDriver
