"""File names, output directories and recorded settings of the driving flows."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from simyard.driving.config import BASELINES, CloningConfig, EvaluateConfig, Learning, Rules, TrainConfig
from simyard.driving.splits import Selection, Split
from simyard.runtime.entry_points import split_entry_point
from simyard.runtime.reports import REPORT_PAGE
from simyard.store.digests import hash_file, hash_json
from simyard.store.exports import Destination

POLICY_FILE, HISTORY_FILE = "policy.pt", "history.json"
METRICS_FILE, EPISODES_FILE, ANIMATION_FILE = "metrics.json", "episodes.csv", "episode.gif"
SETTINGS_FILE, LOCATIONS_FILE = "settings.json", "locations.csv"
EVALUATION_FILES = (REPORT_PAGE, SETTINGS_FILE, METRICS_FILE, LOCATIONS_FILE, EPISODES_FILE, ANIMATION_FILE)

SCENE_FILE, DEMONSTRATIONS_FILE = "scene.npz", "demonstrations.npz"
CLONING_FILE, STATES_FILE = "clone.pt", "episodes.npz"

_MAX_NAMED_LOCATIONS, _MAX_NAMED_RECORDINGS = 3, 20


def resolve_policy_file(path: Path) -> Path:
    return path / POLICY_FILE if path.is_dir() else path


def get_train_destination(config: TrainConfig, split: Split) -> Destination:
    name = _join_locations(split.train) + (f"_on_{_join_locations(split.test)}" if config.test_location else "")
    default = Path(f"results/driving/{name}{_format_traffic_suffix(config)}_seed={config.seed}").resolve()
    return Destination(config.out or default, (POLICY_FILE, HISTORY_FILE, *EVALUATION_FILES))


def get_evaluate_destination(config: EvaluateConfig, split: Split) -> Destination:
    subject = config.policy.stem if config.policy else _get_driver_name(config).replace(".py:", "_").replace(":", "_")
    if config.policy and resolve_policy_file(config.policy).name == POLICY_FILE:
        subject = resolve_policy_file(config.policy).parent.name
    numbers = _list_numbers(split.test)
    recordings = (
        "-".join(map(str, numbers)) if len(numbers) <= _MAX_NAMED_RECORDINGS else _abbreviate(numbers, "recordings")
    )
    suffix = _format_traffic_suffix(config) + "_closed_loop" * config.closed_loop + "_sampled" * config.sample
    name = f"{subject}_on_{_join_locations(split.test)}_{recordings}{suffix}"
    return Destination(config.out or Path("results/driving", name).resolve(), EVALUATION_FILES)


def _join_locations(selection: Selection) -> str:
    return "+".join(selection) if len(selection) <= _MAX_NAMED_LOCATIONS else _abbreviate(list(selection), "locations")


def _abbreviate(items: list[Any], noun: str) -> str:
    """Return a short name for many items, since a file name has at most 255 bytes."""
    return f"{len(items)}_{noun}_{hash_json(items)[:6]}"


def _list_numbers(selection: Selection) -> list[int]:
    return list(dict.fromkeys(number for numbers in selection.values() for number in numbers))


def _format_traffic_suffix(config: TrainConfig | EvaluateConfig) -> str:
    return "_reactive" if config.traffic == "reactive" else ""


def _get_driver_name(config: EvaluateConfig) -> str:
    """Return `config.driver` without the directory of its file."""
    location, name = split_entry_point(config.driver or "")
    return f"{Path(location).name}:{name}" if name else location


def describe_policy_training(config: TrainConfig, split: Split, rules: Rules) -> dict[str, Any]:
    """Return the training settings that policy.pt records."""
    return _describe_training(config, split, config.select_fields(Learning)) | rules.model_dump(mode="json")


def describe_settings(
    config: TrainConfig | EvaluateConfig, split: Split, rules: Rules, trained_with: dict[str, Any] | None
) -> dict[str, Any]:
    """Return the contents of settings.json. They are part of a cache key, so they contain no paths."""
    settings = _describe_data(config, split.test, "test") | {"seed": config.seed} | rules.model_dump(mode="json")
    if isinstance(config, EvaluateConfig):
        settings["closed_loop"] = config.closed_loop
        if config.policy:
            settings |= {"sample": config.sample, "policy_digest": hash_file(resolve_policy_file(config.policy))}
        else:
            settings["driver"] = _get_driver_name(config)
        if config.has_user_driver:
            settings |= {"inputs": config.driver_inputs, "actions": config.actions}
    settings |= {} if trained_with is None else {"policy": trained_with}
    return settings | ({"bc": _describe_training(config, split, config.cloning)} if split.train else {})


def _describe_data(config: TrainConfig | EvaluateConfig, selection: Selection, role: str) -> dict[str, Any]:
    recordings = {location: list(numbers) for location, numbers in selection.items()}
    description = {"location": ",".join(selection), role: _list_numbers(selection), "recordings": recordings}
    return description | ({} if config.data else {"synthetic_s": config.synthetic_s})


def _describe_training(
    config: TrainConfig | EvaluateConfig, split: Split, settings: Learning | CloningConfig
) -> dict[str, Any]:
    data = _describe_data(config, split.train, "train") | config.model_dump(include={"ego"})
    return data | settings.model_dump(mode="json")


def combine_evaluations(evaluations: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Combine the results of `evaluate_driver` by driver, of which the first is the one under evaluation.

    Returns:
        The first driver's metrics, every driver's under `drivers`, and the same for each location under `locations`.
    """

    def combine_metrics(drivers: dict[str, Any]) -> dict[str, Any]:
        return {**next(iter(drivers.values())), "drivers": drivers}

    locations = {
        location: combine_metrics({driver: result["locations"][location] for driver, result in evaluations.items()})
        for location in next(iter(evaluations.values()))["locations"]
    }
    overall = combine_metrics({driver: result["overall"] for driver, result in evaluations.items()})
    return overall | {"locations": locations}


def list_policy_variants(rules: Rules) -> dict[str, Rules]:
    """Return the rules under which a policy is evaluated, by driver name."""
    unmasked = {} if rules.mask == "none" else {"unmasked": rules.model_copy(update={"mask": "none"})}
    return {"policy": rules, **unmasked}


def list_baselines(seed: int) -> tuple[list[str], list[int]]:
    """Return the names and seeds of the untrained baselines. Deterministic ones get 0, to share a cache entry."""
    names = [name for name in BASELINES if name != "bc"]
    return names, [seed if name == "random" else 0 for name in names]
