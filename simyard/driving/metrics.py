"""The SHAIL paper's metrics of safety and of similarity to the recording."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import jensenshannon

from simyard.driving.definitions import DT_S, Array, Ending
from simyard.driving.episodes import Episodes, compute_step_changes
from simyard.driving.simulator import Simulator

_RMSE_STEP_COUNT = 100
_BIN_EDGES_MPS2 = np.arange(-10.125, 10.2, 0.25)


@dataclass(frozen=True)
class Metrics:
    success_pct: float
    """Episodes without a collision: arrivals and time-outs."""
    arrival_pct: float
    timeout_pct: float
    distance_m: float
    rmse_m: float | None
    """Position RMSE at 10 s, over the vehicles whose episode and recording both last that long."""
    delta_v_mps: float
    """Mean over vehicles of the absolute difference from the recorded mean speed."""
    acceleration_jsd: float | None
    """Jensen-Shannon divergence from the recorded accelerations, on common bins: from 0 to ln 2."""
    authors_jsd: float | None
    """The authors' estimate of that divergence. It is unstable, even negative, if many accelerations are equal."""
    episodes: int
    rmse_episodes: int
    at_fault_pct: float
    """Episodes that end in a collision that is the ego's fault."""
    not_at_fault_pct: float
    ade_m: float
    """Average displacement error: the mean distance from the recorded position, while episode and recording last."""
    fde_m: float
    """Final displacement error: that distance at the last such step."""
    entry_delay_s: float | None
    """In closed loop, the mean time that a vehicle waits for room to enter."""


def _compute_displacement_errors(simulator: Simulator, states: Array) -> Array:
    """Return each state's distance [m] from its recorded position, or 0 after the recording has ended."""
    scene, (x, y, _) = simulator.scene, simulator.compute_poses(states).T
    recorded, is_recorded = (
        scene.rows[scene.find_recorded_rows(states)],
        states["steps"] < scene.recorded_step_counts[states["vehicle"]],
    )
    return np.where(is_recorded, np.hypot(x - recorded["x"], y - recorded["y"]), 0)


def build_episode_table(simulator: Simulator, episodes: Episodes) -> dict[str, Array]:
    """Return columns with a row per episode. `error_10s_m` is NaN if the episode or recording is under 10 s."""
    scene, final_states, rows = simulator.scene, episodes.final_states, simulator.scene.rows
    vehicles, recorded_counts = (
        values[final_states["vehicle"]] for values in (scene.vehicles, scene.recorded_step_counts)
    )
    speed_sums = np.add.reduceat(episodes.steps["v"], episodes.start_indices)
    errors_m = _compute_displacement_errors(simulator, episodes.steps)
    compared_counts = np.minimum(final_states["steps"], recorded_counts)
    rmse_indices = episodes.start_indices + np.minimum(compared_counts, _RMSE_STEP_COUNT) - 1
    return {
        "recording": vehicles["recording"],
        "track_id": vehicles["track_id"],
        "ending": np.array([ending.name.lower() for ending in Ending])[final_states["ending"]],
        "steps": final_states["steps"],
        "distance_m": DT_S * speed_sums,
        "mean_speed_mps": speed_sums / final_states["steps"],
        "recorded_mean_speed_mps": np.bincount(rows["vehicle"], rows["v"])[final_states["vehicle"]] / recorded_counts,
        "error_10s_m": np.where(compared_counts >= _RMSE_STEP_COUNT, errors_m[rmse_indices], np.nan),
        "location": scene.locations[vehicles["location"]],
        "fault": np.where(
            episodes.is_at_fault, "ego", np.where(final_states["ending"] == Ending.COLLISION, "other", "")
        ),
        "ade_m": np.add.reduceat(errors_m, episodes.start_indices) / compared_counts,
        "fde_m": errors_m[episodes.start_indices + compared_counts - 1],
    }


def measure(simulator: Simulator, episodes: Episodes) -> Metrics:
    """Compute the metrics of `episodes` against the recording."""
    table, rows = build_episode_table(simulator, episodes), simulator.scene.rows
    errors_m = table["error_10s_m"][~np.isnan(table["error_10s_m"])]
    is_included = (np.diff(rows["vehicle"]) == 0) & np.isin(rows["vehicle"][1:], episodes.final_states["vehicle"])
    recorded_mps2 = np.diff(rows["v"])[is_included] / DT_S
    driven_mps2 = (
        compute_step_changes(episodes.steps["v"], episodes.final_states["v"], episodes.final_states["steps"]) / DT_S
    )
    return Metrics(
        success_pct=100 * float(np.mean(table["ending"] != "collision")),
        arrival_pct=100 * float(np.mean(table["ending"] == "arrival")),
        timeout_pct=100 * float(np.mean(table["ending"] == "timeout")),
        distance_m=float(table["distance_m"].mean()),
        rmse_m=float(np.sqrt(np.mean(errors_m**2))) if len(errors_m) else None,
        delta_v_mps=float(np.abs(table["mean_speed_mps"] - table["recorded_mean_speed_mps"]).mean()),
        authors_jsd=estimate_authors_jsd(recorded_mps2, driven_mps2) if len(recorded_mps2) else None,
        acceleration_jsd=compute_binned_jsd(recorded_mps2, driven_mps2) if len(recorded_mps2) else None,
        episodes=len(episodes.final_states),
        rmse_episodes=len(errors_m),
        at_fault_pct=100 * float(np.mean(table["fault"] == "ego")),
        not_at_fault_pct=100 * float(np.mean(table["fault"] == "other")),
        ade_m=float(table["ade_m"].mean()),
        fde_m=float(table["fde_m"].mean()),
        entry_delay_s=None if episodes.entry_delays is None else DT_S * float(episodes.entry_delays.mean()),
    )


def estimate_authors_jsd(first: Array, second: Array) -> float:
    """Estimate the Jensen-Shannon divergence [nats] from histograms with NumPy's `auto` bins."""
    samples = [np.round(first, 6), np.round(second, 6)]  # Rounding noise would make the bins tiny.
    histograms = [np.histogram(values, "auto", density=True) for values in samples]
    weights = np.concatenate([np.full(len(values), 1 / len(values)) for values in samples])
    mixture = np.histogram(
        np.concatenate(samples), np.union1d(histograms[0][1], histograms[1][1]), weights=weights, density=True
    )
    kl_divergences = [
        np.log(
            _get_bin_densities(histograms[side][0], histograms[side][1], samples[side])
            / _get_bin_densities(mixture[0], mixture[1], samples[side])
        ).mean()
        for side in (0, 1)
    ]
    return float(np.mean(kl_divergences))


def compute_binned_jsd(first_mps2: Array, second_mps2: Array) -> float:
    """Return the Jensen-Shannon divergence [nats] on shared bins of 0.25 m/s²."""
    counts = [np.histogram(np.clip(values, -10, 10), _BIN_EDGES_MPS2)[0] for values in (first_mps2, second_mps2)]
    return float(jensenshannon(*counts) ** 2)


def _get_bin_densities(densities: Array, edges: Array, values: Array) -> Array:
    return densities[np.minimum(np.searchsorted(edges, values, side="right") - 1, len(densities) - 1)]
