"""The mean and range of driving's metrics over seeds: `python -m benchmarks.driving_seeds --out DIR [flags]`.

Other flags, such as --data, go to `simyard driving train`.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import mean

from simyard.cli.output import format_table

METRICS = ("success_pct", "timeout_pct", "at_fault_pct", "rmse_m", "ade_m", "fde_m", "delta_v_mps", "acceleration_jsd")


def run_command(*arguments):
    """Return the JSON result of a `simyard driving` command, and print its duration."""
    before = os.times()
    command = [sys.executable, "-m", "simyard", "driving", *arguments, "--json"]
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    after = os.times()
    cpu_s = after.children_user + after.children_system - before.children_user - before.children_system
    print(f"{result['path']}: {after.elapsed - before.elapsed:.0f} s, {cpu_s:.0f} CPU s", flush=True)
    return result


def format_spread(values):
    return "n/a" if None in values else f"{mean(values):.2f} ({min(values):.2f}-{max(values):.2f})"


def print_tables(title, results):
    for location, first_result in results[0]["locations"].items():
        drivers_by_seed = [result["locations"][location]["drivers"] for result in results]
        rows = [
            {"driver": driver}
            | {name: format_spread([drivers[driver][name] for drivers in drivers_by_seed]) for name in METRICS}
            for driver in first_result["drivers"]
        ]
        print(f"\n{title} at {location}, {first_result['episodes']} episodes:\n{format_table(rows)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--out", required=True, help="a directory for the runs")
    parser.add_argument("--data", required=True)
    parser.add_argument("--seed-count", type=int, default=3)
    parser.add_argument("--closed-loop", action="store_true", help="also evaluate each policy in closed loop")
    arguments, train_flags = parser.parse_known_args()
    data, seeds = ("--data", arguments.data), map(str, range(arguments.seed_count))
    runs = [
        run_command("train", *data, *train_flags, "--seed", seed, "--out", f"{arguments.out}/{seed}") for seed in seeds
    ]
    print_tables("One ego", runs)
    if arguments.closed_loop:
        settings = json.loads(Path(runs[0]["path"], "settings.json").read_text())
        flags = (*data, "--location", settings["location"], "--test", *map(str, settings["test"]), "--closed-loop")
        results = [
            run_command("evaluate", *flags, "--policy", run["path"], "--out", f"{run['path']}_closed_loop")
            for run in runs
        ]
        print_tables("Closed loop", results)


if __name__ == "__main__":
    main()
