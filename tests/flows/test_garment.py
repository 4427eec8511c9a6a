import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from simyard.garment.config import RewardConfig
from simyard.garment.rewards.ground_truth.index import open_index
from simyard.garment.rewards.items import parse_item
from simyard.garment.rewards.scoring.resolver import SampleResolver
from simyard.garment.rewards.scoring.scorer import Scorer
from simyard.garment.samples import sample_specification
from simyard.store import Store
from tests.garment.rewards.support import TOP, copy_example, get_data_flags, make_item, make_top, write_lines
from tests.support import list_stored_files, read_task_runs, wait_until

pytestmark = pytest.mark.usefixtures("prefect_server")


@pytest.fixture
def example(tmp_path):
    return copy_example(tmp_path / "example")


def get_score_command(example, specs="specs.jsonl"):
    return ["garment", "score", "--specs", specs, *get_data_flags(example), "--device", "cpu", "--workers", 1]


def list_stored_drapes():
    return [url for url in list_stored_files("store") if "/garment.drape/" in url and url.endswith("manifest.json")]


def test_adding_a_batch_indexes_only_that_batch(cli, example):
    index = ("garment", "index", "--gcd-root", example / "gcd")
    first = cli.run_json(*index)
    assert (first["samples"], first["problems"], first["steps"]) == (4, [], {"computed": 3, "cached": 0})
    assert cli.run_json(*index)["steps"] == {"computed": 0, "cached": 3}

    shutil.copytree(example / "gcd/garments_0/default_body/top", example / "gcd/garments_2/default_body/data/top")
    (example / "gcd/garments_2/default_body/data/<b>").mkdir()
    completed = cli(*index, "--json")
    more = json.loads(completed.stdout)
    assert more["steps"] == {"computed": 2, "cached": 2}
    assert [more[key] for key in ("samples", "batches", "duplicates", "unreadable", "default_material")] == [
        4,
        3,
        1,
        1,
        1,
    ]
    assert "duplicate: garments_2/default_body/data/top" in completed.stderr
    page = Store("store").open("garment.report_index", more["artifact"])["report.html"].read().decode()
    assert "data/&lt;b&gt;" in page and "<b>" not in page


def test_bad_input_is_refused_before_any_work(cli, example):
    Path("closed/garments_0/default_body").mkdir(parents=True)
    Path("closed/garments_0/default_body/data.tar.gz").touch()
    assert "only unopened archives" in cli.get_input_error("garment", "index", "--gcd-root", "closed")
    assert "No such file" in cli.get_input_error("garment", "index", "--gcd-root", "absent")
    assert cli.get_input_error("garment", "index") == "--gcd-root is required"
    assert "secret" not in cli.get_input_error("garment", "index", "--gcd-root", "s3://key:secret@bucket/gcd")
    assert "No such file" in cli.get_input_error(*get_score_command(example))
    assert "holds no file named" in cli.get_input_error(*get_score_command(example, "closed"))
    assert "--bodies is required" in cli.get_input_error(
        "garment", "score", "--specs", "closed", "--gcd-root", "closed"
    )


def test_a_batch_is_scored_in_order_and_no_garment_is_draped_twice(cli, example):
    items = [
        make_item(TOP),
        make_item("<script>", "<i>"),
        7,
        make_item(TOP, "trousers"),
        make_item(TOP, "<img src=x>"),
        make_item(make_top(60)),
    ]
    write_lines("specs.jsonl", items)
    first = cli.run_json(*get_score_command(example))
    results = first["results"]
    assert [result["cause"] for result in results] == [None, "not_json", "bad_item", None, "unknown_sample", None]
    assert results[0]["reward"] > results[5]["reward"] > results[3]["reward"]
    assert first["draped"] == 2
    assert [json.loads(line) for line in Path(first["path"], "results.jsonl").read_text().splitlines()] == results
    page = Path(first["report"]).read_text()
    assert page.count("data:image/png") == 3
    assert "&lt;img src=x&gt;" in page and "<img src=x>" not in page
    tagged = {run.name for run in read_task_runs("garment-score", 5) if "gpu" in run.tags}
    assert tagged == {"evaluate batch 1 of 1"}

    again = cli.run_json(*get_score_command(example))
    assert (again["results"], again["draped"], again["steps"]["computed"]) == (results, 0, 0)
    capped = cli.run_json(*get_score_command(example), "--chamfer-max", 0.1)
    assert (capped["draped"], capped["steps"]["computed"]) == (0, 1)  # The report.
    assert capped["results"][5]["reward"] == pytest.approx(0.3 + 0.7 * (1 - results[5]["chamfer"] / 0.1), abs=1e-4)

    store, config = Store("store"), RewardConfig(bodies=example / "bodies", quality="coarse")
    resolver = SampleResolver(config, open_index(store, str(example / "gcd")), "cpu")
    (served,) = resolver.resolve_items([parse_item(items[5])])
    assert served.format_result(Scorer(config, store).split_cached([served.request])[0], config) == results[5]

    Path("patterns").mkdir()
    Path("patterns/top_specification.json").write_text(TOP)
    Path("patterns/trousers_specification.json").write_text(make_top(1))
    more = cli.run_json(*get_score_command(example, "patterns"))
    assert (more["results"][0], more["results"][1]["sample_id"], more["draped"]) == (results[0], "trousers", 1)


