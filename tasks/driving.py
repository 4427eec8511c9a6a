"""The driving tasks. They import heavy libraries in their bodies, so that a cache hit does not load them."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simyard.driving import outputs
from simyard.driving.config import Actions, CloningConfig, Inputs, Learning, Rules
from simyard.driving.outputs import DEMONSTRATIONS_FILE, SCENE_FILE, STATES_FILE
from simyard.driving.scenes import Scene
from simyard.driving.scenes.discovery import DatasetFiles, find_dataset_files
from simyard.runtime.entry_points import EntryPoint, load_entry_point
from simyard.runtime.ml.modelfiles import serialize_state
from simyard.store import Artifact, StoredFile, Workspace, get_library_versions
from simyard.tasks import step

if TYPE_CHECKING:
    from simyard.driving.drivers import Driver


@step(label="read scene {files.location}")
def read_scene(work: Workspace, files: DatasetFiles, check_map: bool) -> None:
    """Convert recordings and their map to arrays."""
    Scene.read(files, check_map=check_map).save(work.folder / SCENE_FILE)


@step
def generate_scene(work: Workspace, recordings: tuple[int, ...], duration_s: float) -> None:
    """Generate synthetic recordings and their map, as INTERACTION files and as arrays."""
    from simyard.driving.scenes.synthetic import write_roundabout

    write_roundabout(work.folder, recordings, duration_s)
    Scene.read(find_dataset_files(work.folder, None, recordings)).save(work.folder / SCENE_FILE)


@step
def concatenate_scenes(work: Workspace, scenes: list[Artifact]) -> None:
    """Join the scenes of several locations."""
    Scene.concatenate([Scene(**scene[SCENE_FILE].load()) for scene in scenes]).save(work.folder / SCENE_FILE)


@step
def record_demonstrations(work: Workspace, scene: StoredFile, ego: int | None, max_steps: int | None) -> dict[str, int]:
    """Record the states and accelerations of the expert, who tracks the recording."""
    from simyard.driving.demonstrations import demonstrate

    loaded_scene = Scene(**scene.load())
    demonstrations = demonstrate(loaded_scene, loaded_scene.egos(ego), max_steps)
    demonstrations.save(work.folder / DEMONSTRATIONS_FILE)
    return {"episodes": len(demonstrations.egos), "steps": len(demonstrations.states)}


@step(gpu=True, keep=True)
def train_policy(
    work: Workspace,
    scene: StoredFile,
    demonstrations: Artifact,
    rules: Rules,
    settings: Learning,
    trained_with: dict[str, Any],
    device: str,
) -> None:
    """Train a policy by GAIL, and save it with each round's statistics."""
    from simyard.driving.demonstrations import Demonstrations
    from simyard.driving.policyfiles import save_policy
    from simyard.driving.simulator import Simulator
    from simyard.driving.training import Trainer

    simulator = Simulator(Scene(**scene.load()), rules)
    trainer = Trainer(simulator, Demonstrations(**demonstrations[DEMONSTRATIONS_FILE].load()), settings, device)
    trainer.policy.trained_with = trained_with
    save_policy(trainer.train(work.checkpoints), work.folder / outputs.POLICY_FILE)
    (work.folder / outputs.HISTORY_FILE).write_text(json.dumps(trainer.history, indent=1))


@step
def describe_policy(work: Workspace, policy_file: Path) -> dict[str, Any]:
    """Return a saved policy's rules and training settings."""
    from simyard.driving.policyfiles import load_policy

    policy = load_policy(policy_file)
    return {"rules": policy.rules.model_dump(mode="json"), "trained_with": policy.trained_with}


@step(gpu=True, label="train behaviour cloning")
def train_cloning(
    work: Workspace, scene: StoredFile, demonstrations: Artifact, rules: Rules, settings: CloningConfig, device: str
) -> None:
    """Train the behaviour-cloning baseline."""
    from simyard.driving.demonstrations import Demonstrations
    from simyard.driving.simulator import Simulator
    from simyard.driving.training.cloning import train_cloning_network

    simulator = Simulator(Scene(**scene.load()), rules)
    expert = Demonstrations(**demonstrations[DEMONSTRATIONS_FILE].load())
    network = train_cloning_network(simulator, expert, settings, device, work.checkpoints)
    (work.folder / outputs.CLONING_FILE).write_bytes(serialize_state(network.cpu().state_dict()))


