"""Shared PyTorch support: checkpoints, model files and determinism."""
