"""Assembling imported weights into a policy."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from distill.errors import ensure
from distill.importers.interface import Output
from distill.policy.arrays import DenseArray
from distill.policy.layers.dense import Activation, Affine
from distill.policy.layers.heads import create_head
from distill.policy.layers.preprocessing import Normalize
from distill.policy.policy import Policy
from distill.simulation.task import Task

RECURRENT_MESSAGE = "is a recurrent policy, and a distill policy is stateless."


def create_affine(matrix: np.ndarray, bias: np.ndarray | None) -> Affine:
    stored_bias = None if bias is None else DenseArray.from_array(bias)
    return Affine(DenseArray.from_array(matrix), stored_bias)


def create_normalize(mean: np.ndarray, scale: np.ndarray, clip: list[float] | None) -> Normalize:
    limits = DenseArray.from_exact_values(clip) if clip else None
    return Normalize(DenseArray.from_array(scale), DenseArray.from_array(mean), limits)


def check_feedforward(weights: dict[str, np.ndarray], name: object) -> None:
    is_recurrent = any("weight_hh" in key or "lstm" in key.lower() for key in weights)
    ensure(not is_recurrent, f"{name} {RECURRENT_MESSAGE}")
    ensure(
        all(array.ndim <= 2 for key, array in weights.items() if key.endswith("weight")),
        f"{name} is a convolutional policy, and distill needs vector observations.",
    )


def is_linear_parameter(key: str, weights: dict[str, np.ndarray]) -> bool:
    """Return whether `key` is the matrix of a torch Linear layer, or its bias."""
    stem = re.fullmatch(r"(.*)(weight|bias)", key)
    return stem is not None and np.ndim(weights.get(f"{stem[1]}weight", 0)) == 2


def create_linear_layers(weights: dict[str, np.ndarray], name: object) -> list[Affine]:
    """Return `weights` as torch Linear layers. Every entry must belong to that one sequence."""
    for key in weights:
        is_supported = is_linear_parameter(key, weights)
        ensure(is_supported, f"{name} contains {key}, which is not part of a linear layer.")
    stems = [key.removesuffix("weight") for key in weights if key.endswith("weight")]
    ensure(stems, f"{name} contains no linear layers for an actor.")
    for before, after in pairwise(stems):
        first, second = (re.fullmatch(r"(.*?)(\d+)\.", stem) for stem in (before, after))
        ensure(
            not (first and second and first[1] == second[1] and int(first[2]) > int(second[2])),
            f"{name} lists {before}weight before {after}weight, so the layer order is ambiguous.",
        )
        ensure(
            weights[f"{before}weight"].shape[0] == weights[f"{after}weight"].shape[1],
            f"In {name}, {before}weight does not match the inputs of {after}weight. If the file "
            "contains several networks, give the actor's prefix with --network.",
        )
    return [create_affine(weights[f"{stem}weight"].T, weights.get(f"{stem}bias")) for stem in stems]


def interleave_activations(layers: Sequence[Affine], activation: Activation) -> list[Any]:
    return [part for layer in layers for part in (activation, layer)][1:]


def check_task_match(condition: object, cause: str, task: Task, name: object) -> None:
    ensure(condition, f"{name} does not match {task.env}: {cause}.")


def check_input_size(input_size: int, task: Task, name: object) -> None:
    expected = task.observation_space.size
    cause = f"it takes {input_size} inputs, and the observation space has {expected}"
    if input_size > expected and input_size % expected == 0:
        cause += f". It was probably trained on {input_size // expected} stacked frames"
    check_task_match(input_size == expected, cause, task, name)


def check_shape(shape: Sequence[int], expected: Sequence[int], task: Task, name: object) -> None:
    """Reject an input whose axes are in another order than the observation's."""
    axes, expected_axes = ([size for size in sizes if size > 1] for sizes in (shape, expected))
    is_compatible = axes == expected_axes or min(len(axes), len(expected_axes)) <= 1
    cause = f"it takes observations of shape {tuple(shape)}, not {tuple(expected)}"
    check_task_match(is_compatible, cause, task, name)


def assemble_policy(
    body: Sequence[Any], output: Output, normalize: Normalize | None, task: Task, name: object
) -> Policy:
    check_input_size(body[0].W.shape[0], task, name)
    output_size = next(layer for layer in reversed(body) if isinstance(layer, Affine)).W.shape[1]
    cause = f"it has {output_size} outputs, and the action space is {task.action_space}"
    check_task_match(output_size == task.action_space.size, cause, task, name)
    layers = [normalize, *body] if normalize else [*body]
    if output == "tanh":
        layers.append(Activation("tanh"))
    layers += create_head(task.action_space, rescale=output != "clip")
    return Policy(task.env, task.observation_space, task.action_space, tuple(layers))
