import csv
import json
import shutil
import sys
from pathlib import Path

import pytest

from simyard.catalog import load_subject_flows
from simyard.store.fingerprints import Fingerprinter
from simyard.tasks import driving as driving_tasks
from simyard.tasks.core.step import Step

pytestmark = pytest.mark.usefixtures("prefect_server")

TRAIN = ("driving", "train", "--preset", "smoke")
DRIVERS = ["policy", "unmasked", "bc", "expert", "idm", "rule-6", "rule-8", "random"]
USER_DRIVER_SOURCE = """
import json, threading
from pathlib import Path

class Driver:
    def __init__(self):
        self.lock = threading.Lock()

    def select_options(self, rasters, masks):
        assert rasters.shape == (len(masks), 5, 36, 36)
        options = json.loads(Path("options.json").read_text())
        return (masks[:, options] * options).max(axis=1)

    def select_fallback(self, rasters, masks):
        return [0] * len(masks)

driver = Driver()
"""


@pytest.fixture
def data(cli):
    return Path(
        cli.run_json("driving", "synthesize", "--out", "data", "--recordings", "0,1", "--synthetic-s", 20)["path"]
    )


def test_training_writes_outputs_and_rerun_is_cached(cli):
    first = cli.run_json(*TRAIN)
    directory = Path(first["path"])
    assert list(first["drivers"]) == DRIVERS
    assert json.loads((directory / "metrics.json").read_text()) == first["drivers"]
    with (directory / "episodes.csv").open() as file:
        endings = [row["ending"] for row in csv.DictReader(file)]
    assert first["success_pct"] == pytest.approx(100 - 100 * endings.count("collision") / len(endings))
    page = Path(first["report"]).read_text()
    assert (page.count("data:image/gif"), page.count("data:image/png")) == (1, 2)

    assert page.index("% success in") < page.index("<table") < page.index("<details")

    assert cli.run_json(*TRAIN) == first | {"steps": {"computed": 0, "cached": first["steps"]["computed"]}}
    assert cli.run_json(*TRAIN, "--animate", 2)["steps"]["computed"] == 1
    assert cli.run_json(*TRAIN, "--lr", 0.01)["steps"]["computed"] == 4  # The policy, its two evaluations, the report.


def test_saved_policy_is_evaluated_with_its_own_rules(cli, data):
    trained = cli.run_json(
        *TRAIN, "--data", data, "--out", "run", "--raster-px", 20, "--inputs", "both", "--mask", "circles", "--ego", 2
    )
    evaluate = ("driving", "evaluate", "--data", data, "--test", 1, "--policy", "run")
    evaluated = cli.run_json(*evaluate)
    assert evaluated["drivers"] == {name: row for name, row in trained["drivers"].items() if name != "bc"}
    assert "not held out" not in Path(evaluated["report"]).read_text()
    unmasked = cli.run_json(*evaluate, "--mask", "none")
    assert unmasked["drivers"]["policy"] == trained["drivers"]["unmasked"]
    assert "unmasked" not in unmasked["drivers"]
    settings = json.loads(Path(unmasked["path"], "settings.json").read_text())
    assert (settings["mask"], settings["policy"]["mask"], settings["policy"]["ego"]) == ("none", "circles", 2)
    assert "<td>mask</td><td>none</td>" in Path(unmasked["report"]).read_text()
    on_training_data = cli.run_json("driving", "evaluate", "--data", data, "--test", 0, "--policy", "run")
    assert "not held out" in Path(on_training_data["report"]).read_text()
    assert "holds a training run" in cli.get_input_error(*evaluate, "--out", "run")
    assert "trained with --raster-px 20" in cli.get_input_error(*evaluate, "--raster-px", 64)


def test_baseline_can_be_evaluated(cli, data):
    evaluate = ("driving", "evaluate", "--data", data, "--test", 1)
    assert cli.run_json(*evaluate, "--driver", "expert")["rmse_m"] < 0.3
    result = cli.run_json(*evaluate, "--driver", "bc", "--train", "0,1", "--bc-steps", 2)
    assert result["distance_m"] == result["drivers"]["bc"]["distance_m"]
    assert "not held out" in Path(result["report"]).read_text()


def test_several_locations_are_trained_on_and_reported(cli, data):
    for location, recording in {"B": 0, "=C": 1}.items():
        (data / "trackfiles" / location).mkdir()
        shutil.copy(
            next(data.rglob(f"Syn*/*{recording}.csv")), data / "trackfiles" / location / "vehicle_tracks_000.csv"
        )
        shutil.copy(next(data.glob("maps/Syn*")), data / "maps" / f"{location}.osm")
    locations = ("--location", "Synthetic_Roundabout,B", "--test-location", "=C,B", "--test", 0)
    train = (*TRAIN, "--data", data, "--traffic", "reactive", *locations)
    result = cli.run_json(*train)
    assert list(result["locations"]) == ["=C", "B"]
    assert result["episodes"] == sum(part["episodes"] for part in result["locations"].values())
    with Path(result["path"], "locations.csv").open() as file:
        assert [row["location"] for row in csv.DictReader(file)] == ["'=C"] * 8 + ["B"] * 8
    completed = cli(*train)
    assert "Policy was trained on test recording 000 of B," in completed.stdout
    assert [line.split()[:2] for line in completed.stdout.splitlines() if line.startswith("IDM")][1:] == [
        ["IDM", f"{part['drivers']['idm']['success_pct']:.1f}"] for part in result["locations"].values()
    ]

    evaluate = ("driving", "evaluate", "--data", data, "--policy", result["path"], "--test-location", "=C")
    evaluated = cli.run_json(*evaluate)
    assert evaluated["drivers"]["policy"] == result["locations"]["=C"]["drivers"]["policy"]
    assert not evaluated["warnings"]
    sampled = cli.run_json(*evaluate, "--sample")
    assert (sampled["steps"]["computed"], sampled["ade_m"] == evaluated["ade_m"]) == (3, False)


