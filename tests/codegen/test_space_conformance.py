"""Every target handles each space, and invalid observations, as `Policy.act` does."""

import numpy as np
import pytest
from gymnasium import spaces
from helpers import (
    create_random_policy,
    create_task,
    create_vector_task,
    quantize_nearest,
)
from languages import (
    FLOAT_TARGETS,
    assert_conformance,
    compute_actions,
    flatten_observations,
    sample_space,
)

from distill import DistillError, Model, Style
from distill.codegen.render import render
from distill.codegen.targets import TARGETS

ACTION_SPACES = [
    spaces.Box(np.float32([0, -0.4]), np.float32([2000, 0.1])),
    spaces.Box(-1, 1, (2, 3), np.float64),
    spaces.Box(-np.inf, np.inf, (2,)),
    spaces.Box(np.float32([0, -np.inf]), np.float32([np.inf, 3])),
    spaces.Box(-5, 9, (2,), np.int32),
    spaces.Box(-1, 1, ()),
    spaces.Discrete(4, start=-2),
    spaces.Discrete(1),
    spaces.MultiDiscrete([3, 2, 4], start=[1, 0, -1]),
    spaces.MultiDiscrete([[2, 3], [4, 2]]),
    spaces.MultiDiscrete([3]),
    spaces.MultiBinary(3),
    spaces.MultiBinary([2, 2]),
]


@pytest.mark.parametrize("target", TARGETS)
def test_every_action_space(target):
    observations = sample_space(spaces.Box(-2, 2, (4,)))
    policies = [
        quantize_nearest(create_random_policy(create_vector_task(space))) for space in ACTION_SPACES
    ]
    assert_conformance(target, [(policy, observations) for policy in policies])


@pytest.mark.parametrize("space", ACTION_SPACES, ids=str)
def test_the_environment_accepts_every_action(space):
    policy, namespace = create_random_policy(create_vector_task(space)), {}
    exec(render(policy, Style()), namespace)
    for raw in sample_space(spaces.Box(-2, 2, (4,))):
        assert space.contains(namespace["policy"](raw * 50)) and space.contains(
            policy.act(raw * 50)
        )


OBSERVATION_SPACES = [
    spaces.Box(-1, 1, (2, 3, 2)),
    spaces.Box(-1, 1, ()),
    spaces.Discrete(5, start=2),
    spaces.MultiDiscrete([[2, 3], [2, 2]], start=[[1, 0], [0, -1]]),
    spaces.MultiBinary(4),
    spaces.Tuple([spaces.Discrete(3), spaces.Tuple([spaces.Box(0, 1, (2,))])]),
    spaces.Dict([("z", spaces.Box(0, 1, (2,))), ("a'\"\n*/", spaces.Discrete(2))]),
    spaces.Text(4, charset="abc"),
    spaces.OneOf([spaces.Discrete(2), spaces.Box(0, 1, (3,))]),
]


@pytest.mark.parametrize("target", FLOAT_TARGETS)
def test_every_observation_space(target):
    cases = []
    for space in OBSERVATION_SPACES:
        policy = create_random_policy(create_task(space, spaces.Box(-9, 9, (2,))), "linear")
        observations = sample_space(space)
        expected = [spaces.flatten(space, raw) for raw in observations]
        np.testing.assert_array_equal(flatten_observations(policy, observations), expected)
        cases.append((policy, observations))
    assert_conformance(target, cases)


@pytest.mark.parametrize(
    ("target", "observation"),
    [
        ("python", {"n": 1, "x": [0, 0, 0]}),
        ("js", {"n": 1, "x": 0.5}),
        ("numpy", {"n": 2, "x": [0, 0]}),
        ("python", {"n": -1, "x": [0, 0]}),
        ("js", {"m": 1, "x": [0, 0]}),
    ],
)
def test_a_malformed_observation_raises(target, observation):
    space = spaces.Dict(n=spaces.Discrete(2), x=spaces.Box(0, 1, (2,)))
    policy = create_random_policy(create_task(space, spaces.Discrete(3)), "linear")
    with pytest.raises(AssertionError, match=r"Error: .*obs (must flatten|can hold)"):
        compute_actions(target, [(policy, [observation])])


@pytest.mark.parametrize("target", ["numpy", "python", "js"])
@pytest.mark.parametrize("observation", [-1, 4, 0.5])
def test_a_table_rejects_an_observation_outside_its_space(target, observation):
    policy = create_random_policy(create_task(spaces.Discrete(4), spaces.Discrete(3)), "table")
    with pytest.raises(AssertionError, match=r"Error: .*obs can hold"):
        compute_actions(target, [(policy, [observation])])


