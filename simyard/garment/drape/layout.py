"""Inferring from a pattern's placement and stitches what its labels would state: sleeves, legs, waist and neckline."""

from collections import defaultdict
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from simyard.garment.body.model import Body, BodyPart
from simyard.garment.geometry.arrays import BoolArray, FloatArray, IndexArray, label_components
from simyard.garment.pattern.model import EdgeRef, Pattern

ARM_PARTS = (BodyPart.LEFT_ARM, BodyPart.RIGHT_ARM)
LEG_PARTS = (BodyPart.LEFT_LEG, BodyPart.RIGHT_LEG)

_EDGE_PARAMETERS = np.linspace(0.0, 1.0, 5)
_PART_SAMPLE_COUNT = 256
_MIDLINE_MARGIN_CM = 3.0
_MIN_SLEEVE_OVERHANG_CM = 1.0
_MIN_BODICE_RISE_CM = 7.0
"""How far above the waist a bodice reaches; a flared skirt may be placed slightly above it."""
_MAX_WAISTBAND_HEIGHT_CM = 25.0
_MAX_WAIST_OFFSET_CM = 45.0
"""A piece whose top is placed further below the waist is not a lower garment."""


class Layout(NamedTuple):
    """The role of a pattern's panels and edges on a body. It depends on no label, name or order."""

    panel_parts: IndexArray
    """Each panel's `BodyPart`."""
    has_trouser_legs: BoolArray
    """Whether each panel's piece has a separate opening for each leg."""
    attached_edges: dict[str, list[EdgeRef]]
    """The edges of `lower_interface`, `strapless_top` and `collar`, which covers both sides of the neckline."""


