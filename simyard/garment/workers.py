"""The processes that drape. On a GPU, workers do the CPU's share of each drape, and one more process drives the GPU."""

import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from simyard.runtime.children import InitializedChild, WorkerSpec
from simyard.runtime.devices import get_core_count
from simyard.runtime.locks import SharedContext

if TYPE_CHECKING:
    from simyard.garment.drape.simulators import Simulator

GPU_SLOT_COUNT = 32
"""The maximum number of garments that one GPU simulates at once."""

_ADDRESS_VARIABLE = "SIMYARD_DRAPE_SERVICE"
_GPU_WORKERS_PER_CORE = 2
"""A worker waits for the GPU for about half of its time."""


class Gpu(NamedTuple):
    """How a new process reaches one GPU."""

    device: str
    env: Mapping[str, str] = {}
    acquire_lock: Callable[[], AbstractContextManager[object]] = nullcontext
    """Returns a lock that is held while any garment is draped."""


def get_default_worker_count(gpu_count: int) -> int:
    core_count = get_core_count()
    return min(_GPU_WORKERS_PER_CORE * core_count, GPU_SLOT_COUNT * gpu_count) if gpu_count else core_count


@contextmanager
def prepare_workers(worker_count: int, gpus: Sequence[Gpu]) -> Iterator[list[WorkerSpec]]:
    """Start each GPU's service, and yield the specs of a pool that uses them, with at least one worker for each.

    Raises:
        DeviceMismatchError: If a GPU fails `check_device`.
    """
    with ExitStack() as stack:
        specs = [stack.enter_context(_host_service(gpu)) for gpu in gpus] or [WorkerSpec()]
        yield [specs[index % len(specs)] for index in range(max(worker_count, len(specs)))]


def get_worker_simulator() -> "Simulator":
    """Return the simulator that this process's `WorkerSpec` assigned to it."""
    from simyard.garment.drape.service import RemoteSimulator
    from simyard.garment.drape.simulators import CPU_SIMULATOR

    return RemoteSimulator(address) if (address := os.environ.get(_ADDRESS_VARIABLE)) else CPU_SIMULATOR


def _start_checked_service(address: str, device: str) -> None:
    from simyard.garment.drape.device_check import check_device
    from simyard.garment.drape.service import start_service

    check_device(device)
    start_service(address, device, GPU_SLOT_COUNT)


@contextmanager
def _host_service(gpu: Gpu) -> Iterator[WorkerSpec]:
    mutex, gpu_lock = threading.Lock(), SharedContext(gpu.acquire_lock)

    def acquire_service() -> AbstractContextManager[object]:
        """Replace the service if it has died, and share the GPU's lock with the other busy workers."""
        with mutex:
            service.ensure_ready()
        return gpu_lock.hold()

    with tempfile.TemporaryDirectory(prefix="simyard-") as directory:
        address = f"{directory}/socket"
        with InitializedChild(gpu.env, partial(_start_checked_service, address, gpu.device)) as service:
            service.ensure_ready()
            yield WorkerSpec({"CUDA_VISIBLE_DEVICES": "", _ADDRESS_VARIABLE: address}, acquire_service)
