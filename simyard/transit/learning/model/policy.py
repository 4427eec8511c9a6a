"""The graph policy: attention over streets embeds each stop once, and an MLP scores every action."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from simyard.runtime.ml.determinism import seed_initialization
from simyard.transit.definitions import Array
from simyard.transit.learning.config import ArchitectureConfig
from simyard.transit.learning.environment.action_features import ACTION_FEATURES
from simyard.transit.learning.environment.graph_features import STOP_FEATURES, BatchGraph
from simyard.transit.learning.model.layers import GraphAttention, StandardizedLinear

Scorer = Callable[[Tensor, Tensor], Tensor]
"""Maps action features and target node indices to logits."""

_LOGIT_SCALE = 8.0  # Lets small weights separate one action from hundreds.


class Policy(nn.Module):
    """The route policy. Its size does not depend on the city, and cities in a batch do not affect each other.

    Submodule and parameter names are the state-dict keys of saved policies.
    """

    def __init__(self, architecture: ArchitectureConfig) -> None:
        super().__init__()
        self.architecture = architecture
        self.trained_with: dict[str, object] = {}
        """The settings and the validation cost of the training run."""
        width, hidden_width = architecture.width, architecture.scorer_width
        self.stop = StandardizedLinear(len(STOP_FEATURES), width)
        self.layers = nn.ModuleList(GraphAttention(width, architecture.heads) for _ in range(architecture.depth))
        self.embedding = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, hidden_width, bias=False))
        self.choice = StandardizedLinear(len(ACTION_FEATURES), hidden_width)
        self.hidden = nn.Linear(hidden_width, hidden_width)
        self.logit = nn.Parameter(torch.randn(hidden_width) * 0.01)

    @property
    def device(self) -> torch.device:
        return self.logit.device

    def forward(self, graph: BatchGraph, dropout: torch.Generator | None = None) -> Scorer:
        """Embed a batch of cities, and return the scorer for their actions. Dropout applies only given a generator."""
        stop_features, links, senders, receivers = (torch.from_numpy(array).to(self.device) for array in graph)
        stops, keep_probability = self.stop(stop_features), 1 - self.architecture.dropout
        for layer in self.layers:
            update = layer(stops, links, senders, receivers)
            if dropout and keep_probability < 1:
                update = (
                    update
                    * (torch.rand(update.size(), generator=dropout) < keep_probability).to(self.device)
                    / keep_probability
                )
            stops = stops + update
        weight, bias = self.choice.fold_statistics()
        embedded, logit = 0.25 * self.embedding(stops) + bias, _LOGIT_SCALE * self.logit

        def score(actions: Tensor, target_nodes: Tensor) -> Tensor:
            activations = embedded.index_select(0, target_nodes).addmm_(actions, weight.T).relu_()
            return linear(activations, self.hidden.weight, self.hidden.bias).relu_() @ logit

        return score

    def create_logit_function(self, graph: BatchGraph, scorer: Scorer | None = None) -> Callable[[Array, Array], Array]:
        """Return a scorer for rollouts, which takes NumPy arrays and records no gradients."""
        with torch.no_grad():
            score = scorer or self(graph)
        device = self.device

        def logits(actions: Array, target_nodes: Array) -> Array:
            with torch.no_grad():
                return (
                    score(torch.from_numpy(actions).to(device), torch.from_numpy(target_nodes).to(device)).cpu().numpy()
                )

        return logits

    def update_statistics(self, graph: BatchGraph, actions: Tensor) -> None:
        """Update the running statistics of all input layers."""
        self.stop.update_statistics(torch.from_numpy(graph.stops).to(self.device))
        self.choice.update_statistics(actions)
        for module in self.layers.modules():
            if isinstance(module, StandardizedLinear):
                module.update_statistics(torch.from_numpy(graph.links).to(self.device))


def create_policy(architecture: ArchitectureConfig, seed: int) -> Policy:
    """Return an untrained policy with seeded weights."""
    with seed_initialization(seed):
        return Policy(architecture)
