"""Evaluation of a driver on every vehicle of a scene."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from simyard.driving.closed_loop import drive_closed_loop
from simyard.driving.drivers import Driver
from simyard.driving.episodes import drive
from simyard.driving.metrics import measure
from simyard.driving.simulator import Simulator


def evaluate_driver(simulator: Simulator, driver: Driver, episodes_file: Path, *, closed_loop: bool) -> dict[str, Any]:
    """Run an episode for every vehicle, save the states in `episodes_file`, and return the metrics.

    Returns:
        The metrics of all episodes under `overall`, and each location's under `locations`.
    """
    scene = simulator.scene
    episodes = drive_closed_loop(simulator, driver) if closed_loop else drive(simulator, driver, scene.egos(None))
    episodes.save(episodes_file)
    locations = {
        name: asdict(measure(simulator, episodes.select(scene.vehicles["location"] == index)))
        for index, name in enumerate(scene.locations.tolist())
    }
    return {"overall": asdict(measure(simulator, episodes)), "locations": locations}
