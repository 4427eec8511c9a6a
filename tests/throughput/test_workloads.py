import io
import sys
import venv
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from simyard.errors import InputError, SimyardError
from simyard.runtime import devices
from simyard.runtime.children import Child
from simyard.store.backend import Backend
from simyard.throughput import harness
from simyard.throughput.config import MeasurementConfig
from simyard.throughput.measurement import motions, provenance, specs
from simyard.throughput.measurement.runner import run_measurement
from simyard.throughput.records import Measurement
from simyard.throughput.workloads import Setup, Workload
from tests.throughput.repositories import Repository

SMALL_SETTINGS = MeasurementConfig(num_envs=2, num_steps=5, samples=2, sample_s=0, device="cpu")
FAKE_WORKLOADS_FILE = Path(__file__).with_name("fake_workloads.py")


def measure_task(task, settings=SMALL_SETTINGS):
    return run_measurement(specs.build_workload_spec(task, settings), settings, "cpu")


class AsynchronousWorkload(Workload):
    """A workload whose step only queues its work, as on a GPU."""

    queued_s = 0.0

    def step(self):
        self.queued_s += 2.0
        return 10

    def synchronize(self):
        AsynchronousWorkload.clock_s, self.queued_s = AsynchronousWorkload.clock_s + self.queued_s, 0.0

    def physics_s(self):
        return 0.5 * self.setup.num_steps


def test_rates_include_queued_work_and_exclude_warmup(monkeypatch):
    AsynchronousWorkload.clock_s = 0.0
    monkeypatch.setattr(harness, "perf_counter", lambda: AsynchronousWorkload.clock_s)
    rates = harness.sample_rates(AsynchronousWorkload(Setup(num_steps=7, warmup_steps=3)), samples=2, sample_s=0)
    assert rates == {"whole": [5.0, 5.0], "physics": [20.0, 20.0]}


def test_measurement_on_a_contended_core_warns(caplog):
    settings = SMALL_SETTINGS.model_copy(update={"sample_s": 0.1})
    assert isinstance(measure_task(f"{FAKE_WORKLOADS_FILE}:ContendedWorkload", settings), Measurement)
    assert "waited for a core" in caplog.text


@pytest.mark.parametrize(("task", "steps"), [("reacher-hard", 1030), ("humanoid-walk", 20), ("cartpole-swingup", 50)])
def test_physics_loop_ends_in_the_same_state_as_the_environment(task, steps):
    with Child(env={"MUJOCO_GL": "disable"}) as child:
        start, env_positions, physics_positions = child.call(f"{__name__}:_get_final_positions", task, steps)
    assert np.abs(env_positions - start).max() > 1e-3
    np.testing.assert_allclose(physics_positions, env_positions, atol=1e-9)


def _get_final_positions(task, steps):
    from simyard.throughput.workloads.control_suite import ControlSuiteWorkload

    workload, final_positions = ControlSuiteWorkload(Setup(task, num_steps=steps)), []
    for loop in (tuple, lambda: harness.time_loop(workload), workload.physics_s):
        workload.reset()
        loop()
        final_positions.append(workload.env.physics.data.qpos.copy())
    return final_positions


@pytest.mark.parametrize(
    "task", [task for task in specs.list_default_tasks(SMALL_SETTINGS) if task.startswith("simyard/")]
)
def test_builtin_workloads_report_their_own_units(task):
    spec = specs.build_workload_spec(task, SMALL_SETTINGS)
    result = harness.measure_workload(spec.factory, replace(spec.setup, num_envs=1, num_steps=1, warmup_steps=0), 1, 0)
    assert "failure" not in result
    assert result["unit"] != "env steps"
    assert list(result["rates"]) == ["whole"]


@pytest.mark.parametrize("actions", ["zero", "random"])
@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "Blackjack-v1"])
def test_gymnasium_environments_of_any_space(name, actions):
    spec = specs.build_workload_spec(f"gym/{name}", SMALL_SETTINGS.select_fields(MeasurementConfig, actions=actions))
    assert harness.measure_workload(spec.factory, spec.setup, 1, 0).get("failure") is None


@pytest.mark.skipif(not find_spec("mujoco_warp"), reason="mujoco-warp is not installed")
def test_mujoco_warp():
    assert isinstance(measure_task("mujoco_warp/cartpole-balance"), Measurement)


def test_custom_workload_loads_from_module_or_file():
    for task in ("tests.throughput.fake_workloads:SleepingWorkload", f"{FAKE_WORKLOADS_FILE}:SleepingWorkload"):
        result = measure_task(task)
        assert 0 < result.rate.median < 2 / 0.001
        assert result.versions["numpy"] == np.__version__


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        (f"{FAKE_WORKLOADS_FILE}:TransientNanWorkload", "NaN at step 3"),
        (f"{FAKE_WORKLOADS_FILE}:CrashingWorkload", "Segmentation fault"),
        (f"{FAKE_WORKLOADS_FILE}:RaisingWorkload", "Unknown: <b>no such robot</b> (fake_workloads.py, line"),
        (f"{FAKE_WORKLOADS_FILE}:Absent", "defines no Absent"),
        ("absent.module:Name", "there is no module absent.module"),
        ("dm_control/reacher-soft", "the nearest are reacher-easy, reacher-hard"),
    ],
)
def test_failure_names_its_cause(task, cause):
    assert cause in measure_task(task).failure


