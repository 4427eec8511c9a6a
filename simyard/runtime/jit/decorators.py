"""Numba's decorators as simyard uses them, typed so that callers keep a function's signature."""

import logging
import sys
from collections.abc import Callable
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, cast

from numba import njit

from simyard.runtime.jit import events  # noqa: F401 - It registers its listeners.

log = logging.getLogger(__name__)


@cache
def _warn_cache_disabled() -> None:
    log.warning("no cache directory is writable, so kernels are compiled in every run; set NUMBA_CACHE_DIR")


@cache
def _hash_package_source(package: str) -> str:
    files = [*sorted(Path(sys.modules[package].__path__[0]).rglob("*.py")), Path(__file__).with_name("vectors.py")]
    return sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:8]


def kernel[F: Callable[..., Any]](function: F, **options: Any) -> F:
    """Compile `function` with Numba, releasing the GIL, and cache it on disk if a directory is writable."""
    # Numba's cache watches only a function's own file, and kernels take helpers and constants from others.
    function.__qualname__ += "_" + _hash_package_source(".".join(function.__module__.split(".")[:2]))
    dispatcher = njit(nogil=True, error_model="numpy", **options)(function)
    try:
        if dispatcher is not function:  # NUMBA_DISABLE_JIT returns the function itself.
            dispatcher.enable_caching()
    except RuntimeError:
        _warn_cache_disabled()
    return cast(F, dispatcher)


def inline_function[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` for inlining into kernels. It cannot be called from Python, so it compiles faster."""
    options: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(F, njit(error_model="numpy", forceinline=True, **options)(function))
