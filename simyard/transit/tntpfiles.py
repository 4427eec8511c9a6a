"""Read a city in the TNTP format of the Transportation Networks collection."""

import logging
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from simyard.errors import InputError
from simyard.runtime.io.tables import read_text
from simyard.transit.city import MAX_CITY_STOPS, City
from simyard.transit.definitions import Array

log = logging.getLogger(__name__)

_FREE_FLOW_TIME_COLUMN = 4

Links = Mapping[tuple[int, int], float]
"""Times [min] by (from, to) node number."""


def read_tntp_city(name: str, network_path: Path, trips_path: Path, nodes_path: Path | None = None) -> City:
    """Read a road network as streets with their free-flow times, and its trip table as demand.

    Traffic may not pass through a zone centroid (a node below FIRST THRU NODE), so each is replaced by the street
    node at the end of its quickest connector. Nodes outside the largest strongly connected component are left out.
    """
    from scipy.sparse import csgraph

    links, first_street_node = _read_links(network_path)
    nodes = sorted({node for link in links for node in link if node >= first_street_node})
    if not 2 <= len(nodes) <= MAX_CITY_STOPS:
        raise InputError(f"{network_path}: {len(nodes):,} street nodes, but a city has 2 to {MAX_CITY_STOPS:,} stops")
    minutes = _build_link_matrix(links, nodes)
    _, labels = csgraph.connected_components(np.isfinite(minutes), connection="strong")
    is_kept = labels == np.bincount(labels).argmax()
    if not is_kept.all():
        log.warning("%s: left out %d nodes that a bus could not both reach and leave", name, (~is_kept).sum())
    nodes, minutes = np.array(nodes)[is_kept].tolist(), minutes[np.ix_(is_kept, is_kept)]
    stops = {node: stop for stop, node in enumerate(nodes)}
    for link in sorted(links, key=links.__getitem__):
        if min(link) < first_street_node <= max(link) and max(link) in stops:
            stops.setdefault(min(link), stops[max(link)])
    positions = _read_positions(nodes_path, nodes) if nodes_path else np.zeros((len(nodes), 2))
    demand = _read_demand(trips_path, stops, len(nodes))
    city = City(positions, minutes, demand, np.ones(len(nodes), bool), name, stop_ids=list(map(str, nodes)))
    return city if nodes_path else replace(city, positions=_embed_in_plane(city.shortest_minutes))


def _iterate_data_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield the number and text of each line that is not blank, metadata or a comment."""
    for line_number, line in enumerate(text.split("\n"), 1):
        if (line := line.partition("~")[0].strip(" \t;")) and not line.startswith("<"):
            yield line_number, line


def _read_metadata(text: str, key: str) -> int | None:
    match = re.search(rf"<{key}>\s*(\d{{1,18}})", text, re.IGNORECASE)
    return int(match[1]) if match else None


def _read_links(path: Path) -> tuple[Links, int]:
    """Return the quickest link between each two nodes, and the number of the first node that is not a centroid."""
    text, row_count = read_text(path), 0
    links: dict[tuple[int, int], float] = {}
    for line_number, line in _iterate_data_lines(text):
        cells = line.split()
        try:
            link, minutes = (int(cells[0]), int(cells[1])), float(cells[_FREE_FLOW_TIME_COLUMN])
        except (ValueError, IndexError):
            raise InputError(
                f"{path}, line {line_number}: {line[:60]!r} is not a link: init_node term_node capacity length "
                "free_flow_time. A comment starts with ~"
            ) from None
        if not minutes >= 0:
            raise InputError(f"{path}, line {line_number}: free_flow_time is {minutes:g}, but must be 0 or more")
        links[link], row_count = min(minutes, links.get(link, np.inf)), row_count + 1
    if (announced_count := _read_metadata(text, "NUMBER OF LINKS")) and row_count < announced_count:
        raise InputError(f"{path}: announces {announced_count:,} links, but has {row_count:,}")
    return links, _read_metadata(text, "FIRST THRU NODE") or 0


def _build_link_matrix(links: Links, nodes: list[int]) -> Array:
    stops, minutes = {node: stop for stop, node in enumerate(nodes)}, np.full((len(nodes), len(nodes)), np.inf)
    for (first, second), time in links.items():
        if first in stops and second in stops:
            minutes[stops[first], stops[second]] = time
    np.fill_diagonal(minutes, 0)
    return minutes


def _read_demand(path: Path, stops: Mapping[int, int], stop_count: int) -> Array:
    demand, origin = np.zeros((stop_count, stop_count)), None
    for line_number, line in _iterate_data_lines(read_text(path)):
        try:
            if heading := re.match(r"origin\s*(\d+)", line, re.IGNORECASE):
                origin, line = int(heading[1]), line[heading.end() :]
            for entry in filter(str.strip, line.split(";")):
                destination, trips = entry.split(":")
                if origin is None or not 0 <= float(trips) < np.inf:
                    raise ValueError
                if float(trips):
                    demand[stops[origin], stops[int(destination)]] += float(trips)
        except ValueError:
            raise InputError(
                f"{path}, line {line_number}: {line[:60]!r} is neither 'Origin 1' nor, below such a line, entries "
                "of 0 or more trips as in '2 : 100.0;'"
            ) from None
        except KeyError as error:
            raise InputError(
                f"{path}, line {line_number}: zone {error} has demand, but no street leads both to and from it"
            ) from None
    return demand


def _read_positions(path: Path, nodes: list[int]) -> Array:
    positions = {}
    for line_number, line in _iterate_data_lines(read_text(path)):
        try:
            node, x, y = line.split()[:3]
            positions[int(node)] = (float(x), float(y))
        except ValueError:
            if positions:  # Earlier lines are the header.
                raise InputError(f"{path}, line {line_number}: {line[:60]!r} is not a node, x and y") from None
    if missing_nodes := [node for node in nodes if node not in positions]:
        raise InputError(f"{path}: lacks the position of node {missing_nodes[0]}")
    return np.array([positions[node] for node in nodes])


def _embed_in_plane(minutes: Array) -> Array:
    """Return positions whose distances approximate the travel times, by classical multidimensional scaling."""
    squares = ((minutes + minutes.T) / 2) ** 2
    gram = (squares.mean(axis=0) + squares.mean(axis=1)[:, None] - squares.mean() - squares) / 2
    values, vectors = np.linalg.eigh(gram)
    positions: Array = vectors[:, :-3:-1] * np.sqrt(values[:-3:-1].clip(min=0))
    return positions
