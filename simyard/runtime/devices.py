"""Device discovery, and locks that give one task at a time the use of a device."""

import ctypes
import logging
import math
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from simyard.errors import InputError
from simyard.runtime.locks import acquire_any_lock

log = logging.getLogger(__name__)

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")


@dataclass(frozen=True)
class Device:
    """A CPU or GPU on which a step can run."""

    name: str
    """As PyTorch and Warp spell it: `cpu` or `cuda:0`."""
    kind: str
    """`cpu` or the GPU's model. Results may differ between kinds, so the kind is part of a cache key."""
    identity: str
    """The same in every process, whatever CUDA_VISIBLE_DEVICES says."""


CPU = Device("cpu", "cpu", "cpu")


@cache
def _read_cpu_quota() -> float:
    """Return the lowest CPU quota [cores] of this process's cgroup and its ancestors, or infinity."""
    quotas = [math.inf]
    for line in _CGROUP_MEMBERSHIP.read_text().splitlines() if _CGROUP_MEMBERSHIP.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        root, file_names = ("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]) if controllers else ("", ["cpu.max"])
        for group in (group_path := Path(name.lstrip("/")), *group_path.parents):
            with suppress(OSError, ValueError):  # An unlimited group has "max" (version 2) or -1 (version 1).
                text = " ".join((_CGROUP_ROOT / root / group / file_name).read_text() for file_name in file_names)
                quota_us, period_us = map(int, text.split())
                quotas += [quota_us / period_us] if quota_us > 0 else []
    return min(quotas)


def get_core_count() -> int:
    """Return the number of cores that this process may use, under its CPU affinity and cgroup quota."""
    affinity_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(affinity_count, _read_cpu_quota()))


def has_cuda_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


@cache
def _probe_gpus() -> tuple[tuple[Device, ...], str | None]:
    """Return the usable GPUs, and the reason if CUDA failed to initialize."""
    if not has_cuda_driver():
        return (), None  # Importing PyTorch takes seconds.
    import torch

    try:
        properties = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
    except Exception as error:  # `device_count` does not initialize CUDA, so it counts GPUs whose driver is too old.
        reason = str(error).partition("\n")[0]
        log.warning("CUDA is unusable, so device auto is the CPU: %s", reason)
        return (), reason
    return tuple(Device(f"cuda:{index}", gpu.name, str(gpu.uuid)) for index, gpu in enumerate(properties)), None


def list_gpus() -> tuple[Device, ...]:
    """Return the GPUs that PyTorch can use."""
    return _probe_gpus()[0]


def describe_missing_gpu() -> str:
    """Return "no CUDA GPU", with the reason if CUDA failed to initialize."""
    reason = _probe_gpus()[1]
    return f"no CUDA GPU ({reason})" if reason else "no CUDA GPU"


def resolve_devices(request: str) -> tuple[Device, ...]:
    """Return the devices, all of one kind, that satisfy `auto`, `cpu`, `cuda` or `cuda:N`."""
    if request == "cpu" or (request == "auto" and not list_gpus()):
        return (CPU,)
    matching = [gpu for gpu in list_gpus() if request in ("auto", "cuda", gpu.name)]
    if not matching:
        available = ", ".join(gpu.name for gpu in list_gpus()) or describe_missing_gpu()
        raise InputError(
            f"device {request} was asked for, but PyTorch finds {available} here; use --device auto or cpu"
        )
    return tuple(gpu for gpu in matching if gpu.kind == matching[0].kind)


def list_device_slots(request: str, runs_per_gpu: int = 1) -> tuple[Device, ...]:
    """Return each device that satisfies `request` once for every step that may run on it at the same time."""
    devices = resolve_devices(request)
    return devices if devices == (CPU,) else devices * runs_per_gpu


@contextmanager
def acquire_device(request: str, runs_per_gpu: int = 1) -> Iterator[Device]:
    """Wait for a device that satisfies `request`, and hold its machine-wide lock until the block ends.

    With `runs_per_gpu` above 1, up to that many such holders share a GPU. The CPU is never shared.
    """
    devices, slots = resolve_devices(request), list_device_slots(request, runs_per_gpu)
    waiting_for = f"{' or '.join(device.name for device in devices)}, which another step holds"
    if len(slots) == len(devices):
        with acquire_any_lock([device.identity for device in devices], waiting_for=waiting_for) as index:
            yield devices[index]
        return
    slot_names = [f"{device.identity} slot {index // len(devices)}" for index, device in enumerate(slots)]
    with (
        acquire_any_lock(slot_names, waiting_for=waiting_for) as index,
        acquire_any_lock([slots[index].identity], waiting_for=waiting_for, shared=True),
    ):
        yield slots[index]


@contextmanager
def acquire_cores(*, alone: bool = False) -> Iterator[None]:
    """Hold the machine-wide CPU lock: shared or, if `alone`, exclusive. Acquire it before any device lock."""
    waiting_for = "other steps to finish, so as to measure alone" if alone else "a measurement to finish"
    with ExitStack() as cores:
        # The outer lock stops new shared holders from starving an exclusive waiter.
        with acquire_any_lock(["cores gate"], waiting_for=waiting_for, shared=not alone):
            cores.enter_context(acquire_any_lock(["cores"], waiting_for=waiting_for, shared=not alone))
        yield
