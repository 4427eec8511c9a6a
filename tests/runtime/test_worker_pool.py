import os
import signal
import time
from collections import Counter
from functools import partial
from pathlib import Path

from simyard.runtime.children import ChildCrashedError, ChildTimeoutError, WorkerPool, WorkerSpec
from tests.support import is_running, wait_until


def run_command(command):
    """Append the command to the file `attempts`, fail as it says, and return this process's id."""
    with Path("attempts").open("a") as file:
        print(command, file=file)
    if command == "crash" or (command == "flaky" and read_attempts().count("flaky") == 1):
        os._exit(1)
    if command == "raise":
        raise MemoryError
    while command == "block" and not Path("unblock").exists():
        time.sleep(0.01)
    time.sleep({"hang": 60, "slow": 0.3}.get(command, 0))
    return os.getpid()


def read_attempts():
    return Path("attempts").read_text().split()


def import_module():
    """Unpickling this initializer imports the module, outside any timeout."""


def create_pool(worker_count=1, initializer=import_module, **options):
    return WorkerPool(run_command, [WorkerSpec()] * worker_count, initializer=initializer, **options)


def get_outcomes(pool, commands):
    return [future.result(60) for future in [pool.submit(command) for command in commands]]


def block_worker(pool):
    pool.submit("block")
    wait_until(Path("attempts").exists)


def test_crash_is_retried_and_timeout_is_not():
    with create_pool(2, timeout_s=1) as pool:
        outcomes = get_outcomes(pool, ["a", "flaky", "crash", "hang", "raise", "b"])
    assert list(map(type, outcomes)) == [int, int, ChildCrashedError, ChildTimeoutError, MemoryError, int]
    assert Counter(read_attempts()) == {"a": 1, "flaky": 2, "crash": 2, "hang": 1, "raise": 2, "b": 1}
    assert not is_running(outcomes[-1])


def import_slowly(duration_s):
    time.sleep(duration_s)


def test_timeout_excludes_queueing_and_starting():
    with create_pool(initializer=partial(import_slowly, 1), timeout_s=0.9) as pool:
        (pid,) = set(get_outcomes(pool, ["slow"] * 4))
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not is_running(pid))
        assert isinstance(get_outcomes(pool, ["slow"])[0], int)


def test_non_persistent_worker_runs_one_item():
    with create_pool(persistent=False) as pool:
        assert len(set(get_outcomes(pool, ["a", "b"]))) == 2


def test_closing_does_not_wait_for_a_running_item():
    with create_pool() as pool:
        future = pool.submit("hang")
        wait_until(Path("attempts").exists)
    assert not future.done()


def test_clients_take_turns_and_equal_keys_run_once_at_the_earliest_turn():
    outcomes = []
    with create_pool(convert_outcome=outcomes.append) as pool:
        block_worker(pool)
        futures = [pool.submit(command, client="batch", key=command) for command in "abcde"]
        futures += [pool.submit("x", client="single"), pool.submit("e", client="duplicate", key="e")]
        Path("unblock").touch()
        wait_until(lambda: all(future.done() for future in futures))
    assert read_attempts() == ["block", "a", "x", "e", "b", "c", "d"]
    assert len(outcomes) == 7


def test_item_is_dropped_only_when_all_its_futures_are_cancelled():
    with create_pool() as pool:
        block_worker(pool)
        dropped, cancelled, remaining = (pool.submit(command, key=command) for command in "abb")
        assert dropped.cancel() and cancelled.cancel()
        Path("unblock").touch()
        remaining.result(60)
        pool.submit("a", key="a").result(60)
    assert read_attempts() == ["block", "b", "a"]
