"""Several environments stepped together: EnvPool's, Gymnasium copies, or a user's vector one.

Except in a user's vector environment, an environment's episodes depend only on its own seed and
actions, so work can be split between processes in any way and give the same result.
"""

import contextlib
import importlib.util
import itertools
import os
import time
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import TimeLimit

from distill.errors import DistillError, ensure
from distill.policy.layers.heads import compute_neutral_action, create_head
from distill.policy.policy import apply_layers
from distill.simulation.batches import convert_actions, flatten_batch
from distill.simulation.envpool_env import create_pool
from distill.simulation.seeds import TRAINING_START
from distill.simulation.task import MAX_EPISODE_STEPS, Task, wrap_environment_errors
from distill.simulation.user_vector_env import NumpyBatch

# Statistics square sums of rewards and observations, which must stay finite in float64.
MAX_MAGNITUDE = 1e100

# A slow environment is not probed for endless episodes for longer than this.
_PROBE_TIMEOUT_SECONDS = 5.0

# Tasks that EnvPool implements as Gymnasium does, and simulates faster, with their spec's kwargs.
ENVPOOL_TASKS: dict[str, dict[str, Any]] = {
    "Acrobot-v1": {},
    "BipedalWalker-v3": {},
    "BipedalWalkerHardcore-v3": {"hardcore": True},
    "Blackjack-v1": {"sab": True, "natural": False},
    "CartPole-v0": {},
    "CartPole-v1": {},
    "CliffWalking-v1": {},
    "CliffWalkingSlippery-v1": {"is_slippery": True},
    "FrozenLake-v1": {"map_name": "4x4"},
    "FrozenLake8x8-v1": {"map_name": "8x8"},
    "HalfCheetah-v4": {},
    "HalfCheetah-v5": {},
    "Hopper-v4": {},
    "Hopper-v5": {},
    "InvertedDoublePendulum-v4": {},
    "InvertedDoublePendulum-v5": {},
    "InvertedPendulum-v4": {},
    "InvertedPendulum-v5": {},
    "LunarLander-v3": {},
    "LunarLanderContinuous-v3": {"continuous": True},
    "MountainCar-v0": {},
    "MountainCarContinuous-v0": {},
    "Pendulum-v1": {},
    "Pusher-v5": {},
    "Reacher-v4": {},
    "Reacher-v5": {},
    "Swimmer-v4": {},
    "Swimmer-v5": {},
    "Taxi-v4": {},
    "Walker2d-v4": {},
    "Walker2d-v5": {},
}

Step = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


class VectorEnv(Protocol):
    """`indices` ascend. An environment that a step omits is never used again."""

    def reset(self, indices: np.ndarray) -> np.ndarray:
        """Start an episode in each of these environments, and return flattened observations."""

    def step(self, actions: np.ndarray, indices: np.ndarray) -> Step:
        """Return (observations, rewards, terminated, truncated) for these environments."""

    def close(self) -> None: ...


def has_envpool_equivalent(task: Task) -> bool:
    """Whether EnvPool is installed and has this task, unmodified except for its step limit."""
    spec = task.source
    return (
        isinstance(spec, EnvSpec)
        and not os.environ.get("DISTILL_NO_ENVPOOL")
        and set(task.changed_args) <= {"max_episode_steps"}
        and not (task.module_name or task.snapshot.gymnasium_patches)
        and not spec.additional_wrappers
        and str(spec.entry_point).startswith("gymnasium.envs.")
        and ENVPOOL_TASKS.get(spec.id) == spec.kwargs
        and importlib.util.find_spec("envpool") is not None
    )


def create_vector_env(
    task: Task,
    seeds: Sequence[int] | np.ndarray,
    use_envpool: bool,
    *,
    allow_reset_steps: bool = False,
) -> VectorEnv:
    """Return an environment for each seed.

    Args:
        use_envpool: Whether EnvPool substitutes for Gymnasium. It always runs its own tasks.
        allow_reset_steps: Whether the caller supports `VectorTraits.has_reset_steps`: it calls
            `reset` only once, and takes no transition from the step after an episode's end.
            Otherwise such a task's environments are stepped one at a time.
    """
    seed_list = np.asarray(seeds).tolist()
    if use_envpool or task.env.envpool_id:
        return EnvPoolVectorEnv(task, seed_list)
    if (traits := task.vector_traits) and (allow_reset_steps or not traits.has_reset_steps):
        return UserVectorEnv(task, seed_list)
    return GymnasiumVectorEnv(task, seed_list)


