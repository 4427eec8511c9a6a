"""Converting a specification into a validated `Pattern`."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from simyard.garment.geometry.arrays import FloatArray, compute_norms, compute_signed_area, label_components
from simyard.garment.pattern.curves import Arc, Bezier, Curve, Line, rotate_left
from simyard.garment.pattern.model import EdgeRef, Panel, Pattern, Stitch
from simyard.garment.pattern.outline import SelfIntersectionError, remove_small_overlaps
from simyard.garment.pattern.repair import SearchBudget, close_open_darts, list_stitch_reversals, uncross_outline
from simyard.garment.patternfiles import (
    MAX_OFFSET_CM,
    MAX_PANEL_SIZE_CM,
    Circle,
    EdgeSpec,
    PanelSpec,
    PatternError,
    PatternSpec,
    Properties,
    Specification,
    describe_panel,
    parse_specifications,
    read_specification_text,
)

_MIN_EDGE_LENGTH_CM = 1e-6
_REPAIRED_EDGE_LENGTH_CM = 0.01
_MIN_PANEL_AREA_CM2 = 0.05


def read_pattern(path: Path) -> Pattern:
    """Read a specification file. Raises the errors of `parse_pattern`, prefixed with `path`."""
    text = read_specification_text(path)
    try:
        return parse_pattern(text)
    except PatternError as error:
        raise type(error)(f"{path}: {error}", error.fail_key) from None


def parse_pattern(text: str | bytes) -> Pattern:
    """Parse and validate the text of a GarmentCode specification, or of a JSON array of them that form an outfit.

    Raises:
        PatternSyntaxError: If the text is not JSON.
        PatternError: If it is not a valid pattern. The message names the panel and edge.
    """
    specifications, budget = parse_specifications(text), SearchBudget()
    if len(specifications) == 1:
        return _build_pattern(specifications[0], budget)
    garments = []
    for number, specification in enumerate(specifications, 1):
        try:
            garments.append(_build_pattern(specification, budget))
        except PatternError as error:
            raise PatternError(f"garment {number}: {error}", error.fail_key) from None
    return _combine_garments(garments)


def _combine_garments(garments: list[Pattern]) -> Pattern:
    """Return one pattern, with each panel's name prefixed by its garment's number."""
    # Attachments are inferred only for a pattern without labels, so an outfit keeps them for all garments or none.
    keeps_labels = all(any(any(panel.edge_labels) for panel in garment.panels) for garment in garments)
    panels: list[Panel] = []
    stitches, repairs = [], []
    for number, garment in enumerate(garments, 1):
        for stitch in garment.stitches:
            first, second = (EdgeRef(len(panels) + panel, edge) for panel, edge in stitch[:2])
            stitches.append(Stitch(first, second, stitch.start_meets_start))
        for panel in garment.panels:
            labels = panel.edge_labels if keeps_labels else (None,) * len(panel.edges)
            panels.append(replace(panel, name=f"{number}_{panel.name}", edge_labels=labels))
        repairs += [f"garment {number}: {repair}" for repair in garment.repairs]
    return Pattern(tuple(panels), tuple(stitches), tuple(repairs))


def _build_pattern(specification: Specification, budget: SearchBudget) -> Pattern:
    names = _get_panel_names(specification.pattern)
    stitches = _build_stitches(specification.pattern, names)
    with np.errstate(all="ignore"):  # Overflowed values fail the size checks.
        built = [
            _build_panel(name, specification.pattern.panels[name], specification.properties, budget) for name in names
        ]
    pattern = Pattern(tuple(panel for panel, _ in built), stitches, tuple(repair for _, repair in built if repair))
    try:
        _validate_merged_corners(pattern)
    except PatternError:
        if repaired := _repair_stitches(pattern):
            return repaired
        raise
    return pattern


def _repair_stitches(pattern: Pattern) -> Pattern | None:
    """Return the pattern with its open darts closed, or else with the only stitch reversal that makes it valid."""
    if _has_valid_corners(closed := close_open_darts(pattern)):
        return closed
    valid = list(filter(_has_valid_corners, list_stitch_reversals(pattern)))
    return valid[0] if len(valid) == 1 else None


def _has_valid_corners(pattern: Pattern) -> bool:
    try:
        _validate_merged_corners(pattern)
    except PatternError:
        return False
    return True


def _get_panel_names(spec: PatternSpec) -> list[str]:
    for name in spec.panel_order or ():
        if name not in spec.panels:
            raise PatternError(f"panel_order lists {describe_panel(name)}, which does not exist")
    for name in spec.panels:
        if not name or not name.isprintable():
            raise PatternError(f"{describe_panel(name)}: a name must be one line of printable text")
    return list(dict.fromkeys(spec.panel_order or spec.panels))


def _build_panel(name: str, spec: PanelSpec, properties: Properties, budget: SearchBudget) -> tuple[Panel, str | None]:
    """Return the panel, and a description of its repair if its outline crossed itself."""
    _validate_edge_loop(name, spec)
    cm_per_unit = 100 / properties.units_in_meter
    corners_cm = np.array(spec.vertices) * cm_per_unit
    _repair_collapsed_edges(corners_cm, spec.edges)

    def build_curve(index: int, loop_cm: FloatArray) -> Curve:
        ends_cm = loop_cm[[index, (index + 1) % len(loop_cm)]]
        return _build_curve(describe_panel(name, index), spec.edges[index], ends_cm, cm_per_unit, properties)

    loop_cm, repair = corners_cm[[edge.endpoints[0] for edge in spec.edges]], None
    curves = tuple(build_curve(index, loop_cm) for index in range(len(loop_cm)))
    if crossing := _find_crossing(name, curves):
        if (repaired_cm := uncross_outline(loop_cm, build_curve, budget)) is None:
            raise PatternError(f"{crossing}: an outline must not cross itself")
        repair = f"moved corners by up to {compute_norms(repaired_cm - loop_cm).max():.2f} cm, as {crossing}"
        curves = tuple(build_curve(index, repaired_cm) for index in range(len(loop_cm)))
    area_cm2 = _compute_area_cm2(name, curves)

    rotation, translation_cm = _compute_rotation_matrix(*spec.rotation), np.array(spec.translation) * cm_per_unit
    if properties.normalize_panel_translation:
        center_cm = np.append(corners_cm.mean(axis=0), 0.0)
        translation_cm += center_cm - rotation @ center_cm
    if not max(np.abs(translation_cm).max(), np.abs(corners_cm).max()) <= MAX_OFFSET_CM:
        raise PatternError(
            f"{describe_panel(name)} lies further from the origin than the limit of {MAX_OFFSET_CM:,.0f} cm"
        )
    edge_labels = tuple(edge.label for edge in spec.edges)
    return Panel(name, curves, edge_labels, area_cm2, rotation, translation_cm, spec.label), repair


def _validate_edge_loop(name: str, spec: PanelSpec) -> None:
    for index, edge in enumerate(spec.edges):
        if max(edge.endpoints) >= len(spec.vertices):
            raise PatternError(
                f"{describe_panel(name, index)} uses vertex {max(edge.endpoints)}, "
                f"but the panel's vertices are 0 to {len(spec.vertices) - 1}"
            )
    visited = set()
    for index, edge in enumerate(spec.edges):
        next_index = (index + 1) % len(spec.edges)
        end, next_start = edge.endpoints[1], spec.edges[next_index].endpoints[0]
        if end != next_start:
            raise PatternError(
                f"{describe_panel(name, index)} leaves the outline open: "
                f"it ends at vertex {end}, but edge {next_index} starts at vertex {next_start}"
            )
        if end in visited:
            raise PatternError(f"{describe_panel(name, index)} returns to vertex {end}, so the outline is not one loop")
        visited.add(end)


def _repair_collapsed_edges(corners_cm: FloatArray, edges: list[EdgeSpec]) -> None:
    """Lengthen, in place, edges whose ends coincide, as sub-millimeter edges do after rounding."""
    for edge, next_edge in zip(edges, [*edges[1:], edges[0]], strict=True):
        start, end, next_end = corners_cm[[*edge.endpoints, next_edge.endpoints[1]]]
        if (
            math.dist(start, end) < _MIN_EDGE_LENGTH_CM
            and (next_length_cm := math.dist(end, next_end)) > 2 * _REPAIRED_EDGE_LENGTH_CM
        ):
            corners_cm[edge.endpoints[1]] += (next_end - end) * _REPAIRED_EDGE_LENGTH_CM / next_length_cm


def _build_curve(
    location: str, edge: EdgeSpec, ends_cm: FloatArray, cm_per_unit: float, properties: Properties
) -> Curve:
    start, end = ends_cm
    chord_cm = math.dist(start, end)
    if chord_cm < _MIN_EDGE_LENGTH_CM:
        raise PatternError(f"{location} has no length: both its ends are at the same point")
    curve: Curve
    if edge.curvature is None or not chord_cm <= MAX_PANEL_SIZE_CM:
        curve = Line(start, end)
    elif isinstance(edge.curvature, Circle):
        radius, is_large_arc, bulges_right = edge.curvature.params
        curve = Arc(start, end, radius * cm_per_unit, is_large_arc, is_counter_clockwise=bulges_right)
    else:
        control_points = np.array(edge.curvature.params)
        if properties.curvature_coords == "absolute":
            control_points *= cm_per_unit
        else:
            control_points = start + control_points @ np.stack([end - start, rotate_left(end - start)])
        curve = Bezier(np.vstack([start, control_points, end]))
    if not (chord_cm <= MAX_PANEL_SIZE_CM and curve.length_cm <= math.pi * MAX_PANEL_SIZE_CM):
        raise PatternError(
            f"{location} is {curve.length_cm:,.6g} cm long; the limit on a panel's size is {MAX_PANEL_SIZE_CM:,.0f} cm"
        )
    return curve


def _find_crossing(name: str, curves: tuple[Curve, ...]) -> str | None:
    """Check a panel's size, and describe where its outline crosses itself, if it does."""
    polylines = [curve.approximate_polyline() for curve in curves]
    outline_cm = np.concatenate(polylines)
    if (size_cm := np.ptp(outline_cm, axis=0).max()) > MAX_PANEL_SIZE_CM:
        raise PatternError(
            f"{describe_panel(name)} is {size_cm:,.0f} cm across; the limit is {MAX_PANEL_SIZE_CM:,.0f} cm"
        )
    try:
        remove_small_overlaps(outline_cm)
    except SelfIntersectionError as intersection:
        first, second = np.searchsorted(
            np.cumsum([len(polyline) for polyline in polylines]), intersection.segment_indices, "right"
        )
        other_edge = "itself" if first == second else f"edge {second}"
        return f"{describe_panel(name, int(first))} crosses {other_edge}"
    return None


