"""Bodies: the model, its validation and a procedural mannequin."""
