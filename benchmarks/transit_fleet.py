"""Joint design beside its alternatives: `python -m benchmarks.transit_fleet published|sequential|feed --data DIR`.

`published` compares with the Mandl route sets of the literature (DIR is Arbex's CSV data). `sequential` compares with
routes that are designed first (DIR is Mumford's data). Both get their frequencies from `optimize_frequencies`, for the
same fleet. `feed` redesigns an imported network (DIR is from `import-gtfs`). Searches use one chain and CPU time.
"""

import argparse
import math
from collections import defaultdict
from pathlib import Path

from benchmarks.transit import load_benchmark_city, print_rows, use_cpu_clock
from simyard.transit.city import Limits
from simyard.transit.cityfiles import read_city
from simyard.transit.config import DesignConfig, Search, ServiceConfig
from simyard.transit.design import design, design_with_fleet
from simyard.transit.frequencies.allocation import optimize_frequencies
from simyard.transit.metrics import score_network
from simyard.transit.routefiles import read_route_sets
from simyard.transit.sources import read_design_inputs

SEQUENTIAL_ALPHAS = (1, 0.9, 0.7)


def measure_joint_design(city, limits, fleet, service, seconds, **options):
    result = design_with_fleet(city, limits, fleet, Search(seconds=seconds, chains=1), service=service, **options)
    score = score_network(city, result.routes, limits, 1, frequencies=result.frequencies, service=service)
    assert score["feasible"] and score["fleet"] <= fleet
    return score["generalized_minutes"]


def compare_allocations(joint_minutes, allocations):
    """Return the best generalized time of the allocations within capacity, and the joint design's gain on it."""
    minutes = [allocation.generalized_minutes for allocation in allocations if not allocation.missing_vehicles]
    best = min(minutes, default=math.nan)
    return {
        "joint": f"{joint_minutes:.4f}",
        "best other": f"{best:.4f}",
        "gain %": f"{100 * (1 - joint_minutes / best):.2f}",
        "within capacity": f"{len(minutes)} of {len(allocations)}",
    }


def run_published_benchmark(options):
    """Design once for each number of routes, with routes no longer than the longest of the published ones."""
    city, networks_by_size = read_city(options.data / "mandl1"), defaultdict(list)
    for route_set in read_route_sets(next(options.data.glob("literature_solutions_for_mandl1*")), city.stop_ids):
        networks_by_size[len(route_set.routes)].append(route_set.routes)
    for fleet, capacity in ((40, None), (90, 50)):
        service = ServiceConfig(vehicle_capacity=capacity)
        for route_count, networks in sorted(networks_by_size.items()):
            limits = Limits(route_count, 2, max(len(route) for routes in networks for route in routes))
            joint_minutes = measure_joint_design(city, limits, fleet, service, options.seconds)
            allocations = [optimize_frequencies(city, routes, fleet, service) for routes in networks]
            yield {"fleet": fleet, "capacity": capacity, "routes": route_count, "max stops": limits.max_stops} | (
                compare_allocations(joint_minutes, allocations)
            )


def run_sequential_benchmark(options):
    """Use 20 vehicles a route without a capacity, and twice the lower bound on the fleet with a capacity of 100."""
    for name in options.cities:
        city, limits = load_benchmark_city(options.data, name)
        search = Search(seconds=options.seconds / len(SEQUENTIAL_ALPHAS), chains=1)
        networks = [design(city, limits, alpha, search).routes for alpha in SEQUENTIAL_ALPHAS]
        min_fleet = (city.demand * city.shortest_minutes).sum() / (60 * 100)
        for fleet, capacity in ((20 * limits.n_routes, None), (int(round(2 * min_fleet, -3)), 100)):
            service = ServiceConfig(vehicle_capacity=capacity)
            joint_minutes = measure_joint_design(city, limits, fleet, service, options.seconds)
            allocations = [optimize_frequencies(city, routes, fleet, service) for routes in networks]
            yield {"city": name, "fleet": fleet, "capacity": capacity} | compare_allocations(joint_minutes, allocations)


def run_feed_benchmark(options):
    inputs = read_design_inputs(DesignConfig(city=options.data, initial_routes=options.data / "routes.txt"))
    city, limits, routes, service = inputs.city, inputs.limits, inputs.initial.routes, ServiceConfig()
    today = score_network(city, routes, limits, 1, frequencies=inputs.initial.frequencies)
    joint_minutes = measure_joint_design(city, limits, today["fleet"], service, options.seconds, initial_routes=routes)
    yield {"fleet": today["fleet"], "today": f"{today['generalized_minutes']:.4f}"} | compare_allocations(
        joint_minutes, [optimize_frequencies(city, routes, today["fleet"], service)]
    )


def main():
    benchmarks = {
        "published": run_published_benchmark,
        "sequential": run_sequential_benchmark,
        "feed": run_feed_benchmark,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=benchmarks)
    parser.add_argument("--data", type=Path, default=Path())
    parser.add_argument("--cities", nargs="+", default=["Mumford1", "Mumford2", "Mumford3"])
    parser.add_argument("--seconds", type=float, default=15)
    options = parser.parse_args()
    with use_cpu_clock():
        print_rows(benchmarks[options.part](options))


if __name__ == "__main__":
    main()
