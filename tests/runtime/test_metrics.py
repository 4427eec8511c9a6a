import os
import subprocess
import sys
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from simyard.runtime.ml.metrics import log_metrics, use_metric_logger

WANDB_SCRIPT = """
from pathlib import Path
from simyard.runtime.ml.metrics import log_metrics, use_metric_logger

with use_metric_logger(Path("train/first").absolute(), {"first_rate": 0.5}):
    log_metrics(0, {"first_loss": 1.25})
    with use_metric_logger(Path("train/second").absolute(), {"second_rate": 0.1}):
        log_metrics(0, {"second_loss": 2.25})
    log_metrics(1, {"first_loss": 0.125})
"""


def read_curves(directory):
    events = EventAccumulator(str(directory)).Reload()
    return {tag: [(point.step, point.value) for point in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def test_curves_are_live_and_a_restart_replaces_them():
    for loss in (4.0, 0.5):
        with use_metric_logger(Path("run"), {}):
            log_metrics(3, {"loss": loss, "absent": None})
            assert read_curves("run") == {"loss": [(3, loss)]}
    log_metrics(4, {"loss": 1.0})
    assert read_curves("run") == {"loss": [(3, 0.5)]}


def test_unwritable_directory_warns_once(caplog):
    Path("file").touch()
    with use_metric_logger(Path("file/run"), {}):
        log_metrics(0, {"loss": 1.0})
        log_metrics(1, {"loss": 1.0})
    assert caplog.text.count("are incomplete") == 1


def test_concurrent_wandb_runs_stay_apart():
    pytest.importorskip("wandb")
    environment = {"SIMYARD_WANDB_PROJECT": "lab", "WANDB_MODE": "offline", "HOME": str(Path.cwd())}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    subprocess.run([sys.executable, "-c", WANDB_SCRIPT], env=os.environ | environment, check=True, timeout=120)
    first, second = (
        next(Path("train", name).glob("wandb/offline-*/*.wandb")).read_bytes() for name in ("first", "second")
    )
    assert all(word in first and word not in second for word in (b"first_rate", b"first_loss", b"0.125"))
    assert b"second_loss" in second


@pytest.mark.parametrize(
    ("subject", "curve"), [("reacher", "r2_hz"), ("driving", "reward"), ("transit", "validation/cost")]
)
def test_trainer_logs_curves(cli, prefect_server, monkeypatch, subject, curve):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    monkeypatch.delenv("SIMYARD_METRICS_DIR")
    cli.run_json(subject, "train", "--preset", "smoke")
    [directory] = Path("store/metrics").glob(f"{subject}.*/*")
    assert read_curves(directory)[curve]
    plan = cli.run_json(subject, "train", "--preset", "smoke", "--dry-run")
    assert ({task["status"] for task in plan["plan"]}, plan["unplanned"]) == ({"cached"}, [])
