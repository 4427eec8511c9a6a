"""Arrays of episode states.

A state is the ego's `STATE_DTYPE` record. Where some traffic is simulated and not replayed, it also has the field
`others`: a fixed number of slots, each with one such vehicle's record. The used slots come first.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from simyard.driving.definitions import STATE_DTYPE, Array

EMPTY_SLOT = -1
"""The `vehicle` of an unused slot."""
NOT_ENTERED = -1
"""The `steps` of a vehicle that waits for room to enter the scene."""


@cache
def get_state_dtype(slot_count: int) -> np.dtype[Any]:
    return np.dtype([*STATE_DTYPE.descr, ("others", STATE_DTYPE, (slot_count,))]) if slot_count else STATE_DTYPE


def view_records(states: Array) -> Array:
    """Return a view of shape (states, 1 + slots), with the ego's record in column 0."""
    return states[:, None].view(STATE_DTYPE)


def view_states(records: Array) -> Array:
    """Invert `view_records`."""
    return records.view(get_state_dtype(records.shape[1] - 1))[:, 0]


def copy_ego_states(states: Array) -> Array:
    """Return `states` without their slots."""
    return view_records(states)[:, 0].copy()


def concatenate_states(batches: Sequence[Array]) -> Array:
    """Concatenate as raw bytes, since NumPy would copy each field separately."""
    return np.concatenate([batch.view((np.void, batch.itemsize)) for batch in batches]).view(batches[0].dtype)
