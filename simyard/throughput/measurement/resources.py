"""The resources that this process has used. It uses only the standard library."""

import resource
import sys
from pathlib import Path

_SCHEDULER_STATISTICS = Path("/proc/thread-self/schedstat")


def _read_process_counter(file_name: str, name: str) -> int | None:
    path = Path("/proc/self", file_name)
    lines = path.read_text().splitlines() if path.exists() else []
    return next((int(line.split()[1]) for line in lines if line.startswith(f"{name}:")), None)


def get_peak_host_mb() -> float:
    """Return the peak resident memory [MB]."""
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    # Linux's ru_maxrss starts from the parent's peak.
    return (_read_process_counter("status", "VmHWM") or 0) * 1024 / 1e6


def get_peak_device_mb(device: str) -> float | None:
    """Return the sum of PyTorch's and Warp's peak allocations on `device` [MB], or None if there are none."""
    if device == "cpu":
        return None
    torch, warp = sys.modules.get("torch"), sys.modules.get("warp")
    byte_count = torch.cuda.max_memory_allocated(device) if torch else 0
    if warp and warp.is_cuda_available() and warp.is_mempool_supported(device):
        byte_count += warp.get_mempool_used_mem_high(device)
    return byte_count / 1e6 or None


def read_run_queue_s() -> float:
    """Return how long this thread has waited for a core [s], or 0 if the kernel does not say."""
    return int(_SCHEDULER_STATISTICS.read_bytes().split()[1]) / 1e9 if _SCHEDULER_STATISTICS.exists() else 0.0


def count_written_bytes() -> int:
    """Return the number of bytes written to any file, or 0 if the system does not say."""
    return _read_process_counter("io", "wchar") or 0
