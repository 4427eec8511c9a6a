"""Live training curves: in TensorBoard always, and in Weights & Biases on request. They are not part of any key."""

import logging
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from simyard.errors import InputError

log = logging.getLogger(__name__)

WANDB_PROJECT_VARIABLE = "SIMYARD_WANDB_PROJECT"
_EVENT_FILE_PREFIX = "events.out.tfevents."

Metrics = Mapping[str, float | None]


class EventFile:
    """A new TensorBoard event file. Each record is flushed, so TensorBoard can follow it."""

    def __init__(self, path: Path) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        self._writer = RecordWriter(path.open("wb"))
        self._writer.write(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())

    def write_metrics(self, step: int, metrics: Metrics) -> None:
        from tensorboard.compat.proto.event_pb2 import Event

        event = Event(wall_time=time.time(), step=step)
        for name, value in metrics.items():
            if value is not None:
                event.summary.value.add(tag=name, simple_value=value)
        self._writer.write(event.SerializeToString())
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()


class _WandbRun:
    """One Weights & Biases run. Several may be open in one process."""

    def __init__(self, project: str, directory: Path, settings: Mapping[str, Any]) -> None:
        import wandb

        self._run = wandb.init(
            project=project,
            group=directory.parent.name,
            name=directory.name,
            config=dict(settings),
            dir=directory,
            reinit="create_new",
            # Its metadata would hold the command line, with any secrets in it.
            settings=wandb.Settings(console="off", silent=True, x_disable_meta=True, x_disable_stats=True),
        )
        self._run.define_metric("*", step_metric="step")

    def write_metrics(self, step: int, metrics: Metrics) -> None:
        self._run.log({"step": step, **{name: value for name, value in metrics.items() if value is not None}})

    def close(self) -> None:
        self._run.finish()


def validate_wandb_request() -> None:
    """Raise InputError if Weights & Biases is requested but not installed."""
    if os.environ.get(WANDB_PROJECT_VARIABLE) and not find_spec("wandb"):
        raise InputError(f"{WANDB_PROJECT_VARIABLE} is set, but wandb is not installed; run `pip install wandb`")


class MetricLogger:
    """The curves of one computation. Nothing is opened before the first metric, and a failure is only logged."""

    def __init__(self, directory: Path, settings: Mapping[str, Any]) -> None:
        self._directory, self._settings = directory, settings
        self._sinks: list[EventFile | _WandbRun] | None = None

    @contextmanager
    def _warn_on_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            log.warning("the curves of %s are incomplete: %s", self._directory.name, error)

    def _open_sinks(self) -> list[EventFile | _WandbRun]:
        sinks: list[EventFile | _WandbRun] = []
        with self._warn_on_failure():
            self._directory.mkdir(parents=True, exist_ok=True)
            for path in self._directory.glob(f"{_EVENT_FILE_PREFIX}*"):  # A resumed trainer logs its history again.
                path.unlink(missing_ok=True)
            sinks.append(EventFile(self._directory / f"{_EVENT_FILE_PREFIX}{time.time_ns()}"))
            log.info("live curves: tensorboard --logdir %s", self._directory.parent)
        if project := os.environ.get(WANDB_PROJECT_VARIABLE):
            with self._warn_on_failure():
                sinks.append(_WandbRun(project, self._directory, self._settings))
        return sinks

    def write_metrics(self, step: int, metrics: Metrics) -> None:
        working_sinks = []
        for sink in self._open_sinks() if self._sinks is None else self._sinks:
            with self._warn_on_failure():
                sink.write_metrics(step, metrics)
                working_sinks.append(sink)
        self._sinks = working_sinks

    def close(self) -> None:
        for sink in self._sinks or ():
            with suppress(Exception):
                sink.close()


_active_logger: ContextVar[MetricLogger | None] = ContextVar("active_metric_logger", default=None)


@contextmanager
def use_metric_logger(directory: Path, settings: Mapping[str, Any]) -> Iterator[None]:
    """Send `log_metrics` to `directory`, whose name is the run's name, until the block ends."""
    logger = MetricLogger(directory, settings)
    token = _active_logger.set(logger)
    try:
        yield
    finally:
        _active_logger.reset(token)
        logger.close()


def log_metrics(step: int, metrics: Metrics) -> None:
    """Add a point at `step` to each named curve of the running step. Outside a step this does nothing.

    A value of None is skipped. After resuming from a checkpoint, log the earlier points again.
    """
    if logger := _active_logger.get():
        logger.write_metrics(
            int(step), {name: None if value is None else float(value) for name, value in metrics.items()}
        )
