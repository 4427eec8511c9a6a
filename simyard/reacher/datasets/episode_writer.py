"""The writer of rendered episodes in LeWM's HDF5 format."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simyard.reacher.config import COLLECTED_EPISODE_LENGTH, LINK_LENGTH_M, RenderConfig
from simyard.reacher.datasets.episodes import Rollouts
from simyard.reacher.frames import Frames
from simyard.runtime.devices import get_core_count
from simyard.runtime.progress import Progress, raise_if_cancelled

CHUNK_FRAME_COUNT = 10
"""Frames that are compressed together: enough to share one background, and few to decompress for a short clip."""
_COLUMN_CHUNK_ROW_COUNT = 1000


def write_episodes(
    path: Path, episode_count: int, config: RenderConfig, shards: Iterable[tuple[Rollouts, Frames]]
) -> None:
    """Write episodes one shard at a time. Every shard but the last holds a multiple of CHUNK_FRAME_COUNT rows."""
    import h5py
    import hdf5plugin

    row_count, frame_shape = episode_count * COLLECTED_EPISODE_LENGTH, (config.size_px, config.size_px, 3)
    progress = Progress(f"writing {path.name}", row_count)
    # Through a Python file, so that a full disk raises OSError. HDF5's own driver may crash when it closes the file.
    with (
        path.open("w+b") as stream,
        h5py.File(stream, "w", libver="v110") as file,
        ThreadPoolExecutor(get_core_count()) as executor,
    ):
        create_column = partial(_create_column, file)
        create_column("ep_len", episode_count, (), np.int32)[:] = COLLECTED_EPISODE_LENGTH
        create_column("ep_offset", episode_count, (), np.int64)[:] = np.arange(0, row_count, COLLECTED_EPISODE_LENGTH)
        pixels = create_column(
            "pixels", row_count, frame_shape, np.uint8, CHUNK_FRAME_COUNT, **hdf5plugin.Zstd(clevel=1)
        )
        for rollouts, frames in shards:
            first_row = progress.done
            for name, values in _compute_columns(rollouts, first_row, config).items():
                column = file[name] if first_row else create_column(name, row_count, values.shape[1:], values.dtype)
                column[first_row : first_row + len(values)] = values
            # HDF5's own filter would compress on one thread.
            offsets = range(0, len(frames), CHUNK_FRAME_COUNT)
            for offset, chunk in zip(offsets, executor.map(partial(_compress_chunk, frames), offsets), strict=True):
                pixels.id.write_direct_chunk((first_row + offset, 0, 0, 0), chunk)
                raise_if_cancelled()
            progress.advance(len(frames))


def _create_column(
    file: Any,
    name: str,
    row_count: int,
    row_shape: tuple[int, ...],
    dtype: Any,
    chunk_row_count: int = _COLUMN_CHUNK_ROW_COUNT,
    **options: Any,
) -> Any:
    """Create a dataset that is resizable, so that stable-worldmodel's writer can append to it."""
    shapes = {"maxshape": (None, *row_shape), "chunks": (chunk_row_count, *row_shape)}
    return file.create_dataset(name, (row_count, *row_shape), dtype, **shapes, **options)


def _compute_columns(rollouts: Rollouts, first_row: int, config: RenderConfig) -> dict[str, NDArray[Any]]:
    """Return every column but the pixels. A visible target replaces the task's random one."""
    headings = rollouts.qpos.cumsum(axis=1)
    finger_pos = LINK_LENGTH_M * np.stack([np.cos(headings), np.sin(headings)], axis=1).sum(axis=2)
    target_pos = rollouts.target_pos if config.target is None else np.tile(config.target, (len(headings), 1))
    episode_indices, step_indices = np.divmod(first_row + np.arange(len(headings)), COLLECTED_EPISODE_LENGTH)
    return rollouts._asdict() | {
        "target_pos": target_pos,
        "finger_pos": finger_pos,
        "observation": np.hstack([rollouts.qpos, target_pos - finger_pos, rollouts.qvel], dtype=np.float32),
        "ep_idx": episode_indices.astype(np.int32),
        "step_idx": step_indices,
    }


def _compress_chunk(frames: Frames, first: int) -> bytes:
    from compression import zstd

    rows = np.minimum(first + np.arange(CHUNK_FRAME_COUNT), len(frames) - 1)  # HDF5 stores the last chunk whole too.
    images = frames.get_channels_last(rows)
    window_log = max(images[0].nbytes.bit_length(), 19)  # So that a match can reach the previous frame.
    options = {zstd.CompressionParameter.compression_level: 1, zstd.CompressionParameter.window_log: window_log}
    return zstd.compress(images.data, options=dict(options.items()))
