"""A reward function for TRL's GRPOTrainer."""

import logging
import os
import re
import sys
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any, Literal

from simyard.garment.rewards import results
from simyard.garment.rewards.client import DEFAULT_URL, RewardClient, RewardServerError
from simyard.garment.rewards.results import Result

log = logging.getLogger(__name__)

_TRANSIENT_CAUSES = (results.TIMEOUT, results.WORKER_CRASH)
_REASONING_TAG = re.compile(r"[<\[](/?)(?:think|thinking|thought|reasoning)[>\]]", re.IGNORECASE)
_ANSWER_BLOCK = re.compile(r"<answer>(.*?)(?:</answer>|\Z)", re.DOTALL | re.IGNORECASE)
_CODE_BLOCK = re.compile(r"```\w*(.*?)(?:```|\Z)", re.DOTALL)

_GroupedReward = tuple[object, float | None]
"""A completion's prompt and sample id, and its reward."""


def extract_pattern(completion: str) -> str:
    """Return the pattern text in a completion.

    Reasoning is dropped first; an unclosed reasoning block runs to the end. Of the rest, the last `<answer>` block is
    taken if there is one, and of that, the last Markdown code block if there is one.
    """
    start, end = 0, len(completion)
    for tag in _REASONING_TAG.finditer(completion):
        start, end = (tag.end(), len(completion)) if tag[1] else (start, min(end, tag.start()))
    text = completion[start:end]
    for block in (_ANSWER_BLOCK, _CODE_BLOCK):
        text = [text, *filter(str.strip, block.findall(text))][-1]
    return text


class GarmentReward:
    """Rewards each completion, as a pattern, against the sample that its row of the data set names.

    Args:
        server: The reward server's address, or a client.
        not_json: The reward of text that does not parse.
        invalid_pattern: The reward of JSON that is not a valid pattern.
        id_column: The data set's column of sample ids.
        to_pattern: Maps the text of a completion's last assistant message, reasoning included, to specification text.
        on_failure: What a drape that times out or crashes gets. `mean`: the mean reward of the same prompt's other
            completions on all ranks, which gives it no advantage, or None if that mean is unknown. `none`: None, which
            TRL counts as 0 if there is a second reward function. `raise`: RewardServerError.
    """

    def __init__(
        self,
        server: str | RewardClient = DEFAULT_URL,
        *,
        not_json: float = 0.0,
        invalid_pattern: float = 0.1,
        id_column: str = "sample_id",
        to_pattern: Callable[[str], str] = extract_pattern,
        on_failure: Literal["mean", "none", "raise"] = "mean",
    ) -> None:
        if not (not_json < results.FAILED_REWARD and invalid_pattern < results.FAILED_REWARD):
            raise ValueError(
                f"not_json ({not_json}) and invalid_pattern ({invalid_pattern}) must be below "
                f"a failed drape's {results.FAILED_REWARD}"
            )
        if on_failure not in ("mean", "none", "raise"):
            raise ValueError(f"on_failure must be mean, none or raise, not {on_failure!r}")
        self.__name__ = "garment_reward"  # TRL logs a reward under its function's name.
        self._client = RewardClient(server) if isinstance(server, str) else server
        self._invalid_rewards = {results.NOT_JSON: not_json, results.INVALID_PATTERN: invalid_pattern}
        self._id_column, self._to_pattern, self._on_failure = id_column, to_pattern, on_failure

    def __call__(
        self, prompts: Sequence[Any] | None = None, completions: Sequence[Any] = (), **columns: Any
    ) -> list[float | None]:
        """Return one reward for each completion.

        Raises:
            RewardServerError: If the server is unreachable or misconfigured, or a sample has no usable ground truth.
        """
        if self._id_column not in columns:
            raise ValueError(f"the data set needs a column named {self._id_column}, or pass id_column")
        sample_ids = columns[self._id_column]
        scores = self.score_completions(completions, sample_ids)
        if log_metric := columns.get("log_metric"):
            for name in (*self._invalid_rewards, "sim_fail", results.UNKNOWN_SAMPLE, results.UNREADABLE_TRUTH, "error"):
                log_metric(f"garment/{name}", fmean(name in (score.get("cause"), score["tier"]) for score in scores))

        rewards = [self.get_reward(score) for score in scores]
        if self._on_failure != "mean":
            return rewards
        groups = zip(prompts or [None] * len(rewards), sample_ids, strict=True)
        local_rewards: list[_GroupedReward] = list(zip(groups, rewards, strict=True))
        all_rewards = _gather_rewards(local_rewards, in_trainer="trainer_state" in columns)
        return [
            _compute_group_mean(group, all_rewards) if reward is None else reward for group, reward in local_rewards
        ]

    def score_completions(self, completions: Sequence[Any], sample_ids: Sequence[str]) -> list[Result]:
        """Return each completion's result. That of invalid text has its cause as its `tier`."""
        texts = [self._to_pattern(_get_assistant_text(completion)) for completion in completions]
        items = list(zip(texts, sample_ids, strict=True))
        causes = [_find_schema_error(text) for text, _ in items]
        valid_items = [item for item, cause in zip(items, causes, strict=True) if not cause]
        responses = iter(self._client.score_batch(valid_items))
        return [{"tier": cause, "cause": cause} if cause else _set_invalid_tier(next(responses)) for cause in causes]

    def get_reward(self, result: Result) -> float | None:
        """Return a result's reward, or None after a timeout or a crash. Raises RewardServerError for other errors."""
        # A failed drape's cause is its fail key, so an unknown id then shows only as a null `truth`.
        has_no_truth = result.get("truth", "") is None or result.get("cause") == results.UNREADABLE_TRUTH
        if result["tier"] != "error" and not has_no_truth:
            return self._invalid_rewards.get(result["tier"], result.get("reward"))
        message = f"sample {result['sample_id']!r} could not be scored: {result.get('error') or result['reason']}"
        if self._on_failure == "raise" or has_no_truth or result.get("cause") not in _TRANSIENT_CAUSES:
            raise RewardServerError(message)
        log.warning("%s", message)
        return None


