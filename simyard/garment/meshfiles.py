"""Reading and writing triangle meshes as OBJ and PLY files."""

import io
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from plyfile import PlyData, PlyElement, PlyListProperty, PlyParseError  # type: ignore[import-untyped]

from simyard.errors import InputError, translate_read_errors
from simyard.garment.geometry.arrays import FloatArray, IndexArray, Surface

PLY_HEADER_BYTES = 4096
MAX_MESH_BYTES = 200_000_000
MAX_MESH_VERTICES = 2_000_000
MAX_MESH_FACES = 4_000_000

_HEADER_COMMENT = "written by simyard"
_FACE_PROPERTY_NAMES = ("vertex_indices", "vertex_index")
_PLY_HEADER = re.compile(rb".*?[\r\n]end_header(?:\r\n?|\n)", re.DOTALL)
_PLY_COUNT = re.compile(rb"([\r\n]element +\S+ +)(\d+)")


def read_surface(path: Path | str) -> Surface:
    """Read an OBJ or PLY mesh, preserving its units and vertex order, and triangulating its polygons.

    Raises:
        InputError: If the file is unreadable, malformed or over a size limit.
    """
    path = Path(path)
    reader = {".obj": _read_obj, ".ply": _read_ply}.get(path.suffix.lower())
    if reader is None:
        raise InputError(f"{path}: a mesh must be an .obj or .ply file")
    try:
        with translate_read_errors(path):
            check_mesh_size(size_bytes=path.stat().st_size)
            vertices, faces = reader(path)
            check_mesh_size(vertex_count=len(vertices), face_count=len(faces))
    except (ValueError, KeyError, OverflowError, MemoryError, PlyParseError) as error:
        raise InputError(f"{path}: not a readable {path.suffix[1:].upper()} mesh: {error!s:.200}") from None
    if not len(faces):
        raise InputError(f"{path}: the mesh has no faces")
    if not np.isfinite(vertices).all():
        index = np.isfinite(vertices).all(axis=1).argmin()
        raise InputError(f"{path}: vertex {index} has a non-finite coordinate: {vertices[index]}")
    if faces.min() < 0 or faces.max() >= len(vertices):
        invalid = faces.min() if faces.min() < 0 else faces.max()
        raise InputError(f"{path}: a face uses a vertex, {invalid}, that is not among the file's {len(vertices):,}")
    return Surface(vertices, faces)


def check_mesh_size(*, size_bytes: int = 0, vertex_count: int = 0, face_count: int = 0) -> None:
    """Raise ValueError if a mesh file exceeds a size limit."""
    for count, limit, unit in (
        (size_bytes, MAX_MESH_BYTES, "bytes"),
        (vertex_count, MAX_MESH_VERTICES, "vertices"),
        (face_count, MAX_MESH_FACES, "faces"),
    ):
        if count > limit:
            raise ValueError(f"it has {count:,} {unit}; the limit is {limit:,} {unit}")


def merge_seam_duplicates(surface: Surface) -> Surface:
    """Merge adjacent vertices with equal positions, which is how GarmentCode's PLY files store seams."""
    is_new = np.append(True, (surface.vertices[1:] != surface.vertices[:-1]).any(axis=1))
    return Surface(surface.vertices[is_new], (is_new.cumsum() - 1)[surface.faces])


def _triangulate_polygons(vertex_indices: IndexArray, polygon_sizes: IndexArray) -> IndexArray:
    """Fan-triangulate polygons whose vertex indices are concatenated."""
    if (polygon_sizes < 3).any():
        raise ValueError(f"face {polygon_sizes.argmin()} has {polygon_sizes.min()} vertices, fewer than three")
    first = np.repeat(polygon_sizes.cumsum() - polygon_sizes, polygon_sizes - 2)
    second = np.arange(len(first)) + 2 * np.repeat(np.arange(len(polygon_sizes)), polygon_sizes - 2) + 1
    return np.take(vertex_indices, np.stack([first, second, second + 1], axis=1))