class EnvPoolVectorEnv:
    def __init__(self, task: Task, seeds: list[int]) -> None:
        assert isinstance(task.source, EnvSpec)
        self._task, self._step_limit = task, task.step_limit or MAX_EPISODE_STEPS
        options = task.args if task.env.envpool_id else {}
        with wrap_environment_errors(task.env):
            self._pool = create_pool(
                task.env.envpool_id or task.source.id,
                seeds,
                options | {"max_episode_steps": self._step_limit},
            )
        self._episode_lengths = np.zeros(len(seeds), dtype=np.int64)

    def reset(self, indices: np.ndarray) -> np.ndarray:
        self._episode_lengths[indices] = 0
        return self._flatten(self._pool.reset(indices.astype(np.int32))[0])

    def step(self, actions: np.ndarray, indices: np.ndarray) -> Step:
        observations, rewards, terminated, truncated, _ = self._pool.step(
            convert_actions(self._task.action_space, actions), indices
        )
        # Some of EnvPool's tasks, such as CliffWalking, ignore max_episode_steps.
        self._episode_lengths[indices] = lengths = self._episode_lengths[indices] + 1
        truncated = truncated | (lengths >= self._step_limit)
        check_finite(self._task, rewards := rewards.astype(np.float64), "reward")
        return self._flatten(observations), rewards, terminated, truncated

    def _flatten(self, observations: Any) -> np.ndarray:
        key = self._task.obs_key
        selected = observations if key is None else observations[key]
        rows = flatten_batch(self._task.observation_space, selected)
        check_finite(self._task, rows, "observation")
        return rows

    def close(self) -> None:
        self._pool.close()


class UserVectorEnv:
    """Steps a user's vector environment, or several if it has a fixed size below `len(seeds)`.

    Every step advances all of its environments. Those that a step omits get the neutral action.
    """

    def __init__(self, task: Task, seeds: list[int]) -> None:
        assert task.vector_traits
        self._task, self._batches = task, list[NumpyBatch]()
        self._size = size = task.vector_traits.fixed_size or len(seeds)
        with wrap_environment_errors(task.env):
            for part in itertools.batched(seeds, size, strict=False):
                batch = NumpyBatch(task.create_user_vector_env(size), task.obs_key)
                self._batches.append(batch)
                seed_list = [*part, *part[:1] * (size - len(part))]
                batch.reset(seed_list if task.vector_traits.accepts_seed_list else part[0])
        row_count = size * len(self._batches)
        neutral_action = compute_neutral_action(task.action_space).astype(np.float64)
        self._neutral_actions = np.tile(neutral_action, (row_count, 1))
        self._step_count, self._start_steps = 0, np.zeros(row_count, dtype=np.int64)
        self._has_reset_steps = task.vector_traits.has_reset_steps

    def reset(self, indices: np.ndarray) -> np.ndarray:
        """Return the first observations of episodes that the environment has already started."""
        with wrap_environment_errors(self._task.env):
            space = self._task.observation_space
            parts = [flatten_batch(space, batch.observations) for batch in self._batches]
        check_finite(self._task, rows := np.concatenate(parts)[indices], "observation")
        return rows

    def step(self, actions: np.ndarray, indices: np.ndarray) -> Step:
        task = self._task
        if len(indices) < len(self._neutral_actions):
            rows = self._neutral_actions.copy()
            rows[indices], actions = actions, rows
        with wrap_environment_errors(task.env):
            rows, rewards, terminated, truncated = self._step_batches(actions)
        if len(indices) < len(rows):
            rows, rewards = rows.take(indices, axis=0), rewards[indices]
            terminated, truncated = terminated[indices], truncated[indices]
        check_finite(task, rewards, "reward")
        check_finite(task, rows, "observation")
        self._step_count += 1
        if self._step_count > (task.step_limit or MAX_EPISODE_STEPS):
            self._check_length(self._step_count - self._start_steps[indices].min())
        if np.count_nonzero(is_done := terminated | truncated):
            self._start_steps[indices[is_done]] = self._step_count + self._has_reset_steps
        return rows, rewards, terminated, truncated

    def _step_batches(self, rows: np.ndarray) -> Sequence[np.ndarray]:
        actions, results = convert_actions(self._task.action_space, rows), []
        for index, batch in enumerate(self._batches):
            observations, *arrays, _ = batch.step(actions[index * self._size :][: self._size])
            results.append([flatten_batch(self._task.observation_space, observations), *arrays])
        if len(results) == 1:
            return results[0]
        return [np.concatenate(parts) for parts in zip(*results, strict=True)]

    def _check_length(self, steps: int) -> None:
        task = self._task
        ensure(
            steps <= (task.step_limit or steps),
            f"The vector environment of {task.env} did not truncate an episode at "
            f"max_episode_steps={task.step_limit}, which its constructor is given.",
        )
        check_episode_length(task, steps)

    def close(self) -> None:
        with wrap_environment_errors(self._task.env):
            for batch in self._batches:
                batch.env.close()


