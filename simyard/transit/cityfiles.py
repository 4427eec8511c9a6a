"""Find and read a city in the Mumford, CSV or TNTP format, and write the CSV format."""

import csv
import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from simyard.errors import InputError, translate_read_errors
from simyard.runtime.io.tables import Table, read_matrix, read_table
from simyard.transit.city import MAX_CITY_STOPS, City, number_stops
from simyard.transit.definitions import Array
from simyard.transit.geojsonfiles import read_link_shapes, write_link_shapes
from simyard.transit.tntpfiles import read_tntp_city

log = logging.getLogger(__name__)

MUMFORD_SUFFIXES = ("Coords", "TravelTimes", "Demand")
CSV_SUFFIXES = ("_nodes", "_links", "_demand")
TNTP_SUFFIXES = ("_net", "_trips")
SHAPES_SUFFIX = "_shapes.geojson"

_OPTIONAL_ENDINGS = {CSV_SUFFIXES: (SHAPES_SUFFIX,), TNTP_SUFFIXES: ("_node.tntp", "_nodes.tntp")}
_SUFFIX_PATTERN = re.compile(
    rf"({'|'.join(MUMFORD_SUFFIXES + CSV_SUFFIXES + TNTP_SUFFIXES)}|_node)(\.(txt|csv|tsv|tntp))?$|_$", re.IGNORECASE
)
_SYNTHETIC_DEMAND_LABEL = "# Synthetic demand"


class CityFiles(NamedTuple):
    """The files of one city, with the name suffixes of their format. An optional file comes last."""

    name: str
    suffixes: tuple[str, ...]
    paths: tuple[Path, ...]

    def read(self) -> City:
        if self.suffixes == MUMFORD_SUFFIXES:
            return City(*_read_mumford(*self.paths), name=self.name)
        return (read_tntp_city if self.suffixes == TNTP_SUFFIXES else _read_csv)(self.name, *self.paths)


def read_city(path: Path | str) -> City:
    """Read a city.

    Args:
        path: The common prefix of its files (`dir/Mumford0`), one of those files, or a directory that
            contains one city.

    Raises:
        InputError: If a file is missing or invalid.
    """
    return find_city(Path(path)).read()


def write_city(city: City, prefix: Path | str) -> None:
    """Write a city in the CSV format, at full precision."""
    ids = np.array(city.stop_ids, object)
    nodes = {"id": ids, "lat": city.positions[:, 1], "lon": city.positions[:, 0], "terminal": city.terminal.astype(int)}
    nodes |= {"name": np.array(city.stop_names, object)} if city.stop_names else {}
    links, trips = city.adjacency.nonzero(), city.demand.nonzero()
    tables = (
        nodes,
        {"from": ids[links[0]], "to": ids[links[1]], "travel_time": city.street_minutes[links]},
        {"from": ids[trips[0]], "to": ids[trips[1]], "demand": city.demand[trips]},
    )
    for suffix, columns in zip(CSV_SUFFIXES, tables, strict=True):
        with Path(f"{prefix}{suffix}.txt").open("w", encoding="utf-8", newline="") as file:
            if "demand" in columns and city.has_synthetic_demand:
                file.write(f"{_SYNTHETIC_DEMAND_LABEL} from a gravity model. Delete this line if you replace it.\n")
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(columns)
            writer.writerows(zip(*(column.tolist() for column in columns.values()), strict=True))
    if city.link_shapes:
        write_link_shapes(Path(f"{prefix}{SHAPES_SUFFIX}"), city)


