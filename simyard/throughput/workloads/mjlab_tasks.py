"""mjlab's registered tasks. This module runs under mjlab's own interpreter."""

import io
from collections.abc import Iterable
from itertools import cycle
from time import perf_counter
from typing import Any

import mjlab
import mujoco
import numpy as np
import torch
import warp as wp
from mjlab.entity import Entity
from mjlab.envs import ManagerBasedRlEnv
from mjlab.tasks.registry import list_tasks, load_env_cfg
from mjlab.tasks.tracking.mdp import MotionCommandCfg

from simyard.errors import InputError, SimyardError
from simyard.throughput.workloads import Setup, Workload
from simyard.throughput.workloads.actions import generate_actions

_STANDING_FRAMES = 200


class MjlabWorkload(Workload):
    """An mjlab task. Physics is timed inside the environment loop, so that both rates cover the same states."""

    measured_code = mjlab

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.validate_task(setup.task)
        if setup.device != "cpu":
            torch.cuda.set_device(setup.device)
        config = load_env_cfg(setup.task)
        config.scene.num_envs, config.seed = setup.num_envs, setup.seed % 2**32
        for motion in _find_motion_commands(config):
            motion.motion_file = _load_motion(setup, config.scene.entities[motion.entity_name])
        self.env, self.decimation = ManagerBasedRlEnv(cfg=config, device=setup.device), config.decimation
        actions = generate_actions(setup, setup.num_envs, self.env.action_manager.total_action_dim)
        self._action_sequence = list(torch.tensor(actions, dtype=torch.float32, device=setup.device))

    @classmethod
    def validate_task(cls, task: str) -> None:
        if task not in list_tasks():
            raise InputError(f"mjlab has no task {task}; it has {', '.join(list_tasks())}")

    @classmethod
    def tracks_motion(cls, task: str) -> bool:
        return bool(_find_motion_commands(load_env_cfg(task)))

    def reset(self) -> None:
        self.env.reset(seed=self.setup.seed % 2**32)
        self._actions = cycle(self._action_sequence)

    def step(self) -> int:
        self.env.step(next(self._actions))
        return self.setup.num_envs

    def synchronize(self) -> None:
        wp.synchronize_device(self.setup.device)  # The whole device, so PyTorch's streams too.

    def states(self) -> Iterable[Any]:
        return self.env.sim.data.qpos[:], self.env.sim.data.qvel[:]

    def physics_s(self) -> float:
        original_step, seconds = self.env.sim.step, 0.0

        def run_timed_step() -> None:
            nonlocal seconds
            self.synchronize()
            started_s = perf_counter()
            original_step()
            self.synchronize()
            seconds += perf_counter() - started_s

        self.env.sim.step = run_timed_step
        try:
            for _ in range(self.setup.num_steps):
                self.step()
        finally:
            del self.env.sim.step
        return seconds

    def time_uncontrolled_physics(self) -> float:
        for _ in range(self.setup.warmup_steps):
            self.step()
        self.synchronize()
        started_s = perf_counter()
        for _ in range(self.setup.num_steps * self.decimation):
            self.env.sim.step()
        self.synchronize()
        return perf_counter() - started_s


def _find_motion_commands(config: Any) -> list[Any]:
    return [command for command in (config.commands or {}).values() if isinstance(command, MotionCommandCfg)]


def _load_motion(setup: Setup, robot: Any) -> Any:
    """Return a source for `np.load`: the user's motion file, or a clip of the robot's first keyframe."""
    model = Entity(robot).spec.compile()
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    mujoco.mj_forward(model, data)
    joints, bodies = data.qpos[7:], data.xpos[1:]
    frame = {"joint_pos": joints, "joint_vel": 0 * joints, "body_pos_w": bodies, "body_quat_w": data.xquat[1:]}
    frame |= {"body_lin_vel_w": 0 * bodies, "body_ang_vel_w": 0 * bodies}
    if setup.motion_file:
        with np.load(setup.motion_file) as arrays:
            for name, values in frame.items():
                if name not in arrays or arrays[name].shape[1:] != values.shape:
                    raise SimyardError(f"the motion needs an array {name} with frames of shape {values.shape}")
        return setup.motion_file
    clip = io.BytesIO()
    np.savez(
        clip,
        allow_pickle=False,
        **{name: np.repeat(values[None], _STANDING_FRAMES, axis=0) for name, values in frame.items()},
    )
    clip.seek(0)
    return clip
