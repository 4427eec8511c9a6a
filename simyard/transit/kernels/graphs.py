"""Graph algorithms on dense matrices. On training-size cities, SciPy's call overhead exceeds their run time."""

import numpy as np
from numpy.typing import NDArray

from simyard.runtime.jit.decorators import kernel


@kernel
def compute_spanning_tree(lengths: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Return the symmetric adjacency matrix of a minimum spanning tree of a connected graph (Prim's algorithm)."""
    stop_count = len(lengths)
    tree = np.zeros((stop_count, stop_count), np.bool_)
    in_tree, nearest, distances = np.zeros(stop_count, np.bool_), np.zeros(stop_count, np.int64), lengths[0].copy()
    in_tree[0] = True
    for _ in range(stop_count - 1):
        closest = -1
        for stop in range(stop_count):
            if not in_tree[stop] and (closest < 0 or distances[stop] < distances[closest]):
                closest = stop
        in_tree[closest] = tree[closest, nearest[closest]] = tree[nearest[closest], closest] = True
        for stop in range(stop_count):
            if lengths[closest, stop] < distances[stop]:
                distances[stop], nearest[stop] = lengths[closest, stop], closest
    return tree
