"""Running statistics that make learning independent of a task's units and offsets."""

import numpy as np
from gymnasium.wrappers.utils import RunningMeanStd

from distill.policy.arrays import DenseArray
from distill.policy.layers.preprocessing import Normalize
from distill.training.config import SACConfig
from distill.training.sac.replay_buffer import Batch, Transitions

_OBSERVATION_CLIP = 10.0  # standard deviations
_MAX_REWARD = 30.0  # in units of the reward scale, which rare rewards would make too small


class Normalizer:
    """Standardizes observations, and makes the critic predict `(value - offset) / scale`.

    The offset is the constant value with zero mean temporal-difference error on the sampled
    transitions. Without it, n-step and 1-step targets would differ while all values rise. Unlike
    an offset on rewards, it does not change the incentive to terminate. The scale is the root
    mean square of that error on all transitions, divided by `reward_scale`.
    """

    def __init__(self, observation_size: int, config: SACConfig, gamma: float) -> None:
        self._config, self._gamma = config, gamma
        self._observations = RunningMeanStd(epsilon=0, shape=(observation_size,))
        self._mean_reward, self._mean_decay = 0.0, 1.0
        self._squared_error_sum = self._max_error = 0.0

    @property
    def step_count(self) -> int:
        return int(self._observations.count)

    @property
    def _value_offset(self) -> float:
        return self._mean_reward / self._mean_decay

    def update_statistics(self, transitions: Transitions) -> None:
        rewards, decays = transitions.rewards, 1 - self._gamma * ~transitions.terminated
        # The probability that the replay buffer samples one of these transitions.
        earlier_fraction = self.step_count / (self.step_count + len(rewards))
        weight = 1 - earlier_fraction ** (1 + self._config.recency_exponent)
        self._mean_reward += weight * (float(rewards.mean()) - self._mean_reward)
        self._mean_decay += weight * (float(decays.mean()) - self._mean_decay)
        errors = rewards - decays * self._value_offset
        self._squared_error_sum += float(errors @ errors)
        self._max_error = max(self._max_error, float(abs(errors).max()))
        self._observations.update(transitions.observations)

    def _get_observation_scale(self) -> np.ndarray:
        magnitude, std = abs(self._observations.mean), np.sqrt(self._observations.var)
        is_varying = std > np.maximum(1e-6 * magnitude, 1e-20)
        return 1 / np.where(is_varying, std, np.maximum(magnitude, 1.0))

    def normalize_observations(self, observations: np.ndarray) -> np.ndarray:
        scaled = (observations - self._observations.mean) * self._get_observation_scale()
        return scaled.clip(-_OBSERVATION_CLIP, _OBSERVATION_CLIP).astype(np.float32)

    def normalize_batch(self, batch: Batch) -> Batch:
        rms_error = (self._squared_error_sum / self.step_count) ** 0.5
        # The last term exceeds the rounding error of a constant reward.
        scale = max(rms_error, self._max_error / _MAX_REWARD, 1e-9 * abs(self._value_offset)) or 1.0
        returns = batch.returns - (1 - batch.discounts) * self._value_offset
        return Batch(
            self.normalize_observations(batch.observations),
            batch.actions,
            (returns * (self._config.reward_scale / scale)).astype(np.float32),
            self.normalize_observations(batch.next_observations),
            batch.discounts.astype(np.float32),
        )

    def create_layer(self) -> Normalize:
        """Return the layer that computes `normalize_observations`."""
        arrays = self._get_observation_scale(), self._observations.mean, [_OBSERVATION_CLIP]
        return Normalize(*map(DenseArray.from_array, arrays))

    def load_layer(self, layer: Normalize) -> None:
        """Use the mean and scale of `layer` until the next statistics replace them."""
        assert layer.mean
        self._observations.mean, self._observations.var = layer.mean.array, layer.scale.array**-2

    def state_dict(self) -> dict[str, np.ndarray]:
        return {
            "observation_mean": self._observations.mean,
            "observation_variance": self._observations.var,
            "step_count": np.array([self.step_count]),
            "offset_statistics": np.array([self._mean_reward, self._mean_decay]),
            "scale_statistics": np.array([self._squared_error_sum, self._max_error]),
        }

    def load_state_dict(self, state: dict[str, np.ndarray]) -> None:
        statistics = self._observations
        statistics.mean, statistics.var = state["observation_mean"], state["observation_variance"]
        statistics.count = state["step_count"].item()
        self._mean_reward, self._mean_decay = state["offset_statistics"].tolist()
        self._squared_error_sum, self._max_error = state["scale_statistics"].tolist()
