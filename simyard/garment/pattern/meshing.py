"""Triangulating a pattern's panels and merging them along the stitches."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from simyard.garment.geometry.arrays import (
    BoolArray,
    FloatArray,
    IndexArray,
    compute_norms,
    compute_stable_order,
    cross_2d,
    get_face_edges,
    label_components,
    sum_by_group,
)
from simyard.garment.pattern.curves import Line
from simyard.garment.pattern.model import EdgeRef, Panel, Pattern
from simyard.garment.pattern.outline import MAX_OVERLAP_CM, SelfIntersectionError, remove_small_overlaps
from simyard.garment.pattern.triangulation import VERTEX_DENSITY, triangulate_outline
from simyard.garment.patternfiles import MAX_VERTICES, PatternError, describe_panel

_GATHER_MARGIN = 0.02
_PANEL_SPACING_CM = 100.0


@dataclass(frozen=True, eq=False)
class GarmentMesh:
    """A stitched garment.

    A *point* belongs to one flat panel. Stitching merges the points along seams into *vertices*.
    """

    pattern: Pattern
    resolution_cm: float
    flat_points_cm: FloatArray
    """Each point's position in its panel's plane, shape (point_count, 2)."""
    flat_faces: IndexArray
    """Triangles as point indices, shape (face_count, 3)."""
    point_panels: IndexArray
    point_vertices: IndexArray
    """Each point's vertex index. Seam vertices have the lowest indices."""
    initial_positions_cm: FloatArray
    """The "box mesh", shape (vertex_count, 3): each vertex at the mean of its points' placed positions."""
    edge_vertices: dict[EdgeRef, IndexArray]
    """The vertex indices along each edge of the pattern."""

    @property
    def vertex_count(self) -> int:
        return len(self.initial_positions_cm)

    @property
    def stitch_vertices(self) -> list[IndexArray]:
        """The vertex indices along each stitch."""
        return [self.edge_vertices[stitch.first] for stitch in self.pattern.stitches]

    @cached_property
    def labels(self) -> dict[str, IndexArray]:
        """The vertex indices of each edge label."""
        edges_by_label = defaultdict(list)
        for edge_ref in self.edge_vertices:
            if label := self.pattern.panels[edge_ref.panel].edge_labels[edge_ref.edge]:
                edges_by_label[label].append(edge_ref)
        return {label: self.collect_vertices(edges) for label, edges in edges_by_label.items()}

    def collect_vertices(self, edges: list[EdgeRef]) -> IndexArray:
        """Return the sorted vertex indices of `edges`, without the end points of those that are not stitched."""
        stitched_edges = self.pattern.stitched_edges
        rows = [self.edge_vertices[edge][slice(None) if edge in stitched_edges else slice(1, -1)] for edge in edges]
        return np.unique(np.concatenate(rows))

    @cached_property
    def point_panel_ranks(self) -> IndexArray:
        """The position of each point's panel in `Pattern.canonical_panel_order`."""
        return np.argsort(self.pattern.canonical_panel_order)[self.point_panels]

    @property
    def stacked_points_cm(self) -> FloatArray:
        """The flat points with each panel in its own plane, far from the others, shape (point_count, 3)."""
        return np.column_stack([self.flat_points_cm, self.point_panel_ranks * _PANEL_SPACING_CM])

    @property
    def stacked_vertices_cm(self) -> FloatArray:
        """The row of `stacked_points_cm` for each vertex's first point."""
        return self.stacked_points_cm[np.unique(self.point_vertices, return_index=True)[1]]

    @cached_property
    def faces(self) -> IndexArray:
        """Triangles as vertex indices, shape (face_count, 3)."""
        return self.point_vertices[self.flat_faces]

    @cached_property
    def vertex_panels(self) -> IndexArray:
        """Each vertex's panel index; for a seam vertex, the last in canonical order."""
        ranks = np.zeros(self.vertex_count, dtype=int)
        np.maximum.at(ranks, self.point_vertices, self.point_panel_ranks)
        return np.array(self.pattern.canonical_panel_order)[ranks]

    @cached_property
    def is_seam_vertex(self) -> BoolArray:
        mask = np.zeros(self.vertex_count, dtype=bool)
        for vertices in self.stitch_vertices:
            mask[vertices] = True
        return mask

    @cached_property
    def vertex_pieces(self) -> IndexArray:
        """Each vertex's connected component, numbered from 0."""
        panel_pairs = np.array([(first.panel, second.panel) for first, second, _ in self.pattern.stitches], dtype=int)
        ranks = np.argsort(self.pattern.canonical_panel_order)
        _, rank_pieces = np.unique(label_components(len(ranks), ranks[panel_pairs.reshape(-1, 2)]), return_inverse=True)
        return rank_pieces[ranks[self.vertex_panels]]

    @cached_property
    def face_areas_cm2(self) -> FloatArray:
        a, b, c = self.flat_points_cm.take(self.flat_faces.T, axis=0)
        return np.abs(cross_2d(b - a, c - a)) / 2

    @cached_property
    def _edge_table(self) -> tuple[IndexArray, IndexArray, IndexArray]:
        start, end = get_face_edges(self.faces).reshape(-1, 2).T
        keys = np.minimum(start, end) * self.vertex_count + np.maximum(start, end)
        corner_order = compute_stable_order(keys)
        sorted_keys = keys.take(corner_order)
        is_first = np.diff(sorted_keys, prepend=-1) > 0
        face_edges = np.empty_like(keys)
        face_edges[corner_order] = is_first.cumsum() - 1
        repeats = np.flatnonzero(~is_first)
        edges = np.stack(np.divmod(sorted_keys[is_first], self.vertex_count), axis=1)
        return edges, face_edges.reshape(-1, 3), corner_order.take([repeats - 1, repeats])

    @property
    def edges(self) -> IndexArray:
        """Vertex index pairs, shape (edge_count, 2)."""
        return self._edge_table[0]

    @property
    def face_edges(self) -> IndexArray:
        """The index of the edge opposite each corner, shape (face_count, 3)."""
        return self._edge_table[1]

    @property
    def opposite_corners(self) -> IndexArray:
        """The two corners opposite each interior edge, as indices into the flattened `faces`, shape (2, n)."""
        return self._edge_table[2]

    @cached_property
    def rest_lengths_cm(self) -> FloatArray:
        """Each edge's rest length. A seam edge takes its shorter side's, so the longer side gathers."""
        starts, ends = get_face_edges(self.flat_faces).reshape(-1, 2).T
        offsets_cm = self.flat_points_cm.take(ends, axis=0) - self.flat_points_cm.take(starts, axis=0)
        rest_lengths_cm = np.full(len(self.edges), np.inf)
        np.minimum.at(rest_lengths_cm, self.face_edges.ravel(), compute_norms(offsets_cm))

        is_seam_edge = self.is_seam_vertex.take(self.edges.T).all(axis=0)
        face_edges = self.face_edges[is_seam_edge.take(self.face_edges.T).any(axis=0)]
        lengths = rest_lengths_cm[face_edges]
        previous_lengths, next_lengths = np.roll(lengths, 1, axis=1), np.roll(lengths, -1, axis=1)
        min_lengths, max_lengths = np.abs(previous_lengths - next_lengths), previous_lengths + next_lengths
        too_short = (lengths < min_lengths) & is_seam_edge[face_edges]
        gathered_lengths = min_lengths + _GATHER_MARGIN * (max_lengths - min_lengths)
        np.maximum.at(rest_lengths_cm, face_edges[too_short], gathered_lengths[too_short])
        return rest_lengths_cm


