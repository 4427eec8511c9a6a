"""Warp initialization without console output."""

import os
from functools import cache

import warp as wp

from simyard.runtime.devices import has_cuda_driver
from simyard.runtime.native_output import discard_native_stderr


@cache
def initialize_warp() -> None:
    """Lower Warp's verbosity, and suppress its native library's warning about a missing or hidden GPU."""
    wp.config.log_level = max(wp.config.log_level, wp.LOG_WARNING)
    if has_cuda_driver() and os.environ.get("CUDA_VISIBLE_DEVICES") != "":
        return
    restore_stderr = discard_native_stderr()
    try:
        wp.init()  # type: ignore[no-untyped-call]
    finally:
        restore_stderr()
