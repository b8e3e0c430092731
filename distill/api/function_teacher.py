"""A teacher that is a Python function, or a script that defines one."""

import contextlib
import copy
import itertools
import pickle
import random
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle
import numpy as np
from gymnasium import spaces

from distill.errors import DistillError, ensure, wrap_user_errors
from distill.simulation.agents import AgentState, Prediction
from distill.simulation.seeds import TRAINING_START
from distill.simulation.task import Task
from distill.verification.episodes import convert_action, iterate_episode
from distill.verification.script import Actor, Script

# A teacher that takes longer than this to load is shared, if a probe finds it stateless.
MAX_LOAD_SECONDS = 0.02
_PROBE_EPISODES = 3
_MAX_PROBE_STEPS = 2000
_PROBE_TIMEOUT_SECONDS = 0.5  # for each episode

# The raw observations of an episode, each with the teacher's action.
Trajectory = list[tuple[Any, Any]]
_shared_actors: dict[Script | bytes, Actor] = {}


@dataclass(frozen=True)
class FunctionTeacher:
    """An `Agent` whose state is one instance of the function for each episode.

    Attributes:
        source: A script, a pickled function, or a function that cannot be pickled.
        is_shared: All episodes of a process use one instance.
    """

    source: Script | bytes | Actor
    task: Task
    is_shared: bool = False

    def create_actor(self) -> Actor:
        if not isinstance(self.source, Script | bytes):
            return self.source
        if self.is_shared:
            if self.source not in _shared_actors:
                _shared_actors[self.source] = replace(self, is_shared=False).create_actor()
            return _shared_actors[self.source]
        if isinstance(self.source, bytes):
            return pickle.loads(self.source)
        with self.source.open_actor_factory(self.task) as actor_factory:
            return actor_factory()

    def create_state(self, seeds: np.ndarray) -> AgentState:
        return {"actors": np.fromiter((self.create_actor() for _ in seeds), object)}

    def predict(self, observations: np.ndarray, state: AgentState) -> Prediction:
        space = self.task.observation_space.to_gymnasium()
        actions = [
            _query_actor(actor, _unflatten_row(space, observation), self.task)
            for actor, observation in zip(state["actors"], observations, strict=True)
        ]
        return Prediction(np.reshape(actions, (len(observations), -1)), None, state)


def _query_actor(actor: Actor, observation: Any, task: Task) -> Any:
    """The teacher may modify its observation or reuse its action array, so both are copied."""
    with wrap_user_errors("The teacher failed", DistillError):
        return np.array(convert_action(task, actor(copy.deepcopy(observation)), observation))


def _unflatten_row(space: spaces.Space, row: np.ndarray) -> Any:
    """As `spaces.unflatten`, which cannot read a Text space's indices from floats."""
    if isinstance(space, spaces.OneOf):
        subspace = space.spaces[index := int(row[0])]
        return np.int64(index), _unflatten_row(subspace, row[1 : 1 + spaces.flatdim(subspace)])
    if isinstance(space, spaces.Tuple | spaces.Dict):
        subspaces = list(space.values() if isinstance(space, spaces.Dict) else space)
        rows = np.split(row, np.cumsum([spaces.flatdim(subspace) for subspace in subspaces])[:-1])
        values = tuple(map(_unflatten_row, subspaces, rows, strict=True))
        return dict(zip(space, values, strict=True)) if isinstance(space, spaces.Dict) else values
    return spaces.unflatten(space, row.astype(np.int32) if isinstance(space, spaces.Text) else row)


@contextlib.contextmanager
def _preserve_global_generators() -> Iterator[None]:
    """Make every call draw the same random numbers, so that sampling is not detected as state."""
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_rng_state, torch.get_rng_state())
        yield


def _record_trajectory(teacher: FunctionTeacher, seed: int) -> Trajectory:
    actor, trajectory = teacher.create_actor(), Trajectory()

    def record_action(observation: Any) -> Any:
        with _preserve_global_generators():
            action = _query_actor(actor, observation, teacher.task)
        trajectory.append((copy.deepcopy(observation), action))
        return action

    with contextlib.closing(teacher.task.create_env()) as env:
        deadline = time.monotonic() + _PROBE_TIMEOUT_SECONDS
        for _ in iterate_episode(teacher.task, env, record_action, seed):
            if len(trajectory) == _MAX_PROBE_STEPS or time.monotonic() > deadline:
                break
    return trajectory


def _is_reproducible(teacher: FunctionTeacher, trajectories: list[Trajectory]) -> bool:
    """Replay the episodes interleaved, as the simulator runs them, and compare the actions."""
    actors = [teacher.create_actor() for _ in trajectories]
    for steps in itertools.zip_longest(*trajectories):
        for actor, step in zip(actors, steps, strict=True):
            with _preserve_global_generators():
                if step and not np.allclose(_query_actor(actor, step[0], teacher.task), step[1]):
                    return False
    return True


def _pickle_function(function: Actor) -> bytes | Actor:
    """Return a snapshot from which to copy the function, or the function if it has none."""
    try:
        pickle.loads(snapshot := cloudpickle.dumps(function))
    except Exception:  # a function can hold any object, and so raise any error here
        return function
    return snapshot


def create_function_teacher(function: Script | Callable[[Any], Any], task: Task) -> FunctionTeacher:
    """Return a teacher that starts each episode in the state that `function` has now."""
    _shared_actors.clear()  # a file that the script loads may have changed
    source = function if isinstance(function, Script) else _pickle_function(function)
    teacher = FunctionTeacher(source, task)
    teacher.create_actor()  # only the first instance executes the imports
    start_time = time.monotonic()
    teacher.create_actor()
    is_expensive = time.monotonic() - start_time > MAX_LOAD_SECONDS
    if isinstance(source, Script) and not is_expensive:
        return teacher
    trajectories = [_record_trajectory(teacher, TRAINING_START + i) for i in range(_PROBE_EPISODES)]
    if is_expensive and _is_reproducible(replace(teacher, is_shared=True), trajectories):
        return replace(teacher, is_shared=True)
    ensure(
        isinstance(source, Script) or _is_reproducible(teacher, trajectories),
        "The teacher function returned different actions when its episodes were replayed, so it "
        "has state that copying it does not reset, such as a module's global variable. Pass its "
        'file as teacher="file.py:name", which is loaded again for each episode.',
    )
    return teacher
