"""Recordings and maps: their files, their validation, and the arrays that the simulator reads."""

from simyard.driving.scenes.scene import Scene, load_scene

__all__ = ["Scene", "load_scene"]
