"""dm_control's models under MuJoCo Warp."""

from collections.abc import Iterable
from itertools import cycle
from typing import Any

import mujoco_warp
import warp as wp

from simyard.throughput.workloads import Setup, Workload
from simyard.throughput.workloads.actions import generate_actions
from simyard.throughput.workloads.control_suite import ControlSuiteWorkload, get_decimation, load_task


class WarpSuiteWorkload(Workload):
    """Physics alone, for many worlds with one initial state and separate actions."""

    measured_code = mujoco_warp

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        wp.set_device(setup.device)
        env = load_task(setup)
        env.reset()
        self.decimation = get_decimation(env)
        model, data = env.physics.model.ptr, env.physics.data.ptr
        self.model, self.data = mujoco_warp.put_model(model), mujoco_warp.put_data(model, data, nworld=setup.num_envs)
        fields = (self.data.qpos, self.data.qvel, self.data.act, self.data.qacc_warmstart, self.data.time)
        self._initial_fields = [(field, wp.clone(field)) for field in fields if field.size]
        self._action_sequence = [
            wp.array(action, dtype=float) for action in generate_actions(setup, setup.num_envs, model.nu)
        ]
        self._graph = None
        if setup.device != "cpu":
            self._advance()  # Kernels cannot be loaded during a capture.
            with wp.ScopedCapture() as capture:
                self._advance()
            self._graph = capture.graph

    @classmethod
    def validate_task(cls, task: str) -> None:
        ControlSuiteWorkload.validate_task(task)

    def reset(self) -> None:
        for field, initial_value in self._initial_fields:
            wp.copy(field, initial_value)
        self._actions = cycle(self._action_sequence)

    def step(self) -> int:
        wp.copy(self.data.ctrl, next(self._actions))
        if self._graph is None:
            self._advance()
        else:
            wp.capture_launch(self._graph)
        return self.setup.num_envs

    def synchronize(self) -> None:
        wp.synchronize_device(self.setup.device)

    def states(self) -> Iterable[Any]:
        return self.data.qpos.numpy(), self.data.qvel.numpy()

    def _advance(self) -> None:
        for _ in range(self.decimation):
            mujoco_warp.step(self.model, self.data)
