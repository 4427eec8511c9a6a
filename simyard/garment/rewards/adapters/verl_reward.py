"""A reward function for verl, which calls it with one sample at a time."""

import asyncio
import threading
from concurrent.futures import Future
from functools import cache
from typing import Any

from simyard.garment.rewards import results
from simyard.garment.rewards.client import get_default_url
from simyard.garment.rewards.grpo import GarmentReward
from simyard.garment.rewards.results import Result

_BATCH_WINDOW_S = 0.01


class _CallBatcher:
    """Sends the calls that arrive within `_BATCH_WINDOW_S` as one batch. Several batches may be in flight."""

    def __init__(self, reward: GarmentReward) -> None:
        self.reward, self._lock = reward, threading.Lock()
        self._pending: list[tuple[str, str, Future[Result]]] = []

    def submit(self, completion: str, sample_id: str) -> Future[Result]:
        future: Future[Result] = Future()
        future.set_running_or_notify_cancel()
        with self._lock:
            if not self._pending:
                timer = threading.Timer(_BATCH_WINDOW_S, self._score_pending)
                timer.daemon = True
                timer.start()
            self._pending.append((completion, sample_id, future))
        return future

    def _score_pending(self) -> None:
        with self._lock:
            calls, self._pending = self._pending, []
        completions, sample_ids, futures = zip(*calls, strict=True)
        try:
            scores = self.reward.score_completions(completions, sample_ids)
        except Exception as error:
            for future in futures:
                future.set_exception(error)
        else:
            for future, score in zip(futures, scores, strict=True):
                future.set_result(score)


_batchers_lock = threading.Lock()


@cache
def _create_batcher(server: str, **options: Any) -> _CallBatcher:
    return _CallBatcher(GarmentReward(server, **options))


def _get_batcher(options: dict[str, Any]) -> _CallBatcher:
    """Return the batcher of these options. verl adds arguments of its own, which are ignored."""
    reward_options = {name: options[name] for name in ("not_json", "invalid_pattern", "on_failure") if name in options}
    with _batchers_lock:
        return _create_batcher(options.get("server") or get_default_url(), **reward_options)


def _format_score(batcher: _CallBatcher, result: Result) -> dict[str, float]:
    """Return the same keys for every sample, since verl stacks them into columns."""
    reward = batcher.reward.get_reward(result)
    return {
        "score": results.FAILED_REWARD if reward is None else reward,
        **{
            tier: float(result["tier"] == tier)
            for tier in ("sim_ok", results.NOT_JSON, results.INVALID_PATTERN, "error")
        },
    }


def compute_score(
    data_source: str, solution_str: str, ground_truth: str, extra_info: object = None, **options: Any
) -> dict[str, float]:
    """Return a completion's reward as `score`, and whether it is in each tier, as 0 or 1. It is thread-safe.

    Args:
        data_source: Ignored.
        solution_str: The completion.
        ground_truth: The sample's id.
        extra_info: Ignored.
        **options: `server`, `not_json`, `invalid_pattern` and `on_failure` of `GarmentReward`. A timeout or a crash
            earns a failed drape's reward, unless `on_failure` is `raise`.

    Raises:
        RewardServerError: If the server is unreachable or misconfigured, or the sample has no usable ground truth.
    """
    batcher = _get_batcher(options)
    return _format_score(batcher, batcher.submit(solution_str, ground_truth).result())


async def compute_score_async(
    data_source: str, solution_str: str, ground_truth: str, extra_info: object = None, **options: Any
) -> dict[str, float]:
    """Return what `compute_score` does. With it, verl's reward loop is not limited by its thread count."""
    batcher = _get_batcher(options)
    return _format_score(batcher, await asyncio.wrap_future(batcher.submit(solution_str, ground_truth)))
