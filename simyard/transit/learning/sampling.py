"""Sample networks from a policy. A policy of None takes uniformly random actions, and needs no PyTorch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from simyard.errors import InputError
from simyard.transit.city import City, Limits
from simyard.transit.definitions import Routes
from simyard.transit.learning.environment.construction import ConstructionEnv
from simyard.transit.learning.environment.graph_features import precompute_city_batch
from simyard.transit.learning.environment.rollouts import compute_uniform_logits, run_rollout
from simyard.transit.routes import check_stop_indices

if TYPE_CHECKING:
    from simyard.transit.learning.model.policy import Policy

_MAX_BATCH_STOPS = 4096
"""The limit on networks times stops in one batch. It keeps a step in the CPU cache, and bounds memory."""

Seed = int | np.random.Generator


class Sample(NamedTuple):
    """One sampled network."""

    routes: list[list[int]]
    cost: float
    """The cost in single precision. `cost.evaluate` gives the exact value."""
    feasible: bool
    """Whether all demand is connected and all route lengths are legal. Initial routes get no other check."""


class Sampler:
    """Samples networks for one city. Construction precomputes features, so reuse it. It is thread-safe."""

    def __init__(
        self, policy: "Policy | None", city: City, limits: Limits, alpha: float = 0.5, *, force_linking: bool = False
    ) -> None:
        """`force_linking` forbids halting, and paths that connect nothing new, while demand is disconnected."""
        self._city, self._limits, self._alpha, self._force_linking = city, limits, alpha, force_linking
        self._city_batch, graph = precompute_city_batch([city], [limits])
        self._limit_threads: Callable[[], AbstractContextManager[None]] = nullcontext
        if policy:
            from simyard.runtime.ml.determinism import use_deterministic_settings

            self._limit_threads = partial(use_deterministic_settings, 1)  # Steps are too small to parallelize.
        with self._limit_threads():
            self._compute_logits = policy.create_logit_function(graph) if policy else compute_uniform_logits

    def sample(self, count: int, seed: Seed = 0) -> list[Sample]:
        """Sample `count` networks."""
        return self.complete([()] * count, seed)

    def best(self, count: int = 100, seed: Seed = 0) -> Sample:
        """Return the lowest-cost of `count` samples, preferring feasible ones. The default count is LC-100."""
        samples = self._generate_samples([()] * count, np.random.default_rng(seed))
        return min(samples, key=lambda sample: (not sample.feasible, sample.cost))

    def greedy(self) -> Sample:
        """Return the network that results from always taking the most probable action."""
        return next(self._generate_samples([()], None))

    def complete(self, networks: Sequence[Routes], seed: Seed = 0) -> list[Sample]:
        """Sample the missing routes of each network, and append them to its unchanged routes.

        Raises:
            InputError: If a network has too many routes, or a stop is not in the city.
        """
        for routes in networks:
            if len(routes) > self._limits.n_routes:
                raise InputError(f"a network of {len(routes)} routes cannot be completed to {self._limits.n_routes}")
            check_stop_indices(chain.from_iterable(routes), len(self._city))
        return list(self._generate_samples(networks, np.random.default_rng(seed)))

    def _generate_samples(self, networks: Sequence[Routes], rng: np.random.Generator | None) -> Iterator[Sample]:
        batch_size = max(_MAX_BATCH_STOPS // len(self._city), 1)
        for start in range(0, len(networks), batch_size):
            initial_routes = networks[start : start + batch_size]
            city_indices, alphas = np.zeros(len(initial_routes), np.int64), np.full(len(initial_routes), self._alpha)
            env = ConstructionEnv(self._city_batch, city_indices, alphas, initial_routes, self._force_linking)
            with self._limit_threads():
                run_rollout(env, self._compute_logits, rng)
            state = env.networks.state
            feasible = ((state["disconnected_pairs"] == 0) & (state["stops_out_of_bounds"] == 0)).tolist()
            for index, cost in enumerate(env.costs.tolist()):
                yield Sample(env.get_routes(index), cost, feasible[index])
