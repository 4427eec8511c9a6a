"""Hyperparameter search with Optuna. The study is rebuilt from finished trials, so it needs no database."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import optuna
from numpy.random import default_rng
from optuna.distributions import FloatDistribution, IntDistribution

from simyard.errors import SimyardError
from simyard.transit.learning.config import TuningConfig

optuna.logging.set_verbosity(optuna.logging.WARNING)  # It logs every study that it creates.

SEARCH_SPACE: dict[str, FloatDistribution | IntDistribution] = {
    "lr": FloatDistribution(1e-7, 1e-2, log=True),
    "weight_decay": FloatDistribution(1e-7, 0.1, log=True),
    "dropout": FloatDistribution(0, 0.5),
    "width": IntDistribution(8, 64),
    "heads": IntDistribution(1, 8),
    "depth": IntDistribution(3, 9),
}


@dataclass(frozen=True)
class Trial:
    """The parameters and outcome of one training run."""

    params: dict[str, Any]
    state: Literal["complete", "pruned", "fail"]
    costs: list[float]
    """The validation cost at each epoch."""
    best_cost: float | None
    """The objective: the best trained policy's validation cost, or None if the trial diverged before it had one."""

    @classmethod
    def from_result(cls, result: Mapping[str, Any]) -> Self:
        return cls(result["params"], result["state"], result["costs"], result["best_cost"])


def find_best_trial(trials: Sequence[Trial]) -> int:
    """Return the index of the trial with the lowest cost.

    Raises:
        SimyardError: If no trial has a trained policy.
    """
    ranked = [(trial.best_cost, index) for index, trial in enumerate(trials) if trial.best_cost is not None]
    if not ranked:
        raise SimyardError("every trial diverged before it had a trained policy; lower --lr or --reward-scale")
    return min(ranked)[1]


def propose_parameters(config: TuningConfig, finished_trials: Sequence[Trial], trial_index: int) -> dict[str, Any]:
    """Return the parameters of trial `trial_index`: the configured ones, clipped to range, for 0, and then TPE's."""
    if not trial_index:
        return {
            name: min(max(getattr(config, name), SEARCH_SPACE[name].low), SEARCH_SPACE[name].high)
            for name in config.search
        }
    seed = int(default_rng([trial_index, config.seed]).integers(2**32))
    sampler = optuna.samplers.TPESampler(n_startup_trials=config.startup_trials, seed=seed)
    return (
        _rebuild_study(finished_trials, sampler=sampler)
        .ask({name: SEARCH_SPACE[name] for name in config.search})
        .params
    )


def create_pruner(finished_trials: Sequence[Trial], startup_trials: int) -> Callable[[list[float]], bool]:
    """Return a function of a new trial's costs that tells whether it is worse than the finished trials' median."""
    trial = _rebuild_study(finished_trials, pruner=optuna.pruners.MedianPruner(startup_trials, n_warmup_steps=1)).ask()
    reported_count = 0

    def should_prune(costs: list[float]) -> bool:
        nonlocal reported_count
        for epoch in range(reported_count, len(costs)):
            trial.report(costs[epoch], epoch)
        reported_count = len(costs)
        return trial.should_prune()

    return should_prune


def _rebuild_study(finished_trials: Sequence[Trial], **options: Any) -> optuna.Study:
    study = optuna.create_study(direction="minimize", **options)
    study.add_trials(
        optuna.trial.create_trial(
            state=optuna.trial.TrialState[trial.state.upper()],
            value=trial.best_cost if trial.state == "complete" else None,
            params=trial.params,
            distributions={name: SEARCH_SPACE[name] for name in trial.params},
            intermediate_values=dict(enumerate(trial.costs)),
        )
        for trial in finished_trials
    )
    return study
