import ctypes
import os
import subprocess
import sys
import threading
import time

import pytest

from simyard.runtime import progress
from simyard.runtime.children import Child, ChildCrashedError, ChildTimeoutError
from tests.support import is_running, wait_until


def test_child_is_one_other_process_with_its_own_environment():
    with Child(env={"ONLY_THERE": "yes"}) as child:
        pid = child.call(os.getpid)
        assert pid == child.call(os.getpid) != os.getpid()
        assert child.call(os.getenv, "ONLY_THERE") == "yes"
        with pytest.raises(ValueError, match="invalid literal"):
            child.call(int, "x")
    assert not is_running(pid)


def test_crash_is_reported_and_the_next_call_works():
    with Child() as child:
        with pytest.raises(ChildCrashedError, match="Segmentation fault"):
            child.call(ctypes.string_at, 0)
        assert child.call(abs, -2) == 2


def test_hung_child_is_killed():
    with Child() as child:
        pid = child.call(os.getpid)
        with pytest.raises(ChildTimeoutError):
            child.call(time.sleep, 600, timeout_s=0.2)
        assert not is_running(pid)


def test_cancelling_ends_the_child():
    stop = threading.Event()
    stop.set()
    token = progress.cancellation_event.set(stop)
    try:
        with Child() as child, pytest.raises(progress.RunCancelledError):
            child.call(time.sleep, 600)
    finally:
        progress.cancellation_event.reset(token)


def test_child_outlives_the_thread_that_started_it():
    with Child() as child:
        pids = []
        thread = threading.Thread(target=lambda: pids.append(child.call(os.getpid)))
        thread.start()
        thread.join()
        assert child.call(os.getpid) == pids[0]


def test_child_that_holds_the_gil_ends_with_its_killed_parent(tmp_path):
    hang = "import ctypes; open('hanging', 'w').close(); ctypes.PyDLL(None).sleep(600)"
    code = f"""
import os
from simyard.runtime.children import Child
child = Child()
print(child.call(os.getpid), flush=True)
child.call(exec, {hang!r})
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as parent:
        pid = int(parent.stdout.readline())
        wait_until((tmp_path / "hanging").exists)
        parent.kill()
    wait_until(lambda: not is_running(pid), timeout_s=10)
