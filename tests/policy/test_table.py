import json

import numpy as np
import pytest
from gymnasium import spaces
from helpers import create_random_policy, create_task

from distill import DistillError, Policy
from distill.simulation.task import Task


@pytest.mark.parametrize(
    ("env", "bits", "byte_count"),
    [("FrozenLake-v1", 2, 8), ("Taxi-v4", 3, 192), ("Blackjack-v1", 1, 96)],
)
def test_a_table_is_packed_and_stored_as_version_2(env, bits, byte_count):
    policy = create_random_policy(Task.open(env), "table")
    assert (policy.bits, policy.bytes) == (bits, byte_count)
    assert json.loads(policy.to_json())["version"] == 2
    assert Policy.from_json(policy.to_json()) == policy


def test_other_families_are_stored_as_version_1():
    assert json.loads(create_random_policy(Task.open("FrozenLake-v1")).to_json())["version"] == 1


def test_states_are_in_row_major_order():
    policy = create_random_policy(Task.open("Blackjack-v1"), "table")
    expected = policy.table.actions.array.reshape(32, 11, 2)
    assert all(policy.act(index) == expected[index] for index in np.ndindex(expected.shape))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"widths": [2, 2]}, "widths must be"),
        ({"action_count": 4}, "action_count must be 3"),
        ({"actions": {"bits": 2, "shape": [3], "words": ["0x0"]}}, "shape must be"),
        ({"actions": {"bits": 9, "shape": [4], "words": ["0x0"]}}, "bits must be 2"),
        ({"actions": {"bits": 2, "shape": [4], "words": ["0x3"]}}, "action index 3"),
    ],
)
def test_a_damaged_table_is_rejected(fields, message):
    policy = create_random_policy(create_task(spaces.Discrete(4), spaces.Discrete(3)), "table")
    document = json.loads(policy.to_json())
    document["layers"][0] |= fields
    with pytest.raises(DistillError, match=message):
        Policy.from_json(json.dumps(document))


@pytest.mark.parametrize(
    ("observation_space", "action_space", "message"),
    [
        (spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1)]), spaces.Discrete(2), "observations"),
        (spaces.MultiBinary(16), spaces.Discrete(2), "up to 32,768 states"),
        (spaces.Discrete(2), spaces.Box(0, 1), "Discrete actions"),
        (spaces.Discrete(2), spaces.Discrete(257), "up to 256 Discrete actions"),
    ],
)
def test_unsuitable_spaces_are_rejected(observation_space, action_space, message):
    with pytest.raises(DistillError, match=message):
        create_random_policy(create_task(observation_space, action_space), "table")