def test_peak_memory_is_the_workload_process_own():
    small, large = (measure_task(f"{FAKE_WORKLOADS_FILE}:{name}Workload") for name in ("Sleeping", "Allocating"))
    assert large.peak_host_mb - small.peak_host_mb == pytest.approx(50, abs=5)
    assert (small.has_cold_cache, large.has_cold_cache, large.peak_device_mb) == (False, True, None)


def test_hung_workload_times_out():
    assert (
        "timeout of 0.5 s"
        in measure_task(
            f"{FAKE_WORKLOADS_FILE}:HangingWorkload", SMALL_SETTINGS.select_fields(MeasurementConfig, timeout_s=0.5)
        ).failure
    )


def test_other_interpreter_imports_simyard_without_its_dependencies(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(np.__file__).parents[1]))
    venv.create(tmp_path / "other")
    settings = SMALL_SETTINGS.select_fields(MeasurementConfig, mjlab_python=tmp_path / "other")
    assert "No module named 'mjlab'" in measure_task("Mjlab-Lift-Cube-Yam", settings).failure
    with Child(python=str(tmp_path / "other/bin/python")) as child:
        assert child.call(find_spec, "numpy") is None


def test_default_sizes_depend_on_device(monkeypatch):
    settings = MeasurementConfig(mjlab_python=sys.executable)
    monkeypatch.setattr(devices, "list_gpus", tuple)
    assert specs.build_workload_spec("Mjlab-Lift-Cube-Yam", settings).setup == Setup(
        "Mjlab-Lift-Cube-Yam", 16, 20, 5, "cpu", "zero"
    )
    with pytest.raises(InputError, match="no CUDA GPU"):
        specs.build_workload_spec("simyard/renderer", MeasurementConfig(device="cuda:0"))
    monkeypatch.setattr(devices, "list_gpus", lambda: [devices.Device("cuda:0", "card", "id")])
    assert specs.build_workload_spec("Mjlab-X", settings).setup == Setup("Mjlab-X", 4096, 200, 50, "auto", "zero")
    assert specs.build_workload_spec("simyard/renderer", settings).setup.device == "cpu"


def test_commit_comes_from_checkout_that_tracks_the_code(tmp_path, monkeypatch):
    commit = Repository().commit_files({"code.py": "1"})[:7]
    Path("installed.py").write_text("1")
    assert provenance.find_commit("code.py") == (commit, False)
    assert provenance.find_commit("installed.py") == ("unknown", False)
    Path("code.py").write_text("2")
    assert provenance.find_commit("code.py") == (commit, True)
    monkeypatch.setenv("PATH", "")
    assert provenance.find_commit("code.py") == ("unknown", False)


def test_motion_is_fetched_from_s3(s3_url, tmp_path):
    clip = io.BytesIO()
    np.savez(clip, joint_pos=np.ones((2, 3)))
    Backend(s3_url).write("walk.npz", clip.getvalue(), overwrite=True)
    assert motions.fetch_motion(f"{s3_url}/walk.npz", tmp_path, None).read_bytes() == clip.getvalue()
    with pytest.raises(SimyardError, match="does not exist"):
        motions.fetch_motion(f"{s3_url}/run.npz", tmp_path, None)


@pytest.mark.parametrize(("location", "cause"), [("absent.npz", "No such file"), ("walk.csv", "must be an .npz")])
def test_invalid_motion_is_rejected(location, cause):
    with pytest.raises(InputError, match=cause):
        motions.validate_motion(location)


def test_motion_is_fetched_with_fake_wandb_client(tmp_path, monkeypatch):
    (tmp_path / "wandb.py").write_text("""
from types import SimpleNamespace as Has

def Api():
    motion = Has(download=lambda root, skip_cache: root + "/motion.npz")
    return Has(artifact={"lab/motions/walk:v3": Has(get_entry={"motion.npz": motion}.__getitem__)}.__getitem__)
""")
    monkeypatch.syspath_prepend(tmp_path)
    assert motions.fetch_motion("lab/motions/walk:v3", tmp_path, None) == tmp_path / "motion.npz"
    with pytest.raises(SimyardError, match="of lab/motions/run:v1 from Weights & Biases"):
        motions.fetch_motion("lab/motions/run:v1", tmp_path, None)


@pytest.mark.parametrize(("task", "tracks_motion"), [("Mjlab-Dance", True), ("Mjlab-Velocity-Tracking", False)])
def test_motion_is_passed_by_command_type_and_not_by_task_name(tmp_path, monkeypatch, task, tracks_motion):
    """mjlab cannot share this environment, so a fake package stands in for its task registry."""
    modules = {
        "entity": "Entity = None",
        "envs": "ManagerBasedRlEnv = None",
        "tasks/tracking/mdp": "class MotionCommandCfg: pass",
        "tasks/registry": """
from types import SimpleNamespace
from mjlab.tasks.tracking.mdp import MotionCommandCfg
COMMANDS = {"Mjlab-Dance": {"clip": MotionCommandCfg()}, "Mjlab-Velocity-Tracking": {"motion": object()}}
list_tasks = COMMANDS.keys
load_env_cfg = lambda task: SimpleNamespace(commands=COMMANDS[task])
""",
    }
    for name, source in modules.items():
        (path := tmp_path / f"mjlab/{name}.py").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    settings = SMALL_SETTINGS.select_fields(
        MeasurementConfig, mjlab_python=sys.executable, tracking_motion="absent.npz"
    )
    assert ("absent.npz" in measure_task(task, settings).failure) == tracks_motion
