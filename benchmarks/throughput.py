"""The harness beside a bare loop, the detector beside other rules: `python -m benchmarks.throughput [harness] [rules]`.

Peers that are not installed (apache-otava, asv, ruptures) are left out.
"""

import sys
import time
from importlib.util import find_spec
from statistics import median

import numpy as np

from simyard.cli.output import format_table
from simyard.throughput.analysis.change_points import find_change_points
from simyard.throughput.harness import time_loop
from simyard.throughput.workloads import Setup
from tests.throughput.histories import GO1, YAM, simulate_history

DROP_HISTORY_COUNT = 300
STABLE_HISTORY_COUNT = 40


def bench_harness():
    from simyard.throughput.workloads.control_suite import ControlSuiteWorkload
    from simyard.throughput.workloads.gym_vector import GymVectorWorkload

    cases = [
        (ControlSuiteWorkload, "reacher-hard", 1),
        (ControlSuiteWorkload, "humanoid-walk", 1),
        (GymVectorWorkload, "CartPole-v1", 16),
    ]
    for workload_class, task, num_envs in cases:
        workload, ratios = workload_class(Setup(task, num_envs, num_steps=200)), []
        for _ in range(101):
            workload.reset()
            harness_s = time_loop(workload)[1]
            workload.reset()
            env, actions = workload.env, workload._action_sequence
            started_s = time.perf_counter()
            for action in actions:
                env.step(action)
            ratios.append(harness_s / (time.perf_counter() - started_s))
        print(f"{task}: the harness adds {100 * (median(ratios) - 1):+.1f}% to a bare loop of env.step")


def detect_with_simyard(rates):
    return [change.start for change in find_change_points(rates) if change.change_pct < 0]


def create_previous_run_detector(ratio):
    return lambda rates: [run for run in range(1, len(rates)) if rates[run] < ratio * rates[run - 1]]


def detect_three_low_runs(rates):
    low_runs = [
        run for run in range(10, len(rates) - 2) if max(rates[run : run + 3]) < 0.95 * median(rates[run - 10 : run])
    ]
    return [run for run in low_runs if run - 1 not in low_runs]


def detect_with_z_score(rates):
    """Apply Bencher's z-score test over a window of 30 runs."""
    windows = ((run, rates[max(run - 30, 0) : run]) for run in range(10, len(rates)))
    low_runs = [run for run, window in windows if rates[run] < np.mean(window) - 3 * np.std(window)]
    return [run for run in low_runs if run - 1 not in low_runs]


def create_otava_detector(min_magnitude):
    def rule(rates):
        from otava.analysis import compute_change_points

        points = compute_change_points(rates, min_magnitude=min_magnitude)[0]
        return [point.index for point in points if point.stats.mean_2 < point.stats.mean_1]

    return rule


def detect_with_asv(rates):
    from asv.step_detect import detect_regressions, detect_steps

    detections = detect_regressions(detect_steps([1 / rate for rate in rates]), threshold=0.05)[2]
    return [first for _, first, *_ in detections or ()]


def create_pelt_detector(penalty):
    def rule(rates):
        from ruptures import KernelCPD

        levels = np.log(rates)
        ends = [0, *KernelCPD("linear", min_size=3).fit(levels).predict(pen=penalty)]
        segments = zip(ends, ends[1:], ends[2:], strict=False)
        return [
            split
            for start, split, end in segments
            if np.median(levels[split:end]) < np.median(levels[start:split]) - 0.05
        ]

    return rule


def count_alarms(rule, rates):
    """Count alarms over every prefix of `rates`, as a nightly check would. Alarms within two runs count once."""
    alarms = sorted({run for night in range(10, len(rates) + 1) for run in rule(rates[:night])})
    return sum(run - 1 not in alarms and run - 2 not in alarms for run in alarms)


def format_alarm_rate(rule, histories):
    return f"{500 / 141 * np.mean([count_alarms(rule, rates) for rates in histories]):.2f}"


def bench_rules():
    rules = {
        "simyard": detect_with_simyard,
        "twice as bad as the previous run": create_previous_run_detector(0.5),
        "5% below the previous run": create_previous_run_detector(0.95),
        "three runs 5% below the median of ten": detect_three_low_runs,
        "three deviations below a window of 30": detect_with_z_score,
    }
    peers = {
        "otava": {"Otava's defaults": create_otava_detector(0), "Otava, at least 5%": create_otava_detector(0.05)},
        "asv": {"asv": detect_with_asv},
        "ruptures": {
            f"ruptures' PELT, penalty {penalty}, at least 5%": create_pelt_detector(penalty)
            for penalty in (0.015, 0.02, 0.025)
        },
    }
    rules |= {
        name: rule for package, peer_rules in peers.items() if find_spec(package) for name, rule in peer_rules.items()
    }
    generator, rows = np.random.default_rng(2027), []
    starts = generator.integers(20, 100, DROP_HISTORY_COUNT)
    dropped = [simulate_history(generator, start + 3, drop=0.1, drop_at=start) for start in starts]
    stable = [simulate_history(generator, 141) for _ in range(STABLE_HISTORY_COUNT)]
    noisy = [simulate_history(generator, 141, noise=0.04) for _ in range(STABLE_HISTORY_COUNT // 4)]
    for name, rule in rules.items():
        detections = sum(
            any(abs(run - start) <= 1 for run in rule(rates)) for start, rates in zip(starts, dropped, strict=True)
        )
        rows.append(
            {
                "rule": name,
                "10% drops found in 3 runs": f"{100 * detections / DROP_HISTORY_COUNT:.1f}%",
                "false alarms in 500 runs": format_alarm_rate(rule, stable),
                "at 4% noise": format_alarm_rate(rule, noisy),
                "Go1 (64)": " ".join(map(str, rule(GO1))),
                "Yam (38)": " ".join(map(str, rule(YAM))),
            }
        )
    print(format_table(rows))


if __name__ == "__main__":
    for part in sys.argv[1:] or ["harness", "rules"]:
        globals()[f"bench_{part}"]()
