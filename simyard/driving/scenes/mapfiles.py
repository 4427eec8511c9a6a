"""Reading and writing of Lanelet2 maps in OSM XML."""

import logging
from collections.abc import Iterable
from functools import cache
from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from pyproj import Proj

from simyard.driving.definitions import Array
from simyard.driving.scenes.maps import RoadMap
from simyard.errors import InputError, translate_read_errors

log = logging.getLogger(__name__)

_CURB_TYPES = ("curbstone",)
_BARRIER_TYPES = ("guard_rail", "road_border")
_MARKING_TYPES = ("line_thin", "line_thick", "stop_line", "pedestrian_marking")


@cache
def _get_utm_projection() -> Proj:
    return Proj(proj="utm", zone=31, ellps="WGS84")


def project_coordinates(latitudes: Array, longitudes: Array) -> Array:
    """Convert degrees to INTERACTION's coordinates [m]: UTM zone 31, relative to latitude 0, longitude 0."""
    return np.asarray(np.stack(_get_utm_projection()(longitudes, latitudes), axis=-1) - _get_utm_projection()(0.0, 0.0))


def _unproject_points(points: Array) -> tuple[Array, Array]:
    eastings, northings = (points + _get_utm_projection()(0.0, 0.0)).T
    longitudes, latitudes = _get_utm_projection()(eastings, northings, inverse=True)
    return latitudes, longitudes


def read_map(path: Path) -> RoadMap:
    """Read a map's ways as line segments, or raise InputError if the file is invalid."""
    try:
        with translate_read_errors(path):
            root = ElementTree.fromstring(path.read_bytes().lstrip())
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path} is not an OSM XML file: {error}") from error
    nodes = _read_node_positions(path, root)
    way_types: list[str] = []
    segments = []
    for way in _find_active_elements(root, "way"):
        references = [point.get("ref", "").strip() for point in way.iterfind("{*}nd")]
        if missing := [reference for reference in references if reference not in nodes]:
            raise InputError(f"{path}: way {way.get('id')} uses node {missing[0]}, which the file does not have")
        tags = {tag.get("k", "").strip(): tag.get("v", "").strip().lower() for tag in way.iterfind("{*}tag")}
        segments += [(*nodes[first], *nodes[second]) for first, second in pairwise(references)]
        way_types += [tags.get("type", "")] * (len(segments) - len(way_types))
    if not segments:
        raise InputError(f"{path} has no ways, so it is not a Lanelet2 map")
    lines = np.array(segments)
    curbs, barriers, markings = (
        lines[np.isin(way_types, types)] for types in (_CURB_TYPES, _BARRIER_TYPES, _MARKING_TYPES)
    )
    if not len(curbs) + len(barriers):
        edge_types = ", ".join(_CURB_TYPES + _BARRIER_TYPES)
        log.warning("%s has no road edges (ways of type %s), so the raster will show no road", path, edge_types)
    return RoadMap(curbs, barriers, markings, lines)


def _find_active_elements(root: ElementTree.Element, tag: str) -> list[ElementTree.Element]:
    """Return the `tag` elements that the JOSM editor has not marked as deleted."""
    return [element for element in root.iterfind("{*}" + tag) if element.get("action") != "delete"]


def _read_node_positions(path: Path, root: ElementTree.Element) -> dict[str, Array]:
    degrees: dict[str, tuple[float, float]] = {}
    for node in _find_active_elements(root, "node"):
        node_id = node.get("id", "").strip()
        try:
            coordinates = float(node.get("lat", "")), float(node.get("lon", ""))
        except ValueError:
            raise InputError(f"{path}: node {node_id} needs lat and lon in decimal degrees") from None
        if degrees.get(node_id, coordinates) != coordinates:
            raise InputError(f"{path}: two nodes with different coordinates have the id {node_id}")
        degrees[node_id] = coordinates
    positions = project_coordinates(*np.reshape(list(degrees.values()), (-1, 2)).T)
    if far_ids := [node_id for node_id, point in zip(degrees, positions, strict=True) if not np.abs(point).max() < 1e5]:
        latitude, longitude = degrees[far_ids[0]]
        raise InputError(
            f"{path}: the map does not lie under the tracks: node {far_ids[0]} is at latitude {latitude:g}, longitude "
            f"{longitude:g}, but INTERACTION maps put the tracks' origin at latitude 0, longitude 0"
        )
    return dict(zip(degrees, positions, strict=True))


def write_map(path: Path, lines: Iterable[tuple[str, Array]]) -> None:
    """Write a way for each pair of a way type and its points [m], shape (point_count, 2)."""
    root = ElementTree.Element("osm", version="0.6", generator="simyard")
    ways = []
    for number, (way_type, points) in enumerate(lines):
        way = ElementTree.Element("way", id=str(10_000 + number), version="1")
        for latitude, longitude in zip(*_unproject_points(points), strict=True):
            node_id = str(1000 + len(root))
            ElementTree.SubElement(
                root, "node", id=node_id, version="1", lat=f"{latitude:.11f}", lon=f"{longitude:.11f}"
            )
            ElementTree.SubElement(way, "nd", ref=node_id)
        ElementTree.SubElement(way, "tag", k="type", v=way_type)
        ways.append(way)
    root.extend(ways)
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)
