import csv
import json
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from simyard.catalog import load_subject_flows
from simyard.runtime.ml.checkpoints import Checkpoints
from simyard.transit.cityfiles import write_city
from simyard.transit.learning.config import LearningConfig, TrainConfig
from simyard.transit.learning.environment.rollouts import DivergenceError
from simyard.transit.learning.policyfiles import load_policy
from simyard.transit.learning.sources import BENCHMARK_LIMITS, read_user_cities, split_city_shards
from simyard.transit.learning.training.trainer import Trainer
from simyard.transit.samples import generate_city
from tests.transit.support import make_random_city

pytestmark = pytest.mark.usefixtures("prefect_server")

TRAIN = ("transit", "train", "--preset", "smoke")
TUNE = ("transit", "tune", "--preset", "smoke")


def read_scalars(directory):
    events = EventAccumulator(str(directory)).Reload()
    return {tag: [(event.step, event.value) for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def test_training_writes_policy_scalars_and_report_and_is_cached(cli):
    first = cli.run_json(*TRAIN, "--run-name", "mine")
    directory = Path(first["path"])
    assert load_policy(directory).trained_with["validation_cost"] == first["best_cost"]
    assert sorted(path.name for path in (directory / "mine_checkpoints").iterdir()) == [
        f"epoch{n}.pt" for n in range(3)
    ]
    history, logged = json.loads((directory / "history.json").read_text()), read_scalars(directory)
    assert set(logged) == {f"{kind}/{name}" for kind in history for name in history[kind][0] if name != "cities"}
    assert logged["validation/cost"][::2] == [
        (0, pytest.approx(first["untrained_cost"])),
        (36, pytest.approx(first["best_cost"])),
    ]
    assert first["best_cost"] < first["untrained_cost"]
    assert [len(first["evaluation"][name]) for name in ("trained", "untrained")] == [9, 9]
    assert Path(first["report"]).read_text().count("data:image/png") == 3

    repeated = cli.run_json(*TRAIN, "--run-name", "mine")
    assert repeated == first | {"steps": {"computed": 0, "cached": first["steps"]["computed"]}}


def test_interrupted_training_resumes_to_the_same_policy_and_scalars(cli, monkeypatch):
    train = (*TRAIN, "--baseline", "neural")  # The baseline with the most state to restore.
    uninterrupted, train_batch, batches = (
        cli.run_json(*train, "--store", "apart", "--out", "whole"),
        Trainer.train_batch,
        [],
    )

    def fail_once(trainer, epoch, index):
        batches.append((epoch, index))
        if len(batches) == 4:
            raise DivergenceError("interrupted")
        return train_batch(trainer, epoch, index)

    monkeypatch.setattr(Trainer, "train_batch", fail_once)
    monkeypatch.setitem(Checkpoints.__init__.__kwdefaults__, "interval_s", 0)
    assert cli(*train).exit_status == 1
    resumed = cli.run_json(*train)
    assert batches == [(0, 0), (0, 1), (1, 0), (1, 1), (1, 1)]
    assert Path(resumed["policy"]).read_bytes() == Path(uninterrupted["policy"]).read_bytes()
    assert read_scalars(resumed["path"]) == read_scalars(uninterrupted["path"])


def test_single_city_policy_is_evaluated_and_usable_for_design(cli):
    write_city(generate_city(11, 0, streets="grid8"), "town")
    write_city(generate_city(15, 1, streets="grid8"), "mandl")
    trained = cli.run_json(*TRAIN, "--dataset", "city", "--city", "town", "--test-cities", "mandl", "--out", "run")
    rows = json.loads(Path("run/evaluation.json").read_text())["trained"]
    assert [(row["city"], len(row["routes"])) for row in rows] == [("town", 4)] * 3 + [("mandl", 6)] * 3
    design = ("transit", "design", "--city", "town", "--method", "lc", "--evaluations", 50, "--policy")
    assert cli.run_json(*design, trained["path"])["feasible"]


def test_tuning_prunes_resumes_and_exports_reproducible_settings(cli):
    tune = (*TUNE, "--dataset", "endless", "--epochs", 3, "--baseline", "rolling", "--startup-trials", 1)
    cli.run_json(*tune)
    longer = cli.run_json(*tune, "--trials", 5)
    assert longer["steps"] == {"computed": 3 + 1, "cached": 2 + 1}
    with Path(longer["path"], "trials.csv").open() as file:
        trials = list(csv.DictReader(file))
    assert {(trial["state"], trial["epochs"] == "3") for trial in trials} == {("complete", True), ("pruned", False)}
    assert longer["best_cost"] == min(float(trial["best_cost"]) for trial in trials)
    assert load_policy(longer["policy"]).trained_with["validation_cost"] == longer["best_cost"]
    best = cli.run_json("transit", "train", "--config", Path(longer["path"], "best.yaml"), "--test-samples", 1)
    assert best["best_cost"] == longer["best_cost"]


def test_tuning_smoke_preset_trains(cli):
    result = cli.run_json(*TUNE, "--trials", 1)
    untrained, *_ = json.loads(Path(result["path"], "history.json").read_text())["validation"]
    assert result["best_cost"] < 0.9 * untrained["cost"]


def test_diverged_trial_does_not_end_tuning(cli, monkeypatch):
    update_policy = Trainer._update_policy

    def corrupt_first_trial(trainer, *arguments):
        update_policy(trainer, *arguments)
        if trainer.settings.lr == LearningConfig().lr:
            trainer.policy.logit.data[0] = float("nan")

    monkeypatch.setattr(Trainer, "_update_policy", corrupt_first_trial)
    assert cli.run_json(*TUNE, "--parallel", 2)["best_trial"] == 1
    assert "every trial diverged" in cli(*TUNE, "--trials", 1).stderr


def test_invalid_input_is_refused_before_any_task(cli):
    write_city(generate_city(40, 0), "large")
    assert "--epochs must be 2 or more" in cli.get_input_error(*TRAIN, "--baseline", "neural", "--epochs", 1)
    assert "go together" in cli.get_input_error(*TRAIN, "--dataset", "city")
    assert "found neither" in cli.get_input_error(*TUNE, "--dataset", "city", "--city", "absent")
    assert "no network has 4 routes" in cli.get_input_error(*TRAIN, "--test-cities", "large")
    assert "can join 21 stops" in cli.get_input_error(*TRAIN, "--city-stops", "10,30")
    assert "lower --cities" in cli.get_input_error(*TRAIN, "--cities", 10**7, "--city-stops", 20)
    assert "raise --checkpoint-rate" in cli.get_input_error(*TRAIN, "--epochs", 5000)
    assert "--run-name" in cli.get_input_error(*TRAIN, "--run-name", "../up")
    assert not list(Path("store").glob("artifacts/*"))


def test_stored_cities_are_split_90_to_10():
    training, validation = (
        [number for shard in shards for number in range(*shard)] for shards in split_city_shards(TrainConfig())
    )
    assert (training, validation) == (list(range(29_491)), list(range(29_491, 32_768)))


def test_bundled_policy_and_benchmark_limits_match_presets():
    flows = load_subject_flows("transit")
    settings = TrainConfig(**flows["train"].presets["shipped"]).select_fields(LearningConfig)
    assert load_policy().trained_with["settings"] == settings.model_dump(mode="json")
    for name in BENCHMARK_LIMITS.keys() - {"mandl1"}:
        assert BENCHMARK_LIMITS[name]._asdict() | {"require_city": True} == flows["design"].presets[name]


def test_training_on_directories_uses_their_cities(cli):
    for seed, prefix in enumerate(["train/a", "train/b/town", "train/c/town", "held/north", "held/south"]):
        Path(prefix).parent.mkdir(parents=True, exist_ok=True)
        write_city(make_random_city(seed, n=8 + seed), prefix)
    command = ("transit", "train", "--preset", "smoke", "--train-cities", "train", "--out", "run")
    result = cli.run_json(*command, "--validation-cities", "held")
    assert {row["city"] for row in result["evaluation"]["trained"]} == {"north", "south"}
    assert json.loads(Path("run/history.json").read_text())["train"][-1]["cities"] == 2 * 3
    training, validation = read_user_cities(TrainConfig(train_cities="train"))
    assert (len(training), sorted(map(len, training + validation))) == (2, [8, 9, 10])
    assert "leaves none for validation" in cli.get_input_error(*command[:4], "--train-cities", "train/b")
    assert "or pass --vary-limits" in cli.get_input_error(*command, "--max-stops", 2)
