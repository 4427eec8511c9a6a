"""The quantities of a measurement in which regressions are detected."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from simyard.throughput.analysis.change_points import ChangePoint, find_change_points
from simyard.throughput.records import Measurement


@dataclass(frozen=True)
class Metric:
    key: str
    """Its name in a result's JSON."""
    title: str
    get_value: Callable[[Measurement], float | None]
    cost_unit: str | None = None
    """The unit of a cost, for which lower is better. None for the rate."""
    threshold_factor: float = 1.0
    """Scales `min_drop_pct`."""
    min_difference: float = 0.0
    """Smaller absolute changes are ignored."""

    def is_worse(self, value: float, reference: float) -> bool:
        return value > reference if self.cost_unit else value < reference

    def find_changes(self, values: Sequence[float], min_drop_pct: float) -> list[ChangePoint]:
        min_change_pct = min(self.threshold_factor * min_drop_pct, 90)
        if not self.cost_unit:
            return find_change_points(values, min_change_pct)
        changes = [
            replace(change, before=1 / change.before, after=1 / change.after, recovery_level=1 / change.recovery_level)
            for change in find_change_points([1 / value for value in values], min_change_pct)
        ]
        return [change for change in changes if abs(change.after - change.before) >= self.min_difference]


def _create_compile_metric(title: str, has_cold_cache: bool | None) -> Metric:
    def get_compile_s(result: Measurement) -> float | None:
        return result.compile_s if result.has_cold_cache is has_cold_cache else None

    return Metric("compile_s", title, get_compile_s, "s", threshold_factor=4, min_difference=0.25)


RATE = Metric("env_sps", "rate", lambda result: result.rate.median)
METRICS = (
    RATE,
    Metric("peak_host_mb", "host memory", lambda result: result.peak_host_mb, "MB", min_difference=20),
    Metric("peak_device_mb", "device memory", lambda result: result.peak_device_mb, "MB", min_difference=20),
    _create_compile_metric("compile time", has_cold_cache=False),
    _create_compile_metric("compile time, cold cache", has_cold_cache=True),
    _create_compile_metric("compile time, cache state unknown", has_cold_cache=None),
)
