"""The layers that the integer target supports_policy, and the range of its arithmetic."""

import re

import numpy as np
import pytest
from gymnasium import spaces
from helpers import (
    create_random_policy,
    create_vector_task,
    quantize_nearest,
)
from languages import (
    compute_actions,
    record_observations,
)

from distill import DistillError, Model, Style
from distill.codegen.render import render
from distill.codegen.targets import TARGETS
from distill.simulation.task import Task


@pytest.mark.parametrize("bits", [None, 2, 8])
def test_integer_sums_cannot_overflow(bits):
    """The undefined-behaviour sanitizer detects overflow, on inputs far outside the calibration."""
    task = create_vector_task(spaces.Box(-1, 1, (2,)), inputs=200)
    calibration = np.random.default_rng(0).normal(size=(50, 200))
    cases = []
    for model in ("eigen", "mlp"):
        policy = quantize_nearest(create_random_policy(task, model, observations=calibration), bits)
        worst_case = 1e6 * np.sign(policy.weighted_layers[0].matrix.array.T)
        cases.append((policy, list(np.vstack([worst_case, -worst_case]))))
    assert abs(np.vstack(compute_actions("c-integer", cases, calibration=calibration))).max() == 1


def test_integer_c_has_no_floating_point():
    task, observations = record_observations("Pendulum-v1")
    source = render(
        quantize_nearest(create_random_policy(task)), Style("c-integer"), np.array(observations)
    )
    assert not re.search(r"float|double|\d\.\d|math\.h", re.sub("//.*", "", source))


@pytest.mark.parametrize(
    ("model", "name"),
    [(Model("mlp", activation="tanh"), "tanh"), ("wavelet", "unit"), ("fourier", "unit")],
)
def test_an_unsupported_layer_is_named(model, name):
    task, observations = record_observations("Pendulum-v1")
    with pytest.raises(DistillError, match=f"no {name} layer"):
        render(create_random_policy(task, model), Style("c-integer"), np.array(observations))


@pytest.mark.parametrize("model", ["eigen", "linear", "mlp", Model("linear", inputs=(0, 2))])
def test_eigen_linear_and_relu_policies_are_supported(model):
    policy = create_random_policy(Task.open("Pendulum-v1"), model)
    assert all(map(TARGETS["c-integer"].supports_layer, policy.layers))
