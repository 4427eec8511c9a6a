"""Building an encoder: the paper's network, or the user's."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from simyard.errors import InputError
from simyard.reacher.config import BUILT_IN_ENCODERS
from simyard.runtime.entry_points import load_entry_point
from simyard.runtime.ml.determinism import seed_initialization

BLOCK_COUNT = 4


class PaperEncoder(nn.Sequential):
    """The layers of `build_encoder`. Only this type takes the sparse and the fused forward passes."""

    def get_blocks(self) -> list[tuple[Any, Any, Any]]:
        """Return the convolution, batch norm and activation of each block."""
        layers = list(self)[: 3 * BLOCK_COUNT]
        return list(zip(layers[::3], layers[1::3], layers[2::3], strict=True))

    def get_head(self) -> list[Any]:
        """Return the layers after the pooling: linear, batch norm, activation and linear."""
        return list(self)[-4:]


def build_encoder(channels: int = 32, latent_dims: int = 2) -> PaperEncoder:
    """Build the encoder, which has 757,922 parameters at the default width. It takes normalized float images."""
    widths = [3, *(channels << block for block in range(BLOCK_COUNT))]
    layers: list[nn.Module] = []
    for in_channels, out_channels in pairwise(widths):
        layers += [
            nn.Conv2d(in_channels, out_channels, 4, stride=2, padding=1),
            nn.BatchNorm2d(out_channels),
            nn.GELU(),
        ]
    hidden = widths[-1]
    head = [nn.Linear(hidden, hidden), nn.BatchNorm1d(hidden), nn.GELU(), nn.Linear(hidden, latent_dims)]
    return PaperEncoder(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), *head)


def initialize_encoder(specification: str, *, latent_dims: int, size_px: int, channels: int, seed: int) -> nn.Module:
    """Build a seeded encoder on the CPU. `specification` is `cnn`, `file.py:name` or `package.module:name`.

    Raises:
        InputError: If the user's code does not return a module.
    """
    if specification in BUILT_IN_ENCODERS:
        with seed_initialization(seed):
            return build_encoder(channels, latent_dims).to(memory_format=torch.channels_last)
    build = load_entry_point(specification)
    with seed_initialization(seed):
        encoder = build(latent_dims, size_px)
    if not isinstance(encoder, nn.Module):
        raise InputError(f"the encoder {specification} must return a torch.nn.Module, not {type(encoder).__name__}")
    # The user may have changed the layers of `build_encoder`, which the specialized forward passes would ignore.
    return nn.Sequential(*encoder) if isinstance(encoder, PaperEncoder) else encoder


class Normalization(NamedTuple):
    """The training set's mean and standard deviation of level / 255, by channel."""

    mean: NDArray[np.float32]
    std: NDArray[np.float32]

    def get_affine_terms(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """Return the offset and scale with which `offset + levels * scale` is the encoder's input."""
        std = self.std + np.float32(1e-6)
        return torch.tensor(-self.mean / std, device=device), torch.tensor(1 / (255 * std), device=device)
