"""The observations, actions and rewards of users' agents, which the environments and `--driver` share."""

from collections.abc import Callable
from typing import Any, get_args

import numpy as np

from simyard.driving.config import Actions, Inputs
from simyard.driving.definitions import Array, Ending
from simyard.driving.drivers import Driver, OptionDriver, StepDriver
from simyard.driving.simulator import FALLBACK_OPTION, Simulator
from simyard.driving.simulator.features import compute_policy_features
from simyard.driving.simulator.kernels.motion import MAX_ACCELERATION_MPS2
from simyard.errors import InputError

FEATURE_LIMIT = 100.0
ENDING_REWARDS = np.array([{Ending.ARRIVAL: 1.0, Ending.COLLISION: -1.0}.get(ending, 0.0) for ending in Ending])


def validate_choice(name: str, value: object, choices: Any) -> None:
    """Raise ValueError unless `value` is in the `Literal` type `choices`."""
    if value not in get_args(choices):
        raise ValueError(f"{name} must be one of {', '.join(get_args(choices))}, not {value!r}")


def observe_states(simulator: Simulator, states: Array, inputs: Inputs, masks: Array | None = None) -> Any:
    """Return the rasters, the features, or a dictionary of both. `masks` saves computing them again."""
    if inputs == "raster":
        return simulator.render_rasters(states)
    features = compute_policy_features(simulator, states, simulator.compute_masks(states) if masks is None else masks)
    features = features.clip(-FEATURE_LIMIT, FEATURE_LIMIT)
    return {"raster": simulator.render_rasters(states), "features": features} if inputs == "both" else features


def build_infos(simulator: Simulator, states: Array) -> dict[str, Array]:
    track_ids = simulator.scene.vehicles["track_id"][states["vehicle"]]
    return {"track_id": track_ids, "s_m": states["s"][:, 0].copy(), "speed_mps": states["v"].copy()}


def get_batch_item(batch: Any, index: int = 0) -> Any:
    """Return one row of an array, or of each array in a dictionary."""
    return (
        {name: get_batch_item(part, index) for name, part in batch.items()} if isinstance(batch, dict) else batch[index]
    )


def resolve_options(actions: Array, masks: Array) -> Array:
    """Return the option indices in `actions`, with the fallback in place of each one that `masks` forbids."""
    if not np.issubdtype(actions.dtype, np.integer) or ((actions < 0) | (actions >= masks.shape[1])).any():
        raise ValueError(f"options must be integers from 0 to {masks.shape[1] - 1}, not {actions}")
    return np.where(masks[np.arange(len(masks)), actions], actions, FALLBACK_OPTION)


def convert_accelerations(actions: Array) -> Array:
    """Convert actions in units of the maximum acceleration to m/s²."""
    if actions.dtype.kind not in "fiu" or np.isnan(actions).any():
        raise ValueError(f"accelerations must be numbers from -1 to 1, not {actions}")
    return np.asarray(MAX_ACCELERATION_MPS2 * actions.astype(float))


def create_agent_driver(
    select_actions: Callable[[Any, Array], Any], inputs: Inputs = "raster", actions: Actions = "options"
) -> Driver:
    """Return a driver for a policy with the observations and actions of the Gymnasium environments.

    Args:
        select_actions: Maps a batch of observations, and boolean masks of shape (batch, options), to an action for
            each. The batch holds the vehicles that must decide, so its size varies.
        inputs: Observe the raster, the features, or a dictionary of both.
        actions: Option indices, or accelerations from -1 to 1 for one step.
    """
    validate_choice("inputs", inputs, Inputs)
    validate_choice("actions", actions, Actions)

    def call_agent(simulator: Simulator, states: Array) -> Array:
        masks = simulator.compute_masks(states)
        returned = select_actions(observe_states(simulator, states, inputs, masks), masks.copy())
        try:
            values = np.asarray(returned.tolist() if hasattr(returned, "detach") else returned)
            if values.shape not in ((len(states),), (len(states), 1)):
                raise ValueError(f"expected shape ({len(states)},), one for each observation, not {values.shape}")
            return (
                resolve_options(values.ravel(), masks)
                if actions == "options"
                else convert_accelerations(values.ravel())
            )
        except ValueError as error:
            raise InputError(
                f"the driver returned a {type(returned).__name__} that does not hold {actions}: {error}"
            ) from None

    return OptionDriver(call_agent) if actions == "options" else StepDriver(call_agent)
