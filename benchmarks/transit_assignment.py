"""Passenger assignment beside Edsger and AequilibraE: `python -m benchmarks.transit_assignment CITY ROUTES_FILE`.

Install the peers with `pip install edsger aequilibrae`. Frequencies are random, from 2 to 15 an hour. Each program
assigns all the demand on one thread, and is timed in CPU time. The peers' graphs are built before the timing starts.
"""

import argparse
import time
from statistics import median

import numpy as np
import pandas as pd
from aequilibrae.matrix import AequilibraeMatrix
from aequilibrae.routing.cython.demand import assignment_demand
from aequilibrae.routing.cython.public_transport import HyperpathGenerating as AequilibraeHyperpaths
from edsger.path import HyperpathGenerating as EdsgerHyperpaths
from edsger.spiess_florian import compute_SF_in

from simyard.transit.cityfiles import read_city
from simyard.transit.frequencies.assignment import assign_passengers
from simyard.transit.routefiles import read_route_sets
from simyard.transit.routes import get_patterns


def build_edges(city, routes, frequencies):
    """Return the graph of Spiess and Florian. The stops are its first vertices, and each boarding has the penalty."""
    edges, vertex = [], len(city)
    for route, frequency in zip(routes, frequencies, strict=True):
        for stops in get_patterns(route):
            for position, stop in enumerate(stops):
                if position:
                    edges.append((vertex, stop, 0.0, np.inf, "alight"))
                if position + 1 < len(stops):
                    edges.append((stop, vertex, city.transfer_minutes, frequency / 60, "board"))
                    edges.append((vertex, vertex + 1, city.leg_minutes[stop, stops[position + 1]], np.inf, "ride"))
                vertex += 1
    return pd.DataFrame(edges, columns=["tail", "head", "trav_time", "freq", "kind"])


def prepare_edsger(city, edges):
    """Call Edsger's kernel directly, since its `run` method spends more time on pandas and on checks."""
    graph, origins = EdsgerHyperpaths(edges), np.arange(len(city), dtype=np.uint32)
    arrays = (
        graph._HyperpathGenerating__indptr,
        graph._edge_idx,
        graph._trav_time,
        graph._freq,
        graph._tail,
        graph._head,
    )

    def assign():
        volumes, trip_minutes = np.zeros(len(edges)), np.empty(city.demand.shape)
        for destination, demand in enumerate(city.demand.T.copy()):
            flows, times = np.zeros(len(edges)), np.full(graph.vertex_count, np.finfo(float).max)
            compute_SF_in(*arrays, origins, demand, flows, times, graph.vertex_count, destination)
            volumes += flows
            trip_minutes[:, destination] = times[: len(city)] - city.transfer_minutes
        return volumes, trip_minutes

    return assign


def prepare_aequilibrae(city, edges):
    stops, vertices = np.arange(len(city)), np.arange(edges["head"].max() + 1)
    graph = AequilibraeHyperpaths(edges, o_vert_ids=stops, d_vert_ids=stops, nodes_to_indices=vertices)
    matrix = AequilibraeMatrix(stops)
    matrix["demand"] = city.demand
    demand = assignment_demand(matrix, stops, transpose=True)

    def assign():
        graph.assign(demand, threads=1)
        return graph._edges["volume"].to_numpy(), None

    return assign


def measure_milliseconds(function):
    durations_ms = []
    for _ in range(7):
        started_s = time.process_time()
        function()
        durations_ms.append(1000 * (time.process_time() - started_s))
    return median(durations_ms)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("city")
    parser.add_argument("routes_file")
    options = parser.parse_args()
    city = read_city(options.city)
    routes = read_route_sets(options.routes_file, city.stop_ids)[0].routes
    frequencies = np.random.default_rng(0).uniform(2, 15, len(routes))
    edges, result = build_edges(city, routes, frequencies), assign_passengers(city, routes, frequencies)
    own_ms = measure_milliseconds(lambda: assign_passengers(city, routes, frequencies))
    print(f"simyard: {own_ms:.2f} ms")
    for name, prepare in (("Edsger", prepare_edsger), ("AequilibraE", prepare_aequilibrae)):
        assign = prepare(city, edges)
        volumes, trip_minutes = assign()
        per_trip = volumes / city.total_demand
        ratios = {
            "riding": (per_trip * edges["trav_time"])[edges["kind"] == "ride"].sum() / result.riding_minutes,
            "boardings": per_trip[edges["kind"] == "board"].sum() / (1 + result.transfers_per_trip),
        }
        if trip_minutes is not None:
            ratios["every pair's time"] = trip_minutes[city.demand > 0] / result.trip_minutes[city.demand > 0]
        errors = ", ".join(f"{quantity} {np.abs(ratio - 1).max():.1e}" for quantity, ratio in ratios.items())
        peer_ms = measure_milliseconds(assign)
        print(f"{name}: {peer_ms:.1f} ms, {peer_ms / own_ms:.1f} times as long. Relative differences: {errors}")


if __name__ == "__main__":
    main()
