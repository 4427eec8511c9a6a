"""The HTTP reward server."""

from simyard.garment.rewards.server.main import serve

__all__ = ["serve"]
