"""Resolve the inputs of the training and tuning flows from their settings."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from simyard.errors import InputError
from simyard.transit.city import City, Limits
from simyard.transit.cityfiles import find_cities
from simyard.transit.learning.config import ExperimentConfig, GenerationConfig, ProblemConfig, TrainConfig
from simyard.transit.sources import read_city_cached

BENCHMARK_LIMITS = {
    "mandl": Limits(6, 2, 8),
    "mandl1": Limits(6, 2, 8),
    "mumford0": Limits(12, 2, 15),
    "mumford1": Limits(15, 10, 30),
    "mumford2": Limits(56, 10, 22),
    "mumford3": Limits(60, 12, 25),
}
"""The limits that the literature uses for each benchmark city."""

TEST_CITY_COUNT = 3

_CITIES_PER_SHARD = 4096


class CityShard(NamedTuple):
    """The generated cities with indices from `start` up to, but excluding, `stop`."""

    start: int
    stop: int


class UserCities(NamedTuple):
    """The cities from the user's files. Where a list is empty, generated cities are used."""

    training: list[City]
    validation: list[City]


@dataclass(frozen=True)
class EvaluationSpec:
    """The settings and cities that determine a policy's test cases."""

    generation: GenerationConfig
    problem: ProblemConfig
    own_cities: list[City]
    """The user's cities that take the place of generated test cities."""
    test_cities: list[City]


def read_user_cities(config: ExperimentConfig) -> UserCities:
    """Read --city, --train-cities and --validation-cities. Without the last, a tenth of a directory is held out."""
    training = [read_city_cached(config.city)] if config.city else _read_directory(config.train_cities)
    validation = _read_directory(config.validation_cities)
    if config.train_cities and not validation:
        if len(training) < 2:
            raise InputError(
                f"{config.train_cities}: holds one city, which leaves none for validation; pass --validation-cities, "
                "or use --dataset city"
            )
        order = np.random.default_rng(config.city_seed).permutation(len(training))
        parts = np.split(order, [len(order) * 9 // 10])
        training, validation = ([training[index] for index in sorted(part)] for part in parts)
    return UserCities(training, validation)


def _read_directory(directory: Path | None) -> list[City]:
    return [files.read() for files in find_cities(directory)] if directory else []


def build_evaluation_spec(config: TrainConfig, user_cities: UserCities) -> EvaluationSpec:
    return EvaluationSpec(
        config.select_fields(GenerationConfig),
        config.select_fields(ProblemConfig),
        (user_cities.validation or user_cities.training)[:TEST_CITY_COUNT],
        list(map(read_city_cached, config.test_cities)),
    )


def split_city_shards(config: ExperimentConfig) -> tuple[list[CityShard], list[CityShard]]:
    """Return the generated training and validation cities, in shards of one task each."""
    city_count = 0 if config.dataset in ("city", "directory") else config.cities
    training_count = city_count if config.validation_cities else city_count * 9 // 10
    training, validation = (
        [CityShard(start, min(start + _CITIES_PER_SHARD, stop)) for start in range(first, stop, _CITIES_PER_SHARD)]
        for first, stop in ((0, training_count), (training_count, city_count))
    )
    return training if config.dataset == "stored" else [], validation
