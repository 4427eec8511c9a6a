"""Behaviour cloning: a baseline that regresses the expert's acceleration on the policy's observations."""

import numpy as np
import torch

from simyard.driving.config import CloningConfig, Rules
from simyard.driving.definitions import Array
from simyard.driving.demonstrations import Demonstrations
from simyard.driving.drivers import Driver, StepDriver
from simyard.driving.policies.models import CloningNetwork
from simyard.driving.policies.observations import observe_for_policy
from simyard.driving.simulator import Simulator
from simyard.runtime.ml.checkpoints import Checkpoints
from simyard.runtime.ml.determinism import seed_initialization, use_deterministic_settings
from simyard.runtime.ml.modelfiles import deserialize_state
from simyard.runtime.progress import Progress

_BATCH_SIZE = 128
_LEARNING_RATE = 1e-3


def _predict_accelerations(network: CloningNetwork, simulator: Simulator, states: Array) -> torch.Tensor:
    observations = observe_for_policy(
        simulator, states, simulator.compute_masks(states), network.inputs, network.device
    )
    accelerations: torch.Tensor = network(observations)[:, 0]
    return accelerations


def train_cloning_network(
    simulator: Simulator,
    demonstrations: Demonstrations,
    settings: CloningConfig,
    device: str = "cpu",
    checkpoints: Checkpoints | None = None,
) -> CloningNetwork:
    """Minimize the squared acceleration error with Adam, resuming from `checkpoints` if one exists."""
    with seed_initialization(settings.seed):
        network = CloningNetwork(simulator.rules, settings).to(device)
    optimizer = torch.optim.Adam(network.parameters(), _LEARNING_RATE, fused=True)
    checkpoints, step = checkpoints or Checkpoints(), 0
    if saved := checkpoints.restore(network=network, optimizer=optimizer):
        step = saved["step"]
    targets = torch.as_tensor(demonstrations.accelerations_mps2, dtype=torch.float32, device=device)
    progress = Progress("behaviour cloning", settings.bc_steps, done=step)

    def get_state() -> dict[str, object]:
        return {"step": step}

    with use_deterministic_settings(settings.threads):
        while step < settings.bc_steps:
            rows = np.random.default_rng([settings.seed, step]).integers(len(targets), size=_BATCH_SIZE)
            optimizer.param_groups[0]["lr"] = _LEARNING_RATE * (1 - step / settings.bc_steps)
            optimizer.zero_grad()
            (
                _predict_accelerations(network, simulator, demonstrations.states[rows]) - targets[rows]
            ).square().mean().backward()
            optimizer.step()
            step += 1
            checkpoints.save_if_due(get_state)
            progress.advance()
    return network


def parse_cloning_network(saved: bytes, rules: Rules, settings: CloningConfig) -> CloningNetwork:
    """Build a network from its serialized state dict."""
    with seed_initialization(0):
        network = CloningNetwork(rules, settings)
    network.load_state_dict(deserialize_state(saved))
    return network


def create_cloning_driver(network: CloningNetwork) -> Driver:
    """Return a driver that applies the network's acceleration at every step."""

    @torch.no_grad()
    @use_deterministic_settings(threads=1)
    def predict(simulator: Simulator, states: Array) -> Array:
        return _predict_accelerations(network, simulator, states).cpu().numpy()

    return StepDriver(predict)
