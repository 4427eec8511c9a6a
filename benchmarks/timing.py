"""Benchmarks time loops with the throughput harness, so that their figures compare with the nightly ones."""

from statistics import median

from simyard.throughput.harness import sample_rates
from simyard.throughput.workloads import Setup, Workload


def measure_median_rate(workload, seconds=1.5):
    return median(sample_rates(workload, samples=5, sample_s=seconds / 5)["whole"])


class FunctionWorkload(Workload):
    """A workload that calls `function`. Each call is one unit or, with `returns_count`, as many as it returns."""

    def __init__(self, function, *, returns_count=False):
        super().__init__(Setup())
        self._function, self._returns_count = function, returns_count

    def step(self):
        returned = self._function()
        return returned if self._returns_count else 1
