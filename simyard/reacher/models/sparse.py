"""The encoder's convolution blocks, computed only where a frame differs from its background.

The arm changes under 2% of a frame. Beyond the reach of those pixels, every frame of a batch has the background's
activations, so these are computed once and counted by their number in the batch statistics. The outputs and the
gradients are those of the ordinary modules, up to rounding, for about an eighth of the arithmetic.

A "site" is one position of one frame's feature map that may differ from the background's.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from simyard.reacher.frames import ChangedPixels
from simyard.runtime.jit.decorators import kernel

Indices = NDArray[np.int64]
Matrix = NDArray[np.float32]

_MIN_CONVOLUTION_WEIGHT_COUNT = 1 << 14


class Sites(NamedTuple):
    """The positions at which a batch's feature maps differ from the background's.

    They are sorted by row and column parity, which determines the four taps of a 4x4 kernel that read them.
    """

    frame: Indices
    position: Indices
    parity_counts: Indices


@cache
def _build_position_tables(size: int) -> tuple[NDArray[np.uint8], Indices]:
    """Return each position's parity, and the four positions of the next map that read it (-1 outside the map)."""
    y, x = np.divmod(np.arange(size * size), size)
    next_y, next_x = (y[:, None] + 1) // 2 - (0, 0, 1, 1), (x[:, None] + 1) // 2 - (0, 1, 0, 1)
    inside = (np.minimum(next_y, next_x) >= 0) & (np.maximum(next_y, next_x) < size // 2)
    return ((y + 1) % 2 * 2 + (x + 1) % 2).astype(np.uint8), np.where(inside, next_y * (size // 2) + next_x, -1)


def _sort_by_parity(frame: Indices, position: Indices, size: int) -> tuple[Indices, Sites]:
    parity = _build_position_tables(size)[0][position]
    order = np.argsort(parity, kind="stable")
    return order, Sites(frame[order], position[order], np.bincount(parity, minlength=4))


def _find_output_sites(sites: Sites, frame_count: int, size: int) -> tuple[Indices, Sites]:
    """Return each input site's four output site indices (-1 if outside), and the output sites."""
    stride = (size // 2) ** 2 + 1  # Each frame has a spare cell for positions outside the map.
    cells = _build_position_tables(size)[1].take(sites.position, axis=0) + (sites.frame * stride + 1)[:, None]
    is_reached = np.zeros(frame_count * stride, bool)
    is_reached[cells] = True
    is_reached[::stride] = False
    _, reached = _sort_by_parity(*np.divmod(np.flatnonzero(is_reached) - 1, stride), size // 2)
    site_indices = np.full(frame_count * stride, -1)
    site_indices[reached.frame * stride + 1 + reached.position] = np.arange(len(reached.frame))
    return site_indices.take(cells.ravel()), reached


@kernel
def _add_rows(total: Matrix, targets: Indices, rows: Matrix) -> None:
    for row in range(len(targets)):
        if targets[row] >= 0:
            target, source = total[targets[row]], rows[row]
            for column in range(len(source)):
                target[column] += source[column]


@kernel
def _copy_rows(source: Matrix, indices: Indices, rows: Matrix) -> None:
    for row in range(len(rows)):
        if row < len(indices) and indices[row] >= 0:
            target, selected = rows[row], source[indices[row]]
            for column in range(len(target)):
                target[column] = selected[column]
        else:
            rows[row] = 0


def _take_rows(source: Tensor, indices: Tensor, row_count: int) -> Tensor:
    """Return `source[indices]` with zeros for negative indices, padded with zeros to `row_count` rows."""
    rows = source.new_empty(row_count, source.shape[1])
    _copy_rows(source.detach().contiguous().numpy(), indices.numpy(), rows.numpy())
    return rows


class _ScatterAdd(torch.autograd.Function):
    """`total[targets[i]] += rows[i]`, without negative targets and spare rows. `index_add_` is several times slower."""

    @staticmethod
    def forward(context: Any, total: Tensor, targets: Tensor, rows: Tensor) -> Tensor:
        _add_rows(total.detach().numpy(), targets.numpy(), rows.detach().numpy())
        context.mark_dirty(total)
        context.targets, context.row_count = targets, len(rows)
        return total

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, Tensor]:
        return gradients[0], None, _take_rows(gradients[0], context.targets, context.row_count)


class _GatherRows(torch.autograd.Function):
    """`source[indices]`, with the faster scatter as its backward pass."""

    @staticmethod
    def forward(context: Any, source: Tensor, indices: Tensor) -> Tensor:
        context.indices, context.source_shape = indices, source.shape
        return _take_rows(source, indices, len(indices))

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        total = gradients[0].new_zeros(context.source_shape)
        _add_rows(total.numpy(), context.indices.numpy(), gradients[0].contiguous().numpy())
        return total, None


_scatter_add: Callable[[Tensor, Tensor, Tensor], Tensor] = _ScatterAdd.apply
_gather_rows: Callable[[Tensor, Tensor], Tensor] = _GatherRows.apply


def _pad_rows(rows: Tensor) -> Tensor:
    """Append rows of zeros, so that an operation meets few shapes.

    oneDNN compiles a kernel for each new shape, and a stream of those fragments the heap, which slows every later step.
    """
    return functional.pad(rows, (0, 0, 0, -len(rows) % 64))


def _multiply_rows(rows: Tensor, weights: Tensor) -> Tensor:
    """Return `rows @ weights.T`, possibly followed by rows of zeros."""
    if weights.numel() < _MIN_CONVOLUTION_WEIGHT_COUNT or not len(rows):
        return functional.linear(rows, weights)
    # As a batch of 1x1 convolutions it goes to oneDNN, which on AMD processors is much faster than MKL.
    images = _pad_rows(rows).view(16, -1, 4, rows.shape[1]).permute(0, 3, 1, 2)
    kernels = weights.view(len(weights), 1, 1, -1).permute(0, 3, 1, 2)
    return functional.conv2d(images, kernels).permute(0, 2, 3, 1).flatten(0, 2)


def _convolve(weight: Tensor, delta: Tensor, sites: Sites, targets: Indices, total: Tensor) -> Tensor:
    """Add to `total` the output sites' difference from the background, given that of the input sites."""
    width = len(weight)
    taps_by_parity = (
        weight.unflatten(3, (2, 2)).unflatten(2, (2, 2)).permute(3, 5, 2, 4, 0, 1).reshape(4, 4 * width, -1)
    )
    rows_by_parity = delta.split(sites.parity_counts.tolist())
    targets_by_parity = torch.from_numpy(targets).split((4 * sites.parity_counts).tolist())
    for taps, rows, reached in zip(taps_by_parity, rows_by_parity, targets_by_parity, strict=True):
        total = _scatter_add(total, reached, _multiply_rows(rows, taps).view(-1, width))
    return total


@kernel
def _sum_products(first: Matrix, second: Matrix) -> NDArray[np.float64]:
    """Return the column sums of `first` and of `first * second`."""
    sums = np.zeros((2, first.shape[1]))
    plain_sums, product_sums = sums[0], sums[1]
    for row in range(len(first)):
        for column in range(first.shape[1]):
            plain_sums[column] += first[row, column]
            product_sums[column] += first[row, column] * second[row, column]
    return sums


class _WeightedBatchNorm(torch.autograd.Function):
    """Batch norm in training mode of the sites' rows and of the background's, each of which counts `repeats` times."""

    @staticmethod
    def forward(
        context: Any, background: Tensor, sites: Tensor, weight: Tensor, bias: Tensor, repeats: Tensor, norm: Any
    ) -> tuple[Tensor, Tensor]:
        count = len(sites) + repeats.sum().item()
        sums = torch.from_numpy(_sum_products(sites.detach().numpy(), sites.detach().numpy()))
        powers = torch.stack([background.double(), background.double().square()])
        mean, mean_square = (sums + repeats.double() @ powers) / count
        mean, variance = mean.float(), (mean_square - mean.square()).clamp_min(0).float()
        norm.running_mean.lerp_(mean, norm.momentum)
        norm.running_var.lerp_(variance * count / (count - 1), norm.momentum)
        norm.num_batches_tracked += 1
        inverse_std = torch.rsqrt(variance + norm.eps)
        context.save_for_backward(background, sites, weight * inverse_std, mean, inverse_std, repeats[:, None])
        return _apply_affine(background, sites, mean, weight * inverse_std, bias)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, None, None]:
        background, sites, scale, mean, inverse_std, repeats = context.saved_tensors
        pairs = zip(gradients, (background, sites), strict=True)
        sums = torch.from_numpy(
            np.add(*(_sum_products(*(t.detach().contiguous().numpy() for t in pair)) for pair in pairs))
        )
        bias_gradient, weight_gradient = sums[0].float(), ((sums[1] - mean * sums[0]) * inverse_std).float()
        factor = -scale / (len(sites) + repeats.sum())
        terms = _apply_affine(background, sites, mean, factor * inverse_std * weight_gradient, factor * bias_gradient)
        background_gradient = (terms[0] * repeats).addcmul_(gradients[0], scale)
        return background_gradient, terms[1].addcmul_(gradients[1], scale), weight_gradient, bias_gradient, None, None


def _apply_affine(
    background: Tensor, sites: Tensor, mean: Tensor, scale: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor]:
    """Return `(rows - mean) * scale + bias` for both kinds of rows."""
    offset = bias - mean * scale
    return torch.addcmul(offset, background, scale), torch.addcmul(offset, sites, scale)


def _apply_batch_norm(
    norm: Any, background: Tensor, sites: Tensor, position: Tensor, frame_count: int
) -> tuple[Tensor, Tensor]:
    """Normalize the background's rows and the sites' rows, each weighted by its count in the batch."""
    if not norm.training:
        scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
        return _apply_affine(background, sites, norm.running_mean, scale, norm.bias)
    repeats = frame_count - torch.bincount(position, minlength=len(background))
    rows: tuple[Tensor, Tensor] = _WeightedBatchNorm.apply(background, sites, norm.weight, norm.bias, repeats, norm)
    return rows


def compute_pooled_features(
    blocks: Sequence[tuple[Any, Any, Any]], background: Tensor, changes: ChangedPixels, values: Tensor
) -> Tensor:
    """Return each frame's output of `blocks`, averaged over its positions.

    Args:
        blocks: Triples of a 4x4 convolution with stride 2 and padding 1, a batch norm and an activation.
        background: The input that frames share, shape (size, size, 3).
        values: The input at each of `changes`, shape (len(changes.pixel), 3).
    """
    size, frame_count = len(background), changes.frame_count
    background_rows = background.view(size * size, -1)
    order, sites = _sort_by_parity(changes.frame, changes.pixel, size)
    delta = values.index_select(0, torch.from_numpy(order)) - background_rows.index_select(
        0, torch.from_numpy(sites.position)
    )
    for conv, norm, activation in blocks:
        targets, reached = _find_output_sites(sites, frame_count, size)
        background_rows = (
            conv(background_rows.view(1, size, size, -1).permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(0, 2)
        )
        position = torch.from_numpy(reached.position)
        site_rows = _convolve(conv.weight, delta, sites, targets, _gather_rows(background_rows, position))
        background_rows, site_rows = _apply_batch_norm(norm, background_rows, site_rows, position, frame_count)
        background_rows, site_rows = activation(background_rows), activation(_pad_rows(site_rows))[: len(site_rows)]
        delta, sites, size = site_rows + _gather_rows(-background_rows, position), reached, size // 2
    per_frame = _scatter_add(delta.new_zeros(frame_count, delta.shape[1]), torch.from_numpy(sites.frame), delta)
    return (background_rows.sum(0) + per_frame) / len(background_rows)
