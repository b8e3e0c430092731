"""EnvPool as a substitute for Gymnasium's tasks, and as the simulator of `envpool:ID`."""

import sys

import gymnasium as gym
import numpy as np
import pytest
from helpers import assert_demo_matches_evaluation, create_random_policy, create_simulator

import distill
from distill.simulation.task import Task
from distill.simulation.vector_env import ENVPOOL_TASKS, create_vector_env, has_envpool_equivalent

envpool = pytest.importorskip("envpool")


def test_envpool_is_used_only_for_unmodified_tasks():
    assert has_envpool_equivalent(Task.open("LunarLanderContinuous-v3"))
    assert not has_envpool_equivalent(Task.open("Pendulum-v1", {"g": 3.0}))
    assert not has_envpool_equivalent(Task.open(lambda: gym.make("Pendulum-v1")))


@pytest.mark.parametrize(
    ("env_id", "step_limit"),
    [("Pendulum-v1", 7), ("Pendulum-v1", 230), ("Taxi-v4", 230), ("CliffWalking-v1", 7)],
)
def test_envpool_truncates_each_episode_at_a_changed_step_limit(env_id, step_limit):
    task, indices = Task.open(env_id, {"max_episode_steps": step_limit}), np.arange(1)
    assert has_envpool_equivalent(task)
    envs = create_vector_env(task, [0], use_envpool=True)
    for _ in range(2):
        envs.reset(indices)
        truncated = [envs.step(np.zeros((1, 1)), indices)[3].item() for _ in range(step_limit)]
        assert truncated == [False] * (step_limit - 1) + [True]


@pytest.mark.parametrize("env_id", ENVPOOL_TASKS)
def test_envpool_agrees_with_gymnasium(env_id):
    if "mujoco" in gym.spec(env_id).entry_point:
        pytest.importorskip("mujoco")
    task, episode_count = Task.open(env_id), 25
    assert has_envpool_equivalent(task)
    actions = np.zeros((episode_count, np.prod(getattr(task.action_space, "shape", 1))))
    summaries = []
    for use_envpool in (True, False):
        indices, totals = np.arange(episode_count), np.zeros((episode_count, 2))
        envs = create_vector_env(task, indices, use_envpool)
        observations = envs.reset(indices)
        for _ in range(4):
            if len(indices):
                observations[indices], rewards, terminated, _ = envs.step(actions[indices], indices)
                totals[indices] += np.column_stack([rewards, terminated])
                indices = indices[~terminated]
        summaries.append(np.hstack([observations, totals]))
    noise = np.hypot(*(summary.std(axis=0) for summary in summaries)) / episode_count**0.5
    assert (abs(summaries[0].mean(axis=0) - summaries[1].mean(axis=0)) <= 5 * noise + 0.02).all()


@pytest.mark.parametrize("env_id", ["FrozenLake8x8-v1", "Taxi-v4", "CliffWalkingSlippery-v1"])
def test_envpool_follows_gymnasiums_transition_table(env_id):
    task, indices, rng = Task.open(env_id), np.arange(50), np.random.default_rng(0)
    table, envs = task.create_env().unwrapped.P, create_vector_env(task, indices, use_envpool=True)
    states = envs.reset(indices).argmax(axis=1)
    for _ in range(40):
        actions = rng.integers(task.action_space.n, size=len(indices))
        observations, rewards, terminated, _ = envs.step(actions[:, None], indices)
        next_states = observations.argmax(axis=1)
        for state, action, *outcome in zip(
            states, actions, next_states, rewards, terminated, strict=True
        ):
            assert outcome in [list(entry[1:]) for entry in table[state][action]]
        indices, states = indices[~terminated], next_states[~terminated]


@pytest.mark.parametrize(
    ("env_id", "args", "target"),
    [
        ("Catch-v0", {"max_episode_steps": 3, "height": 4}, "numpy"),
        ("FetchReach-v4", {"max_episode_steps": 3, "obs-key": "observation"}, "python"),
    ],
)
def test_an_envpool_task_has_the_same_episodes_in_training_scoring_and_the_demo(
    env_id, args, target
):
    task = Task.open(f"envpool:{env_id}", args)
    policy, simulator = create_random_policy(task, "linear"), create_simulator(task)
    assert simulator.is_batched and task.threshold is None
    report = distill.evaluate(policy, episodes=3)
    assert report.mean_length == args["max_episode_steps"]
    np.testing.assert_allclose(
        simulator.run_episodes([policy], np.arange(3))[0], report.returns, rtol=1e-4
    )
    assert_demo_matches_evaluation(policy, target)


def test_a_policy_reopens_its_envpool_task_with_any_number_of_workers(cli):
    create_random_policy(Task.open("envpool:CartPole-v1"), "linear").save("policy.json")
    command = "eval", "policy.json", "--episodes", 4, "--json", "--workers"
    reports = [cli(*command, worker_count).json for worker_count in (1, 2)]
    assert reports[0]["env"] == "envpool:CartPole-v1"
    assert reports[0]["returns"] == reports[1]["returns"]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["envpool:CheetaRun-v1"], "Did you mean envpool:CheetahRun-v1"),
        (["envpool:"], "envpool.list_all_envs()"),
        (["envpool:CarRacing-v3"], "is an image"),
        (["envpool:TicTacToe-v1"], "has 2 players"),
        (["envpool:CheetahRun-v1", "--env-arg", "skip=2"], "frame_skip"),
        (["envpool:CheetahRun-v1", "--env-arg", "frame_skip=two"], "Cannot create"),
        (["envpool:CheetahRun-v1", "--env-arg", "seed=2"], "sets EnvPool's option seed"),
        (["envpool:CheetahRun-v1", "--env-arg", "max_episode_steps=-1"], "must be from 1"),
    ],
)
def test_an_unusable_envpool_task_is_explained(assert_usage_error, arguments, expected_message):
    assert_usage_error("run", *arguments, expected_message=expected_message)


def test_an_envpool_task_needs_the_fast_extra(assert_usage_error, monkeypatch):
    monkeypatch.setitem(sys.modules, "envpool", None)
    assert_usage_error("run", "envpool:CheetahRun-v1", expected_message="needs the fast extra")
