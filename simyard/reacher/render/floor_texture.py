"""The floor's texture, generated as MuJoCo does and filtered as GL does: trilinearly, in 8-bit fixed point."""

import math

import numpy as np
from numpy.typing import NDArray

from simyard.reacher.config import SceneConfig

Levels = NDArray[np.int64]

_TEXTURE_SIZE = 300
_EDGE_COLOUR = (0.2, 0.3, 0.4)
_REPEATS_PER_METRE = 0.5
_CENTRE_COORDINATE = {"plain": 0.15, "checker": 0.5}
"""The texture coordinate at the origin. Since MuJoCo 3.12 the floor starts at the texture's corner."""


def _generate_texture(config: SceneConfig) -> Levels:
    palette = (255 * np.array([config.floor_color, config.checker_color, _EDGE_COLOUR])).astype(np.int64)
    is_second_half = np.arange(_TEXTURE_SIZE) >= _TEXTURE_SIZE // 2
    indices = (is_second_half[:, None] ^ is_second_half).astype(np.int64)
    indices[[0, -1]] = indices[:, [0, -1]] = 2
    texture: Levels = palette[indices]
    return texture


def _interpolate(first: Levels, second: Levels, weight: Levels | int) -> Levels:
    """Blend by `weight` / 256."""
    blended: Levels = first + ((second - first) * weight + 128 >> 8)
    return blended


def _filter_bilinear(texture: Levels, coordinates: NDArray[np.float64]) -> Levels:
    """Sample a repeating texture on the grid that has `coordinates` along both axes."""
    indices, weights = np.divmod(np.rint(256 * (coordinates * len(texture) - 0.5)).astype(np.int64), 256)
    low, high = indices % len(texture), (indices + 1) % len(texture)
    columns = _interpolate(texture[:, low], texture[:, high], weights[:, None])
    return _interpolate(columns[low], columns[high], weights[:, None, None])


def _downsample(texture: Levels) -> Levels:
    size = len(texture) // 2
    return _filter_bilinear(texture, (np.arange(size) + 0.5) / size)


def sample_floor_texture(config: SceneConfig, positions: NDArray[np.float64]) -> Levels:
    """Return the 8-bit colour at each pixel's centre, shape (size, size, 3).

    Args:
        config: The kind of floor, and its colours.
        positions: The x of each column's centre on the floor [m], which is also minus the y of each row's.
    """
    coordinates = _CENTRE_COORDINATE[config.floor] + _REPEATS_PER_METRE * positions
    # The level of detail is half of a piecewise linear log2 of the squared number of texels in a pixel.
    mantissa, exponent = math.frexp(((coordinates[1] - coordinates[0]) * _TEXTURE_SIZE) ** 2)
    level, weight = divmod(int(128 * max(exponent - 2 + 2 * mantissa, 0)), 256)
    texture = _generate_texture(config)
    for _ in range(level):
        texture = _downsample(texture)
    fine, coarse = (_filter_bilinear(mipmap, coordinates) for mipmap in (texture, _downsample(texture)))
    return _interpolate(fine, coarse, weight)
