"""The simulator as Gymnasium environments. Importing this module registers them.

`simyard/DrivingSteps-v0` takes an acceleration every 0.1 s, and `simyard/DrivingOptions-v0` takes an option.
"""

from collections.abc import Callable
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from simyard.driving import agents
from simyard.driving.agents import get_batch_item
from simyard.driving.animation import FrameRenderer
from simyard.driving.config import Inputs, Rules
from simyard.driving.definitions import DT_S, HISTORY_LENGTH, Array, Ending
from simyard.driving.returns import compute_option_returns
from simyard.driving.scenes import Scene
from simyard.driving.simulator import OptionSteps, Simulator
from simyard.driving.simulator.features import count_policy_features

StepReward = Callable[[Array], Array]
"""Maps the states before steps to their rewards, as `Trainer.compute_rewards` does."""


def create_simulator(scene: Scene, rules: Rules | None) -> Simulator:
    """Return a simulator, after checking the types of a user's arguments."""
    if not isinstance(scene, Scene):
        raise TypeError(f"scene must be a Scene, such as load_scene(data) returns, not a {type(scene).__name__}")
    if not isinstance(rules, Rules | None):
        raise TypeError(f"rules must be a simyard.driving.config.Rules, not a {type(rules).__name__}")
    return Simulator(scene, rules)


def create_observation_space(rules: Rules, inputs: Inputs) -> spaces.Space[Any]:
    agents.validate_choice("inputs", inputs, Inputs)
    spaces_by_input: dict[str, spaces.Space[Any]] = {
        "raster": spaces.Box(0, 255, (HISTORY_LENGTH, rules.raster_px, rules.raster_px), np.uint8),
        "features": spaces.Box(-agents.FEATURE_LIMIT, agents.FEATURE_LIMIT, (count_policy_features(rules),)),
    }
    return spaces.Dict(spaces_by_input) if inputs == "both" else spaces_by_input[inputs]


class _BatchedEnvironment:
    """Computes the observations and rewards of a batch of episodes.

    Args:
        ego: The track_id, in the scene's first recording, to drive. By default each episode draws a vehicle.
        inputs: Observe the raster, the policy's features, or a dictionary of both.
        step_reward: Added to the +1 of an arrival and the -1 of a collision.
        gamma: Discounts the steps within an option.
    """

    def __init__(
        self,
        scene: Scene,
        rules: Rules | None = None,
        *,
        ego: int | None = None,
        inputs: Inputs = "raster",
        step_reward: StepReward | None = None,
        gamma: float = 0.99,
    ) -> None:
        if not 0 <= gamma <= 1:
            raise ValueError(f"gamma must be from 0 to 1, not {gamma}")
        self.simulator, self.egos = create_simulator(scene, rules), scene.egos(ego)
        self._inputs, self._step_reward, self._gamma = inputs, step_reward, gamma
        self.space = create_observation_space(self.simulator.rules, inputs)

    def create_states(self, rng: np.random.Generator, count: int, options: dict[str, Any] | None = None) -> Array:
        egos = self.simulator.scene.egos(options["ego"]) if options and "ego" in options else self.egos
        return self.simulator.create_states(egos[rng.integers(len(egos), size=count)])

    def observe(self, states: Array, masks: Array | None = None) -> Any:
        return agents.observe_states(self.simulator, states, self._inputs, masks)

    def run_options(self, states: Array, actions: Array, masks: Array) -> OptionSteps:
        options = agents.resolve_options(actions, masks)
        return self.simulator.run_options(states, options, keep_traffic=self._step_reward is not None)

    def compute_outcome(self, states: Array, option_steps: OptionSteps) -> tuple[Array, Array, Array, dict[str, Array]]:
        """Return the rewards, termination flags, truncation flags and infos."""
        endings = states["ending"].copy()
        rewards = agents.ENDING_REWARDS[endings] * self._gamma ** (option_steps.counts - 1) * (option_steps.counts > 0)
        if self._step_reward and len(option_steps.states):
            rewards += compute_option_returns(self._step_reward(option_steps.states), option_steps.counts, self._gamma)
        terminated = (endings == Ending.ARRIVAL) | (endings == Ending.COLLISION)
        info = {"steps": option_steps.counts, "discount": self._gamma**option_steps.counts, "ending": endings}
        return rewards, terminated, endings == Ending.TIMEOUT, info | agents.build_infos(self.simulator, states)


