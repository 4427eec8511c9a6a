"""The drivers that follow a trained policy."""

from functools import lru_cache

import numpy as np
import torch

from simyard.driving.definitions import Array
from simyard.driving.drivers import Driver, OptionDriver
from simyard.driving.policies.models import Policy
from simyard.driving.policies.observations import observe_for_policy
from simyard.driving.simulator import Simulator
from simyard.runtime.ml.determinism import use_deterministic_settings


def greedy(policy: Policy) -> Driver:
    """Return a driver that takes the most probable option among those that the simulator allows."""
    return _create_policy_driver(policy, None)


def create_sampling_driver(policy: Policy, seed: int = 0) -> Driver:
    """Return a driver that samples the policy's distribution over the options that the simulator allows."""
    return _create_policy_driver(policy, np.random.default_rng(seed))


def _create_policy_driver(policy: Policy, rng: np.random.Generator | None) -> Driver:
    """The policy's observations use its training rules, whichever mask the simulator applies."""
    get_training_simulator = lru_cache(1)(lambda scene: Simulator(scene, policy.rules))

    @torch.no_grad()
    @use_deterministic_settings(threads=1)
    def select_options(simulator: Simulator, states: Array) -> Array:
        training_simulator = get_training_simulator(simulator.scene)
        masks = training_simulator.compute_masks(states)
        observations = observe_for_policy(training_simulator, states, masks, policy.inputs, policy.device)
        if simulator.rules != policy.rules:
            masks = simulator.compute_masks(states)
        scores = policy.evaluate_options(observations, torch.from_numpy(masks).to(policy.device))[0].cpu().numpy()
        return np.asarray((scores + rng.gumbel(size=scores.shape) if rng else scores).argmax(axis=1))

    return OptionDriver(select_options)
