"""A ring buffer of raw transitions, sampled as n-step transitions."""

from typing import NamedTuple

import numpy as np

from distill.training.config import SACConfig


class Transitions(NamedTuple):
    """Single steps, with the same leading axes. `done` is termination or truncation."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_observations: np.ndarray
    terminated: np.ndarray
    done: np.ndarray


class Batch(NamedTuple):
    """The critic's target is `returns + discounts * value(next_observations)`."""

    observations: np.ndarray
    actions: np.ndarray
    returns: np.ndarray
    next_observations: np.ndarray
    discounts: np.ndarray


class ReplayBuffer:
    """The latest `capacity` steps of `num_envs` environments that are stepped together."""

    def __init__(
        self, capacity: int, num_envs: int, observation_size: int, action_size: int
    ) -> None:
        self._num_envs, self._capacity = num_envs, max(1, capacity // num_envs) * num_envs
        self.added_count = 0
        # float64 keeps the precision of observations that have a large offset.
        self._arrays = Transitions(
            np.zeros((self._capacity, observation_size)),
            np.zeros((self._capacity, action_size), np.float32),
            np.zeros(self._capacity),
            np.zeros((self._capacity, observation_size)),
            np.zeros(self._capacity, bool),
            np.zeros(self._capacity, bool),
        )

    @property
    def _oldest_index(self) -> int:
        return max(0, self.added_count - self._capacity)

    def add_transitions(self, transitions: Transitions) -> None:
        """Append rows that are ordered by step, and within each step by environment."""
        indices = self.added_count + np.arange(len(transitions.rewards))
        for array, values in zip(self._arrays, transitions, strict=True):
            array[indices % self._capacity] = values
        self.added_count += len(indices)

    @property
    def observations(self) -> np.ndarray:
        """The stored observations, latest last."""
        indices = np.arange(self._oldest_index, self.added_count)
        return self._arrays.observations[indices % self._capacity]

    def sample_batch(
        self, rng: np.random.Generator, shape: tuple[int, ...], config: SACConfig, gamma: float
    ) -> Batch:
        """Return transitions of up to `n_steps` steps, in arrays with the leading axes `shape`.

        A transition is shorter if it reaches the end of its episode or the latest step. Its
        discount is zero only after termination, so a truncated episode is bootstrapped. Old
        transitions have one step, because the actions of an old policy would bias their returns.
        """
        arrays, size = self._arrays, self.added_count - self._oldest_index
        recency = rng.random(shape) ** (1 / (1 + config.recency_exponent))
        indices = self._oldest_index + np.minimum((recency * size).astype(np.int64), size - 1)
        is_recent = recency >= 1 - config.n_step_fraction
        first = last = indices % self._capacity
        returns, discounts = arrays.rewards[first], np.full(shape, gamma)
        for _ in range(config.n_steps - 1):
            has_next = is_recent & ~arrays.done[last]
            has_next &= indices + self._num_envs < self.added_count
            indices += self._num_envs * has_next
            last = indices % self._capacity
            returns += has_next * discounts * arrays.rewards[last]
            discounts *= np.where(has_next, gamma, 1.0)
        return Batch(
            arrays.observations.take(first, axis=0),
            arrays.actions.take(first, axis=0),
            returns,
            arrays.next_observations.take(last, axis=0),
            discounts * ~arrays.terminated[last],
        )
