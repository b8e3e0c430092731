"""The rewards that a learner sees. Scores never use them."""

import numpy as np
from gymnasium.wrappers.utils import RunningMeanStd

from distill.simulation.collector import Rollout
from distill.training.config import PPOConfig, choose_gamma, interpolate_schedule

_EMA_WEIGHT = 0.05  # of the latest rollout
_REWARD_CLIP = 30
_INITIAL_HORIZON = 50
_HORIZON_FRACTION = 0.7  # of the mean episode length


class RewardShaper:
    def __init__(self, config: PPOConfig) -> None:
        self._config, self.gamma = (
            config,
            config.gamma or choose_gamma(_INITIAL_HORIZON, config.max_gamma),
        )
        self._reward_and_action_ema = np.zeros(2)
        self._discounted_returns = np.zeros(config.num_envs)
        self.return_statistics = RunningMeanStd(epsilon=0)

    def record_episode_length(self, mean_length: float) -> None:
        """Unless gamma is fixed, move the horizon halfway, in ratio, to suit these episodes."""
        if not self._config.gamma:
            horizon = (_HORIZON_FRACTION * mean_length / (1 - self.gamma + 1e-9)) ** 0.5
            self.gamma = choose_gamma(horizon, self._config.max_gamma)

    def shape_rewards(self, rollout: Rollout, noise: np.ndarray, progress: float) -> Rollout:
        """Apply the configured penalties and bootstrapping."""
        config, rewards, terminated = self._config, rollout.rewards, rollout.terminated
        has_failed = terminated & (rewards < 0)
        action_size = abs(rollout.outputs + noise).clip(0, 1).sum(axis=-1)
        scale = interpolate_schedule(progress, config.terminal_penalty_scale)
        rewards = np.where(has_failed, scale, 1) * rewards
        # This includes terminal penalties, or a policy that often fails would gain by not acting.
        ema = self._reward_and_action_ema
        ema += _EMA_WEIGHT * ((rewards.sum(), action_size.sum()) - ema)
        fraction = interpolate_schedule(progress, config.action_penalty_fraction)
        coefficient = interpolate_schedule(progress, config.action_penalty)
        coefficient += fraction * max(ema[0], 0) / (ema[1] or 1)
        rewards -= interpolate_schedule(progress, config.step_penalty) + coefficient * action_size
        return rollout._replace(
            rewards=rewards, terminated=has_failed if config.bootstrap_on_success else terminated
        )

    def normalize_rewards(self, rollout: Rollout) -> np.ndarray:
        """Divide by the standard deviation of discounted returns."""
        returns, statistics = np.empty_like(rollout.rewards), self.return_statistics
        for step, (rewards, done) in enumerate(zip(rollout.rewards, rollout.done, strict=True)):
            returns[step] = self._discounted_returns * self.gamma + rewards
            self._discounted_returns = returns[step] * ~done
        statistics.update(returns.ravel())
        variance = max(statistics.var, 0.01 * (statistics.var + statistics.mean**2))
        return (rollout.rewards / (np.sqrt(variance) or 1.0)).clip(-_REWARD_CLIP, _REWARD_CLIP)
