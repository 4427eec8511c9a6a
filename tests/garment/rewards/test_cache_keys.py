"""Which edits to a copy of simyard change the keys of drapes and distances."""

import os
import shutil
import signal
from pathlib import Path

import pytest

import simyard
from simyard.garment.rewards.client import RewardClient
from simyard.garment.rewards.scoring.cache import CacheKeys
from simyard.runtime.children import Child
from tests.garment.rewards.support import TOP, make_top, run_server
from tests.support import is_running, list_descendant_pids, wait_until


@pytest.fixture
def package(tmp_path):
    ignored = shutil.ignore_patterns("reacher", "transit", "driving", "throughput")
    return shutil.copytree(Path(simyard.__file__).parent, tmp_path / "copy/simyard", ignore=ignored)


def edit_file(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_edits_invalidate_only_the_stages_that_reach_them(package):
    edits = [
        ("garment/rewards/reports.py", '"Garment rewards"', '"Rewards"', []),
        ("garment/rewards/server/service.py", "_THREAD_COUNT = ", "_THREAD_COUNT = 1 + ", []),
        ("garment/rewards/results.py", "DRAPED_REWARD = 0.3", "DRAPED_REWARD = 0.4", []),
        ("garment/geometry/chamfer.py", "return ", "return 2 * ", ["distance"]),
        ("runtime/jit/vectors.py", "\ndef ", "\n@(lambda function: function)\ndef ", ["distance"]),
        ("garment/drape/kernels/dynamics.py", "wp.tid()", "wp.tid() + 0", ["drape", "distance"]),
    ]

    def compute_keys():
        with Child(env={"PYTHONPATH": str(package.parent)}) as child:
            return child.call(CacheKeys.from_code)._asdict()

    keys = compute_keys()
    for name, old, new, expected in edits:
        edit_file(package / name, old, new)
        previous_keys, keys = keys, compute_keys()
        assert [stage for stage in keys if keys[stage] != previous_keys[stage]] == expected, name


def test_server_keys_by_the_code_that_its_worker_runs(package, example):
    env = os.environ | {"PYTHONPATH": str(package.parent)}
    with run_server(example, env=env) as server, RewardClient(server.url) as client:
        original = client.score(make_top(20), "top")
        edit_file(package / "garment/rewards/scoring/stages.py", "chamfer_cm=chamfer_cm", "chamfer_cm=1.0")
        assert client.score(TOP, "top")["chamfer"] != 0.01  # The worker has not loaded the edit.
        (worker_pid,) = list_descendant_pids(server.process.pid)
        os.kill(worker_pid, signal.SIGKILL)
        wait_until(lambda: not is_running(worker_pid))
        assert original["chamfer"] != 0.01
        assert [client.score(make_top(number), "top")["chamfer"] for number in (1, 20)] == [0.01, 0.01]
        assert client.health()["drapes"] == 3
