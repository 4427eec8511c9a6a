"""Checks that refuse bad input before any work."""

import logging
from functools import cache
from pathlib import Path

from simyard.errors import InputError
from simyard.garment.config import DatasetConfig, DrapingConfig, GenerateConfig, RewardConfig, ScoreConfig
from simyard.garment.patternfiles import SPEC_SUFFIX
from simyard.garment.propsfiles import read_sim_props
from simyard.garment.rewards.evaluation.selection import read_ids
from simyard.garment.rewards.ground_truth.partitions import find_partition_prefixes
from simyard.garment.rewards.items import read_items
from simyard.garment.rewards.outputs import get_score_destination
from simyard.runtime.devices import resolve_devices

log = logging.getLogger(__name__)


def validate_dataset_config(config: DatasetConfig) -> None:
    if config.gcd_root:
        find_partition_prefixes(config.gcd_root)


def validate_reward_config(config: RewardConfig) -> None:
    """Refuse settings that would fail every item."""
    if config.chamfer_max >= 1:
        log.warning("--chamfer-max is in metres: with %g m, every good drape earns nearly 1", config.chamfer_max)
    _validate_draping_config(config)


def _validate_draping_config(config: DrapingConfig) -> None:
    if config.sim_config:
        read_sim_props(config.sim_config)
    if config.body_directories and not any(config.body_directories[0].glob("*.obj")):
        raise InputError(f"{config.body_directories[0]} must be a directory of body meshes, such as mean_all.obj")


def validate_score_config(config: ScoreConfig) -> None:
    validate_dataset_config(config)
    validate_reward_config(config)
    if config.ids:
        read_ids(config.ids, config.split, config.body_set)
    _validate_flow_inputs(config)
    get_score_destination(config).check(force=config.force)


def validate_generate_config(config: GenerateConfig) -> None:
    _validate_draping_config(config)
    _validate_flow_inputs(config)


def _validate_flow_inputs(config: ScoreConfig | GenerateConfig) -> None:
    if config.specs:
        validate_specs(config.specs)
    if not config.dask:
        resolve_devices(config.device)


def validate_specs(path: Path) -> None:
    """Refuse a source with no pattern at all, which is most likely another kind of file."""
    if path.is_dir() and (names := [entry.name for entry in path.iterdir() if _is_skipped_input(entry)]):
        _warn_of_skipped_files(path, len(names), min(names))
    first_item = None
    for item in read_items(path):
        if item.text:
            return
        first_item = first_item or item
    raise InputError(f"{path}, {first_item.error}" if first_item else f"{path} is empty")


@cache  # A command validates its flow before it is submitted and again when it starts.
def _warn_of_skipped_files(directory: Path, count: int, example_name: str) -> None:
    log.warning(
        "skipping %d files of %s that are not named <id>%s, such as %s", count, directory, SPEC_SUFFIX, example_name
    )


def _is_skipped_input(entry: Path) -> bool:
    is_read = entry.name.endswith(SPEC_SUFFIX)
    return not is_read and not entry.name.startswith(".") and entry.suffix.lower() == ".json"
