"""Deterministic PyTorch settings that are safe when several threads train at once."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from simyard.runtime.locks import SharedContext

_global_generator_lock = threading.Lock()


@contextmanager
def seed_initialization(seed: int) -> Iterator[None]:
    """Seed the initial weights of the modules built in the block, and restore the caller's random state after."""
    with _global_generator_lock, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@contextmanager
def _make_cudnn_deterministic() -> Iterator[int]:
    """Yield the default number of CPU threads, which a thread started later might inherit from another block."""
    cudnn = torch.backends.cudnn
    with cudnn.flags(enabled=True, benchmark=False, deterministic=True, allow_tf32=cudnn.allow_tf32):
        yield torch.get_num_threads()


@contextmanager
def _enable_deterministic_algorithms() -> Iterator[None]:
    if torch.are_deterministic_algorithms_enabled():
        yield
        return
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


deterministic_algorithms = SharedContext(_enable_deterministic_algorithms)
"""PyTorch's deterministic CUDA kernels, which are slower than its defaults."""
_deterministic_cudnn = SharedContext(_make_cudnn_deterministic)
_thread_state = threading.local()


@contextmanager
def use_deterministic_settings(threads: int | None = None) -> Iterator[None]:
    """Fix cuDNN's algorithms and this thread's number of CPU threads, on which the order of summation depends."""
    with _deterministic_cudnn.hold() as default_thread_count:
        outer_thread_count = getattr(_thread_state, "thread_count", None)
        _thread_state.thread_count = threads or outer_thread_count or default_thread_count
        torch.get_num_threads()  # A thread's first call initializes its count, and would override the next line.
        torch.set_num_threads(_thread_state.thread_count)
        try:
            yield
        finally:
            _thread_state.thread_count = outer_thread_count
            torch.set_num_threads(outer_thread_count or default_thread_count)
