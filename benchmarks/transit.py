"""Transit cost and design beside their peers: `python -m benchmarks.transit cost|design|large --data DIR`.

DIR holds the five benchmark cities in the Mumford form. The peer for the cost is SciPy's Floyd-Warshall on the same
network, which gives C_p alone. The peers for design are the published values.
"""

import argparse
import resource
import time
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
from scipy.sparse.csgraph import floyd_warshall

from benchmarks.timing import FunctionWorkload, measure_median_rate
from simyard.catalog import load_subject_flows
from simyard.cli.output import format_table
from simyard.throughput.workloads import Setup
from simyard.throughput.workloads.transit import TransitCostWorkload
from simyard.transit.city import City, Limits
from simyard.transit.cityfiles import read_city
from simyard.transit.config import Search
from simyard.transit.cost import evaluate
from simyard.transit.design import design
from simyard.transit.routes import NO_RULES, RouteRules, get_route_key
from simyard.transit.samples import generate_city

PUBLISHED = {  # The best C_p in a journal, the best C_p anywhere, and the best C_o.
    "Mandl": (10.18, 10.1798, 63),
    "Mumford0": (13.95, 13.8018, 94),
    "Mumford1": (21.50, 21.2057, 408),
    "Mumford2": (24.22, 23.9997, 1330),
    "Mumford3": (26.92, 26.7372, 1663),
}


def load_benchmark_city(data, name):
    preset = load_subject_flows("transit")["design"].presets[name.lower()]
    return read_city(data / name), Limits(*(preset[field] for field in Limits._fields))


def compute_scipy_trip_minutes(city, routes):
    rides = np.full(city.demand.shape, np.inf)
    for route in routes:
        cumulative_minutes = np.cumsum([0, *city.street_minutes[route[:-1], route[1:]]])
        pairs = np.ix_(route, route)
        rides[pairs] = np.minimum(rides[pairs], np.abs(cumulative_minutes - cumulative_minutes[:, None]) + 5)
    return (city.demand * np.maximum(floyd_warshall(rides) - 5, 0)).sum() / city.total_demand


def measure_cost(city, limits):
    search = Search(evaluations=500_000, chains=1)
    design(city, limits, 1, Search(evaluations=50_000))  # Compile first.
    started_s = time.process_time()
    result = design(city, limits, 1, search)
    incremental = round(result.evaluations / (time.process_time() - started_s))
    assert np.isclose(evaluate(city, result.routes, limits).C_p, compute_scipy_trip_minutes(city, result.routes))
    return {
        "city": city.name,
        "full/s": round(measure_median_rate(TransitCostWorkload(Setup(num_steps=100), (city, result.routes, limits)))),
        "SciPy/s": round(
            measure_median_rate(FunctionWorkload(lambda: compute_scipy_trip_minutes(city, result.routes)))
        ),
        "in the search/s": incremental,
    }


def run_cost_benchmark(options):
    for name in options.cities:
        city, limits = load_benchmark_city(options.data, name)
        yield measure_cost(city, limits)
    yield measure_cost(
        City(city.positions, city.street_minutes * np.pi / 3, city.demand, city.terminal, "fractional"), limits
    )


def measure_design(city, limits, alpha, search, rules=NO_RULES):
    started_s = time.process_time()
    result = design(city, limits, alpha, search, rules=rules)
    score = evaluate(city, result.routes, limits, alpha)
    return {"city": city.name, "alpha": alpha, "method": search.method, "seed": search.seed} | {
        "cost": f"{score.cost:.4f}",
        "C_p": f"{score.C_p:.4f}",
        "C_o": f"{score.C_o:.0f}",
        "duplicates": len(result.routes) - len(set(map(get_route_key, result.routes))),
        "evaluations": result.evaluations,
        "search s": f"{result.seconds:.1f}",
        "CPU s": f"{time.process_time() - started_s:.0f}",
    }


def iterate_searches(options):
    settings = {"seconds": options.seconds, "evaluations": options.evaluations, "start": options.start}
    settings |= {"chains": options.chains, "diverse_population": options.diverse_population}
    for seed in options.seeds:
        for method in options.methods:
            for alpha in options.alphas:
                yield alpha, Search(method=method, seed=seed, **settings)


def run_design_benchmark(options):
    for alpha, search in iterate_searches(options):
        for name in options.cities:
            journal, record, operator = PUBLISHED[name]
            published = {1: f"C_p {journal}, record {record}", 0: f"C_o {operator}"}.get(alpha, "")
            rules = RouteRules(allow_duplicates=not options.no_duplicates)
            yield measure_design(*load_benchmark_city(options.data, name), alpha, search, rules) | {
                "published": published
            }


def run_large_benchmark(options):
    for alpha, search in iterate_searches(options):
        row = measure_design(
            generate_city(600, streets="voronoi", demand="irregular"), Limits(100, 10, 30), alpha, search
        )
        yield row | {"peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024}


def use_cpu_clock():
    """Return a context in which searches count their seconds in the process's CPU time."""
    return mock.patch("simyard.transit.search.budget.time", SimpleNamespace(monotonic=time.process_time))


def print_rows(rows):
    for index, row in enumerate(rows):
        print(format_table([row]).split("\n", 1)[-1] if index else format_table([row]), flush=True)


def main():
    benchmarks = {"cost": run_cost_benchmark, "design": run_design_benchmark, "large": run_large_benchmark}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=benchmarks)
    parser.add_argument("--data", type=Path, default=Path())
    parser.add_argument("--cities", nargs="+", default=list(PUBLISHED))
    parser.add_argument("--alphas", nargs="+", type=float, default=[1, 0])
    parser.add_argument("--methods", nargs="+", default=["anneal"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--start", default="random")
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--evaluations", type=int)
    parser.add_argument("--chains", type=int)
    parser.add_argument("--diverse-population", action="store_true")
    parser.add_argument("--no-duplicates", action="store_true")
    parser.add_argument("--cpu-clock", action="store_true", help="count --seconds in CPU time, on a shared machine")
    options = parser.parse_args()
    with use_cpu_clock() if options.cpu_clock else nullcontext():
        print_rows(benchmarks[options.part](options))


if __name__ == "__main__":
    main()
