"""Comparing the spaces that a Stable-Baselines3 zip records with those of the task."""

import contextlib
from typing import Any

import numpy as np
from gymnasium import spaces

from distill.errors import ensure
from distill.importers import mlp
from distill.importers.interface import ImportRequest
from distill.importers.safe_loading.restricted_pickle import get_attributes, get_items, read_array
from distill.policy.layers.dense import Affine
from distill.policy.layers.heads import UNBOUNDED
from distill.policy.spaces import Box, Discrete, MultiDiscrete


def check_action_space(saved: Any, request: ImportRequest) -> None:
    actions = request.task.action_space
    matches = saved.name == type(actions.to_gymnasium()).__name__
    if matches and isinstance(actions, Box):
        saved_bounds = [read_array(saved, side).ravel() for side in ("low", "high")]
        bounds = np.array([actions.low, actions.high], dtype=np.float64)
        bounds = np.where(np.isnan(bounds), [[-np.inf], [np.inf]], bounds)
        matches = np.shape(saved_bounds) == bounds.shape and np.allclose(saved_bounds, bounds)
    elif matches and isinstance(actions, MultiDiscrete):
        matches = read_array(saved, "nvec").ravel().tolist() == list(actions.nvec)
    if isinstance(actions, Discrete | MultiDiscrete):
        ensure(not np.any(actions.start), "Stable-Baselines3 does not support a nonzero start.")
    cause = f"it was trained on another action space (a {saved.name:.40}) than {actions}"
    mlp.check_task_match(matches, cause, request.task, request.path)


def _is_image(low: np.ndarray, high: np.ndarray, dtype: object) -> bool:
    """Mirror Stable-Baselines3's `is_image_space`."""
    return low.ndim == 3 and dtype == "u1" and not low.any() and bool((high == 255).all())


def _format_bounds(bounds: np.ndarray, index: int) -> str:
    return f"[{bounds[0, index]:g}, {bounds[1, index]:g}]"


def _check_subspace(saved: Any, space: spaces.Space, request: ImportRequest) -> None:
    def check_match(condition: object, detail: str) -> None:
        cause = f"it was trained on another observation space{detail}"
        mlp.check_task_match(condition, cause, request.task, request.path)

    if saved.name != "Box":
        matches = saved.name == type(space).__name__ and not np.any(getattr(space, "start", 0))
        field = "nvec" if saved.name == "MultiDiscrete" else "n"
        if matches and saved.name != "MultiBinary":
            matches = np.array_equal(read_array(saved, field), getattr(space, field))
        check_match(matches, f" (a {saved.name:.40}) than {space}")
        return
    low, high = read_array(saved, "low"), read_array(saved, "high")
    flat: Any = spaces.flatten_space(space)
    check_match(low.size == flat.low.size, f" (shape {low.shape}) than {space}")
    mlp.check_shape(low.shape, space.shape or (), request.task, request.path)
    pairs = np.array([[low.ravel(), high.ravel()], [flat.low, flat.high]], float)
    saved_bounds, bounds = np.where(abs(pairs) < UNBOUNDED, pairs, np.copysign(np.inf, pairs))
    is_equal = np.isclose(saved_bounds, bounds, rtol=1e-3)
    if saved.qualified_name.startswith("gym."):  # gym leaves many of Gymnasium's bounds infinite
        is_equal |= np.isinf(saved_bounds)
    # RescaleObservation and NormalizeObservation give every element the same bounds.
    is_uniform = (saved_bounds == saved_bounds[:, :1]).all()
    is_confirmed = request.options.stats is False or (request.options.stats and not is_uniform)
    index = int(is_equal.all(axis=0).argmin())
    check_match(
        is_equal.all() or is_confirmed,
        f", where element {index} spans {_format_bounds(saved_bounds, index)} and not "
        f"{_format_bounds(bounds, index)}. Use the same wrappers, such as RescaleObservation. If "
        "only the declared bounds changed, confirm that with --no-stats or --stats FILE",
    )


def adapt_first_layer(
    layer: Affine, saved: Any, request: ImportRequest, *, scales_images: bool, has_statistics: bool
) -> Affine:
    """Return `layer` with Stable-Baselines3's preprocessing of `saved` folded into its matrix."""
    task, path, matrix = request.task, request.path, layer.W.array
    with contextlib.closing(task.create_env()) as env:
        space: Any = env.observation_space
    is_image = isinstance(space, spaces.Box) and _is_image(space.low, space.high, space.dtype)
    if saved.name == "Dict":
        subspaces = get_items(get_attributes(saved)["spaces"])
        has_same_keys = isinstance(space, spaces.Dict) and set(subspaces) == set(space)
        mlp.check_task_match(has_same_keys, "its Dict observation has other keys", task, path)
        for key, subspace in subspaces.items():
            _check_subspace(subspace, space[key], request)
        offsets = np.cumsum([spaces.flatdim(space[key]) for key in subspaces])[:-1]
        blocks = dict(zip(subspaces, np.split(matrix, offsets), strict=True))
        matrix = np.vstack([blocks[key] for key in space])
    elif saved.name == "Box" and is_image:
        low, high = read_array(saved, "low"), read_array(saved, "high")
        if _is_image(low, high, get_attributes(saved)["dtype"].args[0]):
            if low.shape != space.shape:  # VecTransposeImage moved the channels first
                mlp.check_shape((*low.shape[1:], low.shape[0]), space.shape, task, path)
                matrix = matrix.reshape(*low.shape, -1).transpose(1, 2, 0, 3).reshape(matrix.shape)
            matrix = matrix / 255 if scales_images else matrix
        elif has_statistics:  # VecNormalize replaces an image's bounds by its clip
            mlp.check_shape(low.shape, space.shape, task, path)
        else:
            _check_subspace(saved, space, request)
    else:
        _check_subspace(saved, space, request)
    bias = layer.b.array if layer.b else None
    return layer if matrix is layer.W.array else mlp.create_affine(matrix, bias)
