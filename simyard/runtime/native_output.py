"""Suppressing the messages that native libraries print."""

import ctypes
import os
import sys
from collections.abc import Callable


def discard_native_stderr() -> Callable[[], None]:
    """On Linux, point C's `stderr` at the null device, and return a function that restores it.

    The file descriptor is unchanged, so no Python output is lost.
    """
    if sys.platform != "linux":
        return lambda: None
    libc = ctypes.CDLL(None)
    libc.fopen.restype = ctypes.c_void_p
    pointer = ctypes.c_void_p.in_dll(libc, "stderr")
    original_stream, pointer.value = pointer.value, libc.fopen(os.devnull.encode(), b"we")
    return lambda: setattr(pointer, "value", original_stream)
