import sys

import gymnasium as gym
import numpy as np
import pytest
from environments import RandomObservationEnv
from gymnasium import spaces
from helpers import create_context, create_random_policy, run_process
from training_helpers import create_interrupting_listener, create_stage

import distill
from distill import Learning, Model, Policy
from distill.api.train import TrainingRequest
from distill.simulation.budget import BudgetStatus
from distill.simulation.task import Task
from distill.training.config import TrainingConfig
from distill.training.loop import train_learner
from distill.training.state import (
    ScoreTargets,
    Snapshot,
    StageRecord,
    StageState,
    Stop,
    TrainingState,
)
from distill.training.tabular import EmpiricalModel, choose_tabular_stage

SHORT_TRAINING = Learning(steps=6000)


class ChainEnv(gym.Env):
    """Action 5 terminates with a reward of 1. Action 6 advances, and pays 1 in the last state."""

    observation_space = spaces.Dict(
        position=spaces.Discrete(8, start=1), noise=spaces.MultiBinary(1)
    )
    action_space = spaces.Discrete(2, start=5)

    def _get_observation(self):
        return {"position": self.position, "noise": self.np_random.integers(2, size=1)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 1
        return self._get_observation(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward = float(action == 5 or self.position == 8)
        self.position = min(self.position + 1, 8)
        return self._get_observation(), reward, action == 5, False, {}


def create_chain(step_limit=10):
    return gym.wrappers.TimeLimit(ChainEnv(), step_limit)


@pytest.mark.parametrize(("step_limit", "expected_action"), [(10, 6), (5, 5)])
def test_the_table_suits_the_step_limit(step_limit, expected_action):
    policy = distill.train(lambda: create_chain(step_limit), learning=SHORT_TRAINING)
    path = [policy.act({"position": p, "noise": [1]}) for p in range(1, min(step_limit, 8) + 1)]
    assert (policy.family, policy.bytes) == ("table", 8)
    assert path == [6] * 8 if expected_action == 6 else 5 in path


def test_run_writes_a_verified_table_without_torch_or_a_paired_reference():
    program = (
        "import sys, distill\n"
        "result = distill.run('FrozenLake-v1', 'out', env_args={'is_slippery': False}, workers=1,"
        " min_score=0.9, learning=distill.Learning(steps=6000))\n"
        "report = result.report\n"
        "print(result.passed, report.mean, report.bytes, report.drop, 'torch' in sys.modules)"
    )
    assert run_process(sys.executable, "-c", program).stdout == "True 1.0 8 None False\n"
    assert Policy.load("out/full.json").layers == Policy.load("out/policy.json").layers


def test_an_interrupted_run_resumes():
    learning, listener = Learning(steps=4096), create_interrupting_listener(3)
    with pytest.raises(KeyboardInterrupt):
        distill.train(create_chain, "table.json", learning=Learning(steps=10**6), listener=listener)
    statuses = []
    distill.train(
        create_chain, "table.json", learning=learning, resume=True, listener=statuses.append
    )
    assert next(status.score for status in statuses if status.score is not None) == pytest.approx(3)


def test_the_learner_state_restores_the_table():
    context = create_context(Task.open(create_chain))
    stage = create_stage("tabular", create_random_policy(context.task, "table"), context)
    learner, restored = stage.create_learner(), stage.create_learner()
    train_learner(learner, StageState(3000), context)
    restored.load_state_dict({name: a.ravel() for name, a in learner.state_dict().items()})
    assert restored.policy == learner.policy != stage.policy


def test_a_state_that_was_reached_only_at_a_truncation_counts_as_terminal():
    model = EmpiricalModel(action_count=2, state_count=2)
    model.visits[0], model.reward_sums[0], model.start_counts[0] = 1, -3, 1
    model.add_successors(np.array([0]), np.array([1]), np.ones(1))
    assert model.evaluate_actions(np.array([0, 0]), horizon=100) == -3
    assert model.evaluate_actions(np.array([1, 0]), horizon=100) < -300


def test_polishing_improves_a_table():
    task = Task.open(create_chain)
    start = create_random_policy(task, "table")
    policy = distill.train(create_chain, learning=Learning(steps=6000, start=start))
    assert {policy.act({"position": p, "noise": [0]}) for p in range(1, 9)} == {6}


@pytest.mark.parametrize("is_function", [False, True])
def test_a_table_imitates_a_teacher(is_function):
    table = create_random_policy(Task.open(create_chain), "table")
    table = table.with_layers([table.table.with_actions(np.ones(16)), *table.head])
    teacher = (lambda observation: 6) if is_function else table
    student = distill.train(create_chain, model="table", teacher=teacher, learning=SHORT_TRAINING)
    assert student.layers == table.layers


@pytest.mark.parametrize(
    ("env", "teacher", "method", "expected_family"),
    [
        ("Blackjack-v1", None, "auto", "table"),
        ("Blackjack-v1", lambda observation: 0, "auto", "eigen"),
        ("Blackjack-v1", None, "ppo", "eigen"),
        ("CartPole-v1", None, "auto", "eigen"),
        (
            lambda: RandomObservationEnv(spaces.MultiBinary(13), spaces.Discrete(2)),
            None,
            "auto",
            "eigen",
        ),
    ],
)
def test_the_auto_model(env, teacher, method, expected_family):
    request = TrainingRequest.from_arguments(env, None, "auto", teacher, Learning(method), 0, None)
    assert request.model == Model(expected_family)


def test_the_strategy_restarts_only_far_below_the_target():
    def choose_stage(state):
        return choose_tabular_stage(state, BudgetStatus(), TrainingConfig(), ScoreTargets(0, 1))

    def create_state(score, *specs):
        return TrainingState([StageRecord(spec, score) for spec in specs], Snapshot(score, None))

    first = choose_stage(TrainingState())
    second = choose_stage(create_state(0.5, first))
    assert second.max_steps > first.max_steps
    assert isinstance(choose_stage(create_state(0.99, first)), Stop)
    assert isinstance(choose_stage(create_state(0.5, first, second)), Stop)


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("run CartPole-v1 --model table", "A table needs Discrete, MultiDiscrete or MultiBinary"),
        ("run FrozenLake-v1 --model table --method ppo", "takes no --method"),
        ("run FrozenLake-v1 --model table --inputs 0-3", "neither inputs nor angles"),
        ("run FrozenLake-v1 --polish table.json --method evolve", "takes no --method"),
        ("quantize table.json -o small.json", "cannot be quantized"),
        ("compare table.json", "no widths to compare"),
        ("shrink table.json", "no widths or sizes to search"),
    ],
)
def test_commands_that_do_not_apply_to_a_table(assert_usage_error, command, expected_message):
    create_random_policy(Task.open("FrozenLake-v1"), "table").save("table.json")
    assert_usage_error(*command.split(), expected_message=expected_message)
