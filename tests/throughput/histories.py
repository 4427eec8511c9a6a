"""Test histories: two real ones, and simulated ones with similar noise."""

from datetime import UTC, datetime, timedelta

import numpy as np

from simyard.throughput.records import Measurement, Rate, Run


def _expand_run_lengths(text):
    return [
        1000.0 * int(rate)
        for rate, _, repeat_count in (word.partition("x") for word in text.split())
        for _ in range(int(repeat_count or 1))
    ]


# Thousands of env steps a second in the first 141 of mjlab's published nightly runs. 254x3 is three in a row.
GO1 = _expand_run_lengths("""
    254x3 255 254 255 252x5 251 253x2 252 255 256 255x2 253 252 253 255x2 254x4 255x2 254x2 260x6 230 258x5 257x2
    258x4 249x5 248 247 248x2 247x4 246 200x3 190 200 199x2 189 199 200 199x2 200x2 198 200x2 190 200x4 190 200
    268x3 267 268x7 269 267x2 268 250 267 268x3 250x2 268x4 250 267 268 249 268x3 267x2 250 271 270 252 271x5 272
    271x4 270 272 271x2
""")
YAM = _expand_run_lengths("""
    445x2 444x3 445x2 444 446 445 446 445x4 444 445x3 444 445x4 444x3 445x3 444x2 478x2 477x2 475x2 403 404x2
    396x2 395x3 396 395 396 395 393x3 392x3 391 392x2 390 388x2 389 387 389 390x3 389x9 392 390 392 391x2 392x2
    391 392x2 391 819 823 817 826 818 820 829 821 830 819 811 813 811 810 812x2 810 811x2 813x3 811x2 810 811
    808x2 805 806 807x2 808 806x2 808 807 808 806 808x2 809 811 808x2 807 810 809x2 808x2 810 808
""")


def simulate_history(generator, runs, *, noise=0.004, transient_rate=0.08, drop=0.0, drop_at=0):
    """Return rates like Go1's: noise, drift, transient drops of 5 to 8% for one or two runs, and rare larger ones."""
    level = np.cumsum(generator.normal(0, 0.012, runs) * (generator.random(runs) < 0.03)).clip(-0.02, 0.02)
    transient_drops = np.zeros(runs)
    for start in np.flatnonzero(generator.random(runs) < transient_rate):
        transient_drops[start : start + 1 + (generator.random() < 0.2)] = generator.uniform(0.05, 0.08)
    transient_drops[generator.random(runs) < transient_rate / 12] = 0.12
    drop_factor = 1 - drop * (np.arange(runs) >= drop_at)
    return (250e3 * (1 + level) * (1 - transient_drops) * drop_factor * (1 + generator.normal(0, noise, runs))).tolist()


def create_mjlab_entries(**rates_by_task):
    """Return nightly entries in the format of mjlab's script."""
    return [
        {
            "created_at": (datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=night)).isoformat(),
            "commit": f"c{night:06x}",
            "results": [
                {"task": task, "num_envs": 4096, "num_steps": 200, "decimation": 4}
                | {"physics_sps": 2 * rate, "env_sps": rate, "overhead_pct": 50.0}
                for task, rate in zip(rates_by_task, rates, strict=True)
            ],
        }
        for night, rates in enumerate(zip(*rates_by_task.values(), strict=True))
    ]


def create_run(night, rate=100.0, **fields):
    fields = {"task": "Go1", "num_envs": 4096, "num_steps": 200, "machine": "desk", "commit": f"c{night}"} | fields
    created_at = datetime(2027, 1, 1, tzinfo=UTC) + timedelta(days=night)
    return Run(id=str(night), created_at=created_at, results=[Measurement(rate=Rate.from_samples([rate]), **fields)])
