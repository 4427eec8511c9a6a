"""Faster imports of large libraries."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from simyard.runtime.native_output import discard_native_stderr


def _skip_final_collection() -> None:
    """The collection at exit takes seconds once PyTorch is loaded."""
    gc.freeze()
    if "triton" in sys.modules:  # It would print 27 lines about the objects that survive.
        discard_native_stderr()


@contextmanager
def suspend_garbage_collection() -> Iterator[None]:
    """Speed up large imports and listings, whose objects are long-lived: scanning them, then and at exit, is wasted."""
    atexit.register(_skip_final_collection)
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
