import numpy as np
import pytest

from simyard.transit.learning.config import TuneConfig
from simyard.transit.learning.training.tuning import SEARCH_SPACE, Trial, create_pruner, propose_parameters

CONFIG = TuneConfig(search=("lr", "weight_decay"), weight_decay=0)


def run_search(best_exponent):
    trials = []
    for trial_index in range(25):
        params = propose_parameters(CONFIG, trials, trial_index)
        cost = abs(np.log10(params["lr"]) - best_exponent)
        trials.append(Trial(params, "complete", [9, cost], cost))
    return trials


def test_proposals_are_deterministic_in_range_and_approach_the_optimum():
    low, high = run_search(-6.5), run_search(-2.5)
    assert low[0].params == {"lr": 0.0016, "weight_decay": 1e-7}
    assert propose_parameters(CONFIG, low[:20], 20) == low[20].params
    assert all(
        SEARCH_SPACE[name].low <= value <= SEARCH_SPACE[name].high
        for trial in low
        for name, value in trial.params.items()
    )
    slow, fast = (np.median([trial.params["lr"] for trial in trials[10:]]) for trials in (low, high))
    assert slow < 1e-5 < 1e-4 < fast


def test_trial_worse_than_median_is_pruned_after_startup():
    finished = [Trial({}, "complete", [9, cost, cost - 1], cost - 1) for cost in (2, 3, 4)]
    others = [Trial({}, "pruned", [9, 8], 8), Trial({}, "fail", [9], None)]
    assert create_pruner(finished + others, 3)([9, 3.5])
    assert not create_pruner(finished + others, 4)([9, 3.5])
    should_prune = create_pruner(finished, 3)
    assert [should_prune([20]), should_prune([20, 2.5]), should_prune([20, 2.5, 2.4])] == [False, False, True]


@pytest.mark.parametrize("value", [0.0, 0, 1, "0.0", "8.4e-4"])
def test_numeric_decay_is_refused_and_points_to_weight_decay(value):
    with pytest.raises(ValueError, match=f"write weight_decay: {value}"):
        TuneConfig(decay=value)
    assert TuneConfig(decay="true").decay
