"""Joint angles over episodes, and collecting them with a random policy."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simyard.reacher.config import COLLECTED_EPISODE_LENGTH
from simyard.runtime.children import Child
from simyard.runtime.devices import get_core_count
from simyard.runtime.optional_dependencies import require_dm_control
from simyard.runtime.progress import Progress

JOINTS = ("shoulder", "wrist")
ACTION_REPEAT = 2
_BATCH_EPISODE_COUNT = 500
_BATCH_TIMEOUT_S = 300


@dataclass(frozen=True)
class Episodes:
    qpos: NDArray[np.float64]
    """Shoulder and wrist angles [rad], shape (rows, 2), with the episodes back to back."""
    lengths: NDArray[np.int64]
    """Rows in each episode."""

    @property
    def offsets(self) -> NDArray[np.int64]:
        return np.cumsum(self.lengths) - self.lengths

    def get_pairs(self, delta: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the first and second angles of every pair that is `delta` steps apart within an episode."""
        first = expand_row_ranges(self.offsets, np.maximum(self.lengths - delta, 0))
        return self.qpos.take(first, axis=0), self.qpos.take(first + delta, axis=0)


def expand_row_ranges(offsets: NDArray[np.int64], counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return `counts[i]` consecutive row indices from each `offsets[i]`, concatenated."""
    shifts: NDArray[np.int64] = offsets - (np.cumsum(counts) - counts)
    return np.repeat(shifts, counts) + np.arange(int(counts.sum()))


class Rollouts(NamedTuple):
    """Simulated episodes, back to back. Each array has shape (rows, 2)."""

    qpos: NDArray[np.float64]
    qvel: NDArray[np.float64]
    action: NDArray[np.float64]
    """The action taken from each row. It is NaN in an episode's last row."""
    target_pos: NDArray[np.float64]
    """Where the task put the target when the episode began [m]."""


def iterate_rollouts(count: int, seed: int) -> Iterator[Rollouts]:
    """Simulate `reacher`/`hard` as LeWM did, in batches: 200 uniform random actions, each held for two physics steps.

    A smaller `count` gives a prefix of the same episodes.
    """
    require_dm_control("collecting episodes")
    progress = Progress("episodes", count)
    with Child(env={"MUJOCO_GL": "disable"}) as child:
        for first in range(0, count, _BATCH_EPISODE_COUNT):
            size = min(_BATCH_EPISODE_COUNT, count - first)
            yield child.call(_collect_batch, size, (seed, first), timeout_s=_BATCH_TIMEOUT_S)
            progress.advance(size)


def collect_episodes(count: int, seed: int) -> Episodes:
    """Return the joint angles of `iterate_rollouts`."""
    qpos = np.concatenate([rollouts.qpos for rollouts in iterate_rollouts(count, seed)])
    return Episodes(qpos, np.full(count, COLLECTED_EPISODE_LENGTH))


def _collect_batch(count: int, seed: tuple[int, int]) -> Rollouts:
    import mujoco
    from dm_control import suite
    from mujoco import rollout

    generator = np.random.default_rng(seed)
    environment = suite.load("reacher", "hard", task_kwargs={"random": int(generator.integers(2**32))})
    initial_states, targets = [], []
    for _ in range(count):
        environment.reset()
        initial_states.append(environment.physics.get_state(mujoco.mjtState.mjSTATE_FULLPHYSICS))
        targets.append(environment.physics.named.model.geom_pos["target", :2].copy())
    actions = generator.uniform(-1, 1, (count, COLLECTED_EPISODE_LENGTH - 1, 2))
    model = environment.physics.model.ptr
    thread_data = [mujoco.MjData(model) for _ in range(get_core_count())]
    states, _ = rollout.rollout(model, thread_data, np.array(initial_states), actions.repeat(ACTION_REPEAT, axis=1))
    rows = np.concatenate([np.array(initial_states)[:, None], states[:, ACTION_REPEAT - 1 :: ACTION_REPEAT]], axis=1)
    actions = np.pad(actions, ((0, 0), (0, 1), (0, 0)), constant_values=np.nan)
    qpos, qvel = rows[..., 1:3].reshape(-1, 2), rows[..., 3:5].reshape(-1, 2)  # A state starts with the time.
    return Rollouts(qpos, qvel, actions.reshape(-1, 2), np.repeat(targets, COLLECTED_EPISODE_LENGTH, axis=0))
