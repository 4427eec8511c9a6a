import json
import signal
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from simyard.store.digests import hash_file
from simyard.throughput.comparison.rounds import split_loop
from tests.support import wait_until
from tests.throughput.repositories import Repository, create_timed_files

QUICK = ("--tasks", "bench.py:Timed", "--num-steps", 4, "--sample-s", 0)
COMPARE, BISECT = ("throughput", "compare", *QUICK), ("throughput", "bisect", *QUICK)


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    repository = Repository(tmp_path / "my project")
    monkeypatch.chdir(repository.path)
    repository.commit_files(create_timed_files(1))
    return repository


def hash_tree():
    return {path: hash_file(path) for path in Path().rglob("*") if path.is_file()}


def commit_costs(repository, costs):
    return [repository.commit_files(create_timed_files(cost), f"cost {cost}") for cost in costs]


def test_slower_head_exits_with_3_and_leaves_checkout_and_history_alone(cli, repository, tmp_path, monkeypatch):
    commit_costs(repository, [2])
    Path("src/engine.py").write_text("raise RuntimeError('the checkout was imported')")
    monkeypatch.syspath_prepend(repository.path / "src")  # As an editable install does.
    files_before, markdown_file = hash_tree(), tmp_path / "out/table.md"
    completed = cli(*COMPARE, "--base", "HEAD~", "--head", "main", "--markdown", markdown_file, "--json")
    [comparison] = json.loads(completed.stdout)["comparisons"]
    assert (completed.exit_status, comparison["verdict"], comparison["rounds"]) == (3, "slower", 3)
    assert comparison["change_pct"] == pytest.approx(-50)
    assert comparison["interval_pct"] == pytest.approx([-50, -50])
    assert hash_tree() == files_before
    assert not (tmp_path / "store").exists()
    html = MarkdownIt().enable("table").render(markdown_file.read_text())
    assert "1,000 &lt;b&gt;moves|*x*/s</td>" in html
    assert "<strong>slower</strong>" in html


def test_uncommitted_changes_are_the_default_head(cli, repository, monkeypatch):
    Path("src/engine.py").write_text("COST = 0.50")
    monkeypatch.syspath_prepend(repository.path / "src")
    result = cli.run_json(*COMPARE, "--base", "HEAD")
    assert (result["head"], result["comparisons"][0]["verdict"]) == ("working tree", "faster")


def test_added_sleep_is_counted(cli, repository):
    source = """
import time
from simyard.throughput.workloads import Workload

class Timed(Workload):
    def step(self):
        sum(range(20_000))
        {}
        return 1
"""
    base, head = (repository.commit_files({"bench.py": source.format(line)}) for line in ("", "time.sleep(0.02)"))
    [comparison] = cli.run_json(*COMPARE, "--base", base, "--head", head, "--budget-s", 1e-9)["comparisons"]
    assert comparison["head_sps"] < 50 < comparison["base_sps"]
    assert (comparison["verdict"], comparison["interval_pct"]) == ("undecided", None)


@pytest.mark.parametrize(("step_count", "slice_length"), [(1, 1), (5, 9), (20, 3), (20, 7), (33, 16)])
def test_slices_time_every_step_equally_often(step_count, slice_length):
    masks = [
        [flag for counts in split_loop(step_count, slice_length, phase) for flag in [0] * counts[0] + [1] * counts[1]]
        for phase in range(slice_length)
    ]
    assert {len(mask) for mask in masks} == {step_count}
    [timed_count] = set(map(sum, zip(*masks, strict=True)))
    assert timed_count >= 0.75 * slice_length


def test_two_interpreters_need_no_repository_and_no_simyard(cli):
    Path("bench.py").write_text(create_timed_files(1)["bench.py"])
    for name in ("old", "new"):
        venv.create(name, symlinks=True)
        (next(Path(name).glob("lib/*/site-packages")) / "engine.py").write_text(
            f"COST = {1.01 if name == 'new' else 1}"
        )
    [comparison] = cli.run_json(*COMPARE, "--base-python", "old", "--head-python", "new/bin/python")["comparisons"]
    assert (comparison["verdict"], round(comparison["change_pct"])) == ("unchanged", -1)


def test_revisions_of_simyard_use_their_own_package(cli, repository):
    package = Path(sys.modules["simyard"].__path__[0])
    files = {
        "simyard/__init__.py": "",
        "simyard/throughput/workloads/__init__.py": (package / "throughput/workloads/__init__.py").read_text(),
        "simyard/throughput/workloads/transit.py": create_timed_files(1)["bench.py"] + "TransitCostWorkload = Timed",
    }
    repository.commit_files(files)
    commit_costs(repository, [4])
    completed = cli(*COMPARE[:2], *QUICK[2:], "--tasks", "simyard/transit-cost", "--base", "@~", "--head", "@")
    assert (completed.exit_status, "| -75.0% |" in completed.stdout) == (3, True)