def _compute_area_cm2(name: str, curves: tuple[Curve, ...]) -> float:
    outline_cm = np.concatenate([curve.approximate_polyline() for curve in curves])
    if (area_cm2 := abs(compute_signed_area(outline_cm))) <= _MIN_PANEL_AREA_CM2:
        raise PatternError(
            f"{describe_panel(name)} encloses almost no area ({area_cm2:.2g} cm2); "
            "check its outline and units_in_meter",
            "degenerate_triangles",
        )
    return area_cm2


def _compute_rotation_matrix(*degrees: float) -> FloatArray:
    """Return the matrix that rotates about x, then y, then z."""
    matrix = np.eye(3)
    for axis, angle in enumerate(map(math.radians, degrees)):
        plane = [(axis + 1) % 3, (axis + 2) % 3]
        matrix[plane] = (
            np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]) @ matrix[plane]
        )
    return matrix


def _build_stitches(spec: PatternSpec, names: list[str]) -> tuple[Stitch, ...]:
    panel_indices = {name: index for index, name in enumerate(names)}
    stitch_by_edge: dict[EdgeRef, int] = {}
    stitches = []
    for stitch_index, (*ends, direction) in enumerate(spec.stitches or ()):
        pair = []
        for end in ends:
            location = f"stitch {stitch_index} uses {describe_panel(end.panel, end.edge)}"
            if end.panel not in panel_indices:
                problem = "panel_order leaves that panel out" if end.panel in spec.panels else "there is no such panel"
                raise PatternError(f"{location}, but {problem}")
            if end.edge >= (edge_count := len(spec.panels[end.panel].edges)):
                raise PatternError(f"{location}, but that panel's edges are 0 to {edge_count - 1}")
            edge_ref = EdgeRef(panel_indices[end.panel], end.edge)
            if edge_ref in stitch_by_edge:
                other = (
                    "on both its sides"
                    if stitch_by_edge[edge_ref] == stitch_index
                    else f"as stitch {stitch_by_edge[edge_ref]} does"
                )
                raise PatternError(f"{location}, {other}: an edge cannot be stitched twice", "multi_stitching")
            stitch_by_edge[edge_ref] = stitch_index
            pair.append(edge_ref)
        stitches.append(Stitch(pair[0], pair[1], start_meets_start=direction is not None))
    return tuple(stitches)


