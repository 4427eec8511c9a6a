from contextlib import contextmanager

from benchmarks.interfaces.survey import Call, Command
from simyard.transit.city import Limits
from simyard.transit.cityfiles import read_city, write_city
from simyard.transit.routefiles import RouteSet, format_route_sets


@contextmanager
def prepare_scoring(prefix, routes, limits):
    from simyard.transit.metrics import score_network

    yield lambda: score_network(read_city(prefix), routes, limits, 0.5)


@contextmanager
def prepare_sampling(prefix, limits):
    from simyard.transit.learning.policyfiles import load_policy
    from simyard.transit.learning.sampling import Sampler

    sampler = Sampler(load_policy(), read_city(prefix), limits)
    yield lambda: sampler.best(3)


@contextmanager
def prepare_assignment(prefix, routes):
    from simyard.transit.config import ServiceConfig
    from simyard.transit.frequencies.assignment import assign_passengers

    city = read_city(prefix)
    yield lambda: assign_passengers(city, routes, [6.0] * len(routes), ServiceConfig())


def generate_cases(directory, scale):
    from simyard.transit.samples import generate_city

    stop_count, prefix, limits = 30 * scale, directory / "town", Limits(5 * scale, 2, 30)
    city = generate_city(stop_count, 7, streets="voronoi", demand="clustered")
    routes = [city.find_shortest_path(stop, stop_count - 1 - stop) for stop in range(limits.n_routes)]
    write_city(city, prefix)
    (directory / "routes.txt").write_text(format_route_sets([RouteSet("Shortest paths", routes)], city.stop_ids))
    size = f"{stop_count} stops, {limits.n_routes} routes"
    yield Call("Read and score", size, prepare_scoring, (prefix, routes, limits))
    yield Command(
        "Read and score", size, f"transit score --city {prefix} --routes-file {directory}/routes.txt", "command"
    )
    design = f"transit design --city {prefix} --n-routes {limits.n_routes} --max-stops 30"
    yield Command("Design, 50,000 evaluations", size, f"{design} --evaluations 50000")
    yield Call("Assign passengers", size, prepare_assignment, (prefix, routes))
    yield Command("Design for a fleet, 5,000 evaluations", size, f"{design} --evaluations 5000 --fleet {40 * scale}")
    export = f"transit export-gtfs --city {prefix} --routes-file {directory}/routes.txt --out gtfs.zip"
    yield Command("Export GTFS", size, export, "command")
    yield Command("Import GTFS", size, "transit import-gtfs gtfs.zip --out town", "command", setup=export)
    yield Call("Sample 3 networks", size, prepare_sampling, (prefix, limits))
    cities = 40 * scale
    yield Command(
        "Train 2 epochs", f"{cities:,} cities", f"transit train --cities {cities} --epochs 2 --test-samples 4"
    )
