"""Nearest rounding and error feedback."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from distill.quantization.rounding import Codebook, ErrorFeedbackRounder

bit_widths = st.integers(2, 8)


@st.composite
def draw_matrix(draw):
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    normal = rng.normal(size=(draw(st.integers(1, 9)), draw(st.integers(1, 9))))
    variants = [normal, 0 * normal, 0 * normal - 0.7, abs(normal) + 1, -abs(normal), normal**7]
    return draw(st.sampled_from(variants)) * 10.0 ** draw(st.integers(-5, 5))


@given(draw_matrix(), bit_widths, st.sampled_from(["none", "input", "output"]))
def test_nearest_rounding_selects_the_nearest_entry(matrix, bits, scales):
    codebook = Codebook.from_min_max(matrix, bits, scales)
    factors = codebook.broadcast_scales(matrix.shape)
    packed = codebook.pack(codebook.find_nearest(matrix / factors))
    min_errors = abs(matrix[..., None] - factors[..., None] * codebook.values).min(axis=-1)
    magnitude = abs(matrix).max()
    np.testing.assert_allclose(abs(packed.array - matrix), min_errors, atol=1e-9 * magnitude)
    assert (
        min_errors <= magnitude * (1 / (2**bits - 3) + 0.01) * (1 if scales == "none" else 4)
    ).all()
    assert (packed.array[matrix == 0] == 0).all()


@given(draw_matrix(), bit_widths)
def test_codebook_search_and_refinement_never_increase_the_error(matrix, bits):
    rng = np.random.default_rng(0)
    rows = len(matrix)
    rounder = ErrorFeedbackRounder(
        rng.normal(size=(200, rows)) @ rng.normal(size=(rows, rows)), centred=True
    )
    codebook = rounder.search_codebook(matrix, bits, "none")
    assert rounder.compute_error(matrix, codebook) <= rounder.compute_error(
        matrix, Codebook.from_min_max(matrix, bits)
    )
    refined = (
        codebook.pack(
            rounder.refine_indices(matrix, codebook, rounder.round_matrix(matrix, codebook))
        ).array
        - matrix
    )
    error = (refined * (rounder.covariances[0] @ refined)).sum()
    assert error <= rounder.compute_error(matrix, codebook) * (1 + 1e-9) + 1e-30


def test_error_feedback_has_less_error_on_correlated_inputs():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(500, 4)) @ rng.normal(size=(4, 16)) + 0.05 * rng.normal(
        size=(500, 16)
    )
    matrix = rng.normal(size=(16, 8))
    codebook = Codebook.from_min_max(matrix, 4)
    indices = (
        codebook.find_nearest(matrix),
        ErrorFeedbackRounder(inputs, centred=False).round_matrix(matrix, codebook),
    )
    nearest, feedback = (np.square(inputs @ (codebook.decode(i) - matrix)).mean() for i in indices)
    assert feedback < nearest / 3


def test_batched_rounding_equals_rounding_each_matrix():
    rng = np.random.default_rng(0)
    rounder, stack = (
        ErrorFeedbackRounder(rng.normal(size=(50, 6)), centred=True),
        rng.normal(size=(5, 6, 3)),
    )
    codebook = Codebook.from_min_max(stack[0], 3, "input")
    np.testing.assert_array_equal(
        rounder.round_matrix(stack, codebook), [rounder.round_matrix(m, codebook) for m in stack]
    )