def find_city(path: Path) -> CityFiles:
    """Locate the files of a city without reading them. `path` is as for `read_city`."""
    siblings = _group_city_files(path.parent)
    sibling_names, files_by_name = list(siblings), {name.lower(): files for name, files in siblings.items()}
    for name in (path.name, _SUFFIX_PATTERN.sub("", path.name)):
        if name.lower() in files_by_name:
            return _select_city_files(path.parent, name, files_by_name[name.lower()])
    if path.is_dir() and (children := _group_city_files(path)):
        if len(child_names := list(children)) > 1:
            raise InputError(
                f"{path} holds the cities {', '.join(child_names[:12])}; name one, as in {path / child_names[0]}"
            )
        return _select_city_files(path, *children.popitem())
    raise InputError(
        f"{path}: found neither {path.name}Coords.txt, {path.name}_nodes.txt nor {path.name}_net.tntp; give the path "
        "that the city's files begin with"
        + (f" (cities in that directory: {', '.join(sibling_names[:12])})" if sibling_names else "")
    )


def find_cities(directory: Path) -> list[CityFiles]:
    """Locate every city in a directory and in its subdirectories, in order of their paths."""
    directories = [directory, *sorted(path for path in _list_files(directory) if path.is_dir())]
    cities = [_select_city_files(parent, *item) for parent in directories for item in _group_city_files(parent).items()]
    if not cities:
        raise InputError(f"{directory}: holds no city, such as town_nodes.txt, town_links.txt and town_demand.txt")
    return cities


def _list_files(directory: Path) -> list[Path]:
    with translate_read_errors(directory):  # macOS writes a ._ metadata file beside each file that it copies.
        return sorted(path for path in directory.iterdir() if not path.name.startswith("._"))


def _list_endings(suffix: str) -> list[str]:
    """Return the lower-case endings that a file with this name suffix may have."""
    extensions = (".tntp",) if suffix in TNTP_SUFFIXES else (".txt", ".csv", ".tsv")
    return [suffix.lower() + extension for extension in extensions]


def _group_city_files(directory: Path) -> dict[str, list[Path]]:
    """Return the files that may belong to each city in a directory, by the city's name."""
    paths_by_stem, names = defaultdict(list), set()
    for path in _list_files(directory):
        paths_by_stem[_SUFFIX_PATTERN.sub("", path.name).lower().removesuffix(SHAPES_SUFFIX)].append(path)
        for suffix in (*MUMFORD_SUFFIXES[:2], *CSV_SUFFIXES[:2], TNTP_SUFFIXES[0]):  # Demand and _demand end alike.
            if path.name.lower().endswith(tuple(_list_endings(suffix))):
                names.add(path.stem[: -len(suffix)])
    # The Mumford city `a_` has the file a_Demand.txt, which is grouped with `a`.
    return {
        name: sorted({*paths_by_stem[name.lower()], *paths_by_stem[name.lower().removesuffix("_")]})
        for name in sorted(names)
    }


def _select_city_files(directory: Path, name: str, files: list[Path]) -> CityFiles:
    def find_files(endings: Sequence[str]) -> list[Path]:
        return [path for path in files if path.name.lower() in [name.lower() + ending for ending in endings]]

    candidates: dict[tuple[str, ...], list[list[Path]]] = {
        suffixes: [find_files(_list_endings(suffix)) for suffix in suffixes]
        for suffixes in (MUMFORD_SUFFIXES, CSV_SUFFIXES, TNTP_SUFFIXES)
    }

    def rank_format(suffixes: tuple[str, ...]) -> tuple[int, int]:
        """Rank a format. One directory may hold a city in both, distinguished by letter case."""
        present = [paths[0] for paths in candidates[suffixes] if paths]
        return len(present), sum(path.name.startswith(name) for path in present)

    suffixes, selected_paths = max(candidates, key=rank_format), []
    for suffix, paths in zip(suffixes, candidates[suffixes], strict=True):
        paths = [path for path in paths if path.name.startswith(name)] or paths
        if len(paths) != 1:
            conflict = f"both {' and '.join(path.name for path in paths)} exist; keep one"
            missing_path = directory / f"{name}{suffix}{Path(_list_endings(suffix)[0]).suffix}"
            raise InputError(f"{missing_path}: {conflict if paths else 'no such file'}")
        selected_paths += paths
    selected_paths += find_files(_OPTIONAL_ENDINGS.get(suffixes, ()))[:1]
    return CityFiles(name or directory.name, suffixes, tuple(selected_paths))


