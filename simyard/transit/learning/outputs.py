"""The output files of the training and tuning flows."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simyard.runtime.reports import REPORT_PAGE, summarize_output
from simyard.store.exports import Destination
from simyard.transit.learning.config import LearningConfig, TrainConfig, TuneConfig

if TYPE_CHECKING:
    from simyard.transit.learning.training.trainer import Trainer

CITIES_FILE = "cities.npz"
POLICY_FILE, HISTORY_FILE, EVALUATION_FILE = "policy.pt", "history.json", "evaluation.json"
EVENTS_FILE = "events.out.tfevents.simyard"
TRIALS_FILE, BEST_SETTINGS_FILE = "trials.csv", "best.yaml"


def format_epoch_name(epoch: int) -> str:
    return f"epoch{epoch}.pt"


def map_output_names(run_name: str, epochs: Iterable[int] = ()) -> dict[str, str]:
    """Return the name in the output directory of each file of a training run, with the weights of `epochs`."""
    names = {POLICY_FILE: f"{run_name}.pt", HISTORY_FILE: HISTORY_FILE, EVENTS_FILE: EVENTS_FILE}
    return names | {name: f"{run_name}_checkpoints/{name}" for name in map(format_epoch_name, epochs)}


def get_checkpoint_epochs(config: LearningConfig) -> range:
    """Return the epochs whose weights are saved."""
    return range(0, config.epochs + 1, config.checkpoint_rate)


def get_train_destination(config: TrainConfig) -> Destination:
    names = map_output_names(config.run_name, get_checkpoint_epochs(config)).values()
    return _get_destination(config, "train", [*names, EVALUATION_FILE])


def get_tune_destination(config: TuneConfig) -> Destination:
    return _get_destination(
        config, "tune", [*map_output_names(config.run_name).values(), TRIALS_FILE, BEST_SETTINGS_FILE]
    )


def _get_destination(config: TrainConfig | TuneConfig, command: str, names: list[str]) -> Destination:
    directory = config.out or Path(f"results/transit/{command}_seed={config.seed}").resolve()
    return Destination(directory, [*names, REPORT_PAGE])


def write_training_results(directory: Path, trainer: "Trainer") -> dict[str, Any]:
    """Write a trainer's history and policies, and return its costs. `best_cost` is None without a trained policy."""
    history = {"train": trainer.batch_records, "validation": trainer.validation_records}
    (directory / HISTORY_FILE).write_text(json.dumps(history))
    for epoch, policy in trainer.epoch_policies.items():
        (directory / format_epoch_name(epoch)).write_bytes(policy)
    if trainer.best_policy:
        (directory / POLICY_FILE).write_bytes(trainer.best_policy)
    best_cost = trainer.best_cost if trainer.best_policy else None
    return {"best_cost": best_cost, "best_epoch": trainer.best_epoch, "costs": trainer.validation_costs}


def summarize_training(directory: Path, run_name: str, result: Mapping[str, Any]) -> dict[str, Any]:
    """Return the JSON result of training or tuning: the output paths, then `result` without its provenance."""
    return summarize_output(directory, {"policy": str(directory / map_output_names(run_name)[POLICY_FILE]), **result})
