"""The tasks of the hyperparameter search."""

import logging
from typing import Any

import yaml

from simyard.runtime.reports import write_csv
from simyard.store import Artifact, Workspace, get_library_versions
from simyard.tasks import step
from simyard.transit.learning import outputs
from simyard.transit.learning.config import LearningConfig, TuningConfig
from simyard.transit.learning.sources import UserCities

log = logging.getLogger(__name__)


@step(gpu=True, spread=True, label="run trial {trial_index}")
def run_trial(
    work: Workspace,
    training_shards: list[Artifact],
    validation_shards: list[Artifact],
    user_cities: UserCities,
    tuning: TuningConfig,
    trial_index: int,
    earlier_trials: list[Artifact],
    device: str,
) -> dict[str, Any]:
    """Train with parameters proposed from the earlier trials, and stop early if the costs are worse than theirs."""
    from simyard.transit.learning.environment.rollouts import DivergenceError
    from simyard.transit.learning.training.datasets import load_dataset
    from simyard.transit.learning.training.eventfiles import open_scalar_log
    from simyard.transit.learning.training.trainer import Trainer
    from simyard.transit.learning.training.tuning import Trial, create_pruner, propose_parameters

    finished_trials = [Trial.from_result(trial.result) for trial in earlier_trials]
    params = propose_parameters(tuning, finished_trials, trial_index)
    should_prune = create_pruner(finished_trials, tuning.startup_trials)
    training = (shard[outputs.CITIES_FILE].load() for shard in training_shards)
    validation = (shard[outputs.CITIES_FILE].load() for shard in validation_shards)
    dataset = load_dataset(tuning.select_fields(LearningConfig, **params), training, validation, user_cities)
    trainer = Trainer(dataset, device, save_epoch_policies=False)
    with open_scalar_log(work.folder / outputs.EVENTS_FILE) as log_record:
        try:
            is_complete = trainer.train(work.checkpoints, on_record=log_record, should_prune=should_prune)
            state = "complete" if is_complete else "pruned"
        except DivergenceError:
            state = "fail"
    log.info("trial %d: %s, best cost %.4f", trial_index, state, trainer.best_cost)
    return outputs.write_training_results(work.folder, trainer) | {"state": state, "params": params}


@step()
def report_tuning(
    work: Workspace, settings: dict[str, Any], trial_runs: list[Artifact], run_name: str
) -> dict[str, Any]:
    """Rank the trials, and collect the best one's policy, scalars and settings."""
    from simyard.transit.learning import reports
    from simyard.transit.learning.training.tuning import Trial, find_best_trial

    trials = [Trial.from_result(run.result) for run in trial_runs]
    best_index = find_best_trial(trials)
    best_run, best_settings = trial_runs[best_index], settings | trials[best_index].params
    write_csv(work.folder / outputs.TRIALS_FILE, reports.get_trial_rows(trials))
    (work.folder / outputs.BEST_SETTINGS_FILE).write_text(yaml.safe_dump(best_settings))
    for source, target in outputs.map_output_names(run_name).items():
        best_run[source].copy_to(work.folder / target)

    report = reports.build_tuning_report(trials, best_index)
    reports.add_curves(report, best_run[outputs.HISTORY_FILE].load())
    report.add_settings(best_settings, "Settings of the best trial")
    report.save(work.folder)
    return {
        "best_cost": best_run.result["best_cost"],
        "best_epoch": best_run.result["best_epoch"],
        "trials": len(trials),
        "pruned": sum(trial.state == "pruned" for trial in trials),
        "best_trial": best_index,
        "best_params": trials[best_index].params,
        "provenance": {"versions": get_library_versions(["simyard", "torch"])},
    }
