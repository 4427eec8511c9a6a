"""Numba decorators that only transit's kernels need."""

from collections.abc import Callable
from typing import Any, cast

from numba import njit

from simyard.runtime.jit.decorators import kernel

_UNMANAGED_OPTIONS: dict[str, Any] = {
    "_nrt": False,
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}


def reduction_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a kernel whose floating-point sums may be reordered, so that they vectorize."""
    return kernel(function, fastmath={"reassoc", "nsz"})


def unmanaged_helper[F: Callable[..., Any]](function: F) -> F:
    """Compile a function for kernels to call, without atomic reference counting of arrays. It cannot allocate."""
    return cast(F, njit(**_UNMANAGED_OPTIONS)(function))


def inline_unmanaged_helper[F: Callable[..., Any]](function: F) -> F:
    """Compile an `unmanaged_helper` that is inlined into its callers."""
    return cast(F, njit(forceinline=True, **_UNMANAGED_OPTIONS)(function))
