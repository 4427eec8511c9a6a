"""A trained encoder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from simyard.errors import translate_read_errors
from simyard.reacher.frames import Frames, Images, select_first
from simyard.reacher.models.checkpointfiles import ModelDescription, parse_checkpoint, serialize_checkpoint
from simyard.reacher.models.embedding import Embedder, create_embedder, get_device
from simyard.reacher.models.encoder import Normalization
from simyard.runtime.progress import raise_if_cancelled

_EMBED_BATCH_SIZE = 256


@dataclass(frozen=True)
class Model:
    """A trained encoder with its input normalization."""

    encoder: nn.Module
    normalization: Normalization
    description: ModelDescription

    def embed(self, images: Images | Frames, count: int | None = None) -> NDArray[np.float32]:
        """Return the embeddings of images, shape (count, latent dims). The encoder is left in eval mode.

        Args:
            images: uint8, shape (n, 3, size, size).
            count: Embed only this many, from the first.
        """
        images = select_first(images, count)
        return embed_rows(self.encoder, create_embedder(self.encoder.eval(), [images], self.normalization), len(images))

    def save(self, path: Path) -> None:
        """Write a checkpoint.pt that `torch.load` reads with `weights_only=True`."""
        path.write_bytes(serialize_checkpoint(self.encoder, self.normalization, self.description))

    @classmethod
    def load(cls, path: str | Path, encoder: str = "cnn") -> Self:
        """Read a checkpoint.pt onto the CPU.

        Args:
            path: A file that simyard or the original trainer wrote.
            encoder: The `--encoder` that it was trained with. A checkpoint never selects the code to run.

        Raises:
            InputError: If the file is unreadable or damaged, or its weights do not fit `encoder`.
        """
        with translate_read_errors(Path(path)):
            return cls.parse(Path(path).read_bytes(), encoder, name=path)

    @classmethod
    def parse(cls, content: bytes, encoder: str = "cnn", *, name: object = "the checkpoint") -> Self:
        """Load the content of a checkpoint.pt onto the CPU. Errors refer to it as `name`."""
        return cls(*parse_checkpoint(content, encoder, name))


def embed_rows(encoder: nn.Module, embed: Embedder, count: int) -> NDArray[np.float32]:
    """Return the embeddings of the first `count` rows of one view, with `encoder` in eval mode."""
    batches, rows = [], torch.arange(count, device=get_device(encoder.eval()))
    with torch.no_grad():
        for batch in rows.split(_EMBED_BATCH_SIZE):
            raise_if_cancelled()
            batches.append(embed(batch)[0])
    return torch.cat(batches).cpu().numpy()
