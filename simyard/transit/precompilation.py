"""The computations with which `simyard compile` fills the caches of the transit kernels."""

from dataclasses import replace
from functools import partial

from simyard.runtime.jit.precompilation import CompilationJob

_STOP_COUNT = 10


def _design_network(link_minutes: float) -> None:
    """Search on a city whose links all take `link_minutes`, which selects the type of the kernels' times."""
    import numpy as np

    from simyard.transit.city import Limits
    from simyard.transit.config import Search
    from simyard.transit.design import design
    from simyard.transit.samples import generate_city
    from simyard.transit.search.chains import Chain, SearchProblem

    city, limits = generate_city(_STOP_COUNT), Limits(4, 2, _STOP_COUNT)
    city = replace(city, street_minutes=np.where(city.adjacency, link_minutes, city.street_minutes))
    design(city, limits, 0.5, Search(evaluations=2_000))
    problem = SearchProblem(city, limits, 0.5)
    network = problem.pad_network([city.find_shortest_path(0, stop) for stop in range(1, 1 + limits.n_routes)])
    Chain(problem).set_to_crossover(network, network)


def _design_with_fleet() -> None:
    from simyard.transit.city import Limits
    from simyard.transit.config import Search, ServiceConfig
    from simyard.transit.design import design_with_fleet
    from simyard.transit.metrics import score_network
    from simyard.transit.samples import generate_city

    city, limits, service = generate_city(_STOP_COUNT), Limits(4, 2, _STOP_COUNT), ServiceConfig()
    plan = design_with_fleet(city, limits, 40, Search(evaluations=5_000), service=service)
    score_network(city, plan.routes, limits, 0.5, frequencies=plan.frequencies, service=service)


def _design_with_float_times() -> None:
    _design_network(2**0.5)
    _design_with_fleet()  # In the same process, since it starts with the same search.


def _sample_policy() -> None:
    from simyard.transit.city import Limits
    from simyard.transit.learning.policyfiles import load_policy
    from simyard.transit.learning.sampling import Sampler
    from simyard.transit.samples import generate_city

    Sampler(load_policy(), generate_city(_STOP_COUNT), Limits(4, 2, _STOP_COUNT)).best(2)


JOBS = [
    CompilationJob("transit design and frequencies", _design_with_float_times, 30),
    CompilationJob("transit design with 8-bit times", partial(_design_network, 1.0), 12),
    CompilationJob("transit design with 16-bit times", partial(_design_network, 1.01), 12),
    CompilationJob("the transit policy", _sample_policy, 12),
]