def test_user_driver_is_evaluated_and_keyed_by_its_code_and_data(cli, data):
    Path("options.json").write_text("[2, 5, 8, 11]")
    Path("own_driver.py").write_text(USER_DRIVER_SOURCE)
    evaluate = ("driving", "evaluate", "--data", data, "--test", 1, "--closed-loop", "--driver")
    result = cli.run_json(*evaluate, "own_driver.py:driver.select_options")
    assert result["drivers"]["custom"] == result["drivers"]["rule-6"]
    assert result["entry_delay_s"] is not None
    assert "own_driver.py:driver.select_options: " in Path(result["report"]).read_text()
    assert cli.run_json(*evaluate, "own_driver.py:driver.select_options")["steps"]["computed"] == 0
    Path("options.json").write_text("[2, 5, 8, 11, 14]")
    result = cli.run_json(*evaluate, "own_driver.py:driver.select_options")
    assert (result["drivers"]["custom"], result["steps"]["computed"]) == (result["drivers"]["rule-8"], 2)
    assert (
        cli.run_json(*evaluate, "own_driver.py:driver.select_fallback", "--dry-run")["plan"][1]["status"] == "pending"
    )
    Path("own_driver.py").write_text(USER_DRIVER_SOURCE.replace(".max(axis=1)", ".max(axis=1) / 2"))
    del sys.modules["own_driver"]
    assert "must be integers" in cli.get_input_error(*evaluate, "own_driver.py:driver.select_options")
    assert "defines no absent" in cli.get_input_error(*evaluate, "own_driver.py:absent")
    for driver in ("own_driver.py:driver", "math:sqrt"):
        assert "must be callable with (observations, masks)" in cli.get_input_error(*evaluate, driver)
    assert "file.py:name" in cli.get_input_error(*evaluate, "rule-7")


def test_recordings_are_keyed_by_content(cli, data):
    evaluate = ("driving", "evaluate", "--test", 1, "--driver", "idm", "--data")
    before = cli.run_json(*evaluate, data)
    moved = shutil.copytree(data, data.with_name("moved"))
    assert cli.run_json(*evaluate, moved)["steps"]["computed"] == 0
    tracks = next(moved.rglob("*001.csv"))
    tracks.write_text("".join(line for line in tracks.read_text().splitlines(True) if not line.startswith("1,")))
    assert cli.run_json(*evaluate, moved)["episodes"] == before["episodes"] - 1


def test_mismatched_map_is_rejected_unless_check_is_disabled(cli, data):
    road_map = next(data.glob("maps/*"))
    road_map.write_text(road_map.read_text().replace('lat="0.0', 'lat="0.1'))
    evaluate = ("driving", "evaluate", "--data", data, "--test", 1, "--driver", "idm")
    assert "does not lie under the tracks" in cli.get_input_error(*evaluate)
    assert cli.run_json(*evaluate, "--no-check-map")["episodes"] > 0


def test_invalid_input_is_rejected_before_training(cli, data):
    train = (*TRAIN, "--data", data)
    assert "its recordings are: 0, 1" in cli.get_input_error(*train, "--test", 4)
    assert "has no track 999" in cli.get_input_error(*train, "--ego", 999)
    assert "has no track 999" in cli.get_input_error(*train, "--animate", 999)
    assert "must include 0" in cli.get_input_error(*train, "--option-speeds-mps", "2,4")
    assert "needs --data" in cli.get_input_error("driving", "train", "--preset", "original")
    assert "either --policy or --driver" in cli.get_input_error("driving", "evaluate")
    assert "No such file" in cli.get_input_error("driving", "evaluate", "--policy", "absent.pt")
    assert "not empty" in cli.get_input_error("driving", "synthesize", "--out", data)
    next(data.rglob("*001.csv")).write_text("case_id,track_id,frame_id\n")
    assert "4-second clips" in cli.get_input_error(*train)
    assert not list(Path("store").glob("artifacts/driving.train_policy"))


def test_every_preset_is_valid():
    for flow in load_subject_flows("driving").values():
        for preset in flow.presets.values():
            assert flow.model(**preset, data="data").data.name == "data"


def test_only_the_report_step_reaches_report_code():
    steps = {name: task for name, task in vars(driving_tasks).items() if isinstance(task, Step)}
    report_modules = {"simyard.driving.reports", "simyard.driving.animation", "simyard.runtime.plots"}
    dependent_steps = []
    for name, task in steps.items():
        fingerprinter = Fingerprinter()
        fingerprinter.fingerprint_value(task.function)
        if report_modules & {module for graph in fingerprinter.graphs for module, _ in graph.get_module_digests()}:
            dependent_steps.append(name)
    assert dependent_steps == ["report_evaluation"]
