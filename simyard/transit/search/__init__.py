"""Search methods for a low-cost feasible network."""
