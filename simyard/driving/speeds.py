"""Option speeds that cover the speeds in a recording."""

import math

import numpy as np

from simyard.driving.config import DEFAULT_OPTION_SPEEDS_MPS, MAX_OPTION_SPEED_MPS, MAX_SPEED_COUNT, Rules
from simyard.driving.definitions import Array
from simyard.driving.scenes import Scene

_SPACING_MPS = 2.0
_COVERED_FRACTION = 0.99
_MAX_UNCOVERED_FRACTION = 0.05


def fit_option_speeds(scene: Scene) -> tuple[float, ...]:
    """Return speeds [m/s] from 0 to at least 8 that cover 99% of each location's recorded speeds.

    They are 2 m/s apart, or 4 m/s if that would make them more than 16.
    """
    speeds = [np.quantile(values, _COVERED_FRACTION) for values in _list_speeds_by_location(scene)]
    max_speed = min(max(*speeds, DEFAULT_OPTION_SPEEDS_MPS[-1]), MAX_OPTION_SPEED_MPS)
    spacing = _SPACING_MPS * math.ceil(max_speed / _SPACING_MPS / (MAX_SPEED_COUNT - 1))
    return tuple(min(spacing * index, MAX_OPTION_SPEED_MPS) for index in range(math.ceil(max_speed / spacing) + 1))


def list_speed_warnings(scene: Scene, rules: Rules) -> list[str]:
    """Return a warning for each location where over 5% of the recorded speeds exceed the fastest option."""
    max_speed = rules.option_speeds_mps[-1]
    fractions = [np.mean(values > max_speed) for values in _list_speeds_by_location(scene)]
    return [
        f"{fraction:.0%} of the recorded speeds at {location} exceed the fastest option, {max_speed:g} m/s; "
        "see --option-speeds-mps"
        for location, fraction in zip(scene.locations, fractions, strict=True)
        if fraction > _MAX_UNCOVERED_FRACTION
    ]


def _list_speeds_by_location(scene: Scene) -> list[Array]:
    locations = scene.vehicles["location"][scene.rows["vehicle"]]
    return [scene.rows["v"][locations == index] for index in range(len(scene.locations))]
