"""Draw docs/images/overview.jpg from simyard's own generated patterns, frames, city and recording."""

import tempfile
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from simyard.driving.animation import FrameRenderer
from simyard.driving.baselines import create_baseline
from simyard.driving.episodes import drive, restore_traffic
from simyard.driving.scenes import load_scene
from simyard.driving.scenes.synthetic import write_roundabout
from simyard.driving.simulator import Simulator
from simyard.garment.body.mannequin import build_mannequin
from simyard.garment.drape import Job, drape
from simyard.garment.geometry.arrays import Surface
from simyard.garment.geometry.rendering import render_view
from simyard.garment.pattern import parse_pattern
from simyard.garment.samples import sample_specification
from simyard.reacher.config import RenderConfig
from simyard.reacher.render import render
from simyard.transit.city import Limits
from simyard.transit.config import Search
from simyard.transit.design import design
from simyard.transit.maps import CityMap
from simyard.transit.samples import generate_city

IMAGE_PATH = Path(__file__).parents[1] / "docs/images/overview.jpg"
GARMENT_COLORS = {"dress": (214, 84, 72), "top": (238, 178, 70), "skirt": (72, 160, 132), "trousers": (76, 120, 196)}


def draw_garments(axes: Axes) -> None:
    body, views = build_mannequin(), []
    for name, rgb in GARMENT_COLORS.items():
        cloth = drape(Job(parse_pattern(sample_specification(name)), body)).surface
        colors = np.tile(rgb, (len(cloth.vertices), 1))
        views.append(np.asarray(render_view(cloth, colors, Surface(body.vertices_cm, body.faces), "front", (330, 480))))
    axes.imshow(np.hstack(views))
    axes.set_title("Sewing patterns, draped on a body")


def draw_reacher_frames(axes: Axes) -> None:
    frames = render(np.random.default_rng(3).normal(0, 1.5, (6, 2)), RenderConfig(size_px=224, floor="checker"))[:]
    tiles = np.pad(frames.transpose(0, 2, 3, 1), ((0, 0), (4, 4), (4, 4), (0, 0)), constant_values=255)
    axes.imshow(np.vstack([np.hstack(tiles[:3]), np.hstack(tiles[3:])]))
    axes.set_title("Reacher frames, rendered without GL")


def draw_transit_network(axes: Axes) -> None:
    city = generate_city(60, 1, streets="grid8", demand="clustered")
    CityMap(city).draw_network(axes, design(city, Limits(7, 4, 16), 0.7, Search(evaluations=1_000_000)).routes)
    axes.set_title("Bus routes, designed for a city")


def draw_driving_scene(axes: Axes) -> None:
    """Draw the step of one episode at which the safety mask allows nearest to half of the options."""
    with tempfile.TemporaryDirectory() as directory:
        write_roundabout(Path(directory), [0], 120)
        scene = load_scene(directory, recordings=[0])
    simulator, vehicle = Simulator(scene), scene.find_longest_path_vehicle()
    episodes = drive(simulator, create_baseline("rule-8"), np.array([vehicle]))
    states = restore_traffic(simulator, episodes.get_states(vehicle))
    step = np.abs(simulator.compute_masks(states).mean(axis=1) - 0.5).argmin()
    axes.imshow(FrameRenderer(simulator, vehicle).render_frame(states[[step]]))
    axes.set_title("Driving among recorded traffic, over safe options")


def main() -> None:
    figure = Figure(figsize=(12, 7.6), layout="constrained")
    top, bottom = figure.subfigures(2, height_ratios=(3, 4.6))
    panels = [*top.subplots(1, 2, width_ratios=(2.75, 1.5)), *bottom.subplots(1, 2, width_ratios=(1.2, 1.76))]
    for axes, draw in zip(
        panels, (draw_garments, draw_reacher_frames, draw_transit_network, draw_driving_scene), strict=True
    ):
        draw(axes)
        axes.set_axis_off()
    figure.savefig(IMAGE_PATH, dpi=110, pil_kwargs={"quality": 88, "subsampling": 0, "optimize": True})


if __name__ == "__main__":
    main()
