"""Frames kept on a PyTorch device in compressed form, and expanded there into the encoder's input."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from simyard.reacher.frames import Frames
from simyard.reacher.models.encoder import Normalization


class DeviceFrames:
    """The views of a dataset, at 7 bytes for each changed pixel.

    `assemble_batch` has static shapes and never synchronizes with the host, so a CUDA graph can capture it.

    Args:
        views: Frames of equal count and size.
        normalization: Applied to every pixel.
        device: Where the frames are kept.
        dtype: The type of a batch.
        channel_count: Channels of a batch. Those after the third are zero.
    """

    def __init__(
        self,
        views: Sequence[Frames],
        normalization: Normalization,
        device: torch.device,
        dtype: torch.dtype = torch.float32,
        channel_count: int = 3,
    ) -> None:
        self._offset, self._scale = normalization.get_affine_terms(device)
        first_entries = np.cumsum([0, *(len(view.pixels) for view in views[:-1])])
        starts = np.stack([view.starts for view in views]) + first_entries[:, None]
        self._starts, self._counts = (torch.tensor(array, device=device) for array in (starts, np.diff(starts)))
        self._steps = torch.arange(int(np.diff(starts).max()), device=device)
        self._pixels = torch.from_numpy(np.concatenate([view.pixels for view in views], dtype=np.int32)).to(device)
        self._colours = torch.from_numpy(np.concatenate([view.colours for view in views])).to(device)
        levels = torch.tensor(np.stack([view.background.transpose(1, 2, 0) for view in views]), device=device)
        backgrounds = functional.pad(torch.addcmul(self._offset, levels, self._scale), (0, channel_count - 3))
        self._backgrounds = backgrounds.to(dtype).contiguous()

    def assemble_batch(self, rows: Tensor) -> Tensor:
        """Return the normalized images of `rows`, shape (views, len(rows), size, size, channels)."""
        view_count, size_px, _, channel_count = self._backgrounds.shape
        pixel_count = view_count * len(rows) * size_px**2
        is_valid = self._steps < self._counts[:, rows, None]
        # Each padding entry has its own spare row: deterministic `index_put_` on CUDA scans equal indices serially.
        spare_rows = torch.arange(pixel_count, pixel_count + is_valid.numel(), device=rows.device).view_as(is_valid)
        buffer = self._backgrounds.new_empty(pixel_count + is_valid.numel(), channel_count)
        images = buffer[:pixel_count].view(view_count, len(rows), size_px, size_px, channel_count)
        images.copy_(self._backgrounds[:, None])
        entries = (self._starts[:, rows, None] + self._steps) * is_valid
        first_pixels = torch.arange(0, pixel_count, size_px**2, device=rows.device).view(view_count, -1, 1)
        targets = torch.where(is_valid, first_pixels + self._pixels[entries], spare_rows)
        buffer[targets, :3] = torch.addcmul(self._offset, self._colours[entries], self._scale).to(buffer.dtype)
        return images
