"""A user's `gymnasium.vector.VectorEnv`, with any autoreset mode and numpy or torch arrays."""

import contextlib
import sys
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from distill.errors import ensure
from distill.simulation.batches import copy_info_row, copy_row, map_arrays, to_numpy


class VectorTraits(NamedTuple):
    """What a user's vector environment supports.

    Attributes:
        fixed_size: Its number of environments, if it ignores the number that is requested.
        accepts_seed_list: Whether `reset` takes a seed for each environment, and not only one int.
        has_reset_steps: Whether the step after an episode's end resets it (next-step autoreset).
    """

    fixed_size: int | None
    accepts_seed_list: bool
    has_reset_steps: bool


def get_autoreset_mode(env: VectorEnv) -> AutoresetMode:
    """Return the declared mode. Like Gymnasium's wrappers, assume next-step if there is none."""
    return AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))


class NumpyBatch:
    """Steps all the environments of `env` with numpy arrays, and resets those that have ended.

    Attributes:
        observations: The observations that the next step acts on. For an episode that has ended,
            they start the next one, or with next-step autoreset they are its final ones.
    """

    def __init__(self, env: VectorEnv, obs_key: str | int | None = None) -> None:
        self.env, self._obs_key, self._mode = env, obs_key, get_autoreset_mode(env)
        self._device: Any = None
        self.observations: Any = None

    def _convert_observations(self, observations: Any) -> Any:
        selected = observations if self._obs_key is None else observations[self._obs_key]
        return map_arrays(to_numpy, selected)

    def reset(self, seed: int | list[int] | None) -> None:
        observations, _ = self.env.reset(seed=seed)  # type: ignore[arg-type]
        arrays: list[Any] = []
        map_arrays(arrays.append, observations)
        torch = sys.modules.get("torch")
        self._device = arrays[0].device if torch and torch.is_tensor(arrays[0]) else None
        self.observations = self._convert_observations(observations)

    def step(self, actions: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict]:
        """Return the step's results, with the final observation of each episode that ends."""
        if self._device is not None:
            actions = sys.modules["torch"].as_tensor(actions, device=self._device)
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        rewards = to_numpy(rewards, np.float64).reshape(len(actions))
        terminated, truncated = (
            to_numpy(terminated, bool).ravel(),
            to_numpy(truncated, bool).ravel(),
        )
        self.observations = observations = self._convert_observations(observations)
        if self._mode != AutoresetMode.NEXT_STEP and (is_done := terminated | truncated).any():
            if self._mode == AutoresetMode.DISABLED:
                self._reset_masked(is_done)
            elif "final_obs" in info:
                observations = self._insert_final_observations(info["final_obs"], is_done)
            else:
                ensure(
                    terminated[is_done].all(),
                    "A vector environment with same-step autoreset must put the final observation "
                    'of a truncated episode in info["final_obs"].',
                )
        return observations, rewards, terminated, truncated, info

    def _reset_masked(self, mask: np.ndarray) -> None:
        new = self._convert_observations(self.env.reset(options={"reset_mask": mask.copy()})[0])
        self.observations = _replace_rows(self.observations, new, mask)

    def _insert_final_observations(self, final: Any, mask: np.ndarray) -> Any:
        """`final` is a batch, or as in Gymnasium an object for each environment."""
        if not isinstance(final, list) and getattr(final, "dtype", None) != np.object_:
            return _replace_rows(self.observations, self._convert_observations(final), mask)
        observations = map_arrays(np.copy, self.observations)
        for index in np.flatnonzero(mask):
            row = self._convert_observations(final[index])
            map_arrays(lambda array, value, i=index: array.__setitem__(i, value), observations, row)
        return observations


def _replace_rows(batch: Any, replacement: Any, mask: np.ndarray) -> Any:
    return map_arrays(lambda old, new: np.where(mask, new.T, old.T).T, batch, replacement)


def accepts_seed_list(env: VectorEnv) -> bool:
    """Return whether `reset` takes a list of seeds, in which only equal seeds start equally."""
    batch, size = NumpyBatch(env), env.num_envs
    with contextlib.suppress(Exception):
        batch.reset([index // 2 for index in range(size)])
        rows: list[Any] = [
            gym.spaces.flatten(env.single_observation_space, copy_row(batch.observations, index))
            for index in range(size)
        ]
        is_paired = all(map(np.array_equal, rows[::2], rows[1::2], strict=False))
        return is_paired and len(np.unique(rows, axis=0)) > 1
    return False


class FirstSubEnv(gym.Env):
    """The first environment of a vector environment. Any others repeat its actions."""

    def __init__(self, env: VectorEnv) -> None:
        self.vector_env, self._batch = env, NumpyBatch(env)
        self.observation_space = env.single_observation_space
        self.action_space = env.single_action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._batch.reset(seed)
        return copy_row(self._batch.observations, 0), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        actions = np.asarray(action)[None].repeat(self.vector_env.num_envs, axis=0)
        observations, rewards, terminated, truncated, info = self._batch.step(actions)
        flags = terminated.item(0), truncated.item(0)
        if any(flags) and isinstance(info, dict):
            # With same-step autoreset, the other entries belong to the next episode.
            final_info = info.get("final_info")
            info = copy_info_row(final_info if isinstance(final_info, dict) else info, 0)
        else:
            info = {}
        return copy_row(observations, 0), rewards.item(0), *flags, info

    def close(self) -> None:
        self.vector_env.close()
