"""Fixed-length rollouts with exploration noise, from environments that reset automatically."""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np

from distill.policy.policy import Parameters, Policy
from distill.simulation.agents import check_outputs
from distill.simulation.budget import Budget, check_deadline, get_deadline
from distill.simulation.simulator import Simulator
from distill.simulation.task import Task
from distill.simulation.vector_env import create_vector_env
from distill.simulation.workers import get_future_result

_MIN_SHARD_ENVS = 4


class Rollout(NamedTuple):
    """Arrays of shape (steps, envs, ...). `returns` is an episode's total where it is `done`."""

    features: np.ndarray
    outputs: np.ndarray
    rewards: np.ndarray
    next_features: np.ndarray
    terminated: np.ndarray
    done: np.ndarray
    returns: np.ndarray


class _Shard:
    """The environments that one worker keeps."""

    def __init__(self, task: Task, use_envpool: bool, policy: Policy, seeds: np.ndarray) -> None:
        self._policy = policy
        self._envs = create_vector_env(task, seeds, use_envpool, allow_reset_steps=True)
        self._has_reset_steps = bool(task.vector_traits and task.vector_traits.has_reset_steps)
        # Whether each environment's next step only resets it.
        self._is_resetting = np.zeros(len(seeds), dtype=bool)
        self._indices, self._returns = np.arange(len(seeds)), np.zeros(len(seeds))
        self._features = policy.compute_features(self._envs.reset(self._indices))

    def __call__(self, parameters: Parameters, noise: np.ndarray, deadline: float) -> Rollout:
        """Return each environment's next `len(noise)` transitions.

        Reset steps delay an environment. The others must keep stepping until it has caught up,
        and their surplus transitions are discarded.
        """
        steps, masks = list[Rollout](), []
        counts, step_count = np.zeros(len(self._indices), dtype=np.int64), len(noise)
        while len(steps) < step_count or counts.min() < step_count:
            check_deadline(deadline)
            masks.append(~self._is_resetting & (counts < step_count))
            steps.append(self._step(parameters, noise[counts % step_count, self._indices]))
            counts += masks[-1]
        arrays = map(np.array, zip(*steps, strict=True))
        if len(steps) == step_count:
            return Rollout(*arrays)
        times = np.nonzero(np.transpose(masks))[1].reshape(-1, step_count).T
        return Rollout(*(array[times, self._indices] for array in arrays))

    def _step(self, parameters: Parameters, noise: np.ndarray) -> Rollout:
        policy = self._policy
        outputs = check_outputs(policy.compute_body_outputs(self._features, parameters))
        actions = policy.select_actions(outputs + noise)
        observations, rewards, terminated, truncated = self._envs.step(actions, self._indices)
        features = policy.compute_features(observations)
        done = (terminated | truncated) & ~self._is_resetting
        returns = self._returns + rewards
        step = Rollout(self._features, outputs, rewards, features, terminated, done, returns)
        self._features, self._returns = features, np.where(done | self._is_resetting, 0.0, returns)
        if self._has_reset_steps:
            self._is_resetting = done
        elif done.any():
            self._features = features.copy()
            self._features[done] = policy.compute_features(self._envs.reset(self._indices[done]))
        return step

    def close(self) -> None:
        self._envs.close()


class Collector:
    """Collects in the background, so that the workers simulate while the learner updates."""

    def __init__(self, budget: Budget, shards: list[Callable[..., Future]]) -> None:
        self._budget, self._shards = budget, shards
        self._pending: list[list[Future]] = []

    def request_rollout(self, parameters: Parameters, noise: np.ndarray) -> None:
        """Queue a rollout. `noise`, of shape (steps, envs, outputs), is added to the outputs."""
        pairs = zip(self._shards, np.array_split(noise, len(self._shards), axis=1), strict=True)
        self._pending.append([shard(parameters, part, get_deadline()) for shard, part in pairs])

    def receive_rollout(self) -> Rollout:
        parts = [get_future_result(future) for future in self._pending.pop(0)]
        rollout = Rollout(*(np.concatenate(part, axis=1) for part in zip(*parts, strict=True)))
        self._budget.consume_steps(rollout.rewards.size)
        return rollout


@contextlib.contextmanager
def open_collector(simulator: Simulator, policy: Policy, seeds: np.ndarray) -> Iterator[Collector]:
    shard_count = min(simulator.workers.local_count, max(1, len(seeds) // _MIN_SHARD_ENVS))
    # The episodes of a user's vector environment may depend on their batch, so it is never split.
    parts = np.array_split(seeds, 1 if simulator.task.vector_traits else shard_count)
    jobs = [(simulator.task, simulator.use_envpool, policy, part) for part in parts]
    with simulator.workers.start_stateful_workers(_Shard, jobs) as shards:
        yield Collector(simulator.budget, shards)