class GymnasiumVectorEnv:
    """Each seed gets a new environment, as a used one can carry state into a seeded episode."""

    def __init__(self, task: Task, seeds: list[int]) -> None:
        self._task = task
        self._envs = [task.create_env() for _ in seeds]
        self._space = self._envs[0].observation_space
        self._unused_seeds = dict(enumerate(seeds))
        self._episode_lengths = np.zeros(len(seeds), dtype=np.int64)

    def reset(self, indices: np.ndarray) -> np.ndarray:
        self._episode_lengths[indices] = 0
        with wrap_environment_errors(self._task.env):
            seeds = {index: self._unused_seeds.pop(index, None) for index in indices.tolist()}
            return self._flatten([self._envs[i].reset(seed=seed)[0] for i, seed in seeds.items()])

    def step(self, actions: np.ndarray, indices: np.ndarray) -> Step:
        self._episode_lengths[indices] += 1
        check_episode_length(self._task, int(self._episode_lengths.max()))
        batch = convert_actions(self._task.action_space, actions)
        with wrap_environment_errors(self._task.env):
            results = [
                self._envs[index].step(action)
                for index, action in zip(indices.tolist(), self._split_actions(batch), strict=True)
            ]
            observations, rewards, terminated, truncated, _ = zip(*results, strict=True)
            reward_array = np.array(rewards, dtype=np.float64).reshape(len(indices))
            flags = np.array([terminated, truncated], dtype=bool).reshape(2, len(indices))
            check_finite(self._task, reward_array, "reward")
            return self._flatten(observations), reward_array, flags[0], flags[1]

    def _split_actions(self, batch: np.ndarray) -> Iterable[Any]:
        if self._task.action_space.kind == "discrete":
            return batch.tolist()
        # Iterating over a vector would give scalars, where a space of shape () needs arrays.
        return batch if batch.ndim > 1 else map(np.array, batch)

    def _flatten(self, observations: Sequence[Any]) -> np.ndarray:
        if not isinstance(self._space, spaces.Box):
            observations = [spaces.flatten(self._space, raw) for raw in observations]
        rows = np.array(observations, dtype=np.float64)
        check_finite(self._task, rows, "observation")
        return rows.reshape(len(rows), self._task.observation_space.size)

    def close(self) -> None:
        with wrap_environment_errors(self._task.env):
            for env in self._envs:
                env.close()


def check_finite(task: Task, values: Any, quantity: str) -> None:
    """Refuse NaN, infinity and magnitudes above `MAX_MAGNITUDE`."""
    # The sum of squares bounds every magnitude, and costs less than their maximum.
    array = np.asarray(values, dtype=np.float64)
    if np.vdot(array, array) <= MAX_MAGNITUDE**2:
        return
    magnitude = np.abs(array).max(initial=0)
    if magnitude <= MAX_MAGNITUDE:
        return
    problem = f"a NaN or infinite {quantity}"
    if np.isfinite(magnitude):
        problem = f"{quantity}s of magnitude {magnitude:.3g}, above the limit of {MAX_MAGNITUDE:g}"
    raise DistillError(f"The environment ({task.env}) returned {problem}.")


def check_episode_length(task: Task, steps: int) -> None:
    """Refuse an episode that has run for `steps` steps, if that exceeds every limit."""
    if steps > MAX_EPISODE_STEPS and steps > (task.step_limit or 0):
        remedy = "--env-arg max_episode_steps=1000" if task.env.id else "TimeLimit(env, 1000)"
        raise DistillError(
            f"An episode of {task.env} did not end within {steps - 1:,} steps. Give it a time "
            f"limit, for example with {remedy}."
        )


def check_episodes_end(task: Task) -> None:
    """Refuse a task without a step limit in which a constant action never ends an episode.

    Untrained policies are nearly constant, so training would spend its budget on such episodes.
    """
    if task.step_limit:
        return
    stop_time = time.monotonic() + _PROBE_TIMEOUT_SECONDS
    head, space = create_head(task.action_space), task.action_space
    outputs = np.outer([0, 1, -1], np.linspace(-1, 1, space.size + 1)[1:])
    for seed, row in enumerate(np.unique(apply_layers(head, outputs), axis=0)):
        with (
            wrap_environment_errors(task.env),
            contextlib.closing(task.create_env()) as limited_env,
        ):
            assert isinstance(limited_env, TimeLimit)
            env = limited_env.env
            env.reset(seed=TRAINING_START + seed)
            for steps in itertools.count(2):
                if any(env.step(space.to_action(row))[2:4]):
                    break
                check_episode_length(task, steps)
                if time.monotonic() > stop_time:
                    return