def test_submodule_build_command_and_untracked_workload(cli, repository, tmp_path):
    library = Repository(tmp_path / "library")
    library.commit_files({"cost.txt": "COST = 1"})
    repository.run_git("-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library.path), "library")
    repository.run_git("rm", "-q", "--cached", "bench.py", "src/engine.py")
    repository.run_git("commit", "-qm", "add the library")
    Repository("library").commit_files({"cost.txt": "COST = 2"})
    repository.run_git("commit", "-qam", "update the library")
    flags = ("--base", "@~", "--head", "@", "--budget-s", 1e-9, "--build-command", "cp library/cost.txt engine.py")
    assert cli.run_json(*COMPARE, *flags)["comparisons"][0]["change_pct"] == pytest.approx(-50)


@pytest.mark.parametrize(
    ("engine", "flags", "cause"),
    [
        ("COST = 1 / 0", [], "ZeroDivisionError"),
        ("import os; os._exit(7)", [], "exit status 7"),
        ("COST = 1", ["--build-command", "echo no compiler; exit 5"], "status 5: no compiler"),
        ("import sys; sys.path.append({!r}); from extra import COST", [], "imported from the checkout"),
    ],
)
def test_revision_that_does_not_run_is_a_failure(cli, repository, engine, flags, cause):
    repository.commit_files({"src/engine.py": engine.format(str(Path("lib").resolve())), "lib/extra.py": "COST = 1"})
    completed = cli(*COMPARE, "--base", "@~", "--head", "@", *flags)
    assert (completed.exit_status, cause in completed.stdout) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (COMPARE, "give --base"),
        ((*COMPARE, "--base", "mian"), "--base: 'mian' is not a commit"),
        ((*COMPARE, "--base=--all"), "is not a commit"),
        ((*COMPARE, "--base", "main", "--repo", ".."), "not a git repository"),
        ((*COMPARE, "--base-python", "absent"), "--base-python"),
        ((*COMPARE, "--base", "main", "--markdown", "src"), "not a regular file"),
        (("throughput", "compare", "--base=@~", "--head=@", "--tasks=bench.py:Timde"), "defines no Timde"),
        ((*BISECT, "--good", "@", "--bad", "@~"), "must be an earlier commit"),
    ],
)
def test_invalid_input_is_rejected(cli, repository, arguments, cause):
    commit_costs(repository, [1])
    assert cause in cli.get_input_error(*arguments)


def test_bisection_skips_broken_commits_and_resumes_after_a_kill(cli, repository, tmp_path, monkeypatch):
    commits = commit_costs(repository, [1, 1, 1, 1, "1 / 0", 1, 1.05, 1.05, 1.05])
    arguments = (*BISECT, "--good", commits[0], "--bad", "main")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with subprocess.Popen([sys.executable, "-m", "simyard", *map(str, arguments)]) as process:
        wait_until(lambda: list(tmp_path.glob("cache/simyard/bisections/[!.]*.json")))
        process.kill()
    assert process.returncode == -signal.SIGKILL
    result = cli.run_json(*arguments)
    [bisection] = result["bisections"]
    assert (result["first_bad_commit"], bisection["subject"]) == (commits[6], "cost 1.05")
    assert [skipped["commit"] for skipped in bisection["skipped"]] == [commits[4]]
    assert bisection["resumed_rounds"] > 0
    assert not list(tmp_path.glob("cache/simyard/bisections/[!.]*.json"))


def test_bisection_lists_the_candidates_when_the_parent_does_not_run(cli, repository):
    commits = commit_costs(repository, [1, "1 / 0", 2])
    completed = cli(*BISECT, "--good", commits[0], "--bad", "main", "--json")
    result = json.loads(completed.stdout)
    assert (completed.exit_status, result["first_bad_commit"]) == (1, None)
    assert result["bisections"][0]["candidates"] == commits[1:]


def test_bisection_blames_no_commit_without_a_drop(cli, repository):
    commit_costs(repository, [2, 1])
    completed = cli(*BISECT, "--good", "@~2", "--bad", "@")
    assert (completed.exit_status, "is not slower" in completed.stdout) == (1, True)


def test_bisection_enters_a_merged_branch_and_finds_the_first_of_two_drops(cli, repository):
    good = repository.run_git("rev-parse", "HEAD")
    repository.run_git("switch", "-qc", "feature")
    commits = commit_costs(repository, [1, 1.1, 1.21])
    repository.run_git("switch", "-q", "main")
    repository.run_git("merge", "-q", "--no-ff", "-m", "merge", "feature")
    assert cli.run_json(*BISECT, "--good", good, "--bad", "main")["first_bad_commit"] == commits[1]
