"""Dense and packed arrays, and their sizes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from distill import DistillError, Format
from distill.policy.arrays import (
    DenseArray,
    PackedIntegers,
    QuantizedMatrix,
    create_codebook,
    to_float32_literals,
)

bit_widths = st.integers(2, 8)


@pytest.mark.parametrize("bits", range(1, 17))
def test_words_round_trip_at_every_width_and_length(bits):
    rng = np.random.default_rng(bits)
    for length in range(1, 130):
        integers = rng.integers(2**bits, size=length)
        words = PackedIntegers.from_array(integers, bits)
        assert words.array.tolist() == integers.tolist()
        assert len(words.words) == -(-length // (63 // bits))
        assert all(0 <= int(word, 16) < 2**63 for word in words.words)


@given(bit_widths)
def test_the_codebook_has_uniform_steps_then_zero(bits):
    values = create_codebook(-1, 3, bits)
    assert (len(values), values[0], values[-2], values[-1]) == (2**bits - 1, -1, 3, 0)
    np.testing.assert_allclose(np.diff(values[:-1]), 4 / (2**bits - 3))


def test_numbers_take_two_bytes_only_when_they_fit_an_int16():
    assert DenseArray.from_array([32.767, -32.768, 0], 3).bytes == 6
    assert DenseArray.from_array([32.768, -32.769, 0], 3).bytes == 10
    assert DenseArray.from_array([1, 2]).bytes == 8


@pytest.mark.parametrize("bits", [0, 1, 9, -5])
def test_invalid_widths_are_rejected(bits):
    with pytest.raises(DistillError, match=f"{bits} bits is not possible"):
        Format(bits)


@pytest.mark.parametrize("weight", [np.nan, np.inf, -1e300])
def test_non_finite_weights_are_rejected(weight):
    with pytest.raises(DistillError, match="not finite"):
        DenseArray.from_array([[1, weight]])


def test_the_unused_index_is_rejected():
    with pytest.raises(DistillError, match="Index 31"):
        QuantizedMatrix(
            DenseArray.from_array([0, 1]), PackedIntegers.from_array(np.array([[31]]), 5)
        )


def test_float32_literals_equal_the_shortest_decimal_representation():
    rng = np.random.default_rng(0)
    values = rng.normal(size=20_000) * 10.0 ** rng.integers(-15, 9, 20_000)
    values = np.float32([*values, *values.round(2), *2.0 ** np.arange(-50, 30), 0])
    np.testing.assert_array_equal(to_float32_literals(values), values.astype(str).astype(float))
