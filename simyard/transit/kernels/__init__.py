"""Numba building blocks that the cost, the search and the policy share."""
