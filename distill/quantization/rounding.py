"""Rounding one matrix to a codebook: to the nearest entry, or with error feedback."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from distill.policy.arrays import (
    DenseArray,
    PackedIntegers,
    QuantizedMatrix,
    choose_decimals,
    choose_int16_decimals,
    create_codebook,
)
from distill.simulation.budget import check_deadline, enforce_timeout, get_seconds_to_deadline
from distill.training.whitening import MAX_DENSE_INPUTS

Scales = Literal["none", "input", "output"]
# An error this many times the minimum comes from clipping, which a narrower range increases.
_CLIPPING_ERROR_RATIO = 4
# The fraction of the time before the deadline that one matrix's search or refinement may take.
_TIME_FRACTION = 0.1
_BLOCK_SIZE = 256


def split_blocks(row_count: int, max_dense_rows: int = MAX_DENSE_INPUTS) -> list[slice]:
    """Return the row ranges of a block-diagonal covariance: one, up to `max_dense_rows`."""
    size = row_count if row_count <= max_dense_rows else _BLOCK_SIZE
    return [slice(start, start + size) for start in range(0, row_count, size)]


@dataclass(frozen=True)
class Codebook:
    """The values that a packed matrix can hold."""

    bits: int
    ends: DenseArray
    input_scale: DenseArray | None = None
    output_scale: DenseArray | None = None

    @classmethod
    def from_min_max(cls, matrix: np.ndarray, bits: int, scales: Scales = "none") -> Self:
        """Return the codebook from the matrix's minimum to its maximum."""
        unscaled = cls(bits, DenseArray.from_array([0, 0]))
        if scales != "none":
            rms = np.sqrt(np.square(matrix).mean(axis=1 if scales == "input" else 0))
            rms = np.maximum(rms / (rms.max() or 1.0), 0.001)
            scale = DenseArray.from_array(rms, min(4, choose_decimals(rms.min(), 2)))
            sides = (scale, None) if scales == "input" else (None, scale)
            unscaled = cls(bits, unscaled.ends, *sides)
        values = matrix / unscaled.broadcast_scales(matrix.shape)
        return unscaled.with_ends(values.min(), values.max())

    @classmethod
    def from_matrix(cls, packed: QuantizedMatrix) -> Self:
        return cls(packed.bits, packed.ends, packed.input_scale, packed.output_scale)

    def with_ends(self, low: float, high: float) -> Self:
        # Three decimals, unless that would be too coarse or overflow an int16.
        peak = max(abs(low), abs(high))
        decimals = choose_decimals(peak, 3) if peak < 0.1 else min(3, choose_int16_decimals(peak))
        return replace(self, ends=DenseArray.from_array(sorted([low, high]), decimals))

    def broadcast_scales(self, shape: tuple[int, ...]) -> np.ndarray:
        rows = self.input_scale.array[:, None] if self.input_scale else 1.0
        columns = self.output_scale.array if self.output_scale else 1.0
        return np.broadcast_to(np.multiply(rows, columns), shape[-2:])

    @cached_property
    def values(self) -> np.ndarray:
        low, high = self.ends.values
        return create_codebook(low, high, self.bits)

    def compute_ranges(self, shape: tuple[int, ...]) -> np.ndarray:
        """Return the lowest and the highest value that each weight can take."""
        return np.multiply.outer(
            [self.values.min(), self.values.max()], self.broadcast_scales(shape)
        )

    def find_nearest(self, unscaled: np.ndarray) -> np.ndarray:
        """Return the index of the nearest entry. The last entry is zero."""
        (low, high), zero_index = self.ends.values, len(self.values) - 1
        steps = (unscaled - low) * ((zero_index - 1) / (high - low) if high != low else 0.0)
        indices = np.rint(steps).clip(0, zero_index - 1).astype(np.int64)
        return np.where(abs(unscaled) <= abs(unscaled - self.values[indices]), zero_index, indices)

    def decode(self, indices: np.ndarray) -> np.ndarray:
        return self.values[indices] * self.broadcast_scales(indices.shape)

    def pack(self, indices: np.ndarray) -> QuantizedMatrix:
        packed = PackedIntegers.from_array(indices, self.bits)
        return QuantizedMatrix(self.ends, packed, self.input_scale, self.output_scale)


