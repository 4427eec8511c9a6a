"""Reading a body in GarmentCode's format: a mesh in meters, a measurements file and a part label file."""

import json
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field, StrictInt

from simyard.errors import InputError, translate_read_errors
from simyard.garment.body.model import Body, BodyPart, Measurements
from simyard.garment.body.validation import count_boundary_edges, validate_center, validate_labels, validate_orientation
from simyard.garment.geometry.arrays import IndexArray
from simyard.garment.meshfiles import read_surface
from simyard.garment.patternfiles import PatternError, reject_duplicate_keys
from simyard.runtime.io.documents import read_yaml, validate_document
from simyard.runtime.io.limits import check_file_size

MAX_LABELS_BYTES = 32_000_000

_SHARED_LABEL_FILES = ("ggg_body_segmentation.json", "smpl_vert_segmentation.json")
_POSE_SUFFIXES = ("_apart", "_straight")
_HEIGHT_TOLERANCE = 0.2
_PARTS = {part.name.lower(): part for part in BodyPart if part is not BodyPart.LEGS}
_SMPL_LIMBS = {"arm": ("Arm", "ForeArm", "Hand", "HandIndex1"), "leg": ("UpLeg", "Leg", "Foot", "ToeBase")}
_SMPL_TRUNK = ("hips", "spine", "spine1", "spine2", "leftShoulder", "rightShoulder", "neck", "head")
_SMPL_PARTS = dict.fromkeys((*_SMPL_TRUNK, "leftEye", "rightEye", "eyeballs"), BodyPart.BODY) | {
    side + segment: _PARTS[f"{side}_{limb}"]
    for side in ("left", "right")
    for limb, segments in _SMPL_LIMBS.items()
    for segment in segments
}


class _MeasurementsFile(BaseModel):
    body: Measurements


def read_measurements(path: Path) -> Measurements:
    """Read the `body` section of a GarmentCode measurements file."""
    return read_yaml(path, _MeasurementsFile).body


def list_measurement_file_names(mesh_path: Path) -> list[str]:
    """Return the candidate names of a body's measurements file, in order of preference."""
    return [f"{stem}.yaml" for stem in _list_name_stems(mesh_path)]


def list_label_file_names(mesh_path: Path) -> list[str]:
    """Return the candidate names of a body's part label file, in order of preference."""
    shared = _SHARED_LABEL_FILES[::-1] if "smpl" in mesh_path.stem.lower() else _SHARED_LABEL_FILES
    return [*(f"{stem}_segmentation.json" for stem in _list_name_stems(mesh_path)), *shared]


def _list_name_stems(mesh_path: Path) -> list[str]:
    return list(dict.fromkeys([mesh_path.stem, *(mesh_path.stem.removesuffix(pose) for pose in _POSE_SUFFIXES)]))


def read_body(
    path: Path | str, *, measurements: Measurements | Path | str | None = None, labels: Path | str | None = None
) -> Body:
    """Read and validate a body.

    Args:
        path: A closed OBJ or PLY mesh [m].
        measurements: The measurements, or their file. Default: `<name>.yaml` beside the mesh, ignoring a trailing
            `_apart` or `_straight`.
        labels: The part label file. Default: `<name>_segmentation.json` beside the mesh, else GarmentCode's or SMPL's
            shared file.

    Raises:
        InputError: If a file is unreadable, the mesh is open or misoriented, or the three inputs disagree.
    """
    path = Path(path)
    vertices_m, faces = read_surface(path)
    measurements = measurements or _find_sibling_file(path, list_measurement_file_names(path), "--measurements")
    labels = labels or _find_sibling_file(path, list_label_file_names(path), "--labels")
    body_measurements = (
        measurements if isinstance(measurements, Measurements) else read_measurements(Path(measurements))
    )

    vertices_cm = vertices_m * 100
    if abs((height_cm := np.ptp(vertices_cm[:, 1])) / body_measurements.height - 1) > _HEIGHT_TOLERANCE:
        source = "its measurements file" if measurements is body_measurements else measurements
        raise InputError(
            f"{path} is {height_cm / 100:.4g} m tall, but {source} gives a height of {body_measurements.height:g} cm: "
            "a body mesh must be in metres with y up, and its measurements in centimetres"
        )
    lift_cm = max(-float(vertices_cm[:, 1].min()), 0.0)
    vertices_cm[:, 1] += lift_cm
    if boundary_edge_count := count_boundary_edges(vertices_cm, faces):
        raise InputError(f"{path} is not a closed surface: {boundary_edge_count:,} edges border a hole")
    a, b, c = vertices_cm[faces.T]
    volumes = np.einsum("nd,nd->n", a, np.cross(b, c))  # Six times the signed volume of each face with the origin.
    if volumes.sum() < 0:  # The normals point inward.
        faces = faces[:, ::-1]
    try:
        validate_center(volumes @ (a + b + c) / (4 * volumes.sum()))
        validate_orientation(vertices_cm, faces)
    except ValueError as error:
        raise InputError(f"{path} {error}") from None
    parts = _read_part_labels(Path(labels), len(vertices_cm), path)
    try:
        validate_labels(vertices_cm, faces, parts)
    except ValueError as error:
        raise InputError(f"{path} does not match its labels in {labels}: {error}") from None
    return Body(path.stem, vertices_cm, faces, parts, body_measurements, lift_cm)


def _find_sibling_file(path: Path, names: list[str], flag: str) -> Path:
    for name in names:
        if (candidate := path.with_name(name)).is_file():
            return candidate
    raise InputError(f"{path}: found no {' or '.join(names)} beside it; name the file with {flag}")


def _read_part_labels(path: Path, vertex_count: int, mesh_path: Path) -> IndexArray:
    try:
        with translate_read_errors(path):
            check_file_size(path, MAX_LABELS_BYTES)
            document = json.loads(path.read_bytes(), object_pairs_hook=reject_duplicate_keys)
    except (ValueError, RecursionError, PatternError) as error:
        raise InputError(f"{path}: not valid JSON: {error}") from None
    parts_by_name = _PARTS | _SMPL_PARTS
    for name in document if isinstance(document, dict) else ():
        if name not in parts_by_name:
            raise InputError(f"{path}: {name[:80]!r} is not a body part; use {', '.join(_PARTS)}, or SMPL's names")
    vertices_by_name = validate_document(path, document, dict[str, Annotated[list[StrictInt], Field(fail_fast=True)]])
    for name, vertices in vertices_by_name.items():
        if vertices and not 0 <= min(vertices) <= max(vertices) < vertex_count:
            raise InputError(
                f"{path}: {name} lists vertices outside 0 to {vertex_count - 1}, so it is for another mesh"
                f" than {mesh_path}"
            )
    labelled_range = max(
        (max(vertices) + 1 for vertices in vertices_by_name.values() if vertices), default=vertex_count
    )
    if labelled_range < vertex_count / 2:
        raise InputError(
            f"{path} lists nothing past the first {labelled_range:,} of the {vertex_count:,} vertices of {mesh_path}, "
            "so it seems to be for a smaller mesh; if it is not, list the rest under 'body'"
        )
    parts = np.full(vertex_count, BodyPart.BODY, dtype=np.int32)
    # A vertex that is listed twice gets the higher part, whatever the order of the keys.
    for name in sorted(vertices_by_name, key=parts_by_name.__getitem__):
        parts[vertices_by_name[name]] = parts_by_name[name]
    return parts
