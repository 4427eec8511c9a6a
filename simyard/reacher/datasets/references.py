"""Datasets as steps receive them: references to artifacts in the store, or to a user's directory."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simyard.errors import InputError
from simyard.reacher.config import RenderConfig
from simyard.reacher.datasets import datasetfiles
from simyard.reacher.datasets.datasetfiles import Dataset
from simyard.reacher.datasets.episodes import Rollouts
from simyard.reacher.datasets.latents import Poses
from simyard.reacher.frames import Frames, compute_channel_statistics
from simyard.runtime.progress import map_in_threads
from simyard.store import Artifact, Store, StoredFile
from simyard.store.exports import ExportManifest, open_parts
from simyard.store.input_files import get_file_signature
from simyard.store.maintenance import find_artifact_by_prefix

FRAMES_FILE = "frames.npz"
SHARD_SIZES = {"fast": 10_000, "mujoco": 1_000}
"""Frames in each shard, by renderer."""
_ROLLOUT_FILE_STEMS = ("z", *Rollouts._fields[1:])
EPISODES_TYPE = "episodes"
"""The `type` in the meta of rendered episodes."""


def save_poses(directory: Path, poses_by_view: dict[str, Poses], shard_size: int) -> None:
    """Write one file for each shard, so that equal shards have equal keys in every dataset."""
    for view, poses in poses_by_view.items():
        _save_shards(directory, f"z{view}", poses, shard_size)


def save_rollouts(directory: Path, batches: Iterable[Rollouts], shard_size: int) -> None:
    """Write `qpos` as the poses of a single view, and the other arrays in shards of the same rows."""
    first_row = 0
    for rollouts in batches:
        for name, values in zip(_ROLLOUT_FILE_STEMS, rollouts, strict=True):
            _save_shards(directory, name, values, shard_size, first_row)
        first_row += len(rollouts.qpos)


def _save_shards(directory: Path, stem: str, values: NDArray[Any], shard_size: int, first_row: int = 0) -> None:
    for offset in range(0, len(values), shard_size):
        np.save(directory / f"{stem}.{first_row + offset:08}.npy", values[offset : offset + shard_size])


def split_shards(poses: Artifact) -> list[StoredFile]:
    """Return the shard files of every view, in order."""
    return [file for view in poses.result["views"] for file in poses.files() if _is_of_view(file, view)]


def name_shards(poses: Artifact) -> list[str]:
    """Return a label for each of `split_shards(poses)`."""
    count = len(split_shards(poses))
    return [f"{poses.result['name']}, shard {number} of {count}" for number in range(1, count + 1)]


def _is_of_view(file: StoredFile, view: str) -> bool:
    return file.name.startswith(f"z{view}.")


def load_frames(shard: Artifact) -> Frames:
    return Frames(**shard[FRAMES_FILE].load())


@dataclass(frozen=True)
class StoredDataset:
    """Poses and their rendered shards."""

    poses: Artifact
    shards: Sequence[Artifact]
    """The frames of each of `split_shards(poses)`."""

    @classmethod
    def from_summary(cls, summary: Artifact) -> "StoredDataset":
        """Return the dataset of a `summarize_dataset` artifact, or of release 0.3.0's `dataset`.

        Raises:
            InputError: If `summary` is another step's, or one of its parts has left the store.
        """
        recipe = summary.manifest.recipe
        if recipe.step == "reacher.dataset":  # It names its parts only in its key.
            references = [recipe.settings["poses"], *chain.from_iterable(recipe.settings["shards"].values())]
            parts = [find_artifact_by_prefix(Store(summary.store_url), part["artifact"]) for part in references]
        elif recipe.step == "reacher.summarize_dataset":
            parts = open_parts(summary)
        else:
            raise InputError(f"{summary} is not a dataset; see `simyard store ls --step reacher.summarize_dataset`")
        return cls(parts[0], parts[1:])

    def cache_identity(self) -> list[str]:
        """Return digests and not keys, so that an edit that renders the same frames retrains nothing."""
        return [artifact.manifest.digest for artifact in (self.poses, *self.shards)]

    @property
    def name(self) -> str:
        return str(self.poses.result["name"])

    @property
    def views(self) -> list[str]:
        return list(self.poses.result["views"])

    @property
    def render_config(self) -> RenderConfig:
        return RenderConfig(**self.shards[0].result["render_config"])

    @property
    def row_count(self) -> int:
        return sum(shard.result["frame_count"] for shard in self.get_shards(self.views[0]))

    def get_pose_files(self, view: str) -> list[StoredFile]:
        return [file for file in self.poses.files() if _is_of_view(file, view)]

    def load_poses(self, view: str, max_shard_count: int | None = None) -> Poses:
        return np.concatenate([file.load() for file in self.get_pose_files(view)[:max_shard_count]])

    def iterate_rollouts(self) -> Iterator[tuple[Rollouts, Frames]]:
        """Yield each shard of rendered episodes."""
        for file, shard in zip(split_shards(self.poses), self.shards, strict=True):
            suffix = file.name.removeprefix(_ROLLOUT_FILE_STEMS[0])
            yield Rollouts(*(self.poses[stem + suffix].load() for stem in _ROLLOUT_FILE_STEMS)), load_frames(shard)

    def get_shards(self, view: str) -> list[Artifact]:
        pairs = zip(split_shards(self.poses), self.shards, strict=True)
        return [shard for file, shard in pairs if _is_of_view(file, view)]

    def iterate_frames(self, view: str) -> Iterator[Frames]:
        return map(load_frames, self.get_shards(view))

    def compute_statistics(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return the mean and standard deviation of the first view's level / 255, by channel."""
        moments = [shard.result["moments"] for shard in self.get_shards(self.views[0])]
        return compute_channel_statistics(np.sum(moments, axis=0))

    def build_meta(self) -> dict[str, Any]:
        """Return the content of meta.json."""
        mean, std = self.compute_statistics()
        scene = datasetfiles.describe_scene(self.render_config)
        return {**self.poses.result["meta"], "img_mean": mean.tolist(), "img_std": std.tolist(), **scene}

    def open(self) -> Dataset:
        """Load the dataset into memory."""
        frames = [Frames.join(list(self.iterate_frames(view))) for view in self.views]
        poses = self.load_poses(self.views[0])
        return Dataset(
            self.name, self.build_meta(), poses, list(frames), *self.compute_statistics(), self.render_config
        )

    def write_arrays(self, directory: Path) -> None:
        """Write each view's angles and images in the original's format."""

        def write_view(view: str) -> None:
            poses = self.load_poses(view)
            np.save(directory / f"z{view}.npy", poses)
            datasetfiles.write_images(directory / f"img{view}.npy", len(poses), self.iterate_frames(view))

        with ThreadPoolExecutor() as executor:
            map_in_threads(executor, write_view, self.views)


class DirectoryDataset:
    """A user's dataset, keyed by its content. The images are memory-mapped."""

    def __init__(self, directory: Path, views: tuple[str, ...]) -> None:
        self._dataset = datasetfiles.read_dataset(directory, views)
        self.name, self._directory = self._dataset.name, directory
        arrays = [f"z{views[0]}.npy", *(f"img{view}.npy" for view in views)]
        self._file_names = [*arrays, datasetfiles.MEAN_FILE, datasetfiles.STD_FILE, datasetfiles.META_FILE]
        self._signatures = self._read_signatures()
        get_checksum = partial(ExportManifest.read(directory).get_checksum, directory)
        with ThreadPoolExecutor() as executor:
            self._checksums = list(executor.map(get_checksum, self._file_names))

    def _read_signatures(self) -> list[object]:
        return [get_file_signature(self._directory / name) for name in self._file_names]

    def cache_identity(self) -> list[object]:
        """Return the checksums. A later write, which the memory maps would show, changes the identity too."""
        signatures = self._read_signatures()
        return [self.name, *self._checksums, *([] if signatures == self._signatures else signatures)]

    def open(self) -> Dataset:
        return self._dataset


DatasetRef = StoredDataset | DirectoryDataset
