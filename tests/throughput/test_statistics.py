from math import log

import numpy as np
import pytest
from scipy import integrate, stats

from simyard.throughput.analysis.noisy_search import Observation, compute_posterior, select_probe
from simyard.throughput.analysis.sequential_test import estimate_change


def run_until_decided(log_ratios):
    estimates = (estimate_change(log_ratios[:count], 3) for count in range(1, len(log_ratios) + 1))
    return next((estimate.verdict for estimate in estimates if estimate.verdict != "undecided"), "undecided")


def test_interval_ends_where_the_integrated_likelihood_ratio_is_100():
    values = np.array([-0.031, -0.022, -0.035, -0.027, -0.04])
    estimate = estimate_change(values.tolist(), 3)
    statistic = stats.ttest_1samp(values, estimate.mean - estimate.radius).statistic

    def compute_density(effect_size):
        return stats.nct.pdf(statistic, 4, effect_size * 5**0.5) * stats.norm.pdf(effect_size, scale=0.02**-0.5)

    assert integrate.quad(compute_density, -2, 30)[0] / stats.t.pdf(statistic, 4) == pytest.approx(100, rel=1e-3)


@pytest.mark.parametrize("noise", [0.005, 0.015])
def test_error_rates_hold_although_every_round_is_examined(noise):
    generator = np.random.default_rng(0)
    identical, slowed = (
        [run_until_decided((mean + noise * generator.standard_t(5, 60)).tolist()) for _ in range(300)]
        for mean in (0, log(0.97))
    )
    assert identical.count("slower") + identical.count("faster") < 3
    assert identical.count("unchanged") > 285
    assert slowed.count("slower") > 285


@pytest.mark.parametrize(
    ("log_ratios", "verdict"),
    [([-0.7], "undecided"), ([0.2, 0.201, 0.2], "faster"), ([-0.01] * 9, "unchanged"), ([0.1, -0.1] * 4, "undecided")],
)
def test_verdict(log_ratios, verdict):
    assert estimate_change(log_ratios, 3).verdict == verdict


@pytest.mark.parametrize("wrong_probe_index", range(4))
def test_search_recovers_from_a_wrong_measurement(wrong_probe_index):
    for first_slow in (1, 17, 40, 64):
        observations = []
        for probe_index in range(20):
            ranges = compute_posterior(observations, 64, {30, 32}, -0.05, 0.005)
            probe = select_probe(ranges)
            assert probe not in {0, 30, 32, 64}
            is_slow = (probe >= first_slow) != (probe_index == wrong_probe_index)
            observations.append(Observation(0, probe, -0.05 * is_slow))
        assert max(ranges, key=lambda item: item.probability).slow_index == first_slow
