"""The paper's encoder in training mode on CUDA: all views in one batch, with batch norm and GELU fused in Triton.

Each view keeps its own batch statistics, so the outputs, gradients and running statistics are those of one call of
the ordinary modules for each view, up to rounding. No kernel uses atomics, so the results are reproducible.
"""
# mypy: allow-untyped-defs, allow-untyped-calls, allow-untyped-decorators

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional

from simyard.reacher.models.encoder import PaperEncoder

INPUT_CHANNEL_COUNT = 8
"""cuDNN's tensor-core convolutions need a multiple of 8 channels, so the images and the first weight are padded."""

_TILE_ROWS, _TILE_CHANNELS = tl.constexpr(128), tl.constexpr(32)
_MAX_PARTITIONS = tl.constexpr(256)
_LAUNCH_OPTIONS = {"num_warps": 8, "enable_fp_fusion": True}


@triton.jit
def _get_channels(channel_count):
    """Return this program's channels as a row vector, and their mask."""
    channels = tl.program_id(0) * _TILE_CHANNELS + tl.arange(0, _TILE_CHANNELS)[None, :]
    return channels, channels < channel_count


@triton.jit
def _get_tile(tile, row_count, channel_count):
    """Return the offsets and the mask of a tile of this program's view and channels."""
    channels, has_channel = _get_channels(channel_count)
    rows = tile * _TILE_ROWS + tl.arange(0, _TILE_ROWS)[:, None]
    offsets = (tl.program_id(2).to(tl.int64) * row_count + rows) * channel_count + channels
    return offsets, (rows < row_count) & has_channel


@triton.jit
def _load_pair(pairs, channel_count):
    """Load this program's part of an array of shape (views, 2, channels)."""
    channels, has_channel = _get_channels(channel_count)
    first = pairs + 2 * tl.program_id(2) * channel_count + channels
    return tl.load(first, has_channel, 0.0), tl.load(first + channel_count, has_channel, 0.0)


@triton.jit
def _load_parameters(statistics, weight, bias, channel_count):
    channels, has_channel = _get_channels(channel_count)
    mean, inverse_std = _load_pair(statistics, channel_count)
    return mean, inverse_std, tl.load(weight + channels, has_channel, 0.0), tl.load(bias + channels, has_channel, 0.0)


@triton.jit
def _compute_normal_cdf(value):
    return 0.5 + 0.5 * tl.erf(value * 0.7071067811865476)


@triton.jit
def _compute_gelu_slope(value):
    return _compute_normal_cdf(value) + value * 0.3989422804014327 * tl.exp(-0.5 * value * value)


@triton.jit
def _store_partial_sums(partial_sums, first_terms, second_terms, channel_count):
    """Sum two tiles over their rows into an array of shape (views, partitions, 2, channels)."""
    channels, has_channel = _get_channels(channel_count)
    partition = tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)
    first = partial_sums + 2 * partition * channel_count + channels
    tl.store(first, tl.sum(first_terms, 0)[None, :], has_channel)
    tl.store(first + channel_count, tl.sum(second_terms, 0)[None, :], has_channel)


@triton.jit
def _sum_moments(inputs, partial_sums, row_count, channel_count):
    """Sum each input and its square, relative to the view's first row, which avoids cancellation in the variance."""
    channels, has_channel = _get_channels(channel_count)
    first_row = inputs + tl.program_id(2).to(tl.int64) * row_count * channel_count
    origin = tl.load(first_row + channels, has_channel, 0.0).to(tl.float32)
    total = tl.zeros((_TILE_ROWS, _TILE_CHANNELS), tl.float32)
    square_total = tl.zeros((_TILE_ROWS, _TILE_CHANNELS), tl.float32)
    for tile in range(tl.program_id(1), tl.cdiv(row_count, _TILE_ROWS), tl.num_programs(1)):
        offsets, mask = _get_tile(tile, row_count, channel_count)
        difference = tl.where(mask, tl.load(inputs + offsets, mask, 0.0).to(tl.float32) - origin, 0.0)
        total += difference
        square_total += difference * difference
    _store_partial_sums(partial_sums, total, square_total, channel_count)


