"""Running an encoder on frames, with the fastest forward pass that the encoder and the device allow."""

import logging
from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional

from simyard.reacher.frames import Frames, Images
from simyard.reacher.models.device_frames import DeviceFrames
from simyard.reacher.models.encoder import Normalization, PaperEncoder, build_encoder
from simyard.reacher.models.sparse import compute_pooled_features
from simyard.runtime.ml.determinism import seed_initialization

log = logging.getLogger(__name__)

Embedder = Callable[[Tensor], Tensor]
"""Maps row indices on the encoder's device to float32 embeddings, shape (views, len(rows), dims)."""

_MAX_SPARSE_FRACTION = 0.1
"""Above this fraction of changed pixels, the sparse pass is not faster."""
_FUSED_TOLERANCE = 0.05
"""The error that TF32 convolutions may cause in an untrained encoder's outputs, which are about 0.3."""


def get_device(encoder: nn.Module) -> torch.device:
    return next(encoder.parameters()).device


def create_embedder(
    encoder: nn.Module, views: Sequence[Images | Frames], normalization: Normalization, *, bfloat16: bool = False
) -> Embedder:
    """Return an embedder of `views` for the encoder's current mode. Each view has its own batch statistics.

    The paper's encoder is computed only near the changed pixels on a CPU, and trains with fused kernels on CUDA.
    With `bfloat16`, convolutions run in that format.
    """
    device, dtype = get_device(encoder), torch.bfloat16 if bfloat16 else torch.float32
    may_be_sparse = isinstance(encoder, PaperEncoder) and device.type == "cpu" and not bfloat16
    # The sparse pass rounds differently for each background, so it derives one from the images, whatever their source.
    frames = [view if isinstance(view, Frames) and not may_be_sparse else Frames.compress(view) for view in views]
    if isinstance(encoder, PaperEncoder):
        if may_be_sparse and all(map(_is_sparse, frames)):
            return _create_sparse_embedder(encoder, frames, normalization)
        if device.type == "cuda" and encoder.training and _can_fuse(device):
            from simyard.reacher.models import fused

            padded_frames = DeviceFrames(frames, normalization, device, dtype, fused.INPUT_CHANNEL_COUNT)
            return lambda rows: fused.embed_views(encoder, padded_frames.assemble_batch(rows))
    device_frames = DeviceFrames(frames, normalization, device)

    def embed_dense(rows: Tensor) -> Tensor:
        images = device_frames.assemble_batch(rows).permute(0, 1, 4, 2, 3)
        if not isinstance(encoder, PaperEncoder):
            images = images.contiguous()  # A user's module may call `view`, which fails on channels-last images.
        with torch.autocast(device.type, torch.bfloat16, enabled=bfloat16, cache_enabled=False):
            return torch.stack([encoder(view) for view in images]).float()

    return embed_dense


def _is_sparse(frames: Frames) -> bool:
    return len(frames.pixels) < _MAX_SPARSE_FRACTION * len(frames) * frames.shape[-1] ** 2


def _create_sparse_embedder(encoder: PaperEncoder, views: Sequence[Frames], normalization: Normalization) -> Embedder:
    offset, scale = normalization.get_affine_terms(torch.device("cpu"))
    backgrounds = [torch.addcmul(offset, torch.tensor(view.background.transpose(1, 2, 0)), scale) for view in views]
    head = nn.Sequential(*encoder.get_head())

    def embed_view(frames: Frames, background: Tensor, rows: Tensor) -> Tensor:
        changes = frames.get_changed_pixels(rows.numpy())
        values = torch.addcmul(offset, torch.from_numpy(changes.colour), scale)
        features = compute_pooled_features(encoder.get_blocks(), background.contiguous(), changes, values)
        embeddings: Tensor = head(features)
        return embeddings

    return lambda rows: torch.stack([embed_view(*view, rows) for view in zip(views, backgrounds, strict=True)])


@cache
def _can_fuse(device: torch.device) -> bool:
    """Return whether Triton works on `device`, and its kernels agree with the plain modules on a small batch.

    Triton needs Linux, a recent GPU, a C compiler and Python's headers.
    """
    with seed_initialization(0):
        encoder, images = build_encoder(channels=16).to(device), torch.randn(2, 16, 16, 16, 3).to(device)
    try:
        from simyard.reacher.models import fused

        with torch.no_grad():
            actual = fused.embed_views(encoder, functional.pad(images, (0, fused.INPUT_CHANNEL_COUNT - 3)))
            expected = torch.stack([encoder(view.permute(0, 3, 1, 2)) for view in images])
        torch.testing.assert_close(actual, expected, rtol=0, atol=_FUSED_TOLERANCE)
    except Exception as error:  # Triton raises anything from ImportError to CalledProcessError.
        log.warning("Triton does not work here, so training uses PyTorch's slower kernels: %s", error)
        return False
    return True
