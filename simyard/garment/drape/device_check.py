"""Comparing a GPU with the CPU before it is trusted."""

from functools import cache

from simyard.errors import SimyardError
from simyard.garment.body.mannequin import build_mannequin
from simyard.garment.drape.engine import Job, drape
from simyard.garment.drape.simulators import LocalSimulator
from simyard.garment.pattern import parse_pattern
from simyard.garment.samples import sample_specification

_DEVICE_TOLERANCE_CM = 0.5


class DeviceMismatchError(SimyardError):
    """A GPU's drape of a bundled garment differs from the CPU's."""


@cache
def check_device(device: str) -> None:
    """Raise DeviceMismatchError unless `device` drapes the bundled trousers as the CPU does. Success is cached."""
    if device == "cpu":
        return
    from simyard.garment.geometry.chamfer import compute_surface_chamfer  # Importing Numba is slow.

    job = Job(parse_pattern(sample_specification("trousers")), build_mannequin())
    expected, actual = drape(job), drape(job, LocalSimulator(device))
    if not actual.sim_ok:
        problem = f"its drape fails ({'; '.join(actual.verdict.fails.values())})"
    elif (chamfer_cm := compute_surface_chamfer(actual.surface, expected.surface)) > _DEVICE_TOLERANCE_CM:
        problem = f"its drape is {chamfer_cm:.2f} cm from the CPU's, and at most {_DEVICE_TOLERANCE_CM} cm is allowed"
    else:
        return
    raise DeviceMismatchError(f"{device} disagrees with the CPU on a bundled garment: {problem}. Use --device cpu")
