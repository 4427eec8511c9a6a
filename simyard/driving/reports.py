"""The evaluation report and its companion files."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.ticker import EngFormatter
from scipy.stats import binomtest

from simyard.driving import outputs
from simyard.driving.animation import render_animation
from simyard.driving.closed_loop import restore_world_states
from simyard.driving.definitions import DT_S, Array, Ending
from simyard.driving.episodes import Episodes, restore_traffic
from simyard.driving.metrics import build_episode_table
from simyard.driving.scenes import Scene
from simyard.driving.simulator import Simulator
from simyard.driving.splits import format_selection
from simyard.driving.tables import DRIVER_NAMES, LEARNED_DRIVERS, USER_DRIVER, build_comparison_tables
from simyard.runtime.plots import plot
from simyard.runtime.reports import Note, Picture, Report, Table
from simyard.runtime.reports.csvfiles import write_csv

_CURVE_TITLES = {
    "success_pct": "Success (%)",
    "speed_mps": "Mean speed (m/s)",
    "option_steps": "Steps per option",
    "reward": "Reward per step",
    "discriminator_accuracy": "Discriminator's accuracy",
    "entropy": "Entropy (nats)",
}


_DEFINITIONS = (
    "Success is an episode without a collision: an arrival or a timeout. "
    "A collision is the ego's fault unless it stands still, is hit from behind, or a replayed vehicle appears on it. "
    "RMSE is the root mean square distance from the recorded position after 10 s. "
    "ADE and FDE are the mean and the last such distance while both episode and recording last. "
    "|ΔV| is the mean absolute difference from the recorded mean speed. "
    "JSD is the Jensen-Shannon divergence from the recorded accelerations, from 0 (equal) to 0.69. "
    "Lower is better for these five; a rule can avoid collisions without driving like the recording. "
    "The expert tracks the recording, and IDM is the intelligent driver model."
)
_TRAFFIC_DESCRIPTIONS = {"replay": "among replayed traffic", "reactive": "among reactive traffic"}


def write_evaluation(
    directory: Path,
    settings: Mapping[str, Any],
    result: Mapping[str, Any],
    warnings: Sequence[str],
    simulator: Simulator,
    episodes: Episodes,
    animated_track: int | None,
    history: Sequence[Mapping[str, float | None]] | None,
) -> None:
    """Write `outputs.EVALUATION_FILES` into `directory`.

    Args:
        result: From `outputs.combine_evaluations`. Its first driver produced `episodes`.
        animated_track: The track_id to animate, or None for the longest path.
        history: The statistics of each training round, if the policy is new.
    """
    scene = simulator.scene
    vehicle = scene.find_longest_path_vehicle() if animated_track is None else scene.find_vehicle(animated_track)
    table, states = build_episode_table(simulator, episodes), episodes.get_states(vehicle)
    if episodes.entry_delays is None:
        gif = render_animation(simulator, restore_traffic(simulator, states))
    else:
        world_states = restore_world_states(simulator, episodes, vehicle)
        gif = render_animation(Simulator(scene.without_replay, simulator.rules), world_states)
    (directory / outputs.METRICS_FILE).write_text(json.dumps(result["drivers"], indent=1))
    (directory / outputs.SETTINGS_FILE).write_text(json.dumps(settings, indent=1))
    (directory / outputs.ANIMATION_FILE).write_bytes(gif)
    rows = zip(*(column.tolist() for column in table.values()), strict=True)
    _write_records(directory / outputs.EPISODES_FILE, [dict(zip(table, row, strict=True)) for row in rows])
    location_records = [
        {"location": location, "driver": driver} | metrics
        for location, part in result["locations"].items()
        for driver, metrics in part["drivers"].items()
    ]
    _write_records(directory / outputs.LOCATIONS_FILE, location_records)

    report = build_comparison_report(settings, result, warnings)
    _add_animation(report, scene, states, gif)
    _add_speed_plots(report, scene, next(iter(result["drivers"])), episodes, table, vehicle)
    if history:
        _add_learning_curves(report, history)
    _add_settings(report, settings)
    report.save(directory)


def _write_records(path: Path, records: Sequence[Mapping[str, object]]) -> None:
    write_csv(path, [{name: _format_cell(value) for name, value in record.items()} for record in records])


def _format_cell(value: object) -> object:
    return ("" if np.isnan(value) else f"{value:.3f}") if isinstance(value, float) else value


def build_comparison_report(settings: Mapping[str, Any], result: Mapping[str, Any], warnings: Sequence[str]) -> Report:
    """Return a report that compares the drivers in `result`, of which the first is the one under evaluation."""
    subject = next(iter(result["drivers"]))
    successes = round(result["success_pct"] * result["episodes"] / 100)
    low, high = binomtest(successes, result["episodes"]).proportion_ci(method="wilson")
    traffic = _TRAFFIC_DESCRIPTIONS[settings["traffic"]]
    if settings.get("closed_loop"):
        traffic = f"with all vehicles at once and a mean entry delay of {result['entry_delay_s']:.1f} s"
    name = settings["driver"] if subject == USER_DRIVER else DRIVER_NAMES[subject]
    summary = (
        f"{name}: {result['success_pct']:.1f}% success "
        f"in {result['episodes']} episodes (95% Wilson interval {100 * low:.1f} to {100 * high:.1f}%) "
        f"on {format_selection(settings['recordings'])}, {traffic}. "
        f"Its RMSE covers the {result['rmse_episodes']} that last 10 s."
    )
    report = Report(title=f"Driving: {', '.join(result['locations'])}", blocks=[Note(text=summary)])
    report.add(*(Note(text=f"Warning: {warning}.") for warning in warnings))
    report.add(*(Table.of(caption, rows) for caption, rows in build_comparison_tables(result).items()))
    report.add(Note(text=_DEFINITIONS))
    for driver in LEARNED_DRIVERS:
        if recordings := settings.get(driver, {}).get("recordings"):
            report.add(Note(text=f"{DRIVER_NAMES[driver]} was trained on {format_selection(recordings)}."))
    return report


def _add_settings(report: Report, settings: Mapping[str, Any]) -> None:
    tables = {"Settings": {name: value for name, value in settings.items() if name not in LEARNED_DRIVERS}}
    tables |= {
        f"{DRIVER_NAMES[driver]}: training settings": settings[driver]
        for driver in LEARNED_DRIVERS
        if settings.get(driver)
    }
    for caption, values in tables.items():
        report.add_settings({name: _format_setting(value) for name, value in values.items()}, caption)


def _format_setting(value: object) -> str:
    if isinstance(value, dict):
        return format_selection(value)
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else "" if value is None else str(value)


def _add_learning_curves(report: Report, history: Sequence[Mapping[str, float | None]]) -> None:
    with plot(report, "Training statistics by round, with sampled options", height_in=4.6) as figure:
        for axes, (name, title) in zip(figure.subplots(2, 3, sharex=True).flat, _CURVE_TITLES.items(), strict=True):
            decisions, values = np.array([(row["decisions"], row[name]) for row in history], float).T
            axes.plot(decisions, values, marker="." if len(history) < 30 else "")
            axes.set_title(title, fontsize=10)
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        figure.supxlabel("decisions", fontsize=10)


def _add_animation(report: Report, scene: Scene, states: Array, gif: bytes) -> None:
    vehicle, ending = scene.vehicles[states["vehicle"][0]], Ending(states["ending"][-1]).name.lower()
    recording = format_selection({scene.locations[vehicle["location"]]: [vehicle["recording"]]})
    caption = f"Track {vehicle['track_id']} of {recording}, ending in {ending}"
    report.add(Picture(caption=caption, content=gif, format="gif"))


def _add_speed_plots(
    report: Report, scene: Scene, driver: str, episodes: Episodes, table: Mapping[str, Array], animated_vehicle: int
) -> None:
    with plot(report, f"{DRIVER_NAMES[driver]}: its speeds against the recording") as figure:
        scatter_axes, profile_axes = figure.subplots(1, 2, width_ratios=(2, 3))
        for ending, color in {"arrival": "tab:blue", "collision": "tab:red", "timeout": "tab:purple"}.items():
            rows = table["ending"] == ending
            scatter_axes.scatter(
                table["recorded_mean_speed_mps"][rows], table["mean_speed_mps"][rows], 9, color, label=ending
            )
        scatter_axes.axline((0, 0), slope=1, color="grey", linewidth=0.8)
        scatter_axes.set(title="Mean speed of each vehicle", xlabel="recorded (m/s)", ylabel="driven (m/s)")
        for speeds, label in (
            (episodes.get_states(animated_vehicle)["v"], "driven"),
            (scene.get_track(animated_vehicle)["v"], "recorded"),
        ):
            profile_axes.plot(DT_S * np.arange(len(speeds)), speeds, label=label)
        profile_axes.set(
            title=f"Track {scene.vehicles['track_id'][animated_vehicle]}", xlabel="time (s)", ylabel="speed (m/s)"
        )
        for axes in (scatter_axes, profile_axes):
            axes.legend(fontsize=8)
