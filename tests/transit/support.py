"""Small cities, random networks, and a reference cost that uses none of simyard's kernels."""

import heapq
from collections import defaultdict
from fractions import Fraction
from itertools import pairwise

import numpy as np
from scipy.sparse.csgraph import csgraph_from_dense, dijkstra

from simyard.transit.city import City


def make_street_city(links, demand=None, terminal=None):
    """Build a city from (from, to, minutes) links. The default demand is one trip between every two stops."""
    n = 1 + max(max(a, b) for a, b, _ in links)
    minutes = np.where(np.eye(n), 0, np.inf)
    for a, b, time in links:
        minutes[a, b] = minutes[b, a] = time
    positions = np.column_stack([np.arange(n), np.arange(n) % 3])
    return City(positions, minutes, 1 - np.eye(n) if demand is None else demand, terminal or np.ones(n, bool))


def make_line_city(n, minutes=1, **options):
    return make_street_city([(stop, stop + 1, minutes) for stop in range(n - 1)], **options)


def make_random_city(seed, n=12, times="whole", terminals=0.7):
    """Build a city with asymmetric demand, a stop without demand, non-terminals, and links slower than a detour."""
    rng = np.random.default_rng(seed)
    adjacency = np.eye(n, k=1, dtype=bool) | np.eye(n, k=n - 1, dtype=bool) | np.triu(rng.random((n, n)) < 3 / n, 1)
    times_by_kind = {"whole": rng.integers(1, 13, (n, n)), "tenths": rng.integers(1, 90, (n, n)) / 10}
    minutes = times_by_kind.get(times, rng.uniform(0.5, 12, (n, n)))
    if times != "one-way":
        minutes = np.triu(minutes) + np.triu(minutes).T
    minutes = np.where(adjacency | adjacency.T, minutes, np.where(np.eye(n), 0, np.inf))
    demand = rng.uniform(0, 50, (n, n)) * (rng.random((n, n)) < 0.7)
    demand[1] = demand[:, 1] = 0
    np.fill_diagonal(demand, 0)
    terminal = rng.random(n) < terminals
    terminal[[0, n // 2]] = True
    return City(rng.random((n, 2)), minutes, demand, terminal, f"random{seed}")


def make_random_routes(city, rng, count, max_stops):
    routes = []
    for _ in range(count):
        route = [int(rng.integers(len(city)))]
        for _ in range(rng.integers(1, max_stops)):
            if neighbors := [stop for stop in np.flatnonzero(city.adjacency[route[-1]]).tolist() if stop not in route]:
                route.append(int(rng.choice(neighbors)))
        routes.append(route)
    return routes


def find_fastest_trips(city, routes, origin):
    """Return {stop: (minutes, transfers)} by Dijkstra over (route, position) states, in exact fractions."""
    states_by_stop = defaultdict(list)
    for index, route in enumerate(routes):
        for position, stop in enumerate(route):
            states_by_stop[stop].append((index, position))
    fastest, visited = {origin: (0, 0)}, set()
    queue = [(Fraction(0), 0, state) for state in states_by_stop[origin]]
    while queue:
        minutes, transfers, (index, position) = heapq.heappop(queue)
        if (index, position) in visited:
            continue
        visited.add((index, position))
        route = routes[index]
        fastest.setdefault(route[position], (minutes, transfers))
        for adjacent in {position - 1, position + 1} & set(range(len(route))):
            leg = Fraction(str(city.street_minutes[route[position], route[adjacent]]))
            heapq.heappush(queue, (minutes + leg, transfers, (index, adjacent)))
        for state in states_by_stop[route[position]]:
            heapq.heappush(queue, (minutes + 5, transfers + 1, state))
    return fastest


def compute_reference_score(city, routes, limits, alpha):
    """Compute the cost, C_p, C_o and shares directly from their definitions."""
    time = unserved = disconnected_pairs = 0
    shares = np.zeros(4)
    for origin in range(len(city)):
        fastest = find_fastest_trips(city, routes, origin)
        for stop in np.flatnonzero(city.demand[origin]):
            demand, (minutes, transfers) = city.demand[origin, stop], fastest.get(stop, (None, 3))
            shares[min(transfers, 3)] += demand
            if minutes is None:
                unserved, disconnected_pairs = unserved + demand, disconnected_pairs + 1
            else:
                time += demand * float(minutes)
    total, diameter = city.demand.sum(), dijkstra(csgraph_from_dense(city.street_minutes, null_value=np.inf)).max()
    two_way_minutes = sum(
        city.street_minutes[a, b] + city.street_minutes[b, a] for route in routes for a, b in pairwise(route)
    )
    n_routes, min_stops, max_stops = limits
    stops_out_of_bounds = sum(
        max(min_stops - len(route), len(route) - max_stops, 0) for route in routes
    ) + min_stops * (n_routes - len(routes))
    fractions = (disconnected_pairs / np.count_nonzero(city.demand), stops_out_of_bounds / (n_routes * min_stops))
    cost = alpha * (time + 2 * diameter * unserved) / (total * diameter) + (1 - alpha) * two_way_minutes / (
        n_routes * diameter
    )
    cost += sum(5 * (fraction + 0.1) for fraction in fractions if fraction)
    return cost, time / (total - unserved) if time else 0, two_way_minutes / 2, *(100 * shares / total)


def enumerate_routes(city, limits):
    """Return every legal route, in one direction."""
    paths, routes = [[stop] for stop in np.flatnonzero(city.terminal).tolist()], []
    for stops in range(2, limits.max_stops + 1):
        neighbors = ((path, stop) for path in paths for stop in np.flatnonzero(city.adjacency[path[-1]]).tolist())
        paths = [[*path, stop] for path, stop in neighbors if stop not in path]
        routes += [
            path for path in paths if stops >= limits.min_stops and city.terminal[path[-1]] and path[0] < path[-1]
        ]
    return routes


def make_one_way_ring():
    """Build four stops on a one-way ring, whose links take 1, 2, 3 and 4 minutes."""
    minutes = np.where(np.eye(4), 0, np.inf)
    minutes[[0, 1, 2, 3], [1, 2, 3, 0]] = [1, 2, 3, 4]
    return City([(0, 0), (1, 0), (1, 1), (0, 1)], minutes, 1 - np.eye(4), np.ones(4))
