"""The computations with which `simyard compile` fills the caches of the garment kernels."""

import numpy as np

from simyard.garment.geometry.arrays import Surface
from simyard.runtime.jit.precompilation import CompilationJob

_TRIANGLE = Surface(np.eye(3), np.array([[0, 1, 2]]))


def load_distance_kernels() -> None:
    """Load the chamfer's kernels, compiling those that are not in Numba's cache."""
    from simyard.garment.geometry.chamfer import compute_vertex_chamfer

    compute_vertex_chamfer(_TRIANGLE, _TRIANGLE)


def _load_solver() -> None:
    from simyard.garment.drape.solver import load_kernels

    load_kernels("cpu")


def _measure_and_render_triangle() -> None:
    from simyard.garment.geometry.rendering import render_view

    load_distance_kernels()
    render_view(_TRIANGLE, np.zeros((3, 3)), _TRIANGLE, "front", (8, 8))


JOBS = [
    CompilationJob("the drape", _load_solver, 8),
    CompilationJob("garment distances and renders", _measure_and_render_triangle, 4),
]
