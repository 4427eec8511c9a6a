"""Frames stored as one background and the pixels that differ from it: lossless, and about 35 times smaller."""

import math
import mmap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from simyard.runtime.progress import raise_if_cancelled

Images = NDArray[np.uint8]
"""Shape (n, 3, size, size): RGB, top row first."""
Rows = slice | NDArray[np.integer[Any]]

_CHUNK_BYTES = 1 << 22
_CACHE_BYTES = 1 << 20
_BACKGROUND_SAMPLE_SIZE = 101


class ChangedPixels(NamedTuple):
    """The pixels in which a batch of frames differs from its background, one in each row of the arrays."""

    frame_count: int
    frame: NDArray[np.int64]
    pixel: NDArray[np.int64]
    colour: NDArray[np.uint8]


@dataclass(frozen=True)
class Frames:
    """A sequence of frames. An integer index gives one image, and a slice or an array of rows gives Images."""

    background: NDArray[np.uint8]
    """Shape (3, size, size)."""
    starts: NDArray[np.int64]
    """Shape (n + 1,). Frame i owns entries starts[i] to starts[i + 1] of `pixels` and `colours`."""
    pixels: NDArray[np.unsignedinteger[Any]]
    """Row * size + column of each pixel that differs."""
    colours: NDArray[np.uint8]
    """Shape (len(pixels), 3)."""

    @classmethod
    def from_images(cls, images: Images, background: NDArray[np.uint8]) -> Self:
        flat = images.reshape(len(images), 3, -1)
        frame, pixel = np.divmod(np.flatnonzero((flat != background.reshape(3, -1)).any(axis=1)), flat.shape[2])
        starts = np.searchsorted(frame, np.arange(len(images) + 1))
        return cls(background, starts, pixel.astype(np.min_scalar_type(flat.shape[2] - 1)), flat[frame, :, pixel])

    @classmethod
    def compress(cls, images: "Images | Frames") -> "Frames":
        """Convert images, with the median of the first ones as the background, reading a chunk at a time."""
        sample = images[:_BACKGROUND_SAMPLE_SIZE]
        background = np.sort(sample, axis=0, kind="stable")[len(sample) // 2].copy()
        parts = []
        for chunk in iterate_chunks(images):
            parts.append(cls.from_images(np.asarray(chunk), background))
            if isinstance(mapping := getattr(images, "_mmap", None), mmap.mmap):
                mapping.madvise(mmap.MADV_DONTNEED)
        return cls.join(parts)

    @classmethod
    def join(cls, parts: Sequence["Frames"]) -> Self:
        """Concatenate frames that share a background."""
        if any(not np.array_equal(part.background, parts[0].background) for part in parts):
            raise ValueError("frames with different backgrounds cannot be joined")
        counts = np.concatenate([[0], *(np.diff(part.starts) for part in parts)])
        pixels, colours = (np.concatenate([getattr(part, name) for part in parts]) for name in ("pixels", "colours"))
        return cls(parts[0].background, np.cumsum(counts), pixels, colours)

    def save(self, path: Path) -> None:
        np.savez(path, background=self.background, starts=self.starts, pixels=self.pixels, colours=self.colours)

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self.background.shape)

    def get_changed_pixels(self, rows: Rows) -> ChangedPixels:
        first = self.starts[:-1][rows]
        counts = self.starts[1:][rows] - first
        frame = np.repeat(np.arange(len(counts)), counts)
        if len(first) and np.array_equal(first[1:], first[:-1] + counts[:-1]):  # Consecutive frames need no gather.
            entries = slice(first[0], first[0] + len(frame))
            return ChangedPixels(len(counts), frame, self.pixels[entries].astype(np.int64), self.colours[entries])
        entry = np.arange(len(frame)) + np.repeat(first - (np.cumsum(counts) - counts), counts)
        return ChangedPixels(len(counts), frame, self.pixels[entry].astype(np.int64), self.colours.take(entry, axis=0))

    def __getitem__(self, rows: "int | np.integer[Any] | Sequence[int] | Rows") -> Images:
        if isinstance(rows, int | np.integer):
            image: Images = self[np.array([rows])][0]
            return image
        return self._expand(
            rows if isinstance(rows, slice) else np.asarray(rows), self.background, 1, self.shape[-1] ** 2
        )

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[:], dtype)

    def get_channels_last(self, rows: Rows) -> NDArray[np.uint8]:
        """Return the frames of `rows` with shape (len(rows), size, size, 3)."""
        return self._expand(rows, self._channels_last_background, 3, 1)

    def _expand(self, rows: Rows, background: NDArray[np.uint8], pixel_stride: int, channel_stride: int) -> Images:
        changes = self.get_changed_pixels(rows)
        images = np.empty((changes.frame_count, *background.shape), np.uint8)
        flat_indices = changes.frame * background.size + changes.pixel * pixel_stride
        step = 1 + _CACHE_BYTES // background.size  # The changes are written while their frames are still in the cache.
        bounds = np.searchsorted(changes.frame, np.arange(0, len(images) + step, step)).tolist()
        channels = [images.reshape(-1)[channel * channel_stride :] for channel in range(3)]
        for index, (first, end) in enumerate(pairwise(bounds)):
            images[index * step : (index + 1) * step] = background
            for levels, colours in zip(channels, changes.colour[first:end].T, strict=True):
                levels[flat_indices[first:end]] = colours
        return images

    @cached_property
    def _channels_last_background(self) -> NDArray[np.uint8]:
        return np.ascontiguousarray(self.background.transpose(1, 2, 0))

    def compute_moments(self) -> NDArray[np.int64]:
        """Return the exact sums of level**0, level**1 and level**2, shape (3 powers, 3 channels)."""
        background = self.background.reshape(3, -1)
        background_counts = len(self) - np.bincount(self.pixels, minlength=background.shape[1])
        histograms = [
            np.bincount(background[channel], background_counts, 256)
            + np.bincount(self.colours[:, channel], minlength=256)
            for channel in range(3)
        ]
        return np.vander(np.arange(256), 3, increasing=True).T @ np.array(histograms, np.int64).T


def select_first(images: Images | Frames, count: int | None) -> Images | Frames:
    """Return at most the first `count` images, without copying or expanding them. None selects all."""
    if not isinstance(images, Frames):
        return images[:count]
    starts = images.starts if count is None else images.starts[: count + 1]
    return Frames(images.background, starts, images.pixels[: starts[-1]], images.colours[: starts[-1]])


def iterate_chunks(images: Images | Frames) -> Iterator[Images]:
    """Yield the images in order, a few megabytes at a time."""
    rows = max(1, _CHUNK_BYTES // math.prod(images.shape[1:]))
    for first in range(0, len(images), rows):
        raise_if_cancelled()
        yield images[first : first + rows]


def compute_channel_statistics(moments: NDArray[np.int64]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return the mean and population standard deviation of level / 255 in each channel."""
    mean, mean_square = moments[1:] / moments[0]
    return (mean / 255).astype(np.float32), (np.sqrt(mean_square - mean**2) / 255).astype(np.float32)
