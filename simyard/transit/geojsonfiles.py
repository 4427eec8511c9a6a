"""GeoJSON files: a network with its stops, and the shapes of a city's links."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import geojson
import numpy as np

from simyard.errors import InputError
from simyard.runtime.io.tables import read_text
from simyard.transit.city import City
from simyard.transit.definitions import Array
from simyard.transit.geography import StreetGeometry
from simyard.transit.routes import Network, get_patterns

GEOJSON_FILE = "routes.geojson"


def write_network_geojson(
    path: Path,
    city: City,
    routes: Network,
    route_properties: Sequence[Mapping[str, Any]],
    stop_properties: Mapping[str, Array] | None = None,
) -> None:
    """Write a feature for each route, and then a point for each stop.

    A route is a LineString if its two directions use the same streets, and otherwise has a line for each.

    Args:
        stop_properties: More values for each stop, by name. NaN is written as null.
    """
    geometry, features = StreetGeometry(city), []
    for route, properties in zip(routes, route_properties, strict=True):
        lines = [geometry.trace_pattern(pattern).tolist() for pattern in get_patterns(route)]
        is_one_line = lines[1:] in ([], [lines[0][::-1]])
        shape = geojson.LineString(lines[0]) if is_one_line else geojson.MultiLineString(lines)
        features.append(geojson.Feature(geometry=shape, properties={"kind": "route", **properties}))
    for stop, point in enumerate(geometry.stop_points.tolist()):
        properties = {"kind": "stop", "id": city.stop_ids[stop], "terminal": bool(city.terminal[stop])}
        properties |= {"name": city.stop_names[stop]} if city.stop_names else {}
        for name, values in (stop_properties or {}).items():
            properties[name] = None if np.isnan(values[stop]) else float(values[stop])
        features.append(geojson.Feature(geometry=geojson.Point(point), properties=properties))
    collection = geojson.FeatureCollection(features, georeferenced=geometry.is_georeferenced)
    path.write_text(geojson.dumps(collection), encoding="utf-8", errors="backslashreplace")


def write_link_shapes(path: Path, city: City) -> None:
    """Write a LineString for each link that has a shape, with the stop ids in the properties `from` and `to`."""
    features = [
        geojson.Feature(
            geometry=geojson.LineString(np.vstack([city.positions[first], points, city.positions[second]]).tolist()),
            properties={"from": city.stop_ids[first], "to": city.stop_ids[second]},
        )
        for (first, second), points in city.link_shapes.items()
    ]
    path.write_text(geojson.dumps(geojson.FeatureCollection(features)), encoding="utf-8")


def read_link_shapes(path: Path, stop_ids: Sequence[str]) -> dict[tuple[int, int], Array]:
    """Read the format of `write_link_shapes`, and return the points between each link's stops.

    Shapes of stops that the city lacks are skipped, so that deleting a stop needs no edit here.
    """
    stops, shapes = {stop_id: stop for stop, stop_id in enumerate(stop_ids)}, {}
    try:
        for feature in geojson.loads(read_text(path))["features"]:
            first, second = (stops.get(str(feature["properties"][name])) for name in ("from", "to"))
            points = np.array([(x, y) for x, y, *_ in feature["geometry"]["coordinates"]], float).reshape(-1, 2)
            if first is not None and second is not None:
                shapes[first, second] = points[1:-1]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path}: not a FeatureCollection of LineStrings with the properties from and to: {error!r}"
        ) from error
    return shapes
