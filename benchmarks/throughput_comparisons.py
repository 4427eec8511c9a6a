"""`throughput compare` and `bisect` beside asv and pyperf, on real workloads with a known slowdown.

    python -m benchmarks.throughput_comparisons RESULTS.jsonl --peers VENV --cycles 10

VENV is an environment with asv and pyperf. Each trial is appended to RESULTS.jsonl, and `--cycles 0` prints the table
of an existing file. A slow commit runs extra, uncounted steps of the same simulator, so the drop is known. The
peers' settings give `compare`'s peers about twice its time, and `asv find` about the same time as `bisect`.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import time
from collections import Counter, defaultdict
from math import log1p
from pathlib import Path
from statistics import fmean, stdev
from tempfile import TemporaryDirectory

from simyard.cli.output import format_table
from simyard.throughput.analysis.sequential_test import estimate_change
from tests.throughput.repositories import Repository

WORKLOADS = {
    "CartPole-v1": ("gym_vector", "GymVectorWorkload", 16),
    "Pendulum-v1": ("gym_vector", "GymVectorWorkload", 16),
    "cheetah-run": ("control_suite", "ControlSuiteWorkload", 1),
}
STEP_COUNT, COMMIT_COUNT = 200, 64
WORKLOAD_SOURCE = """
from simyard.throughput.workloads import Setup
from simyard.throughput.workloads.{module} import {class_name} as Simulator

NOTE = {note!r}


class Slowed(Simulator):
    pending_steps = 0.0

    def __init__(self, setup=None):
        super().__init__(Setup({task!r}, {num_envs}, {step_count}))

    def step(self):
        self.pending_steps += {extra_steps}
        if self.pending_steps >= 1:
            self.pending_steps -= 1
            super().step()
        return super().step()
"""
# Both peers get CPU time, which is not their default but is their best setting under load.
PEER_SOURCE = f"""
import os, sys, time
sys.path += {sys.path!r}
sys.path.insert(0, os.environ.get("WORKLOAD_DIRECTORY") or os.environ.get("ASV_ENV_DIR", ""))


class Suite:
    timer, rounds, repeat, sample_time = time.process_time, 1, (10, 1000, 5.0), 0.02

    def setup(self):
        from workload import Slowed

        self.workload = getattr(self, "workload", None) or Slowed()
        self.workload.reset()

    def time_loop(self):
        for _ in range({STEP_COUNT}):
            self.workload.step()


def time_loops(count, suite=Suite()):
    total_s = 0
    for _ in range(count):
        suite.setup()
        started_s = time.process_time()
        suite.time_loop()
        total_s += time.process_time() - started_s
    return total_s


if __name__ == "__main__":
    import pyperf

    pyperf.Runner().bench_time_func("loop", time_loops)
else:
    del time_loops
