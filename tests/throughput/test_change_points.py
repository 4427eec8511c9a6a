import numpy as np
import pytest

from simyard.throughput.analysis.change_points import find_change_points
from tests.throughput.histories import GO1, YAM, simulate_history


def find_drops(rates, *min_change_pct):
    return [change for change in find_change_points(rates, *min_change_pct) if change.change_pct < 0]


@pytest.mark.parametrize(("rates", "first", "pct"), [(GO1, 64, -19), (YAM, 38, -15)])
def test_real_regressions_are_reported_from_third_run_until_recovery(rates, first, pct):
    assert len(rates) == 141
    for run_count in range(142):
        expected = [(first, run_count <= 88)] if run_count >= first + 3 else []
        assert [(drop.start, drop.is_unresolved) for drop in find_drops(rates[:run_count])] == expected
    assert find_drops(rates)[0].change_pct == pytest.approx(pct, abs=0.6)


def test_ten_percent_drops_are_found_within_three_runs():
    generator = np.random.default_rng(11)
    is_detected = [
        start in [drop.start for drop in find_drops(simulate_history(generator, start + 3, drop=0.1, drop_at=start))]
        for start in generator.integers(10, 100, 400)
    ]
    assert np.mean(is_detected) >= 0.95


@pytest.mark.parametrize("noise", [0.004, 0.03, 0.1])
def test_false_alarms_stay_under_one_in_500_runs(noise):
    generator = np.random.default_rng(12)
    assert sum(len(find_drops(simulate_history(generator, 125, noise=noise))) for _ in range(80)) < 80 * 125 / 500


def test_small_drop_needs_six_runs():
    assert find_drops([100] * 10 + [93] * 5) == []
    assert [(drop.start, drop.confirmed_index) for drop in find_drops([100] * 10 + [93] * 6)] == [(10, 15)]
    assert find_drops([100] * 10 + [93] * 20, 8) == []


def test_transient_drop_is_excluded_from_onset():
    assert [drop.start for drop in find_drops([100] * 10 + [93.5] + [90] * 6)] == [11]


def test_gradual_drift_is_detected():
    [first, *_] = find_drops([100] * 30 + [100 * 0.997**run for run in range(60)])
    assert first.is_unresolved
    assert first.change_pct < -5


def test_drop_is_unresolved_until_its_previous_level_returns():
    levels = [100] * 8 + [80] * 8 + [60] * 8
    assert [(drop.start, drop.is_unresolved) for drop in find_drops(levels)] == [(8, True), (16, True)]
    assert [drop.is_unresolved for drop in find_drops(levels + [80] * 8)] == [True, False]
    assert [drop.is_unresolved for drop in find_drops(levels + [100] * 8 + [70] * 8)] == [False, False, True]


@pytest.mark.parametrize("spike", [[150], [150, 150], [10], [10, 10]])
def test_transient_outliers_are_ignored(spike):
    assert find_change_points([100] * 10 + spike + [100] * 10) == []


def test_early_drop_has_correct_onset():
    assert [drop.start for drop in find_drops([100] * 2 + [50] * 10)] == [2]


def test_intermittent_drop_is_detected():
    assert [drop.start for drop in find_drops([100] * 20 + [80, 80, 100] * 10)] == [20]


def test_end_of_brief_rise_is_not_a_drop():
    assert find_change_points([100] * 15 + [130] * 3 + [100] * 22) == []
    assert [drop.start for drop in find_drops([100] * 15 + [130] * 3 + [70] * 5)] == [18]
