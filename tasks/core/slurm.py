"""Dask workers as SLURM jobs, through dask-jobqueue. They are submitted on demand and cancelled when the run ends."""

import logging
import shlex
import shutil
import socket
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import dask
from dask_jobqueue.slurm import SLURMCluster, SLURMJob
from distributed import Status

from simyard.config import SlurmConfig
from simyard.errors import InputError, translate_write_errors
from simyard.runtime import tls

log = logging.getLogger(__name__)

_DEFAULT_DIRECTORY = "~/.simyard/slurm"
_MIN_POLL_INTERVAL_S, _MAX_POLL_INTERVAL_S = 1.0, 30.0
_SQUEUE_TIMEOUT_S = 60
_MAX_FAILED_START_COUNT = 3
_LOG_TAIL_LINE_COUNT = 5
_HTTP_ADDRESS = "127.0.0.1:0"
"""Dask's schedulers and workers always serve HTTP, without authentication."""


class _WorkerJob(SLURMJob):
    """Keeps sbatch's error, which dask-jobqueue would only log from its event loop."""

    submission_error: str | None = None

    async def start(self) -> None:
        try:
            await super().start()  # type: ignore[no-untyped-call]
        except RuntimeError as error:
            self.submission_error, self.status = str(error).rpartition("stderr:")[2].strip(), Status.running

    async def close(self) -> None:
        await super().close()  # type: ignore[no-untyped-call]
        self.status = Status.closed

    def describe_failure(self) -> str:
        """Return why the job ended before its worker connected."""
        if self.submission_error is not None:
            return f"a job was refused: {self.submission_error}"
        path = Path(self.log_directory, f"{self.job_name}-{self.job_id}.err")
        if not path.exists():
            return f"job {self.job_id} wrote no log; {path.parent} must be on a disk that the nodes share"
        tail = path.read_text(errors="replace").splitlines()[-_LOG_TAIL_LINE_COUNT:]
        return "\n".join([f"job {self.job_id} ended before its worker connected; {path} ends with:", *tail])


class SlurmWorkers:
    """Keeps a fixed number of one-worker jobs queued or running, for as long as `maintain_jobs` is called.

    Attributes:
        cluster: dask-jobqueue's cluster, whose scheduler runs in this process.
        thread_count: The number of threads of all the workers together.
    """

    def __init__(self, cluster: Any, job_count: int, thread_count: int) -> None:
        self.cluster, self.thread_count, self._job_count = cluster, thread_count, job_count
        self._job_name, self._lock = cluster.job_name, threading.Lock()
        self._started_names: set[str] = set()
        self._failures: list[str] = []
        self._next_poll_s, self._poll_interval_s = 0.0, _MIN_POLL_INTERVAL_S

    def maintain_jobs(self) -> None:
        """Submit the missing jobs. SLURM is queried only while a worker is missing, with exponential backoff.

        Raises:
            InputError: If no worker is connected, and several jobs in a row have failed to start one.
        """
        with self._lock:
            connected_names = {worker["name"] for worker in list(self.cluster.scheduler_info["workers"].values())}
            if connected_names - self._started_names:
                self._started_names |= connected_names
                self._failures.clear()
            if len(connected_names) >= self._job_count:
                self._poll_interval_s = _MIN_POLL_INTERVAL_S
            elif len(self._failures) >= _MAX_FAILED_START_COUNT and not connected_names:
                raise InputError(f"SLURM started no Dask worker: {self._failures[-1]}")
            elif time.monotonic() >= self._next_poll_s:
                self._replace_ended_jobs()
                self._next_poll_s = time.monotonic() + self._poll_interval_s
                self._poll_interval_s = min(1.5 * self._poll_interval_s, _MAX_POLL_INTERVAL_S)

    def _replace_ended_jobs(self) -> None:
        if not self.cluster.worker_spec:
            log.info("waiting for a SLURM worker (job name: %s, jobs: %d)", self._job_name, self._job_count)
        jobs = dict(self.cluster.workers)  # Copied before the query, so that each was submitted before it.
        if jobs and (queued_ids := self._list_queued_ids()) is not None:
            ended_names = [name for name, job in jobs.items() if job.job_id not in queued_ids]
            for name in ended_names:
                if name in self._started_names:
                    log.warning("SLURM job %s has ended, so another is submitted", jobs[name].job_id)
                else:
                    self._failures.append(jobs[name].describe_failure())
            self.cluster.sync(self.cluster.scale_down, ended_names)
        self.cluster.scale(jobs=self._job_count)

    def _list_queued_ids(self) -> list[str] | None:
        """Return the ids of this run's pending and running jobs, or None if the controller does not respond."""
        command = ["squeue", "--all", "--noheader", "--format=%i", f"--name={self._job_name}"]
        try:
            completed = subprocess.run(command, capture_output=True, text=True, check=True, timeout=_SQUEUE_TIMEOUT_S)
        except subprocess.SubprocessError as error:
            log.warning("squeue failed, and will be retried: %s", error)
            return None
        return completed.stdout.split()


