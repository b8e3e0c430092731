"""Sarsa(lambda) with accumulating traces, for many independent learners in parallel."""

import contextlib
import math
import random
import time
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from distill.policy.arrays import DenseArray
from distill.policy.layers.dense import Affine
from distill.policy.layers.heads import create_head
from distill.policy.layers.preprocessing import MinMaxScale
from distill.policy.policy import AnyLayer, Policy, apply_layers
from distill.policy.spaces import Discrete
from distill.simulation.budget import get_deadline
from distill.simulation.simulator import Simulator
from distill.simulation.task import Task
from distill.simulation.vector_env import create_vector_env
from distill.simulation.workers import get_future_result
from distill.training.wavelets import kernel
from distill.training.wavelets.config import Basis
from distill.training.wavelets.value_function import ValueFunction

_SNAPSHOT_COUNT = 8
_DIVERGENCE_THRESHOLD = 1e12


@dataclass
class Run:
    """One learner's inputs, its return and feature count after each episode, and its snapshots.

    With `is_normalized`, the step size is divided by the features' squared norm.
    """

    basis: Basis
    seed: int
    is_normalized: bool = False
    returns: list[float] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    snapshots: list[Policy] = field(default_factory=list)
    step_count: int = 0
    has_diverged: bool = False
    latest: Policy | None = None

    @property
    def is_finished(self) -> bool:
        return self.has_diverged or len(self.returns) == self.basis.episodes


class PolicyValueFunction(ValueFunction):
    """A value function for a task's actions. `input_layers` map observations to the unit cube."""

    def __init__(self, basis: Basis, input_layers: Sequence[AnyLayer], task: Task) -> None:
        self._input_layers, self._task, scaling = input_layers, task, input_layers[-1]
        assert isinstance(scaling, MinMaxScale)
        super().__init__(basis, np.array([scaling.low, scaling.high]), task.action_space.size)

    def build_policy(self) -> Policy:
        (basis, weights), task = self.export_basis(), self._task
        affine, head = Affine(DenseArray.from_array(weights)), create_head(task.action_space)
        layers = (*self._input_layers, basis, affine, *head)
        return Policy(task.env, task.observation_space, task.action_space, layers)


class _Learner:
    def __init__(self, run: Run, input_layers: Sequence[AnyLayer], task: Task) -> None:
        self.run, self.values = run, PolicyValueFunction(run.basis, input_layers, task)
        for name in ("step_size", "gamma", "trace_decay", "epsilon"):
            self.values.state[name] = getattr(run.basis, name)
        self.values.state["is_normalized"] = run.is_normalized
        self._draw_uniform = random.Random(run.seed).random

    def start_episode(self, observation: np.ndarray) -> int:
        if len(self.run.returns) == self.run.basis.adapt_episodes:
            self.values.set_tolerances(None, None)
        self._episode_return, self._episode_length = 0.0, 0
        return kernel.start_episode(self.values.tables, observation, self._draw_uniform())

    def run_step(self, observation: np.ndarray, reward: float, terminated: bool) -> int:
        self._episode_return += reward
        self._episode_length += 1
        action, needs_adaptation = kernel.run_sarsa_step(
            self.values.tables, observation, reward, terminated, self._draw_uniform()
        )
        if needs_adaptation:
            self.values.adapt_basis()
        return action

    def check_divergence(self, episode_return: float = 0.0) -> None:
        max_error = _DIVERGENCE_THRESHOLD * (1 + abs(episode_return))
        self.run.has_diverged |= not abs(self.values.state["error"]) < max_error

    def record_episode(self) -> None:
        run, episode_count = self.run, self.run.basis.episodes or 1
        run.returns.append(self._episode_return)
        run.sizes.append(self.values.size)
        run.step_count += self._episode_length
        self.check_divergence(self._episode_return)
        snapshot_interval = math.ceil(episode_count / _SNAPSHOT_COUNT)
        if not run.has_diverged and (episode_count - len(run.returns)) % snapshot_interval == 0:
            run.snapshots.append(self.values.build_policy())


class _LearnerShard:
    """The learners in one worker. Each call advances them by `step_count` steps."""

    def __init__(
        self, task: Task, use_envpool: bool, runs: list[Run], input_layers: Sequence[AnyLayer]
    ) -> None:
        self._learners = [_Learner(run, input_layers, task) for run in runs]
        self._steps = self._generate_steps(task, use_envpool, input_layers[:-1])

    def _generate_steps(
        self, task: Task, use_envpool: bool, layers: Sequence[AnyLayer]
    ) -> Generator[None]:
        assert isinstance(task.action_space, Discrete)
        learners, indices = list(self._learners), np.arange(len(self._learners))
        seeds, first_action = [learner.run.seed for learner in learners], task.action_space.start
        with contextlib.closing(create_vector_env(task, seeds, use_envpool)) as env:
            inputs = apply_layers(layers, env.reset(indices))
            actions = list(map(_Learner.start_episode, learners, inputs, strict=True))
            while learners:
                step_result = env.step(np.c_[actions] + first_action, indices)
                observations, rewards, terminated, truncated = step_result
                columns = apply_layers(layers, observations), rewards.tolist(), terminated.tolist()
                actions = list(map(_Learner.run_step, learners, *columns, strict=True))
                for i in np.flatnonzero(terminated | truncated)[::-1]:
                    learners[i].record_episode()
                    if learners[i].run.is_finished:
                        del learners[i], actions[i]
                        indices = np.delete(indices, i)
                    else:
                        inputs = apply_layers(layers, env.reset(indices[i : i + 1]))
                        actions[i] = learners[i].start_episode(inputs[0])
                yield

    def __call__(self, step_count: int, deadline: float) -> list[Run]:
        for _ in islice(self._steps, step_count):
            if time.time() >= deadline:
                break
        for learner in self._learners:
            learner.check_divergence()
            learner.run.latest = None if learner.run.has_diverged else learner.values.build_policy()
        return [learner.run for learner in self._learners]

    def close(self) -> None:
        self._steps.close()


def advance_runs(
    simulator: Simulator, runs: Sequence[Run], input_layers: Sequence[AnyLayer], step_count: int
) -> Generator[list[Run]]:
    """Yield the runs after every `step_count` steps of each, until all have finished."""
    task, workers = simulator.task, simulator.workers
    shards = np.array_split(np.arange(len(runs)), min(len(runs), workers.local_count))
    jobs = [
        (task, simulator.use_envpool, [runs[i] for i in s.tolist()], input_layers) for s in shards
    ]
    with workers.start_stateful_workers(_LearnerShard, jobs) as shard_proxies:
        while running := [run for run in runs if not run.is_finished]:
            futures = [advance(step_count, get_deadline()) for advance in shard_proxies]
            runs = [run for future in futures for run in get_future_result(future)]
            simulator.budget.consume_steps(step_count * len(running))
            yield runs
