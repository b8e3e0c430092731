"""The environment argument that selects one entry of a Dict as the observation."""

import operator
from typing import Any

import gymnasium as gym

from distill.errors import DistillError, ensure
from distill.policy.provenance import Environment


def find_observation_key(env: Environment, space: gym.Space, name: Any) -> str | int | None:
    """Return the key of `space` that is written as `name`, or None if `name` is None."""
    if name is None:
        return None
    if not isinstance(space, gym.spaces.Dict):
        raise DistillError(
            f"--obs-key {name} needs a Dict observation, but that of {env} is a "
            f"{type(space).__name__}."
        )
    keys = {str(key): key for key in space}
    ensure(
        str(name) in keys,
        f"The observation of {env} has no key {name!r}. Its keys are {', '.join(keys)}.",
    )
    return keys[str(name)]


def select_observation(env: gym.Env, key: str | int | None) -> gym.Env:
    """Return `env` with the entry `key` as its observation, or unchanged if `key` is None."""
    if key is None:
        return env
    space: Any = env.observation_space
    return gym.wrappers.TransformObservation(env, operator.itemgetter(key), space[key])
