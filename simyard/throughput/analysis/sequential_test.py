"""The verdict on a series of paired rounds. It stays valid although it is examined after every round."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import expm1, inf, log1p, sqrt
from statistics import fmean, pvariance
from typing import Literal

Verdict = Literal["slower", "faster", "unchanged", "undecided"]

ERROR_RATE = 0.01
_PRIOR_PRECISION = 0.02
"""Tunes the interval for changes of several standard deviations, which three to ten rounds decide."""


@dataclass(frozen=True)
class Estimate:
    """A mean log ratio, the radius of its confidence interval, and the verdict."""

    mean: float
    radius: float
    verdict: Verdict

    @property
    def change_pct(self) -> float:
        return 100 * expm1(self.mean)

    @property
    def interval_pct(self) -> tuple[float, float] | None:
        """None while there are too few rounds to bound the change."""
        if self.radius > 10:
            return None
        return 100 * expm1(self.mean - self.radius), 100 * expm1(self.mean + self.radius)


def estimate_change(log_ratios: Sequence[float], min_change_pct: float, error_rate: float = ERROR_RATE) -> Estimate:
    """Judge the rounds' log ratios of head rate to base rate.

    A change needs an interval that excludes zero, and an estimate over half of `min_change_pct`. A smaller estimate
    is `unchanged` once the interval excludes `min_change_pct` in both directions.
    """
    mean, radius = fmean(log_ratios), _compute_radius(log_ratios, error_rate)
    min_change = -log1p(-min_change_pct / 100)
    verdict: Verdict = "undecided"
    if abs(mean) > max(radius, min_change / 2):
        verdict = "slower" if mean < 0 else "faster"
    elif abs(mean) + radius < min_change:
        verdict = "unchanged"
    return Estimate(mean, radius, verdict)


def _compute_radius(values: Sequence[float], error_rate: float) -> float:
    """Return the radius of a confidence sequence for the mean of Gaussian `values` of unknown variance.

    It inverts the t-test's likelihood ratio, mixed over a Gaussian prior on the effect size. That ratio is a
    martingale, so the chance that any of the intervals ever misses the mean is at most `error_rate`.
    """
    count = len(values)
    weight = count + _PRIOR_PRECISION
    bound = (error_rate**2 * _PRIOR_PRECISION / weight) ** (1 / count)
    denominator = bound * weight - _PRIOR_PRECISION
    return sqrt(pvariance(values) * weight * (1 - bound) / denominator) if denominator > 0 else inf