def _read_mumford(coords_path: Path, times_path: Path, demand_path: Path) -> tuple[Array, Array, Array, Array]:
    positions = read_matrix(
        coords_path, 2, "a position is x and y", max_rows=MAX_CITY_STOPS, row_noun="stops", assume_decimal_point=True
    )
    stop_count = len(positions.values)
    for line_number, cells in positions.preamble[-1:]:
        if (count := re.fullmatch(r"(\d{1,18})(?:[.,]0*)?", " ".join(cells))) and int(count[1]) != stop_count:
            raise InputError(
                f"{coords_path}, line {line_number}: announces {count[1]} stops, but {stop_count} positions follow"
            )
    if stop_count < 2:
        raise InputError(f"{coords_path}: has {stop_count} position, but a city needs at least 2 stops")
    minutes = _read_square_matrix(times_path, stop_count, coords_path, allow_infinite=True)
    minutes[np.diag(np.isinf(minutes.diagonal()))] = 0
    if np.isfinite(minutes).all() and np.count_nonzero(minutes == 0) > stop_count:
        raise InputError(f"{times_path}: has zeros off the diagonal and no Inf; write Inf where two stops have no link")
    return (
        positions.values,
        minutes,
        _read_square_matrix(demand_path, stop_count, coords_path),
        np.ones(stop_count, bool),
    )


def _read_square_matrix(path: Path, stop_count: int, coords_path: Path, *, allow_infinite: bool = False) -> Array:
    size_source = f"{coords_path.name} has {stop_count} stops"
    matrix = read_matrix(path, stop_count, size_source, max_rows=MAX_CITY_STOPS, row_noun="stops")
    if len(matrix.values) != stop_count:
        raise InputError(f"{path}: {len(matrix.values)} rows, but {size_source}")
    matrix.reject_cells(~(matrix.values >= 0) | (np.isinf(matrix.values) & (not allow_infinite)), "a number, 0 or more")
    return matrix.values


def _read_csv(
    name: str, nodes_path: Path, links_path: Path, demand_path: Path, shapes_path: Path | None = None
) -> City:
    nodes, stop_ids = _read_nodes(nodes_path)
    lat, lon = nodes.columns["lat"], nodes.columns["lon"]
    terminal = nodes.columns.get("terminal", np.ones(len(stop_ids)))
    nodes.reject_rows(~np.isfinite(lat + lon), "the position {lat}, {lon} is not finite")
    nodes.reject_rows(~np.isin(terminal, (0, 1)), "terminal is {terminal}, but must be 0 or 1")

    links, minutes = _read_pair_matrix(links_path, "travel_time", stop_ids)
    if re.search(r"\b(m?s|secs?|seconds?|h|hrs?|hours?)\b", unit := links.units["travel_time"]):
        raise InputError(f"{links_path}: the header gives travel_time in {unit}; convert it to minutes")
    np.fill_diagonal(minutes, 0)
    if np.count_nonzero(~np.isnan(minutes + minutes.T)) == len(stop_ids):
        log.info("%s lists every link in one direction only, so each is taken to run both ways", links_path.name)
        minutes = np.fmin(minutes, minutes.T)
    elif len(one_way_links := np.argwhere(np.isfinite(minutes) & np.isnan(minutes.T))):
        log.warning(
            "%s: links without a row back are one-way: %d, such as from %s to %s. A row back with the time Inf "
            "confirms one",
            links_path.name,
            len(one_way_links),
            *(stop_ids[stop] for stop in one_way_links[0]),
        )

    _, demand = _read_pair_matrix(demand_path, "demand", stop_ids)
    with demand_path.open(encoding="utf-8-sig", errors="replace") as file:
        has_synthetic_demand = _SYNTHETIC_DEMAND_LABEL in file.readline(200)
    return City(
        np.column_stack([lon, lat]),
        np.where(np.isnan(minutes), np.inf, minutes),
        np.nan_to_num(demand, copy=False),
        terminal,
        name,
        stop_ids=stop_ids,
        stop_names=nodes.get_texts("name") if "name" in nodes.columns else (),
        link_shapes=read_link_shapes(shapes_path, stop_ids) if shapes_path else {},
        has_synthetic_demand=has_synthetic_demand,
    )


