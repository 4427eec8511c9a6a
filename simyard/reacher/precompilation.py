"""The computations with which `simyard compile` fills the caches of Reacher's kernels."""

from simyard.runtime.jit.precompilation import CompilationJob


def _render_frame() -> None:
    from simyard.reacher.render import render

    render([[0.0, 0.0]])[:]


JOBS = [CompilationJob("Reacher's renderer", _render_frame, 12)]
"""The encoder's kernels are left out: they compile faster than PyTorch imports."""
