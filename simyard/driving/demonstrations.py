"""Expert demonstrations, stored as simulator states from which observations are computed on demand."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from simyard.driving.baselines import compute_expert_accelerations
from simyard.driving.config import Rules
from simyard.driving.definitions import Array
from simyard.driving.drivers import StepDriver
from simyard.driving.episodes import drive
from simyard.driving.scenes import Scene
from simyard.driving.simulator import Simulator


@dataclass(frozen=True, eq=False)
class Demonstrations:
    """The expert's state before each step, and its acceleration in that step."""

    states: Array
    accelerations_mps2: Array

    @property
    def egos(self) -> Array:
        """The indices of the demonstrated vehicles."""
        return np.unique(self.states["vehicle"])

    def save(self, path: Path) -> None:
        np.savez(path, states=self.states, accelerations_mps2=self.accelerations_mps2)


def demonstrate(scene: Scene, egos: Array, max_steps: int | None = None) -> Demonstrations:
    """Record the expert, who tracks the recording, for each vehicle index in `egos`."""
    simulator = Simulator(scene, Rules(max_steps=max_steps))
    states = drive(simulator, StepDriver(compute_expert_accelerations), egos).steps
    vehicles = scene.vehicles[states["vehicle"]]
    # Steps after the end of a recording would demonstrate waiting on an empty road.
    states = states[vehicles["first_row"] + states["steps"] <= vehicles["last_row"]]
    return Demonstrations(states, compute_expert_accelerations(simulator, states))
