"""Environment arguments keep their types, and secrets and directories stay out of files."""

import json
import math
import pickle
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import pytest
from helpers import SUBPROCESS_ENV, create_matching_policy
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import distill
from distill.codegen.task_line import format_task_line, parse_task_line
from distill.policy.arguments import format_literal, parse_argument
from distill.policy.provenance import Environment

MODULE = """\
import gymnasium as gym
import environments

def create(goal=None, prices=None, api_key="SECRET-1", data="/home/alice/a.csv", db=None):
    assert goal is None or goal == (2, float("inf"))
    assert prices is None or prices == {1: {1.5}}
    assert api_key == "SECRET-1" and data == "/home/alice/a.csv"
    assert db is None or db == {"port": 1, "password": "SECRET-2"}
    return environments.MatchingEnv()

gym.register("Typed-v0", create, max_episode_steps=10)
"""
ENV = ("--env", "typed_task:Typed-v0")
PRIVATE_ARGS = {
    "api_key": "SECRET-1",
    "data": "/home/alice/a.csv",
    "db": {"port": 1, "password": "SECRET-2"},
}
VARIABLES = {f"DISTILL_ARG_{name.upper()}": str(value) for name, value in PRIVATE_ARGS.items()}


@pytest.fixture(autouse=True)
def install_task_module(monkeypatch):
    Path("typed_task.py").write_text(MODULE)
    monkeypatch.syspath_prepend(Path.cwd())
    yield
    sys.modules.pop("typed_task", None)
    gym.registry.pop("Typed-v0", None)


def run_demo(path, **variables):
    environment = SUBPROCESS_ENV | variables
    return subprocess.run([sys.executable, path], env=environment, capture_output=True, text=True)


def assert_nothing_leaked(directory):
    paths = [path for path in Path(directory).rglob("*") if path.is_file()]
    assert paths
    for path in paths:
        for private_text in ("SECRET", "alice", str(Path.cwd())):
            assert private_text.encode() not in path.read_bytes(), path


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text("ab'\"é$\\\n")
keys = scalars | st.binary(max_size=1) | st.tuples(scalars) | st.frozensets(st.integers())
literals = st.recursive(
    keys | st.sets(st.integers()),
    lambda children: (
        st.lists(children)
        | st.lists(children).map(tuple)
        | st.dictionaries(keys | st.sampled_from(["$python", "$withheld"]), children)
    ),
    max_leaves=6,
)


@given(literals)
def test_literals_round_trip_through_the_policy_file_and_the_header(value):
    env = Environment.from_values("Task-v0", {"option": value})
    stored = Environment("Task-v0", json.loads(json.dumps(env.args, allow_nan=False)))
    for copy in (stored, parse_task_line(format_task_line(env).encode(), "file")):
        assert copy == env
        assert format_literal(copy.get_values()["option"]) == format_literal(value)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(0, -inf)", (0, -math.inf)),
        ("Infinity", math.inf),
        ("{1: true}", {1: True}),
        ("TRUE", True),
        ("'inf'", "inf"),
        ("red", "red"),
        ("exit(3)", "exit(3)"),
    ],
)
def test_command_line_values(text, expected):
    assert repr(parse_argument(text)) == repr(expected)


def test_a_value_without_a_literal_is_rejected():
    with pytest.raises(distill.DistillError, match=r"'goal' cannot be stored .* range"):
        Environment.from_values("Task-v0", {"goal": [range(3)]})


def test_types_are_preserved_in_later_commands_and_the_demo(cli, policy_path):
    arguments = ("--env-arg", "goal=(2,inf)", "--env-arg", "prices={1:{1.5}}")
    replace(create_matching_policy(), env=Environment("typed_task:Typed-v0")).save("in.json")
    assert cli("emit", "in.json", *ENV, *arguments, "-o", "policy.py").status == 0
    report = cli("eval", "policy.py", *ENV, "--episodes", 10, "--json").json
    assert report["env_args"]["prices"] == {"$python": "{1: {1.5}}"}
    assert f"Mean {report['mean']:.1f}," in run_demo("policy.py").stdout


def test_private_values_are_withheld_and_requested(cli, assert_usage_error, monkeypatch):
    options = {"learning": distill.Learning(steps=500), "min_score": 0, "max_drop": 99}
    distill.run(ENV[1], Path.cwd() / "out", model="linear", env_args=PRIVATE_ARGS, **options)
    assert_nothing_leaked("out")
    for name in ("out/policy.json", "out/policy.py"):
        assert_usage_error("eval", name, *ENV, expected_message="--env-arg api_key=VALUE")
    assert "DISTILL_ARG_API_KEY" in run_demo("out/policy.py").stderr
    assert "Mean" in run_demo("out/policy.py", **VARIABLES).stdout
    arguments = [f"--env-arg={name}={value}" for name, value in PRIVATE_ARGS.items()]
    archive_options = ("--archive", Path.cwd() / "archive", "--episodes", 20, "--keep-below")
    assert cli("archive", "add", Path.cwd() / "out", *ENV, *arguments, *archive_options).status == 0
    assert_nothing_leaked("archive")
    for variable, value in VARIABLES.items():
        monkeypatch.setenv(variable, value)
    assert cli("archive", "verify", "--archive", "archive", *ENV).status == 0


def test_an_old_file_works_without_leaking_again(cli):
    document = json.loads(create_matching_policy().to_json())
    document["env"] = {"id": ENV[1], "args": PRIVATE_ARGS}
    document["origin"] = {"credit": "trained in /home/alice/runs"}
    Path("old.json").write_text(json.dumps(document))
    assert cli("eval", "old.json", *ENV, "--episodes", 2).status == 0
    assert cli("emit", "old.json", "-o", "new/policy.h").status == 0
    archive_options = ("--archive", "new/archive", "--episodes", 20, "--keep-below")
    assert cli("archive", "add", "old.json", *ENV, *archive_options).status == 0
    assert_nothing_leaked("new")


def test_task_equality_depends_on_paths_and_not_on_secrets():
    def create_env(directory, token):
        return Environment.from_values("Task-v0", {"data": f"/{directory}/a.csv", "token": token})

    assert create_env("x", "one") == create_env("x", "two") != create_env("y", "one")
    assert pickle.loads(pickle.dumps(create_env("x", "one"))) == create_env("x", "one")
