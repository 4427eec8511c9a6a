"""Cloth simulation of a sewing pattern on a body."""

from simyard.garment.drape.engine import Drape, Job, drape

__all__ = ["Drape", "Job", "drape"]
