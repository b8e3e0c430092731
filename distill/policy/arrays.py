"""The storage formats of a policy's arrays, and their sizes in bytes."""

import math
import re
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from distill.errors import ensure
from distill.policy.schema import MAX_NUMBERS, Record

BIT_WIDTHS = range(2, 9)
MAX_DECIMALS = 12
_MAX_MAGNITUDE = 1e30  # leaves headroom for a product in float32
_POWERS_OF_TEN = np.array([float(10**exponent) for exponent in range(23)])


def check_bit_width(bits: int) -> None:
    ensure(bits in BIT_WIDTHS, f"A width of {bits} bits is not possible: choose from 2 to 8.")


def count_words(count: int, bits: int) -> int:
    return math.ceil(count / (63 // bits))


def count_packed_bytes(shape: tuple[int, ...], bits: int) -> int:
    """Return an array's bytes after quantizing, excluding scales and assuming int16 numbers."""
    return 2 * shape[0] if len(shape) == 1 else 4 + 8 * count_words(math.prod(shape), bits)


def create_codebook(low: float, high: float, bits: int) -> np.ndarray:
    """Return evenly spaced values from low to high, then zero."""
    return np.append(np.linspace(low, high, 2**bits - 2), 0.0)


def to_float32_literals(values: ArrayLike) -> np.ndarray:
    """Return the shortest decimals that give the same float32 values."""
    with np.errstate(over="ignore"):
        float32_values = np.asarray(values, dtype=np.float32)
    if float32_values.size < 100:
        return float32_values.astype(str).astype(np.float64)
    flat = float32_values.ravel()
    result = flat.astype(np.float64)
    # Formatting as text is slow. Arithmetic is exact only where the powers of ten are, and it
    # needs a symmetric rounding interval, which a power of two lacks.
    is_regular = (abs(flat) > 1e-12) & (abs(flat) < 1e6) & (abs(np.frexp(flat)[0]) != 0.5)
    result[~is_regular] = flat[~is_regular].astype(str).astype(np.float64)
    indices = np.flatnonzero(is_regular)
    exponents = np.floor(np.log10(abs(result[indices]))).astype(np.int64)
    for digits in range(9, 0, -1):
        scales = _POWERS_OF_TEN[np.maximum(digits - 1 - exponents, 0)]
        rounded = np.rint(flat[indices] * scales) / scales
        is_exact = rounded.astype(np.float32) == flat[indices]
        indices, exponents = indices[is_exact], exponents[is_exact]
        result[indices] = rounded[is_exact]
    return result.reshape(float32_values.shape)


def _check_shape(shape: tuple[int, ...]) -> None:
    ensure(1 <= len(shape) <= 2 and min(shape) >= 1, f"An array cannot have the shape {shape}.")
    ensure(math.prod(shape) <= MAX_NUMBERS, f"Shape {shape} exceeds {MAX_NUMBERS:,} numbers.")


class DenseArray(Record, frozen=True, tag="numbers"):
    """Unpacked values: rounded to `decimals`, or at float32 precision when that is None."""

    shape: tuple[int, ...]
    values: tuple[float, ...]
    decimals: int | None = None

    def __post_init__(self) -> None:
        _check_shape(self.shape)
        count, decimals = len(self.values), self.decimals
        ensure(count == math.prod(self.shape), f"{count} values do not match shape {self.shape}.")
        is_finite = (np.abs(self.array) < _MAX_MAGNITUDE).all()
        ensure(is_finite, "A weight is not finite: it is NaN, infinite or beyond 1e30.")
        if decimals is not None:
            ensure(abs(decimals) <= MAX_DECIMALS, f"{decimals} decimals exceed {MAX_DECIMALS}.")
            is_rounded = np.allclose(self.array.round(decimals), self.array, rtol=1e-12, atol=0)
            ensure(is_rounded, f"An array has more than its stated {decimals} decimals.")

    @classmethod
    def from_array(cls, array: ArrayLike, decimals: int | None = None) -> Self:
        values = np.asarray(array, dtype=np.float64)
        values = to_float32_literals(values) if decimals is None else values.round(decimals)
        # Adding zero turns -0.0 into 0.0.
        return cls(values.shape, tuple((values + 0.0).ravel().tolist()), decimals)

    @classmethod
    def from_exact_values(cls, values: list[float]) -> Self:
        """Use the fewest decimals that represent `values` exactly."""
        exact = (d for d in range(10) if all(round(value, d) == value for value in values))
        return cls.from_array(values, next(exact, None))

    @cached_property
    def array(self) -> np.ndarray:
        return np.array(self.values, dtype=np.float64).reshape(self.shape)

    @property
    def bytes(self) -> int:
        if self.decimals is None:
            return 4 * len(self.values)
        steps = np.rint(self.array * 10.0**self.decimals)
        return int(np.where((steps >= -32768) & (steps <= 32767), 2, 4).sum())


def choose_decimals(magnitude: float, digits: int) -> int:
    """Return the decimals at which `magnitude` has `digits` significant digits."""
    decimals = digits - 1 - math.floor(math.log10(magnitude)) if magnitude > 0 else 0
    return max(-MAX_DECIMALS, min(decimals, MAX_DECIMALS))


def choose_int16_decimals(magnitude: float) -> int:
    """Return the maximum decimals at which `magnitude` fits an int16."""
    return choose_decimals(magnitude / 3.2, 4)


class PackedIntegers(Record, frozen=True, tag="words"):
    """Small integers packed row by row into non-negative int64 words, lowest bits first."""

    bits: int
    shape: tuple[int, ...]
    words: tuple[str, ...]

    def __post_init__(self) -> None:
        _check_shape(self.shape)
        ensure(1 <= self.bits <= 16, f"bits must be from 1 to 16, got {self.bits}.")
        expected = count_words(math.prod(self.shape), self.bits)
        ensure(len(self.words) == expected, f"Expected {expected} words, got {len(self.words)}.")
        limit = 1 << self.bits * (63 // self.bits)
        for word in self.words:
            is_valid = re.fullmatch("0[xX][0-9A-Fa-f]{1,16}", word) and int(word, 16) < limit
            ensure(is_valid, f"{word[:20]!r} is not a word of {self.bits}-bit numbers.")

    @classmethod
    def from_array(cls, integers: np.ndarray, bits: int) -> Self:
        per_word = 63 // bits
        padded = np.pad(integers.ravel().astype(np.int64), (0, -integers.size % per_word))
        words = (padded.reshape(-1, per_word) << bits * np.arange(per_word)).sum(axis=1)
        digits = math.ceil(per_word * bits / 4)
        return cls(bits, integers.shape, tuple(f"0x{word:0{digits}X}" for word in words.tolist()))

    @cached_property
    def array(self) -> np.ndarray:
        words = np.array([int(word, 16) for word in self.words], dtype=np.int64)
        integers = words[:, None] >> self.bits * np.arange(63 // self.bits) & 2**self.bits - 1
        return integers.ravel()[: math.prod(self.shape)].reshape(self.shape)

    @property
    def bytes(self) -> int:
        return 8 * len(self.words)


class QuantizedMatrix(Record, frozen=True, tag="packed"):
    """A matrix as indices into a codebook, with optional scales for its rows and columns."""

    ends: DenseArray
    indices: PackedIntegers
    input_scale: DenseArray | None = None
    output_scale: DenseArray | None = None

    def __post_init__(self) -> None:
        check_bit_width(self.bits)
        ensure(self.ends.shape == (2,), f"ends must have shape (2,), got {self.ends.shape}.")
        low, high = self.ends.values
        ensure(low <= high, f"ends must be ascending, got {low} and {high}.")
        ensure(len(self.shape) == 2, f"indices must be a matrix, got shape {self.shape}.")
        size = 2**self.bits - 1
        ensure(self.indices.array.max() < size, f"Index {size} is not in the codebook.")
        for scale, size in zip((self.input_scale, self.output_scale), self.shape, strict=True):
            ensure(scale is None or scale.shape == (size,), f"A scale must have shape ({size},).")

    @property
    def bits(self) -> int:
        return self.indices.bits

    @property
    def shape(self) -> tuple[int, ...]:
        return self.indices.shape

    @cached_property
    def array(self) -> np.ndarray:
        low, high = self.ends.values
        matrix = create_codebook(low, high, self.bits)[self.indices.array]
        if self.input_scale:
            matrix = matrix * self.input_scale.array[:, None]
        return matrix * self.output_scale.array if self.output_scale else matrix

    @property
    def bytes(self) -> int:
        parts = (self.ends, self.indices, self.input_scale, self.output_scale)
        return sum(part.bytes for part in parts if part)


StoredArray = DenseArray | QuantizedMatrix
