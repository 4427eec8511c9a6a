"""Mesh geometry that is independent of garments: arrays, distances and rendering."""