def _read_obj(path: Path) -> Surface:
    """Parse an OBJ file. trimesh is not used, because it drops or renumbers vertices in several valid forms."""
    text = "\n" + path.read_text(encoding="utf-8-sig", errors="replace")
    check_mesh_size(vertex_count=text.count("\nv "), face_count=text.count("\nf "))
    text = re.sub(r"#.*", "", text).replace(" \\\n", " ")
    lines = re.findall(r"\n[ \t]*([vf])[ \t](.*)", text)
    is_vertex = np.array([keyword == "v" for keyword, _ in lines], dtype=bool)
    if is_vertex.all() or not is_vertex.any():
        raise ValueError("it has no vertices or no faces")
    polygons = [values for keyword, values in lines if keyword == "f"]
    vertices = np.loadtxt([values for keyword, values in lines if keyword == "v"], usecols=(0, 1, 2), ndmin=2)
    obj_indices = np.loadtxt([re.sub(r"/\S*", "", " ".join(polygons))], dtype=int, ndmin=1)
    polygon_sizes = np.array([len(polygon.split()) for polygon in polygons])
    preceding_vertex_counts = np.repeat(is_vertex.cumsum()[~is_vertex], polygon_sizes)
    vertex_indices = np.where(obj_indices < 0, obj_indices + preceding_vertex_counts, obj_indices - 1)
    return Surface(vertices, _triangulate_polygons(vertex_indices, polygon_sizes))


def check_ply_header(prefix: bytes, size_bytes: int) -> None:
    """Raise ValueError if a file's first `PLY_HEADER_BYTES` and its size show that it is not a valid PLY mesh."""
    header_match = _PLY_HEADER.match(prefix)
    if not header_match and prefix.startswith(b"ply") and len(prefix) < size_bytes:
        return
    header = header_match[0] if header_match else prefix
    if header_match and not header.isascii():
        raise ValueError("its header must be ASCII, with no byte-order mark and no accents in comments")
    row_bytes = _get_min_row_bytes(_PLY_COUNT.sub(rb"\g<1>0", header))
    row_counts = dict(zip(row_bytes, (int(count) for _, count in _PLY_COUNT.findall(header)), strict=True))
    if not row_counts.get("vertex") or not row_counts.get("face"):
        raise ValueError("the mesh has no vertices or no faces")
    if size_bytes < (min_size_bytes := len(header) + sum(row_counts[name] * row_bytes[name] for name in row_counts)):
        raise ValueError(
            f"the file is cut short: it has {size_bytes:,} bytes, and its header requires {min_size_bytes:,}"
        )
    check_mesh_size(vertex_count=row_counts["vertex"], face_count=row_counts["face"])


@lru_cache(maxsize=64)
def _get_min_row_bytes(header_without_rows: bytes) -> dict[str, int]:
    """Return the minimum size of one row of each element."""
    try:
        ply = PlyData.read(io.BytesIO(header_without_rows))
    except PlyParseError as error:
        raise ValueError(error) from None

    def get_min_bytes(element: Any, field: Any) -> int:
        if ply.text:
            return 1
        if isinstance(field, PlyListProperty):
            corner_count = 3 if element.name == "face" and field.name in _FACE_PROPERTY_NAMES else 0
            return int(field.len_dtype[1]) + corner_count * int(field.val_dtype[1])
        return int(field.val_dtype[1])

    return {
        element.name: sum(get_min_bytes(element, field) for field in element.properties) for element in ply.elements
    }


def _parse_ascii_rows(element: Any, lines: list[bytes]) -> NDArray[np.void]:
    """Parse rows of `element` whose lists have the lengths of the first row's. Raises ValueError for any others."""
    tokens, fields, list_lengths = lines[0].split(), list[Any](), {}
    for field in element.properties:
        if isinstance(field, PlyListProperty):
            length = list_lengths[f"{field.name} length"] = int(tokens[0])
            tokens = tokens[1 + length :]
            fields += [(f"{field.name} length", field.len_dtype), (field.name, field.val_dtype, (length,))]
        else:
            tokens = tokens[1:]
            fields.append((field.name, field.val_dtype))
    rows = np.loadtxt(lines, np.dtype(fields), comments=None, ndmin=1)
    if len(rows) < len(lines) or any((rows[name] != length).any() for name, length in list_lengths.items()):
        raise ValueError(f"the rows of {element.name} differ in length")
    return rows


