import logging
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from simyard.errors import InputError
from simyard.runtime import devices


def test_old_driver_falls_back_to_the_cpu_with_the_reason(monkeypatch, caplog):
    def get_device_properties(index):
        raise RuntimeError("The NVIDIA driver on your system is too old")

    cuda = SimpleNamespace(device_count=lambda: 1, get_device_properties=get_device_properties)
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda))
    monkeypatch.setattr(devices, "has_cuda_driver", lambda: True)
    monkeypatch.setattr(devices, "_probe_gpus", devices._probe_gpus.__wrapped__)
    with caplog.at_level(logging.WARNING):
        assert devices.resolve_devices("auto") == (devices.CPU,)
    assert "too old" in caplog.text
    with pytest.raises(InputError, match="too old"):
        devices.resolve_devices("cuda")


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/a/b", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("3:cpu,cpuacct:/docker/x", {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_core_count_respects_the_cgroup_quota(tmp_path, monkeypatch, membership, files, expected):
    for name, content in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    monkeypatch.setattr(devices, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(devices, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(devices, "_read_cpu_quota", devices._read_cpu_quota.__wrapped__)
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(64))
    assert devices.get_core_count() == expected


def test_kernel_compiles_without_a_writable_cache_directory(monkeypatch):
    from numba.core import caching

    from simyard.runtime.jit.decorators import kernel

    def refuse_directory(locator):
        raise PermissionError

    def double(value):
        return 2 * value

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse_directory)
    double.__module__ = "simyard.runtime.example"
    assert kernel(double)(2) == 4


def test_overlapping_trainings_stay_deterministic():
    import torch

    from simyard.runtime.ml.determinism import use_deterministic_settings

    default_thread_count, has_entered, has_left = torch.get_num_threads(), threading.Event(), threading.Event()

    def train():
        with use_deterministic_settings():
            has_entered.set()
            has_left.wait(30)
            return torch.backends.cudnn.deterministic, torch.get_num_threads()

    with ThreadPoolExecutor(1) as pool:
        with use_deterministic_settings(default_thread_count + 1):
            future = pool.submit(train)
            has_entered.wait(30)
        has_left.set()
        assert future.result() == (True, default_thread_count)
    assert not torch.backends.cudnn.deterministic
