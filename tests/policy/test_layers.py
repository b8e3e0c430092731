"""The arithmetic of layers, and the layers that each family builds."""

from typing import get_args

import double_well
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import FAMILIES, create_random_policy, create_vector_task

from distill import Model
from distill.policy.families import create_normalization
from distill.policy.layers.base import NUMPY
from distill.policy.layers.dense import Activation, Function
from distill.training.torch_policy import create_torch_backend

TASK = create_vector_task(spaces.Box(-1, 1, (2,)))


OBSERVATIONS = np.random.default_rng(0).uniform(-2, 2, (200, 4))


def test_one_neuron_of_four_eigenvalues_fits_a_double_well():
    policy = double_well.fit_double_well()
    assert (policy.layers[0].neurons, policy.layers[0].eigenvalues) == (1, 4)
    x = np.linspace(-2, 2, 401)[:, None]
    assert abs(policy.compute_outputs(x) - double_well.compute_double_well(x)).max() < 0.05


@pytest.mark.parametrize(("form", "sign"), [("convex", 1), ("concave", -1)])
def test_without_k_the_forms_are_convex_and_concave(form, sign):
    policy = create_random_policy(TASK, Model(form=form, k=False))
    a, b = OBSERVATIONS[:100], OBSERVATIONS[100:]
    jensen_gap = sign * (
        (policy.compute_outputs(a) + policy.compute_outputs(b)) / 2
        - policy.compute_outputs((a + b) / 2)
    )
    assert jensen_gap.min() > -1e-12 and jensen_gap.max() > 0.1


@pytest.mark.parametrize("function", get_args(Function))
def test_activations_match_torch(function):
    x = torch.tensor([-800, *np.linspace(-6, 6, 49), 800], dtype=torch.float64)
    layer = Activation(function, 0.01 if function == "leaky_relu" else 1.0)
    expected = getattr(torch.nn.functional, function)(x)
    np.testing.assert_allclose(layer.forward(x.numpy(), {}, NUMPY), expected, atol=1e-12)
    torch.testing.assert_close(layer.forward(x, {}, create_torch_backend()), expected)


@pytest.mark.parametrize("family", FAMILIES)
def test_batched_parameters_equal_separate_policies(family):
    members = [create_random_policy(TASK, family, seed) for seed in range(3)]
    population = {
        key: np.stack([m.parameters[key] for m in members]) for key in members[0].stored_arrays
    }
    expected = [
        member.compute_outputs(observation)
        for member, observation in zip(members, OBSERVATIONS, strict=False)
    ]
    np.testing.assert_array_equal(
        members[0].compute_outputs(OBSERVATIONS[:3], population), expected
    )


def test_only_badly_scaled_inputs_are_normalized():
    assert create_normalization(OBSERVATIONS) is None
    observations = OBSERVATIONS * [1e-3, 1, 30, 0] + [0, 0, 500, 7]
    normalized = create_normalization(observations).forward(observations, {}, NUMPY)
    assert abs(normalized.mean(axis=0)).max() < 0.2
    np.testing.assert_allclose(normalized.std(axis=0), [1, 1, 1, 0], atol=0.1)
