import csv
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from simyard.flows import transit as flows
from simyard.store import Recipe
from simyard.store.fingerprints import Fingerprinter
from simyard.transit.cityfiles import write_city
from tests.transit.support import make_line_city, make_random_city

pytestmark = pytest.mark.usefixtures("prefect_server")

SMOKE = ("transit", "design", "--preset", "smoke")


def test_design_round_trips_through_its_files_and_is_cached(cli):
    first = cli.run_json(*SMOKE)
    directory = Path(first["path"])
    scored = cli.run_json("transit", "score", "--city", directory / "city", "--routes-file", directory / "routes.txt")
    for name in ("cost", "C_p", "C_o", "shares", "feasible"):
        assert scored[name] == first[name]
    assert first["feasible"]
    assert len(first["routes"]) == 6
    assert Path(first["report"]).read_text().count("data:image/png") >= 3
    assert cli.run_json(*SMOKE) == first | {"steps": {"computed": 0, "cached": 2}}


def test_report_names_the_spare_routes(cli):
    page = Path(cli.run_json(*SMOKE, "--n-routes", 12)["report"]).read_text()
    assert "Spare routes: " in page
    assert "C_p is the mean trip time" in page


def test_sweep_reports_the_front_and_an_edited_city_is_recomputed(cli):
    write_city(make_random_city(0, times="any"), "<b>town")
    command = (*SMOKE, "--city", "<b>town", "--sweep", "0,1", "--out", "out")
    result = cli.run_json(*command)
    operator, _, passenger = front = result["front"]
    assert operator["C_o"] < passenger["C_o"]
    assert operator["C_p"] > passenger["C_p"]
    with Path("out/front.csv").open() as file:
        assert [float(row["C_p"]) for row in csv.DictReader(file)] == [point["C_p"] for point in front]
    sets = cli.run_json("transit", "score", "--city", "<b>town", "--routes-file", "out/front.txt")["sets"]
    assert [entry["C_o"] for entry in sets] == pytest.approx([point["C_o"] for point in front])
    assert result["cost"] == pytest.approx(min(entry["cost"] for entry in sets))
    page = Path(result["report"]).read_text()
    assert "The Pareto front" in page
    assert "<b>" not in page

    write_city(make_random_city(1, times="any"), "<b>town")
    assert cli.run_json(*command)["steps"] == {"computed": 4, "cached": 0}


def test_invalid_input_is_refused_before_any_task(cli):
    write_city(make_line_city(70), "long")
    assert "raise --n-routes or --max-stops" in cli.get_input_error(*SMOKE, "--city", "long")
    assert "--city-stops is for a generated city" in cli.get_input_error(*SMOKE, "--city", "long", "--city-stops", 70)
    assert "raise --n-routes or --max-stops" in cli.get_input_error(*SMOKE, "--city-stops", 70)
    assert "found neither" in cli.get_input_error(*SMOKE, "--city", "absent")
    assert "absent.pt" in cli.get_input_error(*SMOKE, "--method", "lc", "--policy", "absent.pt")
    Path("out").mkdir()
    Path("out/routes.txt").write_text("mine")
    assert "did not write" in cli.get_input_error(*SMOKE, "--out", "out")
    assert Path("out/routes.txt").read_text() == "mine"


def test_validation_imports_no_heavy_libraries():
    write_city(make_random_city(0), "town")
    script = """
import sys
from simyard.flows import transit
transit.transit_design.check(transit.DesignConfig(city="town", method="lc"))
transit.transit_train.check(transit.TrainConfig(test_cities=["town"], device="cpu"))
assert not {"matplotlib", "numba", "optuna", "scipy", "torch"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_benchmark_preset_without_a_city_is_refused(cli):
    for preset in ("mandl", "mumford3"):
        assert "--city dir/" in cli.get_input_error("transit", "design", "--preset", preset)


def test_only_a_timed_design_is_keyed_by_hardware(cli, monkeypatch):
    counted, timed = (*SMOKE, "--out", "counted"), (*SMOKE, "--out", "timed", "--seconds", 5)
    for command in (counted, timed):
        cli.run_json(*command)
    assert cli.run_json(*timed)["steps"]["computed"] == 0
    monkeypatch.setattr("simyard.runtime.hardware.get_core_count", lambda: 999)
    assert cli.run_json(*counted)["steps"]["computed"] == 0
    assert cli.run_json(*timed)["steps"]["computed"] == 2


def test_only_report_tasks_reach_report_code():
    def reaches_reports(task):
        fingerprinter = Fingerprinter()
        Recipe.of(task.step_name, {}, source=task.function, fingerprinter=fingerprinter)
        modules = [name for graph in fingerprinter.graphs for name, _ in graph.get_module_digests()]
        return any(name.startswith("simyard.transit") and name.endswith(".reports") for name in modules)

    for task in (
        flows.design_network,
        flows.generate_cities,
        flows.train_policy,
        flows.evaluate_policy,
        flows.run_trial,
    ):
        assert not reaches_reports(task), task.name
    for task in (flows.report_design, flows.report_training, flows.report_tuning):
        assert reaches_reports(task), task.name


def test_fleet_design_compares_with_the_initial_network_in_the_users_ids(cli):
    write_city(replace(make_line_city(5, minutes=6), stop_ids=["$a", "b-1", "<c>", "d", "e"]), "town")
    Path("today.txt").write_text("$a-b-1 # Shuttle\nb-1-<c>\n<c>-d-e\n5\n5\n5\n")
    Path("fixed.txt").write_text("$a-b-1\n5\n")
    existing = ("--initial-routes", "today.txt", "--fixed-routes", "fixed.txt")
    command = ("transit", "design", "--city", "town", *existing, "--evaluations", 5000, "--fleet", 4)
    result = cli.run_json(*command, "--fleet-sweep", 8, "--vehicle-capacity", 40)
    assert (result["routes"][0], result["frequencies_per_hour"][0], result["fleet"]) == (["$a", "b-1"], 5, 4)
    change_minutes = result["generalized_minutes"] - result["initial"]["generalized_minutes"]
    assert result["comparison"]["mean_change_minutes"] == pytest.approx(change_minutes)
    assert change_minutes < 0
    assert [(row["fleet"], row["on_front"]) for row in result["front"]] == [(4, True), (8, True)]
    scored = cli.run_json("transit", "score", "--city", "town", "--routes-file", Path(result["path"], "routes.txt"))
    assert scored["generalized_minutes"] == result["generalized_minutes"]
    shuttle, *_, last_stop = json.loads(Path(result["path"], "routes.geojson").read_text())["features"]
    assert (shuttle["properties"]["name"], shuttle["properties"]["is_fixed"]) == ("Shuttle", True)
    assert last_stop["properties"]["change_minutes"] < 0
    page = Path(result["report"]).read_text()
    assert "Who gains and who loses" in page
    assert "<c>" not in page
    assert "there is no stop f" in cli.get_input_error(*command, "--hubs", "f")
    assert "does not support --fixed-routes" in cli.get_input_error(*command, "--method", "lc")
    assert "needs --fleet" in cli.get_input_error(*command[:-2], "--vehicle-capacity", 40)
