"""The workload interface. It uses only the standard library, because mjlab's interpreter imports it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Setup:
    """The parameters of a workload."""

    task: str = ""
    num_envs: int = 1
    num_steps: int = 1
    """The number of steps between resets."""
    warmup_steps: int = 0
    device: str = "cpu"
    actions: str = "random"
    seed: int = 0
    motion_file: str | None = None


class Workload:
    """The base class of workloads. Only `step` is required."""

    unit = "env steps"
    """The unit that `step` counts."""
    decimation = 1
    """Physics steps in one step."""
    measured_code: Any = None
    """The module whose checkout gives the commit. Default: the one that holds this class."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    @classmethod
    def validate_task(cls, task: str) -> None:
        """Raise InputError if a library's workload has no such task."""

    @classmethod
    def tracks_motion(cls, task: str) -> bool:
        """Return whether an mjlab task follows `Setup.motion_file`."""
        return False

    def reset(self) -> None:
        """Restore the seeded initial state, so that every sample does the same work. It is not timed."""

    def step(self) -> int:
        """Run one step, and return the number of units produced."""
        raise NotImplementedError(f"{type(self).__name__} has no step method")

    def synchronize(self) -> None:
        """Wait for pending work on the device."""

    def states(self) -> Iterable[Any]:
        """Return the arrays or tensors to check for NaN."""
        return ()

    def physics_s(self) -> float | None:
        """Return the time [s] of physics alone over `num_steps` steps from a reset, or None if not applicable."""
        return None

    def time_uncontrolled_physics(self) -> float | None:
        """Like `physics_s`, but without a controller or resets, as in mjlab's script."""
        return None
