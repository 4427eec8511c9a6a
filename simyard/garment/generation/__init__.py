"""Draping patterns into a GarmentCodeData tree."""
