"""Repairing the small faults of generated patterns: crossed outlines, and missing or reversed stitches."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from simyard.garment.geometry.arrays import FloatArray, IndexArray, compute_norms, label_components
from simyard.garment.pattern.curves import Curve
from simyard.garment.pattern.model import EdgeRef, Pattern, Stitch
from simyard.garment.pattern.outline import find_intersections
from simyard.garment.patternfiles import PatternError

_MAX_CORNER_MOVE_CM = 3.0
_MOVE_DISTANCES_CM = (0.25, 0.5, 1.0, 1.5, 2.0)
_MOVE_ANGLES = np.arange(8) * np.pi / 4
_MOVE_DIRECTIONS = np.column_stack([np.cos(_MOVE_ANGLES), np.sin(_MOVE_ANGLES)])
_MAX_CROSSING_COUNT = 8
_MAX_DART_LENGTH_RATIO = 1.5
_MAX_REVERSIBLE_STITCHES = 200

CurveBuilder = Callable[[int, FloatArray], Curve]
"""Builds the edge with an index from the panel's corners, where edge k starts at corner k."""


@dataclass
class SearchBudget:
    """The outline points that a pattern's repairs may still test, which bounds them to about a second."""

    point_count: int = 400_000


def uncross_outline(corners_cm: FloatArray, build_curve: CurveBuilder, budget: SearchBudget) -> FloatArray | None:
    """Return the corners with the smallest moves found that remove all crossings, or None if those would be large."""
    initial_cm = corners_cm
    polylines = [build_curve(edge, corners_cm).approximate_polyline() for edge in range(len(corners_cm))]
    crossings = _find_crossing_edges(polylines)
    while 0 < len(crossings) <= _MAX_CROSSING_COUNT:
        for candidate_cm in _list_corner_moves(corners_cm, crossings[0]):
            budget.point_count -= (point_count := sum(map(len, polylines))) * (1 + point_count // 256)
            if budget.point_count < 0:
                return None
            if compute_norms(candidate_cm - initial_cm).max() > _MAX_CORNER_MOVE_CM:
                continue
            is_moved = (candidate_cm != corners_cm).any(axis=1)
            candidate_polylines = list(polylines)
            try:
                for edge in np.flatnonzero(is_moved | np.roll(is_moved, -1)).tolist():
                    candidate_polylines[edge] = build_curve(edge, candidate_cm).approximate_polyline()
            except PatternError:  # The move collapses an edge.
                continue
            if len(remaining := _find_crossing_edges(candidate_polylines)) < len(crossings):
                corners_cm, polylines, crossings = candidate_cm, candidate_polylines, remaining
                break
        else:
            return None
    return None if len(crossings) else corners_cm


def _find_crossing_edges(polylines: list[FloatArray]) -> IndexArray:
    segment_pairs = find_intersections(np.concatenate(polylines))
    return np.searchsorted(np.cumsum([len(polyline) for polyline in polylines]), segment_pairs, "right")


def _list_corner_moves(corners_cm: FloatArray, edges: IndexArray) -> list[FloatArray]:
    """Return copies of the corners with one end of `edges` moved, or two swapped, by increasing displacement."""
    ends = np.unique([edges, (edges + 1) % len(corners_cm)]).tolist()
    moves = [
        ([corner], corners_cm[corner] + distance_cm * direction)
        for distance_cm in _MOVE_DISTANCES_CM
        for corner in ends
        for direction in _MOVE_DIRECTIONS
    ]
    moves += [([first, second], corners_cm[[second, first]]) for first, second in combinations(ends, 2)]
    candidates = []
    for indices, positions_cm in moves:
        candidates.append(corners_cm.copy())
        candidates[-1][indices] = positions_cm
    return sorted(candidates, key=lambda candidate: round(float(compute_norms(candidate - corners_cm).max()), 6))


def close_open_darts(pattern: Pattern) -> Pattern:
    """Stitch each two adjacent free edges of similar length whose outer ends the other stitches already join."""
    corners, stitches, repairs = pattern.edge_corners, list(pattern.stitches), list(pattern.repairs)
    groups = label_components(len(corners), np.array(pattern.list_merged_corners(stitches), dtype=int).reshape(-1, 2))
    stitched_edges = pattern.stitched_edges
    for first in corners:
        curves = pattern.panels[first.panel].edges
        second = EdgeRef(first.panel, (first.edge + 1) % len(curves))
        shorter_cm, longer_cm = sorted(curves[edge].length_cm for _, edge in (first, second))
        if (
            len(curves) > 3
            and not {first, second} & stitched_edges
            and groups[corners[first][0]] == groups[corners[second][1]]
            and longer_cm <= _MAX_DART_LENGTH_RATIO * shorter_cm
        ):
            stitches.append(Stitch(first, second, start_meets_start=False))
            stitched_edges |= {first, second}
            repairs.append(f"stitched the open dart of {pattern.describe_edge(first)} to edge {second.edge}")
    return Pattern(pattern.panels, tuple(stitches), tuple(repairs))


def list_stitch_reversals(pattern: Pattern) -> list[Pattern]:
    """Return a copy of the pattern for each stitch, with that stitch's direction reversed."""
    stitches = pattern.stitches if len(pattern.stitches) <= _MAX_REVERSIBLE_STITCHES else ()
    return [
        replace(
            pattern,
            stitches=(*stitches[:index], Stitch(first, second, not start_meets_start), *stitches[index + 1 :]),
            repairs=(*pattern.repairs, f"reversed the direction of stitch {index}"),
        )
        for index, (first, second, start_meets_start) in enumerate(stitches)
    ]
