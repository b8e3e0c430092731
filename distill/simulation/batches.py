"""Conversions between a simulator's batched arrays and distill's rows of numbers."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from distill.policy import spaces


def map_arrays(function: Callable[..., Any], batch: Any, *others: Any) -> Any:
    """Apply `function` to each array in the nested dicts and tuples of `batch` and `others`."""
    if isinstance(batch, np.ndarray):
        return function(batch, *others)
    if isinstance(batch, Mapping):
        return {k: map_arrays(function, batch[k], *(other[k] for other in others)) for k in batch}
    if isinstance(batch, tuple):
        return tuple(map_arrays(function, *parts) for parts in zip(batch, *others, strict=True))
    return function(batch, *others)


def copy_row(batch: Any, index: int) -> Any:
    """Return the observation of the environment `index` in a batch of observations."""
    return map_arrays(lambda array: array[index].copy(), batch)


def copy_info_row(info: Mapping[str, Any], index: int) -> dict[str, Any]:
    """Return the row `index` of each array in a batch's `info`."""
    return {k: to_numpy(value[index]) for k, value in info.items() if getattr(value, "ndim", 0)}


def to_numpy(array: Any, dtype: type | None = None) -> np.ndarray:
    """Return a copy of a numpy array or a torch tensor, as an environment may reuse its buffer."""
    return np.array(array.detach().cpu().numpy() if hasattr(array, "detach") else array, dtype)


def flatten_batch(space: spaces.Space, batch: Any) -> np.ndarray:
    """Return a new float64 row for each observation, as `gymnasium.spaces.flatten` orders it."""
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return np.array(batch, np.float64, order="C").reshape(len(batch), space.size)
    if isinstance(space, spaces.Dict | spaces.Tuple):
        # EnvPool stores a tuple of integers as the columns of one array.
        batch = batch.T if isinstance(batch, np.ndarray) else batch
        parts = (batch[key] for key in space.keys)
        return np.hstack(list(map(flatten_batch, space.parts, parts, strict=True)))
    if isinstance(space, spaces.Discrete):
        rows = np.zeros((len(batch), space.n))
        rows[np.arange(len(batch)), np.ravel(batch).astype(np.int64) - space.start] = 1
        return rows
    if isinstance(space, spaces.MultiDiscrete):
        columns = np.reshape(batch, (len(batch), -1)).T
        choices = map(spaces.Discrete, space.nvec, space.start, strict=True)
        return np.hstack(list(map(flatten_batch, choices, columns, strict=True)))
    return np.array([spaces.flatten_observation(space, observation) for observation in batch])


def convert_actions(space: spaces.ActionSpace, rows: np.ndarray) -> np.ndarray:
    """Return `space.to_action` of every row, in a new array with a leading batch axis."""
    if isinstance(space, spaces.Discrete):
        return rows[:, 0].astype(np.int64)
    if isinstance(space, spaces.Box) and space.whole:
        rows = np.rint(rows)
    return rows.astype(getattr(space, "dtype", np.int8)).reshape(len(rows), *space.shape)
