"""Rerunning a command without starting a Prefect server.

A failed attempt delays the server's start, so one is made only for settings that have completed before.
"""

import os
from collections.abc import Callable
from hashlib import sha256
from typing import Any

from simyard.cli.imports import suspend_garbage_collection
from simyard.config import FlowConfig
from simyard.runtime.io.user_cache import read_cached_value, write_cached_value

_CACHE_NAME = "completed-settings"
_MAX_DIGEST_COUNT = 2_000


def _hash_settings(config: FlowConfig) -> str:
    return sha256(f"{type(config)}{config.model_dump_json(exclude={'force'})}".encode()).hexdigest()[:16]


def has_completed(config: FlowConfig) -> bool:
    """Return whether `remember_settings` was called with `config`. The store may have changed since."""
    return _hash_settings(config) in (read_cached_value(_CACHE_NAME) or ())


def remember_settings(config: FlowConfig) -> None:
    """Record that a flow has completed with `config`."""
    digests = dict.fromkeys([_hash_settings(config), *(read_cached_value(_CACHE_NAME) or ())])
    write_cached_value(_CACHE_NAME, list(digests)[:_MAX_DIGEST_COUNT])


def rerun_from_cache(
    load_flow: Callable[[], Any], config: FlowConfig, callback: Callable[[Any], None]
) -> dict[str, Any] | None:
    """Return the flow's result, or None if it needs a server or one is available. `callback` receives its FlowRun."""
    if config.force or config.dask or os.environ.get("PREFECT_API_URL"):
        return None
    with suspend_garbage_collection():
        from simyard.cli import prefect_server
        from simyard.tasks.core.cached_runs import run_from_cache
        from simyard.tasks.core.context import flow_run_callback

        if prefect_server.get_configured_url() or prefect_server.find_served_url():
            return None
        flow = load_flow()
    with flow_run_callback.set(callback):
        return run_from_cache(flow, config, prefect_server.get_cached_runs_directory())
