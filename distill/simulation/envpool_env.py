"""EnvPool's pools, and its tasks as Gymnasium environments for the ids `envpool:ID`."""

import warnings
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from distill.errors import DistillError, ensure, import_extra, wrap_user_errors
from distill.policy.provenance import ENVPOOL_PREFIX
from distill.simulation.batches import copy_info_row, copy_row

_INT32_MAX = 2**31 - 1
_RESERVED_OPTIONS = {"num_envs", "batch_size", "num_threads", "seed", "env_seed"}


def create_pool(task_id: str, seeds: list[int], options: Mapping[str, Any]) -> Any:
    """Return a pool with one environment for each seed."""
    with warnings.catch_warnings(action="ignore"):
        import envpool

        # One thread for each process: Box2D's threads slow each other down.
        pool = envpool.make(
            task_id, "gymnasium", num_envs=len(seeds), num_threads=1, seed=seeds, **options
        )
        # EnvPool builds this on first use, with a warning about float32 bounds.
        _ = pool.observation_space
    return pool


def find_envpool_spec(env_id: str, args: Mapping[str, Any]) -> EnvSpec:
    """Return a spec from which `gym.make` creates the task `envpool:ID` with the options `args`.

    Its threshold is that of Gymnasium's task of the same id. Many of EnvPool's are placeholders.
    """
    task_id = env_id.removeprefix(ENVPOOL_PREFIX)
    with warnings.catch_warnings(action="ignore"):
        envpool = import_extra("envpool", "fast", env_id)
    if task_id not in (known_ids := envpool.list_all_envs()):
        raise DistillError(_explain_unknown_id(task_id, known_ids))
    with wrap_user_errors(f"Cannot create {env_id}"):
        config = envpool.make_spec(task_id).config
    option_names = sorted(set(config._fields) - _RESERVED_OPTIONS)
    for name in args:
        ensure(name not in _RESERVED_OPTIONS, f"distill sets EnvPool's option {name} itself.")
        ensure(
            name in option_names,
            f"{env_id} has no option {name!r}. Its options are {', '.join(option_names)}.",
        )
    player_count = args.get("max_num_players", config.max_num_players)
    ensure(player_count == 1, f"{env_id} has {player_count} players, and distill trains only one.")
    # `gym.make` keeps max_episode_steps for its wrapper, but the pool has a limit of its own.
    step_limit = args.get("max_episode_steps") or config.max_episode_steps
    is_valid = type(step_limit) is int and 0 < step_limit <= _INT32_MAX
    ensure(is_valid, f"max_episode_steps must be from 1 to {_INT32_MAX:,}, got {step_limit!r}.")
    has_limit = config.max_episode_steps < _INT32_MAX
    return EnvSpec(
        env_id,
        f"{__name__}:{EnvPoolEnv.__name__}",
        reward_threshold=getattr(gym.registry.get(task_id), "reward_threshold", None),
        max_episode_steps=config.max_episode_steps if has_limit else None,
        kwargs={"task_id": task_id, "step_limit": step_limit},
    )


def _explain_unknown_id(task_id: str, known_ids: list[str]) -> str:
    ids = {known.lower(): ENVPOOL_PREFIX + known for known in known_ids}
    if matches := get_close_matches(task_id.lower(), ids, n=3):
        return f"EnvPool has no {task_id}. Did you mean {' or '.join(ids[m] for m in matches)}?"
    return f"EnvPool has no {task_id}. In Python, envpool.list_all_envs() lists its tasks."


class EnvPoolEnv(gym.Env):
    """One environment of a task. A seeded reset creates a pool, as EnvPool cannot reseed one."""

    def __init__(self, task_id: str, step_limit: int, **options: Any) -> None:
        import envpool

        self._task_id, self._options = task_id, options | {"max_episode_steps": step_limit}
        pool_spec = envpool.make_spec(task_id, **self._options)
        self.observation_space = pool_spec.gymnasium_observation_space
        self.action_space = pool_spec.gymnasium_action_space
        self._pool: Any = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None or self._pool is None:
            self.close()
            self._pool = create_pool(self._task_id, [seed or 0], self._options)
        return copy_row(self._pool.reset()[0], 0), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observations, rewards, terminated, truncated, info = self._pool.step(np.array([action]))
        flags = terminated.item(), truncated.item()
        return copy_row(observations, 0), rewards.item(), *flags, copy_info_row(info, 0)

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()
            self._pool = None
