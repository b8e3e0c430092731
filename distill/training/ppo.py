"""Proximal policy optimization (Schulman et al., 2017) with a small critic that is discarded."""

import contextlib
import math
from collections import deque
from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np
import torch

from distill.policy.layers.heads import Argmax, Threshold, compute_logit_margins
from distill.policy.policy import ParameterKey, Policy
from distill.policy.spaces import Box
from distill.simulation.budget import check_deadline
from distill.simulation.collector import Rollout, open_collector
from distill.training.config import PPOConfig, WidePPOConfig, interpolate_schedule
from distill.training.context import RunContext
from distill.training.distributions import create_distribution
from distill.training.loop import Learner
from distill.training.normalization import RunningNormalization
from distill.training.registry import Stage
from distill.training.reward_shaping import RewardShaper
from distill.training.state import Snapshot
from distill.training.torch_policy import (
    Adam,
    TorchPolicy,
    compute_range_penalty,
    to_tensor,
    use_one_thread,
)
from distill.training.whitening import WhiteningTransform

_MIN_LOG_STD = -6.0


class Critic(torch.nn.Module):
    def __init__(self, features: np.ndarray, width: int, rng: np.random.Generator) -> None:
        super().__init__()
        std = features.std(axis=0)
        self.mean = torch.nn.Buffer(to_tensor(features.mean(axis=0)))
        self.scale = torch.nn.Buffer(to_tensor(1 / (std + 0.1 * (std.mean() or 1.0))))
        layers: list[torch.nn.Module] = []
        for inputs, outputs in pairwise((features.shape[1], width, width, 1)):
            # Initialized from `rng`, and not from torch's global generator.
            linear = torch.nn.Linear(inputs, outputs, device="meta")
            weight = to_tensor(rng.normal(0, inputs**-0.5, (inputs, outputs))).T.contiguous()
            linear.weight, linear.bias = map(torch.nn.Parameter, (weight, torch.zeros(outputs)))
            layers += [linear, torch.nn.ReLU()]
        self.network = torch.nn.Sequential(*layers[:-1])

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.network(((features - self.mean) * self.scale).clamp(-10, 10)).squeeze(-1)


class RollbackBuffer:
    """Recent snapshots. A collapsed policy's rollouts hold nothing to learn from again."""

    def __init__(self, random_score: float, fraction: float) -> None:
        self._random_score, self._fraction = random_score, fraction
        # A score lags behind its policy, so the latest snapshot may have collapsed already.
        self._snapshots: deque[Snapshot] = deque(maxlen=3)

    def record_score(self, score: float, policy: Policy) -> Policy | None:
        """Return the policy to continue from, if `score` shows a collapse."""
        earlier = self._snapshots[0] if self._snapshots else Snapshot(self._random_score, policy)
        gain = earlier.score - self._random_score
        if gain > 0 and score - self._random_score < self._fraction * gain:
            # Each snapshot is used once, so that a policy that stays poor can still learn.
            self._snapshots.clear()
            return earlier.policy
        self._snapshots.append(Snapshot(score, policy))
        return None

    def replace_policies(self, policy: Policy) -> None:
        if self._snapshots:
            self._snapshots = deque([Snapshot(self._snapshots[0].score, policy)], maxlen=3)


