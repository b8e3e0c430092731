"""The time that a simulator step takes, apart from start-up and communication."""

import contextlib
import time

import numpy as np

from distill.simulation.agents import RandomAgent
from distill.simulation.seeds import TRAINING_START
from distill.simulation.task import Task
from distill.simulation.vector_env import create_vector_env

_MAX_STEPS = 30
_TIMEOUT_SECONDS = 0.3


def measure_step_seconds(task: Task) -> float:
    """Return the median over a few random steps in this process, which a busy core hardly moves."""
    agent, seeds, indices = RandomAgent(task.action_space), np.array([TRAINING_START]), np.arange(1)
    durations: list[float] = []
    with contextlib.closing(create_vector_env(task, seeds, use_envpool=False)) as envs:
        observations, state = envs.reset(indices), agent.create_state(seeds)
        while len(durations) < _MAX_STEPS and sum(durations) < _TIMEOUT_SECONDS:
            actions, start_time = agent.predict(observations, state).actions, time.perf_counter()
            observations, _, terminated, truncated = envs.step(actions, indices)
            durations.append(time.perf_counter() - start_time)
            if (terminated | truncated).any():
                observations = envs.reset(indices)
    return max(float(np.median(durations)), 1e-9)
