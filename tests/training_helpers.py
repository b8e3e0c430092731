"""One-step environments that isolate a property of a learner, and helpers to drive learners."""

import math

import gymnasium as gym
import numpy as np
from helpers import create_random_policy

from distill import Model
from distill.simulation.task import Task
from distill.training.registry import Stage, TrainingProblem
from distill.training.state import ScoreTargets, StageSpec

OBSERVATION = np.ones(1, np.float32)


class SeedNoiseEnv(gym.Env):
    """A larger action earns more, but the seed's offset is far larger."""

    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Box(-100, 100, (1,))

    def reset(self, *, seed=None, options=None):
        self.episode_seed, self.step_count = seed or 1, 0
        return OBSERVATION, {}

    def step(self, action):
        return OBSERVATION, 1000 * (self.episode_seed % 7) + float(action[0]), True, False, {}


class VariableLengthEnv(SeedNoiseEnv):
    """An episode lasts for one step, or for a hundred once the action is positive."""

    def step(self, action):
        self.step_count += 1
        return OBSERVATION, 1.0, bool(action[0] <= 0), self.step_count >= 100, {}


class SkewedRewardEnv(SeedNoiseEnv):
    """A larger action raises the median return, and lowers the mean."""

    action_space = gym.spaces.Box(-1, 1, (1,))

    def step(self, action):
        factor = -12 if self.episode_seed % 5 == 0 else 1
        return OBSERVATION, factor * float(action[0]), True, False, {}


def create_constant_policy(env, weight):
    policy = create_random_policy(Task.open(env), Model("linear", bias=False))
    return policy.with_parameters({key: np.full((1, 1), weight) for key in policy.parameters})


def create_interrupting_listener(score_count):
    scores = []

    def listener(status):
        scores.extend([] if status.score is None else [status.score])
        if len(scores) >= score_count:
            raise KeyboardInterrupt

    return listener


def create_stage(algorithm, policy, context):
    problem = TrainingProblem(None, ScoreTargets(context.random_score))
    return Stage(problem, StageSpec(algorithm, "", math.inf), context, policy)