def _evaluate_driver(
    work: Workspace, scene: StoredFile, rules: Rules, closed_loop: bool, driver: Driver
) -> dict[str, Any]:
    from simyard.driving.evaluation import evaluate_driver
    from simyard.driving.simulator import Simulator

    simulator = Simulator(Scene(**scene.load()), rules)
    return evaluate_driver(simulator, driver, work.folder / STATES_FILE, closed_loop=closed_loop)


@step(label="evaluate {name}")
def evaluate_baseline(
    work: Workspace, scene: StoredFile, rules: Rules, closed_loop: bool, name: str, seed: int
) -> dict[str, Any]:
    """Run an episode for every vehicle under a driver that needs no training, and return the metrics."""
    from simyard.driving.baselines import create_baseline

    return _evaluate_driver(work, scene, rules, closed_loop, create_baseline(name, seed))


@step(gpu=True, label="evaluate policy with mask {rules.mask}")
def evaluate_policy(
    work: Workspace,
    scene: StoredFile,
    rules: Rules,
    closed_loop: bool,
    policy: Artifact | Path,
    sampling_seed: int | None,
    device: str,
) -> dict[str, Any]:
    """Run an episode for every vehicle under the policy, and return the metrics. Without a seed, it does not sample."""
    from simyard.driving.policies import create_sampling_driver, greedy
    from simyard.driving.policyfiles import load_policy, parse_policy

    network = load_policy(policy) if isinstance(policy, Path) else parse_policy(policy[outputs.POLICY_FILE].read())
    network.to(device)
    driver = greedy(network) if sampling_seed is None else create_sampling_driver(network, sampling_seed)
    return _evaluate_driver(work, scene, rules, closed_loop, driver)


@step(label="evaluate your driver")
def evaluate_user_driver(
    work: Workspace,
    scene: StoredFile,
    rules: Rules,
    closed_loop: bool,
    entry_point: EntryPoint,
    inputs: Inputs,
    actions: Actions,
) -> dict[str, Any]:
    """Run an episode for every vehicle under a user's callable, and return the metrics."""
    from simyard.driving.agents import create_agent_driver

    driver = create_agent_driver(load_entry_point(entry_point), inputs, actions)
    return _evaluate_driver(work, scene, rules, closed_loop, driver)


@step(gpu=True, label="evaluate behaviour cloning")
def evaluate_cloning(
    work: Workspace,
    scene: StoredFile,
    rules: Rules,
    closed_loop: bool,
    weights: Artifact,
    settings: CloningConfig,
    device: str,
) -> dict[str, Any]:
    """Run an episode for every vehicle under the behaviour-cloning baseline, and return the metrics."""
    from simyard.driving.training.cloning import create_cloning_driver, parse_cloning_network

    network = parse_cloning_network(weights[outputs.CLONING_FILE].read(), rules, settings)
    return _evaluate_driver(work, scene, rules, closed_loop, create_cloning_driver(network.to(device)))


@step
def report_evaluation(
    work: Workspace,
    settings: dict[str, Any],
    warnings: list[str],
    scene: StoredFile,
    rules: Rules,
    evaluations: dict[str, Artifact],
    animated_track: int | None,
    training_run: Artifact | None,
) -> dict[str, Any]:
    """Compare the drivers, with the first one's episodes and animation, and copy the files of `training_run`."""
    from simyard.driving.episodes import Episodes
    from simyard.driving.reports import write_evaluation
    from simyard.driving.simulator import Simulator

    result = outputs.combine_evaluations({name: artifact.result for name, artifact in evaluations.items()})
    simulator = Simulator(Scene(**scene.load()), rules)
    episodes = Episodes(**next(iter(evaluations.values()))[STATES_FILE].load())
    history = training_run[outputs.HISTORY_FILE].load() if training_run else None
    write_evaluation(work.folder, settings, result, warnings, simulator, episodes, animated_track, history)
    for stored_file in training_run.files() if training_run else ():
        stored_file.copy_to(work.folder / stored_file.name)
    return result | {"provenance": {"versions": get_library_versions(["simyard", "torch"])}}
