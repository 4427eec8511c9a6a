"""The computations with which `simyard compile` fills the caches of the driving simulator's kernels."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from simyard.runtime.jit.precompilation import CompilationJob

if TYPE_CHECKING:
    from simyard.driving.scenes import Scene


def _generate_scene() -> "Scene":
    from simyard.driving.scenes import load_scene
    from simyard.driving.scenes.synthetic import write_roundabout

    with TemporaryDirectory() as directory:
        write_roundabout(Path(directory), [0], 20)
        return load_scene(Path(directory))


def _run_simulator() -> None:
    from simyard.driving.baselines import create_baseline
    from simyard.driving.closed_loop import drive_closed_loop
    from simyard.driving.demonstrations import demonstrate
    from simyard.driving.episodes import drive
    from simyard.driving.simulator import Simulator

    scene = _generate_scene()
    simulator, vehicles = Simulator(scene), scene.egos(None)[:2]
    demonstrate(scene, vehicles)
    for name in ("idm", "rule-6"):
        drive(simulator, create_baseline(name), vehicles)
    drive_closed_loop(simulator, create_baseline("rule-6"))
    states = simulator.create_states(vehicles)
    simulator.forecast_options(states)
    simulator.compute_situations(states)
    simulator.render_rasters(states)
    simulator.list_neighbors(states[:1])


JOBS = [CompilationJob("the driving simulator", _run_simulator, 20)]
