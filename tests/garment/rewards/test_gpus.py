import os

import pytest

from simyard.errors import InputError
from simyard.garment.config import ServeConfig
from simyard.garment.rewards.server import gpus
from simyard.runtime.devices import Device


@pytest.mark.parametrize(
    ("flags", "env", "expected"),
    [
        ({}, {}, [3]),
        ({}, {"CUDA_VISIBLE_DEVICES": "2,1"}, [1]),
        ({}, {"SIM_GPUS": "0, 2"}, [0, 2]),
        ({"gpus": [1]}, {"SIM_GPUS": "0,2", "CUDA_VISIBLE_DEVICES": "3"}, [1]),
        ({"device": "cpu", "workers": 5}, {"SIM_GPUS": "0"}, []),
        ({"gpus": [4]}, {}, "GPU 4 was asked for"),
        ({}, {"SIM_GPUS": "1,1"}, "SIM_GPUS must be distinct"),
    ],
)
def test_each_service_sees_only_its_own_gpu(monkeypatch, flags, env, expected):
    def list_four_gpus(env):
        allowed = (os.environ | env).get("CUDA_VISIBLE_DEVICES", "0,1,2,3").split(",")
        return [Device(f"cuda:{index}", "H100", name) for index, name in enumerate(allowed) if int(name) < 4]

    monkeypatch.setattr(gpus, "list_visible_gpus", list_four_gpus)
    monkeypatch.setattr(os, "environ", env)
    config = ServeConfig(gcd_root="gcd", bodies="bodies", store="store", **flags)
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            gpus.select_hardware(config)
        return
    hardware = gpus.select_hardware(config)
    assert hardware.gpu_ids == expected
    assert [gpu.env["CUDA_VISIBLE_DEVICES"] for gpu in hardware.gpus] == list(map(str, expected))
    assert hardware.worker_count >= len(expected) if expected else hardware.worker_count == 5


@pytest.mark.parametrize(("visible", "expected"), [(None, 0), ("0", 2), ("0,1", 1)])
def test_default_gpu_is_identified_across_device_orders(monkeypatch, visible, expected):
    def list_gpus(env):
        env = os.environ | env
        order = [0, 1, 2] if env.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" else [2, 1, 0]  # Fastest first.
        indices = [int(name) for name in env.get("CUDA_VISIBLE_DEVICES", "0,1,2").split(",") if int(name) < 3]
        return [Device("cuda:0", f"model {order[index]}", f"uuid {order[index]}") for index in indices]

    monkeypatch.setattr(gpus, "list_visible_gpus", list_gpus)
    monkeypatch.setattr(os, "environ", {"CUDA_VISIBLE_DEVICES": visible} if visible else {})
    hardware = gpus.select_hardware(ServeConfig(gcd_root="gcd", bodies="bodies", store="store"))
    assert (hardware.gpu_ids, hardware.device_kind) == ([expected], f"model {expected}")
