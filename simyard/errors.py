"""Expected failures, which the command line prints as one message without a traceback."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

MAX_MESSAGE_LENGTH = 4000


def truncate_message(message: str) -> str:
    """Cut the middle out of a message that is longer than MAX_MESSAGE_LENGTH characters."""
    if len(message) <= MAX_MESSAGE_LENGTH:
        return message
    part_length = MAX_MESSAGE_LENGTH // 4
    return f"{message[:part_length]} [{len(message) - 2 * part_length:,} characters omitted] {message[-part_length:]}"


class SimyardError(Exception):
    """The work failed, for the reason in the message."""

    exit_status = 1
    result: dict[str, Any] | None = None
    """Any partial result."""

    def __str__(self) -> str:
        return truncate_message(super().__str__())


class InputError(SimyardError):
    """A setting, file or destination cannot be used. The message names it and the cause."""

    exit_status = 2


@contextmanager
def translate_read_errors(path: object) -> Iterator[None]:
    """Convert an OSError into an InputError that names `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


_DESTINATION_ERROR_CODES = {
    errno.EACCES,
    errno.EDQUOT,
    errno.EEXIST,
    errno.EFBIG,
    errno.ELOOP,
    errno.ENAMETOOLONG,
    errno.ENOSPC,
    errno.ENOTDIR,
    errno.EPERM,
    errno.EROFS,
}


@contextmanager
def translate_write_errors(destination: object) -> Iterator[None]:
    """Convert the OSError of a full or unwritable `destination` into an InputError."""
    try:
        yield
    except OSError as error:
        code = errno.ENOSPC if " requested and " in str(error) else error.errno  # NumPy's short write has no code.
        if code not in _DESTINATION_ERROR_CODES:
            raise
        raise InputError(f"cannot write to {destination}: {os.strerror(code)}") from error