def test_timeout_is_never_cached(cli, example, monkeypatch):
    write_lines("specs.jsonl", [make_item(TOP)])
    with monkeypatch.context() as patch:
        patch.setattr("simyard.runtime.children._POLL_INTERVAL_S", 0.001)
        (timed_out,) = json.loads(cli(*get_score_command(example), "--sim-timeout", 0.001, "--json").stdout)["results"]
    assert (timed_out["tier"], timed_out["cause"], timed_out["reward"]) == ("error", "timeout", 0.2)
    assert cli.run_json(*get_score_command(example))["results"][0]["tier"] == "sim_ok"


def test_a_killed_run_drapes_only_what_it_had_not_finished(cli, example):
    write_lines("specs.jsonl", [make_item(make_top(number)) for number in range(6)])
    with subprocess.Popen([sys.executable, "-m", "simyard", *map(str, get_score_command(example))]) as run:
        wait_until(lambda: len(list_stored_drapes()) >= 2, 120)
        run.kill()
    finished = len(list_stored_drapes())
    result = cli.run_json(*get_score_command(example))
    assert result["tiers"]["sim_ok"] == 6
    assert 0 < result["draped"] <= 6 - finished


def test_run_fails_when_no_item_is_scored(cli, example):
    unscored = [make_item(TOP, "absent"), make_item("{", "absent"), 7]
    write_lines("specs.jsonl", unscored)
    completed = cli(*get_score_command(example), "--json")
    assert (completed.exit_status, json.loads(completed.stdout)["mean_reward"]) == (1, None)
    assert "none of the 3 items" in completed.stderr
    assert len(Path("garment-scores/results.jsonl").read_text().splitlines()) == 3

    write_lines("specs.jsonl", [*unscored, make_item(TOP)])
    summary = cli.run_json(*get_score_command(example))
    assert (summary["mean_reward"], summary["unscored"]) == (summary["results"][-1]["reward"], 3)


def test_failed_samples_are_excluded_and_sample_materials_are_used(cli, example):
    soft, stiff = (example / f"gcd/garments_{number}/default_body" for number in (0, 1))
    properties = "dataset_properties_default_body.yaml"
    (soft / properties).write_text("sim: {config: {}, stats: {fails: {crashes: [], static_equilibrium: [trousers]}}}")
    (soft / "renders").mkdir()
    (stiff / properties).rename(stiff / "skirt/skirt_sim_props.yaml")
    index = cli.run_json("garment", "index", "--gcd-root", example / "gcd")
    assert [index[key] for key in ("samples", "failed", "unreadable", "default_material")] == [3, 1, 0, 1]

    names = ("trousers", "skirt", "dress")
    write_lines("specs.jsonl", [make_item(sample_specification(name), name) for name in names])
    summary = cli.run_json(*get_score_command(example))
    trousers, skirt, dress = summary["results"]
    assert (trousers["chamfer"], trousers["cause"]) == (None, "unreadable_truth")
    assert "static_equilibrium" in trousers["reason"]
    assert (skirt["material"], skirt["reward"]) == ("sample", pytest.approx(1, abs=0.05))
    assert (dress["material"], summary["default_material"]) == ("default", 1)


def test_permission_error_while_indexing_is_not_cached(cli, example, monkeypatch):
    def deny_mesh(path, *arguments, open_file=os.open, **keywords):
        if str(path).endswith("top_sim.ply"):
            raise PermissionError(13, "Permission denied")
        return open_file(path, *arguments, **keywords)

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", deny_mesh)
        assert "top_sim.ply: Permission denied" in cli("garment", "index", "--gcd-root", example / "gcd").stderr
    index = cli.run_json("garment", "index", "--gcd-root", example / "gcd")
    assert (index["samples"], index["problems"]) == (4, [])


def test_sim_config_may_be_relative_to_the_garmentcode_root(cli, example):
    Path("checkout/assets/Sim_props").mkdir(parents=True)
    Path("checkout/assets/Sim_props/default.yaml").write_text("sim: {config: {}}")
    write_lines("specs.jsonl", [make_item("{")])
    flags = ["--garmentcode-root", "checkout", "--sim-config", "assets/Sim_props/default.yaml"]
    assert cli.run_json(*get_score_command(example), *flags)["results"][0]["material"] == "sim-config"


def test_removed_or_forced_drape_is_computed_once(cli, example):
    write_lines("specs.jsonl", [make_item(TOP), make_item(TOP, "trousers")])
    command = [*get_score_command(example)[:-1], 2]
    assert cli.run_json(*command)["draped"] == 1
    shutil.rmtree("store/artifacts/garment.drape")
    summary = cli.run_json(*command)
    assert (summary["draped"], Path(summary["report"]).read_text().count("data:image/png")) == (1, 3)
    assert cli.run_json(*command, "--force")["draped"] == 1
