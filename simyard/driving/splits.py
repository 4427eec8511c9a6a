"""Selection of the training and test recordings of each location."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from simyard.driving.config import SYNTHETIC_LOCATION, EvaluateConfig, TrainConfig
from simyard.driving.scenes.discovery import find_dataset_files

Selection = dict[str, tuple[int, ...]]
"""Recording numbers by location name."""

_DEFAULT_TEST_RECORDING, _DEFAULT_TRAINING_COUNT = 4, 4


@dataclass(frozen=True)
class Split:
    train: Selection
    """Empty if nothing is trained."""
    test: Selection


def resolve_split(config: TrainConfig | EvaluateConfig) -> Split:
    """Return the recordings that `config` selects, under the dataset's spelling of each location.

    Raises:
        InputError: If a location, a map or a requested recording is missing.
    """
    is_trained = isinstance(config, TrainConfig) or config.train is not None
    needs_locations = is_trained or config.location or not config.test_location
    available = _list_available(config, config.location) if needs_locations else {}
    tested = _list_available(config, config.test_location) if config.test_location else available
    if config.test:
        test = _select_requested(config, tested, config.test)
    else:
        test = {
            name: _select_default_test(numbers) if name in available else numbers for name, numbers in tested.items()
        }
    if config.train:
        return Split(_select_requested(config, available, config.train), test)
    train = {name: _select_default_training(numbers, test.get(name, ())) for name, numbers in available.items()}
    return Split(train if is_trained else {}, test)


def _list_available(config: TrainConfig | EvaluateConfig, locations: Sequence[str]) -> Selection:
    if config.data is None:
        return {SYNTHETIC_LOCATION: tuple(range(_DEFAULT_TEST_RECORDING + 1))}
    datasets = [find_dataset_files(config.data, name) for name in locations] or [find_dataset_files(config.data, None)]
    return {files.location: tuple(files.tracks) for files in datasets}


def _select_requested(
    config: TrainConfig | EvaluateConfig, available: Selection, numbers: tuple[int, ...]
) -> Selection:
    """Return those of `numbers` that each location has. Every location and every number must be used."""
    if config.data is None:
        return {SYNTHETIC_LOCATION: numbers}
    selection = {name: tuple(number for number in numbers if number in available[name]) for name in available}
    unused_numbers = tuple(number for number in numbers if not any(number in part for part in selection.values()))
    for name, selected_numbers in selection.items():
        find_dataset_files(config.data, name, (selected_numbers or numbers) + unused_numbers)
    return selection


def _select_default_test(numbers: tuple[int, ...]) -> tuple[int, ...]:
    return (_DEFAULT_TEST_RECORDING,) if _DEFAULT_TEST_RECORDING in numbers else numbers[-1:]


def _select_default_training(numbers: tuple[int, ...], test_numbers: tuple[int, ...]) -> tuple[int, ...]:
    candidates = numbers[:_DEFAULT_TRAINING_COUNT]
    return tuple(number for number in candidates if number not in test_numbers) or candidates


def format_selection(selection: Mapping[str, Sequence[int]]) -> str:
    """Return text such as `recordings 000, 001 of A and recording 000 of B`."""
    return " and ".join(
        f"recording{'s' * (len(numbers) > 1)} {', '.join(f'{number:03d}' for number in numbers)} of {location}"
        for location, numbers in selection.items()
    )


def intersect_selections(first: Mapping[str, Sequence[int]], second: Mapping[str, Sequence[int]]) -> Selection:
    shared = {name: tuple(number for number in first[name] if number in second.get(name, ())) for name in first}
    return {name: numbers for name, numbers in shared.items() if numbers}