"""


class Trials:
    """Runs each tool as a command, in one repository to which every trial adds commits."""

    def __init__(self, directory, peers):
        self.repository, self.peers = Repository(directory), peers
        asv_config = {
            "version": 1,
            "repo": ".",
            "branches": ["main"],
            "environment_type": "virtualenv",
            "build_command": [],
            "install_command": ["/bin/cp {build_dir}/workload.py {env_dir}/workload.py"],
            "uninstall_command": ["/bin/rm -rf {env_dir}/__pycache__"],
        }
        files = {
            "asv.conf.json": json.dumps(asv_config),
            "benchmarks/__init__.py": "",
            "benchmarks/peer.py": PEER_SOURCE,
        }
        self.repository.commit_files(files)
        self.run_command(peers / "bin/asv", "machine", "--yes")
        self.run_command(peers / "bin/asv", "setup")

    def commit_workload(self, task, drop):
        """Commit a workload whose rate is lower by the fraction `drop`, with an unused constant of random size."""
        module, class_name, num_envs = WORKLOADS[task]
        fields = {"note": "x" * random.randrange(2000), "step_count": STEP_COUNT, "extra_steps": drop / (1 - drop)}
        source = WORKLOAD_SOURCE.format(module=module, class_name=class_name, task=task, num_envs=num_envs, **fields)
        return self.repository.commit_files({"workload.py": source})

    def run_command(self, *command, **variables):
        environment = os.environ | {"MUJOCO_GL": "disable", "HOME": str(self.repository.path)} | variables
        options = {"cwd": self.repository.path, "env": environment, "capture_output": True, "text": True}
        completed = subprocess.run(command, **options)
        if "Traceback" in completed.stderr or not completed.stdout:
            raise RuntimeError(completed.stdout + completed.stderr)
        return completed.stdout

    def run_simyard(self, *arguments):
        command = [sys.executable, "-m", "simyard", "throughput", *arguments, "--tasks", "workload.py:Slowed"]
        return json.loads(self.run_command(*command, "--json"))

    def compare_with_simyard(self, base, head):
        [comparison] = self.run_simyard("compare", "--base", base, "--head", head)["comparisons"]
        return comparison["verdict"], comparison

    def compare_with_asv(self, base, head):
        attributes = ["-a", "rounds=18", "-a", "repeat=10"]
        output = self.run_command(self.peers / "bin/asv", "continuous", "--factor=1.015", *attributes, base, head)
        verdicts = {"DECREASED": "slower", "INCREASED": "faster", "NOT SIGNIFICANTLY CHANGED": "unchanged"}
        return verdicts[re.search("|".join(verdicts), output)[0]], {}

    def compare_with_pyperf(self, base, head):
        python, files = self.peers / "bin/python", []
        with TemporaryDirectory() as directory:
            for commit in (base, head):
                Path(directory, commit).mkdir()
                Path(directory, commit, "workload.py").write_text(
                    self.repository.run_git("show", f"{commit}:workload.py")
                )
                files.append(f"{directory}/{commit}.json")
                options = ["--processes=14", "--inherit-environ=WORKLOAD_DIRECTORY,MUJOCO_GL", "-o", files[-1]]
                self.run_command(python, "benchmarks/peer.py", *options, WORKLOAD_DIRECTORY=f"{directory}/{commit}")
            output = self.run_command(python, "-m", "pyperf", "compare_to", "--min-speed=1.5", *files)
        return next(iter(re.findall("slower|faster", output)), "unchanged"), {}

    def bisect_with_simyard(self, good, bad):
        result = self.run_simyard("bisect", "--good", good, "--bad", bad)
        return result["first_bad_commit"], result["bisections"][0]

    def bisect_with_asv(self, good, bad):
        output = self.run_command(self.peers / "bin/asv", "find", f"{good}^..{bad}", "time_loop")
        match = re.search(r"Greatest regression found: (\w+)", output)
        return match and self.repository.run_git("rev-parse", match[1]), {}


def run_trial(trials, method, task, drop):
    if method.startswith("compare"):
        commits = [trials.commit_workload(task, 0), trials.commit_workload(task, drop)]
        expected = "slower" if drop else "unchanged"
    else:
        first_slow = random.randint(1, COMMIT_COUNT)
        commits = [trials.commit_workload(task, drop * (index >= first_slow)) for index in range(COMMIT_COUNT + 1)]
        expected = commits[first_slow]
    started_s, started_cpu_s = time.monotonic(), sum(os.times()[:4])
    outcome, details = getattr(trials, method)(commits[0], commits[-1])
    times = {"wall_s": time.monotonic() - started_s, "cpu_s": sum(os.times()[:4]) - started_cpu_s}
    fields = {"method": method, "task": task, "drop": drop, "outcome": outcome, "is_correct": outcome == expected}
    return fields | times | {"load": os.getloadavg()[0], "details": details}


def print_results(file):
    groups = defaultdict(list)
    for trial in map(json.loads, file.read_text().splitlines()):
        groups[trial["method"], trial["drop"]].append(trial)
    rows = [
        {
            "Method": method,
            "Drop": f"{drop:.0%}",
            "Correct": f"{sum(trial['is_correct'] for trial in group)} of {len(group)}",
            "Slower": sum(trial["outcome"] == "slower" for trial in group),
            **{name: f"{fmean(trial[name] for trial in group):.1f}" for name in ("cpu_s", "wall_s", "load")},
        }
        for (method, drop), group in sorted(groups.items())
    ]
    print(format_table(rows))


def print_resampled_verdicts(file, trial_count=2000, max_round_count=60):
    """Replay the stopping rule on rounds drawn from the recorded ones, which treats those as independent."""
    groups, generator = defaultdict(list), random.Random(0)
    for trial in map(json.loads, file.read_text().splitlines()):
        if trial["method"] == "compare_with_simyard":
            groups[trial["task"], trial["drop"]] += [log1p(pct / 100) for pct in trial["details"]["round_changes_pct"]]
    for (task, drop), log_ratios in sorted(groups.items()):
        verdicts = Counter()
        for _ in range(trial_count):
            drawn = generator.choices(log_ratios, k=max_round_count)
            sequence = (estimate_change(drawn[: index + 1], 3).verdict for index in range(max_round_count))
            verdicts[next((verdict for verdict in sequence if verdict != "undecided"), "undecided")] += 1
        summary = f"{len(log_ratios)} rounds of {fmean(log_ratios):+.2%} ± {stdev(log_ratios):.2%}"
        print(f"{task}, drop {drop:.0%}: {summary}; resampled: {dict(verdicts)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--peers", type=Path, default=Path(sys.prefix))
    parser.add_argument("--cycles", type=int, default=10)
    parser.add_argument("--peer-interval", type=int, default=1, help="Run the peers in every Nth cycle")
    arguments = parser.parse_args()
    own_plan = [("compare_with_simyard", drop) for drop in (0.03, 0, 0.03, 0, 0)] + [("bisect_with_simyard", 0.05)]
    peer_plan = [("compare_with_asv", 0.03), ("compare_with_pyperf", 0.03), ("bisect_with_asv", 0.05)]
    with TemporaryDirectory() as directory:
        trials = arguments.cycles and Trials(directory, arguments.peers.absolute())
        for cycle in range(arguments.cycles):
            for method, drop in own_plan + ([] if (cycle + 1) % arguments.peer_interval else peer_plan):
                trial = run_trial(trials, method, list(WORKLOADS)[cycle % len(WORKLOADS)], drop)
                with arguments.results.open("a") as file:
                    print(json.dumps(trial), file=file)
    print_results(arguments.results)
    print_resampled_verdicts(arguments.results)


if __name__ == "__main__":
    main()