def _get_site_option(name: str, default: Any = None) -> Any:
    """Return an option of the section `jobqueue.slurm` in Dask's configuration, or `default` if it is empty."""
    return dask.config.get(f"jobqueue.slurm.{name}", None) or default


def _build_cluster_options(config: SlurmConfig, directory: Path) -> dict[str, Any]:
    directives = ["--no-requeue"]  # A job is replaced instead, which also covers time limits and PreemptMode=CANCEL.
    worker_flags = ["--no-dashboard", "--dashboard-address", _HTTP_ADDRESS, "--preload", tls.__name__]
    if config.gpus:
        directives.append(f"--gres=gpu:{config.gpus}")
        worker_flags += ["--resources", f"GPU={config.gpus}"]
    scheduler_options = {"dashboard": False, "dashboard_address": _HTTP_ADDRESS, "allowed_failures": config.restarts}
    scheduler_options |= _get_site_option("scheduler-options", {})
    if not _get_site_option("interface"):  # Dask would choose the interface that has the route to the internet.
        worker_flags += ["--host", '"$(hostname)"']
        if "interface" not in scheduler_options:
            scheduler_options.setdefault("host", socket.gethostname())
    return {
        "job_cls": _WorkerJob,
        "job_name": f"simyard-{uuid.uuid4().hex[:8]}",
        "queue": config.partition,
        "account": config.account,
        "walltime": config.time,
        "cores": config.cores or _get_site_option("cores", 4),
        "memory": config.memory or _get_site_option("memory", "16GB"),
        "processes": 1,
        "python": _get_site_option("python", shlex.quote(sys.executable)),
        "job_extra_directives": [*_get_site_option("job-extra-directives", []), *directives],
        "worker_extra_args": [*worker_flags, *_get_site_option("worker-extra-args", [])],
        "log_directory": str(directory),
        "security": True,  # Without a certificate for this run, any user of the cluster could run code as this one.
        "scheduler_options": scheduler_options,
    }


@contextmanager
def start_slurm_workers(config: SlurmConfig) -> Iterator[SlurmWorkers]:
    """Start a scheduler that has no jobs yet. On exit, cancel every job that was submitted."""
    if not shutil.which("sbatch"):
        raise InputError("dask is set to slurm, but sbatch is not on PATH; run this on a node that can submit jobs")
    directory = Path(_get_site_option("log-directory", _DEFAULT_DIRECTORY)).expanduser().absolute()
    options = _build_cluster_options(config, directory)
    tls.isolate_tls_errors()
    with ExitStack() as stack:
        with translate_write_errors(f"the SLURM log directory {directory}"):
            directory.mkdir(parents=True, exist_ok=True)
            key_directory = stack.enter_context(TemporaryDirectory(prefix=".tls-", dir=directory))
        try:
            cluster = stack.enter_context(SLURMCluster(shared_temp_directory=key_directory, **options))
        except (OSError, RuntimeError, ValueError) as error:
            raise InputError(f"cannot start a Dask scheduler for SLURM: {error}") from None
        yield SlurmWorkers(cluster, config.jobs, config.jobs * options["cores"])
