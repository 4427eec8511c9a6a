"""The design report: metrics, maps, the comparison with an initial network, the Pareto front and the history."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from simyard.runtime.plots import plot
from simyard.runtime.reports import Note, Report, Table
from simyard.transit.city import City
from simyard.transit.comparison import MIN_CHANGE_MINUTES, Comparison
from simyard.transit.config import ServiceConfig
from simyard.transit.maps import CityMap
from simyard.transit.results import DesignResults
from simyard.transit.routes import find_spare_routes

Score = Mapping[str, Any]
"""The result of `metrics.score_network`, with any statistics of the search."""

METRIC_DEFINITIONS = (
    "C_p is the mean trip time with transfer penalties, and C_o the summed time of all routes in one direction, both "
    "in minutes. The cost adds them, scaled to the city, with the weights alpha and 1 - alpha; lower is better. d0, d1 "
    "and d2 are the percentages of trips with that many transfers, and d_un those with more or with no path."
)
_SERVICE_DEFINITIONS = (
    "The generalized time adds waiting, riding and transfer penalties, and is what this design minimizes. A route's "
    "peak load is the passengers an hour on its busiest link."
)
_EXTREME_STOP_COUNT = 5


def build_design_report(results: DesignResults, service: ServiceConfig) -> Report:
    inputs, city, (network, score) = results.inputs, results.inputs.city, results.best
    report, city_map = Report(title=f"Transit network for {city.name}"), CityMap(city)
    report.add(Note(text=_summarize_design(city, inputs.limits.n_routes, score)))
    if city.has_synthetic_demand:
        report.add(Note(text="The demand is synthetic: it comes from a gravity model, and not from observed trips."))
    if city.ignored_self_demand:
        report.add(Note(text=f"{city.ignored_self_demand:,g} trips from a stop to itself were left out."))
    spare_routes = {} if network.frequencies else find_spare_routes(network.routes, len(inputs.rules.fixed_routes))
    if spare_routes:
        report.add(Note(text=_summarize_spare_routes(spare_routes, len(network.routes))))
    report.add(_build_metrics_table(city, score, results.initial_score))
    report.add(Note(text=METRIC_DEFINITIONS + f" {_SERVICE_DEFINITIONS}" * bool(network.frequencies)))
    city_map.add_routes(report, network.routes)
    if comparison := results.comparison:
        report.add(Note(text=_summarize_comparison(comparison, results.initial_score or {}, score)))
        city_map.add_changes(report, comparison.initial.routes, network.routes, comparison.stop_change_minutes)
        _add_changes(report, city, comparison)
    city_map.add_demand(report, network.routes)
    if len(results.sweep) > 1:
        _add_front(report, results.front_rows)
    city_map.add_panels(report, network.routes, spare_routes)
    _add_history(report, score)
    report.add(Table.of("Routes", list(map(_format_route_row, results.route_records))))
    settings = inputs.limits._asdict() | {"transfer_minutes": city.transfer_minutes}
    settings |= service.model_dump(exclude_none=True) if network.frequencies else {"alpha": score["alpha"]}
    search = {"method": score["method"], "evaluations": score["evaluations"], "seconds": f"{score['seconds']:.1f}"}
    report.add_settings(settings | search, "Settings and search effort")
    return report


def _summarize_design(city: City, route_count: int, score: Score) -> str:
    if "fleet" in score:
        result = (
            f"and {score['fleet']:,} vehicles give a mean trip of {score['generalized_minutes']:.2f} min with waiting"
        )
    else:
        result = f"give a mean trip of {score['C_p']:.2f} min, with {score['C_o']:,.1f} min of routes"
    return (
        f"{route_count} routes {result}. "
        f"The city has {len(city)} stops, {city.adjacency.sum() // 2} streets and {city.total_demand:,.0f} trips."
    )


def _summarize_spare_routes(spare_routes: Mapping[int, int], route_count: int) -> str:
    routes = ", ".join(f"{index + 1} (along route {other + 1})" for index, other in spare_routes.items())
    return (
        f"Spare routes: {routes}. A spare route runs wholly along another, and shortens no trip. It is there because a "
        f"design has exactly n_routes routes: the other {route_count - len(spare_routes)} give the same trip times."
    )


def _build_metrics_table(city: City, score: Score, initial_score: Score | None) -> Table:
    metrics = _format_metrics(score, score["alpha"])
    if not initial_score:
        lower_bound = (city.demand * city.shortest_minutes).sum() / city.total_demand
        return Table.of_facts("Result", metrics | {"mean trip on the shortest street paths": f"{lower_bound:.4f} min"})
    initial = _format_metrics(initial_score, score["alpha"])
    rows = [{"name": name, "initial": initial.get(name), "design": metrics.get(name)} for name in metrics | initial]
    return Table.of("Result", rows)


def _format_metrics(score: Score, alpha: float) -> dict[str, str]:
    metrics = {}
    if "fleet" in score:
        metrics = {
            "generalized time of a trip": f"{score['generalized_minutes']:.4f} min",
            "waiting": f"{score['waiting_minutes']:.2f} min",
            "riding": f"{score['riding_minutes']:.2f} min",
            "transfers per trip": f"{score['transfers_per_trip']:.3f}",
            "fleet": f"{score['fleet']:,} vehicles",
            "vehicle hours an hour": f"{score['vehicle_hours_per_hour']:,.1f}",
        }
    transfer_labels = ("no transfer (d0)", "one transfer (d1)", "two transfers (d2)", "more transfers (d_un)")
    return metrics | {
        f"cost at alpha {alpha:g}": f"{score['cost']:.5f}",
        "mean trip without waiting (C_p)": f"{score['C_p']:.4f} min",
        "all routes, one way (C_o)": f"{score['C_o']:,.1f} min",
        **{f"trips with {name}": f"{share:.2f}%" for name, share in zip(transfer_labels, score["shares"], strict=True)},
    }


def _format_route_row(record: Mapping[str, Any]) -> dict[str, Any]:
    row = {name.replace("_", " "): value for name, value in record.items() if name != "return_stops"}
    if "return_stops" in record:
        path = " | ".join(" > ".join(stops) for stops in (record["stops"], record["return_stops"]) if stops)
    else:
        path = " - ".join(record["stops"])
    return row | {"stops": len(record["stops"]), "path": path}


def _summarize_comparison(comparison: Comparison, initial_score: Score, score: Score) -> str:
    summary, has_waiting = comparison.summary, "fleet" in initial_score and "fleet" in score
    sentences = [
        f"Against the initial network, the mean trip changes by {summary['mean_change_minutes']:+.2f} min, "
        f"{'with' if has_waiting else 'without'} waiting. {summary['gaining_trips_pct']:.1f}% of trips gain at least "
        f"{MIN_CHANGE_MINUTES:g} min, and {summary['losing_trips_pct']:.1f}% lose as much. "
        f"{summary['kept_route_count']} of its {len(comparison.initial.routes)} routes are kept."
    ]
    if summary["newly_served_trips_pct"]:
        sentences.append(f"{summary['newly_served_trips_pct']:.1f}% of trips had no path, and are not compared.")
    if initial_score.get("has_optimized_frequencies"):
        sentences.append("Its file has no frequencies, so they were optimized for the same fleet.")
    if initial_score["violations"]:
        sentences.append(f"It does not meet the design's constraints: {initial_score['violations'][0]['message']}.")
    return " ".join(sentences)


def _add_changes(report: Report, city: City, comparison: Comparison) -> None:
    is_compared, stop_changes = ~np.isnan(comparison.change_minutes), comparison.stop_change_minutes
    with plot(report, "The changes in trip time. The outer bars include all larger changes.", height_in=2.6) as figure:
        axes, changes = figure.subplots(), comparison.change_minutes[is_compared]
        limit = max(np.percentile(np.abs(np.append(changes, 0)), 99), 1)
        percentages = 100 * city.demand[is_compared] / city.total_demand
        heights, edges = np.histogram(changes.clip(-limit, limit), 61, (-limit, limit), weights=percentages)
        colors = np.select([edges[1:] < 0, edges[:-1] > 0], ["tab:blue", "tab:red"], "tab:gray")
        axes.bar(edges[:-1], heights, np.diff(edges), align="edge", color=colors)
        axes.set(xlabel="change [min]", ylabel="trips [%]")
    order = np.argsort(stop_changes)[: np.count_nonzero(~np.isnan(stop_changes))].tolist()
    rows = [
        {"stop": city.stop_ids[stop]}
        | ({"name": city.stop_names[stop]} if city.stop_names else {})
        | {"trips from it": float(city.demand[stop].sum()), "mean change [min]": f"{stop_changes[stop]:+.2f}"}
        for stop in dict.fromkeys(order[:_EXTREME_STOP_COUNT] + order[-_EXTREME_STOP_COUNT:])
    ]
    if rows:
        report.add(Table.of("The stops that fare best and worst", rows))


def _add_front(report: Report, rows: Sequence[Mapping[str, Any]]) -> None:
    if "fleet" in rows[0]:
        setting, axis_labels = "fleet", {"fleet": "fleet [vehicles]", "generalized_minutes": "generalized time [min]"}
    else:
        setting, axis_labels = "alpha", {"C_o": "all routes, one way: C_o [min]", "C_p": "mean trip: C_p [min]"}
    (x_name, x_label), (y_name, y_label) = axis_labels.items()
    caption = f"The Pareto front, with each network's {setting}. Hollow points are dominated."
    with plot(report, caption, height_in=4.2) as figure:
        axes = figure.subplots()
        front = sorted((row[x_name], row[y_name]) for row in rows if row["on_front"])
        axes.plot(*zip(*front, strict=True), color="tab:blue", marker="o")
        labels_by_point = defaultdict(list)
        for row in rows:
            labels_by_point[row[x_name], row[y_name]].append(f"{row[setting]:g}")
        for point, labels in labels_by_point.items():
            axes.plot(*point, marker="o", color="tab:blue", fillstyle="none")
            axes.annotate(", ".join(labels), point, xytext=(6, 5), textcoords="offset points", size=9)
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.margins(0.07)
    report.add(Table.of("The sweep", rows))


def _add_history(report: Report, score: Score) -> None:
    if len(score["history"]) < 2:
        return
    evaluations, _, costs = np.array([*score["history"], (score["evaluations"], 0, score["history"][-1][2])]).T
    objective = "generalized time" if "fleet" in score else "cost"
    with plot(report, f"The best {objective} so far", height_in=2.6) as figure:
        axes = figure.subplots()
        axes.step(evaluations, costs, where="post")
        axes.set(xlabel="evaluations", ylabel=objective, xlim=(0, None))
