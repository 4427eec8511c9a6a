"""Shared support for compiled kernels: Numba decorators, vector functions, progress and compilation ahead of time."""