@lru_cache(maxsize=8)
def sample_body_parts_cm(body: Body) -> dict[BodyPart, FloatArray]:
    """Return a subsample of the vertices of the trunk and of each limb that the body has."""
    points = {part: body.vertices_cm[body.vertex_parts == part] for part in (BodyPart.BODY, *ARM_PARTS, *LEG_PARTS)}
    return {part: rows[:: -(-len(rows) // _PART_SAMPLE_COUNT)] for part, rows in points.items() if len(rows)}


@lru_cache(maxsize=8)
def extract_arms(body: Body) -> Body:
    """Return the body with only the faces of its arms. That surface is not closed."""
    return replace(body, faces=body.faces[np.isin(body.vertex_parts, ARM_PARTS)[body.faces].any(axis=1)])


def find_nearest_part(points_cm: FloatArray, body: Body, parts: tuple[BodyPart, ...]) -> BodyPart:
    """Return the one of `parts` that is nearest to most points, or `BODY` if the body has none of them."""
    samples = {part: rows for part, rows in sample_body_parts_cm(body).items() if part in parts}
    if not samples:
        return BodyPart.BODY
    relative_distances_sq = [((rows**2).sum(axis=1) - 2 * points_cm @ rows.T).min(axis=1) for rows in samples.values()]
    return list(samples)[np.bincount(np.argmin(relative_distances_sq, axis=0)).argmax()]


class PlacedPattern:
    """A pattern's edges as polylines in the body's frame, with their connectivity."""

    def __init__(self, pattern: Pattern, body: Body) -> None:
        self.pattern = pattern
        self.outlines_cm = [
            body.lift_points(
                panel.transform_to_world(np.stack([curve.evaluate(_EDGE_PARAMETERS) for curve in panel.edges]))
            )
            for panel in pattern.panels
        ]
        """Per panel, shape (edge_count, sample_count, 3)."""
        self.points_cm = [outline.reshape(-1, 3) for outline in self.outlines_cm]
        self.lower_cm = np.array([points.min(axis=0) for points in self.points_cm])
        self.upper_cm = np.array([points.max(axis=0) for points in self.points_cm])
        self.partners = {a: b for first, second, _ in pattern.stitches for a, b in ((first, second), (second, first))}

    def get_points_cm(self, edges: list[EdgeRef]) -> FloatArray:
        return np.concatenate([self.outlines_cm[panel][edge] for panel, edge in edges])

    def find_components(self, is_selected: BoolArray) -> list[BoolArray]:
        """Return a panel mask for each group of selected panels that stitches connect."""
        pairs = np.array([(a.panel, b.panel) for a, b in self.partners.items()], dtype=int).reshape(-1, 2)
        labels = label_components(len(is_selected), pairs[is_selected[pairs].all(axis=1)])
        return [labels == label for label in np.unique(labels[is_selected])]

    def find_openings(self, is_selected: BoolArray) -> list[list[EdgeRef]]:
        """Return the boundary loops of the surface that the selected panels form."""
        stitches = [stitch for stitch in self.pattern.stitches if is_selected[[stitch[0][0], stitch[1][0]]].all()]
        inner_edges = {edge for stitch in stitches for edge in stitch[:2]}
        corners = self.pattern.edge_corners
        boundary = [edge for edge in corners if is_selected[edge.panel] and edge not in inner_edges]
        pairs = [*self.pattern.list_merged_corners(stitches), *(corners[edge] for edge in boundary)]
        labels = label_components(len(corners), np.array(pairs, dtype=int).reshape(-1, 2))
        loops = defaultdict(list)
        for edge in boundary:
            loops[labels[corners[edge][0]]].append(edge)
        return list(loops.values())

    def find_top_opening(self, is_selected: BoolArray) -> list[EdgeRef]:
        """Return the highest boundary loop that spans the midline, or no edges if there is no other loop."""
        loops = [(loop, self.get_points_cm(loop)) for loop in self.find_openings(is_selected)]
        central = [(loop, points) for loop, points in loops if points[:, 0].min() < 0 < points[:, 0].max()]
        return max(central, key=lambda item: item[1][:, 1].mean())[0] if central and len(loops) > 1 else []


@lru_cache(maxsize=8)
def infer_layout(pattern: Pattern, body: Body) -> Layout:
    """Classify the panels, and find the edges that hold the garment up while its seams close."""
    placed, measurements = PlacedPattern(pattern, body), body.measurements
    central_tops_cm = np.array(
        [points[np.abs(points[:, 0]) < measurements.neck_w, 1].max(initial=-np.inf) for points in placed.points_cm]
    )
    parts = _find_sleeves(placed, body)
    is_sleeve = parts != BodyPart.BODY
    has_trouser_legs = np.zeros(len(parts), dtype=bool)
    attached_edges = defaultdict(list)

    for piece in placed.find_components(~is_sleeve):
        is_upper = piece & (central_tops_cm > measurements.waist_height_cm + _MIN_BODICE_RISE_CM)
        is_lower = piece & ~is_upper
        for label, edge in _find_neckline(placed, is_upper, measurements.armpit_height_cm):
            attached_edges[label].append(edge)
        if not is_lower.any():
            continue
        waist = [edge for edge, partner in placed.partners.items() if is_lower[edge.panel] and is_upper[partner.panel]]
        waist = waist or placed.find_top_opening(is_lower)
        if placed.upper_cm[is_lower, 1].max() > measurements.waist_height_cm - _MAX_WAIST_OFFSET_CM and waist:
            attached_edges["lower_interface"] += waist
        openings_x_cm = np.array([placed.get_points_cm(loop)[:, 0].mean() for loop in placed.find_openings(is_lower)])
        has_trouser_legs[piece] = min(openings_x_cm.max(initial=0), -openings_x_cm.min(initial=0)) > _MIDLINE_MARGIN_CM
        is_waistband = np.isin(np.arange(len(parts)), [edge.panel for edge in waist])
        is_waistband &= (placed.upper_cm - placed.lower_cm)[:, 1] < _MAX_WAISTBAND_HEIGHT_CM
        carriers = [a.panel for a, b in placed.partners.items() if is_lower[b.panel] and not is_waistband[b.panel]]
        is_waistband &= np.isin(np.arange(len(parts)), carriers)
        parts[is_lower & ~is_waistband] = BodyPart.LEGS
    return Layout(parts, has_trouser_legs, dict(attached_edges))


def _find_sleeves(placed: PlacedPattern, body: Body) -> IndexArray:
    """Return each panel's arm, or `BODY`.

    A sleeve is a group of panels beside the midline that reaches above the waist, and further toward an arm than the
    panels that it is stitched to.
    """
    parts = np.full(len(placed.points_cm), BodyPart.BODY)
    for arm, sign in zip(ARM_PARTS, (1, -1), strict=True):
        inner_cm, outer_cm = np.sort([sign * placed.lower_cm[:, 0], sign * placed.upper_cm[:, 0]], axis=0)
        for group in placed.find_components(inner_cm > _MIDLINE_MARGIN_CM):
            neighbors = [b.panel for a, b in placed.partners.items() if group[a.panel] and not group[b.panel]]
            if (
                neighbors
                and arm in sample_body_parts_cm(body)
                and placed.upper_cm[group, 1].max() > body.measurements.waist_height_cm + _MIDLINE_MARGIN_CM
                and outer_cm[group].max() > outer_cm[neighbors].max() + _MIN_SLEEVE_OVERHANG_CM
            ):
                parts[group] = arm
    return parts


def _find_neckline(placed: PlacedPattern, is_upper: BoolArray, armpit_cm: float) -> list[tuple[str, EdgeRef]]:
    """Label the bodice's top edges: `collar` on a side that has a shoulder seam, otherwise `strapless_top`."""
    is_bodice = is_upper & ((placed.lower_cm + placed.upper_cm)[:, 1] / 2 < armpit_cm)  # Not a collar or a hood.
    shoulder_sides = set()
    for first, second, _ in placed.pattern.stitches:
        if is_bodice[first.panel] and is_bodice[second.panel]:
            sides_cm = np.stack([placed.get_points_cm([edge]) for edge in (first, second)])
            width_cm, height_cm, _ = np.ptp(sides_cm, axis=1).sum(axis=0)
            if width_cm > height_cm and sides_cm[0, :, 2].mean() * sides_cm[1, :, 2].mean() < 0:
                shoulder_sides.add(bool(sides_cm[:, :, 0].sum() > 0))
    return [
        ("collar" if bool(placed.get_points_cm([edge])[:, 0].sum() > 0) in shoulder_sides else "strapless_top", edge)
        for edge in placed.find_top_opening(is_bodice)
    ]
