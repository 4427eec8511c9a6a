"""Checks that the training and tuning flows make before any work."""

from simyard.errors import InputError
from simyard.runtime.devices import resolve_devices
from simyard.transit.city import Limits
from simyard.transit.feasibility import check_limits
from simyard.transit.learning.config import ExperimentConfig, TrainConfig, TuneConfig
from simyard.transit.learning.outputs import get_checkpoint_epochs, get_train_destination, get_tune_destination
from simyard.transit.learning.sources import BENCHMARK_LIMITS, read_user_cities, split_city_shards
from simyard.transit.sources import read_city_cached

_MAX_CHECKPOINT_EPOCHS = 1000
_MAX_MEMORY_BYTES = 8e9
# Memory for each pair of stops.
_LAYOUT_PAIR_BYTES, _CITY_PAIR_BYTES, _FEATURE_PAIR_BYTES = 5, 45, 40


def validate_train_config(config: TrainConfig) -> None:
    """Check the device, the cities, the limits, memory use and the output directory."""
    resolve_devices(config.device)
    _validate_experiment(config)
    if (checkpoint_count := len(get_checkpoint_epochs(config)) - 1) > _MAX_CHECKPOINT_EPOCHS:
        raise InputError(
            f"the weights of {checkpoint_count:,} epochs would be saved, over the limit of "
            f"{_MAX_CHECKPOINT_EPOCHS:,}; raise --checkpoint-rate from {config.checkpoint_rate}"
        )
    default_limits = None if config.vary_limits else Limits(config.n_routes[-1], config.min_stops, config.max_stops)
    for city in map(read_city_cached, config.test_cities):
        if limits := BENCHMARK_LIMITS.get(city.name.lower(), default_limits):
            check_limits(city, limits)
    get_train_destination(config).check(force=config.force)


def validate_tune_config(config: TuneConfig) -> None:
    """Check the device, the cities, the limits, memory use and the output directory."""
    if not config.dask:
        resolve_devices(config.device)
    _validate_experiment(config)
    get_tune_destination(config).check(force=config.force)


def _validate_experiment(config: ExperimentConfig) -> None:
    limits = Limits(config.n_routes[0], config.min_stops, config.max_stops)
    user_cities, (min_size, max_size) = read_user_cities(config), (config.city_stops[0], config.city_stops[-1])
    if user_cities.training:
        min_size, max_size = min(map(len, user_cities.training)), max(map(len, user_cities.training))
    for city in [] if config.vary_limits else user_cities.training + user_cities.validation:
        try:
            check_limits(city, limits)
        except InputError as error:
            raise InputError(f"{error}, or pass --vary-limits") from None
    if not config.vary_limits and not user_cities.training:
        if limits.min_stops > min_size:
            raise InputError(f"--min-stops {limits.min_stops} is more than a city's {min_size} stops")
        if (max_connected := limits.n_routes * (limits.max_stops - 1) + 1) < max_size:
            raise InputError(
                f"{limits.n_routes} routes of {limits.max_stops} stops can join {max_connected} stops, but a city has "
                f"up to {max_size}; raise --n-routes or --max-stops, or pass --vary-limits"
            )
    training_count, validation_count = (
        sum(shard.stop - shard.start for shard in shards) for shards in split_city_shards(config)
    )
    mean_pair_count = (min_size**2 + min_size * max_size + max_size**2) / 3
    dataset_bytes = (training_count * _LAYOUT_PAIR_BYTES + validation_count * _CITY_PAIR_BYTES) * mean_pair_count
    batch_size = min(config.batch_size, len(user_cities.training)) if config.train_cities else config.batch_size
    batch_bytes = batch_size * max_size**2 * (4 * _FEATURE_PAIR_BYTES + _CITY_PAIR_BYTES + 4 * config.samples)
    for size_bytes, advice in (
        (dataset_bytes, f"the cities; lower --cities from {config.cities:,}"),
        (batch_bytes, f"a batch; lower --batch-size from {config.batch_size:,}"),
    ):
        if size_bytes > _MAX_MEMORY_BYTES:
            raise InputError(f"{size_bytes / 1e9:,.0f} GB of memory, over the limit of 8, would be needed for {advice}")
