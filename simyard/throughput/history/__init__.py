"""Storage of runs, in the store and in dashboard files."""
