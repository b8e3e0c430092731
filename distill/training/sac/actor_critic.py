"""The actor, the twin critics and the entropy coefficient, with the gradients of their losses."""

import math
from typing import NamedTuple

import numpy as np

from distill.training.config import SACConfig
from distill.training.sac.network import FlatAdam, MLPEnsemble
from distill.training.sac.replay_buffer import Batch

# The log standard deviation is centre + radius * tanh(output), from -5 to 1.
LOG_STD_CENTRE, LOG_STD_RADIUS = -2.0, 3.0
TANH_EPSILON = 1e-6
_INITIAL_LOG_STD = -0.5
_LOG_ENT_COEF_RANGE = -14.0, 5.0


class ActionSample(NamedTuple):
    """`actions` is tanh(mean + `perturbation`). The other fields are kept for the gradient."""

    actions: np.ndarray
    log_prob: np.ndarray
    perturbation: np.ndarray
    log_std_tanh: np.ndarray


def sample_actions(actor: MLPEnsemble, observations: np.ndarray, noise: np.ndarray) -> ActionSample:
    """Sample a squashed Gaussian, given standard normal `noise` of shape (batch, actions)."""
    outputs, size = actor.forward(observations)[0], noise.shape[1]
    log_std_tanh = np.tanh(outputs[:, size:])
    log_std = LOG_STD_CENTRE + LOG_STD_RADIUS * log_std_tanh
    perturbation = np.exp(log_std) * noise
    actions = np.tanh(outputs[:, :size] + perturbation)
    terms = 0.5 * noise * noise + log_std + np.log(1 - actions * actions + TANH_EPSILON)
    log_prob = -0.5 * size * math.log(2 * math.pi) - terms.sum(axis=1)
    return ActionSample(actions, log_prob, perturbation, log_std_tanh)


class ActorCritic:
    """Works on normalized batches. The actor's outputs are the means, then the log stds."""

    def __init__(
        self, observation_size: int, action_size: int, config: SACConfig, rng: np.random.Generator
    ) -> None:
        self._config, self._update_count = config, 0
        self.actor = MLPEnsemble(1, (observation_size, *config.hidden, 2 * action_size))
        self.actor.initialize_parameters(rng, output_gain=0.1)
        initial_tanh = (_INITIAL_LOG_STD - LOG_STD_CENTRE) / LOG_STD_RADIUS
        self.actor.biases[-1][..., action_size:] = math.atanh(initial_tanh)
        self.critics = MLPEnsemble(2, (observation_size + action_size, *config.critic_hidden, 1))
        self.critics.initialize_parameters(rng)
        self.target_critics = self.critics.copy()
        self.log_ent_coef = math.log(config.initial_ent_coef)
        self._actor_optimizer = FlatAdam(self.actor.parameters, self.actor.gradient)
        self._critic_optimizer = FlatAdam(self.critics.parameters, self.critics.gradient)

    def compute_critic_gradient(self, batch: Batch, noise: np.ndarray) -> None:
        """Set `critics.gradient`, for half of each critic's mean squared error."""
        sample = sample_actions(self.actor, batch.next_observations, noise)
        next_inputs = np.concatenate([batch.next_observations, sample.actions], axis=1)
        first, second = self.target_critics.forward(next_inputs)[..., 0]
        next_values = np.minimum(first, second)
        next_values -= math.exp(self.log_ent_coef) * sample.log_prob
        targets = batch.returns + batch.discounts * next_values
        values = self.critics.forward(np.concatenate([batch.observations, batch.actions], axis=1))
        self.critics.backward((values - targets[:, None]) / len(targets))

    def compute_actor_gradient(self, observations: np.ndarray, noise: np.ndarray) -> float:
        """Set `actor.gradient`, for the mean of `ent_coef * log_prob - Q`. Return the entropy.

        Q is the mean of the critics.
        """
        actions, log_prob, perturbation, log_std_tanh = sample_actions(
            self.actor, observations, noise
        )
        batch_size, observation_size = observations.shape
        values = self.critics.forward(np.concatenate([observations, actions], axis=1))
        value_gradient = np.full_like(values, -1 / (len(values) * batch_size))
        action_gradient = self.critics.compute_input_gradient(value_gradient, observation_size)
        weight, slope = math.exp(self.log_ent_coef) / batch_size, 1 - actions * actions
        mean_gradient = slope * (action_gradient + 2 * weight * actions / (slope + TANH_EPSILON))
        log_std_slope = LOG_STD_RADIUS * (1 - log_std_tanh * log_std_tanh)
        log_std_gradient = (mean_gradient * perturbation - weight) * log_std_slope
        self.actor.backward(np.concatenate([mean_gradient, log_std_gradient], axis=1)[None])
        return -float(log_prob.sum()) / batch_size

    def update_networks(
        self, batch: Batch, noise: np.ndarray, learning_rate: float, target_entropy: float
    ) -> None:
        """Take one gradient step. `noise` is standard normal, of shape (2, batch, actions).

        `target_entropy` is for each action dimension.
        """
        config = self._config
        self.compute_critic_gradient(batch, noise[0])
        self._critic_optimizer.step(learning_rate)
        self.target_critics.interpolate_parameters(self.critics, config.tau)
        self._update_count += 1
        if self._update_count % config.policy_frequency:
            return
        entropy = self.compute_actor_gradient(batch.observations, noise[1]) / noise.shape[-1]
        self._actor_optimizer.step(learning_rate)
        step = config.ent_coef_learning_rate * min(max(target_entropy - entropy, -1), 1)
        low, high = _LOG_ENT_COEF_RANGE
        self.log_ent_coef = min(max(self.log_ent_coef + step, low), high)
