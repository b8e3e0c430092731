"""Thresholds, step limits, and the messages for a faulty environment."""

import re
import shlex
import sys
from pathlib import Path

import environments
import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.envs.classic_control import CartPoleEnv, cartpole
from helpers import create_matching_policy, create_random_policy, create_task

import distill
from distill.simulation import task, vector_env
from distill.simulation.task import Task


@pytest.fixture(autouse=True)
def restore_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    sys.modules.pop("faulty", None)
    gym.registry.pop("FaultyEnv-v0", None)


@pytest.mark.parametrize(
    ("env_id", "args", "expected"),
    [
        ("MountainCar-v0", {"max_episode_steps": 50}, ["max_episode_steps"]),
        ("MountainCar-v0", {"max_episode_steps": -1}, ["max_episode_steps"]),
        ("MountainCar-v0", {"goal_velocity": 0.01}, ["goal_velocity"]),
        ("MountainCar-v0", {"max_episode_steps": 200, "goal_velocity": 0.0}, []),
        ("MountainCar-v0", {"render_mode": "rgb_array"}, []),
        ("FrozenLake8x8-v1", {"map_name": "8x8"}, []),
        ("FrozenLake8x8-v1", {"map_name": "4x4"}, ["map_name"]),
    ],
)
def test_a_threshold_applies_only_with_the_registered_arguments(env_id, args, expected):
    for opened_task in (Task.open(env_id, args), Task.open(lambda: gym.make(env_id, **args))):
        assert opened_task.changed_args == expected
        assert opened_task.threshold == (None if expected else gym.spec(env_id).reward_threshold)


def set_gravity(env):
    env.unwrapped.gravity = 1.0
    return env


@pytest.mark.parametrize(
    ("wrap", "expected"),
    [
        (lambda env: wrappers.TransformReward(env, lambda r: 9 * r), ["TransformReward"]),
        (lambda env: wrappers.TimeLimit(env, 50), ["max_episode_steps"]),
        (lambda env: env.unwrapped, ["max_episode_steps"]),
        (set_gravity, ["gravity"]),
        (lambda env: wrappers.RecordEpisodeStatistics(wrappers.FlattenObservation(env)), []),
    ],
)
def test_a_factory_that_changes_returns_has_no_threshold(wrap, expected):
    opened_task = Task.open(lambda: wrap(gym.make("CartPole-v1")))
    assert (opened_task.changed_args, opened_task.threshold) == (
        expected,
        None if expected else 475,
    )


@pytest.mark.parametrize(("owner", "name"), [(CartPoleEnv, "close"), (cartpole, "GRAVITY")])
def test_a_patched_task_is_not_the_registered_one(monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, lambda self: None, raising=False)
    opened_task = Task.open("CartPole-v1")
    assert (opened_task.threshold, opened_task.env.id) == (None, None)
    assert not vector_env.has_envpool_equivalent(opened_task)


@pytest.mark.parametrize("env_id", [i for i in vector_env.ENVPOOL_TASKS if "-v4" not in i])
def test_a_used_task_is_not_detected_as_patched(env_id):
    if "mujoco" in gym.spec(env_id).entry_point:
        pytest.importorskip("mujoco")
    with Task.open(env_id).create_env() as env:
        env.reset(seed=0)
        env.step(env.action_space.sample())
    assert Task.open(env_id).snapshot.gymnasium_patches == []


def test_envpool_does_not_replace_a_task_from_a_users_module():
    assert not vector_env.has_envpool_equivalent(Task.open("environments:CartPole-v1"))


def test_recorded_arguments_apply_when_the_module_is_added_to_the_id():
    recorded = Task.open("Heater-v0", {"loss": 0.2}).env
    assert Task.open_recorded(recorded, "environments:Heater-v0", None).args == {"loss": 0.2}


