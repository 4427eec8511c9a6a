import json
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from simyard.errors import InputError
from simyard.store import Store, maintenance
from simyard.throughput.analysis import regressions
from simyard.throughput.history import artifacts, dashboardfiles
from simyard.throughput.records import Rate
from tests.support import corrupt_file, list_stored_files
from tests.throughput.histories import GO1, YAM, create_mjlab_entries, create_run

FILE = Path("throughput_data.json")


def read_task_names():
    return [entry["results"][0]["task"] for entry in json.loads(FILE.read_text())]


def test_check_lists_regressions_and_fails_while_one_is_unresolved(cli):
    entries = create_mjlab_entries(Go1=GO1, Yam=YAM)
    FILE.write_text(json.dumps(entries))
    drops = cli.run_json("throughput", "check", FILE, "--report", "page")["regressions"]
    assert [(drop["task"], drop["first_run"], round(drop["change_pct"])) for drop in drops] == [
        ("Yam", 38, -16),
        ("Go1", 64, -19),
    ]
    assert (drops[1]["commit_before"], drops[1]["commit_after"]) == (entries[63]["commit"], entries[64]["commit"])
    assert Path("page/report.html").read_text().count("<img") == 2

    FILE.write_text(json.dumps(entries[:80]))
    completed = cli("throughput", "check", ".")
    assert (completed.exit_status, completed.stdout.count("unresolved")) == (3, 2)
    assert cli("throughput", "check", FILE, "--since", entries[64]["created_at"][:10]).exit_status == 3
    assert cli("throughput", "check", FILE, "--since", entries[65]["created_at"][:10]).exit_status == 0


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_encodings_and_reverse_order_are_read(cli, encoding):
    FILE.write_text(json.dumps(create_mjlab_entries(Go1=GO1)[::-1], indent=1), encoding=encoding, newline="\r\n")
    assert [drop["first_run"] for drop in cli.run_json("throughput", "check", FILE)["regressions"]] == [140 - 64]


@pytest.mark.parametrize(
    "conditions", [{"machine": "laptop"}, {"num_envs": 16}, {"actions": "random"}, {"motion": "ab"}]
)
def test_different_conditions_form_separate_series(conditions):
    runs = [create_run(night) if night < 6 else create_run(night, 50, **conditions) for night in range(12)] + [
        create_run(12)
    ]
    for run in runs:
        dashboardfiles.append_run(Path(), run)
    names = read_task_names()
    assert names == ["Go1"] * 6 + [names[6]] * 6 + ["Go1"]
    assert names[6] != "Go1"
    assert dashboardfiles.read_runs(FILE) == runs
    assert regressions.list_regressions(regressions.build_time_series(runs)) == []


def test_library_upgrade_continues_series_and_is_a_suspect():
    old, new = {"numpy": "2.0", "warp": "1.1"}, {"numpy": "2.0", "warp": "1.2"}
    runs = [
        create_run(night, versions=old) if night < 6 else create_run(night, 50, versions=new, dirty=True)
        for night in range(9)
    ]
    [drop] = regressions.list_regressions(regressions.build_time_series(runs))
    assert (drop["suspects"], drop["commit_before"], drop["commit_after"]) == (["warp 1.1 -> 1.2"], "c5", "c6-dirty")


def test_file_keeps_mjlab_fields_and_adds_same_states_rate():
    dashboardfiles.append_run(
        Path(),
        create_run(0, physics=Rate.from_samples([125]), uncontrolled_physics=Rate.from_samples([400]), decimation=4),
    )
    [entry], [original] = json.loads(FILE.read_text()), create_mjlab_entries(Go1=[1.0])
    [result] = entry["results"]
    assert all(type(entry[name]) is type(value) for name, value in original.items())
    assert all(type(result[name]) is type(value) for name, value in original["results"][0].items())
    assert (result["physics_sps"], result["overhead_pct"], result["same_states_physics_sps"]) == (400, 75, 125)


def test_legacy_series_continues_only_after_import_with_machine(cli, store_url):
    old = [entry | {"note": "kept é"} for entry in create_mjlab_entries(Go1=GO1[:5])]
    FILE.write_text(json.dumps(old))
    dashboardfiles.append_run(Path(), create_run(0))
    assert read_task_names()[-1].startswith("Go1 [")

    FILE.write_text(json.dumps(old))
    imported = [
        cli.run_json("throughput", "import", FILE, "--machine", machine, "--store", store_url)["imported"]
        for machine in ("dsek", "desk", "desk")
    ]
    assert imported == [5, 5, 0]
    stored_runs = artifacts.read_history(Store(store_url))
    assert [run.results[0].machine for run in stored_runs] == ["desk"] * 5
    dashboardfiles.append_run(Path(), create_run(0), stored_runs)
    assert read_task_names() == ["Go1"] * 6
    assert json.loads(FILE.read_text())[:5] == old
    assert len(regressions.build_time_series(dashboardfiles.read_history(FILE))) == 1