def _read_nodes(path: Path) -> tuple[Table, Sequence[str]]:
    """Return the rows and ids of the stops: in order of id if the ids are the numbers from 1, else in file order."""
    nodes = read_table(
        path,
        ("id", "lat", "lon"),
        optional=("name",),
        booleans=("terminal",),
        texts=("id", "name"),
        max_rows=MAX_CITY_STOPS,
        row_noun="stops",
        assume_decimal_point=True,
    )
    ids = nodes.get_texts("id")
    nodes.reject_rows(np.array([not stop_id for stop_id in ids]), "id is empty")
    nodes.reject_rows(_find_first_occurrences(np.array(ids)) != np.arange(len(ids)), "id {id} is given twice")
    # Spreadsheets write 1200 as 1,200 or as 1200.00.
    numbers = [re.sub(r"^\+?0*|[.,]0{0,2}$|[.,' \xa0](?=\d{3})", "", stop_id) for stop_id in ids]
    if set(numbers) == set(number_stops(len(ids))):
        return nodes.select_rows(np.argsort(list(map(int, numbers)))), number_stops(len(ids))
    return nodes, ids


def _find_first_occurrences(keys: Array) -> Array:
    """Return, for each row, the index of the first row with the same key."""
    _, first_rows, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first_rows[inverse]


def read_stop_pairs(path: Path, name: str, stop_ids: Sequence[str]) -> tuple[Table, Array, Array]:
    """Read a table with the columns from, to and `name`, and return it with each row's 0-based stops."""
    stop_count, pair = len(stop_ids), []
    is_numbered = tuple(stop_ids) == number_stops(stop_count)
    table = read_table(path, ("from", "to", name), texts=() if is_numbered else ("from", "to"))
    stops_by_id = {stop_id: stop for stop, stop_id in enumerate(stop_ids)}
    for column in ("from", "to"):
        if is_numbered:
            numbers = table.columns[column]
            is_unknown = numbers != numbers.round().clip(1, stop_count)
            table.reject_rows(is_unknown, f"stop {{{column}}} is not among ids 1 to {stop_count}")
            pair.append(numbers.astype(int) - 1)
        else:
            pair.append(np.array([stops_by_id.get(text, -1) for text in table.get_texts(column)]))
            table.reject_rows(pair[-1] < 0, f"there is no stop with the id '{{{column}}}'")
    (origins, destinations), values = pair, table.columns[name]
    table.reject_rows(~(values >= 0), f"{name} is {{{name}}}, but must be a number, 0 or more")
    first_rows = _find_first_occurrences(origins * stop_count + destinations)
    # A duplicate link with the same time is harmless. Duplicate demand is ambiguous: a copy, or more trips.
    is_duplicate = first_rows != np.arange(len(first_rows)) if name == "demand" else values != values[first_rows]
    table.reject_rows(is_duplicate, f"the {name} from {{from}} to {{to}} is given twice; keep one row")
    table.reject_rows(np.isinf(values) & (name == "demand"), "demand is {demand}, but must be finite")
    return table, origins, destinations


def _read_pair_matrix(path: Path, name: str, stop_ids: Sequence[str]) -> tuple[Table, Array]:
    """Return a from/to table, and its column `name` as a square matrix with NaN for missing pairs."""
    table, origins, destinations = read_stop_pairs(path, name, stop_ids)
    matrix = np.full((len(stop_ids), len(stop_ids)), np.nan)
    matrix[origins, destinations] = table.columns[name]
    return table, matrix
