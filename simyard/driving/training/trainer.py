"""GAIL over options: collect a rollout, update the discriminator, and update the policy with PPO."""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from simyard.driving.config import ArchitectureConfig, Learning
from simyard.driving.definitions import DT_S, Array, Ending
from simyard.driving.demonstrations import Demonstrations
from simyard.driving.policies.models import Discriminator, Policy
from simyard.driving.policies.observations import Observations, observe_for_discriminator
from simyard.driving.returns import compute_option_returns, estimate_advantages
from simyard.driving.simulator import Simulator
from simyard.driving.training.rollouts import Decision, Rollout, observe_with_masks, sample_decisions
from simyard.driving.training.starts import StartSampler
from simyard.runtime.ml.checkpoints import Checkpoints
from simyard.runtime.ml.determinism import seed_initialization, use_deterministic_settings
from simyard.runtime.ml.metrics import log_metrics
from simyard.runtime.progress import Progress

REWARD_SCALE = 0.03
"""Scales returns to about 1."""
_VALUE_LOSS_WEIGHT = 0.05
"""Small, so that the large value errors of rare collisions do not dominate the layers shared with the policy."""
_MAX_GRADIENT_NORM = 0.5
_REWARD_BATCH_SIZE = 2048

History = list[dict[str, float | None]]


