import os
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from signal import SIGKILL

import numpy as np
import pytest

from simyard.garment import many, workers
from simyard.garment.body.mannequin import build_mannequin
from simyard.garment.drape import device_check, drape
from simyard.garment.drape.service import RemoteSimulator, start_service
from simyard.garment.patternfiles import PatternError
from simyard.garment.samples import sample_specification
from simyard.runtime.children import Child, WorkerPool
from tests.garment.support import drape_sample, make_job, make_panel, make_specification, make_tube


@pytest.fixture(scope="module")
def jobs():
    wide_body = replace(build_mannequin(), vertices_cm=build_mannequin().vertices_cm * (1.1, 1, 1.1))
    return [
        make_job(make_tube(76, 100, 110, label="lower_interface"), "full"),
        make_job(make_tube(80, 90, 100, x_cm=150), "full"),
        make_job(sample_specification("trousers"), material={"garment_edge_ke": 100}),
        make_job(make_tube(84, 95, 110), "full", body=wide_body),
    ]


def assert_drapes_equal(actual, expected):
    assert np.array_equal(actual.positions_cm, expected.positions_cm)
    assert (actual.frames, actual.verdict) == (expected.frames, expected.verdict)


def test_drapes_that_share_a_solver_equal_individual_drapes(jobs, tmp_path_factory):
    """Two slots serve four clients, so slots are refilled while stages of other sizes and materials run."""
    simulator = RemoteSimulator(str(tmp_path_factory.mktemp("service") / "socket"))
    with Child() as service, ThreadPoolExecutor(len(jobs)) as executor:
        service.call(start_service, simulator.address, "cpu", 2)
        results = list(executor.map(partial(drape, simulator=simulator), jobs))
    for actual, job in zip(results, jobs, strict=True):
        assert_drapes_equal(actual, drape(job))


def drape_after_killing_service(job):
    """Kill the service once, while it holds this worker's connection."""
    simulator = workers.get_worker_simulator()
    if not Path("killed").exists():
        Path("killed").touch()
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(simulator.address)
            os.kill(struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0], SIGKILL)
    return drape(job, simulator)


def test_service_is_replaced_and_its_lock_is_held_only_while_draping(jobs):
    events = []

    @contextmanager
    def acquire_lock():
        events.append("acquire")
        yield
        events.append("release")

    with (
        workers.prepare_workers(1, [workers.Gpu("cpu", acquire_lock=acquire_lock)]) as specs,
        WorkerPool(drape_after_killing_service, specs) as pool,
    ):
        assert not events
        assert_drapes_equal(pool.submit(jobs[0]).result(120), drape(jobs[0]))
        assert events == ["acquire", "release"] * 2


def test_workers_preserve_order_and_isolate_errors(jobs):
    oversized_job = make_job(make_specification({"a": make_panel([[0, 0], [900, 0], [900, 900], [0, 900]])}))
    error, *drapes = many.drape_many([oversized_job, *jobs], workers=2)
    assert isinstance(error, PatternError)
    for actual, job in zip(drapes, jobs, strict=True):
        assert_drapes_equal(actual, drape(job))


def test_device_that_differs_from_cpu_is_rejected(monkeypatch):
    def drape_on_fake_device(job, device="cpu"):
        result = drape_sample("trousers")
        return replace(result, positions_cm=result.positions_cm + {"cpu": 0, "cuda:0": 0.01, "cuda:1": 2}[device])

    monkeypatch.setattr(device_check, "LocalSimulator", str)
    monkeypatch.setattr(device_check, "drape", drape_on_fake_device)
    device_check.check_device.__wrapped__("cuda:0")
    with pytest.raises(many.DeviceMismatchError, match=r"cuda:1 disagrees with the CPU.*--device cpu"):
        next(many.drape_many([], device="cuda:1", workers=1))
