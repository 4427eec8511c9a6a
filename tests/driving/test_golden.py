"""Agreement with the authors' simulator, each layer from that layer's stored inputs."""

import json
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.polynomial import polynomial

from simyard.driving.baselines import compute_expert_accelerations
from simyard.driving.definitions import ROW_DTYPE, STATE_DTYPE, LineKind
from simyard.driving.scenes import Scene, load_scene
from simyard.driving.scenes.mapfiles import read_map
from simyard.driving.simulator import Simulator
from simyard.driving.simulator.kernels.expert import compute_tracking_acceleration
from tests.driving.support import create_scene, create_track

LOCATION = "DR_USA_Roundabout_FT"


@dataclass
class GoldenEpisode:
    metadata: dict
    arrays: SimpleNamespace
    scene: Scene

    def __post_init__(self):
        self.ego = self.scene.find_vehicle(self.metadata["ego_track_id"])
        self.vehicles = np.array([self.scene.find_vehicle(track_id) for track_id in self.arrays.track_id])
        self.column = list(self.vehicles).index(self.ego)

    def replay(self):
        """Return the states under the stored accelerations, ignoring endings."""
        simulator = Simulator(self.scene)
        states = [simulator.create_states(self.ego)]
        for acceleration in self.arrays.accel:
            states.append(states[-1].copy())
            states[-1]["ending"] = 0
            simulator.step(states[-1], acceleration)
        return np.concatenate(states)

    def find_present_columns(self, row):
        """Return the columns of the vehicles in the frame, starting with the ego's."""
        return sorted(np.flatnonzero(~np.isnan(self.arrays.sv[row, :, 0])), key=lambda column: column != self.column)


@pytest.fixture(scope="module")
def episodes(reference):
    directory = reference / "driving"
    scenes = {f"vehicle_tracks_{n:03d}.csv": load_scene(directory, LOCATION, [n]) for n in (0, 1, 4)}
    return [
        GoldenEpisode(
            metadata, SimpleNamespace(**np.load(directory / "golden" / metadata["file"])), scenes[metadata["trackfile"]]
        )
        for metadata in json.loads((directory / "golden" / "episodes.json").read_text())
    ]


def test_map_projection_matches_reference(reference):
    for location, expected in json.loads((reference / "driving/golden/map_nodes.json").read_text()).items():
        points = read_map(reference / f"driving/maps/{location}.osm").lines.reshape(-1, 2)
        distances = [np.hypot(*(points - node).T).min() for node in expected["node_xy"].values()]
        assert max(distances) < 1e-5
    assert len(load_scene(reference / "driving", LOCATION).get_segments(0, [LineKind.CURB])) == 369


def test_ego_motion_matches_reference(episodes):
    for episode in episodes:
        actual, expected = episode.replay(), episode.arrays.sv[:, episode.column]
        on_path = ~np.isnan(expected[:, 0])
        assert np.abs(actual["s"][:, 0] - expected[:, 0])[on_path].max() < 2e-4
        assert np.abs(actual["v"] - expected[:, 1])[on_path].max() < 2e-3
        assert (actual["ending"][-1] == 1) == (episode.metadata["end"] == "path_end")


def test_expert_accelerations_match_reference(episodes):
    for episode in (episode for episode in episodes if episode.metadata["driver"] == "expert"):
        actual = compute_expert_accelerations(Simulator(episode.scene), episode.replay()[:-1])
        assert actual == pytest.approx(episode.arrays.accel, abs=2e-3)


def test_tracking_law_reproduces_reference_traffic(episodes):
    """simyard replays traffic, so this checks the arc lengths, the tracking law and the integration."""
    simulator = Simulator(create_scene(create_track(frames=2000)))
    for episode in episodes:
        sv = episode.arrays.sv
        for column, vehicle in enumerate(episode.vehicles):
            if column == episode.column:
                continue
            track, state = episode.scene.get_track(vehicle), simulator.create_states(0)
            frame_offset = (
                episode.scene.vehicles["first_frame"][episode.ego] - episode.scene.vehicles["first_frame"][vehicle]
            )
            present_rows = np.flatnonzero(~np.isnan(sv[:, column, 0]))
            assert present_rows[0] - max(-frame_offset, 0) in (
                0,
                1,
            )  # Rounding delays some reference vehicles by a frame.
            state["s"], state["v"] = track[["s", "v"]][max(frame_offset, 0)]
            for row in range(present_rows[0], min(present_rows[-1] + 2, len(sv))):
                assert (state["s"][0, 0] <= track["s"][-1]) == (row in present_rows) or abs(
                    state["s"][0, 0] - track["s"][-1]
                ) < 2e-4
                if row in present_rows:
                    assert abs(state["s"][0, 0] - sv[row, column, 0]) < 2e-4
                    assert abs(state["v"][0] - sv[row, column, 1]) < 2e-3
                has_next_row = frame_offset + row + 1 < len(track)
                simulator.step(
                    state,
                    has_next_row
                    and compute_tracking_acceleration(
                        track["s"][frame_offset + row + 1], state["s"][:, 0], state["v"], 0
                    ),
                )


