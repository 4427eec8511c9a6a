"""The validated sewing pattern model, in centimeters."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from simyard.garment.geometry.arrays import FloatArray
from simyard.garment.pattern.curves import Curve
from simyard.garment.patternfiles import describe_panel


@dataclass(frozen=True, eq=False)
class Panel:
    """A flat piece of cloth and its initial placement."""

    name: str
    edges: tuple[Curve, ...]
    """One closed loop. Its winding order gives the cloth's outer side by the right-hand rule."""
    edge_labels: tuple[str | None, ...]
    area_cm2: float
    rotation: FloatArray
    """A rotation matrix, shape (3, 3)."""
    translation_cm: FloatArray
    label: str | None

    def transform_to_world(self, flat_cm: FloatArray) -> FloatArray:
        """Map points of the panel's plane, shape (n, 2), to their initial positions, shape (n, 3)."""
        return flat_cm @ self.rotation[:, :2].T + self.translation_cm


class EdgeRef(NamedTuple):
    """An edge, identified by its indices in `Pattern.panels` and `Panel.edges`."""

    panel: int
    edge: int


class Stitch(NamedTuple):
    """Two edges that are sewn together. By default the start of one meets the end of the other."""

    first: EdgeRef
    second: EdgeRef
    start_meets_start: bool


@dataclass(frozen=True, eq=False)
class Pattern:
    """A validated sewing pattern [cm]."""

    panels: tuple[Panel, ...]
    stitches: tuple[Stitch, ...]
    repairs: tuple[str, ...] = ()
    """A description of each fault that was repaired while parsing."""

    @property
    def area_cm2(self) -> float:
        return math.fsum(panel.area_cm2 for panel in self.panels)

    @cached_property
    def canonical_panel_order(self) -> list[int]:
        """The panel indices, sorted by geometry so that names, labels and file order have no effect on a drape."""
        parameters = np.linspace(0.0, 1.0, 4)[:-1]
        keys = [
            (
                panel.translation_cm.tolist(),
                panel.rotation.tolist(),
                [curve.evaluate(parameters).tolist() for curve in panel.edges],
            )
            for panel in self.panels
        ]
        ranks = np.zeros(len(keys), dtype=int)
        ranks[sorted(range(len(keys)), key=keys.__getitem__)] = np.cumsum(
            [0, *(a != b for a, b in pairwise(sorted(keys)))]
        )
        neighbors: list[list[tuple[int, ...]]] = [[] for _ in keys]  # These distinguish coincident panels.
        for first, second, start_meets_start in self.stitches:
            for own, other in ((first, second), (second, first)):
                neighbors[own.panel].append((own.edge, ranks[other.panel], other.edge, start_meets_start))
        return sorted(range(len(keys)), key=lambda index: (ranks[index], sorted(neighbors[index])))

    @cached_property
    def stitched_edges(self) -> frozenset[EdgeRef]:
        return frozenset(edge_ref for stitch in self.stitches for edge_ref in stitch[:2])

    @cached_property
    def edge_corners(self) -> dict[EdgeRef, tuple[int, int]]:
        """Each edge's start and end corner. Corners are numbered across all panels."""
        corners: dict[EdgeRef, tuple[int, int]] = {}
        for index, panel in enumerate(self.panels):
            offset, count = len(corners), len(panel.edges)
            corners |= {EdgeRef(index, edge): (offset + edge, offset + (edge + 1) % count) for edge in range(count)}
        return corners

    def list_merged_corners(self, stitches: Iterable[Stitch]) -> list[tuple[int, int]]:
        """Return the pairs of corners that `stitches` join."""
        return [
            pair
            for first, second, start_meets_start in stitches
            for pair in zip(
                self.edge_corners[first], self.edge_corners[second][:: 1 if start_meets_start else -1], strict=True
            )
        ]

    def describe_edge(self, edge_ref: EdgeRef) -> str:
        return describe_panel(self.panels[edge_ref.panel].name, edge_ref.edge)