def mesh_pattern(pattern: Pattern, resolution_cm: float = 1.0) -> GarmentMesh:
    """Triangulate the panels with edges of about `resolution_cm`, and merge stitched points.

    Raises:
        PatternError: If the mesh would be too large or degenerate at this resolution.
    """
    segment_counts = _count_segments(pattern, resolution_cm)
    validate_mesh_size(pattern, resolution_cm)

    panel_points, faces, edge_points = [], [], {}
    point_offset = 0
    panels = {index: pattern.panels[index] for index in pattern.canonical_panel_order}
    for index, panel in panels.items():
        counts = [segment_counts[EdgeRef(index, edge)] for edge in range(len(panel.edges))]
        is_seam_point = np.zeros(sum(counts), dtype=bool)
        for edge, start_index in enumerate(np.cumsum([0, *counts[:-1]])):
            point_indices = np.arange(start_index, start_index + counts[edge] + 1) % len(is_seam_point)
            is_seam_point[point_indices] |= EdgeRef(index, edge) in pattern.stitched_edges
            edge_points[EdgeRef(index, edge)] = point_offset + point_indices
        flat_points_cm, panel_faces = _mesh_panel(panel, counts, is_seam_point, resolution_cm)
        panel_points.append(flat_points_cm)
        faces.append(point_offset + panel_faces)
        point_offset += len(flat_points_cm)

    point_vertices = _merge_seam_points(pattern, edge_points, point_offset)
    flat_faces = np.concatenate(faces)
    a, b, c = point_vertices[flat_faces.T]
    flat_faces = flat_faces[(a != b) & (b != c) & (c != a)]
    point_panels = np.repeat(list(panels), [len(points) for points in panel_points])
    if (is_unused := ~np.isin(point_vertices, point_vertices[flat_faces])).any():
        name = pattern.panels[point_panels[is_unused.argmax()]].name
        raise PatternError(
            f"the stitches of {describe_panel(name)} leave no cloth between them", "degenerate_triangles"
        )
    world_points_cm = np.concatenate(
        [panel.transform_to_world(points) for panel, points in zip(panels.values(), panel_points, strict=True)]
    )
    copy_counts = np.bincount(point_vertices)
    return GarmentMesh(
        pattern=pattern,
        resolution_cm=resolution_cm,
        flat_points_cm=np.concatenate(panel_points),
        flat_faces=flat_faces,
        point_panels=point_panels,
        point_vertices=point_vertices,
        initial_positions_cm=sum_by_group(point_vertices, world_points_cm, len(copy_counts)) / copy_counts[:, None],
        edge_vertices={edge_ref: point_vertices[points] for edge_ref, points in edge_points.items()},
    )