@pytest.mark.parametrize("target", ["numpy", "python", "js"])
def test_a_table_gives_the_action_nearest_to_zero_for_a_non_finite_input(target):
    policy = create_random_policy(create_task(spaces.MultiBinary(2), spaces.Discrete(9)), "table")
    assert compute_actions(target, [(policy, [np.array([1, np.nan])])]) == [[0]]


@pytest.mark.parametrize("target", ["numpy", "python", "js"])
def test_a_select_layer_does_not_bypass_the_length_check(target):
    policy = create_random_policy(
        create_vector_task(spaces.Discrete(3)), Model("linear", inputs=(0, 2))
    )
    with pytest.raises(AssertionError, match=r"must flatten to 4|size 100 into shape \(4,\)"):
        compute_actions(target, [(policy, [np.zeros(100)])])
    with pytest.raises(DistillError, match="has 100 numbers, expected 4"):
        policy.act(np.zeros(100))


NEUTRAL_ACTIONS = [
    (spaces.Box(np.float32([3, -0.5]), np.float32([2000, 0.1])), [3, 0]),
    (spaces.Box(-1, 1, (2, 30)), [0] * 60),
    (spaces.Box(np.arange(1, 41), 99, dtype=np.int32), list(range(1, 41))),
    (spaces.Box(-9, -5, ()), [-5]),
    (spaces.Discrete(4, start=-2), [0]),
    (spaces.Discrete(4, start=2), [2]),
    (spaces.MultiDiscrete([3, 2, 4], start=[1, -3, -1]), [1, -2, 0]),
    (spaces.MultiBinary(3), [0, 0, 0]),
]


@pytest.mark.parametrize("target", TARGETS)
def test_a_non_finite_input_gives_the_action_nearest_to_zero(target):
    observations = [np.array([1, 1, value, 1]) for value in (np.nan, np.inf, -np.inf)]
    observations.append(np.array([1, np.nan, 1, 1]))  # an input that the policy does not read
    model = Model("mlp", hidden=(3,), inputs=(0, 2))
    policies = [
        create_random_policy(create_vector_task(space), model) for space, _ in NEUTRAL_ACTIONS
    ]
    calibration = np.array(sample_space(spaces.Box(-2, 2, (4,))), float)
    results = compute_actions(
        target, [(policy, observations) for policy in policies], calibration=calibration
    )
    for policy, actions, (_, neutral) in zip(policies, results, NEUTRAL_ACTIONS, strict=True):
        for row in (*actions[:3], *map(policy.act, observations[:3])):
            assert np.ravel(row).tolist() == neutral
        expected = np.ravel(policy.act(np.ones(4)))
        np.testing.assert_allclose(np.ravel(actions[3]), expected, rtol=0.02, atol=0.01)


@pytest.mark.parametrize("target", FLOAT_TARGETS)
def test_an_overflow_gives_an_action_within_the_bounds(target):
    size = 1e38 if TARGETS[target].uses_float32 else 1e308
    observations = [np.array([size, -size, size, size])]
    action_spaces = [
        spaces.Box(1, 2, (3,)),
        spaces.Box(1, 2, (3,), int),
        spaces.Discrete(2, start=1),
    ]
    cases = [
        (create_random_policy(create_vector_task(space)), observations) for space in action_spaces
    ]
    for actions in compute_actions(target, cases):
        assert all(1 <= value <= 2 for value in np.ravel(actions))


@pytest.mark.parametrize("target", TARGETS)
def test_integer_actions_round_half_to_even(target):
    low, high = np.array([0, 0, -5, -1, 0, 0]), np.array([5, 7, 0, 0, 5, 5])
    policy = create_random_policy(
        create_vector_task(spaces.Box(low, high, dtype=np.int64)), "linear"
    )
    outputs = [0, 0, 0, 0, 0.1, -0.5]
    policy = policy.with_parameters({(0, "W"): np.zeros((4, 6)), (0, "b"): outputs})
    assert policy.act(np.ones(4)).tolist() == [2, 4, -2, 0, 3, 1]
    assert np.ravel(compute_actions(target, [(policy, [np.ones(4)])])).tolist() == [
        2,
        4,
        -2,
        0,
        3,
        1,
    ]