def _create_static_scene(episode, row):
    """Return a scene with every vehicle stationary at its stored pose."""
    sizes = 2 * np.c_[episode.scene.vehicles["half_length"], episode.scene.vehicles["half_width"]][episode.vehicles]
    poses = episode.arrays.pose[row].astype(float)
    cars = [
        create_track(
            *poses[column, :2], heading=poses[column, 2], frames=1, length=sizes[column, 0], width=sizes[column, 1]
        )
        for column in episode.find_present_columns(row)
    ]
    return create_scene(*cars, curbs=episode.scene.get_segments(0, [LineKind.CURB]))


def test_rasters_match_reference_exactly(episodes):
    frames = 0
    for episode in episodes:
        for row in np.flatnonzero(~np.isnan(episode.arrays.sv[:, episode.column, 0])):
            simulator = Simulator(_create_static_scene(episode, row))
            assert np.array_equal(
                simulator.render_rasters(simulator.create_states(0))[0, 0], episode.arrays.raster[row]
            )
            frames += 1
    assert frames > 2000


def _create_reference_simulator(episode, row):
    """Return a simulator on the reference paths, sampled every 5 cm, and the ego's state."""
    columns, arrays = episode.find_present_columns(row), episode.arrays
    vehicles, paths = episode.scene.vehicles[episode.vehicles[columns]], []
    for index, column in enumerate(columns):
        (s, v), curves = arrays.sv[row, column].astype(float), (arrays.path_x[column], arrays.path_y[column])
        path = np.zeros(800, ROW_DTYPE)
        path["s"], path["v"], path["vehicle"] = s + 0.05 * np.arange(800), v, index
        path["x"], path["y"] = (polynomial.polyval(path["s"], curve.astype(float)) for curve in curves)
        dx, dy = (polynomial.polyval(path["s"], polynomial.polyder(curve.astype(float))) for curve in curves)
        path["heading"] = np.unwrap(np.arctan2(dy, dx))
        paths.append(path)
    vehicles["first_row"] = 800 * np.arange(len(columns))
    vehicles["last_row"], vehicles["s_max"] = vehicles["first_row"] + 799, arrays.s_max[columns]
    vehicles["first_frame"], vehicles["end_frame"] = 0, 800
    scene = Scene(np.concatenate(paths), vehicles, episode.scene.lines, episode.scene.locations)
    state = np.zeros(1, STATE_DTYPE)
    state["s"], state["v"] = arrays.sv[row, episode.column]
    return Simulator(scene), state


def test_masks_on_reference_paths_match_exactly(episodes):
    for episode in episodes:
        for row, mask in zip(episode.arrays.mask_step, episode.arrays.mask, strict=True):
            simulator, state = _create_reference_simulator(episode, row)
            assert np.array_equal(simulator.compute_masks(state)[0], mask)


def test_masks_differ_only_at_marginal_clearance(episodes):
    clearances = []
    for episode in episodes[:16]:
        actual = Simulator(episode.scene).compute_masks(episode.replay()[episode.arrays.mask_step])
        clearances += episode.arrays.clearance[actual != episode.arrays.mask].tolist()
    assert len(clearances) <= 25
    assert np.abs(clearances).max() <= 0.5


def test_paths_are_close_to_reference(episodes):
    errors_m = []
    for episode in episodes[:16]:
        actual = Simulator(episode.scene).compute_poses(episode.replay())
        errors_m += np.hypot(*(actual - episode.arrays.pose[:, episode.column])[:, :2].T).tolist()
    assert np.nanmedian(errors_m) < 0.05
    assert np.nanpercentile(errors_m, 99) < 0.45


def test_early_termination_matches_reference(episodes):
    interruption_count = 0
    for episode in (episode for episode in episodes if episode.metadata["driver"] == "options"):
        for first_row, option, executed_steps in episode.arrays.options[episode.arrays.options[:, 1] > 0]:
            speed, steps = Simulator(episode.scene).options[option]
            for elapsed_steps in range(1, min(executed_steps + 1, steps, episode.metadata["steps"] - first_row)):
                simulator, state = _create_reference_simulator(episode, first_row + elapsed_steps)
                simulator.options[1] = speed, steps - elapsed_steps
                blocked = not simulator.compute_masks(state)[0, 1]
                assert blocked == (elapsed_steps == executed_steps)
                interruption_count += blocked
    assert interruption_count == sum(episode.metadata["interrupted_options"] for episode in episodes) > 0
