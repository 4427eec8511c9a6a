"""Datasets for your own PyTorch code, read straight from the store or from a directory."""

import math
import mmap
import zipfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from simyard.config import get_default_store, normalize_store_url
from simyard.errors import InputError
from simyard.reacher.datasets.datasetfiles import EVAL_VIEWS, PAIR_VIEWS, read_dataset, read_poses
from simyard.reacher.datasets.references import FRAMES_FILE, StoredDataset, load_frames
from simyard.reacher.frames import Frames, Images
from simyard.store import Artifact, Store
from simyard.store.backend import Backend
from simyard.store.maintenance import find_artifact_by_prefix

__all__ = ["FrameDataset", "open_dataset"]


class _StoredImages:
    """One view's shards. Each process opens a shard when it first reads it."""

    def __init__(self, shards: Sequence[Artifact], row_counts: Sequence[int]) -> None:
        self._shards, self._first_rows = shards, np.cumsum([0, *row_counts[:-1]])
        self._frames: dict[int, Frames] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_frames": {}}

    def read_rows(self, rows: NDArray[np.int64]) -> list[Tensor]:
        shard_indices = np.searchsorted(self._first_rows, rows, side="right") - 1
        images: dict[int, Tensor] = {}
        for index in np.unique(shard_indices).tolist():
            if index not in self._frames:
                self._frames[index] = _open_frames(self._shards[index])
            positions = np.flatnonzero(shard_indices == index)
            batch = torch.from_numpy(self._frames[index][rows[positions] - self._first_rows[index]])
            images.update(zip(positions.tolist(), batch.unbind(), strict=True))
        return [images[position] for position in range(len(rows))]


class _MappedImages:
    """One view's .npy file, which each process maps for itself."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def __getstate__(self) -> dict[str, Any]:
        return {"_path": self._path}

    @cached_property
    def _images(self) -> Images:
        return np.asarray(np.load(self._path, mmap_mode="r"))

    def read_rows(self, rows: NDArray[np.int64]) -> list[Tensor]:
        return list(torch.from_numpy(self._images[rows]).unbind())


class FrameDataset(torch.utils.data.Dataset[dict[str, Tensor]]):
    """Frames and their joint angles. `open_dataset` creates it.

    A sample of pairs has `img_t`, `img_tp1`, `z_t` and `z_tp1`; one of an eval set or of episodes has `img` and `z`.
    Images are uint8 of shape (3, size, size), and angles are float32 radians of shape (2,).

    Attributes:
        meta: The content of meta.json, with `img_mean` and `img_std`.
    """

    def __init__(
        self, meta: dict[str, Any], poses: dict[str, NDArray[Any]], images: dict[str, _StoredImages | _MappedImages]
    ) -> None:
        self.meta, self._poses, self._images = meta, poses, images

    def __len__(self) -> int:
        return len(next(iter(self._poses.values())))

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Tensor]]:
        """Return the samples of a batch. `DataLoader` calls this in place of indexing each one."""
        all_rows = range(len(self))  # It resolves negative indices, and raises IndexError.
        rows = np.array([all_rows[index] for index in indices], np.int64)
        columns = {f"img{view}": images.read_rows(rows) for view, images in self._images.items()}
        columns |= {f"z{view}": list(torch.from_numpy(poses[rows]).float()) for view, poses in self._poses.items()}
        return [dict(zip(columns, sample, strict=True)) for sample in zip(*columns.values(), strict=True)]


def open_dataset(source: str | Path, store: str | Path | None = None) -> FrameDataset:
    """Open a dataset of `eval`, `ou`, `traj` or `episodes` as a PyTorch `Dataset`.

    A local store's compressed frames are memory-mapped, so workers share them. From S3 each worker keeps a copy.

    Args:
        source: The dataset's directory, or its key (the command's `artifact`) or the first digits of that.
            Episodes have no directory, so they open by key.
        store: The store that holds the key. Default: $SIMYARD_STORE, else ~/.simyard/store.

    Raises:
        InputError: If `source` names no dataset, or a file is invalid.
        CorruptArtifactError: If a stored file does not match its checksum. Run the dataset's command again.
    """
    directory = Path(source).expanduser().resolve()
    if isinstance(source, Path) or directory.exists() or set(source) - set("0123456789abcdef"):
        return _open_directory(directory)
    summary = find_artifact_by_prefix(Store(normalize_store_url(store or get_default_store())), source)
    dataset = StoredDataset.from_summary(summary)
    for shard in dataset.shards if Backend(summary.store_url).is_local else ():
        if shard[FRAMES_FILE].verify_checksum():
            load_frames(shard)  # It quarantines the shard, and raises.
    shard_poses = {view: [file.load() for file in dataset.get_pose_files(view)] for view in dataset.views}
    return FrameDataset(
        summary.result["meta"],
        {view: np.concatenate(arrays) for view, arrays in shard_poses.items()},
        {view: _StoredImages(dataset.get_shards(view), [*map(len, arrays)]) for view, arrays in shard_poses.items()},
    )


def _open_directory(directory: Path) -> FrameDataset:
    if directory.is_file():
        raise InputError(f"{directory} is a file; pass a dataset's directory, or its key (the command's `artifact`)")
    views = EVAL_VIEWS if (directory / f"img{EVAL_VIEWS[0]}.npy").exists() else PAIR_VIEWS
    dataset = read_dataset(directory, views)
    poses = {view: read_poses(directory, view, len(dataset.poses)) for view in views}
    return FrameDataset(dataset.meta, poses, {view: _MappedImages(directory / f"img{view}.npy") for view in views})


def _open_frames(shard: Artifact) -> Frames:
    backend = Backend(shard.store_url)
    if not backend.is_local:
        return load_frames(shard)
    return Frames(**_map_npz(Path(backend.path(f"{shard.files_directory}/{FRAMES_FILE}"))))


def _map_npz(path: Path) -> dict[str, NDArray[Any]]:
    """Memory-map the arrays of an uncompressed .npz file, for which `numpy.load` ignores `mmap_mode`."""
    arrays = {}
    with path.open("rb") as file, zipfile.ZipFile(file) as archive:
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ, trackfd=False)
        for member in archive.infolist():
            file.seek(content.find(np.lib.format.MAGIC_PREFIX, member.header_offset) + np.lib.format.MAGIC_LEN)
            shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(file)
            array = np.frombuffer(content, dtype, math.prod(shape), file.tell())
            arrays[member.filename.removesuffix(".npy")] = array.reshape(shape, order="F" if is_fortran else "C")
    return arrays
