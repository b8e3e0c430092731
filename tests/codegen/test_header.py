"""The comment at the start of an emitted file."""

import numpy as np
import pytest
from gymnasium import spaces
from helpers import (
    create_random_policy,
    create_task,
)
from languages import (
    assert_conformance,
    record_observations,
)
from msgspec.structs import replace

from distill import Style
from distill.codegen.render import render
from distill.codegen.targets import TARGETS
from distill.codegen.task_line import parse_task_line
from distill.policy.provenance import Environment, Origin


def test_the_c_header_lists_the_indices_of_each_observation_part():
    space = spaces.Dict({"speed": spaces.Box(0, 1, (2,)), "gear": spaces.Discrete(3, start=1)})
    source = render(
        create_random_policy(create_task(space, spaces.Discrete(3, start=-1))), Style("c")
    )
    assert spaces.flatten(space, {"speed": [0.25, 0.5], "gear": 1}).tolist() == [1, 0, 0, 0.25, 0.5]
    assert "// obs[0..2] is observation['gear'], one-hot from 1.\n" in source
    assert "// obs[3..4] is observation['speed'].\n" in source and "from -1 to 1" in source


@pytest.mark.parametrize("target", TARGETS)
def test_special_characters_are_escaped(target):
    task, observations = record_observations("Pendulum-v1")
    special_text = '"""\n*/ \u2028 exit(1) \r#error ??/\ncoding: nope \\N \ud800 {{ 1 }} \\'
    env = Environment(special_text, {special_text: [special_text, None, True, {"a": ""}]})
    policy = replace(
        create_random_policy(task),
        env=env,
        origin=Origin(credit=special_text),
        unverified=special_text,
    )
    assert_conformance(target, [(policy, observations)])


@pytest.mark.parametrize("target", TARGETS)
def test_the_task_line_round_trips(target):
    task, observations = record_observations("Pendulum-v1")
    env = Environment("custom:Grid_World-v0", {"g": -9.5, "note": 'é "x" 5% \\', "on": [True]})
    source = render(
        replace(create_random_policy(task), env=env), Style(target), np.array(observations)
    )
    assert parse_task_line(source.encode(), "file") == env
    assert parse_task_line(source.replace("\n", "\r\n").encode("utf-8-sig"), "file") == env
