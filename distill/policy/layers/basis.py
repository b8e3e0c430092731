"""Preprocessing layers that expand a point in the unit cube into features."""

import math
from collections.abc import Sequence
from functools import cache, cached_property
from typing import NamedTuple, Self

import numpy as np

from distill.errors import ensure
from distill.policy.arrays import PackedIntegers
from distill.policy.layers.base import Array, Arrays, Backend, Layer

MAX_ORDER = 7
MAX_SCALE = 10


class Atom(NamedTuple):
    """The B-spline B(2**scale * s[dimension] - shift), scaled to unit norm."""

    dimension: int
    scale: int
    shift: int


Feature = tuple[Atom, ...]


@cache
def compute_spline_terms(order: int) -> tuple[float, ...]:
    """Return c such that an atom is sum(c[t] * max(v - t, 0)**order).

    v is the distance to the nearer end of the support. Working from that end avoids the
    cancellation in the usual sum of truncated powers.
    """

    def compute_term(degree: int, t: int) -> float:
        return (-1) ** t * math.comb(degree + 1, t) / math.factorial(degree)

    # The squared norm of a B-spline is the middle value of the one of degree 2n + 1.
    degree = 2 * order + 1
    square = sum(compute_term(degree, t) * (order + 1 - t) ** degree for t in range(order + 1))
    return tuple(compute_term(order, t) / math.sqrt(square) for t in range(order // 2 + 1))


def evaluate_spline(u: np.ndarray, order: int) -> np.ndarray:
    if order == 0:
        return ((u >= 0) & (u < 1)).astype(np.float64)
    v = np.minimum(u, order + 1 - u)
    terms = (
        term * np.maximum(v - t, 0) ** order for t, term in enumerate(compute_spline_terms(order))
    )
    return sum(terms, np.zeros_like(v))


def list_atoms(dimensions: int, scales: int, order: int) -> list[Atom]:
    """Return every atom whose support intersects the unit cube. Their indices start at 1."""
    return [
        Atom(dimension, scale, shift)
        for dimension in range(dimensions)
        for scale in range(scales)
        for shift in range(-order, 2**scale)
    ]


def _pack_integers(integers: np.ndarray) -> PackedIntegers:
    return PackedIntegers.from_array(integers, max(1, int(integers.max()).bit_length()))


class Splines(Layer, frozen=True, tag="splines"):
    """Products of atoms. A row of `factors` has one feature's atom indices; 0 is the constant 1."""

    stage = "preprocessing"
    rank = 4
    result_name = "features"
    family = "wavelet"

    order: int
    dimensions: int
    scales: int
    factors: PackedIntegers

    @classmethod
    def from_features(cls, features: Sequence[Feature], dimensions: int, order: int) -> Self:
        scales = 1 + max((atom.scale for feature in features for atom in feature), default=0)
        indices = {atom: i for i, atom in enumerate(list_atoms(dimensions, scales, order), 1)}
        factors = np.zeros((len(features), max(1, *map(len, features))), dtype=np.int64)
        for row, feature in zip(factors, features, strict=True):
            row[: len(feature)] = [indices[atom] for atom in feature]
        return cls(order, dimensions, scales, _pack_integers(factors))

    @property
    def atom_count(self) -> int:
        return self.dimensions * (self.order * self.scales + 2**self.scales - 1)

    @property
    def features(self) -> list[Feature]:
        atoms = list_atoms(self.dimensions, self.scales, self.order)
        return [tuple(atoms[i - 1] for i in row if i) for row in self.factors.array.tolist()]

    def select_features(self, indices: Sequence[int]) -> Self:
        all_features = self.features
        return self.from_features([all_features[i] for i in indices], self.dimensions, self.order)

    def get_output_size(self, input_size: int) -> int:
        order, scale, shape = self.order, self.scales - 1, self.factors.shape
        ensure(0 <= order <= MAX_ORDER, f"Spline order must be from 0 to {MAX_ORDER}, got {order}.")
        ensure(0 <= scale <= MAX_SCALE, f"Spline scale must be from 0 to {MAX_SCALE}, got {scale}.")
        ensure(input_size == self.dimensions, f"Spline dimensions must be {input_size}.")
        ensure(self.atom_count < 2**16, f"{self.atom_count:,} atoms exceed the limit of 65,535.")
        is_valid = len(shape) == 2 and self.factors.array.max() <= self.atom_count
        ensure(is_valid, f"factors must be a matrix of atom indices up to {self.atom_count}.")
        return self.factors.shape[0]

    @cached_property
    def _used_atoms(self) -> tuple[np.ndarray, np.ndarray]:
        """The atoms in use as rows (dimension, scale, shift), and `factors` reindexed to them."""
        indices = np.union1d(self.factors.array, [0])
        atoms = np.array(list_atoms(self.dimensions, self.scales, self.order))[indices[1:] - 1]
        return atoms.T, np.searchsorted(indices, self.factors.array)

    def forward(self, x: Array, arrays: Arrays, backend: Backend) -> Array:
        (dimension, scale, shift), factors = self._used_atoms
        atoms = np.ones((*x.shape[:-1], len(shift) + 1))
        spline_inputs = x.take(dimension, axis=-1) * 2.0**scale - shift
        atoms[..., 1:] = evaluate_spline(spline_inputs, self.order)
        features = atoms.take(factors[:, 0], axis=-1)
        for column in factors.T[1:]:
            features *= atoms.take(column, axis=-1)
        return features


class Fourier(Layer, frozen=True, tag="fourier"):
    """cos(pi * c . s), with one row c of `frequencies` for each feature."""

    stage = "preprocessing"
    rank = 4
    result_name = "features"
    family = "fourier"

    frequencies: PackedIntegers

    @classmethod
    def from_array(cls, frequencies: np.ndarray) -> Self:
        return cls(_pack_integers(frequencies))

    def select_features(self, indices: Sequence[int]) -> Self:
        return self.from_array(self.frequencies.array[list(indices)])

    def get_output_size(self, input_size: int) -> int:
        shape = self.frequencies.shape
        ensure(shape[1:] == (input_size,), f"frequencies {shape} must have {input_size} columns.")
        return shape[0]

    def forward(self, x: Array, arrays: Arrays, backend: Backend) -> Array:
        return np.cos(np.pi * backend.matmul(x, self.frequencies.array.T.astype(np.float64)))


BASIS_FAMILIES = (Splines.family, Fourier.family)
