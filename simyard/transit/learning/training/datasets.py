"""The four dataset kinds, with augmentation and the sampling of limits and alphas."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.random import Generator, default_rng

from simyard.runtime.progress import Progress
from simyard.transit.city import City, Limits
from simyard.transit.definitions import Array
from simyard.transit.learning.config import GenerationConfig, LearningConfig, ProblemConfig
from simyard.transit.learning.sources import UserCities
from simyard.transit.samples import CityLayout, generate_layout

_EPOCH_TO_VALIDATION_RATIO = 9
_STORED_STREAM, _ORDER_STREAM = 1, 2  # Separate the random streams of one seed.


def sample_layout(settings: GenerationConfig, rng: Generator) -> CityLayout:
    n_stops = int(rng.integers(settings.city_stops[0], settings.city_stops[-1], endpoint=True))
    return generate_layout(n_stops, rng, settings.streets, settings.demand)


def generate_stored_layouts(settings: GenerationConfig, indices: range) -> list[CityLayout]:
    """Generate part of the stored set. A city depends only on its index, not on how the set is sharded."""
    progress, layouts = Progress("cities", len(indices)), []
    for index in indices:
        layouts.append(sample_layout(settings, default_rng([_STORED_STREAM, index, settings.city_seed])))
        progress.advance()
    return layouts


def save_layouts(layouts: Sequence[CityLayout], path: Path) -> None:
    positions, links, demand, terminal = (np.concatenate(field, axis=None) for field in zip(*layouts, strict=True))
    sizes = [len(layout.terminal) for layout in layouts]
    np.savez(path, sizes=sizes, positions=positions, links=links, demand=demand.astype(np.float32), terminal=terminal)


def load_layouts(arrays: Mapping[str, Array]) -> list[CityLayout]:
    sizes = arrays["sizes"]
    lengths = {"positions": 2 * sizes, "links": sizes**2, "demand": sizes**2, "terminal": sizes}
    fields = (np.split(arrays[name], np.cumsum(length)[:-1]) for name, length in lengths.items())
    return [
        CityLayout(
            positions.reshape(stop_count, 2),
            links.reshape(stop_count, stop_count),
            demand.reshape(stop_count, stop_count),
            terminal,
        )
        for stop_count, positions, links, demand, terminal in zip(sizes, *fields, strict=True)
    ]


@dataclass(frozen=True)
class Dataset:
    """Validation cities, and training batches that depend only on their position in the run and the given generator."""

    settings: LearningConfig
    validation: Sequence[City]
    stored: Sequence[CityLayout | City] = ()
    """The training cities. Generated ones stay in their compact form."""

    @classmethod
    def from_city(cls, settings: LearningConfig, city: City) -> "Dataset":
        return cls(settings, [city] * settings.batch_size, [city])

    @classmethod
    def from_layouts(
        cls, settings: LearningConfig, training: Sequence[CityLayout], validation: Sequence[CityLayout]
    ) -> "Dataset":
        """Build a dataset from layouts. The endless kind needs no training layouts."""
        return cls(settings, [layout.to_city() for layout in validation], training)

    @property
    def cities_per_epoch(self) -> int:
        validation_count = len(self.validation)
        sizes = {
            "stored": len(self.stored),
            "endless": _EPOCH_TO_VALIDATION_RATIO * validation_count,
            "city": self.settings.batch_size,
            "directory": len(self.stored),
        }
        return sizes[self.settings.dataset]

    @property
    def batches_per_epoch(self) -> int:
        return math.ceil(self.cities_per_epoch / self.settings.batch_size)

    def get_batch(self, epoch: int, index: int, rng: Generator) -> Sequence[City]:
        settings = self.settings
        positions = range(self.cities_per_epoch)[index * settings.batch_size :][: settings.batch_size]
        if settings.dataset == "city":
            return [_convert_to_city(self.stored[0])] * settings.batch_size
        if settings.dataset == "endless":
            return [augment_city(sample_layout(settings, rng).to_city(), rng, rotate=False) for _ in positions]
        order = default_rng([_ORDER_STREAM, epoch, settings.seed]).permutation(len(self.stored))
        return [augment_city(_convert_to_city(self.stored[order[position]]), rng) for position in positions]


def _convert_to_city(source: CityLayout | City) -> City:
    return source if isinstance(source, City) else source.to_city()


def load_dataset(
    settings: LearningConfig,
    training_shards: Iterable[Mapping[str, Array]],
    validation_shards: Iterable[Mapping[str, Array]],
    user_cities: UserCities,
) -> Dataset:
    """Return the dataset of the user's cities where there are any, and otherwise of the shards from `save_layouts`."""
    training, validation = (
        [layout for shard in shards for layout in load_layouts(shard)]
        for shards in (training_shards, validation_shards)
    )
    if settings.dataset == "city":
        dataset = Dataset.from_city(settings, *user_cities.training)
    else:
        dataset = Dataset.from_layouts(settings, training, validation)
    return Dataset(settings, user_cities.validation or dataset.validation, user_cities.training or dataset.stored)


def augment_city(city: City, rng: Generator, *, rotate: bool = True) -> City:
    """Randomly scale a city's size and demand. With `rotate`, also rotate it and mirror it with probability 0.5."""
    scale, demand_scale = rng.uniform(0.4, 1.6), rng.uniform(0.8, 1.2)
    positions = city.positions * scale
    if rotate:
        mirror, angle = rng.choice([-1, 1]), rng.uniform(-math.pi, math.pi)
        cos, sin = math.cos(angle), math.sin(angle)
        positions = positions * [mirror, 1] @ np.array([[cos, sin], [-sin, cos]])
    return replace(
        city, positions=positions, street_minutes=city.street_minutes * scale, demand=city.demand * demand_scale
    )


def sample_alphas(problem: ProblemConfig, count: int, rng: Generator) -> Array:
    if problem.alpha is not None:
        return np.full(count, problem.alpha)
    selector, uniform_alphas = rng.random((2, count))
    return np.select([selector < 0.33, selector < 0.66], [1.0, 0.0], uniform_alphas)


def sample_limits(problem: ProblemConfig, cities: Sequence[City], n_routes: int, rng: Generator) -> list[Limits]:
    if problem.vary_limits:
        return [sample_scaled_limits(len(city), rng) for city in cities]
    return [Limits(n_routes, problem.min_stops, problem.max_stops)] * len(cities)


def sample_scaled_limits(n_stops: int, rng: Generator) -> Limits:
    """Sample limits under which routes of maximum length would cover the city 2 to 12 times."""
    max_length = max(min(round(0.6 * n_stops), 30), 3)
    max_stops = int(rng.integers(min(6, max_length), max_length, endpoint=True))
    min_stops = 2 if rng.random() < 0.35 else int(rng.integers(2, max(int(0.6 * max_stops), 2), endpoint=True))
    coverage = math.exp(rng.uniform(math.log(2), math.log(12)))
    return Limits(math.ceil(coverage * n_stops / (max_stops - 1)), min_stops, max_stops)