def test_series_continues_after_result_is_deleted():
    first = create_run(0)
    two_task_run = first.model_copy(update={"results": [*create_run(0, task="Yam").results, *first.results]})
    dashboardfiles.append_run(Path(), two_task_run)
    [entry] = json.loads(FILE.read_text())
    FILE.write_text(json.dumps([entry | {"results": entry["results"][1:]}]))
    dashboardfiles.append_run(Path(), create_run(1), [two_task_run])
    assert read_task_names() == ["Go1", "Go1"]


def test_runs_appended_in_any_order_are_read_by_date():
    for generator in map(random.Random, range(10)):
        choices = {"task": ["Go1", 'é "x" [1]'], "machine": ["desk", "laptop"], "num_envs": [1, 16]}
        runs = [
            create_run(
                night,
                10 ** generator.uniform(-3, 9),
                **{name: generator.choice(values) for name, values in choices.items()},
            )
            for night in range(5)
        ]
        for run in generator.sample(runs, len(runs)):
            dashboardfiles.append_run(Path(), run)
        assert dashboardfiles.read_history(FILE) == runs
        assert len(set(read_task_names())) == len(regressions.build_time_series(runs))
        FILE.unlink()


def test_fuzzed_values_are_analyzed_or_rejected():
    rejected_count = 0
    for generator in map(random.Random, range(300)):
        entries = create_mjlab_entries(Go1=GO1[60:68])
        entry = generator.choice(entries)
        part = generator.choice([entry, entry["results"][0]])
        part[generator.choice(list(part))] = generator.choice(
            [None, 0, -1, 1e308, 1e-308, 10**30, "", "n/a", [], {}, [[]]]
        )
        FILE.write_text(json.dumps(entries))
        try:
            json.dumps(
                regressions.list_regressions(regressions.build_time_series(dashboardfiles.read_history(FILE))),
                allow_nan=False,
            )
        except InputError:
            rejected_count += 1
    assert 100 < rejected_count < 300


def test_oversized_file_is_rejected():
    with FILE.open("wb") as file:
        file.truncate(201 * 10**6)
    with pytest.raises(InputError, match="the limit is 200 MB"):
        dashboardfiles.read_history(FILE)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "not JSON"),
        (json.dumps(create_mjlab_entries(Go1=[1.0, 2.0]))[:-30], "not JSON"),
        ('{"runs": []}', "expected a JSON array"),
        (json.dumps(create_mjlab_entries(Go1=[1.0, float("nan")])), "run 1: results.0.env_sps"),
        ('[{"created_at": "2026-01-01", "Results": []}]', "run 0: results: Field required"),
    ],
)
def test_invalid_file_is_rejected_and_not_overwritten(cli, content, message):
    FILE.write_text(content)
    assert message in cli.get_input_error("throughput", "check", FILE)
    with pytest.raises(InputError, match=message):
        dashboardfiles.append_run(Path(), create_run(0))
    assert FILE.read_text() == content


def test_killed_writer_leaves_file_intact():
    dashboardfiles.append_run(Path(), create_run(0))
    code = f"""
import os, pathlib
from {__name__} import dashboardfiles, create_run
os.fsync = lambda _: os.kill(os.getpid(), 9)
dashboardfiles.append_run(pathlib.Path(), create_run(1))
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == -9
    dashboardfiles.append_run(Path(), create_run(2))
    assert [run.id for run in dashboardfiles.read_runs(FILE)] == ["0", "2"]


def test_concurrent_writers_keep_every_run(store_url):
    runs = [create_run(night) for night in range(12)]

    def write(run):
        artifacts.import_runs(Store(store_url), [run], "desk")
        dashboardfiles.append_run(Path("site"), run)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(write, runs))
    assert artifacts.read_history(Store(store_url)) == dashboardfiles.read_runs(Path("site")) == runs


def test_history_survives_gc_and_one_corrupt_record(tmp_path):
    store = Store(tmp_path / "store")
    for night in range(3):
        artifacts.import_runs(store, [create_run(night)], "desk")
    maintenance.collect_garbage(store, maintenance.find_garbage(store, older_than_days=-1))
    corrupt_file(list_stored_files(store.url)[0], "truncated")
    assert len(artifacts.read_history(store)) == 2


def test_export_for_github_action_benchmark(cli):
    artifacts.import_runs(Store("store"), [create_run(0), create_run(1, 70, unit="frames")], "desk")
    [entry] = json.loads(cli("throughput", "export").stdout)
    assert (entry["name"][:3], entry["unit"], entry["value"]) == ("Go1", "frames/s", 70)
    assert "holds no throughput runs" in cli.get_input_error("throughput", "export", "--store", "other")


def test_validation_and_append_parse_the_file_once(monkeypatch):
    FILE.write_text(json.dumps(create_mjlab_entries(Go1=GO1[:7])))
    parsed_entries, to_run = [], dashboardfiles._DashboardEntry.to_run
    monkeypatch.setattr(
        dashboardfiles._DashboardEntry, "to_run", lambda entry: parsed_entries.append(entry) or to_run(entry)
    )
    dashboardfiles.validate_output_directory(Path())
    dashboardfiles.append_run(Path(), create_run(0))
    assert len(parsed_entries) == 7
    assert len(dashboardfiles.read_runs(FILE)) == 8
