import numpy as np
import pytest
from gymnasium import spaces
from helpers import create_random_policy, create_vector_task

from distill import Model
from distill.policy.arrays import to_float32_literals
from distill.quantization.pruning import rank_rows
from distill.quantization.rounding import Codebook, ErrorFeedbackRounder
from distill.training.whitening import WhiteningTransform


@pytest.fixture
def wide_inputs(monkeypatch):
    """Correlated samples of 4,096 inputs. Factoring a matrix of that size fails the test."""
    for name in ("eigh", "inv", "cholesky"):
        function = getattr(np.linalg, name)

        def call_with_size_check(matrix, function=function):
            assert len(matrix) <= 512
            return function(matrix)

        monkeypatch.setattr(np.linalg, name, call_with_size_check)
    rng = np.random.default_rng(0)
    return rng.normal(size=(400, 8)) @ rng.normal(size=(8, 4096)) + rng.normal(0, 0.1, (400, 4096))


def test_whitening_whiten_4096_inputs(wide_inputs):
    task = create_vector_task(spaces.Box(-1, 1, (1,)), 4096)
    policy = create_random_policy(task, Model("linear", bias=False), observations=wide_inputs)
    features = policy.compute_features(wide_inputs)
    whitening = WhiteningTransform(policy, features, is_untrained=True)
    # The leading principal direction moves the outputs no more than a whitened one would.
    direction = np.sign(np.linalg.svd(features[:50], full_matrices=False)[2][0])
    parameters = whitening.compute_parameters(whitening.unflatten(direction))
    assert (
        0.3
        < (
            policy.compute_body_outputs(features, parameters)
            - policy.compute_body_outputs(features)
        ).std()
        < 2
    )


def test_feedback_beats_nearest_on_4096_inputs(wide_inputs):
    matrix = np.random.default_rng(1).normal(size=(4096, 2))
    codebook, feedback = (
        Codebook.from_min_max(matrix, 4),
        ErrorFeedbackRounder(wide_inputs, centred=False),
    )
    indices = (
        codebook.find_nearest(matrix),
        feedback.refine_indices(matrix, codebook, feedback.round_matrix(matrix, codebook)),
    )
    nearest, refined = (
        np.square(wide_inputs @ (codebook.decode(i) - matrix)).mean() for i in indices
    )
    assert refined < nearest / 10


def test_rows_are_ranked_across_the_blocks_of_4096_inputs(wide_inputs):
    rng, expected = np.random.default_rng(1), [7, 2000, 4095]
    matrix, inputs = rng.normal(0, 0.001, (4096, 2)), rng.normal(size=wide_inputs.shape)
    matrix[expected] = 1
    ranking = rank_rows(matrix, inputs, centred=True)
    assert sorted(ranking[:3]) == expected and sorted(ranking) == list(range(4096))


def test_large_arrays_get_the_same_literals_as_text_formatting():
    rng = np.random.default_rng(0)
    values = rng.normal(size=20_000) * 10.0 ** rng.integers(-15, 9, 20_000)
    values = np.float32([*values, *np.arange(999) / 64, *2.0 ** np.arange(-50, 50), np.inf])
    np.testing.assert_array_equal(to_float32_literals(values), values.astype(str).astype(float))
