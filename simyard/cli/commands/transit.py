"""Transit commands that call the library directly."""

from simyard.catalog import load_subject_flows
from simyard.cli.commands import Command, Result
from simyard.cli.imports import suspend_garbage_collection
from simyard.cli.output import format_table
from simyard.errors import InputError
from simyard.transit.config import SHARE_NAMES, ScoreConfig, ServiceConfig, list_changed_flags
from simyard.transit.gtfs.config import ExportConfig, ImportConfig


def _score_route_sets(config: ScoreConfig) -> Result:
    from simyard.transit.city import Limits
    from simyard.transit.cityfiles import read_city
    from simyard.transit.routefiles import read_route_sets
    from simyard.transit.routes import count_stops
    from simyard.transit.sources import read_rules, resolve_city

    city = resolve_city(read_city(config.city), config.transfer_minutes)
    sets, (rules, _), results = (
        read_route_sets(config.routes_file, city.stop_ids),
        read_rules(config, city.stop_ids),
        [],
    )
    if not any(route_set.frequencies for route_set in sets) and (flags := list_changed_flags(config, ServiceConfig)):
        raise InputError(f"{flags[0]} needs frequencies, but {config.routes_file} has none after its routes")
    with suspend_garbage_collection():  # Numba, which loads most of itself when a first kernel runs.
        from simyard.transit.metrics import score_network

        _ = city.shortest_minutes
    for title, routes, frequencies, _names in sets:
        max_stops = config.max_stops or max(config.min_stops, *map(count_stops, routes))
        limits = Limits(config.n_routes or len(routes), config.min_stops, max_stops)
        score = score_network(city, routes, limits, config.alpha, rules, frequencies, config)
        results.append({"title": title, "alpha": config.alpha} | score)
    return results[0] | ({"sets": results} if len(results) > 1 else {})


def _import_feed(config: ImportConfig) -> Result:
    with suspend_garbage_collection():
        from simyard.transit.gtfs.importing import import_feed

    return import_feed(config)


def _export_feed(config: ExportConfig) -> Result:
    with suspend_garbage_collection():
        from simyard.transit.gtfs.exporting import export_feed

    return export_feed(config)


def _format_service(score: Result) -> str:
    columns = zip(score["frequencies_per_hour"], score["vehicles"], score["peak_loads_per_hour"], strict=True)
    rows = [
        {"route": number, "trips an hour": f"{frequency:.4g}", "vehicles": vehicles, "peak load an hour": f"{load:.1f}"}
        for number, (frequency, vehicles, load) in enumerate(columns, 1)
    ]
    return (
        f"\n{score['title']}: {score['generalized_minutes']:.4f} generalized minutes a trip "
        f"({score['waiting_minutes']:.2f} waiting, {score['riding_minutes']:.2f} riding, "
        f"{score['transfers_per_trip']:.3f} transfers), with a fleet of {score['fleet']}\n{format_table(rows)}"
    )


def _format_scores(result: Result) -> str:
    sets = result.get("sets", [result])
    rows = [
        {"set": score["title"], f"cost at alpha {score['alpha']:g}": f"{score['cost']:.5f}"}
        | {"C_p": f"{score['C_p']:.4f}", "C_o": f"{score['C_o']:.8g}"}
        | {name: f"{share:.2f}" for name, share in zip(SHARE_NAMES, score["shares"], strict=True)}
        | {"feasible": "yes" if score["feasible"] else "no"}
        for score in sets
    ]
    violation_lines = [
        f"{score['title']}: {violation['message']}" for score in sets for violation in score["violations"]
    ]
    notes = ["The demand is synthetic."] if result.get("synthetic_demand") else []
    service_tables = [_format_service(score) for score in sets if "fleet" in score]
    return "\n".join([format_table(rows), *notes, *violation_lines, *service_tables])


_LIMIT_PRESETS = {
    name: {setting: value for setting, value in preset.items() if setting in ScoreConfig.model_fields}
    for name, preset in load_subject_flows("transit")["design"].presets.items()
    if preset.get("require_city")
}

COMMANDS = {
    "score": Command(ScoreConfig, _score_route_sets, presets=_LIMIT_PRESETS, format_result=_format_scores),
    "import-gtfs": Command(ImportConfig, _import_feed, positional=("feed",)),
    "export-gtfs": Command(ExportConfig, _export_feed),
}
