"""The ground truth: listing a GarmentCodeData tree, indexing its samples and reading their meshes."""
