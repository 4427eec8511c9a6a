"""The dm_control suite as a workload."""

from collections.abc import Iterable
from difflib import get_close_matches
from itertools import cycle, islice
from time import perf_counter
from typing import Any

import dm_control
import mujoco
from dm_control import suite
from dm_control.rl.control import dm_env

from simyard.errors import InputError
from simyard.throughput.workloads import Setup, Workload
from simyard.throughput.workloads.actions import generate_actions

_LAST = dm_env.StepType.LAST


def load_task(setup: Setup) -> Any:
    ControlSuiteWorkload.validate_task(setup.task)
    domain, _, task = setup.task.partition("-")
    return suite.load(domain, task, task_kwargs={"random": setup.seed % 2**32})


def get_decimation(env: Any) -> int:
    return round(float(env.control_timestep() / env.physics.timestep()))


class ControlSuiteWorkload(Workload):
    """One environment. The physics loop replays its episodes with the same initial states and actions."""

    measured_code = dm_control

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.env = load_task(setup)
        self.decimation = get_decimation(self.env)
        limits = self.env.action_spec()
        self._action_sequence = list(generate_actions(setup, *limits.shape).clip(limits.minimum, limits.maximum))
        self._episode_steps = self._find_episode_lengths()

    @classmethod
    def validate_task(cls, task: str) -> None:
        if task not in (known_tasks := list(map("-".join, suite.ALL_TASKS))):
            nearest = get_close_matches(task, known_tasks, cutoff=0)
            raise InputError(f"dm_control has no DOMAIN-TASK {task}; the nearest are {', '.join(nearest)}")

    def reset(self) -> None:
        self.env.task.random.seed(self.setup.seed % 2**32)
        self.env.reset()
        self._actions = cycle(self._action_sequence)

    def step(self) -> int:
        if self.env.step(next(self._actions))[0] is _LAST:  # `.last()` would add 1% to the quickest tasks.
            self.env.reset()
        return 1

    def states(self) -> Iterable[Any]:
        return self.env.physics.data.qpos, self.env.physics.data.qvel

    def physics_s(self) -> float:
        model, data, seconds = self.env.physics.model.ptr, self.env.physics.data.ptr, 0.0
        controls, step, decimation = data.ctrl, mujoco.mj_step, self.decimation
        for episode, steps in enumerate(self._episode_steps):
            if episode:
                self.env.reset()
            started_s = perf_counter()
            for action in islice(self._actions, steps):
                controls[:] = action
                step(model, data, decimation)
            seconds += perf_counter() - started_s
        return seconds

    def _find_episode_lengths(self) -> list[int]:
        self.reset()
        lengths = [0]
        for action in islice(self._actions, self.setup.num_steps):
            lengths[-1] += 1
            if self.env.step(action).last():
                self.env.reset()
                lengths.append(0)
        return lengths
