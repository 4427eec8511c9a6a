"""Driving's throughput per CPU second, beside its peers: `python -m benchmarks.driving [--data DIR --location L]`.

Without data it uses the synthetic roundabout. Peers that are not installed (highway-env, sb3-contrib, torchdrivesim)
are left out.
"""

import argparse
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks import driving_peers as peers
from simyard.driving.baselines import create_baseline
from simyard.driving.closed_loop import drive_closed_loop
from simyard.driving.config import Learning, Rules
from simyard.driving.demonstrations import demonstrate
from simyard.driving.environments import OptionEnv, OptionVectorEnv, StepEnv
from simyard.driving.multiagent import TrafficEnv
from simyard.driving.scenes import Scene, load_scene
from simyard.driving.scenes.synthetic import write_roundabout
from simyard.driving.simulator import Simulator
from simyard.driving.speeds import fit_option_speeds
from simyard.driving.training import Trainer
from simyard.runtime.ml.determinism import use_deterministic_settings

REACTIVE = Rules(traffic="reactive")
SAMPLE_COUNT = 5

rng = np.random.default_rng(0)


def measure_cpu_rate(run_work, seconds):
    """Return the median of the units per CPU second, after a first call and a sample that are discarded."""
    run_work()
    rates = []
    for _ in range(SAMPLE_COUNT + 1):
        unit_count, started_s = 0, time.process_time()
        while (elapsed_s := time.process_time() - started_s) < seconds / SAMPLE_COUNT:
            unit_count += run_work()
        rates.append(unit_count / elapsed_s)
    return median(rates[1:])


def sample_allowed_options(env):
    masks = env.action_masks()
    return (masks * (1 + rng.random(masks.shape))).argmax(axis=-1)


def prepare_vector_env(scene, rules=None):
    env = OptionVectorEnv(256, scene, rules)
    env.reset(seed=0)
    return lambda: np.count_nonzero(env.step(sample_allowed_options(env))[4]["steps"])  # A reset is not a decision.


def prepare_traffic_env(scene):
    """Every vehicle takes the fastest allowed option up to 6 m/s, and observes a raster and a mask at every step."""
    env, observations = TrafficEnv(scene), {}

    def run_step():
        nonlocal observations
        if not env.agents:
            observations, _ = env.reset()
        actions = {agent: observations[agent]["action_mask"][:12].nonzero()[0][-1] for agent in env.agents}
        observations = env.step(actions)[0]
        return len(actions)

    return run_step


def prepare_closed_loop(scene):
    return lambda: len(drive_closed_loop(Simulator(scene), create_baseline("idm")).steps)


def create_trainer(scene, rules=None, **settings):
    return Trainer(Simulator(scene, rules), demonstrate(scene, scene.egos(None)), Learning(**settings))


def prepare_training(scene, rules=None, **settings):
    trainer = create_trainer(scene, rules, **settings)

    def run_round():
        trainer.run_round()
        del trainer.history[1:]
        return trainer.settings.environments * trainer.settings.decisions

    return run_round


def list_cases(scene):
    """Return a function that prepares each case, by its name. A peer's name starts with its module's."""
    fitted, larger = (
        Rules(traffic="reactive", option_speeds_mps=fit_option_speeds(scene)),
        Scene.concatenate([scene] * 10),
    )
    return {
        "decisions, 256 episodes, replay": lambda: prepare_vector_env(scene),
        "decisions, 256 episodes, reactive": lambda: prepare_vector_env(scene, REACTIVE),
        f"decisions, 256 episodes, reactive, {fitted.option_count} options": lambda: prepare_vector_env(scene, fitted),
        "decisions, 256 episodes, reactive, ten locations": lambda: prepare_vector_env(larger, REACTIVE),
        "decisions, one OptionEnv, reactive": lambda: peers.prepare_env(
            OptionEnv(scene, REACTIVE), sample_allowed_options
        ),
        "highway_env: decisions, its roundabout": peers.prepare_highway_env,
        "steps, one StepEnv, reactive": lambda: peers.prepare_env(
            StepEnv(scene, REACTIVE), lambda _: rng.uniform(-0.1, 0.1, 1)
        ),
        "agent steps, TrafficEnv": lambda: prepare_traffic_env(scene),
        "torchdrivesim: agent steps, with rasters": lambda: peers.prepare_torchdrivesim(scene, 1, renders=True),
        "agent steps, closed-loop IDM, no rasters": lambda: prepare_closed_loop(scene),
        "torchdrivesim: agent steps, no rasters": lambda: peers.prepare_torchdrivesim(scene, 1, renders=False),
        "agent steps, closed-loop IDM, no rasters, ten worlds": lambda: prepare_closed_loop(larger),
        "torchdrivesim: agent steps, no rasters, ten worlds": lambda: peers.prepare_torchdrivesim(
            scene, 10, renders=False
        ),
        "training decisions, default inputs, reactive": lambda: prepare_training(scene, fitted),
        "training decisions, raster": lambda: prepare_training(scene, inputs="raster"),
        "sb3_contrib: training decisions, raster, untrained discriminator": lambda: peers.prepare_maskable_ppo(
            scene, create_trainer(scene).compute_rewards
        ),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--location")
    parser.add_argument("--seconds", type=float, default=3.0, help="for each figure")
    parser.add_argument("--match", default="", help="run only the cases whose names contain this")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        if arguments.data is None:
            write_roundabout(Path(temporary_directory), [0], 300)
        scene = load_scene(arguments.data or temporary_directory, arguments.location)
    for name, prepare_case in list_cases(scene).items():
        if arguments.match in name and (":" not in name or find_spec(name.partition(":")[0])):
            with use_deterministic_settings(threads=1):
                print(f"{measure_cpu_rate(prepare_case(), arguments.seconds):>9,.0f}  {name}", flush=True)


if __name__ == "__main__":
    main()
