from dataclasses import replace

import numpy as np
import pytest
import torch

from simyard.errors import InputError
from simyard.transit.city import Limits
from simyard.transit.cityfiles import read_city
from simyard.transit.config import Search
from simyard.transit.design import design
from simyard.transit.feasibility import violations
from simyard.transit.learning.config import ArchitectureConfig
from simyard.transit.learning.environment.construction import ConstructionEnv
from simyard.transit.learning.environment.graph_features import precompute_city_batch
from simyard.transit.learning.environment.rollouts import run_rollout
from simyard.transit.learning.evaluation import evaluate_best_sample
from simyard.transit.learning.model.layers import StandardizedLinear, freeze_statistics
from simyard.transit.learning.model.policy import create_policy
from simyard.transit.learning.policyfiles import SHIPPED_POLICY, load_policy, serialize_policy
from simyard.transit.learning.sampling import Sampler
from simyard.transit.learning.sources import BENCHMARK_LIMITS
from simyard.transit.samples import generate_city

LIMITS = Limits(4, 2, 8)


@pytest.fixture(scope="module")
def shipped():
    return load_policy()


def compute_last_city_logits(policy, cities):
    """Return the last city's logits along a construction in which every network takes its first action."""
    city_batch, graph = precompute_city_batch(cities, [LIMITS] * len(cities))
    env = ConstructionEnv(city_batch, np.arange(len(cities)), np.full(len(cities), 0.5))
    score, logits = policy.create_logit_function(graph), []
    while len((legal_actions := env.list_actions())[1]):
        offsets = env.actions.offsets
        logits.append(score(*legal_actions)[offsets[-2] :])
        env.apply_actions(np.where(np.diff(offsets), offsets[:-1], -1))
    return np.concatenate(logits)


def test_logits_are_independent_of_other_cities_in_the_batch(shipped):
    city = generate_city(15, 0)
    unbatched = compute_last_city_logits(shipped, [city])
    assert unbatched.std() > 1
    assert compute_last_city_logits(shipped, [generate_city(40, 1), generate_city(9, 2), city]) == pytest.approx(
        unbatched, abs=1e-3
    )


def test_logits_are_invariant_to_position_and_demand_units(shipped):
    city = generate_city(15, 0, streets="spanning")
    other = replace(city, positions=city.positions / 1e5 + 40, demand=city.demand * 1e6)
    assert compute_last_city_logits(shipped, [other]) == pytest.approx(
        compute_last_city_logits(shipped, [city]), abs=1e-3
    )


def test_zero_time_links_give_finite_logits(shipped):
    city = generate_city(15, 0, streets="spanning")
    zero_time_city = replace(city, street_minutes=np.where(city.street_minutes < 7, 0, city.street_minutes))
    assert np.isfinite(compute_last_city_logits(shipped, [zero_time_city])).all()


def test_trace_gradients_match_autograd():
    """Compare gradients with respect to the first stop's logits against autograd through the full softmax."""
    n, count = 12, 20_000
    logit_offsets = torch.linspace(-1.5, 1.5, n, requires_grad=True)
    city_batch, _ = precompute_city_batch([generate_city(n, 0)], [Limits(1, 2, 2)])
    env, is_first_step = ConstructionEnv(city_batch, np.zeros(count, int), np.ones(count)), []

    def logits(features, nodes):  # After the first stop, the first neighbour is certain.
        is_first_step.append(not is_first_step)
        return logit_offsets.detach().numpy()[nodes] if is_first_step[-1] else -1000 * nodes.astype(np.float32)

    trace = run_rollout(env, logits, np.random.default_rng(0), record_trace=True)
    selected, rewards = env.networks.routes[:, 0, 0].astype(int), np.arange(n) % 3 - 1.0
    exact = logit_offsets.log_softmax(0)
    assert trace.log_probabilities.sum(axis=(1, 2)) == pytest.approx(exact.detach().numpy()[selected], abs=1e-5)
    assert np.bincount(selected) / count == pytest.approx(exact.exp().detach().numpy(), abs=0.01)

    terms = trace.terms
    (reward_gradient,) = torch.autograd.grad(
        exact[selected] @ torch.tensor(rewards[selected]).float(), logit_offsets, retain_graph=True
    )
    (entropy_gradient,) = torch.autograd.grad(-exact.exp() @ exact, logit_offsets)
    estimate = np.bincount(trace.nodes, terms["log_probability"] * rewards[selected][terms["network_index"]])
    assert estimate / count == pytest.approx(reward_gradient.numpy() / count, abs=2e-3)
    assert np.bincount(trace.nodes, terms["entropy"]) / count == pytest.approx(entropy_gradient.numpy(), abs=1e-2)


def test_running_statistics_match_inputs_until_frozen():
    features = torch.randn(100, 3, generator=torch.Generator().manual_seed(0)) * torch.tensor([5, 0.1, 0]) + 7
    layer = StandardizedLinear(3, 4)
    for part in features.split([10, 1, 89]):
        layer.update_statistics(part)
    freeze_statistics(layer)
    layer.update_statistics(features * 100)
    deviations = torch.tensor([*features.std(0, correction=0)[:2], 1])
    expected = torch.nn.functional.linear((features + 1 - features.mean(0)) / deviations, layer.weight, layer.bias)
    torch.testing.assert_close(layer(features + 1), expected, atol=1e-4, rtol=1e-4)


