"""Numba decorators for the simulator's kernels, which allocate nothing and so need no reference counting."""

from collections.abc import Callable
from typing import Any

from simyard.runtime.jit import decorators


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` to be called from Python. The caller provides its output and scratch arrays."""
    return decorators.kernel(function, _nrt=False)


def subroutine[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` once for all the kernels that call it. It cannot be called from Python."""
    return decorators.kernel(function, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)
