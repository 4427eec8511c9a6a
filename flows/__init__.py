"""The task graph of each pipeline, with one module for each subject."""
