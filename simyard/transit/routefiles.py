"""Read and write route-set text: a title, a route count, a line of stop ids per route, and their frequencies."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from simyard.errors import InputError
from simyard.runtime.io.number_formats import AmbiguousNumberError, normalize_numbers
from simyard.runtime.io.tables import COMMENT_PATTERN, read_text
from simyard.transit.routes import Network
from simyard.transit.routesyntax import RouteSyntax, RouteSyntaxError

ROUTES_FILE = "routes.txt"
MAX_ROUTE_FILE_BYTES = 20_000_000
MAX_TRIPS_PER_HOUR = 1e6

_WHITESPACE_RUN = re.compile(r"\s{2,}")
_COUNT = re.compile(r"\d{1,9}(?:[.,]0*)?")
_NUMBER = re.compile(r"\+?[.,]?\d[\d.,]{0,40}(?:[eE][-+]?\d{1,3})?")
_FREQUENCY_LABEL = re.compile(r"(?:frequenc|trips)\D*", re.IGNORECASE)


class RouteSet(NamedTuple):
    """One network of a route-set file."""

    title: str
    routes: Network
    """The 0-based stops of each route."""
    frequencies: Sequence[float] | None = None
    """The trips an hour of each route, in each direction."""
    names: Sequence[str] | None = None
    """The comment after each route, if any route has one."""


def read_route_sets(path: Path, stop_ids: Sequence[str]) -> list[RouteSet]:
    """Read every route set in a file. Titles, counts and frequencies are optional.

    Args:
        stop_ids: The `stop_ids` of the city.

    Raises:
        InputError: If a line is malformed, a count is wrong, or a stop is not in the city.
    """
    return _RouteSetParser(Path(path), RouteSyntax(stop_ids)).parse()


def read_route_set(path: Path, stop_ids: Sequence[str]) -> RouteSet:
    """Read a file that must hold exactly one route set."""
    first, *others = read_route_sets(path, stop_ids)
    if others:
        raise InputError(f"{path}: holds {len(others) + 1} route sets, but one is needed; copy it to its own file")
    return first


def format_route_sets(sets: Iterable[RouteSet], stop_ids: Sequence[str]) -> str:
    """Format route sets as text that `read_route_sets` reads back."""
    syntax, blocks = RouteSyntax(stop_ids), []
    for title, routes, frequencies, names in sets:
        route_lines = [
            syntax.format_route(route) + (f"  # {' '.join(name.split())}" if name else "")
            for route, name in zip(routes, names or [""] * len(routes), strict=True)
        ]
        frequency_lines = [repr(float(frequency)) for frequency in frequencies or ()]
        blocks.append("\n".join([" ".join(title.split()), str(len(routes)), *route_lines, *frequency_lines, ""]))
    return "\n".join(blocks)


def write_route_sets(path: Path, sets: Iterable[RouteSet], stop_ids: Sequence[str]) -> None:
    path.write_text(format_route_sets(sets, stop_ids), encoding="utf-8")


class _RouteSetParser:
    """Splits the lines of a file into sets. An `index` refers to its lines that are neither blank nor comments."""

    def __init__(self, path: Path, syntax: RouteSyntax) -> None:
        self._path, self._syntax = path, syntax
        self._line_numbers: list[int] = []
        self._lines: list[str] = []
        self._comments: list[str] = []
        self._route_indices: set[int] = set()
        for line_number, line in enumerate(read_text(path, max_bytes=MAX_ROUTE_FILE_BYTES).split("\n"), 1):
            line = line.strip(" \t\xa0,;\"'")  # Spreadsheets pad rows and quote text.
            if line and not re.match(COMMENT_PATTERN, line):
                line = _WHITESPACE_RUN.sub(lambda run: "\t" if "\t" in run[0] else " ", line)  # Keeps matching linear.
                line, comment = syntax.split_comment(line)
                if syntax.resembles_route(line):
                    self._route_indices.add(len(self._lines))
                self._line_numbers.append(line_number)
                self._lines.append(line)
                self._comments.append(comment)

    def parse(self) -> list[RouteSet]:
        sets: list[RouteSet] = []
        index, title = 0, ""
        while index < len(self._lines):
            # The line before a count is a title, even if it resembles a route, as a date does.
            if not self._is_count(index) and (self._is_count(index + 1) or index not in self._route_indices):
                self._check_title(index, follows_set=bool(sets))
                index, title = index + 1, self._lines[index]
                continue
            route_indices = self._find_routes(index)
            routes = []
            for route_index in route_indices:
                try:
                    routes.append(self._syntax.parse_route(self._lines[route_index]))
                except RouteSyntaxError as error:
                    raise self._create_error(route_index, str(error)) from None
            frequency_indices = self._find_frequencies(route_indices)
            frequencies = [self._parse_frequency(index) for index in frequency_indices]
            names = [self._comments[index] for index in route_indices]
            title = title or f"set {len(sets) + 1}"
            sets.append(RouteSet(title, routes, frequencies or None, names if any(names) else None))
            index, title = (frequency_indices or route_indices).stop, ""
        if not sets:
            raise InputError(f"{self._path}: holds no routes; write one a line, as stop ids joined by -")
        return sets

    def _check_title(self, index: int, *, follows_set: bool) -> None:
        """Refuse a line that would be skipped as a title, but is probably a mistyped route or frequency."""
        if self._is_count(index + 1):
            return
        if self._syntax.is_malformed_route(line := self._lines[index]):
            raise self._create_syntax_error(index)
        if follows_set and _NUMBER.match(line) and index + 1 not in self._route_indices:
            raise self._create_error(
                index, f"{line[:60]!r} belongs to no set; write frequencies right after the routes, one number a line"
            )

    def _find_routes(self, index: int) -> range:
        """Return the indices of the routes of the set whose count or first route is at `index`."""
        start = end = index + self._is_count(index)
        count = int(re.split("[.,]", self._lines[index])[0]) if start > index else None
        while end in self._route_indices:
            is_complete = end - start == count if count else self._get_gap(start + 1) == 1
            if end > start and self._get_gap(end) > 1 and is_complete:
                break  # The next set starts here, unless the file is double-spaced.
            end += 1
        next_line = self._lines[end] if end < len(self._lines) else ""
        if count is None and self._get_gap(end) == 1 and not self._is_count(end + 1):  # noqa: SIM102
            if self._syntax.contains_stops(next_line) and not self._is_number(end):
                raise self._create_syntax_error(end)  # Without a count, it would be taken for the next set's title.
        if count not in (None, end - start):
            if self._syntax.is_malformed_route(next_line):
                raise self._create_syntax_error(end)
            raise self._create_error(index, f"announces {count} routes, but {end - start} of two stops or more follow")
        return range(start, end)

    def _find_frequencies(self, route_indices: range) -> range:
        """Return the indices of the numbers after a set's routes, less the next set's count and numeric title."""
        start, route_count = route_indices.stop, len(route_indices)
        start += self._is_number(start + 1) and _FREQUENCY_LABEL.fullmatch(self._lines[start]) is not None
        end = start
        while self._is_number(end):
            end += 1
        if end > start and self._is_count(end - 1) and self._get_gap(end) <= self._get_gap(end - 1):
            end -= 1
            is_detached = route_count > 1 or self._get_gap(start) > self._get_gap(end + 1)
            end -= end - start == route_count + 1 or (end - start == 1 and is_detached)
        if end - start not in (0, route_count):
            raise self._create_error(start, f"{end - start} frequencies follow {route_count} routes; give one for each")
        return range(start, end)

    def _parse_frequency(self, index: int) -> float:
        try:
            frequency = float(normalize_numbers([self._lines[index]], default_to_point=True)[0])
        except AmbiguousNumberError as error:
            raise self._create_error(index, str(error)) from None
        except ValueError:
            raise self._create_error(index, f"the frequency {self._lines[index]!r} is not a number") from None
        if frequency > MAX_TRIPS_PER_HOUR:
            raise self._create_error(index, f"{frequency:g} trips an hour is above the limit of {MAX_TRIPS_PER_HOUR:g}")
        return frequency

    def _is_number(self, index: int) -> bool:
        return index < len(self._lines) and _NUMBER.fullmatch(self._lines[index]) is not None

    def _is_count(self, index: int) -> bool:
        return index + 1 in self._route_indices and _COUNT.fullmatch(self._lines[index]) is not None

    def _get_gap(self, index: int) -> int:
        """Return the distance in the file from the line before, which is 1 without a blank line, or 0 past the end."""
        return self._line_numbers[index] - self._line_numbers[index - 1] if index < len(self._lines) else 0

    def _create_error(self, index: int, cause: str) -> InputError:
        return InputError(f"{self._path}, line {self._line_numbers[index]}: {cause}")

    def _create_syntax_error(self, index: int) -> InputError:
        cause = f"{self._lines[index][:60]!r} is not a route; join its stops' ids with -, as in {self._syntax.example}"
        return self._create_error(index, cause)
