"""The outcome of evaluating a pattern, and the tier and reward that follow from it."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from simyard.errors import InputError
from simyard.runtime.terminal import escape_surrogates

if TYPE_CHECKING:
    from simyard.garment.config import RewardConfig

Result = dict[str, Any]
"""The JSON that users get for one item; see docs/rewards.md."""
Tier = Literal["sim_ok", "sim_fail", "error"]

FAILED_REWARD = 0.2
DRAPED_REWARD = 0.3

RESULTS_FILE = "results.jsonl"

_HALF_REWARD_ERROR_CM = 8.0
_SHAPE_WEIGHT = 2.0
_AREA_WEIGHT_CM = 20.0
_STRAIN_WEIGHT_CM = 20.0
_FREE_STRAIN = 0.12
"""Fitted garments reach this strain."""
_FAILED_DRAPE_FACTOR = 0.4

NOT_JSON, INVALID_PATTERN, MISSING = "not_json", "invalid_pattern", "missing"
UNKNOWN_SAMPLE, UNREADABLE_TRUTH = "unknown_sample", "unreadable_truth"
TIMEOUT, WORKER_CRASH = "timeout", "worker_crash"
BAD_ITEM, BAD_BODY, BAD_SAMPLE, STORAGE = "bad_item", "bad_body", "bad_sample", "storage"

_ERROR_REWARDS = {
    **dict.fromkeys((TIMEOUT, WORKER_CRASH), FAILED_REWARD),
    **dict.fromkeys((BAD_ITEM, BAD_BODY, BAD_SAMPLE, STORAGE), 0.0),
}
"""The causes that say nothing about the pattern. They are never cached."""


class EvaluationResult(NamedTuple):
    """The part of a result that does not depend on the reward formula."""

    cause: str | None = None
    """One of the constants above, or the fail key of a drape."""
    reason: str | None = None
    sim_ok: bool = False
    chamfer_cm: float | None = None
    sim_s: float | None = None
    chamfer_s: float | None = None
    work_dir: str | None = None
    repairs: list[str] | None = None
    """What was repaired in the pattern before draping, if anything."""
    strain: float | None = None
    """None if there is no drape with finite positions. The fields below also need a ground truth."""
    shape_cm: float | None = None
    area_ratio: float | None = None
    f_score: float | None = None
    pattern_metrics: dict[str, float] | None = None
    truth_error: str | None = None
    """Why the sample's ground truth cannot be used, whether or not the drape passed."""

    def add_problem(self, problem: "EvaluationResult") -> "EvaluationResult":
        """Return a copy that also says why there is no ground truth. A failed drape keeps its own cause."""
        truth_error = problem.reason if problem.cause == UNREADABLE_TRUTH else None
        if self.sim_ok:
            return self._replace(cause=problem.cause, reason=problem.reason, truth_error=truth_error)
        return self._replace(reason=f"{self.reason}; also, {problem.reason}", truth_error=truth_error)


class EvaluationError(Exception):
    """Evaluating one item failed, for a cause that is not cached."""

    def __init__(self, cause: str, reason: str) -> None:
        super().__init__(cause, reason)
        self.result = EvaluationResult(cause, escape_surrogates(reason))


@contextmanager
def attribute_errors(cause: str) -> Iterator[None]:
    """Convert InputError to EvaluationError with `cause`."""
    try:
        yield
    except InputError as error:
        raise EvaluationError(cause, str(error)) from None


def compute_reward(evaluation: EvaluationResult, chamfer_max_m: float) -> float:
    if not evaluation.sim_ok:
        return _ERROR_REWARDS.get(evaluation.cause or "", FAILED_REWARD)
    if evaluation.chamfer_cm is None:
        return DRAPED_REWARD
    return DRAPED_REWARD + (1 - DRAPED_REWARD) * (1 - min(evaluation.chamfer_cm / 100 / chamfer_max_m, 1))


