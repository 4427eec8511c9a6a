import json
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import numpy as np

from benchmarks.interfaces.survey import Call, Command
from simyard.store import Recipe, Store
from simyard.throughput.analysis import regressions
from simyard.throughput.history import artifacts, dashboardfiles
from simyard.throughput.records import Measurement, Rate, Run
from tests.throughput.repositories import Repository

TASK_COUNT = 8
WORKLOAD_SOURCE = """
from simyard.throughput.workloads import Workload


class Sum(Workload):
    def step(self):
        return bool(sum(range({term_count})))
"""


def create_nightly_runs(nights):
    """Return runs with a 20% drop at the midpoint, and as many library versions as a real workload records."""
    rates = np.random.default_rng(0).normal(1e5, 1e3, (nights, TASK_COUNT, 5))
    rates[nights // 2 :] *= 0.8
    versions = {f"library{number}": "1.2.3" for number in range(30)}
    fields = {"num_envs": 16, "num_steps": 200, "machine": "desk", "versions": versions}
    return [
        Run(
            id=str(night),
            created_at=datetime(2020, 1, 1, tzinfo=UTC) + timedelta(days=night),
            results=[
                Measurement(task=f"task{task}", rate=Rate.from_samples(task_samples), **fields)
                for task, task_samples in enumerate(samples)
            ],
        )
        for night, samples in enumerate(rates.tolist())
    ]


def write_dashboard(directory, runs):
    """Write the dashboard file in linear time, which repeated appends would not."""
    entries = []
    for run in runs:
        file = dashboardfiles.append_run(directory, run)
        entries += json.loads(file.read_text())
        file.unlink()
    file.write_text(json.dumps(entries, indent=2))
    return file


@contextmanager
def prepare_store_analysis(store):
    yield lambda: regressions.list_regressions(regressions.build_time_series(artifacts.read_history(Store(store))))


def generate_cases(directory, scale):
    runs = create_nightly_runs(50 * scale)
    size, file, store = (
        f"{len(runs):,} runs of {TASK_COUNT} workloads",
        write_dashboard(directory, runs),
        directory / "store",
    )
    for run in runs:
        recipe = Recipe.of(artifacts.RECORD_STEP, {"run": run.id}, source="")
        Store(store).create(recipe, lambda _, run=run: artifacts.serialize_runs([run]))
    yield Call("Judge a store", size, prepare_store_analysis, (store,))
    yield Command("Judge a file", size, f"throughput check {file}", interface="command")
    yield Command("Judge and plot", size, f"throughput check {file} --report drops", interface="command")
    yield Command("Import a file", size, f"throughput import {file} --machine desk", interface="command")
    run_command = f"throughput run --tasks gym/CartPole-v1 --sample-s 0.05 --output-dir {directory} --store {store}"
    yield Command("Measure and append", f"after {size}", run_command)
    repository, sources = Repository(directory / "repository"), {f"src/{index}.py": "" for index in range(200 * scale)}
    for term_count in (1000, 2000):
        repository.commit_files(sources | {"bench.py": WORKLOAD_SOURCE.format(term_count=term_count)})
    comparison = (
        f"throughput compare --repo {repository.path} --base HEAD~ --head HEAD --tasks {repository.path}/bench.py:Sum"
    )
    yield Command("Compare revisions", f"{len(sources):,} files", comparison, interface="command")
