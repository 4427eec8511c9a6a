"""The policy, the discriminator and the behaviour-cloning baseline."""

import math
from collections.abc import Sequence

import torch
from torch import nn

from simyard.driving.config import ArchitectureConfig, Inputs, Rules
from simyard.driving.policies.convolutions import LastConvolution, RasterConvolution
from simyard.driving.policies.observations import Observations
from simyard.driving.simulator.features import count_policy_features
from simyard.driving.simulator.kernels.situation import FEATURES

_MIN_RASTER_PX, _STRIDE_PX = 36, 8
_FORBIDDEN_LOGIT = -1e9  # Finite, so that the entropy's 0 * log 0 is 0.


class RasterTrunk(nn.Module):
    """The three-layer CNN of the original implementation."""

    def __init__(self, size_px: int) -> None:
        super().__init__()
        output_size = max(math.ceil((size_px - _MIN_RASTER_PX) / _STRIDE_PX), 0) + 1
        self.padding_px = (
            _MIN_RASTER_PX + _STRIDE_PX * (output_size - 1) - size_px
        )  # So that the strides drop no pixel.
        self.width = 64 * output_size**2
        self.layers = nn.Sequential(
            *(RasterConvolution(), nn.ReLU(inplace=True)),
            *(nn.Conv2d(32, 64, 4, stride=2), nn.ReLU()),
            *(LastConvolution(64, 64, 3), nn.ReLU()),
            nn.Flatten(),
        )

    def forward(self, rasters: torch.Tensor) -> torch.Tensor:
        if self.padding_px:
            rasters = nn.functional.pad(rasters, (0, self.padding_px) * 2)
        encoded: torch.Tensor = self.layers(rasters)
        return encoded


class Network(nn.Module):
    """An MLP over the concatenated raster embedding and features."""

    def __init__(
        self, inputs: Inputs, raster_px: int, feature_count: int, hidden: Sequence[int], output_count: int
    ) -> None:
        super().__init__()
        self.inputs = inputs
        self.trunk = None if inputs == "features" else RasterTrunk(raster_px)
        widths = [feature_count + (self.trunk.width if self.trunk else 0), *hidden]
        self.layers = nn.Sequential()
        for input_width, output_width in zip(widths, hidden, strict=False):
            self.layers.extend([nn.Linear(input_width, output_width), nn.ReLU()])
        self.output = nn.Linear(widths[-1], output_count)
        for layer in self.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                nn.init.orthogonal_(layer.weight, 0.01 if layer is self.output else math.sqrt(2))
                nn.init.zeros_(layer.get_parameter("bias"))
        self.to(memory_format=torch.channels_last)

    @property
    def device(self) -> torch.device:
        return self.output.weight.device

    def forward(self, observations: Observations) -> torch.Tensor:
        combined = (
            torch.cat([self.trunk(observations.rasters), observations.features], dim=1)
            if self.trunk
            else observations.features
        )
        outputs: torch.Tensor = self.output(self.layers(combined))
        return outputs


def _count_input_features(rules: Rules, inputs: Inputs) -> int:
    return 0 if inputs == "raster" else count_policy_features(rules)


class Policy(Network):
    """An actor-critic network with one logit for each option and one state value."""

    def __init__(self, rules: Rules, architecture: ArchitectureConfig) -> None:
        features = _count_input_features(rules, architecture.inputs)
        super().__init__(architecture.inputs, rules.raster_px, features, architecture.hidden, rules.option_count + 1)
        self.rules, self.architecture = rules, architecture
        self.trained_with: dict[str, object] = {}
        """The training location, recordings and settings, if known."""

    def evaluate_options(self, observations: Observations, masks: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the masked log-probabilities, shape (batch, options), and the state values, shape (batch,)."""
        outputs = self(observations)
        return compute_masked_log_probabilities(outputs[:, :-1], masks), outputs[:, -1]


def compute_masked_log_probabilities(logits: torch.Tensor, masks: torch.Tensor) -> torch.Tensor:
    return torch.where(masks, logits, _FORBIDDEN_LOGIT).log_softmax(dim=1)


class Discriminator(Network):
    """Outputs the logit that a step comes from the policy and not from the expert."""

    def __init__(self, rules: Rules, inputs: Inputs) -> None:
        super().__init__(inputs, rules.raster_px, 1 if inputs == "raster" else len(FEATURES), (64, 64), 1)


class CloningNetwork(Network):
    """Outputs an acceleration [m/s²] from the policy's observations."""

    def __init__(self, rules: Rules, architecture: ArchitectureConfig) -> None:
        features = _count_input_features(rules, architecture.inputs)
        super().__init__(architecture.inputs, rules.raster_px, features, architecture.hidden, 1)