def test_a_policy_fits_spaces_that_differ_only_in_float_precision():
    def create_box_task(dtype, size=2):
        box = gym.spaces.Box(0, 1, (size,), dtype)
        return create_task(gym.spaces.Dict(position=box), gym.spaces.Discrete(2))

    policy = create_random_policy(create_box_task(np.float32))
    create_box_task(np.float64).check_spaces(policy)
    for other_task in (create_box_task(np.int64), create_box_task(np.float32, size=3)):
        with pytest.raises(distill.DistillError, match="does not fit"):
            other_task.check_spaces(policy)


def test_a_shared_environment_object_is_rejected():
    env = gym.make("CartPole-v1")
    for factory in (lambda: env, lambda: wrappers.FlattenObservation(env)):
        with pytest.raises(distill.DistillError, match="same environment object"):
            distill.run(factory)


def test_a_task_without_a_step_limit_is_rejected_before_training(cli):
    status, _, error_output = cli("run", "CliffWalking-v1", "--time", "1h")
    assert status == 2 and len(error_output.splitlines()) == 1
    assert "--env-arg max_episode_steps=1000" in error_output


def test_an_episode_that_only_a_trained_policy_prolongs_is_truncated(monkeypatch):
    for module in (task, vector_env):
        monkeypatch.setattr(module, "MAX_EPISODE_STEPS", 60)
    vector_env.check_episodes_end(Task.open("CartPole-v1", {"max_episode_steps": -1}))
    for step_limit, expected in ((-1, 60), (70, 70)):
        args = {"max_episode_steps": step_limit}
        assert (
            distill.evaluate("CartPole-v1/eigen-5bit", episodes=2, env_args=args).mean == expected
        )


FAULTY_MODULE = """\
import gymnasium as gym
import numpy as np
import environments

def raise_at_stage(stage):
    if stage == {stage!r}:
        np.zeros(2).reshape(3, 3) if stage != "constructor" else len(3)

raise_at_stage("import")

class FaultyEnv(environments.MatchingEnv):
    def __init__(self, token=None):
        super().__init__()
        raise_at_stage("constructor")

    def reset(self, **options):
        raise_at_stage("reset")
        return super().reset(**options)

    def step(self, action):
        raise_at_stage("step")
        return super().step(action)
"""
REGISTRATION = 'gym.register("FaultyEnv-v0", FaultyEnv, max_episode_steps=10)\n'


@pytest.mark.parametrize("stage", ["import", "constructor", "reset", "step"])
def test_an_exception_shows_the_users_file_and_line(cli, policy_path, stage):
    Path("faulty.py").write_text(FAULTY_MODULE.format(stage=stage) + REGISTRATION)
    for command in (("run",), ("eval", policy_path, "--env")):
        status, _, error_output = cli(*command, "faulty:FaultyEnv-v0", "--env-arg", "token=SECRET")
        assert status == 2 and error_output.endswith("(faulty.py, line 7).\n")
        assert "SECRET" not in error_output


@pytest.mark.parametrize("registration", [REGISTRATION, ""])
def test_the_hint_for_a_file_path_works(cli, registration):
    Path("my envs").mkdir()
    source = "import gymnasium\n" + FAULTY_MODULE.format(stage=None) + registration
    Path("my envs/faulty.py").write_text(source)
    hint = cli("run", "my envs/faulty.py:FaultyEnv").err
    Path("my envs/faulty.py").write_text(source + "".join(re.findall(r"Add (.*) to faulty", hint)))
    sys.path += shlex.split(re.search(r"PYTHONPATH=(.*) for", hint)[1])
    assert Task.open(hint.split()[-1].removesuffix(".")).step_limit in (10, 1000)


def create_scaled_factory(scale):
    return lambda: wrappers.TransformReward(gym.make("Matching-v0"), lambda r: r * scale)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_only_rewards_that_overflow_are_rejected():
    learning = distill.Learning(steps=500)
    for call in (
        lambda env: distill.evaluate(create_matching_policy(), env=env, episodes=5),
        lambda env: distill.train(env, learning=learning),
    ):
        with pytest.raises(distill.DistillError, match=r"rewards of magnitude 1e\+308"):
            call(create_scaled_factory(1e308))
        assert call(create_scaled_factory(1e12))
    vector_env.check_finite(Task.open(environments.MatchingEnv), np.full(3, -1e12), "reward")
