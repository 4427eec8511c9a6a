"""Selecting the server's GPUs. The process that drives one sees no other."""

import os
from functools import partial
from typing import NamedTuple

from simyard.errors import InputError
from simyard.garment.config import ServeConfig
from simyard.garment.workers import Gpu, get_default_worker_count
from simyard.runtime import devices
from simyard.runtime.children import Child
from simyard.runtime.locks import acquire_any_lock

_MAX_GPU_COUNT = 64


class Hardware(NamedTuple):
    worker_count: int
    gpus: list[Gpu]
    device_kind: str
    gpu_ids: list[int | str]


def select_hardware(config: ServeConfig) -> Hardware:
    ids = [] if config.device == "cpu" else list(config.gpus or _parse_sim_gpus() or _find_last_gpu())
    worker_count = max(config.workers or get_default_worker_count(len(ids)), len(ids))
    gpus, kinds = [], set()
    for gpu in ids:
        env = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": str(gpu)}
        if not (visible := list_visible_gpus(env)):
            raise InputError(f"GPU {gpu} was asked for, but PyTorch finds no such GPU here; use --device cpu alone")
        lock = partial(
            acquire_any_lock, [visible[0].identity], waiting_for=f"GPU {gpu}, which other simyard work holds"
        )
        gpus.append(Gpu("cuda:0", env, lock))
        kinds.add(visible[0].kind)
    return Hardware(worker_count, gpus, " and ".join(sorted(kinds)) or devices.CPU.kind, ids)


def list_visible_gpus(env: dict[str, str]) -> tuple[devices.Device, ...]:
    """List GPUs in a child, since a process that has initialized CUDA cannot change which ones it sees."""
    with Child(env=env) as child:
        return child.call(devices.list_gpus)


def _parse_sim_gpus() -> list[int | str]:
    text = os.environ.get("SIM_GPUS", "").strip()
    names = [name.strip() for name in text.split(",")] if text else []
    if not all(name.isdecimal() for name in names) or len(set(map(int, names))) < len(names):
        raise InputError(f"SIM_GPUS must be distinct GPU numbers with commas between, not {text!r}")
    return [int(name) for name in names]


def _find_last_gpu() -> list[int | str]:
    """Return the last GPU that this process may use, numbered as nvidia-smi does.

    CUDA numbers GPUs fastest first unless told otherwise, so the GPU is matched by its UUID.
    """
    if not (usable := list_visible_gpus({})):
        return []
    every_index = ",".join(map(str, range(_MAX_GPU_COUNT)))  # CUDA ignores the list from its first invalid index.
    by_bus = list_visible_gpus({"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": every_index})
    names = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")[len(usable) - 1 :]
    if names and names[0].strip().startswith(("GPU-", "MIG-")):
        return [names[0].strip()]
    for index, gpu in enumerate(by_bus):
        if gpu.identity == usable[-1].identity:
            return [index]
    raise InputError(f"cannot find the number of GPU {usable[-1].identity}; choose one with --gpus")
