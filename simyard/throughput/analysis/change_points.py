"""Online detection of sustained level changes in a series of rates.

Runs are processed in order, so a later run never retracts a drop. Machines have transient drops of up to 8% that
last one or two runs, so a change must be larger or last longer than those.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import exp, log, sqrt
from statistics import median

LARGE_CHANGE_RUNS = 3
_LARGE_CHANGE_FACTOR = 1.7
"""A change of this many times the threshold needs `LARGE_CHANGE_RUNS`, and a smaller one `_SMALL_CHANGE_RUNS`."""
_SMALL_CHANGE_RUNS = 6
_INTERMITTENT_RUNS, _INTERMITTENT_MISSES = 12, 4
"""The window and the allowed exceptions for a change that affects only two runs in three."""

BASELINE_RUNS = 3
RECENT_RUNS = 9
_ANCHOR_RUNS = 30
_SIZING_RUNS = 5
_NOISE_RUNS = 60
_RUN_SIGMAS = 1.8
_MEDIAN_SIGMAS = 2.6
_MAX_TRANSIENT_DROP = 0.087


@dataclass(frozen=True)
class ChangePoint:
    start: int
    """The index of the first run at the new level."""
    confirmed_index: int
    """The index of the run that confirmed it."""
    before: float
    after: float
    is_unresolved: bool
    """Whether it is a drop that has not recovered."""
    recovery_level: float
    """The level that a drop must pass to be resolved."""

    @property
    def change_pct(self) -> float:
        return 100 * (self.after / self.before - 1)


def find_change_points(rates: Sequence[float], min_change_pct: float = 5.0) -> list[ChangePoint]:
    """Return every sustained drop and rise of at least `min_change_pct`, in order."""
    log_rates, min_change = [log(rate) for rate in rates], -log(1 - min_change_pct / 100)
    detections: list[tuple[int, int, float, float]] = []
    segment_start = 0
    for index in range(len(log_rates)):
        if change := _detect_change(log_rates, segment_start, index, min_change):
            start, before, threshold = change
            is_brief_rise = detections and detections[-1][2] < before and start - segment_start < _SMALL_CHANGE_RUNS
            if is_brief_rise and abs(median(log_rates[start : index + 1]) - detections[-1][2]) < threshold:
                detections.pop()  # A brief rise does not set a new baseline.
            else:
                detections.append((start, index, before, threshold))
            segment_start = detections[-1][0] if detections else 0
    ends = [start for start, *_ in detections[1:]] + [len(log_rates)]
    levels_after = [
        median(log_rates[start : min(start + _SIZING_RUNS, end)])
        for (start, *_), end in zip(detections, ends, strict=False)
    ]
    latest_level = (
        max(log_rates[-1], median(log_rates[max(segment_start, len(log_rates) - _SIZING_RUNS) :])) if log_rates else 0.0
    )
    changes = []
    for detection_index, (start, confirmed_index, before, threshold) in enumerate(detections):
        after = levels_after[detection_index]
        best_later_level = max([latest_level, *levels_after[detection_index + 1 :]])
        recovery_level = before - min(threshold, (before - after) / 2)
        is_unresolved = after < before and best_later_level <= recovery_level
        changes.append(ChangePoint(start, confirmed_index, exp(before), exp(after), is_unresolved, exp(recovery_level)))
    return changes


def _detect_change(
    log_rates: list[float], segment_start: int, index: int, min_change: float
) -> tuple[int, float, float] | None:
    """Return the start, previous level and threshold of a change that the runs up to `index` confirm, or None."""
    large_change = _LARGE_CHANGE_FACTOR * min_change
    for count, misses, min_median in (
        (_SMALL_CHANGE_RUNS, 0, min_change),
        (LARGE_CHANGE_RUNS, 0, large_change),
        (_INTERMITTENT_RUNS, _INTERMITTENT_MISSES, large_change),
    ):
        start = index + 1 - count
        if start - segment_start < BASELINE_RUNS:
            continue
        # A fixed baseline from the segment's first runs detects gradual drift.
        anchor = median(log_rates[segment_start : min(segment_start + _ANCHOR_RUNS, start)])
        recent = median(log_rates[max(segment_start, start - RECENT_RUNS) : start])
        for sign, level in ((-1, max(anchor, recent)), (1, min(anchor, recent))):
            shifts = [sign * (value - level) for value in log_rates[start : index + 1]]
            if (min_shift := min(shifts[0], sorted(shifts)[misses])) <= min_change:
                continue
            noise = _estimate_noise(log_rates[max(start - _NOISE_RUNS, 0) : start])
            threshold = max(min_change, _RUN_SIGMAS * noise)
            if min_shift > threshold and median(shifts) > max(min_median, _MEDIAN_SIGMAS * noise):
                start = _find_onset(log_rates, segment_start, start, index, level)
                just_before = median(log_rates[max(segment_start, start - _SIZING_RUNS) : start])
                is_step = sign * (median(log_rates[start : index + 1]) - just_before) > threshold
                return start, just_before if is_step else level, threshold
    return None


def _find_onset(log_rates: list[float], segment_start: int, start: int, index: int, old_level: float) -> int:
    """Return the first run near the new level, excluding a transient drop just before it."""
    new_level = median(log_rates[max(start, index - 2) : index + 1])
    while start > segment_start + 1 and abs(log_rates[start - 1] - new_level) < abs(log_rates[start - 1] - old_level):
        start -= 1
    tolerance = max(abs(new_level - old_level) / 8, 3 * _estimate_noise(log_rates[max(start - _NOISE_RUNS, 0) : start]))
    while start < index - 1 and abs(log_rates[start] - old_level) < min(
        abs(new_level - old_level) - tolerance, _MAX_TRANSIENT_DROP
    ):
        start += 1
    return start


def _estimate_noise(log_rates: list[float]) -> float:
    """Return a standard deviation that is robust to outliers and level changes, inflated for short series."""
    differences = sorted(abs(b - a) for lag in (1, 2, 3) for a, b in zip(log_rates, log_rates[lag:], strict=False))
    # For Gaussian noise, 30% of the differences between two runs are below 0.545 deviations.
    return differences[int(0.3 * len(differences))] / 0.545 * (1 + 2 / sqrt(len(log_rates))) if differences else 0.0
