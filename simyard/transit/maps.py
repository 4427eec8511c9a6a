"""Maps of a city's routes, demand and changes, for reports."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import CenteredNorm
from scipy.sparse.csgraph import connected_components

from simyard.runtime.plots import plot
from simyard.runtime.reports import Report
from simyard.transit.city import City
from simyard.transit.definitions import Array
from simyard.transit.geography import StreetGeometry, get_degree_lengths_m
from simyard.transit.routes import Network, Route, get_patterns

_STREET_COLOR, _FOREGROUND_COLOR, _DEMAND_COLOR = "#d5dae1", "#1c2430", "#d9480f"
_MAX_LABELED_STOPS, _MAX_LABEL_LENGTH = 130, 3
_MAX_NAMED_STOPS = 40
_MIN_LABEL_DISTANCE = 0.012
_MAX_DEMAND_LINES = 80
_MAX_PANELS = 60


class CityMap:
    """Draws one city, in a plane without distortion in which it fits the unit square."""

    def __init__(self, city: City) -> None:
        self._city, self._geometry = city, StreetGeometry(city)
        degrees = self._geometry.stop_points
        self._origin, scale = degrees.min(axis=0), get_degree_lengths_m(degrees[:, 1].mean())
        self._span_m = float((np.ptp(degrees, axis=0) * scale).max())
        self._scale = scale / self._span_m
        self._points = (degrees - self._origin) * self._scale
        self._streets = self._join_links(np.argwhere(np.triu(city.adjacency)).tolist())
        self._width, self._height = self._points.max(axis=0)

    def draw_network(self, axes: Axes, routes: Network) -> None:
        """Draw a small map of a network, without stop ids."""
        self._draw_streets(axes, 0.6)
        self._draw_routes(axes, routes)
        self._draw_stops(axes, min(8, 500 / len(self._city)), "white")

    def add_routes(self, report: Report, routes: Network) -> None:
        city, stop_count = self._city, len(self._city)
        caption = "The routes on the streets." + " Squares are not terminals." * (not city.terminal.all())
        with plot(report, caption, height_in=self._get_height_in(8.5)) as figure:
            axes = figure.subplots()
            self._draw_streets(axes, 1.2)
            self._draw_routes(axes, routes)
            ids_fit = stop_count <= _MAX_LABELED_STOPS and max(map(len, city.stop_ids)) <= _MAX_LABEL_LENGTH
            self._draw_stops(axes, (230 if stop_count <= 50 else 130) if ids_fit else max(6, 400 / stop_count), "white")
            style: dict[str, Any] = {"size": 8 if stop_count <= 50 else 5.5, "zorder": 5, "parse_math": False}
            style |= {"ha": "center", "va": "center_baseline", "xytext": (0, 0) if ids_fit else (0, 10)}
            for label, point in self._list_labels() if ids_fit or stop_count <= _MAX_NAMED_STOPS else ():
                box = {"boxstyle": "round", "facecolor": "white", "linewidth": 0.5} if ", " in label else None
                axes.annotate(label, point, textcoords="offset points", bbox=box, **style)
            self._draw_scale_bar(axes)

    def add_demand(self, report: Report, routes: Network) -> None:
        city = self._city
        pair_demand = np.triu(city.demand + city.demand.T, 1)
        line_count = min(_MAX_DEMAND_LINES, len(city), np.count_nonzero(pair_demand))
        busiest = np.argsort(-pair_demand, axis=None, kind="stable")[:line_count]
        ends = np.column_stack(np.unravel_index(busiest[::-1], pair_demand.shape))
        patterns = [set(pattern) for route in routes for pattern in get_patterns(route)]
        is_direct = np.array([any(stops.issuperset(pair) for stops in patterns) for pair in ends.tolist()])
        caption = (
            f"{'Synthetic demand' if city.has_synthetic_demand else 'Demand'} over the routes: the {len(ends)} busiest "
            f"pairs, {100 * pair_demand.flat[busiest].sum() / pair_demand.sum():.3g}% of all trips, dashed where no "
            "one route serves them. A stop's area shows the trips that start or end there."
        )
        with plot(report, caption, height_in=self._get_height_in(8.5)) as figure:
            axes = figure.subplots()
            self._draw_streets(axes, 1.0)
            self._draw_routes(axes, routes, alpha=0.35)
            widths = 0.3 + 2.2 * min(1, 40 / len(ends)) ** 0.5 * pair_demand[tuple(ends.T)] / pair_demand.max()
            for mask, color, style in ((is_direct, _FOREGROUND_COLOR, "solid"), (~is_direct, _DEMAND_COLOR, "dashed")):
                lines = list(self._points[ends[mask]])
                axes.add_collection(
                    LineCollection(lines, colors=color, linewidths=widths[mask], linestyles=style, alpha=0.6, zorder=3)
                )
            self._draw_stops(axes, self._scale_areas(city.demand.sum(axis=0) + city.demand.sum(axis=1)), "#ffd8a8")

    def add_changes(self, report: Report, initial_routes: Network, routes: Network, stop_change_minutes: Array) -> None:
        """Add the two networks side by side, and a map of the mean change for the trips from each stop."""
        with plot(report, "The initial network and the design", height_in=self._get_height_in(4.4) + 0.3) as figure:
            panels = zip(figure.subplots(1, 2), ("initial", "design"), (initial_routes, routes), strict=True)
            for axes, title, network in panels:
                self.draw_network(axes, network)
                axes.set_title(title)
        caption = (
            "Who gains and who loses: the mean change in time of the trips from each stop. Blue is faster and red is "
            "slower. A stop's area shows the trips that start there."
        )
        with plot(report, caption, height_in=self._get_height_in(7.5)) as figure:
            axes, changes = figure.subplots(), np.nan_to_num(stop_change_minutes)
            self._draw_streets(axes, 1.2)
            stops = axes.scatter(
                self._points[:, 0],
                self._points[:, 1],
                s=self._scale_areas(self._city.demand.sum(axis=1)) + 8,
                c=changes,
                cmap="RdBu_r",
                norm=CenteredNorm(halfrange=max(np.percentile(np.abs(changes), 95), 1)),
                edgecolors=_FOREGROUND_COLOR,
                linewidths=0.3,
                zorder=4,
            )
            figure.colorbar(stops, label="change in trip time [min]", shrink=0.6, extend="both")
            self._draw_scale_bar(axes)

    def add_panels(self, report: Report, routes: Network, spare_indices: Collection[int] = ()) -> None:
        """Add a small map of each route."""
        shown_routes, colors = routes[:_MAX_PANELS], _get_route_colors(len(routes))
        caption = "Each route" if len(shown_routes) == len(routes) else f"The first {len(shown_routes)} routes"
        panel_width, panel_height = max(self._width, 0.3) + 0.12, self._height + 0.25
        base_column_count = 5 if len(shown_routes) <= 20 else 8
        column_count = min(len(shown_routes), round(base_column_count * math.sqrt(panel_height / panel_width)))
        row_count = math.ceil(len(shown_routes) / column_count)
        height_in = min(9 * row_count * panel_height / (column_count * panel_width), 14)
        with plot(report, caption, height_in=height_in) as figure:
            axes = figure.subplots()  # One Axes for all panels: 60 take seconds to lay out.
            for index, route in enumerate(shown_routes):
                corner = np.array([index % column_count * panel_width, -(index // column_count) * panel_height])
                axes.plot(*(self._streets + corner).T, color=_STREET_COLOR, linewidth=0.5)
                axes.plot(*(self._join_links(self._list_links(route)) + corner).T, color=colors[index])
                stops = get_patterns(route)[0]
                ends = self._points[[stops[0], stops[-1]]] + corner
                axes.plot(*ends.T, color=colors[index], marker="o", markersize=3, linestyle="none")
                title = f"{index + 1}" + " (spare)" * (index in spare_indices)
                axes.text(corner[0], corner[1] + panel_height - 0.22, title, size=10)
            axes.set_aspect("equal")
            axes.margins(0.01)
            axes.set_axis_off()

    def _list_labels(self) -> list[tuple[str, tuple[float, float]]]:
        """Return the stops' labels and positions. Stops whose labels would overprint share one."""
        distances = np.linalg.norm(self._points[:, None] - self._points, axis=2)
        _, groups = connected_components(distances < _MIN_LABEL_DISTANCE, directed=False)
        members = [np.flatnonzero(groups == group).tolist() for group in np.unique(groups)]
        return [
            (", ".join(self._city.stop_ids[stop][:20] for stop in stops), tuple(self._points[stops].mean(axis=0)))
            for stops in members
        ]

    def _get_height_in(self, width_in: float) -> float:
        return float(np.clip(width_in * self._height / max(self._width, 0.01), 3, 8.5))

    def _scale_areas(self, values: Array) -> Array:
        areas_pt2: Array = 2 + min(300, 9000 / len(values)) * values / values.max()
        return areas_pt2

    def _trace_link(self, origin: int, destination: int) -> Array:
        points: Array = (self._geometry.trace_link(origin, destination) - self._origin) * self._scale
        return points

    def _join_links(self, links: Iterable[Sequence[int]]) -> Array:
        """Return links as one polyline with NaN breaks, which is much faster to draw than a segment collection."""
        line_break = np.full((1, 2), np.nan)
        return np.vstack([line_break, *(part for link in links for part in (self._trace_link(*link), line_break))])

    def _list_links(self, route: Route) -> list[tuple[int, int]]:
        """Return the streets that a route uses in either direction, each once and from its lower stop."""
        links = (link for pattern in get_patterns(route) for link in self._geometry.list_links(pattern))
        return sorted({(min(link), max(link)) for link in links})

    def _draw_streets(self, axes: Axes, width_pt: float) -> None:
        axes.plot(*self._streets.T, color=_STREET_COLOR, linewidth=width_pt, zorder=1)
        axes.set_aspect("equal")
        axes.margins(0.04)
        axes.set_axis_off()

    def _draw_routes(self, axes: Axes, routes: Network, alpha: float = 1.0) -> None:
        """Draw routes, offset from each other on shared streets."""
        routes_by_link = defaultdict(list)
        for index, route in enumerate(routes):
            for link in self._list_links(route):
                routes_by_link[link].append(index)
        band_width = 0.12 / math.sqrt(len(self._points))
        lines, line_routes, widths_pt = [], [], []
        for link, indices in routes_by_link.items():
            points = self._trace_link(*link)
            direction = points[-1] - points[0]
            normal = np.array([-direction[1], direction[0]]) / (np.hypot(*direction) or 1)
            spacing = min(band_width / 3, band_width * 1.4 / len(indices))
            for rank, index in enumerate(indices):
                lines.append(points + normal * spacing * (rank - (len(indices) - 1) / 2))
                line_routes.append(index)
                widths_pt.append(min(max(400 * spacing, 0.4), 3))
        colors = _get_route_colors(len(routes))[line_routes]
        axes.add_collection(LineCollection(lines, colors=colors, linewidths=widths_pt, alpha=alpha, zorder=2))

    def _draw_stops(self, axes: Axes, sizes_pt2: Array | float, color: str) -> None:
        for marker, mask in (("o", self._city.terminal), ("s", ~self._city.terminal)):
            sizes, (x, y) = np.broadcast_to(sizes_pt2, len(mask))[mask], self._points[mask].T
            axes.scatter(x, y, s=sizes, marker=marker, c=color, edgecolors=_FOREGROUND_COLOR, linewidths=0.5, zorder=4)

    def _draw_scale_bar(self, axes: Axes) -> None:
        if self._geometry.is_georeferenced:
            length_m = 10 ** math.floor(math.log10(self._span_m / 4))
            axes.plot([0, length_m / self._span_m], [-0.02, -0.02], color=_FOREGROUND_COLOR, solid_capstyle="butt")
            axes.text(length_m / self._span_m + 0.01, -0.02, f"{length_m / 1000:g} km", va="center", size=8)


def _get_route_colors(count: int) -> Array:
    index = np.arange(count)
    return colormaps["tab10"](index) if count <= 10 else colormaps["turbo"](0.05 + 0.9 * (index * 0.618034 % 1))