def _gather_rewards(local_rewards: list[_GroupedReward], *, in_trainer: bool) -> list[_GroupedReward]:
    """Return the rewards of all ranks, or nothing if other ranks exist and cannot be asked.

    Only a trainer is known to call the reward function on every rank, which a collective operation requires.
    """
    distributed = sys.modules.get("torch.distributed")
    if not (distributed and distributed.is_available() and distributed.is_initialized()):
        return local_rewards if os.environ.get("WORLD_SIZE", "1") == "1" else []
    if (rank_count := distributed.get_world_size()) == 1:
        return local_rewards
    rewards_by_rank: list[list[_GroupedReward]] = [[] for _ in range(rank_count)]
    if in_trainer:
        distributed.all_gather_object(rewards_by_rank, local_rewards)
    return [reward for rewards in rewards_by_rank for reward in rewards]


def _compute_group_mean(group: object, rewards: list[_GroupedReward]) -> float | None:
    group_rewards = [reward for other_group, reward in rewards if other_group == group and reward is not None]
    return fmean(group_rewards) if group_rewards else None


def _get_assistant_text(completion: Any) -> str:
    """Return a completion's text; for a list of messages, that of the last assistant message."""
    if isinstance(completion, str):
        return completion
    messages = [message for message in completion if message.get("role", "assistant") == "assistant"]
    content = (messages and messages[-1].get("content")) or ""
    if isinstance(content, str):
        return content
    return "".join(part.get("text", "") for part in content if part.get("type", "text") == "text")


def _find_schema_error(text: str) -> str | None:
    """Return the cause if the text fails the syntax or schema checks. The server checks the geometry."""
    from simyard.garment.patternfiles import PatternError, PatternSyntaxError, parse_specifications

    try:
        parse_specifications(text)
    except PatternError as error:
        return results.NOT_JSON if isinstance(error, PatternSyntaxError) else results.INVALID_PATTERN
    return None


def _set_invalid_tier(result: Result) -> Result:
    """Give a pattern that the server rejected the same tier as one that was rejected locally."""
    is_invalid = result.get("cause") in (results.NOT_JSON, results.INVALID_PATTERN)
    return result | {"tier": result["cause"]} if is_invalid else result
