"""The look-up tables that the kernels read, built once for each scene."""

from weakref import WeakKeyDictionary

import numpy as np

from simyard.driving.definitions import PATH_SAMPLE_DTYPE, PATH_SPACING_M, Array, Traffic
from simyard.driving.scenes import Scene
from simyard.driving.simulator.kernels.expert import trace_expert

_traffic_by_scene: WeakKeyDictionary[Scene, Traffic] = WeakKeyDictionary()


def get_traffic(scene: Scene) -> Traffic:
    if scene not in _traffic_by_scene:
        _traffic_by_scene[scene] = _build_traffic(scene)
    return _traffic_by_scene[scene]


def _build_traffic(scene: Scene) -> Traffic:
    rows, vehicles = scene.rows, scene.vehicles
    frames = np.arange(len(rows)) + (vehicles["first_frame"] - vehicles["first_row"])[rows["vehicle"]]
    counts = np.bincount(frames, minlength=vehicles["end_frame"].max() + 1) * scene.is_replayed
    paths = [_sample_path(scene.get_track(vehicle)) for vehicle in range(len(vehicles))]
    trace_expert(rows, expert_motion := np.empty((len(rows), 2)))
    return Traffic(
        rows,
        vehicles,
        np.r_[0, counts.cumsum()],
        np.argsort(frames, kind="stable"),
        np.concatenate(paths).view(PATH_SAMPLE_DTYPE)[:, 0],
        np.cumsum([0, *map(len, paths)]),
        expert_motion,
    )


def _sample_path(track: Array) -> Array:
    """Return x, y and the direction at every multiple of `PATH_SPACING_M`, up to the first beyond the path's end."""
    s = PATH_SPACING_M * np.arange(int(track["s"][-1] / PATH_SPACING_M) + 2)
    x, y, headings = (np.interp(s, track["s"], track[name]) for name in ("x", "y", "heading"))
    return np.column_stack([x, y, np.cos(headings), np.sin(headings)])