@triton.jit(do_not_specialize=["partition_count", "view_count"])
def _update_statistics(
    inputs,
    partial_sums,
    statistics,
    input_bias,
    running_mean,
    running_var,
    batch_count,
    momentum,
    epsilon,
    row_count,
    channel_count,
    partition_count,
    view_count,
):
    """Store each view's mean and inverse standard deviation, and update the running statistics in view order."""
    channels, has_channel = _get_channels(channel_count)
    partitions = tl.arange(0, _MAX_PARTITIONS)[:, None]
    mask = (partitions < partition_count) & has_channel
    bias = tl.load(input_bias + channels, has_channel, 0.0)
    tracked_mean = tl.load(running_mean + channels, has_channel, 0.0)
    tracked_variance = tl.load(running_var + channels, has_channel, 0.0)
    for view in range(view_count):
        first = partial_sums + 2 * (view * partition_count + partitions) * channel_count + channels
        shift = tl.sum(tl.load(first, mask, 0.0), 0)[None, :] / row_count
        mean_square = tl.sum(tl.load(first + channel_count, mask, 0.0), 0)[None, :] / row_count
        variance = tl.maximum(mean_square - shift * shift, 0.0)
        first_row = inputs + tl.cast(view, tl.int64) * row_count * channel_count
        mean = tl.load(first_row + channels, has_channel, 0.0).to(tl.float32) + shift
        tl.store(statistics + 2 * view * channel_count + channels, mean, has_channel)
        tl.store(statistics + (2 * view + 1) * channel_count + channels, 1 / tl.sqrt(variance + epsilon), has_channel)
        tracked_mean += momentum * (mean + bias - tracked_mean)
        tracked_variance += momentum * (variance * row_count / (row_count - 1) - tracked_variance)
    tl.debug_barrier()  # Several warps hold each running value, and all must have loaded it before one stores it.
    tl.store(running_mean + channels, tracked_mean, has_channel)
    tl.store(running_var + channels, tracked_variance, has_channel)
    if tl.program_id(0) == 0:
        tl.store(batch_count, tl.load(batch_count) + view_count)


@triton.jit
def _compute_outputs(inputs, outputs, statistics, weight, bias, row_count, channel_count):
    mean, inverse_std, gain, shift = _load_parameters(statistics, weight, bias, channel_count)
    for tile in range(tl.program_id(1), tl.cdiv(row_count, _TILE_ROWS), tl.num_programs(1)):
        offsets, mask = _get_tile(tile, row_count, channel_count)
        value = (tl.load(inputs + offsets, mask, 0.0).to(tl.float32) - mean) * (inverse_std * gain) + shift
        tl.store(outputs + offsets, value * _compute_normal_cdf(value), mask)


@triton.jit
def _sum_gradients(inputs, partial_sums, gradients, statistics, weight, bias, row_count, channel_count):
    """Sum the gradients of the norm's bias and weight."""
    mean, inverse_std, gain, shift = _load_parameters(statistics, weight, bias, channel_count)
    bias_total = tl.zeros((_TILE_ROWS, _TILE_CHANNELS), tl.float32)
    weight_total = tl.zeros((_TILE_ROWS, _TILE_CHANNELS), tl.float32)
    for tile in range(tl.program_id(1), tl.cdiv(row_count, _TILE_ROWS), tl.num_programs(1)):
        offsets, mask = _get_tile(tile, row_count, channel_count)
        normalized = (tl.load(inputs + offsets, mask, 0.0).to(tl.float32) - mean) * inverse_std
        slope = _compute_gelu_slope(normalized * gain + shift)
        gradient = tl.load(gradients + offsets, mask, 0.0).to(tl.float32) * slope
        bias_total += gradient
        weight_total += gradient * normalized
    _store_partial_sums(partial_sums, bias_total, weight_total, channel_count)


@triton.jit
def _compute_input_gradients(inputs, gradients, outputs, sums, statistics, weight, bias, row_count, channel_count):
    mean, inverse_std, gain, shift = _load_parameters(statistics, weight, bias, channel_count)
    bias_total, weight_total = _load_pair(sums, channel_count)
    bias_mean, weight_mean = bias_total / row_count, weight_total / row_count
    for tile in range(tl.program_id(1), tl.cdiv(row_count, _TILE_ROWS), tl.num_programs(1)):
        offsets, mask = _get_tile(tile, row_count, channel_count)
        normalized = (tl.load(inputs + offsets, mask, 0.0).to(tl.float32) - mean) * inverse_std
        slope = _compute_gelu_slope(normalized * gain + shift)
        gradient = tl.load(gradients + offsets, mask, 0.0).to(tl.float32) * slope
        tl.store(outputs + offsets, (gradient - bias_mean - normalized * weight_mean) * (gain * inverse_std), mask)