def test_policy_round_trips_through_file_or_directory(tmp_path):
    policy, city = create_policy(ArchitectureConfig(width=10, heads=3, depth=1), 4), generate_city(10, 0)
    (tmp_path / "mine.pt").write_bytes(serialize_policy(policy, epoch=3))
    for loaded in (load_policy(tmp_path), load_policy("mine.pt")):
        assert loaded.trained_with == {"epoch": 3}
        assert (compute_last_city_logits(loaded, [city]) == compute_last_city_logits(policy, [city])).all()


def test_invalid_policy_files_are_refused(tmp_path):
    content = SHIPPED_POLICY.read_bytes()
    middle = len(content) // 2
    torch.save({"weights": torch.ones(2)}, "other.pt")
    torch.save(torch.load(SHIPPED_POLICY) | {"version": 99}, "newer.pt")
    (tmp_path / "cut.pt").write_bytes(content[:middle])
    (tmp_path / "flipped.pt").write_bytes(content[:middle] + bytes(200) + content[middle + 200 :])
    causes = {"other.pt": "not a policy", "cut.pt": "damaged", "flipped.pt": "damaged", "newer.pt": "newer simyard"}
    for name, cause in (causes | {"absent.pt": "No such file", ".": "holds 4 .pt files"}).items():
        with pytest.raises(InputError, match=cause):
            load_policy(name)


def test_nan_weights_are_refused(tmp_path):
    policy = create_policy(ArchitectureConfig(), 0)
    policy.logit.data[0] = float("nan")
    (tmp_path / "nan.pt").write_bytes(serialize_policy(policy))
    with pytest.raises(InputError, match="NaN or infinite"):
        load_policy("nan.pt")


def test_bit_flip_is_harmless_or_refused(tmp_path, shipped):
    rng, content, refused_count = np.random.default_rng(0), SHIPPED_POLICY.read_bytes(), 0
    for index in rng.integers(-5000, 500, 60):  # The archive's directory and first header, which no checksum covers.
        corrupted = bytearray(content)
        corrupted[index] ^= 1 << rng.integers(8)
        (tmp_path / "changed.pt").write_bytes(corrupted)
        try:
            assert torch.equal(load_policy("changed.pt").logit, shipped.logit)
        except InputError:
            refused_count += 1
    assert refused_count > 10


def test_bundled_policy_follows_alpha_and_beats_random_on_a_large_city(shipped):
    city, limits = generate_city(150, 12345, streets="spanning"), Limits(40, 8, 25)
    operator, passenger = (evaluate_best_sample(shipped, city, limits, alpha, 4) for alpha in (0, 1))
    assert operator["feasible"] and passenger["feasible"]
    assert operator["C_o"] < passenger["C_o"] / 2
    assert operator["cost"] < evaluate_best_sample(None, city, limits, 0, 4, force_linking=True)["cost"] / 2
    assert passenger["cost"] < evaluate_best_sample(None, city, limits, 1, 4, force_linking=True)["cost"] * 0.97


def test_bundled_policy_handles_irregular_cities_and_greedy_is_deterministic(shipped):
    for seed in (900, 901, 903):  # The last has 11 non-terminals.
        city, limits = generate_city(30, seed, streets="grid8", demand="irregular"), Limits(8, 3, 12)
        sampler = Sampler(shipped, city, limits)
        assert not violations(city, sampler.best(20).routes, limits)
        assert sampler.greedy() == sampler.greedy()
        assert sampler.greedy().cost < Sampler(None, city, limits).best(20).cost


@pytest.mark.parametrize(
    ("name", "published"),
    [("Mandl", (0.697, 0.558, 0.328)), ("Mumford0", (0.847, 0.916, 0.721)), ("Mumford1", (1.747, 1.272, 0.573))],
)
def test_lc_100_is_within_10_percent_of_published_cost(shipped, reference, name, published):
    city = read_city(reference / "transit" / "mumford_format" / name)
    for alpha, cost in zip((0, 0.5, 1), published, strict=True):
        best = evaluate_best_sample(shipped, city, BENCHMARK_LIMITS[name.lower()], alpha)
        assert best["feasible"]
        assert best["cost"] < 1.1 * cost


def test_lc_forces_linking_when_no_sample_is_feasible(tmp_path):
    policy = create_policy(ArchitectureConfig(), 0)
    city = generate_city(40, 0, streets="grid8")
    limits = Limits(7, 2, 14)
    (tmp_path / "untrained.pt").write_bytes(serialize_policy(policy))
    assert not Sampler(policy, city, limits).best(1).feasible
    result = design(city, limits, 0.5, Search(method="lc", evaluations=1), policy=tmp_path / "untrained.pt")
    assert not violations(city, result.routes, limits)
