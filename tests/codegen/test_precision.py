"""A C file matches its policy within the error limit, or is rejected."""

import itertools
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import create_random_policy, quantize_nearest
from languages import require_tools

import distill
from distill import DistillError, Policy, Style
from distill.api.emit import attach_score, generate_script, generate_source
from distill.codegen import fixed_point, precision
from distill.codegen.render import render_source
from distill.policy.arrays import DenseArray
from distill.policy.layers.dense import Affine
from distill.policy.layers.heads import create_head
from distill.policy.layers.preprocessing import Normalize
from distill.policy.provenance import Score
from distill.simulation.task import Task
from distill.verification.script import Script

SCORE = Score(-123.4, (-130.0, -120.0), 100, 0, 0)


def create_transformed_task(transform, size):
    """Return MountainCar with transformed observations."""
    space = gym.spaces.Box(-np.inf, np.inf, (size,), np.float64)

    def create_env():
        env = gym.make("MountainCar-v0")
        return gym.wrappers.TransformObservation(env, lambda o: transform(o.astype(float)), space)

    return create_env, Task.open(create_env)


def create_policy(task, *layers):
    head = create_head(task.action_space)
    return Policy(task.env, task.observation_space, task.action_space, (*layers, *head))


def test_the_verified_integer_file_is_the_one_that_is_scored():
    step_counts = itertools.count(1000)  # each calibration sees larger observations
    create_env, task = create_transformed_task(lambda o: o * (next(step_counts) / 1000) ** 2, 2)
    policy = create_policy(
        task,
        Affine(DenseArray.from_array([[0, 0, 0], [-1, 0, 1]]), DenseArray.from_array([0.1] * 3)),
    )
    style = Style("c-integer")
    verified_source = generate_script(policy, style, task).source.decode()
    policy = attach_score(policy, SCORE, [], style, task)
    header, code = generate_source(policy, style, task).split("#ifndef")
    assert "-123.4" in header and verified_source.endswith(code)
    recalibrated = generate_source(policy, style, Task.open(create_env))
    assert not recalibrated.endswith(code) and "-123.4" not in recalibrated


@pytest.mark.parametrize("target", ["c", "c-integer"])
@pytest.mark.parametrize(
    ("offset", "scale", "gain"), [(1e6, 100, 1), (1e6, 1e-6, 1), (1, 1, 1e8), (1e6, None, 1)]
)
def test_c_is_rejected_when_an_offset_cancels_the_input(target, offset, scale, gain):
    create_env, task = create_transformed_task(lambda o: offset * (1 + o / 1e8), 2)
    weights = DenseArray.from_array(np.array([[0, 0, 0], [-gain, 0, gain]]))
    layers = [Affine(weights, DenseArray.from_array([offset, -1, -offset]))]
    if scale:
        layers = [
            Normalize(DenseArray.from_array([scale] * 2), DenseArray.from_array([offset] * 2)),
            Affine(weights),
        ]
    policy = create_policy(task, *layers)
    with pytest.raises(DistillError, match="cannot act as this policy does"):
        distill.emit(policy, "policy.h", target=target, env=create_env)
    with pytest.raises(DistillError, match="--env"):
        distill.emit(policy, "policy.h", target=target)
    assert not Path("policy.h").exists()


@pytest.mark.parametrize(
    ("pressure_weights", "bias", "bits"),
    [([0, -1e-4, 0], None, None), ([0, 0, 0], [0, -0.1, 0], 5), ([1, 1, 1], [0, -0.1, 0], None)],
)
def test_integer_c_scores_as_the_policy_on_inputs_of_different_magnitudes(
    pressure_weights, bias, bits
):
    require_tools("cc")
    create_env, task = create_transformed_task(lambda o: np.append(o, 1013), 3)
    weights = DenseArray.from_array([[0, 0, 0], [-1, 0, 1], pressure_weights])
    bias = bias and DenseArray.from_array(np.subtract(bias, np.multiply(pressure_weights, 1013)))
    policy = quantize_nearest(create_policy(task, Affine(weights, bias)), bits)
    distill.emit(policy, "policy.h", target="c-integer", env=create_env)
    options = {"env": create_env, "episodes": 5, "workers": 1}
    expected = distill.evaluate(policy, **options).mean
    assert expected > -150
    assert distill.evaluate("policy.h", **options).mean == pytest.approx(expected, abs=1)


@pytest.mark.parametrize("family", ["eigen", "mlp"])
@pytest.mark.parametrize("scaling", ["shared", "separate", "centred"])
def test_the_fixed_point_simulation_equals_the_compiled_file(family, scaling):
    require_tools("cc")
    task = Task.open("Pendulum-v1")
    observations = np.random.default_rng(0).normal([0, 5, -90], [1, 0.1, 20], (60, 3))
    full_precision = create_random_policy(task, family, observations=observations)
    for policy in (full_precision, quantize_nearest(full_precision, scales="output")):
        plan = fixed_point.create_plan(policy, observations[:5], scaling)
        source = render_source(policy, Style("c-integer"), plan)
        with Script(source.encode(), Path("policy.h")).open_actor_factory(task) as start:
            actions = list(map(start(), observations))
        expected = precision.simulate_fixed_point(policy, plan, observations)
        np.testing.assert_array_equal(actions, expected)
