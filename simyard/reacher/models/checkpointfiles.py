"""The reader and writer of checkpoint.pt: the original trainer's four entries, and a description of the model."""

import io
import pickle
import zipfile
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from simyard.errors import InputError
from simyard.reacher.config import BUILT_IN_ENCODERS, DEFAULT_SIZE_PX, RenderConfig, get_code_name
from simyard.reacher.models.encoder import Normalization, initialize_encoder
from simyard.runtime.ml.modelfiles import deserialize_state, serialize_state

_RECONSTRUCT_ARRAY: Any = np.zeros(0).__reduce__()[0]
_NUMPY_ARRAY_GLOBALS: list[Any] = [
    *(np.ndarray, np.dtype, np.dtypes.Float32DType, np.dtypes.Float64DType),
    *((_RECONSTRUCT_ARRAY, f"numpy.{package}.multiarray._reconstruct") for package in ("core", "_core")),
]
"""What `weights_only` must allow for float arrays of NumPy 1 and 2, in which the original saves its statistics."""
_FORMAT_ERRORS = (zipfile.BadZipFile, zlib.error, pickle.UnpicklingError, EOFError, OSError, RuntimeError)
_CONTENT_ERRORS = (AttributeError, LookupError, TypeError, ValueError)


@dataclass(frozen=True)
class ModelDescription:
    latent_dims: int
    user_encoder: str | None
    """The name of the user's encoder, without its file. None for the paper's."""
    render_config: RenderConfig | None
    """The size and scene of the training frames. Release 0.3.0 and the original trainer do not record them."""


def serialize_checkpoint(encoder: nn.Module, normalization: Normalization, description: ModelDescription) -> bytes:
    mean, std = map(torch.tensor, normalization)
    return serialize_state(
        {
            "encoder_state_dict": {name: tensor.cpu().contiguous() for name, tensor in encoder.state_dict().items()},
            "train_mean": mean,
            "train_std": std,
            "d_latent": description.latent_dims,
            "user_encoder": description.user_encoder,
            "render_config": description.render_config and description.render_config.model_dump(),
        }
    )


def parse_checkpoint(
    content: bytes, specification: str, name: object
) -> tuple[nn.Module, Normalization, ModelDescription]:
    """Return the encoder in eval mode, with its normalization and description.

    Args:
        content: The file's bytes.
        specification: The encoder to build: `cnn`, `file.py:name` or `package.module:name`.
        name: Names the file in errors.
    """
    weights, normalization, description = _read_entries(content, name)
    is_built_in = specification in BUILT_IN_ENCODERS
    if is_built_in and description.user_encoder:
        raise InputError(
            f"{name} holds the weights of your own encoder; name it with --encoder FILE.py:{description.user_encoder}"
        )
    encoder = initialize_encoder(
        specification,
        latent_dims=description.latent_dims,
        size_px=description.render_config.size_px if description.render_config else DEFAULT_SIZE_PX,
        channels=len(weights.get("0.weight", [0])),
        seed=0,
    )
    try:
        encoder.load_state_dict(weights)
    except RuntimeError as error:
        reason = " ".join(str(error).split())[:300]
        raise InputError(f"{name} does not fit the encoder {get_code_name(specification)}: {reason}") from error
    return encoder.eval(), normalization, description


def _read_entries(content: bytes, name: object) -> tuple[dict[str, Any], Normalization, ModelDescription]:
    try:
        if corrupt_member := zipfile.ZipFile(io.BytesIO(content)).testzip():  # PyTorch ignores the checksums.
            raise zipfile.BadZipFile(corrupt_member)
        with torch.serialization.safe_globals(_NUMPY_ARRAY_GLOBALS):
            saved = deserialize_state(content)
        mean, std = (np.asarray(saved[key]).astype(np.float32).reshape(3) for key in ("train_mean", "train_std"))
        render_config = RenderConfig(**saved["render_config"]) if saved.get("render_config") else None
        description = ModelDescription(int(saved["d_latent"]), saved.get("user_encoder"), render_config)
        return dict(saved["encoder_state_dict"]), Normalization(mean, std), description
    except _FORMAT_ERRORS + _CONTENT_ERRORS as error:
        raise InputError(f"{name} is damaged, or is not a checkpoint.pt from `simyard reacher train`") from error
