"""Sewing patterns: the model, parsing and meshing."""

from simyard.garment.pattern.model import Pattern
from simyard.garment.pattern.parsing import parse_pattern, read_pattern

__all__ = ["Pattern", "parse_pattern", "read_pattern"]
