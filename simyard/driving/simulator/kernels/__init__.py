"""The simulator's Numba kernels, which only `Simulator` calls."""
