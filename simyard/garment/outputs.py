"""Writing a drape's output files in GarmentCode's formats."""

import colorsys
import io
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from simyard.errors import InputError, translate_write_errors
from simyard.garment.body.model import Body
from simyard.garment.config import RenderProps, SimProps
from simyard.garment.drape import Drape
from simyard.garment.geometry.arrays import FloatArray, Surface
from simyard.garment.geometry.rendering import ViewSide, render_view
from simyard.garment.meshfiles import encode_ply, format_obj
from simyard.garment.pattern.meshing import GarmentMesh
from simyard.garment.propsfiles import build_sim_props_document
from simyard.runtime.io.atomic import create_staging_directory, move_into_place
from simyard.runtime.io.documents import format_yaml
from simyard.store.manifest import FileName, FileRecord

_FAIL_KEYS = (
    "crashes",
    "cloth_body_intersection",
    "cloth_self_intersection",
    "static_equilibrium",
    "fast_finish",
    "pattern_loading",
    "multi_stitching",
    "gt_edges_creation",
)

_MESH_SUFFIXES = ("sim.ply", "sim.obj", "boxmesh.ply", "sim_segmentation.txt", "vertex_labels.yaml")
_ATLAS_PADDING_CM = 3.0
_HUE_STEP = 0.618  # The golden ratio gives consecutive panels distinct colors.
_MANIFEST_ADAPTER = TypeAdapter(dict[FileName, FileRecord])


@dataclass(frozen=True)
class DrapeFiles:
    """One garment's output files, named `<name>_<suffix>`. Garments may share a directory."""

    directory: Path
    name: str
    render_props: RenderProps

    def get_path(self, suffix: str) -> Path:
        return self.directory / f"{self.name}_{suffix}"

    def check_conflicts(self) -> None:
        """Raise InputError if writing would replace a file other than the unmodified output of an earlier drape."""
        suffixes = [*_MESH_SUFFIXES, "sim_props.yaml", *(f"render_{side}.png" for side in self.render_props.sides)]
        with translate_write_errors(self.directory):
            unmodified_paths = self._list_unmodified_files()
            conflicts = [
                path.name
                for path in map(self.get_path, suffixes)
                if path not in unmodified_paths and os.path.lexists(path)
            ]
        if conflicts:
            raise InputError(
                f"{self.directory} holds {', '.join(conflicts)}, which simyard did not write or which changed since; "
                "move what you want to keep, or choose another directory"
            )

    def clear(self) -> None:
        """Remove the unmodified files of an earlier drape."""
        with translate_write_errors(self.directory):
            for path in self._list_unmodified_files():
                path.unlink()
            self._manifest_path.unlink(missing_ok=True)

    def write(self, drape: Drape, body: Body, props: SimProps) -> None:
        """Write the meshes, labels, settings and renders, replacing those of an earlier drape."""
        self.check_conflicts()
        document = build_sim_props_document(props, self.render_props, _build_statistics(self.name, drape))
        mesh = drape.mesh
        contents = encode_sample_files(drape) | {
            "sim.obj": format_obj(drape.surface, Surface(_pack_uv_atlas(mesh), mesh.flat_faces)).encode(),
            "boxmesh.ply": _encode_panels(mesh, body.lift_points(mesh.initial_positions_cm)),
            "sim_props.yaml": format_yaml(document).encode(),
        }
        for side in self.render_props.sides:
            contents[f"render_{side}.png"] = _render_png(drape, body, side, self.render_props.resolution)
        with translate_write_errors(self.directory):
            self.directory.mkdir(parents=True, exist_ok=True)
            with create_staging_directory(self.directory) as staging:
                for suffix, content in contents.items():
                    (staging / suffix).write_bytes(content)
                records = {suffix: FileRecord.from_path(staging / suffix) for suffix in contents}
                (staging / "record").write_bytes(_MANIFEST_ADAPTER.dump_json(records))
                # With this order, every file that exists after a crash is listed in the manifest.
                self.clear()
                targets = {staging / suffix: self.get_path(suffix) for suffix in contents}
                move_into_place({staging / "record": self._manifest_path} | targets)

    @property
    def _manifest_path(self) -> Path:
        """The garment's checksum file. One file per directory would have to be rewritten after every drape."""
        return self.directory / f".{self.name}.simyard.json"

    def _list_unmodified_files(self) -> list[Path]:
        try:
            records = _MANIFEST_ADAPTER.validate_json(self._manifest_path.read_bytes())
        except (OSError, ValueError):
            return []
        return [self.get_path(suffix) for suffix, record in records.items() if record.matches(self.get_path(suffix))]


