"""Assembling the reward server, and running it until it is stopped."""

import gc
import logging
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

import uvicorn

from simyard.garment.config import RewardConfig, ServeConfig
from simyard.garment.rewards.ground_truth.index import log_problems, open_index
from simyard.garment.rewards.scoring.resolver import SampleResolver
from simyard.garment.rewards.scoring.scorer import Scorer
from simyard.garment.rewards.server.gpus import select_hardware
from simyard.garment.rewards.server.job_store import JobStore
from simyard.garment.rewards.server.routes import create_app
from simyard.garment.rewards.server.service import RewardService
from simyard.garment.rewards.validation import validate_reward_config
from simyard.runtime.networking import create_listener, format_url
from simyard.store import Store

log = logging.getLogger(__name__)

_KEEP_ALIVE_S = 3600
"""Longer than a trainer's step, so that a client that never retries does not reuse a connection as it closes."""
_THREAD_SWITCH_INTERVAL_S = 0.001


def serve(config: ServeConfig, token: str | None) -> str:
    """Serve until SIGINT or SIGTERM, and return the address. Requests wait until the workers are ready."""
    with create_listener(config.host, config.port) as listener:
        url = format_url(config.host, listener.getsockname()[1])
        _run_server(listener, url, config, token)
    return url


def _run_server(listener: socket.socket, url: str, config: ServeConfig, token: str | None) -> None:
    assert config.gcd_root
    validate_reward_config(config)
    store = Store(config.store)
    store.backend.check(write=True)
    default_parent = Path(store.url if store.backend.is_local else "~/.simyard").expanduser()
    directory = config.work_dir or default_parent / "reward-server"
    settings = config.model_dump(mode="json", include=set(RewardConfig.model_fields) - {"workers", "sim_timeout"})
    job_store = JobStore(directory, listener.getsockname()[1], settings, config.result_ttl_s)
    hardware, scorer = (
        select_hardware(config),
        Scorer(config, store, directory / "drapes" if config.keep_work_dir else None),
    )
    with scorer.start_workers(hardware.worker_count, hardware.gpus, persistent=config.persistent_workers) as pool:
        index = open_index(store, config.gcd_root)
        resolver = SampleResolver(config, index, hardware.device_kind)
        log_problems(index.problems)
        resolver.log_missing_bodies()
        pool.wait_until_ready()
        health_fields = {"gpus": hardware.gpu_ids, "workers": hardware.worker_count, "samples": index.count_samples()}
        app = create_app(RewardService(config, resolver, scorer, job_store), health_fields, token)
        options = uvicorn.Config(
            app, log_level="warning", timeout_keep_alive=_KEEP_ALIVE_S, timeout_graceful_shutdown=1
        )
        # A collection that traverses the index, or a busy thread's long time slice, would delay /health.
        gc.freeze()
        sys.setswitchinterval(_THREAD_SWITCH_INTERVAL_S)
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # uvicorn raises it again once it has stopped.
        log.info("serving rewards at %s with %d %s workers", url, hardware.worker_count, hardware.device_kind)
        with suppress(KeyboardInterrupt):
            uvicorn.Server(options).run([listener])
