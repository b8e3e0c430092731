"""Layers in torch, and the whitened parameters that they train in."""

import itertools

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import FAMILIES, create_random_policy, create_vector_task

from distill.training.torch_policy import TorchPolicy, create_torch_backend, to_tensor
from distill.training.whitening import WhiteningTransform

TASK = create_vector_task(spaces.Box(-1, 1, (2,)))


OBSERVATIONS = np.random.default_rng(0).uniform(-2, 2, (200, 4))


def test_the_maximum_is_hard_forward_and_softmax_backward():
    x = torch.tensor([[0.0, 2.0, 1.0]], requires_grad=True)
    maximum = create_torch_backend(temperature=0.5).reduce_max(x)
    maximum.backward()
    assert maximum.item() == 2
    torch.testing.assert_close(x.grad, (x.detach() / 0.5).softmax(-1))


@pytest.mark.parametrize("family", FAMILIES)
def test_torch_and_numpy_agree(family):
    policy = create_random_policy(TASK, family)
    torch_outputs = TorchPolicy(
        policy, WhiteningTransform(policy, policy.compute_features(OBSERVATIONS))
    )(to_tensor(policy.compute_features(OBSERVATIONS)))
    np.testing.assert_allclose(
        torch_outputs.detach(), policy.compute_outputs(OBSERVATIONS), atol=1e-5
    )


def test_whitened_steps_change_outputs_equally_at_any_input_scale():
    policy = create_random_policy(TASK, "linear")
    for scale, offset in itertools.product((1e-3, 1e3), (0, 100)):
        observations = (OBSERVATIONS + offset) * scale
        transform = WhiteningTransform(policy, observations, is_untrained=True)
        offsets = transform.unflatten(np.random.default_rng(0).normal(size=(200, transform.size)))
        output_changes = policy.compute_outputs(
            observations, transform.compute_parameters(offsets)
        ) - policy.compute_outputs(observations)
        assert 0.8 < output_changes.std() < 1.2