def _render_png(drape: Drape, body: Body, side: ViewSide, size_px: tuple[int, int]) -> bytes:
    """Render the drape with one color per panel."""
    mesh, file = drape.mesh, io.BytesIO()
    hues = (0.58 + _HUE_STEP * np.arange(len(mesh.pattern.panels))) % 1
    colors = np.array([colorsys.hsv_to_rgb(hue, 0.45, 235) for hue in hues])[mesh.point_panels]
    panels = Surface(drape.positions_cm[mesh.point_vertices], mesh.flat_faces)
    image = render_view(panels, colors, body.surface, side, size_px)
    image.save(file, "PNG", compress_level=1)
    return file.getvalue()


def encode_sample_files(drape: Drape) -> dict[str, bytes]:
    """Return the contents, by suffix, of the files that a data set's sample has."""
    mesh = drape.mesh
    return {
        "sim.ply": _encode_panels(mesh, drape.positions_cm),
        "sim_segmentation.txt": _format_segmentation(mesh).encode(),
        "vertex_labels.yaml": format_yaml(
            {label: rows.tolist() for label, rows in sorted(mesh.labels.items())}
        ).encode(),
    }


def _encode_panels(mesh: GarmentMesh, positions_cm: FloatArray) -> bytes:
    """Return a PLY file with one row per point, in which seam duplicates are adjacent."""
    rows = np.argsort(mesh.point_vertices, kind="stable")
    surface = Surface(positions_cm[mesh.point_vertices[rows]], np.argsort(rows)[mesh.flat_faces])
    return encode_ply(surface, _pack_uv_atlas(mesh)[rows])


def _format_segmentation(mesh: GarmentMesh) -> str:
    """Return one line per vertex, with its panel's name or its stitches."""
    stitches_by_vertex: dict[int, list[str]] = {}
    for stitch_index, vertices in enumerate(mesh.stitch_vertices):
        for vertex in set(vertices.tolist()):
            stitches_by_vertex.setdefault(vertex, []).append(f"stitch_{stitch_index}")
    names = [panel.name for panel in mesh.pattern.panels]
    lines = [names[panel] for panel in mesh.vertex_panels.tolist()]
    for vertex, stitch_names in stitches_by_vertex.items():
        lines[vertex] = ",".join(stitch_names)
    return "\n".join(lines) + "\n"


def _pack_uv_atlas(mesh: GarmentMesh) -> FloatArray:
    """Return texture coordinates that pack the panels in rows, at one scale, within the unit square."""
    panel_points = [mesh.flat_points_cm[mesh.point_panels == index] for index in range(len(mesh.pattern.panels))]
    sizes = [np.ptp(points, axis=0) + _ATLAS_PADDING_CM for points in panel_points]
    row_width = math.sqrt(sum(size.prod() for size in sizes))
    packed_points, left, bottom, top = [], 0.0, 0.0, 0.0
    for points, (width, height) in zip(panel_points, sizes, strict=True):
        if left + width / 2 > row_width:
            left, bottom = 0.0, top
        packed_points.append(points - points.min(axis=0) + (left, bottom))
        left, top = left + width, max(top, bottom + height)
    atlas: FloatArray = np.concatenate(packed_points)
    return atlas / float(atlas.max())


def get_statistics(drape: Drape) -> dict[str, float]:
    """Return a drape's values in `sim.stats`."""
    return {
        "sim_time": drape.duration_s,
        "spf": drape.duration_s / max(drape.frames, 1),
        "fin_frame": drape.frames - 1,
        "self_collisions": drape.verdict.self_intersection_count,
        "body_collisions": drape.verdict.body_intersection_count,
    }


def _build_statistics(name: str, drape: Drape) -> dict[str, Any]:
    fails = {key: [name] if key in drape.verdict.fails else [] for key in _FAIL_KEYS}
    return {"fails": fails} | {key: {name: value} for key, value in get_statistics(drape).items()}
