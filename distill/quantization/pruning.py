"""Structured pruning: removing the least salient inputs, hidden units and eigenvalues."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from msgspec.structs import asdict, replace

from distill.errors import DistillError, ensure
from distill.policy.arrays import DenseArray
from distill.policy.layers.base import NUMPY
from distill.policy.layers.basis import Fourier, Splines
from distill.policy.layers.dense import Affine, Eigen, WeightedLayer
from distill.policy.layers.preprocessing import Normalize, Select
from distill.policy.policy import Policy
from distill.quantization.rounding import split_blocks
from distill.simulation.budget import check_deadline
from distill.simulation.statistics import subsample_rows

_MAX_JOINTLY_REFITTED_ROWS = 768


@dataclass(frozen=True)
class Pruning:
    """How much of a policy to keep. None keeps everything of that kind.

    Attributes:
        inputs: Inputs of the first matrix: observations, or a basis's features.
        eigenvalues: Eigenvalues for each neuron.
        hidden: Units for each hidden layer.
        k: Whether to keep K.
    """

    inputs: int | None = None
    eigenvalues: int | None = None
    hidden: int | None = None
    k: bool = True

    def __post_init__(self) -> None:
        for name in ("inputs", "eigenvalues", "hidden"):
            count = getattr(self, name)
            ensure(count is None or count >= 1, f"{name} to keep must be at least 1, got {count}.")

    def __str__(self) -> str:
        counts = {
            "inputs": self.inputs,
            "eigenvalues": self.eigenvalues,
            "hidden units": self.hidden,
        }
        parts = [f"{count} {name}" for name, count in counts.items() if count]
        return ", ".join(parts + ([] if self.k else ["no K"]))


def prune(policy: Policy, observations: np.ndarray, pruning: Pruning) -> Policy:
    """Return the pruned policy. Saliency is measured on the flattened `observations`."""
    if pruning == Pruning():
        return policy
    observations = subsample_rows(observations)
    layers, prefix = policy.weighted_layers, f"Cannot prune to {pruning}:"
    eigen_indices = [index for index, layer in layers.items() if isinstance(layer, Eigen)]
    needs_eigen = pruning.eigenvalues or not pruning.k
    ensure(eigen_indices or not needs_eigen, f"{prefix} the policy has no eigenvalues or K.")
    ensure(len(layers) > 1 or not pruning.hidden, f"{prefix} the policy has no hidden units.")
    for index in eigen_indices:
        if not pruning.k:
            policy = policy.with_arrays({(index, "K"): None})
        if pruning.eigenvalues:
            policy = _prune_eigenvalues(policy, index, observations, pruning.eigenvalues)
    if pruning.hidden:
        for source_index, index in pairwise(layers):
            policy = _prune_hidden_units(policy, source_index, index, observations, pruning.hidden)
    if pruning.inputs:
        policy = _prune_inputs(policy, observations, pruning.inputs)
    return policy.append_history(f"pruned to {pruning}")


def _compute_layer_inputs(policy: Policy, index: int, observations: np.ndarray) -> np.ndarray:
    return policy.compute_activations(policy.compute_features(observations))[index]


def _select_columns(layer: WeightedLayer, columns: Any) -> WeightedLayer:
    arrays = {
        name: DenseArray.from_array(stored.array[..., columns])
        for name, stored in layer.trainable_arrays.items()
    }
    return replace(layer, **arrays)


def _prune_eigenvalues(policy: Policy, index: int, observations: np.ndarray, count: int) -> Policy:
    layer = policy.layers[index]
    assert isinstance(layer, Eigen)
    arrays = {name: stored.array for name, stored in layer.trainable_arrays.items()}
    inputs = _compute_layer_inputs(policy, index, observations)
    spectrum = layer.compute_eigenvalues(inputs, arrays, NUMPY)

    # The output adds the maximum of E (sign 1), the minimum (sign -1), or both.
    signs = {"convex": [1], "concave": [-1]}.get(layer.form, [1, -1])
    columns = []
    for neuron, E in enumerate(spectrum.swapaxes(0, 1)):
        kept, errors, rows = list(range(layer.eigenvalues)), np.zeros(len(E)), np.arange(len(E))
        while len(kept) > count:
            check_deadline()
            # Removing an eigenvalue changes the output only where it is the extreme.
            costs, removals = np.zeros(len(kept)), []
            for sign in signs:
                values = sign * E[:, kept]
                extreme_indices, maxima = values.argmax(axis=1), values.max(axis=1)
                values[rows, extreme_indices] = -np.inf
                change = sign * (values.max(axis=1) - maxima)
                costs += np.bincount(extreme_indices, change * (change + 2 * errors), len(kept))
                removals.append((extreme_indices, change))
            removed = costs.argmin()
            errors += sum(np.where(indices == removed, change, 0) for indices, change in removals)
            del kept[removed]
        columns += [neuron * layer.eigenvalues + i for i in kept]
    layers: list[Any] = list(policy.layers)
    layers[index] = _select_columns(layer, columns)
    return policy.with_layers(layers)


def rank_rows(matrix: np.ndarray, inputs: np.ndarray, *, centred: bool) -> list[int]:
    """Return the rows in order of decreasing saliency.

    A row has low saliency when its weights are small, or when the other inputs predict its input
    (Hassibi and Stork's optimal brain surgeon).
    """
    inputs = inputs - inputs.mean(axis=0) if centred else inputs
    ridge = 1e-4 * (np.square(inputs).mean() or 1.0)
    rows, costs = [], []
    for block in split_blocks(len(matrix)):
        removed, removal_costs = _eliminate_rows(matrix[block], inputs[:, block], ridge)
        rows.append(block.start + removed)
        costs.append(np.maximum.accumulate(removal_costs))  # keeps each block's own order
    return np.concatenate(rows)[np.concatenate(costs).argsort(kind="stable")[::-1]].tolist()


def _eliminate_rows(
    matrix: np.ndarray, inputs: np.ndarray, ridge: float
) -> tuple[np.ndarray, np.ndarray]:
    """Remove rows in order of increasing cost. Return the rows in that order, and the costs."""
    size = len(matrix)
    inverse = np.linalg.inv(inputs.T @ inputs / len(inputs) + ridge * np.eye(size))
    # After each removal the inverse is `inverse - factors.T @ factors`, which is never formed.
    matrix, diagonal, factors = matrix.copy(), inverse.diagonal().copy(), np.zeros((size, size))
    remaining, removed, costs = list(range(size)), np.zeros(size, np.int64), np.zeros(size)
    for step in range(size):
        check_deadline()
        row_costs = np.einsum("ij,ij->i", matrix, matrix)[remaining] / diagonal[remaining]
        removed[step] = row = remaining.pop(row_costs.argmin())
        costs[step] = row_costs.min()
        column = inverse[row] - factors[:step, row] @ factors[:step]
        matrix -= np.outer(column / column[row], matrix[row])
        factors[step] = column / np.sqrt(column[row])
        diagonal -= np.square(factors[step])
    return removed, costs


def _prune_rows(
    layer: WeightedLayer, inputs: np.ndarray, count: int
) -> tuple[WeightedLayer, list[int]]:
    """Keep the `count` most salient rows, refitted by least squares to the original outputs."""
    matrix, bias = layer.matrix.array, layer.trainable_arrays.get(layer.bias_name)
    kept = sorted(rank_rows(matrix, inputs, centred=bias is not None)[:count])
    mean = inputs.mean(axis=0) if bias else np.zeros(len(matrix))
    dropped = np.delete(inputs - mean, kept, axis=1) @ np.delete(matrix, kept, axis=0)
    pruned = matrix[kept]
    for block in split_blocks(len(kept), _MAX_JOINTLY_REFITTED_ROWS):
        check_deadline()
        regressors = inputs[:, kept[block]] - mean[kept[block]]
        correction = np.linalg.lstsq(regressors, dropped, rcond=1e-2)[0]
        pruned[block] += correction
        dropped -= regressors @ correction
    arrays = {layer.matrix_name: DenseArray.from_array(pruned)}
    if bias:
        arrays[layer.bias_name] = DenseArray.from_array(
            bias.array + mean @ matrix - mean[kept] @ pruned
        )
    return replace(layer, **arrays), kept


def _prune_hidden_units(
    policy: Policy, source_index: int, index: int, observations: np.ndarray, count: int
) -> Policy:
    ensure(isinstance(policy.layers[source_index], Affine), "Only affine layers have hidden units.")
    layers: list[Any] = list(policy.layers)
    inputs = _compute_layer_inputs(policy, index, observations)
    layers[index], kept = _prune_rows(layers[index], inputs, count)
    layers[source_index] = _select_columns(layers[source_index], kept)
    return policy.with_layers(layers)


def _prune_inputs(policy: Policy, observations: np.ndarray, count: int) -> Policy:
    first = policy.weighted_layers[len(policy.preprocessing_layers)]
    if count >= first.matrix.shape[0]:
        return policy
    first, kept = _prune_rows(first, policy.compute_features(observations), count)
    return policy.with_layers(
        [*select_features(policy, kept), first, *policy.trainable_layers[1:], *policy.head]
    )


def select_features(policy: Policy, kept: list[int]) -> list[Any]:
    """Return preprocessing layers that compute only the features at the indices `kept`."""
    match policy.preprocessing_layers:
        case [*input_layers, Splines() | Fourier() as basis]:
            return [*input_layers, basis.select_features(kept)]
    inputs = policy.observation_space.size
    layers: list[Any] = [Select(inputs, tuple(kept))]
    for layer in policy.preprocessing_layers:
        if isinstance(layer, Select):
            layers[0] = Select(inputs, tuple(layer.keep[i] for i in kept))
            continue
        if not isinstance(layer, Normalize):
            raise DistillError(f"Inputs cannot be pruned after a {layer.kind} layer.")
        subset = {
            name: DenseArray.from_array(stored.array[kept], stored.decimals)
            for name, stored in asdict(layer).items()
            if stored and stored.shape != (1,)
        }
        layers.append(replace(layer, **subset))
    return layers
