import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest

from simyard.errors import InputError
from simyard.runtime import devices
from simyard.runtime.devices import Device


@pytest.fixture
def three_gpus(monkeypatch):
    kinds = ["big", "big", "small"]
    monkeypatch.setattr(
        devices, "list_gpus", lambda: [Device(f"cuda:{i}", kind, f"id{i}") for i, kind in enumerate(kinds)]
    )


def test_without_a_gpu_auto_is_the_cpu_and_cuda_an_error(monkeypatch):
    monkeypatch.setattr(devices, "list_gpus", tuple)
    assert devices.resolve_devices("auto") == (devices.CPU,)
    with pytest.raises(InputError, match="no CUDA GPU"):
        devices.resolve_devices("cuda")


def test_requests_match_gpus_of_one_kind(three_gpus):
    assert [device.name for device in devices.resolve_devices("auto")] == ["cuda:0", "cuda:1"]
    assert [device.kind for device in devices.resolve_devices("cuda:2")] == ["small"]
    with pytest.raises(InputError, match="cuda:3"):
        devices.resolve_devices("cuda:3")


def test_gpu_is_shared_by_runs_per_gpu_holders_and_not_with_an_exclusive_one(three_gpus):
    def acquire(runs_per_gpu):
        with devices.acquire_device("cuda:0", runs_per_gpu):
            return True

    with ThreadPoolExecutor(2) as pool:
        with devices.acquire_device("cuda:0", 2):
            assert pool.submit(acquire, 2).result(timeout=10)
            with devices.acquire_device("cuda:0", 2):
                third, exclusive = pool.submit(acquire, 2), pool.submit(acquire, 1)
                time.sleep(0.3)
                assert not third.done()
            assert third.result(timeout=10)
            assert not exclusive.done()
        assert exclusive.result(timeout=10)
    assert [device.name for device in devices.list_device_slots("auto", 2)] == ["cuda:0", "cuda:1"] * 2
    assert devices.list_device_slots("cpu", 4) == (devices.CPU,)


def test_each_device_has_one_holder_at_a_time(three_gpus):
    held, snapshots = [], []

    def run_task(_):
        with devices.acquire_device("cuda") as device:
            held.append(device.name)
            time.sleep(0.1)
            snapshots.append(sorted(held))
            held.remove(device.name)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(run_task, range(6)))
    assert all(len(names) == len(set(names)) for names in snapshots)
    assert ["cuda:0", "cuda:1"] in snapshots


def test_lock_of_a_killed_process_is_released():
    code = "from simyard.runtime.devices import acquire_device\nwith acquire_device('cpu'): print(flush=True); input()"

    def acquire_cpu():
        with devices.acquire_device("cpu") as device:
            return device

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with ThreadPoolExecutor(1) as pool, subprocess.Popen([sys.executable, "-c", code], **pipes) as holder:
        holder.stdout.readline()
        waiter = pool.submit(acquire_cpu)
        assert not wait([waiter], timeout=0.3).done
        holder.kill()
        assert waiter.result(30) == devices.CPU


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")
def test_users_of_one_machine_share_the_locks(monkeypatch):
    code = "import os, sys\nfrom simyard.runtime.devices import acquire_device\n"
    code += "os.umask(0o077); os.setuid(int(sys.argv[1]))\n"
    with tempfile.TemporaryDirectory(dir="/tmp") as shared:
        Path(shared).chmod(0o1777)
        monkeypatch.setenv("SIMYARD_LOCK_DIR", f"{shared}/locks")
        for user in ("60001", "60002", "60003"):
            command = [sys.executable, "-c", code + "with acquire_device('cpu') as device: print(device.name)", user]
            assert subprocess.check_output(command) == b"cpu\n"


def test_exclusive_cpu_lock_waits_and_is_not_starved():
    order = []

    def run_task(name, alone):
        with devices.acquire_cores(alone=alone):
            order.append(name)

    with ThreadPoolExecutor(3) as pool, devices.acquire_cores():
        pool.submit(run_task, "beside", False).result()
        measuring = pool.submit(run_task, "measurement", True)
        assert wait([measuring], 0.5).not_done
        assert wait([pool.submit(run_task, "newcomer", False)], 0.3).not_done
    assert order == ["beside", "measurement", "newcomer"]
