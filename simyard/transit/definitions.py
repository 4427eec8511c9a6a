"""Type aliases and constants that the city model and the kernels share."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

TRANSFER_MINUTES = 5.0
"""The default penalty for each transfer between routes."""
SPEED_M_PER_MIN = 15.0 * 60
"""The speed of buses in generated cities, which also gives a scale to positions in unknown units."""

Array = NDArray[Any]
Routes = Sequence[Sequence[int]]
"""A network of two-way routes: the 0-based stops of each route, in order."""