class _SingleEnvironment(gymnasium.Env[Any, Any]):
    metadata = {"render_modes": ["rgb_array"], "render_fps": round(1 / DT_S)}  # noqa: RUF012

    def __init__(
        self,
        scene: Scene,
        rules: Rules | None = None,
        *,
        render_mode: Literal["rgb_array"] | None = None,
        **settings: Any,
    ) -> None:
        self._batch, self.render_mode = _BatchedEnvironment(scene, rules, **settings), render_mode
        self.simulator, self.observation_space = self._batch.simulator, self._batch.space
        self.state = self.simulator.create_states(self._batch.egos[:1])
        self._renderer: FrameRenderer | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Start an episode with a random vehicle, or with the track_id in `options["ego"]`."""
        super().reset(seed=seed)
        self.state, self._renderer = self._batch.create_states(self.np_random, 1, options), None
        return self._observe(), get_batch_item(agents.build_infos(self.simulator, self.state))

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        self._renderer = self._renderer or FrameRenderer(self.simulator, self.state["vehicle"][0])
        return np.asarray(self._renderer.render_frame(self.state))

    def _observe(self) -> Any:
        return get_batch_item(self._batch.observe(self.state))

    def _build_step_result(self, option_steps: OptionSteps) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        rewards, terminated, truncated, info = self._batch.compute_outcome(self.state, option_steps)
        return self._observe(), float(rewards[0]), bool(terminated[0]), bool(truncated[0]), get_batch_item(info)


class StepEnv(_SingleEnvironment):
    """An environment whose action is the acceleration for 0.1 s, in units of 10 m/s²."""

    def __init__(self, scene: Scene, rules: Rules | None = None, **settings: Any) -> None:
        super().__init__(scene, rules, **settings)
        self.action_space = spaces.Box(-1, 1, (1,))

    def step(self, action: Array) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        running = self.state["ending"] == Ending.RUNNING
        previous_states = self.state[running]
        self.simulator.step(self.state, agents.convert_accelerations(np.asarray(action)))
        return self._build_step_result(OptionSteps(previous_states, running.astype(int)))


class OptionEnv(_SingleEnvironment):
    """An environment whose action is an option. Discount the next state's value by `info["discount"]`."""

    def __init__(self, scene: Scene, rules: Rules | None = None, **settings: Any) -> None:
        super().__init__(scene, rules, **settings)
        self.action_space = spaces.Discrete(len(self.simulator.options))
        self._masks = self.simulator.compute_masks(self.state)

    def action_masks(self) -> Array:
        return np.array(self._masks[0])

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return self._build_step_result(self._batch.run_options(self.state, np.reshape(action, 1), self._masks))

    def _observe(self) -> Any:
        self._masks = self.simulator.compute_masks(self.state)
        return get_batch_item(self._batch.observe(self.state, self._masks))


class OptionVectorEnv(VectorEnv[Any, Any, Any]):
    """A vectorized `OptionEnv`. An episode that has ended is reset on the next step."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(self, num_envs: int, scene: Scene, rules: Rules | None = None, **settings: Any) -> None:
        self._batch, self.num_envs = _BatchedEnvironment(scene, rules, **settings), num_envs
        self.simulator, self.single_observation_space = self._batch.simulator, self._batch.space
        self.single_action_space = spaces.Discrete(len(self.simulator.options))
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.states = self._batch.create_states(self.np_random, self.num_envs, options)
        return self._observe(), self._add_info_masks(agents.build_infos(self.simulator, self.states))

    def action_masks(self) -> Array:
        return self._masks.copy()

    def step(self, actions: Array) -> tuple[Any, Array, Array, Array, dict[str, Any]]:
        if np.shape(actions) != (self.num_envs,):
            raise ValueError(
                f"actions needs a value for each of {self.num_envs} environments, not shape {np.shape(actions)}"
            )
        ended = self.states["ending"] != Ending.RUNNING
        option_steps = self._batch.run_options(self.states, np.asarray(actions), self._masks)
        self.states[ended] = self._batch.create_states(self.np_random, ended.sum())
        rewards, terminated, truncated, info = self._batch.compute_outcome(self.states, option_steps)
        return self._observe(), rewards, terminated, truncated, self._add_info_masks(info)

    def _observe(self) -> Any:
        self._masks = self.simulator.compute_masks(self.states)
        return self._batch.observe(self.states, self._masks)

    def _add_info_masks(self, info: dict[str, Array]) -> dict[str, Array]:
        """Add the boolean `_key` array that Gymnasium's vector wrappers expect for each key."""
        return info | {f"_{name}": np.ones(self.num_envs, bool) for name in info}


gymnasium.register("simyard/DrivingSteps-v0", f"{__name__}:StepEnv")
gymnasium.register(
    "simyard/DrivingOptions-v0", f"{__name__}:OptionEnv", vector_entry_point=f"{__name__}:OptionVectorEnv"
)
