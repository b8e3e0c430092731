"""The learner: collecting steps, scheduling updates, and converting the actor to a policy."""

import contextlib
import math
from collections.abc import Iterator

import numpy as np

from distill.errors import ensure
from distill.policy.arrays import DenseArray, to_float32_literals
from distill.policy.layers.dense import Activation, Affine
from distill.policy.layers.heads import UNBOUNDED, Clip, create_head
from distill.policy.layers.preprocessing import Normalize
from distill.policy.policy import AnyLayer, Policy, apply_layers
from distill.policy.spaces import Box
from distill.simulation.budget import check_deadline
from distill.simulation.vector_env import create_vector_env
from distill.training.config import choose_gamma, interpolate_schedule
from distill.training.loop import Learner
from distill.training.registry import Stage
from distill.training.sac.actor_critic import ActorCritic, sample_actions
from distill.training.sac.normalization import Normalizer
from distill.training.sac.replay_buffer import Batch, ReplayBuffer, Transitions


def compute_action_range(space: Box, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the scale and offset from the actor's [-1, 1] to the inputs of the head.

    An action with an open side spans `2 * radius`, from its closed side or around zero.
    """
    is_low_open, is_high_open = abs(np.array(Clip(space.low, space.high).bounds)) >= UNBOUNDED
    offset = (radius - 1) * (is_high_open.astype(float) - is_low_open)
    return np.where(is_low_open | is_high_open, radius, 1.0), offset


class SAC(Learner):
    """One step is one short rollout and its updates. The environments run in this process.

    `policy` is the deterministic actor, with a moving average of its weights. A resumed stage has
    an empty replay buffer, which the resumed actor fills.
    """

    name = "SAC"
    has_annealing_schedule = True

    def __init__(self, stage: Stage) -> None:
        context, task, space = stage.context, stage.context.task, stage.context.task.action_space
        ensure(isinstance(space, Box), f"SAC needs a Box action space, got {space}. Use PPO.")
        assert isinstance(space, Box)
        self._context, self._max_steps = context, stage.spec.max_steps
        self._config = config = context.config.sac.scale_to_budget(self._max_steps)
        self._gamma = config.gamma or choose_gamma((task.step_limit or math.inf) / 5, 0.99)
        ensure(self._gamma < 1, f"sac.gamma must be below 1, got {self._gamma}.")
        self.max_stalled_evaluations = config.max_stalled_evaluations
        sizes = task.observation_space.size, space.size
        self._networks = ActorCritic(*sizes, config, context.rng)
        self._averaged_actor = self._networks.actor.copy()
        self._normalizer = Normalizer(sizes[0], config, self._gamma)
        self._buffer = ReplayBuffer(config.buffer_size, config.num_envs, *sizes)
        radius = config.unbounded_action_radius
        self._action_scale, self._action_offset = compute_action_range(space, radius)
        self._head = create_head(space)
        self._is_resumed = stage.resumed is not None
        if stage.resumed:
            self._load_policy(stage.resumed)
        self._pending_updates = 0.0
        self._episode_returns: list[float] = []
        self._last_score_step = 0

    @property
    def _updates_per_step(self) -> float:
        return self._config.get_updates_per_step(self._normalizer.step_count)

    @property
    def visited_observations(self) -> np.ndarray:
        """The replay buffer's raw observations, of shape (steps, inputs), latest last."""
        return self._buffer.observations

    def _get_mean_arrays(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return views of the averaged actor's weights and biases, without the log std outputs."""
        actor, size = self._averaged_actor, self._context.task.action_space.size
        *hidden, (weight, bias) = (
            (weight[0], bias[0, 0])
            for weight, bias in zip(actor.weights, actor.biases, strict=True)
        )
        return [*hidden, (weight[:, :size], bias[:size])]

    @property
    def policy(self) -> Policy:
        task = self._context.task
        layers: list[AnyLayer] = [self._normalizer.create_layer()]
        for arrays in self._get_mean_arrays():
            layers += [Affine(*map(DenseArray.from_array, arrays)), Activation("relu")]
        layers[-1] = Activation("tanh")
        if (self._action_scale != 1).any():
            arrays = np.diag(self._action_scale), self._action_offset
            layers.append(Affine(*map(DenseArray.from_array, arrays)))
        layers += self._head
        policy = Policy(task.env, task.observation_space, task.action_space, tuple(layers))
        return policy.append_history("sac")

    def _load_policy(self, policy: Policy) -> None:
        normalize = policy.layers[0]
        assert isinstance(normalize, Normalize)
        self._normalizer.load_layer(normalize)
        layers = policy.weighted_layers.values()  # may end with the layer for unbounded actions
        for (weight, bias), layer in zip(self._get_mean_arrays(), layers, strict=False):
            assert layer.bias
            weight[:], bias[:] = layer.matrix.array, layer.bias.array
        self._networks.actor.parameters[:] = self._averaged_actor.parameters

    @contextlib.contextmanager
    def open_resources(self) -> Iterator[None]:
        context, count = self._context, self._config.num_envs
        seeds, use_envpool = context.draw_seeds(count), context.simulator.use_envpool
        with contextlib.closing(create_vector_env(context.task, seeds, use_envpool)) as self._envs:
            self._env_indices, self._returns = np.arange(count), np.zeros(count)
            self._observations = self._envs.reset(self._env_indices)
            yield

    def train_step(self, progress: float) -> float | None:
        config, is_first = self._config, not self._buffer.added_count
        steps: float = config.learning_starts if is_first else config.train_freq
        if math.isfinite(self._max_steps):
            steps = min(steps, (1 - progress) * self._max_steps)
        steps = min(steps, self._context.budget.remaining_steps)
        is_random = is_first and not self._is_resumed
        # Rounding removes the error that `progress` has accumulated.
        step_count = max(1, math.ceil(round(steps) / config.num_envs))
        rows = [self._step_envs(is_random) for _ in range(step_count)]
        transitions = Transitions(*map(np.concatenate, zip(*rows, strict=True)))
        self._buffer.add_transitions(transitions)
        self._normalizer.update_statistics(transitions)
        self._pending_updates += self._updates_per_step * len(transitions.rewards)
        while self._pending_updates >= 1:
            # The limit bounds the memory of the batches that are sampled together.
            update_count = min(int(self._pending_updates), 32)
            self._run_updates(update_count, progress)
            self._pending_updates -= update_count
        return self._pop_score()

    def get_progress(self, step_fraction: float) -> float:
        """A sum of fractions can end just below 1, which must not start another rollout."""
        return 1.0 if math.isclose(step_fraction, 1) else step_fraction

    def _step_envs(self, is_random: bool) -> Transitions:
        check_deadline()
        rng, observations = self._context.rng, self._observations
        shape = self._config.num_envs, self._context.task.action_space.size
        if is_random:
            actions = rng.uniform(-1, 1, shape)
        else:
            inputs = self._normalizer.normalize_observations(observations)
            noise = rng.standard_normal(shape, np.float32)
            actions = sample_actions(self._networks.actor, inputs, noise).actions
        outputs = actions * self._action_scale + self._action_offset
        next_observations, rewards, terminated, truncated = self._envs.step(
            apply_layers(self._head, outputs), self._env_indices
        )
        self._context.budget.consume_steps(len(rewards))
        self._observations, done = next_observations.copy(), terminated | truncated
        self._returns += rewards
        if done.any():
            self._episode_returns += self._returns[done].tolist()
            self._returns[done] = 0
            self._observations[done] = self._envs.reset(self._env_indices[done])
        return Transitions(observations, actions, rewards, next_observations, terminated, done)

    def _run_updates(self, update_count: int, progress: float) -> None:
        config, rng = self._config, self._context.rng
        shape = update_count, config.batch_size
        batches = self._buffer.sample_batch(rng, shape, config, self._gamma)
        batches = self._normalizer.normalize_batch(batches)
        noise = rng.standard_normal((update_count, 2, *batches.actions.shape[1:]), np.float32)
        # Below 1 after a resume, so that the networks do not overfit the few steps in the buffer.
        retained_fraction = self._buffer.added_count / self._normalizer.step_count
        learning_rate = retained_fraction * interpolate_schedule(progress, config.learning_rate)
        target_entropy = interpolate_schedule(progress, config.target_entropy)
        for batch_noise, *arrays in zip(noise, *batches, strict=True):
            check_deadline()
            self._networks.update_networks(
                Batch(*arrays), batch_noise, learning_rate, target_entropy
            )
        window = config.averaging_fraction * self._normalizer.step_count
        fraction = update_count / max(window * self._updates_per_step, update_count)
        self._averaged_actor.interpolate_parameters(self._networks.actor, fraction)

    def _pop_score(self) -> float | None:
        """Return the mean return since the last score, once there are enough steps and episodes."""
        config, returns = self._config, self._episode_returns
        step_count = self._buffer.added_count - self._last_score_step
        # Short episodes end first, so a score needs as many as there are environments.
        min_steps = max(config.evaluation_steps, config.evaluation_fraction * self._last_score_step)
        if step_count < min_steps or len(returns) < config.num_envs:
            return None
        self._episode_returns, self._last_score_step = [], self._buffer.added_count
        return float(np.mean(returns))

    def state_dict(self) -> dict[str, np.ndarray]:
        actor, size = self._averaged_actor, self._context.task.action_space.size
        return self._normalizer.state_dict() | {
            "critics": to_float32_literals(self._networks.target_critics.parameters),
            "log_std_weight": actor.weights[-1][..., size:].copy(),
            "log_std_bias": actor.biases[-1][..., size:].copy(),
            "log_ent_coef": np.array([self._networks.log_ent_coef]),
        }

    def load_state_dict(self, state: dict[str, np.ndarray]) -> None:
        networks, size = self._networks, self._context.task.action_space.size
        self._normalizer.load_state_dict(state)
        networks.critics.parameters[:] = networks.target_critics.parameters[:] = state["critics"]
        networks.log_ent_coef = state["log_ent_coef"].item()
        for actor in (networks.actor, self._averaged_actor):
            actor.weights[-1][..., size:] = state["log_std_weight"].reshape(-1, size)
            actor.biases[-1][..., size:] = state["log_std_bias"]