def compute_dense_reward(evaluation: EvaluationResult) -> float:
    """Return a reward from `FAILED_REWARD` to 1 that falls strictly with shape distance, area error and strain."""
    if evaluation.shape_cm is None or evaluation.area_ratio is None or evaluation.strain is None:
        return FAILED_REWARD
    error_cm = _SHAPE_WEIGHT * evaluation.shape_cm + _AREA_WEIGHT_CM * abs(math.log(evaluation.area_ratio))
    error_cm += _STRAIN_WEIGHT_CM * max(evaluation.strain - _FREE_STRAIN, 0)
    quality = (1 if evaluation.sim_ok else _FAILED_DRAPE_FACTOR) / (1 + error_cm / _HALF_REWARD_ERROR_CM)
    return FAILED_REWARD + (1 - FAILED_REWARD) * quality


def format_result(sample_id: str, evaluation: EvaluationResult, config: "RewardConfig", lookup_s: float) -> Result:
    tier: Tier = "error" if evaluation.cause in _ERROR_REWARDS else "sim_ok" if evaluation.sim_ok else "sim_fail"
    dense_reward, is_dense = round(compute_dense_reward(evaluation), 6), config.reward == "dense" and tier != "error"
    result: Result = {
        "sample_id": sample_id,
        "sim_ok": evaluation.sim_ok,
        "chamfer": None if evaluation.chamfer_cm is None else round(evaluation.chamfer_cm / 100, 6),
        "reward": dense_reward if is_dense else round(compute_reward(evaluation, config.chamfer_max), 4),
        "dense_reward": dense_reward,
        "tier": tier,
        "cause": evaluation.cause,
        "reason": evaluation.reason,
    }
    if evaluation.shape_cm is not None:
        result["dense_parts"] = {name: getattr(evaluation, name) for name in ("shape_cm", "area_ratio", "strain")}
        result["f_score"] = evaluation.f_score
    if evaluation.pattern_metrics:
        result["pattern_metrics"] = evaluation.pattern_metrics
    if evaluation.repairs:
        result["repairs"] = evaluation.repairs
    if evaluation.truth_error:
        result["truth_error"] = evaluation.truth_error
    if tier == "error":
        return result | {"error": evaluation.reason}
    stages = ("sim", evaluation.sim_s), ("gt_lookup", lookup_s if evaluation.sim_ok else None)
    timing = {
        name: round(value, 4) for name, value in (*stages, ("chamfer", evaluation.chamfer_s)) if value is not None
    }
    return result | {"work_dir": evaluation.work_dir, "timing_s": {"total": round(sum(timing.values()), 4)} | timing}


def is_scored(result: Result) -> bool:
    """Return whether the reward reflects the pattern, and not an error or a lack of ground truth."""
    has_truth = result["truth"] is not None and result["cause"] != UNREADABLE_TRUTH and not result.get("truth_error")
    return result["tier"] != "error" and has_truth


class ResultCounter:
    """Counts results by tier and by cause."""

    def __init__(self, results: Iterable[Result] = ()) -> None:
        self.tiers = Counter({"sim_ok": 0, "sim_fail": 0, "error": 0})
        self.causes: Counter[str] = Counter()
        self.unscored_count = 0
        self._reward_sum = 0.0
        for result in results:
            self.add(result)

    def add(self, result: Result) -> None:
        self.tiers[result["tier"]] += 1
        if result["cause"]:
            self.causes[result["cause"]] += 1
        if is_scored(result):
            self._reward_sum += result["reward"]
        else:
            self.unscored_count += 1

    def get_counts(self) -> dict[str, dict[str, int]]:
        return {"tiers": dict(self.tiers), "causes": dict(self.causes)}

    @property
    def mean_reward(self) -> float | None:
        """The mean over the results for which `is_scored` holds."""
        scored_count = self.tiers.total() - self.unscored_count
        return round(self._reward_sum / scored_count, 4) if scored_count else None

    def __str__(self) -> str:
        tiers, causes = (
            ", ".join(f"{count:,} {name}" for name, count in counts.most_common() if count)
            for counts in (self.tiers, self.causes)
        )
        return f"{tiers or 'no items'}; mean reward {self.mean_reward}" + f"; causes: {causes}" * bool(causes)
