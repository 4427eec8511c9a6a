"""simyard's driving simulator."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from simyard.driving.environments import OptionVectorEnv
from simyard.driving.scenes import Scene, load_scene
from simyard.driving.scenes.synthetic import write_roundabout
from simyard.throughput.workloads import Setup, Workload

_RECORDING_S = 60


class DrivingWorkload(Workload):
    """Random allowed options, each with its raster and mask. The default scene is the synthetic roundabout."""

    unit = "decisions"

    def __init__(self, setup: Setup, scene: Scene | None = None) -> None:
        super().__init__(setup)
        if scene is None:
            with TemporaryDirectory() as directory:
                write_roundabout(Path(directory), [0], _RECORDING_S)
                scene = load_scene(directory)
        self.env = OptionVectorEnv(setup.num_envs, scene)

    def reset(self) -> None:
        self.env.reset(seed=self.setup.seed)
        self._generator = np.random.default_rng(self.setup.seed)

    def step(self) -> int:
        masks = self.env.action_masks()
        options = (masks * (1 + self._generator.random(masks.shape))).argmax(axis=-1)
        return int(np.count_nonzero(self.env.step(options)[4]["steps"]))  # A reset is not a decision.

    def states(self) -> Iterable[Any]:
        return [self.env.states[name] for name in self.env.states.dtype.names or ()]
