"""Helpers shared between test files."""

import time
from pathlib import Path

import fsspec
import psutil


def wait_until(condition, timeout_s=60):
    """Poll until `condition` returns a truthy value, and return that value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout_s} s"
        time.sleep(0.05)
    return value


def is_running(pid):
    stat = Path(f"/proc/{pid}/stat")
    try:
        return stat.read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def list_stored_files(store_url):
    """Return the URL of every file in a store, listed without simyard."""
    fs, root = fsspec.url_to_fs(store_url, use_listings_cache=False)
    return [fs.unstrip_protocol(path) for path in fs.find(root) if path != root]  # SeaweedFS lists an emptied root.


def corrupt_file(url, corruption):
    fs, path = fsspec.url_to_fs(url, use_listings_cache=False)
    content = fs.cat_file(path)
    if corruption == "deleted":
        fs.rm_file(path)
    else:
        middle = len(content) // 2
        flipped = content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]
        fs.pipe_file(path, content[:middle] if corruption == "truncated" else flipped)


def read_task_runs(flow_name, count):
    """Return the `count` task runs of a flow's latest run, as the Prefect server recorded them."""
    from prefect import get_client
    from prefect.client.schemas.filters import FlowFilter, FlowRunFilter
    from prefect.client.schemas.sorting import FlowRunSort

    with get_client(sync_client=True) as client:
        flow_filter = FlowFilter(name={"any_": [flow_name]})
        latest_run = client.read_flow_runs(flow_filter=flow_filter, sort=FlowRunSort.START_TIME_DESC, limit=1)[0]

        def read_final_runs():
            runs = client.read_task_runs(flow_run_filter=FlowRunFilter(id={"any_": [latest_run.id]}))
            return runs if len(runs) >= count and all(run.state and run.state.is_final() for run in runs) else None

        return wait_until(read_final_runs)


def list_descendant_pids(pid):
    return [child.pid for child in psutil.Process(pid).children(recursive=True)]
