"""Sampling of a policy's decisions for one round of training."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
import torch

from simyard.driving.definitions import Array, Ending
from simyard.driving.episodes import compute_step_changes
from simyard.driving.policies.models import Policy
from simyard.driving.policies.observations import Observations, observe_for_policy
from simyard.driving.simulator import Simulator
from simyard.driving.states import concatenate_states, copy_ego_states
from simyard.driving.training.starts import StartSampler


class Decision(NamedTuple):
    """One decision of each environment in a shard. `Rollout` describes the fields."""

    observations: Observations
    masks: torch.Tensor
    options: torch.Tensor
    log_probabilities: torch.Tensor
    values: torch.Tensor
    counts: Array
    next_states: Array
    steps: Array
    rewards: Array
    sampled_steps: Array


@dataclass(frozen=True)
class Rollout:
    """One round's decisions. Arrays have shape (decisions, environments); tensors flatten those two axes."""

    observations: Observations
    masks: torch.Tensor
    options: torch.Tensor
    log_probabilities: torch.Tensor
    values: Array
    counts: Array
    next_states: Array
    """The state after each option, before any reset."""
    steps: Array
    """The ego's state before every low-level step, in the order of the flattened decisions."""
    rewards: Array
    """The discriminator's reward for each of `steps`."""
    sampled_steps: Array
    """A random sample of `steps` with their traffic, which is too large to keep for all."""

    @classmethod
    def from_shards(cls, shards: Sequence[Sequence[Decision]]) -> Self:
        """Join the decisions of consecutive ranges of environments."""
        decisions, shape = list(chain.from_iterable(zip(*shards, strict=True))), (len(shards[0]), -1)
        return cls(
            Observations.concatenate([decision.observations for decision in decisions]),
            torch.cat([decision.masks for decision in decisions]),
            torch.cat([decision.options for decision in decisions]),
            torch.cat([decision.log_probabilities for decision in decisions]),
            torch.cat([decision.values for decision in decisions]).cpu().numpy().reshape(shape),
            np.concatenate([decision.counts for decision in decisions]).reshape(shape),
            concatenate_states([decision.next_states for decision in decisions]).reshape(shape),
            concatenate_states([decision.steps for decision in decisions]),
            np.concatenate([decision.rewards for decision in decisions]),
            concatenate_states([decision.sampled_steps for decision in decisions]),
        )

    def compute_changes(self, measure_states: Callable[[Array], Array]) -> Array:
        """Return how much each of `steps` changes the quantity `measure_states(states)`."""
        return compute_step_changes(
            measure_states(self.steps), measure_states(self.next_states.ravel()), self.counts.ravel()
        )


def observe_with_masks(simulator: Simulator, policy: Policy, states: Array) -> tuple[Observations, torch.Tensor]:
    masks = simulator.compute_masks(states)
    observations = observe_for_policy(simulator, states, masks, policy.inputs, policy.device)
    return observations, torch.from_numpy(masks).to(policy.device)


@torch.no_grad()
def sample_decisions(
    simulator: Simulator,
    policy: Policy,
    compute_rewards: Callable[[Array], Array],
    states: Array,
    *,
    starts: StartSampler,
    decision_count: int,
    sampled_step_count: int,
    rng: np.random.Generator,
) -> list[Decision]:
    """Advance `states` in place by `decision_count` sampled options. An episode that ends restarts from `starts`.

    Args:
        sampled_step_count: The size of each decision's `sampled_steps`.
    """
    decisions = []
    for _ in range(decision_count):
        observations, masks = observe_with_masks(simulator, policy, states)
        log_probabilities, values = policy.evaluate_options(observations, masks)
        noise = torch.as_tensor(rng.gumbel(size=masks.shape), dtype=torch.float32, device=policy.device)
        options = (log_probabilities + noise).argmax(dim=1)
        option_steps = simulator.run_options(states, options.cpu().numpy())
        decisions.append(
            Decision(
                observations,
                masks,
                options,
                log_probabilities.gather(1, options[:, None])[:, 0],
                values,
                option_steps.counts,
                states.copy(),
                copy_ego_states(option_steps.states),
                compute_rewards(option_steps.states),
                rng.choice(option_steps.states, sampled_step_count),
            )
        )
        has_ended = states["ending"] != Ending.RUNNING
        states[has_ended] = starts.sample_states(rng, has_ended.sum())
    return decisions
