"""Coordinates for searching near a policy, in which all directions have a similar effect.

Each matrix is whitened by the covariance of its inputs, and its bias is corrected so that the mean
output is unchanged. Badly scaled or correlated observations then need no tuning.
"""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from distill.policy.layers.base import Array
from distill.policy.layers.heads import Argmax, Threshold
from distill.policy.policy import ParameterKey, Parameters, Policy
from distill.simulation.budget import check_deadline
from distill.simulation.statistics import subsample_rows

# Factoring a covariance matrix takes cubic time, so larger ones are approximated.
MAX_DENSE_INPUTS = 1536
_WHITENED_COMPONENTS = 128


class WhiteningTransform:
    """Maps offsets to parameters. Offsets of size 1 move each layer's output by about its own size.

    Args:
        features: The outputs of the policy's preprocessing layers on visited observations.
        ridge: The fraction of the mean input variance added to each. It keeps nearly constant
            inputs from getting large weights, which would widen the codebook.
        is_untrained: The policy is untrained, so its outputs do not determine the scale.
        frozen: For a layer's index, a mask of the matrix rows that must not change.
    """

    def __init__(
        self,
        policy: Policy,
        features: np.ndarray,
        *,
        ridge: float = 0.01,
        is_untrained: bool = False,
        frozen: Mapping[int, np.ndarray] | None = None,
    ) -> None:
        self.origin: Parameters = dict(policy.parameters)
        self._whiteners: dict[ParameterKey, Array] = {}
        self._scales: dict[ParameterKey, float] = {}
        self._bias_corrections: dict[ParameterKey, tuple[ParameterKey, Array]] = {}
        activations = policy.compute_activations(subsample_rows(features))
        is_discrete = isinstance(policy.head[0], Argmax | Threshold)
        for index, layer in policy.weighted_layers.items():
            check_deadline()
            inputs = activations[index]
            matrix, bias = (index, layer.matrix_name), (index, layer.bias_name)
            variance = 0.0 if is_untrained else (inputs @ self.origin[matrix]).var(axis=0).mean()
            output_std = np.sqrt(variance)
            if not is_discrete and index == max(policy.weighted_layers):
                # Actions span about 1, unless the policy saturates them with far larger outputs.
                output_std = max(1.0, output_std / 4)
            output_std = float(output_std) or 1.0
            gain = output_std / np.sqrt(inputs.shape[1] + 1)
            mean = inputs.mean(axis=0) if bias in self.origin else np.zeros(inputs.shape[1])
            is_free = ~frozen[index] if frozen else np.ones(len(mean), dtype=bool)
            self._whiteners[matrix] = _create_whitener(inputs - mean, is_free, ridge, gain)
            if bias in self.origin:
                self._scales[bias] = gain
                self._bias_corrections[bias] = (matrix, mean)
            if (index, "K") in self.origin:
                self._scales[index, "K"] = 0.1 * gain / output_std**2

    @property
    def size(self) -> int:
        return sum(array.size for array in self.origin.values())

    def unflatten(self, vectors: np.ndarray) -> Parameters:
        """Split vectors of shape (..., size) into offsets."""
        ends = np.cumsum([array.size for array in self.origin.values()])[:-1]
        return {
            key: part.reshape(*vectors.shape[:-1], *self.origin[key].shape)
            for key, part in zip(self.origin, np.split(vectors, ends, axis=-1), strict=True)
        }

    def compute_parameters(self, offsets: Parameters) -> Parameters:
        deltas = {key: whitener @ offsets[key] for key, whitener in self._whiteners.items()}
        deltas |= {key: gain * offsets[key] for key, gain in self._scales.items()}
        for bias, (matrix, mean) in self._bias_corrections.items():
            deltas[bias] = deltas[bias] - mean @ deltas[matrix]
        return {key: start + deltas[key] for key, start in self.origin.items()}

    def convert_arrays(self, convert: Callable[[np.ndarray], Array]) -> Self:
        """Return the same map on another array type."""
        result = copy.copy(self)
        result.origin = {key: convert(array) for key, array in self.origin.items()}
        result._whiteners = {k: _convert_whitener(w, convert) for k, w in self._whiteners.items()}
        result._bias_corrections = {
            key: (matrix, convert(mean)) for key, (matrix, mean) in self._bias_corrections.items()
        }
        return result


@dataclass(frozen=True)
class _LowRankWhitener:
    """The matrix `scale * (I - directions @ reductions)`, which is never formed."""

    scale: Array
    directions: Array
    reductions: Array

    @classmethod
    def estimate(cls, centred: np.ndarray, is_free: np.ndarray, ridge: float, gain: float) -> Self:
        """Standardize each input, and whiten only the leading principal components."""
        variances = np.square(centred).mean(axis=0)
        scale = is_free / np.sqrt(1.01 * variances + ridge * (variances.mean() or 1.0))
        standardized = centred * (scale / np.sqrt(len(centred)))
        # A randomized SVD (Halko et al., 2011), with a fixed seed.
        sketch = np.random.default_rng(0).normal(size=(len(scale), _WHITENED_COMPONENTS))
        basis = np.linalg.qr(standardized @ sketch)[0]
        _, stds, directions = np.linalg.svd(basis.T @ standardized, full_matrices=False)
        reductions = (1 - 1 / np.maximum(stds, 1))[:, None] * directions
        return cls(gain * scale[:, None], directions.T, reductions)

    def __matmul__(self, offsets: Array) -> Array:
        return self.scale * (offsets - self.directions @ (self.reductions @ offsets))


def _convert_whitener(whitener: Array, convert: Callable[[np.ndarray], Array]) -> Array:
    if isinstance(whitener, _LowRankWhitener):
        return _LowRankWhitener(*map(convert, vars(whitener).values()))
    return convert(whitener)


def _create_whitener(centred: np.ndarray, is_free: np.ndarray, ridge: float, gain: float) -> Array:
    if len(is_free) > MAX_DENSE_INPUTS:
        return _LowRankWhitener.estimate(centred, is_free, ridge, gain)
    covariance = centred.T @ centred / len(centred)
    variances = covariance.diagonal()
    covariance = covariance + np.diag(0.01 * variances + ridge * (variances.mean() or 1.0))
    values, vectors = np.linalg.eigh(covariance[np.ix_(is_free, is_free)])
    whitener = np.zeros_like(covariance)
    whitener[np.ix_(is_free, is_free)] = vectors / np.sqrt(values) @ vectors.T
    return gain * whitener
