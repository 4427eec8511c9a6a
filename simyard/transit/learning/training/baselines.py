"""Per-route returns, and the baselines that are subtracted from them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from simyard.transit.city import City
from simyard.transit.definitions import Array
from simyard.transit.learning.config import LearningConfig
from simyard.transit.learning.environment.construction import ConstructionEnv
from simyard.transit.learning.environment.graph_features import STOP_FEATURES, BatchGraph
from simyard.transit.learning.model.layers import StandardizedLinear

_CITY_FEATURE_COUNT = 6 + len(STOP_FEATURES)
_WIDTH = 36


class RolloutBatch(NamedTuple):
    """Sampled networks, with the same number for each city, ordered by city."""

    cities: Sequence[City]
    graph: BatchGraph
    env: ConstructionEnv
    returns: Array
    """Shape (network_count, max_route_count)."""
    route_mask: Array
    """Which entries of `returns` are real routes, since route counts may differ."""

    @classmethod
    def from_rollout(
        cls, cities: Sequence[City], graph: BatchGraph, env: ConstructionEnv, settings: LearningConfig
    ) -> "RolloutBatch":
        costs = env.networks.costs
        route_mask = np.arange(costs.shape[1] - 1) < env.networks.state["route_count"][:, None]
        final_costs = env.costs[:, None]
        if settings.discount is None:
            rewards = -final_costs
        else:  # Later rewards sum to the drop from this route's cost to the final cost. No compounding.
            rewards = costs[:, :-1] - costs[:, 1:] + settings.discount * (costs[:, 1:] - final_costs)
        return cls(cities, graph, env, settings.reward_scale * rewards * route_mask, route_mask)


class Baseline(nn.Module):
    """The zero baseline, and the base class. Baselines are modules so that checkpoints hold their state."""

    value: Tensor

    def __init__(self, settings: LearningConfig) -> None:
        super().__init__()
        self.settings = settings
        self.register_buffer("value", torch.zeros((), dtype=torch.float64))

    def estimate(self, batch: RolloutBatch) -> Array:
        """Return each route's expected return, independent of its own actions, and then update from `batch`."""
        return np.full(batch.returns.shape, self.value.item())

    def compute_advantages(self, batch: RolloutBatch, estimates: Array) -> Array:
        advantages: Array = (batch.returns - estimates) * batch.route_mask
        return advantages

    def record_best_validation(self, mean_return: float) -> None:
        """Handle a validation that is the best so far."""


class RollingBaseline(Baseline):
    """An exponential moving average of the batches' mean returns."""

    started: Tensor

    def __init__(self, settings: LearningConfig) -> None:
        super().__init__(settings)
        self.register_buffer("started", torch.tensor(False))

    def estimate(self, batch: RolloutBatch) -> Array:
        estimates = super().estimate(batch)
        rate = self.settings.rolling_rate if self.started else 1.0
        self.value += rate * (batch.returns[batch.route_mask].mean() - self.value)
        self.started.fill_(True)
        return estimates


class GreedyBaseline(Baseline):
    """The mean return of the best validation so far. Unlike its cost, this has the right scale under a discount."""

    def record_best_validation(self, mean_return: float) -> None:
        self.value.fill_(mean_return)


class GroupBaseline(Baseline):
    """The mean return of the same city's other networks.

    Advantages are divided by the city's standard deviation, which depends on alpha far more than the achievable
    improvement does.
    """

    def estimate(self, batch: RolloutBatch) -> Array:
        returns = self._group_by_city(batch.returns)
        leave_one_out_means: Array = (returns.sum(axis=1, keepdims=True) - returns) / (self.settings.samples - 1)
        return leave_one_out_means.reshape(batch.returns.shape)

    def compute_advantages(self, batch: RolloutBatch, estimates: Array) -> Array:
        advantages = self._group_by_city(super().compute_advantages(batch, estimates))
        deviations = advantages.std(axis=1, keepdims=True) + 1e-4 * self.settings.reward_scale
        scaled: Array = advantages / deviations
        return scaled.reshape(estimates.shape)

    def _group_by_city(self, values: Array) -> Array:
        return values.reshape(-1, self.settings.samples, values.shape[1])


class NeuralBaseline(Baseline):
    """An MLP that predicts a route's return from its city, its index in the network and alpha."""

    def __init__(self, settings: LearningConfig) -> None:
        super().__init__(settings)
        self.city, self.route = StandardizedLinear(_CITY_FEATURE_COUNT, _WIDTH), nn.Linear(4, _WIDTH, bias=False)
        self.head = nn.Sequential(nn.ReLU(), nn.Linear(_WIDTH, _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, 1))
        self.optimizer = torch.optim.Adam(self.parameters(), lr=5e-4, weight_decay=0.01)

    def get_extra_state(self) -> object:
        return self.optimizer.state_dict()

    def set_extra_state(self, state: dict[str, object]) -> None:
        self.optimizer.load_state_dict(state)

    def estimate(self, batch: RolloutBatch) -> Array:
        cities, routes = (torch.from_numpy(features).float() for features in self.compute_features(batch))
        self.city.update_statistics(cities)
        hidden = self.city(cities).repeat_interleave(self.settings.samples, dim=0)[:, None] + self.route(routes)
        estimates = self.head(hidden)[..., 0]
        errors = estimates - torch.from_numpy(batch.returns / self.settings.reward_scale)
        self.optimizer.zero_grad()
        errors[torch.from_numpy(batch.route_mask)].square().mean().backward()
        self.optimizer.step()
        scaled: Array = estimates.detach().numpy() * self.settings.reward_scale
        return scaled

    def compute_features(self, batch: RolloutBatch) -> tuple[Array, Array]:
        """Return the raw features of each city, and the standardized features of each route."""
        rows = []
        for city, node_offset in zip(batch.cities, batch.env.city_batch.cities["node_offset"], strict=True):
            demand = city.demand[city.demand > 0]
            minutes = demand * city.shortest_minutes[city.demand > 0]
            stops = batch.graph.stops[node_offset : node_offset + len(city)].mean(axis=0)
            rows.append([demand.sum(), len(demand), demand.mean(), demand.std(), minutes.mean(), minutes.std(), *stops])
        state = batch.env.networks.state
        route_counts = state["route_count"][:, None]
        alpha = state["alpha"][:, None]
        route_indices = np.arange(batch.route_mask.shape[1])
        max_route_count = route_counts if self.settings.vary_limits else self.settings.n_routes[-1]
        fractions = np.broadcast_arrays(
            route_indices / max_route_count, (route_counts - route_indices) / max_route_count, alpha, 1 - alpha
        )
        return np.array(rows), (np.stack(fractions, axis=2) - 0.5) / 0.25


BASELINES = {
    "none": Baseline,
    "rolling": RollingBaseline,
    "greedy": GreedyBaseline,
    "neural": NeuralBaseline,
    "group": GroupBaseline,
}
