"""Convert between a city's positions, metres and degrees, and trace routes along the streets."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np

from simyard.transit.city import City, compute_predecessors, trace_path
from simyard.transit.definitions import SPEED_M_PER_MIN, Array

NOMINAL_CENTER = (-30.0, 0.0)
"""The longitude and latitude given to a city whose positions are not degrees. It is in the Atlantic."""

_METRES_PER_DEGREE = 111_195.0
_MAX_SPAN_DEGREES = 5


def is_georeferenced(city: City) -> bool:
    """Return whether the positions are degrees: in range, within 5 of each other, and not around the origin."""
    span, magnitudes = np.ptp(city.positions, axis=0).max(), np.abs(city.positions)
    return bool(
        (magnitudes <= (180, 90)).all() and 0 < span < _MAX_SPAN_DEGREES and magnitudes.max() > max(2 * span, 1)
    )


def get_degree_lengths_m(latitude: float) -> Array:
    """Return the lengths of a degree of longitude and of latitude [m]. They hold across a city."""
    return np.array([_METRES_PER_DEGREE * math.cos(math.radians(latitude)), _METRES_PER_DEGREE])


def normalize_positions(city: City) -> Array:
    """Return centered positions [m], scaled so that the mean link is driven at 15 m/s."""
    centered: Array = city.positions - city.positions.mean(axis=0)
    return centered * _estimate_metres_per_unit(city)


def _estimate_metres_per_unit(city: City) -> float:
    first, second = np.nonzero(np.isfinite(city.street_minutes))
    lengths = np.hypot(*(city.positions[first] - city.positions[second]).T)
    has_length = lengths > 0
    ratios = city.street_minutes[first, second][has_length] * SPEED_M_PER_MIN / lengths[has_length]
    return float(ratios.mean()) if len(ratios) else 0.0


class StreetGeometry:
    """The stops and streets of a city, as longitude and latitude.

    Positions in other units are scaled so that the mean link is driven at 15 m/s, and moved to `NOMINAL_CENTER`.
    """

    def __init__(self, city: City) -> None:
        self.city, self.is_georeferenced = city, is_georeferenced(city)
        self._origin, self._center, self._scale = np.zeros(2), np.zeros(2), np.ones(2)
        positions = city.positions
        if not self.is_georeferenced:
            metres_per_unit = _estimate_metres_per_unit(city)
            if not metres_per_unit:  # All stops coincide, so arrange them in a circle.
                angles = np.linspace(0, 2 * np.pi, len(city), endpoint=False)
                positions, metres_per_unit = np.column_stack([np.cos(angles), np.sin(angles)]), SPEED_M_PER_MIN
            self._origin, self._center = positions.mean(axis=0), np.array(NOMINAL_CENTER)
            self._scale = metres_per_unit / get_degree_lengths_m(NOMINAL_CENTER[1])
        self.stop_points = self._convert_points(positions)

    def trace_link(self, origin: int, destination: int) -> Array:
        """Return the points along a link, including both stops. A shape serves both directions unless each has one."""
        shapes, no_shape = self.city.link_shapes, np.empty((0, 2))
        shape = shapes.get((origin, destination), shapes.get((destination, origin), no_shape)[::-1])
        return np.vstack([self.stop_points[origin], self._convert_points(shape), self.stop_points[destination]])

    def list_links(self, stops: Sequence[int]) -> list[tuple[int, int]]:
        """Return the links that a bus takes through `stops`. A leg without a link takes the shortest street path."""
        links: list[tuple[int, int]] = []
        for origin, destination in pairwise(stops):
            if self.city.has_link[origin, destination]:
                links.append((origin, destination))
            else:
                links += pairwise(trace_path(self._street_predecessors, origin, destination))
        return links

    def trace_pattern(self, stops: Sequence[int]) -> Array:
        """Return the points along the streets through `stops`."""
        return np.vstack([self.stop_points[stops[0]], *(self.trace_link(*link)[1:] for link in self.list_links(stops))])

    @cached_property
    def _street_predecessors(self) -> Array:
        return compute_predecessors(self.city.street_minutes)

    def _convert_points(self, points: Array) -> Array:
        converted: Array = (points - self._origin) * self._scale + self._center
        return converted
