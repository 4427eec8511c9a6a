import random
from pathlib import Path

import pytest

from simyard.store import Store
from simyard.throughput.analysis import regressions
from simyard.throughput.history import artifacts, dashboardfiles
from simyard.throughput.measurement.provenance import find_branch
from simyard.throughput.outputs import build_regression_rows
from tests.throughput.histories import create_run
from tests.throughput.repositories import Repository


def list_regressions(runs):
    return regressions.list_regressions(regressions.build_time_series(runs))


def create_step_history(before, after):
    return [create_run(night, **(before if night < 6 else after)) for night in range(9)]


def test_change_is_measured_from_the_current_level():
    runs = [create_run(night, rate) for night, rate in enumerate([100] * 6 + [50] * 4)]
    runs += [create_run(10, 25, branch="slow"), create_run(11, 20, branch="slow")]
    all_series = regressions.build_time_series(runs)
    changes = [regressions.compute_level_changes(all_series, run)["Go1"] for run in runs]
    assert [change["change_pct"] for change in changes] == pytest.approx([None, *[0] * 5, -50, -50, -50, 0, -50, -20])
    assert [change["default_branch_change_pct"] for change in changes[-3:]] == pytest.approx([None, -50, -60])


def test_slow_branch_fails_only_its_own_check(cli):
    runs = [create_run(night) for night in range(6)]
    runs += [create_run(night, 50 if night < 12 else 25, branch="feature") for night in range(6, 15)]
    artifacts.import_runs(Store("store"), runs, "desk")
    repository = Repository()
    assert [drop["branch"] for drop in cli.run_json("throughput", "check")["regressions"]] == ["feature"]
    assert cli("throughput", "check", "--branch", "feature").exit_status == 3
    repository.run_git("switch", "-qc", "feature")
    assert cli("throughput", "check").exit_status == 3


def test_branch_never_takes_the_plain_name_in_the_dashboard():
    runs = [create_run(0, branch="feature"), create_run(1)]
    for run in runs:
        path = dashboardfiles.append_run(Path(), run)
    assert dashboardfiles.read_history(path) == runs
    assert 'branch feature]"' in path.read_text()


def test_branch_of_a_checkout(monkeypatch):
    monkeypatch.delenv("GITHUB_HEAD_REF", raising=False)
    assert find_branch(Path()) is None
    repository = Repository()
    repository.commit_files({"a": "1"})
    branches = [find_branch(Path())]
    for arguments in (["switch", "--detach"], ["commit", "--allow-empty", "-m", "x"], ["switch", "-c", "develop"]):
        repository.run_git(*arguments, "-q")
        branches.append(find_branch(Path()))
    assert branches == [None, None, "detached", "develop"]
    repository.run_git("symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/develop")
    assert find_branch(Path()) is None


@pytest.mark.parametrize(
    ("metric", "before", "after", "expected_pct"),
    [
        ("peak_host_mb", 200, 300, [50]),
        ("peak_host_mb", 300, 200, []),
        ("peak_host_mb", 30, 40, []),
        ("peak_host_mb", None, 300, []),
        ("peak_device_mb", 1000, 2000, [100]),
        ("compile_s", 2, 8, [300]),
        ("compile_s", 0.01, 0.05, []),
    ],
)
def test_memory_and_compile_time_are_judged(metric, before, after, expected_pct):
    drops = list_regressions(create_step_history({metric: before}, {metric: after}))
    assert [drop["change_pct"] for drop in drops] == pytest.approx(expected_pct)
    assert all((drop["metric"], drop["state"]) == (metric, "unresolved") for drop in drops)


def test_cold_cache_is_not_a_compile_time_regression():
    warm, cold = {"compile_s": 1, "has_cold_cache": False}, {"compile_s": 30, "has_cold_cache": True}
    assert list_regressions(create_step_history(warm, cold)) == []


@pytest.mark.parametrize(
    ("common", "changed", "expected"),
    [
        ({}, {}, True),
        ({}, {"commit": "b"}, False),
        ({}, {"versions": {"numpy": "3"}}, False),
        ({"dirty": True}, {}, False),
        ({"commit": "unknown", "task": "gym/CartPole-v1"}, {}, True),
        ({"commit": "unknown", "task": "walk.py:Walk"}, {}, False),
    ],
)
def test_drop_without_a_code_change_is_attributed_to_the_machine(common, changed, expected):
    before = {"commit": "a", "versions": {"numpy": "2"}} | common
    drops = list_regressions(create_step_history(before, before | changed | {"rate": 50}))
    assert [drop["probably_machine"] for drop in drops] == [expected]
    assert ("probably the machine" in build_regression_rows(drops)[0]["Suspects"]) == expected


@pytest.mark.parametrize(("other_rate", "expected"), [(60, [True, True]), (100, [False])])
def test_drop_in_all_workloads_is_attributed_to_the_machine(other_rate, expected):
    runs = create_step_history({}, {"rate": 50})
    other_runs = create_step_history({"task": "Yam"}, {"task": "Yam", "rate": other_rate})
    for run, other_run in zip(runs, other_runs, strict=True):
        run.results.extend(other_run.results)
    assert [drop["probably_machine"] for drop in list_regressions(runs)] == expected


def test_recovered_row_never_shows_a_large_drop():
    states = set()
    for generator in map(random.Random, range(200)):
        segments = [[generator.choice([50, 100])] * generator.randint(1, 7) for _ in range(4)]
        rates = [100] * 6 + [rate for segment in segments for rate in segment]
        for drop in list_regressions([create_run(night, rate) for night, rate in enumerate(rates)]):
            state = build_regression_rows([drop])[0]["State"]
            states.add(state)
            assert state != "recovered" or drop["latest_pct"] > -5
    assert states == {"unresolved", "improving", "recovered", "recurred"}
