"""The layers of the policy network."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, linear

from simyard.transit.learning.environment.graph_features import LINK_FEATURES

_MIN_VARIANCE = 1e-10


class StandardizedLinear(nn.Linear):
    """A linear layer that standardizes its inputs by running moments, which are updated until it is frozen."""

    count: Tensor
    mean: Tensor
    variance: Tensor
    frozen: Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(inputs, dtype=torch.float64))
        self.register_buffer("variance", torch.zeros(inputs, dtype=torch.float64))
        self.register_buffer("frozen", torch.tensor(False))

    def update_statistics(self, inputs: Tensor) -> None:
        """Merge a batch of inputs into the running mean and variance, unless the layer is frozen."""
        if self.frozen or not len(inputs):
            return
        variance, mean = torch.var_mean(inputs.double(), dim=0, correction=0)
        self.count += len(inputs)
        batch_fraction, shift = len(inputs) / self.count, mean - self.mean
        self.variance += batch_fraction * (variance - self.variance + (1 - batch_fraction) * shift**2)
        self.mean += batch_fraction * shift

    def fold_statistics(self) -> tuple[Tensor, Tensor]:
        """Return the weight and bias with the standardization folded in, which saves two passes over the inputs."""
        weight = self.weight / torch.where(self.variance > _MIN_VARIANCE, self.variance, 1.0).sqrt().float()
        return weight, self.bias - weight @ self.mean.float()

    def forward(self, inputs: Tensor) -> Tensor:
        return linear(inputs, *self.fold_statistics())


class GraphAttention(nn.Module):
    """A GATv2 layer (Brody, Alon and Yahav, 2022) with link features in its scores and messages."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.head_shape = (heads, math.ceil(width / heads))
        inner_width = math.prod(self.head_shape)
        self.norm = nn.LayerNorm(width)
        self.sender = nn.Linear(width, inner_width, bias=False)
        self.receiver = nn.Linear(width, inner_width, bias=False)
        self.link = StandardizedLinear(len(LINK_FEATURES), inner_width)
        self.score = nn.Parameter(torch.randn(self.head_shape) / math.sqrt(self.head_shape[1]))
        self.out = nn.Linear(inner_width, width)

    def forward(self, stops: Tensor, links: Tensor, senders: Tensor, receivers: Tensor) -> Tensor:
        normalized = self.norm(stops)
        messages = self.sender(normalized).index_select(0, senders) + self.link(links)
        activations = leaky_relu(messages + self.receiver(normalized).index_select(0, receivers), 0.2)
        scores = (activations.unflatten(1, self.head_shape) * self.score).sum(dim=2, keepdim=True)
        weights = scores.clamp(-20, 20).exp()
        totals = weights.new_zeros(len(stops), *weights.size()[1:]).index_add(0, receivers, weights)
        weighted = messages.unflatten(1, self.head_shape) * weights
        summed = weighted.new_zeros(len(stops), *self.head_shape).index_add(0, receivers, weighted)
        update: Tensor = self.out((summed / totals).flatten(1).relu())
        return update


def freeze_statistics(root: nn.Module) -> None:
    """Stop updating the running statistics of every `StandardizedLinear` in a module."""
    for module in root.modules():
        if isinstance(module, StandardizedLinear):
            module.frozen.fill_(True)
