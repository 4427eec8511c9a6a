"""Joint angles, episodes, and datasets in the store and on disk."""
