import io
from typing import get_args

import numpy as np
import pytest
import torch
from pydantic import ValidationError

from simyard.runtime.ml.checkpoints import Checkpoints
from simyard.transit.city import Limits
from simyard.transit.cost import evaluate
from simyard.transit.learning.config import LearningConfig
from simyard.transit.learning.environment.construction import ConstructionEnv
from simyard.transit.learning.environment.graph_features import precompute_city_batch
from simyard.transit.learning.environment.rollouts import DivergenceError, compute_uniform_logits, run_rollout
from simyard.transit.learning.policyfiles import parse_policy
from simyard.transit.learning.training import trainer as trainer_module
from simyard.transit.learning.training.baselines import BASELINES, RolloutBatch
from simyard.transit.learning.training.datasets import (
    Dataset,
    generate_stored_layouts,
    load_layouts,
    sample_alphas,
    save_layouts,
)
from simyard.transit.learning.training.trainer import Trainer
from simyard.transit.samples import generate_city

TINY_SETTINGS = {
    "city_stops": (8, 12),
    "streets": "spanning",
    "n_routes": (4,),
    "max_stops": 6,
    "batch_size": 8,
    "epochs": 2,
}
TINY_SETTINGS |= {"width": 8, "depth": 1, "scorer_width": 16}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]


def make_dataset(count=16, validation_count=8, **changes):
    settings = LearningConfig(**TINY_SETTINGS | changes)
    layouts = generate_stored_layouts(settings, range(count + validation_count))
    return Dataset.from_layouts(settings, layouts[:count], layouts[count:])


def make_random_batch(settings, seed=0, count=4):
    rng = np.random.default_rng(seed)
    cities = [generate_city(10, rng, streets="spanning") for _ in range(count)]
    city_batch, graph = precompute_city_batch(cities, [Limits(4, 2, 10)] * count)
    city_indices = np.arange(count).repeat(settings.samples)
    env = ConstructionEnv(
        city_batch, city_indices, sample_alphas(settings, count, rng)[city_indices], force_linking=True
    )
    run_rollout(env, compute_uniform_logits, rng)
    return RolloutBatch.from_rollout(cities, graph, env, settings)


def load_weights(file):
    return dict(parse_policy(file).named_parameters())


@pytest.mark.parametrize("discount", [None, 0, 0.9])
def test_returns_match_prefix_costs(discount):
    batch = make_random_batch(LearningConfig(discount=discount, reward_scale=3, alpha=0.4))
    routes = batch.env.get_routes(1)
    costs = [evaluate(batch.cities[1], routes[:count], Limits(4, 2, 10), 0.4).cost for count in range(5)]
    rewards = -3 * np.diff(costs)
    expected = [-3 * costs[-1] if discount is None else rewards[t] + discount * sum(rewards[t + 1 :]) for t in range(4)]
    assert batch.returns[1] == pytest.approx(expected, abs=1e-4)


def test_rolling_baseline_starts_at_0_and_tracks_the_mean():
    settings = LearningConfig(baseline="rolling")
    baseline, batches = BASELINES["rolling"](settings), [make_random_batch(settings, seed) for seed in range(3)]
    first, second = (batch.returns.mean() for batch in batches[:2])
    assert [baseline.estimate(batch)[0, 0] for batch in batches] == pytest.approx(
        [0, first, 0.9 * first + 0.1 * second]
    )


def test_greedy_baseline_is_the_best_validation_return():
    trainer = Trainer(make_dataset(baseline="greedy", reward_scale=2))
    trainer.train()
    assert trainer.batch_records[-1]["baseline"] == pytest.approx(-2 * min(trainer.validation_costs[:2]), rel=1e-5)
    discounted = Trainer(make_dataset(64, 64, baseline="greedy", discount=0.5, epochs=1, batch_size=64))
    discounted.train()
    assert discounted.batch_records[0]["baseline"] == pytest.approx(discounted.batch_records[0]["return"], rel=0.2)


