"""Running the episodes of every reported score, each in a new environment of the task."""

import copy
import itertools
import math
import pickle
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from typing import Any, Literal, NamedTuple

import gymnasium as gym
import numpy as np

from distill.errors import DistillError
from distill.policy.layers.heads import compute_neutral_action
from distill.policy.policy import Policy
from distill.policy.spaces import Box, Discrete, convert_action_space
from distill.progress import Listener, Status
from distill.simulation.agents import Agent, create_actor, to_agent
from distill.simulation.task import Task, wrap_environment_errors
from distill.simulation.vector_env import check_episode_length, check_finite
from distill.simulation.workers import Workers
from distill.verification.samples import EPISODE_DTYPE
from distill.verification.script import Actor, ActorFactory, Script

# The keys of the last step's `info` under which tasks report success.
_SUCCESS_KEYS = ("is_success", "success")
# The episodes of one job, and the jobs per worker that balance episodes of unequal length.
_MAX_SHARD_SIZE = 100
_SHARDS_PER_WORKER = 4

Scorable = Script | Policy | Agent


class Baseline(NamedTuple):
    """Uniformly random actions, or the constant action nearest to zero.

    Its episodes are truncated at `max_steps`, as a task may end only when its goal is reached.
    """

    kind: Literal["random", "neutral"]
    max_steps: int


def open_actor_factory(agent: Scorable, task: Task) -> AbstractContextManager[ActorFactory]:
    if isinstance(agent, Script):
        return agent.open_actor_factory(task)
    if isinstance(agent, Policy):
        return nullcontext(lambda: agent.act)
    space = task.observation_space.to_gymnasium()

    def create_flattening_actor() -> Actor:
        actor = create_actor(to_agent(agent))
        return lambda observation: actor(np.asarray(gym.spaces.flatten(space, observation)))

    return nullcontext(create_flattening_actor)


def _is_finite(array: np.ndarray) -> bool:
    return math.isfinite(sum(array.ravel().tolist()))


def convert_action(task: Task, output: Any, observation: Any) -> Any:
    """Convert an actor's `output` to an action of the environment, or raise if it is invalid."""
    space = task.action_space
    # The outputs of emitted files need no conversion, which would cost as much as a fast step.
    if type(output) is int and isinstance(space, Discrete):
        return output
    shape, is_array = getattr(space, "shape", ()), type(output) is np.ndarray
    is_native = is_array and isinstance(space, Box) and output.dtype == space.dtype
    if is_native and output.shape == shape and _is_finite(output):
        return output.copy()
    with suppress(TypeError, ValueError):
        row = np.asarray(output, dtype=np.float64).reshape(-1)
        has_valid_type = isinstance(space, Box) or (row == row.round()).all()
        if len(row) == math.prod(shape) and math.isfinite(row.sum()) and has_valid_type:
            return space.to_action(row)
    _check_observation(task, task.observation_space.to_gymnasium(), observation)
    raise DistillError(f"The policy returned {output!r:.80}, but {task.env} needs {space}.")


def _check_observation(task: Task, space: gym.Space, observation: Any) -> None:
    with wrap_environment_errors(task.env):
        if not isinstance(observation, np.ndarray):
            observation = gym.spaces.flatten(space, observation)
        check_finite(task, observation, "observation")


class Transition(NamedTuple):
    observation: Any
    reward: float
    terminated: bool
    info: dict[str, Any]


def iterate_episode(task: Task, env: gym.Env, actor: Actor, seed: int) -> Iterator[Transition]:
    """Run an episode, and yield each step with the observation that it acted on."""
    with wrap_environment_errors(task.env):
        observation, _ = env.reset(seed=seed)
        step_count, is_done = 0, False
        while not is_done:
            # An argmax would not propagate a NaN.
            if not (isinstance(observation, np.ndarray) and _is_finite(observation)):
                _check_observation(task, env.observation_space, observation)
            action = convert_action(task, actor(observation), observation)
            next_observation, reward, terminated, truncated, info = env.step(action)
            step_count, is_done = step_count + 1, terminated or truncated
            check_episode_length(task, step_count)
            if not isinstance(reward, float):
                reward = np.asarray(reward, dtype=np.float64).item()
            yield Transition(observation, reward, bool(terminated), info)
            observation = next_observation


def _create_baseline_actor(baseline: Baseline, env: gym.Env, seed: int) -> Actor:
    space = copy.deepcopy(env.action_space)
    if baseline.kind == "random":
        # The offset makes the actions independent of the environment's random numbers.
        space.seed(seed + 2**31)
        return lambda observation: space.sample()
    action_space = convert_action_space(space)
    action = action_space.to_action(compute_neutral_action(action_space))
    return lambda observation: action


def _run_episode(task: Task, agent: Baseline | ActorFactory, seed: int) -> tuple:
    """Return the `EPISODE_DTYPE` record of one episode in a new environment."""
    rewards, digest, success = [], 0, math.nan
    with closing(task.create_env()) as env:
        if isinstance(agent, Baseline):
            actor, max_steps = _create_baseline_actor(agent, env, seed), agent.max_steps
        else:
            actor, max_steps = agent(), None
        for step in itertools.islice(iterate_episode(task, env, actor, seed), max_steps):
            rewards.append(step.reward)
            is_array = isinstance(step.observation, np.ndarray)
            content = step.observation.tobytes() if is_array else pickle.dumps(step.observation)
            digest = zlib.crc32(content, digest)
    check_finite(task, rewards, "reward")
    with suppress(StopIteration, TypeError):
        success = float(np.all(next(step.info[key] for key in _SUCCESS_KEYS if key in step.info)))
    return math.fsum(rewards), len(rewards), step.terminated, success, digest


def _run_shard(task: Task, agent: Scorable | Baseline, seeds: range) -> np.ndarray:
    if isinstance(agent, Baseline):
        return np.array([_run_episode(task, agent, seed) for seed in seeds], EPISODE_DTYPE)
    with open_actor_factory(agent, task) as actor_factory:
        return np.array([_run_episode(task, actor_factory, seed) for seed in seeds], EPISODE_DTYPE)


def run_episodes(
    task: Task, jobs: list[tuple[Scorable | Baseline, range]], workers: Workers, listener: Listener
) -> list[np.ndarray]:
    """Return the `EPISODE_DTYPE` records of each agent on its seeds."""
    shards = []
    for index, (agent, seeds) in enumerate(jobs):
        size = min(math.ceil(len(seeds) / (_SHARDS_PER_WORKER * workers.count)), _MAX_SHARD_SIZE)
        shards += [(index, agent, seeds[i : i + size]) for i in range(0, len(seeds), size or 1)]
    activity = f"running episodes in {'EnvPool' if task.env.envpool_id else 'Gymnasium'}"
    results = [np.empty(0, EPISODE_DTYPE) for _ in jobs]
    stream = workers.iterate_results(
        _run_shard, [(task, agent, seeds) for _, agent, seeds in shards]
    )
    for count, ((index, _, _), records) in enumerate(zip(shards, stream, strict=True), 1):
        results[index] = np.concatenate([results[index], records])
        mean = float(results[0]["return"].mean()) if len(results[0]) else None
        listener(Status(activity, count / len(shards), mean))
    return results
