"""Errors and log messages as the UI shows them: without tracebacks for expected failures, and in a form's terms."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from prefect.context import FlowRunContext
from prefect.exceptions import ParameterTypeError
from prefect.logging.handlers import APILogHandler
from pydantic import ValidationError

from simyard.config import FlowConfig, replace_flags
from simyard.errors import InputError, SimyardError
from simyard.runtime.io.documents import format_validation_error
from simyard.store.backend import is_dry_run

_form_config: ContextVar[FlowConfig | None] = ContextVar("form_config", default=None)
"""The settings of the current run, if a deployment started it. Its user has seen field names, and no flags."""


def format_form_error(model: type[FlowConfig], values: object) -> str | None:
    """Return why `values` are not valid settings, or None if they are valid."""
    try:
        model.model_validate(values)
    except ValidationError as error:
        return replace_flags(format_validation_error(error, "config" * (not isinstance(values, dict))), model)
    return None


def reword_error(error: SimyardError, config: FlowConfig) -> str:
    """Return the message with field names for flags. An InputError about a path begins with that path's field."""
    message = replace_flags(str(error), type(config))
    matches = [
        (len(str(path)), name)
        for name, value in config
        for path in (value if isinstance(value, tuple | list) else [value])
        if isinstance(path, Path | str) and re.match(r"/.|\w+://", str(path)) and str(path) in message
    ]
    if isinstance(error, InputError) and matches and not message.startswith(label := f"`{max(matches)[1]}`"):
        return f"{label}: {message}"
    return message


@contextmanager
def reword_errors() -> Iterator[None]:
    """Apply `reword_error` to an expected failure of the block, if a deployment started the run."""
    try:
        yield
    except SimyardError as error:
        if (config := _form_config.get()) and (message := reword_error(error, config)) != str(error):
            error.args = (message,)
        raise


@contextmanager
def use_field_names(config: FlowConfig) -> Iterator[None]:
    """Reword the errors and the log of the current flow run, if a deployment started it or a run around it."""
    context = FlowRunContext.get()
    is_deployed = _form_config.get() or (context and context.flow_run and context.flow_run.deployment_id)
    with _form_config.set(config if is_deployed else None), reword_errors():
        yield


class _FlowRunLogHandler(APILogHandler):
    """Shows the library's log in the UI, under the run that wrote it."""

    def emit(self, record: logging.LogRecord) -> None:
        if (FlowRunContext.get() or hasattr(record, "flow_run_id")) and not is_dry_run.get():
            super().emit(record)

    def format(self, record: logging.LogRecord) -> str:
        message, config = super().format(record), _form_config.get()
        return replace_flags(message, type(config)) if config else message


def _is_unexpected(record: logging.LogRecord) -> bool:
    """Omit the traceback of an expected failure. Its message is logged separately."""
    return not (record.exc_info and isinstance(record.exc_info[1], SimyardError | ParameterTypeError))


def install_log_handlers() -> None:
    """Send simyard's log to the UI, and keep the tracebacks of expected failures out of it."""
    logging.getLogger("simyard").addHandler(_FlowRunLogHandler())
    logging.getLogger("simyard").setLevel(logging.INFO)
    for name in ("prefect.flow_runs", "prefect.task_runs"):
        logging.getLogger(name).addFilter(_is_unexpected)
