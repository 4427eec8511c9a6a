"""The expert, who tracks the recording."""

from typing import Any

from simyard.driving.definitions import DT_S, Array
from simyard.driving.simulator.kernels.decorators import kernel
from simyard.driving.simulator.kernels.motion import integrate_step
from simyard.runtime.jit.decorators import inline_function

EXPERT_SMOOTHING = 1e-3


def compute_tracking_acceleration(target_s: Any, s: Any, v: Any, smoothing: float) -> Any:
    """Return the acceleration that minimizes (next arc length - `target_s`)² + `smoothing` * acceleration²."""
    return 2 * (target_s - s - v * DT_S) / (DT_S**2 + 4 * smoothing / DT_S**2)


_compute_tracking_acceleration = inline_function(compute_tracking_acceleration)


@kernel
def trace_expert(rows: Array, out: Array) -> None:
    """Fill `out` with the expert's arc length and speed at the time of each row."""
    s = v = 0.0
    for row in range(len(rows)):
        if row and rows[row].vehicle == rows[row - 1].vehicle:
            s, v = integrate_step(s, v, _compute_tracking_acceleration(rows[row].s, s, v, EXPERT_SMOOTHING))
        else:
            s, v = rows[row].s, rows[row].v
        out[row, 0], out[row, 1] = s, v
