from typing import get_args

import pytest

from distill.cli.parameter_types import ACTIVATION, BOUNDS, COUNT, DURATION, FAMILY, INTEGERS
from distill.policy.layers.dense import Function


@pytest.mark.parametrize(
    ("parameter_type", "text", "expected"),
    [
        (COUNT, "1.5M", 1_500_000),
        (DURATION, "2m", 120),
        (INTEGERS, "2-4,8", (2, 3, 4, 8)),
        (BOUNDS, "-1:1,0:5", ((-1, 1), (0, 5))),
        (BOUNDS, "observed", "observed"),
        (FAMILY, "MLP", "mlp"),
    ],
)
def test_option_values_are_parsed(parameter_type, text, expected):
    assert parameter_type(text) == expected


def test_choices_are_the_values_of_their_literal_type():
    assert ACTIVATION.choices == get_args(Function)


@pytest.mark.parametrize("command", ["run", "train", "quantize", "shrink"])
def test_learning_commands_have_the_same_budget_options(cli, command):
    help_text = " ".join(cli(command, "--help").out.split())
    assert "--steps COUNT The total simulator steps for learning, such as 2M. --time" in help_text
    assert "--resume Continue an interrupted run." in help_text and "--verbose" in help_text
