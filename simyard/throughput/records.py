"""The stored records of measurements and runs."""

from collections.abc import Mapping
from statistics import median
from typing import Annotated, NamedTuple, Self

from pydantic import AwareDatetime, BaseModel, Field

UNKNOWN_COMMIT = "unknown"

PositiveRate = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Cost = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Rate(BaseModel, frozen=True):
    median: PositiveRate
    samples: list[PositiveRate] = []
    """Empty for an imported figure."""

    @classmethod
    def from_samples(cls, samples: list[float]) -> Self:
        return cls(median=median(samples), samples=samples)

    @property
    def spread_pct(self) -> float | None:
        """The median absolute deviation, as a percentage of the median."""
        if len(self.samples) < 2:
            return None
        return 100 * median(abs(sample - self.median) for sample in self.samples) / self.median


class SeriesKey(NamedTuple):
    """The conditions that must be equal for measurements to be compared."""

    task: str
    machine: str | None
    num_envs: int | None
    num_steps: int | None
    actions: str
    motion: str | None
    branch: str | None

    @property
    def conditions(self) -> str:
        parts = [
            f"{self.num_envs} × {self.num_steps} steps" if self.num_envs else "",
            f"{self.actions} actions" if self.machine else "",
            f"motion {self.motion}" if self.motion else "",
            self.machine or "",
            f"branch {self.branch}" if self.branch else "",
        ]
        return ", ".join(filter(None, parts))


class Measurement(BaseModel, frozen=True):
    task: str
    num_envs: int | None
    num_steps: int | None
    rate: Rate
    """Units per second for whole steps, which regression detection uses."""
    physics: Rate | None = None
    """The rate of physics alone, over the same states."""
    uncontrolled_physics: Rate | None = None
    """The rate of physics without a controller or resets, which mjlab's script reports."""
    unit: str = "env steps"
    decimation: int = 1
    warmup_steps: int | None = None
    actions: str = "zero"
    motion: str | None = None
    """The first digits of the tracked motion's checksum, or `standing`."""
    seed: int | None = None
    compile_s: Cost | None = None
    has_cold_cache: bool | None = None
    """Whether files were written during `compile_s`, as when a kernel cache is filled."""
    peak_host_mb: Cost | None = None
    peak_device_mb: Cost | None = None
    machine: str | None = None
    """None only in a file that names no machine."""
    device: str | None = None
    commit: str = UNKNOWN_COMMIT
    dirty: bool = False
    branch: str | None = None
    """None for the default branch."""
    versions: dict[str, str] = {}
    code_file: str | None = Field(default=None, exclude=True)
    """A file of the measured code. It is a local path, so it stays out of the history."""

    @property
    def series_key(self) -> SeriesKey:
        return SeriesKey(self.task, self.machine, self.num_envs, self.num_steps, self.actions, self.motion, self.branch)

    @property
    def commit_label(self) -> str:
        return self.commit + "-dirty" * self.dirty


class Failure(BaseModel, frozen=True):
    task: str
    failure: str


class Run(BaseModel, frozen=True):
    id: str
    created_at: AwareDatetime
    results: list[Measurement]
    failures: list[Failure] = []

    def fill_machines(self, machine_by_task: Mapping[str, str | None]) -> Self:
        """Return a copy in which the results without a machine take theirs from `machine_by_task`."""
        results = [
            result.model_copy(update={"machine": result.machine or machine_by_task.get(result.task)})
            for result in self.results
        ]
        return self.model_copy(update={"results": results})


def compute_overhead_pct(whole: Rate, physics: Rate) -> float:
    return 100 * (1 - whole.median / physics.median)
