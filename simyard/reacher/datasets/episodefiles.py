"""The reader of the joint angles in LeWM's HDF5 format."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simyard.errors import InputError
from simyard.reacher.config import MAX_ANGLE_RAD, MAX_EPISODE_ROWS
from simyard.reacher.datasets.episodes import JOINTS, Episodes, expand_row_ranges

_ROWS_PER_READ = 1 << 12


def read_episodes(path: Path) -> Episodes:
    """Read `qpos`, `ep_len` and, if present, `ep_offset`. Other datasets are not read.

    Raises:
        InputError: If the file is unreadable, its arrays are inconsistent, or an angle is not finite.
    """
    try:
        stat = path.stat()
        if path.is_dir():
            raise InputError(f"{path}: is a directory, not an HDF5 file")
        return _read_cached(path, (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    except (FileNotFoundError, PermissionError, NotADirectoryError) as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except (OSError, KeyError, RuntimeError) as error:  # h5py raises all three for a damaged file.
        raise InputError(f"{path}: cannot be read as HDF5: {error}") from error
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error


@lru_cache(maxsize=1)  # A flow reads the file to check it, and again to use it.
def _read_cached(path: Path, _version: object) -> Episodes:
    with _open_hdf5(path) as file:
        qpos = _read_numbers(file, "qpos", row_shape=(2,)).astype(np.float64, copy=False)
        lengths = _read_row_counts(file, "ep_len", len(qpos))
        offsets = _read_row_counts(file, "ep_offset", len(qpos)) if "ep_offset" in file else None
    if offsets is None and lengths.sum() != len(qpos):
        raise ValueError(f"ep_len adds up to {lengths.sum():,} rows, but qpos has {len(qpos):,}")
    episodes = Episodes(
        qpos if offsets is None else qpos.take(_list_episode_rows(offsets, lengths, len(qpos)), axis=0), lengths
    )
    if not (is_valid := np.abs(episodes.qpos) < MAX_ANGLE_RAD).all():
        row, joint = np.argwhere(~is_valid)[0]
        episode = np.searchsorted(np.cumsum(lengths), row, side="right")
        value = "NaN" if np.isnan(episodes.qpos[row, joint]) else episodes.qpos[row, joint]
        location = f"episode {episode}, step {row - episodes.offsets[episode]}"
        raise ValueError(f"qpos has a {JOINTS[joint]} angle of {value} at {location}")
    return episodes


def _open_hdf5(path: Path) -> Any:
    """Open a file for reading, even if a recorder in single-writer/multiple-reader (SWMR) mode never closed it."""
    import h5py

    try:
        return h5py.File(path, "r")
    except OSError:  # Not the first choice: HDF5 refuses SWMR mode for a file that this process has open without it.
        return h5py.File(path, "r", swmr=True)


def _read_numbers(file: Any, name: str, *, row_shape: tuple[int, ...]) -> NDArray[Any]:
    dataset = file.get(name)
    if not hasattr(dataset, "dtype"):
        raise ValueError(f"has no dataset {name} at its root, only {', '.join(list(file)[:20]) or 'nothing'}")
    if not dataset.shape or dataset.shape[1:] != row_shape or dataset.dtype.kind not in "iuf":
        expected_shape = f"(rows, {row_shape[0]})" if row_shape else "(episodes,)"
        raise ValueError(
            f"{name} must be numbers of shape {expected_shape}, not {dataset.dtype} of shape {dataset.shape}"
        )
    if not 0 < len(dataset) <= MAX_EPISODE_ROWS:
        raise ValueError(f"{name} has {len(dataset):,} rows; it must have 1 to {MAX_EPISODE_ROWS:,}")
    # In pieces: some writers store each row as a chunk, and HDF5 spends kilobytes on every chunk of one read.
    return np.concatenate([dataset[first : first + _ROWS_PER_READ] for first in range(0, len(dataset), _ROWS_PER_READ)])


def _read_row_counts(file: Any, name: str, rows: int) -> NDArray[np.int64]:
    values = _read_numbers(file, name, row_shape=())
    if not (valid := (values >= 0) & (values <= rows) & (values == np.floor(values))).all():
        episode = np.argmin(valid)
        raise ValueError(f"{name}[{episode}] is {values[episode]}, not a whole number up to qpos's {rows:,} rows")
    return values.astype(np.int64)


def _list_episode_rows(offsets: NDArray[np.int64], lengths: NDArray[np.int64], rows: int) -> NDArray[np.int64]:
    if len(offsets) != len(lengths):
        raise ValueError(f"ep_offset has {len(offsets):,} entries, but ep_len has {len(lengths):,}")
    order = np.lexsort((lengths, offsets))
    overrun = (offsets + lengths)[order] > np.append(offsets[order][1:], rows)
    if overrun.any():
        episode = order[np.argmax(overrun)]
        raise ValueError(
            f"episode {episode} (ep_offset {offsets[episode]}, ep_len {lengths[episode]}) "
            f"runs into another episode or past qpos's {rows:,} rows"
        )
    return expand_row_ranges(offsets, lengths)
