"""Sending jobs to a Dask cluster: an existing one, or one that is started on SLURM for the run.

The Prefect task stays with the flow and waits for its job. A worker therefore needs only the store: it does not
contact the Prefect server, and its death leaves no task run in the state Running.
"""

import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import Context
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

from simyard.config import SlurmConfig, parse_slurm_options
from simyard.errors import InputError, SimyardError
from simyard.runtime import devices, progress
from simyard.store import Store
from simyard.store.backend import Backend
from simyard.store.leases import LEASES_DIRECTORY

log = logging.getLogger(__name__)

_CONNECT_TIMEOUT_S = 10
_POLL_INTERVAL_S = 0.2
_JOBS_PER_THREAD = 2
_BROADCAST_RETRY_COUNT = 2


class Cluster:
    """A connection to a Dask scheduler.

    Attributes:
        max_job_count: How many jobs keep every worker busy.
    """

    def __init__(
        self,
        client: Any,
        store: Store,
        *,
        thread_count: int,
        has_gpus: bool,
        maintain_workers: Callable[[], None] = lambda: None,
    ) -> None:
        """`maintain_workers` is called repeatedly while anything waits for a worker, to start the missing ones."""
        self._client, self._store, self._has_gpus, self._maintain_workers = client, store, has_gpus, maintain_workers
        self.max_job_count = _JOBS_PER_THREAD * thread_count
        self._is_store_checked, self._store_check_lock = False, threading.Lock()

    def require_store(self) -> None:
        """Raise InputError if some worker cannot read the store. The check is not repeated once it has passed."""
        with self._store_check_lock:
            if self._is_store_checked:
                return
            self._wait_for_workers()  # Before the probe is written, since it expires like a lease.
            probe_name = f"{LEASES_DIRECTORY}/dask.{uuid.uuid4().hex}"
            self._store.backend.write(probe_name, b"probe", overwrite=True)
            try:
                self.require_readable(self._store.url, probe_name, "the store")
            except ModuleNotFoundError as error:
                message = f"a Dask worker lacks {error.name}; install the same simyard on every worker"
                raise InputError(message) from None
            finally:
                with suppress(SimyardError):  # It may lack permission to delete.
                    self._store.backend.remove(probe_name)
            self._is_store_checked = True

    def _wait_for_workers(self, *, gpu: bool = False) -> list[str]:
        """Return the addresses of the workers, or of those with a GPU, as soon as there is one."""
        while True:
            progress.raise_if_cancelled()
            self._maintain_workers()
            workers = self._client.scheduler_info(n_workers=-1)["workers"]
            if addresses := [name for name, worker in workers.items() if not gpu or worker["resources"].get("GPU")]:
                return addresses
            time.sleep(_POLL_INTERVAL_S)

    def _call_on_workers[T](self, function: Callable[[], T], *, gpu: bool = False) -> dict[str, T]:
        """Return each worker's result by its address. The call is repeated if a worker is lost during it."""
        for _ in range(_BROADCAST_RETRY_COUNT):
            with suppress(OSError):
                return dict(self._client.run(function, workers=self._wait_for_workers(gpu=gpu)))
        return dict(self._client.run(function, workers=self._wait_for_workers(gpu=gpu)))

    def require_readable(self, location: str, name: str, description: str) -> None:
        """Raise InputError if some worker cannot read the file `name` in the directory or URL `location`."""
        for worker, error in self._call_on_workers(partial(_try_reading, location, name)).items():
            if error:
                advice = "it must be on S3, or at the same path on a disk that every worker shares"
                raise InputError(
                    f"{description} {location} does not reach the Dask worker {worker} ({error}); {advice}"
                )

    def needs_gpu(self, device: str) -> bool:
        """Return whether a `gpu` step that requests `device` must go to a worker with a GPU."""
        if device.startswith("cuda") and not self._has_gpus:
            raise InputError(
                f"device is {device}, but no Dask worker was started with --resources GPU=1, or on SLURM with gpus=1"
            )
        return self._has_gpus and device != "cpu"

    def get_device_kind(self, device: str) -> str:
        """Return the kind of device that `gpu` steps will get. Raises InputError if the workers differ."""
        needs_gpu = self.needs_gpu(device)
        self.require_store()
        first, *others = sorted(set(self._call_on_workers(partial(_get_device_kind, device), gpu=needs_gpu).values()))
        if others:
            raise InputError(f"this flow needs Dask workers with one kind of device, not {first} and {others[0]}")
        return str(first)

    def run_job[T](self, job: Callable[[], T], *, name: str, gpu: bool) -> T:
        """Run `job` on a worker and return its result. Dask restarts it elsewhere if that worker dies."""
        from distributed import KilledWorker

        self.require_store()
        key = f"{name}-{uuid.uuid4().hex}"
        future = self._client.submit(
            _run_cancellable, _OpaqueJob(job), key, key=key, resources={"GPU": 1} if gpu else None
        )
        try:
            while not future.done():
                with suppress(TimeoutError):  # From the poll. A job's own TimeoutError is raised by `result`.
                    future.exception(timeout=_POLL_INTERVAL_S)
                progress.raise_if_cancelled()
                self._maintain_workers()
            result: T = future.result()
            return result
        except KilledWorker:
            raise SimyardError(f"several Dask workers died while running {name}") from None
        finally:
            future.release()


