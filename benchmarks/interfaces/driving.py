from contextlib import contextmanager
from pathlib import Path

from benchmarks.interfaces.survey import Call, Command


@contextmanager
def prepare_synthesis(seconds):
    """Call the function, because the command refuses a non-empty directory."""
    from simyard.driving.scenes.synthetic import write_roundabout

    yield lambda: write_roundabout(Path(), [7], seconds)


@contextmanager
def prepare_scene_loading(data):
    from simyard.driving.scenes import load_scene

    yield lambda: load_scene(data)


@contextmanager
def prepare_simulation(data, episodes):
    from simyard.driving.scenes import load_scene
    from simyard.throughput.workloads import Setup
    from simyard.throughput.workloads.driving import DrivingWorkload

    workload = DrivingWorkload(Setup(num_envs=episodes), load_scene(data))
    workload.reset()
    yield lambda: [workload.step() for _ in range(20)]


@contextmanager
def prepare_vector_environment(data, environment_count):
    import gymnasium

    import simyard.driving.environments  # noqa: F401
    from simyard.driving.scenes import load_scene

    environments = gymnasium.make_vec("simyard/DrivingOptions-v0", environment_count, scene=load_scene(data))
    environments.reset(seed=0)
    yield lambda: all(environments.step(environments.action_space.sample()) for _ in range(20))


@contextmanager
def prepare_traffic_environment(data):
    from simyard.driving.multiagent import TrafficEnv
    from simyard.driving.scenes import load_scene

    traffic = TrafficEnv(load_scene(data), inputs="features")

    def run_episode():
        observations, _ = traffic.reset()
        while traffic.agents:
            actions = {agent: observations[agent]["action_mask"].nonzero()[0][-1] for agent in traffic.agents}
            observations, *_ = traffic.step(actions)

    yield run_episode


def generate_cases(directory, scale):
    from simyard.driving.config import ArchitectureConfig, Rules
    from simyard.driving.policies.models import Policy
    from simyard.driving.policyfiles import save_policy
    from simyard.driving.scenes.synthetic import write_roundabout

    seconds, episodes, rounds = 60 * scale, 100 * scale, scale
    write_roundabout(directory, [0], seconds)
    save_policy(Policy(Rules(), ArchitectureConfig()), directory / "policy.pt")
    traffic, data = f"{seconds:,} s of traffic", f"--data {directory} --test 0"
    yield Call("Synthesize", traffic, prepare_synthesis, (seconds,))
    yield Call("Read a scene", traffic, prepare_scene_loading, (directory,))
    yield Call("Simulate", f"20 decisions of {episodes:,} episodes", prepare_simulation, (directory, episodes))
    yield Call("Gymnasium", f"20 steps of {episodes:,} environments", prepare_vector_environment, (directory, episodes))
    yield Call("PettingZoo", traffic, prepare_traffic_environment, (directory,))
    yield Command("Evaluate", traffic, f"driving evaluate {data} --policy {directory}/policy.pt")
    training = f"driving train {data} --train 0 --rounds {rounds} --bc-steps {10 * rounds}"
    yield Command("Train", f"{traffic}, {rounds} round", training)
