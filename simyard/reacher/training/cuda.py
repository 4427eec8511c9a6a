"""CUDA streams and graphs, with which several threads train on one GPU and get the results of training alone."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

_MAX_QUEUED_REPLAYS = 32
_graph_lock = threading.Lock()
"""PyTorch allows one capture at a time, and no replay during it: both use the state of the default generator."""
_idle_streams: defaultdict[torch.device, list[Any]] = defaultdict(list)


@contextmanager
def use_private_stream(device: torch.device) -> Iterator[None]:
    """Run the block on a stream of `device` that no other such block is using. On a CPU this does nothing."""
    if device.type != "cuda":
        yield
        return
    with _graph_lock:  # PyTorch cycles through 32 streams, so a new one might belong to a longer run.
        stream = _idle_streams[device].pop() if _idle_streams[device] else torch.cuda.Stream(device)
    try:
        with torch.cuda.device(device), torch.cuda.stream(stream):
            yield
    finally:
        _idle_streams[device].append(stream)


class CapturedFunction:
    """Runs `function` directly on the first call, and replays it as a CUDA graph on every later one.

    Call it inside `use_private_stream`, with tensors of fixed shapes. Each result is overwritten by the next call.
    """

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self._function = function
        self._graph: torch.cuda.CUDAGraph | None = None
        self._static_inputs: list[Tensor] = []
        self._replay_count = 0

    def __call__(self, *inputs: Tensor) -> Tensor:
        stream = torch.cuda.current_stream()
        if not self._static_inputs:  # Kernels are compiled and the optimizer's state is allocated outside a capture.
            self._static_inputs = [tensor.clone() for tensor in inputs]
            with _graph_lock:
                return self._function(*self._static_inputs)
        for static_input, tensor in zip(self._static_inputs, inputs, strict=True):
            static_input.copy_(tensor)
        self._replay_count += 1
        if self._replay_count % _MAX_QUEUED_REPLAYS == 0:
            stream.synchronize()  # With a full launch queue, `replay` would block while holding the lock.
        with _graph_lock:
            if self._graph is None:
                self._graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
                    self._static_output = self._function(*self._static_inputs)
            self._graph.replay()
        return self._static_output

    def close(self) -> None:
        """Destroy the graph now, and not in a garbage collection that might interrupt another thread's capture."""
        if self._graph is not None:
            torch.cuda.current_stream().synchronize()
            with _graph_lock:
                self._graph = None