@dataclass(frozen=True)
class _OpaqueJob:
    """Keeps Dask from traversing a job's arguments."""

    run: Callable[[], Any]


@contextmanager
def connect_cluster(address: str, store_url: str) -> Iterator[Cluster]:
    """Connect to the scheduler at `address`, or start one if that is `slurm` with its options."""
    slurm_config = parse_slurm_options(address)
    if not find_spec("dask_jobqueue" if slurm_config else "distributed"):
        raise InputError("--dask needs the extra of that name: run `pip install '.[dask]'` in simyard's checkout")
    store = Store(store_url)
    with _start_on_slurm(slurm_config, store) if slurm_config else _connect_scheduler(address, store) as cluster:
        yield cluster


@contextmanager
def _start_on_slurm(config: SlurmConfig, store: Store) -> Iterator[Cluster]:
    from distributed import Client

    from simyard.tasks.core.slurm import start_slurm_workers

    with start_slurm_workers(config) as workers, Client(workers.cluster, set_as_default=False) as client:
        yield Cluster(
            client,
            store,
            thread_count=workers.thread_count,
            has_gpus=config.gpus > 0,
            maintain_workers=workers.maintain_jobs,
        )


@contextmanager
def _connect_scheduler(address: str, store: Store) -> Iterator[Cluster]:
    from distributed import Client

    with ExitStack() as stack:
        try:
            client = stack.enter_context(Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False))
            client.wait_for_workers(1, timeout=_CONNECT_TIMEOUT_S)
        except (OSError, ValueError) as error:
            raise InputError(f"no Dask cluster with a worker answers at {address}: {error}") from None
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        cluster = Cluster(
            client,
            store,
            thread_count=sum(worker["nthreads"] for worker in workers),
            has_gpus=any(worker["resources"].get("GPU") for worker in workers),
        )
        cluster.require_store()
        log.info("sending work to %d Dask workers at %s", len(workers), address)
        yield cluster


def _get_device_kind(device: str) -> str:
    return devices.resolve_devices(device)[0].kind


def _try_reading(location: str, name: str) -> str | None:
    """Return why a file cannot be read, or None if it can."""
    try:
        with Backend(location).limit_retries().open(name):
            return None
    except FileNotFoundError:
        return "it is not there"
    except (OSError, SimyardError) as error:
        return str(error)


def _run_cancellable(job: _OpaqueJob, key: str) -> Any:
    """Run on a worker. Dask cannot stop a thread, but it marks the task once the flow has released it or has died."""
    from distributed import get_worker

    tasks, cancellation = get_worker().state.tasks, threading.Event()

    def poll_task_state() -> None:
        while not cancellation.wait(_POLL_INTERVAL_S):
            if getattr(tasks.get(key), "state", None) == "cancelled":
                cancellation.set()

    context = Context()
    context.run(progress.cancellation_event.set, cancellation)
    threading.Thread(target=poll_task_state, daemon=True).start()
    try:
        return context.run(job.run)
    finally:
        cancellation.set()
