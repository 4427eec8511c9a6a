"""Presets, and small samples that this project made itself."""