class PPO(Learner):
    """One step is one rollout and its update.

    The noise falls on a schedule, as the emitted file acts without it. It may learn to fall faster.
    """

    name = "PPO"
    has_annealing_schedule = True

    def __init__(
        self,
        policy: Policy,
        observations: np.ndarray,
        context: RunContext,
        config: PPOConfig,
        is_untrained: bool = False,
    ) -> None:
        self._context, self._config = context, config
        self.max_stalled_evaluations = config.max_stalled_evaluations
        self._features = policy.compute_features(observations)
        self._normalization = None
        if isinstance(config, WidePPOConfig) and config.norm_obs:
            self._normalization = normalization = RunningNormalization(policy, self._features)
            self._features = normalization.normalize(self._features)
            if not is_untrained:
                policy = policy.with_parameters(normalization.unfold(policy.parameters))
        self._ranges: dict[ParameterKey, torch.Tensor] = {}
        self._frozen: Mapping[int, np.ndarray] | None = None
        self._distribution, self._shaper = create_distribution(policy), RewardShaper(config)
        self._log_std, self._noise_unit, self._keeps_logit_scale = config.log_std, 1.0, False
        if isinstance(head := policy.head[0], Argmax | Threshold):
            self._log_std = config.discrete_log_std
            if config.logit_margin_scale:
                margin = np.median(
                    compute_logit_margins(head, policy.compute_outputs(observations))
                )
                self._noise_unit = config.logit_margin_scale * float(margin) or 1.0
                self._keeps_logit_scale = True
        self._actor = TorchPolicy(policy, self._create_whitening(policy))
        self._critic = Critic(self._features, config.critic_width, context.rng)
        is_learned = isinstance(policy.action_space, Box) and config.log_std_learning_rate > 0
        shape = (policy.action_space.size,)
        self._log_scale = torch.full(shape, float(self._log_std[0]), requires_grad=is_learned)
        groups = (
            self._actor.offsets.values(),
            self._critic.parameters(),
            [self._log_scale] * is_learned,
        )
        self._optimizer = Adam(*groups, eps=1e-5)
        self._learning_rate_scale = 1.0
        self._rollback = (
            RollbackBuffer(context.random_score, config.rollback_fraction)
            if config.rollback_fraction
            else None
        )
        self._pending_noise: deque[tuple[np.ndarray, torch.Tensor]] = deque()
        self._episode_returns: list[np.ndarray] = []

    @property
    def policy(self) -> Policy:
        policy = self._actor.policy
        if self._normalization:
            return policy.with_parameters(self._normalization.fold(policy.parameters))
        return policy

    def update_noise_scale(self, progress: float) -> torch.Tensor:
        """Apply the schedule, and return the noise scale of each output."""
        scheduled = math.log(self._noise_unit) + interpolate_schedule(progress, self._log_std)
        self._log_scale.data.clamp_(
            _MIN_LOG_STD if self._log_scale.requires_grad else scheduled, scheduled
        )
        return self._log_scale.detach().exp()

    def _create_whitening(self, policy: Policy) -> WhiteningTransform:
        ridge, is_untrained = self._config.ridge, not self._keeps_logit_scale
        return WhiteningTransform(
            policy, self._features, ridge=ridge, is_untrained=is_untrained, frozen=self._frozen
        )

    def constrain_policy(
        self,
        policy: Policy,
        frozen: Mapping[int, np.ndarray],
        ranges: Mapping[ParameterKey, np.ndarray],
    ) -> None:
        """Continue from `policy`, with the `frozen` rows fixed and the others within `ranges`."""
        self._frozen, self._ranges = frozen, {key: to_tensor(ends) for key, ends in ranges.items()}
        self._actor.set_whitening(self._create_whitening(policy))
        if self._rollback:
            self._rollback.replace_policies(policy)

    @contextlib.contextmanager
    def open_resources(self) -> Iterator[None]:
        simulator, seeds = self._context.simulator, self._context.draw_seeds(self._config.num_envs)
        with use_one_thread(), open_collector(simulator, self.policy, seeds) as self._collector:
            yield

    def train_step(self, progress: float) -> float | None:
        config = self._config
        shape = config.num_steps, config.num_envs, self._context.task.action_space.size
        # The next rollout is collected during this update, with weights that are one update old.
        while len(self._pending_noise) < 2:
            scale = self.update_noise_scale(progress)
            noise = scale.numpy() * self._distribution.draw_noise(self._context.rng, shape)
            self._pending_noise.append((noise, scale))
            self._collector.request_rollout(self.policy.parameters, noise)
        rollout, (noise, scale) = self._collector.receive_rollout(), self._pending_noise.popleft()
        if normalization := self._normalization:
            normalization.update(rollout.features)
            rollout = rollout._replace(
                features=normalization.normalize(rollout.features),
                next_features=normalization.normalize(rollout.next_features),
            )
        self._update(self._shaper.shape_rewards(rollout, noise, progress), noise, scale, progress)
        self._episode_returns.append(rollout.returns[rollout.done])
        returns = np.concatenate(self._episode_returns)
        step_count = len(self._episode_returns) * rollout.rewards.size
        # Short episodes end first, so a score needs as many as there are environments.
        if step_count < config.evaluation_steps or len(returns) < config.num_envs:
            return None
        self._episode_returns.clear()
        self._shaper.record_episode_length(step_count / len(returns))
        if config.rewhiten:
            self._features = rollout.features.reshape(-1, rollout.features.shape[-1])
            self._actor.set_whitening(self._create_whitening(self._actor.policy))
        score = float(returns.mean())
        if self._rollback and (earlier := self._rollback.record_score(score, self._actor.policy)):
            self._actor.set_whitening(self._create_whitening(earlier))
        return score

    def _estimate_advantages(self, rollout: Rollout) -> tuple[np.ndarray, np.ndarray]:
        """Return generalized advantage estimates, and the critic's targets."""
        gamma, rewards = self._shaper.gamma, self._shaper.normalize_rewards(rollout)
        with torch.no_grad():
            values, next_values = (
                self._critic(to_tensor(features).flatten(0, 1)).numpy().reshape(rewards.shape)
                for features in (rollout.features, rollout.next_features)
            )
        advantages = rewards + gamma * next_values * ~rollout.terminated - values
        decay = gamma * self._config.gae_lambda * ~rollout.done
        for step in reversed(range(len(rewards) - 1)):
            advantages[step] += decay[step] * advantages[step + 1]
        return advantages, advantages + values

    def _update(
        self, rollout: Rollout, noise: np.ndarray, behaviour_scale: torch.Tensor, progress: float
    ) -> None:
        config, compute_log_prob = self._config, self._distribution.compute_log_prob
        decay = max(1 - progress, 0.02)
        actor_rate = self._learning_rate_scale * config.learning_rate * decay
        actor_rate = actor_rate if progress >= config.warmup_fraction else 0.0
        rates = actor_rate, config.critic_learning_rate * decay, config.log_std_learning_rate
        samples = rollout.features, rollout.outputs, rollout.outputs + noise
        arrays = *samples, *self._estimate_advantages(rollout)
        features, outputs, noisy, advantages, targets = (to_tensor(a).flatten(0, 1) for a in arrays)
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        # A scheduled scale is no part of the policy that the update changes.
        is_learned = self._log_scale.requires_grad
        with torch.no_grad():
            scale = self._log_scale.exp() if is_learned else behaviour_scale
            old_log_prob = compute_log_prob(self._actor(features), noisy, scale)
        # The trust region is around the current policy, and this importance weight corrects for
        # the older behaviour policy (Hilton et al., 2021).
        advantages = advantages * (
            old_log_prob - compute_log_prob(outputs, noisy, behaviour_scale)
        ).exp().clamp(max=2)
        for _ in range(config.update_epochs):
            order = torch.from_numpy(self._context.rng.permutation(len(features)))
            for batch in order.split(config.minibatch_size):
                check_deadline()
                inputs, advantage = features[batch], advantages[batch]
                parameters = self._actor.tensors
                outputs = self._actor(inputs, config.temperature, parameters)
                scale = self._log_scale.exp() if is_learned else behaviour_scale
                log_ratio = compute_log_prob(outputs, noisy[batch], scale) - old_log_prob[batch]
                ratio = log_ratio.clamp(max=5).exp()
                clipped_ratio = ratio.clamp(1 - config.clip_coef, 1 + config.clip_coef)
                objective = torch.min(ratio * advantage, clipped_ratio * advantage).mean()
                if config.ent_coef:
                    entropy = self._distribution.compute_entropy(outputs, scale)
                    objective = objective + decay * config.ent_coef * entropy
                penalty = config.range_penalty * compute_range_penalty(parameters, self._ranges)
                value_loss = 0.5 * (self._critic(inputs) - targets[batch]).square().mean()
                self._optimizer.step(value_loss + penalty - objective, *rates)
        if config.target_kl:
            # At one learning rate, a wide or deep network moves far more than a small one.
            kl_divergence = float(log_ratio.detach().square().mean()) / 2
            factor = np.clip(config.target_kl / (kl_divergence + 1e-12), 0.1, 2) ** 0.2
            self._learning_rate_scale = min(1.0, self._learning_rate_scale * float(factor))

    def state_dict(self) -> dict[str, np.ndarray]:
        statistics = self._shaper.return_statistics
        return {name: array.numpy() for name, array in self._critic.state_dict().items()} | {
            "return_statistics": np.array([statistics.mean, statistics.var, statistics.count]),
            "learning_rate_scale": np.array([self._learning_rate_scale]),
            "gamma": np.array([self._shaper.gamma]),
            "log_scale": self._log_scale.detach().numpy(),
        }

    def load_state_dict(self, state: dict[str, np.ndarray]) -> None:
        statistics = self._shaper.return_statistics
        statistics.mean, statistics.var, statistics.count = state["return_statistics"]
        self._learning_rate_scale = state["learning_rate_scale"].item()
        self._shaper.gamma = state["gamma"].item()
        self._log_scale.data.copy_(to_tensor(state["log_scale"]))
        for name, array in self._critic.state_dict().items():
            array.copy_(to_tensor(state[name]).reshape(array.shape))


def create_ppo(stage: Stage) -> PPO:
    config, steps = stage.context.config, stage.spec.max_steps
    if stage.is_from_scratch:
        ppo = config.ppo
    elif stage.problem.teacher:
        ppo = config.ppo.adapt_to_finetuning(steps)
    else:
        ppo = config.get_finetuning_ppo(steps)
    return PPO(stage.policy, stage.episodes.observations, stage.context, ppo)


def create_wide_ppo(stage: Stage) -> PPO:
    context, steps = stage.context, int(stage.spec.max_steps)
    config = context.config.get_wide_ppo(stage.spec.attempt).scale_to_budget(steps)
    learner = PPO(stage.policy, stage.episodes.observations, context, config, not stage.resumed)
    learner.name = "PPO on a wide network"
    return learner
