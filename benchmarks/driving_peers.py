"""Other simulators and trainers, as functions that do some work and return how many units it was."""

import gymnasium
import numpy as np
import torch

from simyard.driving.config import Learning
from simyard.driving.environments import OptionEnv


def prepare_env(env, select_action):
    def run_step():
        if any(env.step(select_action(env))[2:4]):
            env.reset()
        return 1

    env.reset(seed=0)
    return run_step


def prepare_highway_env():
    import highway_env  # noqa: F401  (registers its environments)

    grid = {"type": "OccupancyGrid", "grid_size": [[-36, 36]] * 2, "grid_step": [2, 2], "features": ["presence"]}
    config = {"observation": grid, "simulation_frequency": 10, "policy_frequency": 1}
    return prepare_env(gymnasium.make("roundabout-v1", config=config), lambda env: env.action_space.sample())


def prepare_maskable_ppo(scene, step_reward):
    """Use simyard's CNN, batch sizes and epochs."""
    from sb3_contrib import MaskablePPO
    from stable_baselines3.common.vec_env import DummyVecEnv

    settings = Learning()
    envs = DummyVecEnv([lambda: OptionEnv(scene, step_reward=step_reward)] * settings.environments)
    network = {"features_extractor_kwargs": {"features_dim": settings.hidden[0]}, "net_arch": list(settings.hidden[1:])}
    sizes = {"n_steps": settings.decisions, "batch_size": settings.minibatch, "n_epochs": settings.passes}
    model = MaskablePPO("CnnPolicy", envs, policy_kwargs=network, device="cpu", **sizes)

    def run_round():
        model.learn(settings.environments * settings.decisions, reset_num_timesteps=False)
        return settings.environments * settings.decisions

    return run_round


def prepare_torchdrivesim(scene, world_count, *, renders):
    """Step worlds of ten vehicles, find their collisions and optionally render one frame each, on an empty map."""
    from torchdrivesim.kinematic import KinematicBicycle
    from torchdrivesim.mesh import BirdviewMesh
    from torchdrivesim.simulator import Simulator, TorchDriveConfig
    from torchdrivesim.utils import Resolution

    shape = world_count, 10
    rows = np.random.default_rng(0).choice(scene.rows, shape)
    states = torch.tensor(np.stack([rows[name] for name in ("x", "y", "heading", "v")], axis=-1), dtype=torch.float32)
    model = KinematicBicycle()
    model.set_params(lr=torch.full(shape, 1.5))
    model.set_state(states)
    simulator = Simulator(
        BirdviewMesh.empty(batch_size=world_count),
        {"vehicle": model},
        {"vehicle": torch.tensor([4.5, 1.8]).expand(*shape, 2)},
        {"vehicle": torch.ones(shape, dtype=torch.bool)},
        TorchDriveConfig(),
    )

    @torch.no_grad()
    def run_step():
        model.set_state(states)  # Keeps the vehicles in each other's view.
        simulator.step({"vehicle": torch.zeros(*shape, 2)})
        simulator.compute_collision()
        for camera in states.split(1, dim=1) if renders else ():  # Its OpenCV renderer takes one camera at a time.
            image = simulator.render(camera[..., :2], camera[..., 2:3], res=Resolution(36, 36), fov=72)
            assert image.any()  # torchdrivesim logs a rendering error and returns a black image.
        return rows.size

    return run_step
