"""The baseline drivers that need no training."""

import numpy as np

from simyard.driving.definitions import Array
from simyard.driving.drivers import Driver, OptionDriver, StepDriver
from simyard.driving.idm import compute_idm_acceleration
from simyard.driving.simulator import FALLBACK_OPTION, Simulator
from simyard.driving.simulator.kernels.expert import EXPERT_SMOOTHING, compute_tracking_acceleration
from simyard.driving.simulator.kernels.situation import FEATURE_COLUMNS, LOOK_AHEAD_M


def compute_expert_accelerations(simulator: Simulator, states: Array) -> Array:
    """Return the accelerations [m/s²] that track the recording, or 0 after it ends."""
    vehicles = simulator.scene.vehicles[states["vehicle"]]
    next_rows = vehicles["first_row"] + states["steps"] + 1
    target_s = simulator.scene.rows["s"][np.minimum(next_rows, vehicles["last_row"])]
    accelerations = compute_tracking_acceleration(target_s, states["s"][:, 0], states["v"], EXPERT_SMOOTHING)
    return np.where(next_rows <= vehicles["last_row"], accelerations, 0.0)


def compute_idm_accelerations(simulator: Simulator, states: Array) -> Array:
    """Return the IDM accelerations [m/s²] behind the nearest vehicle on each ego's path."""
    situations = simulator.compute_situations(states)
    gaps_m = situations[:, FEATURE_COLUMNS["leader_gap_m"]]
    return compute_idm_acceleration(
        states["v"], np.where(gaps_m < LOOK_AHEAD_M, gaps_m, np.inf), situations[:, FEATURE_COLUMNS["leader_speed_mps"]]
    )


def create_rule_driver(max_speed_mps: float) -> Driver:
    """Return a driver that takes the fastest allowed longest option up to `max_speed_mps`, else the fallback."""

    def select_options(simulator: Simulator, states: Array) -> Array:
        options = simulator.options
        eligible = (options["steps"] == options["steps"].max()) & (options["speed"] <= max_speed_mps)
        return np.asarray(
            np.where(simulator.compute_masks(states) & eligible, np.arange(len(options)), FALLBACK_OPTION).max(axis=1)
        )

    return OptionDriver(select_options)


def create_random_driver(seed: int) -> Driver:
    """Return a driver that samples uniformly from the allowed options."""
    rng = np.random.default_rng(seed)

    def select_options(simulator: Simulator, states: Array) -> Array:
        masks = simulator.compute_masks(states)
        return np.asarray((masks * (1 + rng.random(masks.shape))).argmax(axis=1))

    return OptionDriver(select_options)


def create_baseline(name: str, seed: int = 0) -> Driver:
    """Return the baseline driver `name`. Only `random` uses `seed`."""
    return {
        "expert": StepDriver(compute_expert_accelerations),
        "idm": StepDriver(compute_idm_accelerations),
        "rule-6": create_rule_driver(6.0),
        "rule-8": create_rule_driver(8.0),
        "random": create_random_driver(seed),
    }[name]
