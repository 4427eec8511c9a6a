"""Initial states of training episodes."""

import numpy as np

from simyard.driving.baselines import compute_expert_accelerations
from simyard.driving.definitions import Array, Ending
from simyard.driving.simulator import Simulator
from simyard.driving.states import concatenate_states

_MAX_STALLED_COUNT = 256
_STALL_STEP_RANGE = (50, 400)
_STALL_ACCELERATION_MPS2 = -3.0


class StartSampler:
    """Draws the first recorded frame of one of `egos` or, with probability `stalled_fraction`, a stalled state.

    A policy that samples its options never waits long. Without stalled states it would not learn to drive on after a
    long wait, and its most probable option could be to wait forever.
    """

    def __init__(self, simulator: Simulator, egos: Array, stalled_fraction: float, rng: np.random.Generator) -> None:
        stalled_egos = rng.permutation(egos)[: _MAX_STALLED_COUNT if stalled_fraction else 0]
        stalled_states = _create_stalled_states(simulator, stalled_egos, rng)
        self._states = concatenate_states([simulator.create_states(egos), stalled_states])
        self._ego_count, self._stalled_count = len(egos), len(stalled_states)
        self._stalled_fraction = stalled_fraction if len(stalled_states) else 0.0

    def sample_states(self, rng: np.random.Generator, count: int) -> Array:
        is_stalled = rng.random(count) < self._stalled_fraction
        indices = rng.integers(np.where(is_stalled, self._stalled_count, self._ego_count))
        return self._states.take(indices + self._ego_count * is_stalled)


def _create_stalled_states(simulator: Simulator, egos: Array, rng: np.random.Generator) -> Array:
    """Let the expert drive part of each path, then brake and wait. Return the episodes that are still running."""
    states = simulator.create_states(egos)
    braking_steps = rng.integers(simulator.scene.recorded_step_counts[egos])
    final_steps = braking_steps + rng.integers(*_STALL_STEP_RANGE, size=len(egos))
    while (is_active := (states["ending"] == Ending.RUNNING) & (states["steps"] < final_steps)).any():
        batch = states[is_active]
        is_braking = batch["steps"] >= braking_steps[is_active]
        simulator.step(
            batch, np.where(is_braking, _STALL_ACCELERATION_MPS2, compute_expert_accelerations(simulator, batch))
        )
        states[is_active] = batch
    return np.asarray(states[states["ending"] == Ending.RUNNING])
