"""The output directories of the Reacher flows, and the files that are assembled for them."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from simyard.errors import InputError
from simyard.reacher.config import EvalConfig, EvaluateConfig, OuConfig, SweepConfig, TrainConfig, TrajConfig
from simyard.reacher.datasets import datasetfiles
from simyard.reacher.datasets.datasetfiles import EVAL_VIEWS, PAIR_VIEWS, list_array_files
from simyard.reacher.datasets.episode_writer import write_episodes
from simyard.reacher.datasets.references import EPISODES_TYPE, StoredDataset
from simyard.runtime.reports import REPORT_PAGE
from simyard.store import Artifact
from simyard.store.exports import Destination

log = logging.getLogger(__name__)

SWEEP_TABLE_FILE = "sweep.csv"
_RESULTS_ROOT = Path("results/reacher")
_SUMMARY_FILES = (datasetfiles.MEAN_FILE, datasetfiles.STD_FILE, REPORT_PAGE, datasetfiles.META_FILE)


def get_dataset_destination(config: EvalConfig | OuConfig | TrajConfig) -> Destination:
    if isinstance(config, EvalConfig):
        return Destination(config.data_root / "eval", [*list_array_files(EVAL_VIEWS), *_SUMMARY_FILES])
    if isinstance(config, OuConfig):
        directory = config.data_root / "ou" / datasetfiles.format_ou_name(config.rho)
    else:
        directory = config.data_root / "traj" / datasetfiles.format_trajectory_name(config.delta)
    return Destination(directory, [*list_array_files(PAIR_VIEWS), *_SUMMARY_FILES])


def get_run_destination(directory: Path) -> Destination:
    return Destination(directory, [datasetfiles.CHECKPOINT_FILE, REPORT_PAGE, datasetfiles.RESULT_FILE])


def get_pairs_name(config: TrainConfig) -> str:
    return config.data_dir.name if config.data_dir else datasetfiles.format_ou_name(config.rho)


def get_train_destination(config: TrainConfig) -> Destination:
    name = datasetfiles.format_run_name(get_pairs_name(config), config)
    return get_run_destination(config.out or _RESULTS_ROOT.resolve() / name)


def get_evaluation_destination(config: EvaluateConfig) -> Destination:
    name = config.checkpoint.parent.name if config.checkpoint else "untrained"
    if config.checkpoint and config.checkpoint.name != datasetfiles.CHECKPOINT_FILE:
        name += f"_{config.checkpoint.stem}"
    directory = config.out or _RESULTS_ROOT.resolve() / "evaluate" / name
    return Destination(directory, [datasetfiles.EVALUATION_FILE, REPORT_PAGE])


def get_episodes_destination(out: Path) -> Destination:
    """Return the destination of an episode file and its report, given that file or a directory for it."""
    path = out if out.suffix.lower() in (".h5", ".hdf5") else out / "reacher.h5"
    return Destination(path.parent, [path.name, f"{path.name}.{REPORT_PAGE}"])


def get_summary_destination(root: Path, dataset_name: str) -> Destination:
    return Destination(root, [f"summary_{dataset_name}.json"], is_summary=True)


def get_sweep_destination(config: SweepConfig) -> Destination:
    return Destination(config.out, [SWEEP_TABLE_FILE, REPORT_PAGE])


def write_dataset(dataset: StoredDataset, summary: Artifact, directory: Path) -> None:
    """Write a dataset in the original's format, with the statistics and the report of its `summary`."""
    for name in _SUMMARY_FILES:
        summary[name].copy_to(directory / name)
    dataset.write_arrays(directory)


def write_episode_file(dataset: StoredDataset, summary: Artifact, names: Sequence[str], directory: Path) -> None:
    """Write rendered episodes and their report, under the two `names` of `get_episodes_destination`."""
    episode_count = dataset.poses.result["meta"]["n_episodes"]
    write_episodes(directory / names[0], episode_count, dataset.render_config, dataset.iterate_rollouts())
    summary[REPORT_PAGE].copy_to(directory / names[1])


def prepare_dataset_export(summary: Artifact, directory: Path) -> tuple[Destination, Callable[[Path], None]]:
    """Return the destination and the writer that assemble the dataset of a `summarize_dataset` artifact."""
    dataset = StoredDataset.from_summary(summary)
    if dataset.poses.result["meta"].get("type") == EPISODES_TYPE:
        destination = get_episodes_destination(directory)
        return destination, partial(write_episode_file, dataset, summary, destination.names)
    names = [*list_array_files(tuple(dataset.views)), *_SUMMARY_FILES]
    return Destination(directory, names), partial(write_dataset, dataset, summary)


def read_run_results(root: Path, dataset_name: str) -> dict[str, dict[str, Any]]:
    """Return the result.json, without its log, of every run of a dataset in `root`, by run name."""
    results = {}
    for directory in sorted(path for path in root.iterdir() if path.name.startswith(f"{dataset_name}_lamb=")):
        try:
            results[directory.name] = datasetfiles.read_json(directory / datasetfiles.RESULT_FILE)
            results[directory.name].pop("log", None)
        except InputError as error:
            log.warning("left out of the summary: %s", error)
    return results