def _read_ascii_ply(path: Path, header: bytes) -> Surface:
    """Parse the rows with NumPy. plyfile converts each value in Python, which takes ten times as long."""
    ply, lines = (
        PlyData.read(io.BytesIO(_PLY_COUNT.sub(rb"\g<1>0", header))),
        path.read_bytes()[len(header) :].splitlines(),
    )
    lines_by_element, start = {}, 0
    for element, (_, count) in zip(ply.elements, _PLY_COUNT.findall(header), strict=True):
        lines_by_element[element.name] = lines[start : (start := start + int(count))]
    if start > len(lines):
        raise ValueError("the file is cut short")
    vertices = _parse_ascii_rows(ply["vertex"], lines_by_element["vertex"])
    face_lines, name = lines_by_element["face"], _get_face_property_name(ply)
    token_counts, groups = np.array([len(line.split()) for line in face_lines]), []
    for token_count in np.unique(token_counts):
        indices = np.flatnonzero(token_counts == token_count)
        polygons = _parse_ascii_rows(ply["face"], [face_lines[index] for index in indices.tolist()])[name].astype(int)
        sizes = np.full(len(polygons), polygons.shape[-1])
        groups.append((_triangulate_polygons(polygons.ravel(), sizes), indices.repeat(sizes - 2)))
    faces, line_indices = map(np.concatenate, zip(*groups, strict=True))
    return Surface(_stack_positions(vertices), faces[line_indices.argsort(kind="stable")])


def _get_face_property_name(ply: Any) -> str:
    return "vertex_indices" if "vertex_indices" in ply["face"] else "vertex_index"


def _stack_positions(vertices: Any) -> FloatArray:
    return np.stack([vertices[axis] for axis in "xyz"], axis=1).astype(float)


def _read_ply(path: Path) -> Surface:
    with path.open("rb") as file:
        check_ply_header(prefix := file.read(PLY_HEADER_BYTES), path.stat().st_size)
    if (header := _PLY_HEADER.match(prefix)) and b"format ascii" in header[0]:
        with suppress(ValueError, LookupError):  # plyfile then names the row that is wrong.
            return _read_ascii_ply(path, header[0])
    try:
        # Memory-mapping is much faster, but requires every face to be a triangle.
        ply = PlyData.read(path, known_list_len={"face": dict.fromkeys(_FACE_PROPERTY_NAMES, 3)})
    except PlyParseError:
        ply = PlyData.read(path)
    vertices, polygons = _stack_positions(ply["vertex"]), ply["face"][_get_face_property_name(ply)]
    if polygons.ndim == 2 or not len(polygons):
        return Surface(vertices, np.array(polygons, dtype=int))
    polygon_sizes = np.array([len(polygon) for polygon in polygons])
    return Surface(vertices, _triangulate_polygons(np.concatenate(polygons).astype(int), polygon_sizes))


def _format_rows(template: str, rows: FloatArray | IndexArray) -> str:
    return (template + "\n") * len(rows) % tuple(rows.ravel().tolist())


def format_obj(surface: Surface, texture: Surface | None = None) -> str:
    """Return a mesh as OBJ text. `texture` holds 2D texture coordinates, and the same faces as indices into those."""
    text = f"# {_HEADER_COMMENT}\n" + _format_rows("v %.9g %.9g %.9g", surface.vertices)
    if texture is None:
        text += _format_rows("f %d %d %d", surface.faces + 1)
    else:
        text += _format_rows("vt %.6f %.6f", texture.vertices)
        text += _format_rows("f %d/%d %d/%d %d/%d", np.stack([surface.faces, texture.faces], axis=2) + 1)
    return text


def encode_ply(surface: Surface, texture_coordinates: FloatArray) -> bytes:
    """Return a mesh as a binary PLY file with GarmentCodeData's properties."""
    vertices = np.rec.fromarrays(
        [*surface.vertices.T, *texture_coordinates.T], names="x,y,z,s,t", formats="<f4,<f4,<f4,<f8,<f8"
    )
    faces = np.rec.fromarrays([surface.faces], dtype=[("vertex_indices", "<i4", (3,))])
    elements = [PlyElement.describe(vertices, "vertex"), PlyElement.describe(faces, "face")]
    header = PlyData(elements, byte_order="<", comments=[_HEADER_COMMENT]).header
    # plyfile writes list properties row by row, which is slow.
    face_records = np.rec.fromarrays(
        [np.full(len(faces), 3), surface.faces], dtype=[("size", "u1"), ("corners", "<i4", (3,))]
    )
    return f"{header}\n".encode() + vertices.tobytes() + face_records.tobytes()
