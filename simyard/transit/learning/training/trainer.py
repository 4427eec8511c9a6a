"""REINFORCE training. Every batch has its own random stream, so a resumed run gives the same result."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

import numpy as np
import torch
from numpy.random import Generator, default_rng

from simyard.runtime.ml.checkpoints import Checkpoints
from simyard.runtime.ml.determinism import deterministic_algorithms, seed_initialization, use_deterministic_settings
from simyard.runtime.progress import Progress
from simyard.transit.city import City
from simyard.transit.cost import evaluate
from simyard.transit.definitions import Array
from simyard.transit.learning.config import ArchitectureConfig
from simyard.transit.learning.environment.construction import ConstructionEnv
from simyard.transit.learning.environment.graph_features import precompute_city_batch
from simyard.transit.learning.environment.rollouts import RolloutTrace, run_rollout
from simyard.transit.learning.model.layers import freeze_statistics
from simyard.transit.learning.model.policy import Scorer, create_policy
from simyard.transit.learning.policyfiles import serialize_policy
from simyard.transit.learning.training.baselines import BASELINES, RolloutBatch
from simyard.transit.learning.training.datasets import Dataset, sample_alphas, sample_limits

Record = dict[str, float]
"""Scalars by name, including `cities`, the number of cities seen so far."""

_BATCH_STREAM, _VALIDATION_STREAM = 3, 4  # Separate the random streams of one seed.
_VALIDATION_BATCH_FACTOR = 4
_CHECKPOINT_ATTRIBUTES = (
    "batch_records",
    "validation_records",
    "epoch_policies",
    "best_policy",
    "best_cost",
    "best_epoch",
)


@contextmanager
def _use_deterministic_algorithms(device: torch.device) -> Iterator[None]:
    """Make CUDA's scatter-add deterministic within the context."""
    with deterministic_algorithms.hold() if device.type == "cuda" else nullcontext():
        yield


