"""Compare EnvPool's tasks with Gymnasium's, under random actions and under a constant action.

python benchmarks/envpool_agreement.py [ENV ...]

For each policy it prints the smallest Kolmogorov-Smirnov p-value, with Bonferroni's correction,
over the returns, the lengths and each input of the first and last observations. Then it prints the
steps per CPU second of both simulators, which include creating the environments.
"""

import contextlib
import sys
import time

import numpy as np
from scipy import stats

from distill.simulation.agents import RandomAgent
from distill.simulation.task import Task
from distill.simulation.vector_env import ENVPOOL_TASKS, create_vector_env

MAX_EPISODE_STEPS = 100


def sample_episodes(task: Task, use_envpool: bool, is_random: bool) -> tuple[np.ndarray, float]:
    """Return a row of statistics for each episode, and the simulator's CPU seconds."""
    indices = np.arange(40 if task.is_mujoco else 500)
    agent = RandomAgent(task.action_space)
    state = agent.create_state(indices)
    actions = np.array([agent.predict(indices, state).actions for _ in range(MAX_EPISODE_STEPS)])
    if not is_random:
        actions[:] = actions[0, 0]
    totals, started = np.zeros((len(indices), 2)), time.process_time()
    with contextlib.closing(create_vector_env(task, indices + 1000, use_envpool)) as envs:
        first = envs.reset(indices)
        last = first.copy()
        for step_actions in actions:
            last[indices], rewards, *flags = envs.step(step_actions[indices], indices)
            totals[indices] += np.column_stack([np.ones(len(indices)), rewards])
            if not len(indices := indices[~np.logical_or(*flags)]):
                break
    return np.hstack([totals, first, last]).round(4), time.process_time() - started


for env_id in sys.argv[1:] or ENVPOOL_TASKS:
    task = Task.open(env_id, {"max_episode_steps": MAX_EPISODE_STEPS})
    create_vector_env(task, [0], use_envpool=True).close()
    p_values, steps, seconds = [], np.zeros(2), np.zeros(2)
    for is_random in (True, False):
        results = [sample_episodes(task, use_envpool, is_random) for use_envpool in (False, True)]
        samples, times = zip(*results, strict=True)
        p_value = stats.ks_2samp(*samples, method="asymp").pvalue
        p_values.append(f"{min(1, p_value.min() * len(p_value)):.3f}")
        steps += [sample[:, 0].sum() for sample in samples]
        seconds += times
    gymnasium_rate, envpool_rate = steps / seconds
    print(f"{env_id:26} p {' '.join(p_values)}  {gymnasium_rate:9,.0f} {envpool_rate:9,.0f}")
