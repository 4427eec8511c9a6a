"""Evaluate a policy by sampling alone, without search."""

import time
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from numpy.random import default_rng

from simyard.transit.city import City, Limits
from simyard.transit.cost import evaluate
from simyard.transit.feasibility import violations
from simyard.transit.learning.sampling import Sampler
from simyard.transit.learning.sources import BENCHMARK_LIMITS, TEST_CITY_COUNT, EvaluationSpec
from simyard.transit.learning.training.datasets import sample_layout, sample_limits

if TYPE_CHECKING:
    from simyard.transit.learning.model.policy import Policy

ALPHAS = (0.0, 0.5, 1.0)

_TEST_STREAM = 5  # Separates the test cities' random stream from the others of the same seed.


def build_test_cases(spec: EvaluationSpec) -> list[tuple[City, Limits]]:
    """Return the test cities with their limits: `own_cities` or unseen generated ones, then `test_cities`."""
    generation, problem, test_cities = spec.generation, spec.problem, spec.test_cities
    rng = default_rng([_TEST_STREAM, 0, generation.city_seed])
    cities = spec.own_cities or [
        sample_layout(generation, rng).to_city(f"generated {index + 1}") for index in range(TEST_CITY_COUNT)
    ]
    limits = sample_limits(problem, cities, problem.n_routes[-1], rng)
    for city, sampled_limits in zip(
        test_cities, sample_limits(problem, test_cities, problem.n_routes[-1], rng), strict=True
    ):
        limits.append(BENCHMARK_LIMITS.get(city.name.lower(), sampled_limits))
    return list(zip(cities + test_cities, limits, strict=True))


def evaluate_best_sample(
    policy: "Policy | None",
    city: City,
    limits: Limits,
    alpha: float,
    count: int = 100,
    seed: int = 0,
    *,
    force_linking: bool = False,
) -> dict[str, Any]:
    """Return the best of `count` sampled networks (LC-100 by default), its exact score, and the sampling time."""
    started_s = time.monotonic()
    routes = Sampler(policy, city, limits, alpha, force_linking=force_linking).best(count, seed).routes
    seconds = time.monotonic() - started_s
    score = asdict(evaluate(city, routes, limits, alpha))
    feasible = not violations(city, routes, limits)
    return {"city": city.name, "alpha": alpha, **score, "feasible": feasible, "seconds": seconds, "routes": routes}
