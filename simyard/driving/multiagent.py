"""Closed-loop driving as a PettingZoo parallel environment."""

from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from simyard.driving import agents
from simyard.driving.closed_loop import World
from simyard.driving.config import Actions, Inputs, Rules
from simyard.driving.definitions import Array, Ending
from simyard.driving.environments import create_observation_space, create_simulator
from simyard.driving.scenes import Scene

ByAgent = dict[str, Any]


class TrafficEnv(ParallelEnv):  # type: ignore[misc]
    """An environment in which every vehicle of `scene` is an agent, named `vehicle_<index into scene.vehicles>`.

    A step lasts 0.1 s. Agents join `agents` as their vehicles enter, and the environment has no randomness. The reward
    is +1 on arrival and -1 on collision.

    Args:
        inputs: Observe the raster, the policy's features, or a dictionary of both.
        actions: With `options`, an observation is a dictionary of `observation` and `action_mask`. While an option
            runs, `info["needs_option"]` is false, the mask allows only that option, and the action is ignored.
            With `accelerations`, an action is from -1 to 1, in units of 10 m/s².
    """

    metadata = {"name": "simyard_traffic_v0", "render_modes": []}  # noqa: RUF012
    render_mode = None

    def __init__(
        self, scene: Scene, rules: Rules | None = None, *, inputs: Inputs = "raster", actions: Actions = "options"
    ) -> None:
        agents.validate_choice("actions", actions, Actions)
        self.simulator, self._inputs, self._has_options = create_simulator(scene, rules), inputs, actions == "options"
        self.possible_agents, self.agents = [f"vehicle_{index}" for index in range(len(scene.vehicles))], list[str]()
        observation_space, option_count = (
            create_observation_space(self.simulator.rules, inputs),
            len(self.simulator.options),
        )
        if self._has_options:
            observation_space = spaces.Dict(observation=observation_space, action_mask=spaces.MultiBinary(option_count))
        self.observation_spaces = dict.fromkeys(self.possible_agents, observation_space)
        action_space = spaces.Discrete(option_count) if self._has_options else spaces.Box(-1, 1, (1,))
        self.action_spaces = dict.fromkeys(self.possible_agents, action_space)
        self._masks = np.zeros((len(scene.vehicles), option_count), bool)

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[ByAgent, ByAgent]:
        self._world = World(self.simulator)
        self.agents = self._get_names(self._world.running)
        return self._observe(self._world.get_states(self._world.running))

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        if not self.agents:
            raise RuntimeError("no agent is running; call reset")
        world = self._world
        if self._has_options:
            if len(deciding := world.running[world.needs_option(world.running)]):
                options = agents.resolve_options(self._gather_actions(actions, deciding), self._masks[deciding])
                world.start_options(deciding, options)
            _, states = world.step_options()
        else:
            _, states = world.step(agents.convert_accelerations(self._gather_actions(actions, world.running)))
        self.agents = self._get_names(world.running)
        observations, infos = self._observe(world.get_states(world.running))
        if len(final_states := states[states["ending"] != Ending.RUNNING]):
            final_observations, final_infos = self._observe(final_states)
            observations, infos = observations | final_observations, infos | final_infos
        endings = {agent: int(info["ending"]) for agent, info in infos.items()}
        rewards = {agent: float(agents.ENDING_REWARDS[ending]) for agent, ending in endings.items()}
        terminations = {agent: ending in (Ending.ARRIVAL, Ending.COLLISION) for agent, ending in endings.items()}
        truncations = {agent: ending == Ending.TIMEOUT for agent, ending in endings.items()}
        return observations, rewards, terminations, truncations, infos

    def _get_names(self, vehicles: Array) -> list[str]:
        return [self.possible_agents[vehicle] for vehicle in vehicles.tolist()]

    def _gather_actions(self, actions: ByAgent, vehicles: Array) -> Array:
        names = self._get_names(vehicles)
        if missing_names := [name for name in names if name not in actions or np.size(actions[name]) != 1]:
            raise ValueError(f"actions needs one value for each of {', '.join(missing_names)}")
        return np.concatenate([np.ravel(actions[name]) for name in names])

    def _observe(self, states: Array) -> tuple[ByAgent, ByAgent]:
        """Return the observations and infos, and keep the masks for the next step."""
        world, vehicles = self._world, states["vehicle"]
        infos = agents.build_infos(world.simulator, states) | {"ending": states["ending"].copy()}
        masks = world.simulator.compute_masks(states) if self._has_options else None
        observations = agents.observe_states(world.simulator, states, self._inputs, masks)
        if masks is not None:
            self._masks[vehicles], infos["needs_option"] = masks, world.needs_option(vehicles)
            is_running_option = np.arange(masks.shape[1]) == world.options[vehicles, None]
            action_masks = np.where(infos["needs_option"][:, None], masks, is_running_option).astype(np.int8)
            observations = {"observation": observations, "action_mask": action_masks}
        names = list(enumerate(self._get_names(vehicles)))
        return (
            {name: agents.get_batch_item(observations, index) for index, name in names},
            {name: agents.get_batch_item(infos, index) for index, name in names},
        )