class Trainer:
    """Trains a policy on `demonstrations`. `history` holds the statistics of each completed round."""

    def __init__(
        self, simulator: Simulator, demonstrations: Demonstrations, settings: Learning, device: str = "cpu"
    ) -> None:
        self.simulator, self.settings, self.device = simulator, settings, torch.device(device)
        self.expert_steps = demonstrations.states
        self.rng = np.random.default_rng(settings.seed)  # The only source of randomness, on any device.
        with seed_initialization(settings.seed):
            self.policy = Policy(simulator.rules, settings.select_fields(ArchitectureConfig)).to(device)
            self.discriminator = Discriminator(simulator.rules, settings.discriminator_inputs).to(device)
        self.policy_optimizer = torch.optim.Adam(self.policy.parameters(), settings.lr, eps=1e-5, fused=True)
        self.discriminator_optimizer = torch.optim.Adam(
            self.discriminator.parameters(), settings.discriminator_lr, weight_decay=1e-4, fused=True
        )
        self.starts = StartSampler(simulator, demonstrations.egos, settings.stalled_fraction, self.rng)
        self.states = self.starts.sample_states(self.rng, settings.environments)
        self.history: History = []

    def train(self, checkpoints: Checkpoints | None = None) -> Policy:
        """Run the remaining rounds, resuming from `checkpoints` if one exists, and return the policy."""
        checkpoints = checkpoints or Checkpoints()
        parts = ("policy", "discriminator", "policy_optimizer", "discriminator_optimizer")
        if saved := checkpoints.restore(**{name: getattr(self, name) for name in parts}):
            self._set_state(saved)
        for index, statistics in enumerate(self.history):
            log_metrics(index + 1, statistics)
        progress = Progress("GAIL rounds", self.settings.rounds, done=len(self.history))
        while len(self.history) < self.settings.rounds:
            started_s = time.monotonic()
            with use_deterministic_settings(self.settings.threads):
                success_pct = self.run_round()["success_pct"]
            rate = self.settings.environments * self.settings.decisions / (time.monotonic() - started_s)
            log_metrics(len(self.history), self.history[-1])
            checkpoints.save_if_due(self._get_state)
            success = "" if success_pct is None else f", success {success_pct:.0f}%"
            progress.advance(note=f"{rate:,.0f} decisions/s{success}")
        return self.policy

    def run_round(self) -> dict[str, float | None]:
        """Run one round, and return its statistics."""
        rollout = self.collect_rollout()
        accuracy = self._train_discriminator(rollout.sampled_steps)
        entropy = self._train_policy(
            rollout, self.compute_advantages(rollout, rollout.rewards - self.compute_costs(rollout))
        )
        endings = rollout.next_states["ending"][rollout.next_states["ending"] != Ending.RUNNING]
        self.history.append(
            {
                "decisions": (len(self.history) + 1) * rollout.counts.size,
                "success_pct": 100 * float(np.mean(endings != Ending.COLLISION)) if len(endings) else None,
                "timeout_pct": 100 * float(np.mean(endings == Ending.TIMEOUT)) if len(endings) else None,
                "speed_mps": float(rollout.steps["v"].mean()),
                "option_steps": float(rollout.counts.mean()),
                "reward": float(rollout.rewards.mean()),
                "discriminator_accuracy": accuracy,
                "entropy": entropy,
            }
        )
        return self.history[-1]

    def collect_rollout(self) -> Rollout:
        """Sample decisions in the rollout threads, continuing the episodes of the previous round."""
        settings = self.settings
        shards = np.array_split(self.states, min(settings.rollout_threads, settings.environments))
        sampled_step_count = settings.discriminator_steps * settings.discriminator_batch / settings.decisions

        def sample_shard(states: Array, seed: int) -> list[Decision]:
            with use_deterministic_settings(threads=1):
                return sample_decisions(
                    self.simulator,
                    self.policy,
                    self.compute_rewards,
                    states,
                    starts=self.starts,
                    decision_count=settings.decisions,
                    sampled_step_count=math.ceil(sampled_step_count / len(shards)),
                    rng=np.random.default_rng(seed),
                )

        with ThreadPoolExecutor(len(shards)) as executor:
            return Rollout.from_shards(
                list(executor.map(sample_shard, shards, self.rng.integers(2**63, size=len(shards))))
            )

    @torch.no_grad()
    def compute_rewards(self, steps: Array) -> Array:
        """Return -ln D for each step, where D is the discriminator's probability that the policy took it."""
        batches = np.split(steps, range(_REWARD_BATCH_SIZE, len(steps), _REWARD_BATCH_SIZE))
        logits = torch.cat([self.discriminator(self._observe_steps(batch))[:, 0] for batch in batches])
        return softplus(-logits).cpu().numpy()

    def compute_costs(self, rollout: Rollout) -> Array:
        """Return each step's cost of acceleration and of moving away from the recorded position."""
        accelerations_mps2 = rollout.compute_changes(lambda states: states["v"]) / DT_S
        drifts_m = rollout.compute_changes(self._compute_tracking_errors)
        return np.asarray(
            self.settings.acceleration_cost * accelerations_mps2**2 + self.settings.tracking_cost * drifts_m
        )

    def _compute_tracking_errors(self, states: Array) -> Array:
        scene = self.simulator.scene
        return np.asarray(np.abs(states["s"][:, 0] - scene.rows["s"][scene.find_recorded_rows(states)]))

    @torch.no_grad()
    def compute_advantages(self, rollout: Rollout, rewards: Array) -> Array:
        settings, endings = self.settings, rollout.next_states["ending"]
        next_values = np.roll(rollout.values, -1, axis=0)
        needs_value = endings == Ending.TIMEOUT  # The rollout has no value for these states.
        needs_value[-1] = True
        next_values[needs_value] = (
            self.policy.evaluate_options(
                *observe_with_masks(self.simulator, self.policy, rollout.next_states[needs_value])
            )[1]
            .cpu()
            .numpy()
        )
        absorbing_scale = REWARD_SCALE / (1 - settings.gamma)
        next_values[endings == Ending.ARRIVAL] = absorbing_scale * settings.arrival_reward
        next_values[endings == Ending.COLLISION] = -absorbing_scale * settings.collision_cost
        returns = compute_option_returns(REWARD_SCALE * rewards, rollout.counts.ravel(), settings.gamma).reshape(
            endings.shape
        )
        ended = endings != Ending.RUNNING
        return estimate_advantages(
            returns,
            rollout.counts,
            rollout.values,
            next_values,
            ended,
            gamma=settings.gamma,
            gae_lambda=settings.gae_lambda,
        )

    def _train_discriminator(self, policy_steps: Array) -> float:
        """Update the discriminator, and return its accuracy."""
        batch_size, correct = self.settings.discriminator_batch, []
        self.discriminator_optimizer.param_groups[0]["lr"] = self.settings.discriminator_lr * self._decay_factor
        labels = self._to_tensor(np.repeat([0, 1], batch_size))
        for _ in range(self.settings.discriminator_steps):
            batches = [self.rng.choice(source, batch_size) for source in (self.expert_steps, policy_steps)]
            rasters, features = Observations.concatenate([self._observe_steps(batch) for batch in batches])
            noise = self.settings.discriminator_noise * self._to_tensor(
                self.rng.standard_normal(features.shape, np.float32)
            )
            logits = self.discriminator(Observations(rasters, features + noise))[:, 0]
            self.discriminator_optimizer.zero_grad()
            binary_cross_entropy_with_logits(logits, labels).backward()
            self.discriminator_optimizer.step()
            correct.append((logits > 0) == labels)
        return torch.cat(correct).float().mean().item()

    def _train_policy(self, rollout: Rollout, advantages: Array) -> float:
        """Update the policy with PPO, and return the mean entropy."""
        settings, entropies = self.settings, []
        self.policy_optimizer.param_groups[0]["lr"] = settings.lr * self._decay_factor
        entropy_weight = settings.entropy_weight * self._decay_factor
        targets = self._to_tensor((advantages + rollout.values).ravel())
        normalized_advantages = self._to_tensor(((advantages - advantages.mean()) / (advantages.std() + 1e-8)).ravel())
        for _ in range(settings.passes):
            for rows in (
                torch.from_numpy(self.rng.permutation(len(normalized_advantages)))
                .to(self.device)
                .split(settings.minibatch)
            ):
                log_probabilities, values = self.policy.evaluate_options(
                    rollout.observations.select_rows(rows), rollout.masks[rows]
                )
                option_log_probabilities = log_probabilities.gather(1, rollout.options[rows, None])[:, 0]
                objective = compute_clipped_objective(
                    (option_log_probabilities - rollout.log_probabilities[rows]).exp(),
                    normalized_advantages[rows],
                    settings.clip,
                )
                entropy = -(log_probabilities.exp() * log_probabilities).sum(dim=1).mean()
                loss = (
                    _VALUE_LOSS_WEIGHT * (values - targets[rows]).square().mean() - objective - entropy_weight * entropy
                )
                self.policy_optimizer.zero_grad()
                loss.backward()
                torch.nn.utils.clip_grad_norm_(self.policy.parameters(), _MAX_GRADIENT_NORM, foreach=True)
                self.policy_optimizer.step()
                entropies.append(entropy.detach())
        return torch.stack(entropies).mean().item()

    @property
    def _decay_factor(self) -> float:
        """A linear decay from 1 to 0, which damps the oscillation between the two networks."""
        return 1 - len(self.history) / self.settings.rounds

    def _observe_steps(self, steps: Array) -> Observations:
        return observe_for_discriminator(self.simulator, steps, self.discriminator.inputs, self.device)

    def _to_tensor(self, values: Array) -> torch.Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self.device)

    def _get_state(self) -> dict[str, Any]:
        return {
            "rng": self.rng.bit_generator.state,
            "states": torch.from_numpy(self.states.view(np.uint8)),
            "history": self.history,
        }

    def _set_state(self, saved: dict[str, Any]) -> None:
        self.rng.bit_generator.state, self.history = saved["rng"], saved["history"]
        self.states = saved["states"].numpy().view(self.states.dtype).copy()


def compute_clipped_objective(ratios: torch.Tensor, advantages: torch.Tensor, clip: float) -> torch.Tensor:
    """Return PPO's clipped surrogate objective, given the ratios of new to old probabilities."""
    return torch.minimum(ratios * advantages, ratios.clamp(1 - clip, 1 + clip) * advantages).mean()
