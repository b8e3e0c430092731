"""Every registered layer, family, bit width and target computes the actions of `Policy.act`."""

import itertools
from typing import get_args

import jinja2
import numpy as np
import pytest
from gymnasium import spaces
from helpers import (
    ROOT,
    create_random_policy,
    create_task,
    create_vector_task,
    quantize_nearest,
)
from languages import (
    assert_conformance,
    compute_actions,
    record_observations,
    sample_space,
)

from distill import DistillError, Model, Style
from distill.codegen.render import render
from distill.codegen.targets import TARGETS
from distill.policy.arrays import BIT_WIDTHS, DenseArray
from distill.policy.families import Family
from distill.policy.layers.dense import Form, Function
from distill.policy.layers.preprocessing import Normalize
from distill.policy.policy import AnyLayer


def assert_conformance_or_rejection(target, cases):
    supported_cases = []
    for policy, observations in cases:
        if all(map(TARGETS[target].supports_layer, policy.layers)):
            supported_cases.append((policy, observations))
            continue
        with pytest.raises(DistillError, match=r"has no \w+ layer"):
            render(policy, Style(target), np.array(observations))
    if supported_cases:
        assert_conformance(target, supported_cases)


def create_table_cases():
    """Tables of every width, for every kind of discrete observation."""
    observation_spaces = [
        spaces.Discrete(70, start=-3),
        spaces.Tuple([spaces.Discrete(5), spaces.Discrete(1), spaces.Discrete(9, start=2)]),
        spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [0, -1]]),
        spaces.Dict(flags=spaces.MultiBinary([2, 2]), mode=spaces.Discrete(3)),
        spaces.MultiBinary(5),
    ]
    cases = []
    for space, count in zip(itertools.cycle(observation_spaces), (6, 1, 2, 4, 9, 17, 64, 65, 256)):
        task = create_task(space, spaces.Discrete(count, start=count % 3 - 1))
        cases.append((create_random_policy(task, "table"), sample_space(space, 100)))
    return cases


@pytest.fixture(scope="module")
def layer_cases():
    """Policies that together contain every registered layer, each with its options."""
    task, observations = record_observations("Pendulum-v1")
    models = [Model(form=form, k=k) for form in get_args(Form) for k in (True, False)]
    models += [Model(eigenvalues=1), Model("linear", bias=False, inputs=(0, 2))]
    models += [Model("mlp", hidden=(5, 1, 7)), Model("fourier")]
    models += [Model("mlp", activation=function) for function in get_args(Function)]
    models += [Model(family, angles=((0, 1),)) for family in ("eigen", "wavelet")]
    models.append(Model("linear", inputs=(0, 1), angles=((0, 1),)))
    policies = [create_random_policy(task, model) for model in models]
    policies += [create_random_policy(task, "wavelet", order=order) for order in (0, 1, 3, 7)]
    for space in (spaces.Discrete(3), spaces.MultiBinary(2)):
        policies.append(create_random_policy(create_vector_task(space, 3)))
    scale, mean = DenseArray.from_array([2, 3, 0.5]), DenseArray.from_array([0.1, 0, -1])
    for clip in ([1.5], [1, 1e29, 0.5]):
        normalize = Normalize(scale, mean, DenseArray.from_array(clip))
        policies.append(policies[2].with_layers([normalize, *policies[2].layers]))
    cases = [(quantize_nearest(policy), observations) for policy in policies]
    return cases + create_table_cases()[:1]


def test_layer_cases_contain_every_registered_layer(layer_cases):
    layer_types = {type(layer) for policy, _ in layer_cases for layer in policy.layers}
    assert layer_types == set(get_args(AnyLayer))


@pytest.mark.parametrize("target", TARGETS)
def test_every_supported_layer_has_a_macro(layer_cases, target):
    template = jinja2.Environment().parse((ROOT / "templates" / target / "layers.j2").read_text())
    macro_names = {macro.name for macro in template.find_all(jinja2.nodes.Macro)}
    layers = (layer for policy, _ in layer_cases for layer in policy.layers)
    assert {layer.kind for layer in layers if TARGETS[target].supports_layer(layer)} <= macro_names


@pytest.mark.parametrize("target", TARGETS)
def test_every_layer(layer_cases, target):
    assert_conformance_or_rejection(target, layer_cases)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("family", get_args(Family))
def test_every_family_and_width(family, target):
    if family == "table":
        assert_conformance(target, create_table_cases())
        return
    cases = []
    for env in ("Pendulum-v1", "MountainCar-v0"):
        task, observations = record_observations(env)
        policy = create_random_policy(task, family)
        cases += [(quantize_nearest(policy, bits), observations) for bits in (None, *BIT_WIDTHS)]
        cases += [
            (quantize_nearest(policy, scales=side), observations) for side in ("input", "output")
        ]
    assert_conformance_or_rejection(target, cases)


@pytest.mark.parametrize("target", [name for name in TARGETS if TARGETS[name].supports_unpacked])
def test_unpacked_weights(target):
    task, observations = record_observations("Pendulum-v1")
    policies = [create_random_policy(task, family) for family in ("eigen", "mlp")]
    variants = itertools.product(policies, ("none", "input", "output"))
    cases = [(quantize_nearest(p, scales=s), observations) for p, s in variants]
    assert_conformance(target, cases + create_table_cases()[:1], unpacked=True)


@pytest.mark.parametrize("target", TARGETS)
def test_ties_and_negative_logits_select_the_first_maximum(target):
    policy = create_random_policy(create_vector_task(spaces.Discrete(4)), "linear")
    policy = policy.with_parameters({(0, "W"): np.zeros((4, 4)), (0, "b"): [-3, -1, -1, -2]})
    cases = [
        (quantize_nearest(policy, bits), sample_space(spaces.Box(-2, 2, (4,)), 3))
        for bits in (None, 5)
    ]
    assert np.ravel(compute_actions(target, cases)).tolist() == [1] * 6