def test_group_baseline_is_leave_one_out():
    settings = LearningConfig(baseline="group", samples=3)
    batch = make_random_batch(settings)
    estimates = BASELINES["group"](settings).estimate(batch)
    assert estimates[3] == pytest.approx((batch.returns[4] + batch.returns[5]) / 2)


def test_neural_baseline_has_18_features_and_reduces_variance():
    settings = LearningConfig(n_routes=(4,))
    torch.manual_seed(0)
    baseline, batch = BASELINES["neural"](settings), make_random_batch(settings, count=24)
    cities, routes = baseline.compute_features(batch)
    alphas, trips = batch.env.networks.state["alpha"], batch.cities[0].demand * batch.cities[0].shortest_minutes
    assert cities.shape[1] + routes.shape[2] == 18
    assert cities[0, 4:6] == pytest.approx([trips[trips > 0].mean(), trips[trips > 0].std()])
    assert routes[0, 1] == pytest.approx([-1, 1, 4 * alphas[0] - 2, 2 - 4 * alphas[0]])
    for _ in range(300):
        estimates = baseline.estimate(batch)
    assert np.std(batch.returns - estimates) < np.std(batch.returns) / 2


@pytest.mark.parametrize("baseline", BASELINES)
def test_every_baseline_improves_the_policy(baseline):
    trainer = Trainer(make_dataset(96, 32, baseline=baseline, samples=4, epochs=3, lr=0.01))
    trainer.train()
    assert trainer.best_cost < 0.6 * trainer.validation_costs[0]


def test_warm_up_keeps_weights_and_freezes_statistics():
    trainer = Trainer(make_dataset(epochs=3))
    trainer.train()
    torch.testing.assert_close(
        load_weights(trainer.epoch_policies[1]), load_weights(trainer.epoch_policies[0]), rtol=0, atol=0
    )
    assert not torch.equal(
        load_weights(trainer.epoch_policies[2])["logit"], load_weights(trainer.epoch_policies[1])["logit"]
    )
    before, warmed_up, last = (dict(parse_policy(trainer.epoch_policies[epoch]).named_buffers()) for epoch in (0, 1, 3))
    assert not before["choice.mean"].any() and warmed_up["choice.mean"].any()
    torch.testing.assert_close(last, warmed_up, rtol=0, atol=0)
    assert trainer.best_epoch >= 2


def test_best_cost_belongs_to_best_policy_and_validation_is_deterministic():
    trainer = Trainer(make_dataset(baseline="none", epochs=4, lr=0.05, checkpoint_rate=2))
    trainer.train()
    assert (len(trainer.validation_records), list(trainer.epoch_policies)) == (5, [0, 2, 4])
    assert trainer.best_cost == min(trainer.validation_costs[1:])
    trainer.policy = parse_policy(trainer.best_policy)
    assert trainer.validate()["cost"] == trainer.best_cost == trainer.policy.trained_with["validation_cost"]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "changes",
    [
        {"dropout": 0.2, "n_routes": (3, 5)},
        {"baseline": "rolling", "decay": True},
        {"baseline": "greedy", "discount": 1},
    ],
)
def test_resuming_after_any_batch_gives_the_same_result(changes, device):
    checkpoints_written, cities = [], make_dataset(epochs=3, **changes)
    uninterrupted = Trainer(cities, device)
    uninterrupted.train(Checkpoints(write=checkpoints_written.append, interval_s=0))
    assert len(checkpoints_written) == 6
    for state in checkpoints_written:
        resumed, records = Trainer(cities, device), []
        resumed.train(Checkpoints(lambda state=state: state), on_record=lambda *seen, into=records: into.append(seen))
        assert (resumed.batch_records, resumed.validation_records) == (
            uninterrupted.batch_records,
            uninterrupted.validation_records,
        )
        assert len(records) == 6 + 4
        best, expected = (
            torch.load(io.BytesIO(trainer.best_policy))["weights"] for trainer in (resumed, uninterrupted)
        )
        torch.testing.assert_close(best, expected, rtol=0, atol=0)


