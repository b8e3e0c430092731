"""Verdicts and reports of whole commands, on tasks whose true mean is known."""

import importlib
import sys
import time
from pathlib import Path

import environments
import gymnasium as gym
import numpy as np
import pytest
from helpers import create_context, create_matching_policy, create_random_policy

import distill
from distill import Learning
from distill.api.verifier import Verifier
from distill.progress import ignore_progress
from distill.simulation.task import Task
from distill.simulation.workers import Workers
from distill.verification.criteria import AcceptanceCriteria
from distill.verification.sampler import EpisodeSampler
from distill.verification.sequential_test import SampleSchedule


class RareFailureEnv(gym.Env):
    """One step. Action 1 earns 310, or 10 with `failure_rate`; action 0 always earns 10."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(2)

    def __init__(self, failure_rate=0.01, ignores_seed=False):
        self.failure_rate, self.ignores_seed = failure_rate, ignores_seed

    def reset(self, *, seed=None, options=None):
        super().reset(seed=7 if self.ignores_seed else seed)
        return self.np_random.uniform(-1, 1, 1).astype(np.float32), {}

    def step(self, action):
        is_success = action == 1 and self.np_random.random() >= self.failure_rate
        reward = self.np_random.normal(310 if is_success else 10)
        return np.zeros(1, np.float32), reward, True, False, {"is_success": is_success}


gym.register("RareFailure-v0", RareFailureEnv)


@pytest.fixture
def script():
    Path("one.py").write_text("def policy(obs):\n    return 1\n")
    return "one.py"


def test_rare_failures_keep_a_mean_of_307_from_solving_308():
    learning = Learning(steps=2000)
    result = distill.run("RareFailure-v0", model="linear", min_score=308, learning=learning)
    assert (result.passed, result.report.solved) == (False, False)
    assert result.report.ci[0] <= 307 <= result.report.ci[1]


def test_a_report_describes_the_episodes_and_the_baselines(cli, script):
    options = "--env", "RareFailure-v0", "--env-arg", "failure_rate=0.6", "--episodes", 200
    report = cli("eval", script, *options, "--json").json
    failure_count = sum(value < 100 for value in report["returns"])
    assert report["failures"] == failure_count > 100
    assert report["success_rate"] == pytest.approx(1 - failure_count / 200)
    assert (report["terminated"], report["mean_length"], report["distinct_episodes"]) == (1, 1, 200)
    assert report["neutral_action"]["mean"] == pytest.approx(10, abs=1)
    assert 15 < report["random_play"]["mean"] < report["mean"]
    output = cli("eval", script, *options).out
    assert "random play" in output and "neutral action" in output and "succeed" in output


def test_truncated_episodes_and_a_task_without_success(policy_path):
    report = distill.evaluate(policy_path, episodes=5)
    assert (report.terminated, report.mean_length, report.success_rate) == (0, 10, None)


def test_identical_episodes_are_reported_as_such(cli, script):
    options = "--env", "RareFailure-v0", "--env-arg", "ignores_seed=true"
    assert "Every episode is the same" in cli("eval", script, *options).out
    assert "Every episode is the same" not in cli("eval", script, *options[:2]).out


def test_a_baseline_that_never_ends_its_episode_is_cut(script):
    class WaitingEnv(RareFailureEnv):
        def step(self, action):
            return np.zeros(1, np.float32), -1.0, action == 1, False, {}

    report = distill.evaluate(script, env=WaitingEnv, episodes=2)
    assert (report.mean, report.neutral_action.mean) == (-1, -5000)


def test_a_run_that_learns_nothing_fails_without_a_threshold(cli):
    done = cli("run", "Pendulum-v1", "--model", "linear", "--steps", "1k", "-o", "out")
    assert done.status == 1 and "not clearly above" in done.err
    assert Path("out/policy.unverified.py").exists() and not Path("out/policy.py").exists()


def test_an_unchanged_candidate_is_not_checked_again():
    task = Task.open("Matching-v0")
    policy, criteria = create_random_policy(task), AcceptanceCriteria(threshold=9)

    def verify(*candidates):
        verifier = Verifier(create_context(task), distill.Style(), criteria, 0)
        return verifier.verify_candidates(candidates)[1]

    once, twice = verify(policy), verify(policy, policy.append_history("evolve"))
    other = verify(policy, create_random_policy(task, seed=1))
    assert once.score == twice.score and once.score.first_seed != other.score.first_seed
    assert other.samples.tail_probability == once.samples.tail_probability / 2


def test_a_timeout_ends_the_check_of_a_slow_environment():
    class SlowEnv(environments.MatchingEnv):
        def step(self, action):
            time.sleep(0.01)
            return *super().step(action)[:2], True, False, {}

    agents = {"file": create_matching_policy()}
    sampler = EpisodeSampler(Task.open(SlowEnv), agents, 0, Workers(1), ignore_progress, 0.3)
    check = sampler.run_test(AcceptanceCriteria(threshold=0.9), SampleSchedule())
    assert check.score.episodes < 20 and not check.passed


def test_compare_rescores_its_rows_after_the_environment_is_edited(policy_path, monkeypatch):
    source = """import gymnasium as gym, environments
class Scaled(environments.MatchingEnv):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward * {}, *rest
gym.registry.pop("Scaled-v0", None)
gym.register("Scaled-v0", "scaled:Scaled", max_episode_steps=10)
"""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    options = {"bits": [7, 8], "methods": ["nearest"], "env": "scaled:Scaled-v0", "max_drop": "20%"}

    def interrupt(status):
        if status.activity == "checking the rows" and status.done:
            raise KeyboardInterrupt

    Path("scaled.py").write_text(source.format(1))
    with pytest.raises(KeyboardInterrupt):
        distill.compare(policy_path, "out", listener=interrupt, **options)
    Path("scaled.py").write_text(source.format(100))
    importlib.reload(sys.modules["scaled"])
    assert min(row.mean for row in distill.compare(policy_path, "out", **options).rows) > 800
