"""Any registered Gymnasium environment, vectorised."""

from collections.abc import Iterable, Iterator, Mapping
from importlib import import_module
from itertools import cycle
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector.utils import create_empty_array

from simyard.errors import InputError
from simyard.throughput.workloads import Setup, Workload
from simyard.throughput.workloads.actions import MAX_ACTION_COUNT


class GymVectorWorkload(Workload):
    """A vector environment, which uses the native vector implementation if there is one."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.env = gymnasium.make_vec(setup.task, num_envs=setup.num_envs)
        base_env = getattr(self.env.unwrapped, "envs", [self.env])[0].unwrapped
        self.measured_code = import_module(type(base_env).__module__)
        self.env.action_space.seed(setup.seed)
        if setup.actions == "zero":
            self._action_sequence = [create_empty_array(self.env.single_action_space, setup.num_envs)]
        else:
            self._action_sequence = [
                self.env.action_space.sample() for _ in range(min(setup.num_steps, MAX_ACTION_COUNT))
            ]

    @classmethod
    def validate_task(cls, task: str) -> None:
        try:
            gymnasium.make_vec(task, num_envs=1).close()
        except (gymnasium.error.UnregisteredEnv, gymnasium.error.DeprecatedEnv) as error:
            raise InputError(f"gym/{task}: {error}") from None

    def reset(self) -> None:
        self._observations = self.env.reset(seed=self.setup.seed)[0]
        self._actions = cycle(self._action_sequence)

    def step(self) -> int:
        self._observations = self.env.step(next(self._actions))[0]
        return self.setup.num_envs

    def states(self) -> Iterable[Any]:
        return _flatten_observation(self._observations)


def _flatten_observation(observation: Any) -> Iterator[Any]:
    if isinstance(observation, Mapping | tuple):
        for part in observation.values() if isinstance(observation, Mapping) else observation:
            yield from _flatten_observation(part)
    else:
        yield observation if hasattr(observation, "any") else np.asarray(observation)
