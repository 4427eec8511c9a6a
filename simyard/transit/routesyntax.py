"""One route as text: `1-2-3` runs both ways, `1>2>3` one way, and `1>2>3 | 3>4>1` out and back."""

import re
from collections.abc import Sequence

from simyard.transit.city import number_stops
from simyard.transit.routes import DirectedRoute, Route

_DASHES = r"\-\u2010-\u2015"
_SEPARATOR = rf"\s*(?:-?>|[\u2192|{_DASHES}])\s*"
_NUMBERED_ROUTE = re.compile(rf"\d{{1,18}}(?:{_SEPARATOR}\d{{1,18}})+")
_MALFORMED_ROUTE = re.compile(
    rf"#.*|-?\d+{_SEPARATOR}.*|\w?(?:{_SEPARATOR}\d+)+|\d+(?:[\s,;]+\d+){{2,}}|\d+[\s;]+\d+"
    rf"|.*[:=)\t]\s*{_NUMBERED_ROUTE.pattern}"  # With a label.
)
_COMMENT_START = re.compile(r"\s#")


class RouteSyntaxError(ValueError):
    """A line cannot be read as a route of the city."""


class RouteSyntax:
    """Parses and formats the routes of one city. Its ids may contain separators, as in `North-East`."""

    def __init__(self, stop_ids: Sequence[str]) -> None:
        self._ids = [" ".join(stop_id.split()) for stop_id in stop_ids]
        self._stops = {stop_id: stop for stop, stop_id in enumerate(self._ids)}
        self._is_numbered = tuple(stop_ids) == number_stops(len(stop_ids))
        self._max_parts = max(len(re.split(_SEPARATOR, stop_id)) for stop_id in self._ids)
        marked_ids = sorted((stop_id for stop_id in self._ids if "#" in stop_id), key=len, reverse=True)
        self._marked_id_pattern = re.compile("|".join(map(re.escape, marked_ids)) or "(?!)")
        self.example = self.format_route(range(min(len(stop_ids), 3)))

    def format_route(self, route: Route) -> str:
        padding = " " if self._max_parts > 1 else ""
        patterns, separator = (route.patterns, ">") if isinstance(route, DirectedRoute) else ([route], "-")
        return " | ".join(
            f"{padding}{separator}{padding}".join(self._ids[stop] for stop in stops) for stops in patterns
        )

    def split_comment(self, line: str) -> tuple[str, str]:
        """Return a route or a number without its trailing comment, and the comment. An id or a title may contain #."""
        masked = self._marked_id_pattern.sub(lambda match: "_" * len(match[0]), line)
        if mark := _COMMENT_START.search(masked):
            text = line[: mark.start()]
            if text[0].isdigit() or self.resembles_route(text):
                return text, line[mark.end() :].strip()
        return line, ""

    def resembles_route(self, line: str) -> bool:
        """Return whether a line is meant as a route, although some of its stops may be unknown."""
        if _NUMBERED_ROUTE.fullmatch(line):
            return True
        tokens = [] if self._is_numbered else self._split_tokens(line)
        return len(tokens) > 1 and any(self._find_ids(tokens, start) for start in range(0, len(tokens), 2))

    def is_malformed_route(self, line: str) -> bool:
        """Return whether a line that does not resemble a route lists stops in some other way."""
        words = [] if self._is_numbered else re.split(r"[\s,;]+", line)
        return bool(_MALFORMED_ROUTE.fullmatch(line)) or (len(words) > 1 and all(map(self._stops.__contains__, words)))

    def contains_stops(self, line: str) -> bool:
        """Return whether some part of a line has the form of two joined stops."""
        stop = r"\d" if self._is_numbered else r"\w"
        return re.search(f"{stop}{_SEPARATOR}{stop}", line) is not None

    def parse_route(self, line: str) -> Route:
        """Return the route on a line that `resembles_route`.

        Raises:
            RouteSyntaxError: If a stop is unknown, the separators are mixed, or the line has two readings.
        """
        stops, separators = self._segment_tokens(self._split_tokens(line))
        kinds = [">" if re.search("[>\u2192]", text) else "|" if "|" in text else "-" for text in separators]
        if set(kinds) == {"-"}:
            return stops
        if not re.fullmatch(r">+(\|>+)?", "".join(kinds)):
            raise RouteSyntaxError(
                f"{line[:60]!r} is not a route; join two or more stops with - for both ways, or with > for one way, "
                "and put | before a different way back"
            )
        boundary = kinds.index("|") + 1 if "|" in kinds else len(stops)
        return DirectedRoute(tuple(tuple(part) for part in (stops[:boundary], stops[boundary:]) if part))

    @staticmethod
    def _split_tokens(line: str) -> list[str]:
        """Return the text between separators at even indices, and the separators at odd ones."""
        return re.split(f"({_SEPARATOR})", line.replace("\t", " "))

    def _find_ids(self, tokens: list[str], start: int) -> list[tuple[int, int]]:
        """Return each stop whose id starts at token `start`, with the index of the token after it."""
        ends = range(start + 1, min(start + 2 * self._max_parts, len(tokens) + 1), 2)
        texts = ("".join(tokens[start:end]).strip() for end in ends)
        texts = (text.lstrip("0") if self._is_numbered else text for text in texts)
        return [(self._stops[text], end) for text, end in zip(texts, ends, strict=True) if text in self._stops]

    def _segment_tokens(self, tokens: list[str]) -> tuple[list[int], list[str]]:
        """Return the stops and separators of the reading with the fewest separators that lack surrounding spaces."""
        # For each token that can start an id: the best reading's unpadded separators, whether it is tied, and its
        # last stop with that stop's first token.
        readings = {0: (0, False, -1, -1)}
        for start in range(0, len(tokens), 2):
            if start in readings:
                for stop, end in self._find_ids(tokens, start):
                    cost = readings[start][0] + (end < len(tokens) and tokens[end] == tokens[end].strip())
                    best = readings.get(end + 1)
                    if best is None or cost <= best[0]:
                        readings[end + 1] = (
                            cost,
                            readings[start][1] or (best is not None and cost == best[0]),
                            stop,
                            start,
                        )
        position = len(tokens) + 1
        if position not in readings:
            hint = (
                f"; this city's stops are counted from 1 to {len(self._ids)}" if self._is_numbered else " in this city"
            )
            raise RouteSyntaxError(f"there is no stop {tokens[max(readings)][:60] or repr('')}{hint}")
        if readings[position][1]:
            raise RouteSyntaxError("can be split into stop ids in two ways; put spaces around each - between stops")
        stops, separators = [], []
        while position:
            _, _, stop, position = readings[position]
            stops.append(stop)
            separators += tokens[position - 1 : position] if position else []
        return stops[::-1], separators[::-1]
