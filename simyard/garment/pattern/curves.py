"""The 2D curves that form a panel's edges."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from simyard.garment.geometry.arrays import FloatArray, compute_norms

_SAMPLE_PARAMETERS = np.linspace(0.0, 1.0, 257)
_POLYLINE_STRIDE = 8


def rotate_left(direction: FloatArray) -> FloatArray:
    """Rotate a 2D vector by 90 degrees counter-clockwise."""
    return np.array([-direction[1], direction[0]])


class Curve(ABC):
    """A parametric curve in a panel's plane [cm]."""

    @abstractmethod
    def evaluate(self, parameters: FloatArray) -> FloatArray:
        """Return the points, shape (n, 2), at parameter values from 0 (the start) to 1 (the end)."""

    @cached_property
    def _sample_points(self) -> FloatArray:
        return self.evaluate(_SAMPLE_PARAMETERS)

    @cached_property
    def _arc_lengths_cm(self) -> FloatArray:
        return np.concatenate([[0.0], compute_norms(np.diff(self._sample_points, axis=0)).cumsum()])

    @property
    def length_cm(self) -> float:
        return float(self._arc_lengths_cm[-1])

    def approximate_polyline(self) -> FloatArray:
        """Return a coarse polyline along the curve, without its end point."""
        return self._sample_points[:-1:_POLYLINE_STRIDE]

    def subdivide(self, segment_count: int) -> FloatArray:
        """Return the start points of `segment_count` segments of equal arc length."""
        return self.evaluate(
            np.interp(
                np.arange(segment_count) * self.length_cm / segment_count, self._arc_lengths_cm, _SAMPLE_PARAMETERS
            )
        )


@dataclass(frozen=True, eq=False)
class Line(Curve):
    start: FloatArray
    end: FloatArray

    def evaluate(self, parameters: FloatArray) -> FloatArray:
        return self.start + parameters[:, None] * (self.end - self.start)

    @property
    def length_cm(self) -> float:
        return math.dist(self.start, self.end)

    def approximate_polyline(self) -> FloatArray:
        return self.start[None]

    def subdivide(self, segment_count: int) -> FloatArray:
        return self.evaluate(np.arange(segment_count) / segment_count)


@dataclass(frozen=True, eq=False)
class Bezier(Curve):
    points: FloatArray
    """The start point, the control points and the end point, shape (degree + 1, 2)."""

    def evaluate(self, parameters: FloatArray) -> FloatArray:
        degree = len(self.points) - 1
        basis = [math.comb(degree, k) * parameters**k * (1 - parameters) ** (degree - k) for k in range(degree + 1)]
        return np.stack(basis, axis=1) @ self.points


@dataclass(frozen=True, eq=False)
class Arc(Curve):
    start: FloatArray
    end: FloatArray
    radius_cm: float
    """Clamped to at least half the chord length."""
    is_large_arc: bool
    is_counter_clockwise: bool

    def evaluate(self, parameters: FloatArray) -> FloatArray:
        chord = self.end - self.start
        chord_cm = math.hypot(*chord)
        radius_cm = max(self.radius_cm, chord_cm / 2)
        half_angle = math.asin(chord_cm / 2 / radius_cm)
        if self.is_large_arc:
            half_angle = math.pi - half_angle
        # Offsets are relative to the start: the distant center of a nearly straight arc would lose precision.
        relative_distances = 2 * radius_cm * np.sin(half_angle * parameters) / chord_cm
        angles = half_angle * (1 - parameters) * (-1 if self.is_counter_clockwise else 1)
        offsets: FloatArray = np.outer(relative_distances * np.cos(angles), chord) + np.outer(
            relative_distances * np.sin(angles), rotate_left(chord)
        )
        return self.start + offsets