class ErrorFeedbackRounder:
    """Rounds a row at a time and propagates the error to the unrounded rows, as GPTQ does.

    Args:
        inputs: What the matrix multiplies on visited observations, of shape (samples, rows).
        centred: Whether a bias will absorb the error's mean.
        damping: Added to the covariance to regularize it, as a fraction of its mean.
    """

    def __init__(self, inputs: np.ndarray, *, centred: bool, damping: float = 0.01) -> None:
        self.mean = inputs.mean(axis=0) if centred else np.zeros(inputs.shape[1])
        self._blocks = split_blocks(len(self.mean))
        columns = (inputs[:, block] - self.mean[block] for block in self._blocks)
        covariances = [part.T @ part / len(inputs) for part in columns]
        variances = np.concatenate([covariance.diagonal() for covariance in covariances])
        ridge = damping * (0.5 * variances + 0.5 * (variances.mean() or 1.0))
        self._variances = variances + ridge
        self.covariances = [
            covariance + np.diag(ridge[block])
            for block, covariance in zip(self._blocks, covariances, strict=True)
        ]
        # High-variance inputs go first, while many rows remain to compensate for their error.
        self._set_order(variances)

    def _set_order(self, priorities: np.ndarray) -> None:
        self.order, self._feedback_matrices = np.empty(len(priorities), np.int64), []
        for block, covariance in zip(self._blocks, self.covariances, strict=True):
            check_deadline()
            order = np.argsort(-priorities[block], kind="stable")
            inverse = np.linalg.inv(covariance[np.ix_(order, order)])
            factor = np.linalg.cholesky((inverse + inverse.T) / 2).T
            self.order[block] = block.start + order
            self._feedback_matrices.append(factor / factor.diagonal()[:, None])

    def perturb_order(self, rng: np.random.Generator) -> Self:
        """Return a copy with a slightly different order, which rounds differently."""
        other = copy.copy(self)
        other._set_order(self._variances * rng.lognormal(0, 0.7, len(self.order)))
        return other

    def _quantize_rows(
        self, matrix: np.ndarray, codebook: Codebook, row_count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Round the rows `order[:row_count]`. Return the indices, and the errors in that order."""
        scales = codebook.broadcast_scales(matrix.shape)
        errors, indices = np.zeros(matrix.shape), np.zeros(matrix.shape, dtype=np.int64)
        for block, feedback in zip(self._blocks, self._feedback_matrices, strict=True):
            block_errors = errors[..., block, :]
            for i, row in enumerate(self.order[:row_count][block]):
                check_deadline()
                target = matrix[..., row, :] - feedback[:i, i] @ block_errors[..., :i, :]
                indices[..., row, :] = row_indices = codebook.find_nearest(target / scales[row])
                block_errors[..., i, :] = target - codebook.values[row_indices] * scales[row]
        return indices, errors

    def round_matrix(self, matrix: np.ndarray, codebook: Codebook) -> np.ndarray:
        """Return indices for a matrix, or for a stack of matrices."""
        return self._quantize_rows(matrix, codebook, len(self.order))[0]

    def round_first_rows(
        self, matrix: np.ndarray, codebook: Codebook, row_count: int
    ) -> np.ndarray:
        """Return the matrix with the rows `order[:row_count]` rounded, and the others adjusted."""
        result, errors = matrix.copy(), self._quantize_rows(matrix, codebook, row_count)[1]
        for block, feedback in zip(self._blocks, self._feedback_matrices, strict=True):
            result[self.order[block]] -= feedback.T @ errors[block]
        return result

    def refine_indices(
        self, matrix: np.ndarray, codebook: Codebook, indices: np.ndarray
    ) -> np.ndarray:
        """Re-round each row given all the others, until none changes."""
        scales, indices = codebook.broadcast_scales(matrix.shape), indices.copy()
        errors = matrix - codebook.decode(indices)
        with enforce_timeout(_TIME_FRACTION * get_seconds_to_deadline()):
            for _ in range(8):
                previous = indices.copy()
                for block, covariance in zip(self._blocks, self.covariances, strict=True):
                    for row in self.order[block]:
                        check_deadline()
                        gradient = covariance[row - block.start] @ errors[block]
                        target = matrix[row] - errors[row] + gradient / self._variances[row]
                        indices[row] = codebook.find_nearest(target / scales[row])
                        errors[row] = matrix[row] - codebook.values[indices[row]] * scales[row]
                if (indices == previous).all():
                    break
        return indices

    def compute_error(self, matrix: np.ndarray, codebook: Codebook) -> float:
        """Return the mean square that rounding adds to the matrix's outputs."""
        difference = matrix - codebook.decode(self.round_matrix(matrix, codebook))
        return sum(
            float((difference[block] * (covariance @ difference[block])).sum())
            for block, covariance in zip(self._blocks, self.covariances, strict=True)
        )

    def search_codebook(self, matrix: np.ndarray, bits: int, scales: Scales) -> Codebook:
        """Return the codebook whose ends minimize the error, which may clip outliers."""
        full_range = Codebook.from_min_max(matrix, bits, scales)
        origin = sorted((0.0, *full_range.ends.values))[1]
        errors: dict[tuple[float, float], float] = {}

        def scale_ends(fractions: tuple[float, float]) -> Codebook:
            return full_range.with_ends(*(origin + (full_range.ends.array - origin) * fractions))

        def find_best(candidates: list[tuple[float, float]]) -> tuple[float, float]:
            min_error = np.inf
            for candidate in candidates:
                if candidate not in errors:
                    errors[candidate] = self.compute_error(matrix, scale_ends(candidate))
                min_error = min(min_error, errors[candidate])
                if errors[candidate] > _CLIPPING_ERROR_RATIO * min_error:
                    break
            return min(errors, key=errors.__getitem__)

        fractions = (0.87 ** np.arange(20)).tolist()
        with enforce_timeout(_TIME_FRACTION * get_seconds_to_deadline()):
            best = find_best([(fraction, fraction) for fraction in fractions])
            best = find_best([(fraction, best[1]) for fraction in fractions])
            find_best([(best[0], fraction) for fraction in fractions])
        return scale_ends(min(errors, key=errors.__getitem__, default=(1.0, 1.0)))