def test_first_batch_uses_max_routes_and_validation_uses_each_count(monkeypatch):
    counts = []
    monkeypatch.setattr(
        trainer_module,
        "precompute_city_batch",
        lambda cities, limits: counts.append(limits[0].n_routes) or precompute_city_batch(cities, limits),
    )
    Trainer(make_dataset(24, 2, n_routes=(3, 6), batch_size=1, epochs=1, baseline="none")).train()
    assert (counts[:3], counts[-2:], set(counts[3:-2])) == ([3, 6, 6], [3, 6], {3, 4, 5, 6})


def test_alpha_distribution_has_atoms_at_0_and_1_unless_fixed():
    alphas = sample_alphas(LearningConfig(), 10_000, np.random.default_rng(0))
    assert [np.mean(alphas == 0), np.mean(alphas == 1), alphas.mean()] == pytest.approx([0.33, 0.33, 0.5], abs=0.02)
    assert set(sample_alphas(LearningConfig(alpha=0), 5, np.random.default_rng(0))) == {0}


def test_stored_epoch_shuffles_and_augments_each_city_once(tmp_path):
    original = make_dataset(20, city_stops=(8, 30))
    save_layouts(original.stored, tmp_path / "cities.npz")
    stored = Dataset(original.settings, original.validation, load_layouts(np.load("cities.npz")))
    rng = np.random.default_rng(0)
    first, second = ([city for index in range(3) for city in stored.get_batch(epoch, index, rng)] for epoch in (0, 1))
    city_batch = [[city.adjacency.tobytes() for city in cities] for cities in (first, second)]
    assert (
        sorted(city_batch[0]) == sorted(city_batch[1]) == sorted(layout.links.tobytes() for layout in original.stored)
    )
    assert city_batch[0] != city_batch[1]
    assert not {city.diameter_minutes for city in first} & {city.diameter_minutes for city in second}


def test_epoch_size_of_endless_and_single_city_datasets():
    endless = Trainer(make_dataset(0, 2, dataset="endless", vary_limits=True))
    endless.train()
    assert [record["cities"] for record in endless.validation_records] == [0, 18, 36]
    single = Trainer(Dataset.from_city(LearningConfig(**TINY_SETTINGS | {"dataset": "city"}), generate_city(10, 0)))
    single.train()
    assert [record["cities"] for record in single.batch_records] == [8, 16]


@pytest.mark.parametrize("optimizer", get_args(LearningConfig.model_fields["optimizer"].annotation))
def test_every_optimizer_updates_the_weights(optimizer):
    trainer = Trainer(make_dataset(2, 1, optimizer=optimizer, baseline="none", epochs=1))
    trainer.train()
    assert not torch.equal(
        load_weights(trainer.epoch_policies[0])["logit"], load_weights(trainer.epoch_policies[1])["logit"]
    )


def test_pruned_run_keeps_its_best_policy():
    trainer = Trainer(make_dataset(epochs=5))
    assert not trainer.train(should_prune=lambda costs: True)
    assert (len(trainer.validation_records), parse_policy(trainer.best_policy).trained_with["epoch"]) == (3, 2)


def test_nan_logits_raise_divergence_error():
    trainer = Trainer(make_dataset())
    trainer.policy.logit.data[0] = np.nan
    with pytest.raises(DivergenceError, match="lower --lr"):
        trainer.train()


@pytest.mark.parametrize("changes", [{"epochs": 1}, {"baseline": "group"}, {"baseline": "mean"}, {"dataset": "pickle"}])
def test_untrainable_settings_are_refused(changes):
    with pytest.raises(ValidationError):
        LearningConfig(**changes)
