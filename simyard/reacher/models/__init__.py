"""The self-supervised encoder."""

from simyard.reacher.models.model import Model

__all__ = ["Model"]
