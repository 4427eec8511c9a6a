"""The training loop of the encoder, its loss, its metrics and the table of a sweep."""
