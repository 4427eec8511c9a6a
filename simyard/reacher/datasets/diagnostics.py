"""Statistics that compare episodes with the Gaussian, slowly mixing angles that the theory assumes.

An undefined statistic, as for a joint that never moves, is None.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from simyard.reacher.datasets.episodes import JOINTS, Episodes

SHAPIRO_SAMPLE_SIZE = 5000


def _compute_correlation(first: NDArray[np.float64], second: NDArray[np.float64]) -> float | None:
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else None


def compute_diagnostics(episodes: Episodes, delta: int) -> dict[str, float | None]:
    """Return the statistics of meta.json, in its order, over every pair that is `delta` steps apart."""
    sampler = np.random.RandomState(0)  # The original's generator, as it would be if it were seeded.
    statistics: dict[str, float | None] = {}
    for joint, first, second in zip(JOINTS, *(member.T for member in episodes.get_pairs(delta)), strict=True):
        sample = sampler.choice(first, min(SHAPIRO_SAMPLE_SIZE, len(first)), replace=False)
        has_variance = len(sample) >= 3 and np.ptp(sample) > 1e-9
        statistics |= {
            f"rho_{joint}": _compute_correlation(first, second),
            f"skew_{joint}": float(stats.skew(first)) if has_variance else None,
            f"kurtosis_{joint}": float(stats.kurtosis(first)) if has_variance else None,
            f"shapiro_p_{joint}": float(stats.shapiro(sample).pvalue) if has_variance else None,
        }
    shoulder, wrist = statistics["rho_shoulder"], statistics["rho_wrist"]
    return statistics | {"rho_mean": None if shoulder is None or wrist is None else (shoulder + wrist) / 2}


def compute_correlation_curve(episodes: Episodes, delta: int) -> dict[str, list[float | None]]:
    """Return each joint's correlation at `delta` and at every power of two that the episodes allow."""
    deltas = sorted({delta, *(2**power for power in range(int(episodes.lengths.max() - 1).bit_length()))})
    correlations = [
        list(map(_compute_correlation, *(member.T for member in episodes.get_pairs(step)))) for step in deltas
    ]
    return {"delta": list(deltas)} | {
        joint: [pair[index] for pair in correlations] for index, joint in enumerate(JOINTS)
    }
