import gymnasium as gym
import numpy as np
import pytest
from helpers import assert_demo_matches_evaluation, create_random_policy, create_simulator
from vector_environments import GoalEnv

import distill
from distill.simulation.task import Task

GOAL = "vector_environments:Goal-v0"


def test_every_command_uses_the_recorded_key(cli):
    options = "--model", "linear", "--steps", "4000", "--method", "evolve", "-o", "result"
    result = cli("run", GOAL, "--env-arg", "max_episode_steps=5", "--obs-key", "state", *options)
    assert result.status == 0, result.err
    assert cli("eval", "result", "--env", GOAL, "--json").json["solved"]
    policy = distill.Policy.load("result/policy.json")
    assert (policy.act([-0.5]), policy.act([0.5])) == (0, 1)
    assert_demo_matches_evaluation(policy)
    other_env = lambda: gym.wrappers.TimeLimit(GoalEnv(), 2)  # noqa: E731
    assert distill.evaluate(policy, env=other_env, episodes=2).mean == 2


@pytest.mark.parametrize("mode", gym.vector.AutoresetMode)
def test_the_key_selects_from_a_vector_environment(mode):
    def create_envs(num_envs):
        return gym.make_vec("Goal-v0", num_envs, vector_kwargs={"autoreset_mode": mode})

    tasks = [Task.open(env, {"obs-key": "state"}) for env in (GOAL, create_envs)]
    policy, seeds = create_random_policy(tasks[0], "linear"), np.array([9, 2, 7])
    batches = [create_simulator(task).record_episodes(policy, seeds) for task in tasks]
    np.testing.assert_array_equal(*(batch.observations for batch in batches))


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ([GOAL, "--obs-key", "stat"], "no key 'stat'. Its keys are camera, state."),
        ([GOAL], "--obs-key selects one of its entries: camera, state."),
        (["CartPole-v1", "--obs-key", "state"], "needs a Dict observation"),
    ],
)
def test_an_unusable_key_is_explained(assert_usage_error, arguments, expected_message):
    assert_usage_error("run", *arguments, expected_message=expected_message)
