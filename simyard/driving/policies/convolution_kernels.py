"""Numba kernels of `RasterConvolution`.

`packed_rasters` has one uint32 for each run of four pixels, shape (rasters, frames, rows, runs).
"""

import numpy as np

from simyard.driving.definitions import Array
from simyard.runtime.jit.decorators import inline_function, kernel

RUN_PX = 4
PATTERN_COUNT = 2**RUN_PX
CHANNEL_COUNT = 32

_LOW_BITS = 0x01010101
_GATHER_BITS = 0x01020408  # Multiplying by it brings the low bit of byte k to bit 24 + k.


@kernel
def has_nonbinary_pixels(packed_rasters: Array) -> bool:
    nonbinary_bits = 0
    for word in packed_rasters.flat:
        nonbinary_bits |= word ^ (word & _LOW_BITS) * 255
    return nonbinary_bits != 0


@inline_function
def _find_nonzero_runs(packed_rasters: Array, side: int, cells: Array, entries: Array) -> int:
    """Store each nonzero run's output index in `cells` and its table index in `entries`, and return their count."""
    count = 0
    for frame in range(packed_rasters.shape[0]):
        for row in range(packed_rasters.shape[1]):
            for run in range(packed_rasters.shape[2]):
                pattern = ((packed_rasters[frame, row, run] & _LOW_BITS) * _GATHER_BITS >> 24) % PATTERN_COUNT
                cells[np.uint64(count)] = row // RUN_PX * side + run
                entries[np.uint64(count)] = (frame * RUN_PX + row % RUN_PX) * PATTERN_COUNT + pattern
                count += pattern != 0  # Branchless, because a branch here is unpredictable.
    return count


@kernel
def sum_windows(packed_rasters: Array, table: Array, windows: Array, backward: bool) -> None:
    """Fill `windows` from `table` or, if `backward`, add the gradient `windows` into `table`.

    Args:
        table: A run's contribution to its windows, shape (frames, RUN_PX rows, PATTERNS, 2, 2, CHANNELS), flattened.
        windows: (rasters, runs - 1, (runs - 1) * CHANNELS).
    """
    side = packed_rasters.shape[3] + 1  # Includes a border for partial windows.
    sums, run_count = (
        np.empty(side * side * CHANNEL_COUNT, np.float32),
        packed_rasters.shape[1] * packed_rasters.shape[2] * packed_rasters.shape[3],
    )
    cells, entries = np.empty(run_count, np.int64), np.empty(run_count, np.int64)
    for raster in range(len(packed_rasters)):
        sums[:] = 0
        if backward:
            _copy_interior(windows[raster], sums, side, True)
        for run_index in range(_find_nonzero_runs(packed_rasters[raster], side, cells, entries)):
            for window_row in range(2):
                cell = np.uint64(
                    (cells[run_index] + window_row * side) * CHANNEL_COUNT
                )  # Unsigned indices allow vectorization.
                entry = np.uint64((entries[run_index] * 2 + window_row) * 2 * CHANNEL_COUNT)
                if backward:
                    for offset in range(np.uint64(2 * CHANNEL_COUNT)):
                        table[entry + offset] += sums[cell + offset]
                else:
                    for offset in range(np.uint64(2 * CHANNEL_COUNT)):
                        sums[cell + offset] += table[entry + offset]
        if not backward:
            _copy_interior(windows[raster], sums, side, False)


@inline_function
def _copy_interior(windows: Array, sums: Array, side: int, backward: bool) -> None:
    for row in range(len(windows)):
        interior, window_values = sums[((row + 1) * side + 1) * CHANNEL_COUNT :], windows[row]
        source, target = (window_values, interior) if backward else (interior, window_values)
        for offset in range(np.uint64(len(window_values))):
            target[offset] = source[offset]