class Trainer:
    """Trains a policy. After `train`, `best_policy` is the serialized policy with the lowest validation cost."""

    def __init__(self, dataset: Dataset, device: str = "cpu", *, save_epoch_policies: bool = True) -> None:
        self.dataset, self.settings, self._save_epoch_policies = dataset, dataset.settings, save_epoch_policies
        settings = self.settings
        self.policy = create_policy(settings.select_fields(ArchitectureConfig), settings.seed).to(device)
        self.policy.trained_with = {"settings": settings.model_dump(mode="json")}
        with seed_initialization(settings.seed):
            self.baseline = BASELINES[settings.baseline](settings)
        options = {} if settings.optimizer == "Rprop" else {"weight_decay": settings.weight_decay}
        self.optimizer = getattr(torch.optim, settings.optimizer)(self.policy.parameters(), settings.lr, **options)
        self.warm_up_epochs = int(settings.baseline == "neural")
        self.batch_records: list[Record] = []
        self.validation_records: list[Record] = []
        self.epoch_policies: dict[int, bytes] = {}
        """The serialized policy at the start of every `checkpoint_rate`-th epoch."""
        self.best_policy: bytes | None = None
        self.best_cost, self.best_epoch = float("inf"), 0

    @property
    def validation_costs(self) -> list[float]:
        return [record["cost"] for record in self.validation_records]

    def train(
        self,
        checkpoints: Checkpoints | None = None,
        *,
        on_record: Callable[[str, Record], None] = lambda kind, record: None,
        should_prune: Callable[[list[float]], bool] = lambda costs: False,
    ) -> bool:
        """Run the remaining batches, and return False if the run was pruned.

        Args:
            on_record: Called with every `train` and `validation` record, including those restored from a
                checkpoint.
            should_prune: Called with the validation costs after each epoch, once a trained policy exists.
        """
        checkpoints = checkpoints or Checkpoints()
        checkpoint = checkpoints.restore(policy=self.policy, baseline=self.baseline, optimizer=self.optimizer)
        for name, value in (checkpoint or {}).items():
            setattr(self, name, value)
        for kind, records in (("train", self.batch_records), ("validation", self.validation_records)):
            for record in records:
                on_record(kind, record)
        batches_per_epoch, epochs = self.dataset.batches_per_epoch, self.settings.epochs
        progress = Progress("training batches", epochs * batches_per_epoch, done=len(self.batch_records))
        with use_deterministic_settings(self.settings.threads), _use_deterministic_algorithms(self.policy.device):
            while True:
                epoch, index = divmod(len(self.batch_records), batches_per_epoch)
                if len(self.validation_records) == epoch:
                    on_record("validation", self._begin_epoch(epoch))
                    if epoch == epochs:
                        return True
                    if self.best_policy and should_prune(self.validation_costs):
                        return False
                on_record("train", self.train_batch(epoch, index))
                checkpoints.save_if_due(lambda: {name: getattr(self, name) for name in _CHECKPOINT_ATTRIBUTES})
                progress.advance(note=f"epoch {epoch}, validation cost {self.validation_records[-1]['cost']:.4f}")

    def train_batch(self, epoch: int, index: int) -> Record:
        """Sample networks for one batch, update the policy and the baseline, and return the batch's scalars."""
        settings, rng = self.settings, default_rng([_BATCH_STREAM, len(self.batch_records), self.settings.seed])
        cities = self.dataset.get_batch(epoch, index, rng)
        min_routes, max_routes = settings.n_routes[0], settings.n_routes[-1]
        # The first batch is the largest, to fail early.
        n_routes = int(rng.integers(min_routes, max_routes, endpoint=True)) if self.batch_records else max_routes
        city_batch, graph = precompute_city_batch(cities, sample_limits(settings, cities, n_routes, rng))
        city_indices = np.arange(len(cities)).repeat(settings.samples)
        alphas = sample_alphas(settings, len(cities), rng)[city_indices]

        scorer = self.policy(graph, dropout=torch.Generator().manual_seed(int(rng.integers(2**63))))
        env = ConstructionEnv(city_batch, city_indices, alphas, force_linking=settings.force_linking)
        trace = run_rollout(env, self.policy.create_logit_function(graph, scorer), rng, record_trace=True)
        assert trace is not None
        batch = RolloutBatch.from_rollout(cities, graph, env, settings)
        estimates = self.baseline.estimate(batch)
        advantages = self.baseline.compute_advantages(batch, estimates)
        if epoch >= self.warm_up_epochs:
            self._update_policy(scorer, trace, advantages, int(batch.route_mask.sum()))
        self.policy.update_statistics(graph, torch.from_numpy(trace.features).to(self.policy.device))

        route_part, stop_part = (advantages[..., None] * trace.log_probabilities)[batch.route_mask].mean(axis=0)
        scalars = {
            "cities": self._cities_seen + len(cities),
            "stops_per_route": env.networks.route_lengths[batch.route_mask].mean(),
            "cost": env.costs.mean(),
            "return": batch.returns[batch.route_mask].mean(),
            "baseline": estimates[batch.route_mask].mean(),
            "baseline_std": estimates[batch.route_mask].std(),
            "advantage": advantages[batch.route_mask].mean(),
            "advantage_std": advantages[batch.route_mask].std(),
            "objective": route_part + stop_part,
            "objective_route": route_part,
            "objective_stop": stop_part,
            "route_entropy": -trace.log_probabilities[batch.route_mask].sum(axis=1).mean(),
        }
        self.batch_records.append({name: float(value) for name, value in scalars.items()})
        return self.batch_records[-1]

    def _update_policy(self, scorer: Scorer, trace: RolloutTrace, advantages: Array, route_count: int) -> None:
        """Take one gradient ascent step on the mean over routes of advantage times log-probability."""
        settings, terms = self.settings, trace.terms
        schedule_factor = (
            1 - len(self.batch_records) / (settings.epochs * self.dataset.batches_per_epoch) if settings.decay else 1
        )
        weights = advantages[terms["network_index"], terms["route"]] * terms["log_probability"]
        weights = (weights + schedule_factor * settings.entropy_weight * terms["entropy"]).astype(
            np.float32
        ) / route_count
        features, nodes, factors = (torch.from_numpy(array).to(self.policy.device) for array in (*trace[:2], weights))
        self.optimizer.zero_grad()
        (-scorer(features, nodes) @ factors).backward()
        torch.nn.utils.clip_grad_norm_(self.policy.parameters(), 1.0)
        self.optimizer.param_groups[0]["lr"] = schedule_factor * settings.lr
        self.optimizer.step()

    def _begin_epoch(self, epoch: int) -> Record:
        """Validate the policy, and save it if a checkpoint is due or it is the best so far."""
        if epoch == 1:
            freeze_statistics(self.policy)
            freeze_statistics(self.baseline)
        record = {"cities": self._cities_seen, "epoch": epoch, **self.validate()}
        if all(record["cost"] < earlier_cost for earlier_cost in self.validation_costs):
            self.baseline.record_best_validation(record["return"])
        self.validation_records.append(record)
        serialized_policy = serialize_policy(self.policy, epoch=epoch, validation_cost=record["cost"])
        if self._save_epoch_policies and epoch % self.settings.checkpoint_rate == 0:
            self.epoch_policies[epoch] = serialized_policy
        if epoch > self.warm_up_epochs and record["cost"] < self.best_cost:
            self.best_policy, self.best_cost, self.best_epoch = serialized_policy, record["cost"], epoch
        return record

    def validate(self) -> Record:
        """Return means over one network per validation city and route count, with a fixed random stream."""
        settings, cities = self.settings, self.dataset.validation
        batch_size = _VALIDATION_BATCH_FACTOR * settings.batch_size
        route_counts = settings.n_routes[:1] if settings.vary_limits else settings.n_routes
        rows = []
        for start in range(0, len(cities), batch_size):
            for n_routes in route_counts:
                rng = default_rng([_VALIDATION_STREAM, start, settings.city_seed])
                rows += self._validate_batch(cities[start : start + batch_size], n_routes, rng)
        return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}

    def _validate_batch(self, cities: Sequence[City], n_routes: int, rng: Generator) -> list[Record]:
        settings = self.settings
        alphas, limits = sample_alphas(settings, len(cities), rng), sample_limits(settings, cities, n_routes, rng)
        city_batch, graph = precompute_city_batch(cities, limits)
        env = ConstructionEnv(city_batch, np.arange(len(cities)), alphas, force_linking=settings.force_linking)
        run_rollout(env, self.policy.create_logit_function(graph), rng)
        batch, rows = RolloutBatch.from_rollout(cities, graph, env, settings), []
        for index, city in enumerate(cities):
            score = evaluate(city, env.get_routes(index), limits[index], alphas[index])
            rows.append(
                {
                    "cost": score.cost,
                    "return": batch.returns[index, batch.route_mask[index]].mean(),
                    "trip_minutes": score.C_p,
                    "route_minutes": score.C_o,
                    "d_un": score.shares[3],
                    "disconnected_pairs": score.disconnected_pairs,
                }
            )
        return rows

    @property
    def _cities_seen(self) -> float:
        return self.batch_records[-1]["cities"] if self.batch_records else 0.0