def _validate_merged_corners(pattern: Pattern) -> None:
    """Reject stitches that merge two corners of one panel, as a stitch in the wrong direction does."""
    edges = list(pattern.edge_corners)
    start_corners, end_corners = ({edge: pair[end] for edge, pair in pattern.edge_corners.items()} for end in (0, 1))
    corner_pairs = pattern.list_merged_corners(pattern.stitches)
    darts = [stitch for stitch in pattern.stitches if stitch.first.panel == stitch.second.panel]
    dart_corners = {corner for pair in pattern.list_merged_corners(darts) for corner in pair}
    corner_groups = label_components(len(edges), np.array(corner_pairs, dtype=np.int64).reshape(-1, 2)).tolist()

    for edge_ref in edges:
        if (
            corner_groups[start_corners[edge_ref]] == corner_groups[end_corners[edge_ref]]
            and not {start_corners[edge_ref], end_corners[edge_ref]} <= dart_corners
        ):
            raise PatternError(
                f"the stitches join the two ends of {pattern.describe_edge(edge_ref)}", "stitching_error"
            )
    first_edge_by_group: dict[tuple[int, int], EdgeRef] = {}
    for edge_ref in edges:
        other = first_edge_by_group.setdefault((edge_ref.panel, corner_groups[start_corners[edge_ref]]), edge_ref)
        if other != edge_ref and not dart_corners & {start_corners[edge_ref], start_corners[other]}:
            raise PatternError(
                f"the stitches join the start of {pattern.describe_edge(other)} "
                f"to the start of its edge {edge_ref.edge}, though no stitch lies between them",
                "stitching_error",
            )
