"""Conversion of simulator states to network inputs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from simyard.driving.config import Inputs
from simyard.driving.definitions import Array
from simyard.driving.simulator import Simulator
from simyard.driving.simulator.features import compute_policy_features, compute_situation_features


class Observations(NamedTuple):
    """A batch of network inputs. An unused input has shape (batch, 0)."""

    rasters: torch.Tensor
    features: torch.Tensor

    def select_rows(self, rows: torch.Tensor) -> "Observations":
        return Observations(*(part.index_select(0, rows) for part in self))  # Ten times as fast as part[rows].

    @staticmethod
    def concatenate(batches: Sequence["Observations"]) -> "Observations":
        return Observations(*(torch.cat(parts) for parts in zip(*batches, strict=True)))


def observe_for_policy(
    simulator: Simulator, states: Array, masks: Array, inputs: Inputs, device: torch.device
) -> Observations:
    features = np.empty((len(states), 0)) if inputs == "raster" else compute_policy_features(simulator, states, masks)
    return _build_observations(simulator, states, features, inputs, device)


def observe_for_discriminator(
    simulator: Simulator, states: Array, inputs: Inputs, device: torch.device
) -> Observations:
    """Return inputs without the acceleration, which is constant within an option and would identify the policy."""
    features = compute_situation_features(simulator, states)
    return _build_observations(simulator, states, features[:, :1] if inputs == "raster" else features, inputs, device)


def _build_observations(
    simulator: Simulator, states: Array, features: Array, inputs: Inputs, device: torch.device
) -> Observations:
    rasters = np.empty((len(states), 0), np.uint8) if inputs == "features" else simulator.render_rasters(states)
    return Observations(torch.from_numpy(rasters).to(device), torch.from_numpy(features).to(device, torch.float32))
