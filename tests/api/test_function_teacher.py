"""Teachers with per-episode state, and teachers that modify their observation."""

import random
import threading
from pathlib import Path

import environments
import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from helpers import create_random_policy, create_simulator, create_task

import distill
from distill import DistillError, Learning
from distill.api import function_teacher
from distill.api.function_teacher import create_function_teacher
from distill.simulation.task import Task
from distill.verification.episodes import open_actor_factory
from distill.verification.script import Script

COUNTER_SCRIPT = """
step_count = 0
def policy(obs):
    global step_count
    step_count += 1
    return int(step_count > 4)
"""
global_counter = {"step_count": 0}


class ActionSwitchEnv(gym.Env):
    """Action 0 is optimal for four steps, then action 1. Episodes last from 6 to 8 steps."""

    observation_space, action_space = spaces.Box(0, 1, (1,), np.float64), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.step_count, self.length = 0, 6 + seed % 3
        return np.zeros(1), {}

    def step(self, action):
        self.step_count += 1
        reward = -float(action != (self.step_count > 4))
        return np.array([self.step_count / 8]), reward, self.step_count == self.length, False, {}


class CountingTeacher:
    step_count = 0

    def __call__(self, observation):
        self.step_count += 1
        return int(self.step_count > 4)


def act_with_global_counter(observation):
    global_counter["step_count"] += 1
    return int(global_counter["step_count"] > 4)


def load_script(source):
    Path("teacher.py").write_text(source)
    return Script.load("teacher.py")


@pytest.mark.parametrize("max_load_seconds", [-1, np.inf])
@pytest.mark.parametrize("kind", ["script", "object"])
def test_a_counter_restarts_in_each_episode(monkeypatch, kind, max_load_seconds):
    monkeypatch.setattr(function_teacher, "MAX_LOAD_SECONDS", max_load_seconds)
    task, seeds = Task.open(ActionSwitchEnv), np.arange(7)
    source = load_script(COUNTER_SCRIPT) if kind == "script" else CountingTeacher()
    teacher, simulator = create_function_teacher(source, task), create_simulator(task)
    assert not simulator.record_episodes(teacher, seeds).returns.any()
    with open_actor_factory(teacher, task) as create_actor:
        actors = [create_actor(), create_actor()]
    assert [actor(np.zeros(1))[0] for _ in range(5) for actor in actors] == [0] * 8 + [1] * 2
    labelled = simulator.record_episodes(create_random_policy(task), seeds, teacher)
    np.testing.assert_array_equal(labelled.labels, labelled.observations >= 0.5)


def test_a_student_learns_from_a_teacher_with_a_counter():
    load_script(COUNTER_SCRIPT)
    options = {"model": "linear", "teacher": "teacher.py", "learning": Learning(steps=500)}
    assert (
        distill.evaluate(
            distill.train(ActionSwitchEnv, **options), env=ActionSwitchEnv, episodes=20
        ).mean
        == 0
    )


def test_an_expensive_stateless_script_is_not_loaded_for_each_episode(monkeypatch, capsys):
    monkeypatch.setattr(function_teacher, "MAX_LOAD_SECONDS", -1)
    task = Task.open(ActionSwitchEnv)
    script = load_script("print('loaded')\ndef policy(obs): return int(obs[0] >= 0.5)")
    episodes = create_simulator(task).record_episodes(
        create_function_teacher(script, task), np.arange(100)
    )
    assert not episodes.returns.any() and 0 < capsys.readouterr().out.count("loaded") < 10


def test_state_that_a_copy_cannot_reset_is_rejected():
    locked_counter = CountingTeacher()
    locked_counter.lock = threading.Lock()
    for function in (act_with_global_counter, locked_counter):
        with pytest.raises(DistillError, match="state that copying it does not reset"):
            create_function_teacher(function, Task.open(ActionSwitchEnv))


def test_sampling_from_a_global_generator_is_not_state():
    task = Task.open(ActionSwitchEnv)
    random.seed(0)
    teacher = create_function_teacher(lambda observation: random.randrange(2), task)
    episodes = create_simulator(task).record_episodes(teacher, np.arange(5), teacher)
    assert set(episodes.labels.flat) == {0, 1}


def test_a_teacher_may_modify_its_observation_in_place():
    def subtract_in_place(observation):
        observation -= 0.5
        return int(observation[0] >= 0)

    task = Task.open(ActionSwitchEnv)
    teacher = create_function_teacher(subtract_in_place, task)
    episodes = create_simulator(task).record_episodes(teacher, np.arange(3), teacher)
    assert episodes.observations.min() == 0 and not episodes.returns.any()


TEXT_SPACE = spaces.Text(4, charset="abc")


@pytest.mark.parametrize(
    "space",
    [
        TEXT_SPACE,
        spaces.Dict(name=TEXT_SPACE, size=spaces.Box(0, 1, (2,))),
        spaces.Tuple([spaces.Discrete(3), spaces.OneOf([TEXT_SPACE, spaces.Box(0, 1, (2,))])]),
    ],
)
def test_a_teacher_receives_text_observations_unchanged(space):
    task = create_task(space, spaces.Discrete(2))
    teacher = create_function_teacher(lambda raw: int("a" in repr(raw).replace("array", "")), task)
    expected = teacher.create_actor()(
        environments.RandomObservationEnv(space, task.action_space).reset(seed=0)[0]
    )
    assert (
        create_simulator(task).record_episodes(teacher, np.arange(1), teacher).labels[0] == expected
    )