@lru_cache(maxsize=8)
def estimate_vertex_count(pattern: Pattern, resolution_cm: float) -> float:
    """Estimate the mesh's size from the panels' areas and outlines, without meshing them."""
    interior_count = pattern.area_cm2 * VERTEX_DENSITY / resolution_cm**2
    return interior_count + sum(_count_segments(pattern, resolution_cm).values())


def validate_mesh_size(pattern: Pattern, resolution_cm: float) -> None:
    """Raise PatternError if the mesh is estimated to exceed `MAX_VERTICES`."""
    largest_panel = max(pattern.panels, key=lambda panel: panel.area_cm2)
    if (vertex_count := estimate_vertex_count(pattern, resolution_cm)) > MAX_VERTICES:
        raise PatternError(
            f"the mesh would have about {vertex_count:,.0f} vertices at {resolution_cm:g} cm; "
            f"the limit is {MAX_VERTICES:,} (the largest part is {describe_panel(largest_panel.name)}, "
            f"of {largest_panel.area_cm2 / 1e4:,.1f} m2)"
        )


def _count_segments(pattern: Pattern, resolution_cm: float) -> dict[EdgeRef, int]:
    counts = {}
    for index, panel in enumerate(pattern.panels):
        min_curve_segments = 2 if len(panel.edges) == 2 else 1
        for edge, curve in enumerate(panel.edges):
            # Round first, so that floating-point error in an integer length adds no segment.
            count = math.ceil(round(curve.length_cm / resolution_cm, 9))
            counts[EdgeRef(index, edge)] = max(count, 1 if isinstance(curve, Line) else min_curve_segments)
    for first, second, _ in pattern.stitches:
        counts[first] = counts[second] = max(counts[first], counts[second])
    return counts


def _mesh_panel(
    panel: Panel, counts: list[int], is_seam_point: BoolArray, resolution_cm: float
) -> tuple[FloatArray, IndexArray]:
    outline_cm = np.concatenate([curve.subdivide(count) for curve, count in zip(panel.edges, counts, strict=True)])
    try:
        # Discretizing a curve can introduce overlaps that the exact outline does not have.
        return triangulate_outline(
            remove_small_overlaps(outline_cm, MAX_OVERLAP_CM + resolution_cm / 2), is_seam_point, resolution_cm
        )
    except SelfIntersectionError as intersection:
        first, second = np.searchsorted(np.cumsum(counts), intersection.segment_indices, "right")
        location = f"{describe_panel(panel.name, int(first))} comes too close to edge {second}"
        raise PatternError(f"{location} to be meshed at {resolution_cm:g} cm", "degenerate_triangles") from None
    except RuntimeError as error:
        raise PatternError(
            f"{describe_panel(panel.name)} has an outline that touches itself", "degenerate_triangles"
        ) from error


def _merge_seam_points(pattern: Pattern, edge_points: dict[EdgeRef, IndexArray], point_count: int) -> IndexArray:
    """Return each point's vertex index, numbering seam vertices first."""
    point_pairs = np.zeros((0, 2), dtype=int)
    if pattern.stitches:
        point_pairs = np.concatenate(
            [
                np.stack([edge_points[first], edge_points[second][:: 1 if start_meets_start else -1]], axis=1)
                for first, second, start_meets_start in pattern.stitches
            ]
        )
    sort_keys = label_components(point_count, point_pairs) + point_count
    sort_keys[np.unique(point_pairs)] -= point_count
    return np.unique(sort_keys, return_inverse=True)[1]
