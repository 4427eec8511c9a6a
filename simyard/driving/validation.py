"""Checks of the driving flows' settings, before any work."""

from typing import Any

from simyard.config import format_flag
from simyard.driving import outputs
from simyard.driving.config import ControlConfig, EpisodeConfig, EvaluateConfig, Rules, TrainConfig
from simyard.driving.definitions import HISTORY_LENGTH
from simyard.driving.scenes import Scene
from simyard.driving.speeds import fit_option_speeds
from simyard.driving.splits import resolve_split
from simyard.errors import InputError, translate_read_errors
from simyard.runtime import devices
from simyard.runtime.entry_points import check_signature
from simyard.store.exports import ExportManifest

_MAX_RASTER_BYTES = 8e9


def validate_train_config(config: TrainConfig) -> None:
    """Raise InputError if a rollout is too large, or if a file, the device or the output directory is unusable."""
    raster_bytes = HISTORY_LENGTH * config.raster_px**2 * config.environments * config.decisions
    if config.inputs != "features" and raster_bytes > _MAX_RASTER_BYTES:
        raise InputError(
            f"a round's rasters would take {raster_bytes / 1e9:.0f} GB, "
            f"over the limit of {_MAX_RASTER_BYTES / 1e9:.0f}; lower --environments, --decisions or --raster-px"
        )
    devices.resolve_devices(config.device)
    outputs.get_train_destination(config, resolve_split(config)).check(force=config.force)


def validate_evaluate_config(config: EvaluateConfig) -> None:
    """Raise InputError if a file, the driver, the device or the output directory is unusable."""
    devices.resolve_devices(config.device)
    if config.policy:
        with translate_read_errors(policy_file := outputs.resolve_policy_file(config.policy)):
            policy_file.stat()
    check_signature(config.driver, "driver", ("observations", "masks"))
    destination = outputs.get_evaluate_destination(config, resolve_split(config))
    directory = destination.folder
    if outputs.POLICY_FILE in ExportManifest.read(directory).files and (directory / outputs.POLICY_FILE).exists():
        raise InputError(f"{directory} holds a training run, whose report would be lost; choose another --out")
    destination.check(force=config.force)


def resolve_training_rules(config: TrainConfig, train_scene: Scene) -> Rules:
    return config.select_fields(Rules, option_speeds_mps=config.option_speeds_mps or fit_option_speeds(train_scene))


def resolve_evaluation_rules(
    config: EvaluateConfig, policy_rules: dict[str, Any] | None, train_scene: Scene | None
) -> Rules:
    """Return `policy_rules` if given, else those of `config`, with the requested traffic, mask and step limit.

    Raises:
        InputError: If `config` requests another raster or other options than the policy's.
    """
    requested = config.model_dump(include={*ControlConfig.model_fields, "option_speeds_mps"}, exclude_defaults=True)
    if policy_rules:
        rules = Rules(**policy_rules)
        for name, value in requested.items():
            if value != (trained_value := getattr(rules, name)):
                raise InputError(f"{config.policy} was trained with {format_flag(name)} {trained_value}, not {value}")
    elif train_scene and not config.has_user_driver:  # A user's driver expects the environments' default options.
        rules = Rules.model_validate({"option_speeds_mps": fit_option_speeds(train_scene)} | requested)
    else:
        rules = Rules(**requested)
    return rules.model_copy(update=config.model_dump(include=set(EpisodeConfig.model_fields), exclude_none=True))
