"""Optimized convolutions with the weights and results of PyTorch's `Conv2d`."""

from typing import Any

import numpy as np
import torch
from torch import nn

from simyard.driving.definitions import HISTORY_LENGTH, Array
from simyard.driving.policies.convolution_kernels import (
    CHANNEL_COUNT,
    PATTERN_COUNT,
    RUN_PX,
    has_nonbinary_pixels,
    sum_windows,
)
from simyard.driving.simulator.kernels.raster import OCCUPIED_VALUE

_PATTERN_PIXELS = ((torch.arange(PATTERN_COUNT)[:, None] >> torch.arange(RUN_PX)) & 1).float()


class RasterConvolution(nn.Conv2d):
    """The first convolution, on square uint8 rasters whose size is a multiple of 4. It scales pixels to [0, 1].

    An 8 x 8 window at stride 4 covers 2 x 2 blocks of 4 x 4 pixels. A row of a binary block is one of 16 patterns, so
    on a CPU its contribution to its four windows comes from a lookup table. Empty rows, two in three, are skipped.
    """

    def __init__(self) -> None:
        super().__init__(HISTORY_LENGTH, CHANNEL_COUNT, 2 * RUN_PX, stride=RUN_PX)

    def forward(self, rasters: torch.Tensor) -> torch.Tensor:
        # The kernel does not check its indices.
        is_supported = rasters.dtype == torch.uint8 and rasters.shape[1:3] == (HISTORY_LENGTH, rasters.shape[3])
        if not (is_supported and rasters.is_cpu) or has_nonbinary_pixels(
            packed_rasters := rasters.contiguous().numpy().view(np.uint32)
        ):
            return super().forward(rasters.contiguous(memory_format=torch.channels_last).float().div_(OCCUPIED_VALUE))
        # A block is the last one in the first window that covers it, so the block axes are flipped.
        block_weights = self.weight.unflatten(3, (2, RUN_PX)).unflatten(2, (2, RUN_PX)).flip(2, 4)
        table = torch.einsum("cfYyXx,px->fypYXc", block_weights, _PATTERN_PIXELS).flatten()
        sums: torch.Tensor = _WindowSums.apply(table, packed_rasters)
        return sums.add_(self.get_parameter("bias")[:, None, None])


class _WindowSums(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: torch.Tensor, packed_rasters: Array) -> torch.Tensor:
        ctx.packed_rasters, ctx.table_size, side = packed_rasters, len(table), packed_rasters.shape[3] - 1
        windows = torch.empty(len(packed_rasters), CHANNEL_COUNT, side, side, memory_format=torch.channels_last)
        sum_windows(packed_rasters, table.detach().numpy(), _flatten_rows(windows), False)
        return windows

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None]:
        table = torch.zeros(ctx.table_size)
        sum_windows(ctx.packed_rasters, table.numpy(), _flatten_rows(gradients[0]), True)
        return table, None


def _flatten_rows(windows: torch.Tensor) -> Array:
    """Return shape (batch, height, width * channels), which is a view if `windows` is channels-last."""
    return windows.permute(0, 2, 3, 1).contiguous().flatten(2).numpy()


class LastConvolution(nn.Conv2d):
    """A convolution that uses a matrix product, twice as fast, when its input is a single window."""

    def forward(self, feature_maps: torch.Tensor) -> torch.Tensor:
        if feature_maps.shape[2:] != self.kernel_size:
            return super().forward(feature_maps)
        feature_maps, weight = (tensor.permute(0, 2, 3, 1).flatten(1) for tensor in (feature_maps, self.weight))
        return nn.functional.linear(feature_maps, weight, self.bias)[..., None, None]
