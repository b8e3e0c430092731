"""Steps per CPU second of evolution's episodes and of PPO's collector, in one process.

PYTHONPATH=benchmarks/tasks python benchmarks/simulation_rate.py POLICY ENV...
"""

import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from distill import Policy
from distill.simulation.collector import open_collector
from distill.simulation.simulator import Simulator
from distill.simulation.task import Task
from distill.simulation.workers import Workers

POPULATION_SIZE, ROLLOUT_STEPS, MIN_STEPS = 32, 64, 60_000


def measure_rate(simulator: Simulator, simulate: Callable[[], object]) -> float:
    first_step, started = simulator.budget.used_steps, time.process_time()
    while (step_count := simulator.budget.used_steps - first_step) < MIN_STEPS:
        simulate()
    return step_count / (time.process_time() - started)


def measure_collector_rate(simulator: Simulator, policy: Policy, num_envs: int) -> float:
    shape = ROLLOUT_STEPS, num_envs, policy.action_space.size
    noise = np.random.default_rng(0).normal(0, 0.1, shape)
    with open_collector(simulator, policy, np.arange(num_envs)) as collector:

        def collect_rollout() -> None:
            collector.request_rollout(policy.parameters, noise)
            collector.receive_rollout()

        return measure_rate(simulator, collect_rollout)


policy = Policy.load(sys.argv[1])
population = {key: np.stack([array] * POPULATION_SIZE) for key, array in policy.parameters.items()}
for env_id in sys.argv[2:]:
    simulator = Simulator(Task.open(env_id), Workers(1))
    for episode_count in (2, 16):
        simulate = partial(simulator.run_population, policy, population, np.arange(episode_count))
        rate = measure_rate(simulator, simulate)
        print(f"{env_id:28} evolution, {POPULATION_SIZE * episode_count:4} episodes {rate:12,.0f}")
    for num_envs in (64, 512):
        rate = measure_collector_rate(simulator, policy, num_envs)
        print(f"{env_id:28} collector, {num_envs:4} envs     {rate:12,.0f}")
