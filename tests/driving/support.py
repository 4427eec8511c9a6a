"""Small scenes with known results, and a slow reference for the compiled forecast."""

import numpy as np
import shapely

from simyard.driving.definitions import LineKind
from simyard.driving.scenes import Scene


def create_track(x=0.0, y=0.0, *, speed=5.0, heading=0.0, frames=200, first_frame=1, length=4.0, width=2.0):
    """Return a track at constant velocity."""
    vx, vy, seconds = speed * np.cos(heading), speed * np.sin(heading), 0.1 * np.arange(frames)
    columns = {"frame_id": first_frame + np.arange(frames), "x": x + vx * seconds, "y": y + vy * seconds}
    constants = {"vx": vx, "vy": vy, "psi_rad": heading, "length": length, "width": width}
    return columns | {name: np.full(frames, value) for name, value in constants.items()}


def create_recording(*tracks):
    numbered = [track | {"track_id": np.full(len(track["x"]), number)} for number, track in enumerate(tracks, 1)]
    return {name: np.concatenate([track[name] for track in numbered]) for name in numbered[0]}


def create_scene(*tracks, curbs=()):
    """Return a scene whose vehicle 0 is the first track, with track_id 1."""
    return Scene.from_recordings({0: create_recording(*tracks)}, {LineKind.CURB: curbs})


def create_rectangle(x, y, heading, half_length, half_width):
    box = shapely.box(-half_length, -half_width, half_length, half_width)
    return shapely.affinity.translate(shapely.affinity.rotate(box, heading, (0, 0), use_radians=True), x, y)


def interpolate_pose(scene, vehicle, s):
    track = scene.get_track(vehicle)
    knots = track[np.unique(track["s"], return_index=True)[1]]
    return [np.interp(s, knots["s"], knots[name]) for name in ("x", "y", "heading")]


def find_other_vehicles(scene, state):
    """Yield the index and row of each other vehicle in the state's frame."""
    ego = scene.vehicles[state["vehicle"]]
    for index, other in enumerate(scene.vehicles):
        age = ego["first_frame"] + state["steps"] - other["first_frame"]
        if (
            index != state["vehicle"]
            and other["recording"] == ego["recording"]
            and 0 <= age < len(scene.get_track(index))
        ):
            yield index, scene.get_track(index)[age]


def is_plan_collision_free(scene, state, acceleration, steps, *, use_circles=False):
    ego, s, v = scene.vehicles[state["vehicle"]], state["s"][0], state["v"]
    others = list(find_other_vehicles(scene, state))
    for step in range(1, steps + 1):
        next_v = max(0, v + 0.1 * np.clip(acceleration, -10, 10))
        s, v = s + 0.05 * (v + next_v), next_v
        ego_pose = interpolate_pose(scene, state["vehicle"], s)
        for index, row in others:
            other, other_s = scene.vehicles[index], row["s"] + 0.1 * step * row["v"]
            if s > ego["s_max"] or other_s > other["s_max"]:
                continue
            other_pose = interpolate_pose(scene, index, other_s)
            if np.hypot(ego_pose[0] - other_pose[0], ego_pose[1] - other_pose[1]) <= ego["radius"] + other[
                "radius"
            ] and (
                use_circles
                or create_rectangle(*ego_pose, ego["half_length"], ego["half_width"]).intersects(
                    create_rectangle(*other_pose, other["half_length"], other["half_width"])
                )
            ):
                return False
    return True
