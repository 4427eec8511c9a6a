"""A trial of the user's encoder and loss on a tiny batch, which refuses them before any frame is rendered."""

import torch

from simyard.errors import InputError
from simyard.reacher.config import TrainingSettings
from simyard.reacher.models.encoder import initialize_encoder
from simyard.reacher.training.objective import create_objective
from simyard.runtime.entry_points import check_signature
from simyard.runtime.ml.determinism import seed_initialization

_TRIAL_PAIR_COUNT = 5


def check_user_code(settings: TrainingSettings, size_px: int) -> None:
    """Raise InputError if the encoder or the loss breaks its interface. Their own exceptions pass unchanged."""
    check_signature(settings.encoder, "encoder", ("latent_dims", "size_px"))
    check_signature(settings.loss, "loss", ("first", "second", "lamb"))
    encoder = initialize_encoder(
        settings.encoder, latent_dims=settings.latent_dims, size_px=size_px, channels=settings.channels, seed=0
    )
    if not any(parameter.requires_grad for parameter in encoder.parameters()):
        raise InputError(f"the encoder {settings.encoder} has no parameters to train")
    with seed_initialization(0):
        with torch.no_grad():
            embeddings = encoder(torch.randn(_TRIAL_PAIR_COUNT, 3, size_px, size_px))
        if (shape := getattr(embeddings, "shape", None)) != (_TRIAL_PAIR_COUNT, settings.latent_dims):
            actual = type(embeddings).__name__ if shape is None else tuple(shape)
            expected = _TRIAL_PAIR_COUNT, settings.latent_dims
            raise InputError(
                f"the encoder {settings.encoder} must map {_TRIAL_PAIR_COUNT} images to a tensor of shape {expected}, "
                f"not {actual}; see --latent-dims"
            )
        views = torch.randn(2, settings.batch_size, settings.latent_dims, requires_grad=True)
        create_objective(settings.loss, settings.lamb)(views, torch.randn(settings.latent_dims, 1))
