"""Evaluating a generator on a set of samples: selection, metrics, summaries and comparisons."""