def _get_grid(inputs: Tensor, max_program_count: int) -> tuple[int, int, int]:
    """Return the number of channel tiles, row partitions and views, with about `max_program_count` for each view."""
    view_count, row_count, channel_count = inputs.shape
    channel_tile_count = triton.cdiv(channel_count, _TILE_CHANNELS.value)
    partition_count = min(triton.cdiv(row_count, _TILE_ROWS.value), triton.cdiv(max_program_count, channel_tile_count))
    return channel_tile_count, partition_count, view_count


def _launch(kernel: Any, inputs: Tensor, *arguments: Tensor) -> None:
    kernel[_get_grid(inputs, 4 * _MAX_PARTITIONS.value)](inputs, *arguments, *inputs.shape[1:], **_LAUNCH_OPTIONS)


def _launch_reduction(kernel: Any, inputs: Tensor, *arguments: Tensor) -> Tensor:
    """Return the kernel's partial sums, shape (views, partitions, 2, channels)."""
    grid = _get_grid(inputs, _MAX_PARTITIONS.value)
    partial_sums = inputs.new_empty(grid[2], grid[1], 2, inputs.shape[2], dtype=torch.float32)
    kernel[grid](inputs, partial_sums, *arguments, *inputs.shape[1:], **_LAUNCH_OPTIONS)
    return partial_sums


class _BatchNormGelu(torch.autograd.Function):
    """`gelu(norm(inputs + input_bias))` for each view of contiguous `inputs`, shape (views, rows, channels).

    The norm cancels `input_bias`, so it only shifts the running mean, and it has no gradient.
    """

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor, input_bias: Tensor, norm: Any) -> Tensor:
        partial_sums = _launch_reduction(_sum_moments, inputs)
        view_count, partition_count, _, channel_count = partial_sums.shape
        statistics, outputs = partial_sums.new_empty(view_count, 2, channel_count), torch.empty_like(inputs)
        state = norm.running_mean, norm.running_var, norm.num_batches_tracked, norm.momentum, norm.eps
        sizes = *inputs.shape[1:], partition_count, view_count
        _update_statistics[_get_grid(inputs, 1)[:1]](
            inputs, partial_sums, statistics, input_bias, *state, *sizes, **_LAUNCH_OPTIONS
        )
        _launch(_compute_outputs, inputs, outputs, statistics, weight, bias)
        context.save_for_backward(inputs, statistics, weight, bias)
        return outputs

    @staticmethod
    def backward(context: Any, *output_gradients: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        (inputs, *parameters), gradients = context.saved_tensors, output_gradients[0].contiguous()
        sums = _launch_reduction(_sum_gradients, inputs, gradients, *parameters).sum(1)
        input_gradients = torch.empty_like(inputs)
        _launch(_compute_input_gradients, inputs, gradients, input_gradients, sums, *parameters)
        bias_gradient, weight_gradient = sums.sum(0)
        return input_gradients, weight_gradient, bias_gradient, None, None


def _normalize_and_activate(inputs: Tensor, input_bias: Tensor, norm: Any) -> Tensor:
    outputs: Tensor = _BatchNormGelu.apply(inputs.contiguous(), norm.weight, norm.bias, input_bias.detach(), norm)
    return outputs


def embed_views(encoder: PaperEncoder, images: Tensor) -> Tensor:
    """Return the float32 embeddings, shape (views, pairs, dims). The convolutions run in the type of `images`.

    Args:
        encoder: Its running statistics are updated.
        images: Shape (views, pairs, size, size, INPUT_CHANNEL_COUNT).
    """
    (view_count, pair_count), maps = images.shape[:2], images.flatten(0, 1)
    for conv, norm, _ in encoder.get_blocks():
        weight = conv.weight.to(images.dtype).permute(0, 2, 3, 1)
        if padding := maps.shape[-1] - conv.in_channels:
            weight = functional.pad(weight, (0, padding))
        maps = functional.conv2d(maps.permute(0, 3, 1, 2), weight.permute(0, 3, 1, 2), None, conv.stride, conv.padding)
        maps = maps.permute(0, 2, 3, 1)
        rows = maps.reshape(view_count, -1, conv.out_channels)
        maps = _normalize_and_activate(rows, conv.bias, norm).view(maps.shape)
    hidden_layer, norm, _, output_layer = encoder.get_head()
    features = maps.mean((1, 2), dtype=torch.float32).view(view_count, pair_count, -1)
    hidden = _normalize_and_activate(functional.linear(features, hidden_layer.weight), hidden_layer.bias, norm)
    embeddings: Tensor = output_layer(hidden)
    return embeddings
