"""The workload families, each with its class, default sizes and default actions."""

from dataclasses import dataclass
from typing import NamedTuple


class WorkloadSize(NamedTuple):
    num_envs: int
    num_steps: int


@dataclass(frozen=True)
class WorkloadFamily:
    factory: str
    cpu: WorkloadSize
    gpu: WorkloadSize | None = None
    is_batched: bool = True
    actions: str = "random"


_DEFAULT_GPU_SIZE = WorkloadSize(4096, 200)
MJLAB_FAMILY = WorkloadFamily("mjlab_tasks:MjlabWorkload", WorkloadSize(16, 20), _DEFAULT_GPU_SIZE, actions="zero")
LIBRARY_FAMILIES = {
    "mjlab": MJLAB_FAMILY,
    "dm_control": WorkloadFamily("control_suite:ControlSuiteWorkload", WorkloadSize(1, 1000), is_batched=False),
    "mujoco_warp": WorkloadFamily("warp_suite:WarpSuiteWorkload", WorkloadSize(64, 20), _DEFAULT_GPU_SIZE),
    "gym": WorkloadFamily("gym_vector:GymVectorWorkload", WorkloadSize(16, 200)),
}
BUILTIN_FAMILIES = {
    "simyard/renderer": WorkloadFamily("renderer:RendererWorkload", WorkloadSize(1024, 4)),
    "simyard/drape": WorkloadFamily("garments:DrapeWorkload", WorkloadSize(1, 1), WorkloadSize(1, 1)),
    "simyard/chamfer": WorkloadFamily("garments:ChamferWorkload", WorkloadSize(1, 10), is_batched=False),
    "simyard/driving": WorkloadFamily("driving:DrivingWorkload", WorkloadSize(256, 20)),
    "simyard/transit-cost": WorkloadFamily("transit:TransitCostWorkload", WorkloadSize(1, 1000), is_batched=False),
}
CUSTOM_FAMILY = WorkloadFamily("", WorkloadSize(16, 200), _DEFAULT_GPU_SIZE)


def guess_family(task: str) -> WorkloadFamily:
    """Return the family of a task name in a history, where an unknown name is mjlab's."""
    return (
        BUILTIN_FAMILIES.get(task)
        or LIBRARY_FAMILIES.get(task.partition("/")[0])
        or (CUSTOM_FAMILY if ":" in task else MJLAB_FAMILY)
    )
