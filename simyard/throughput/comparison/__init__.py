"""Comparison of two revisions, and the search for the first slow commit."""
