"""The walker's training rate, as a fraction of the simulator-only rate on all cores.

python benchmarks/training_rate.py

The simulator-only rate is that of one EnvPool process for each core, replaying recorded actions.
A step's cost depends on the gait, so both rates use a trained walker with PPO's final noise.
"""

import time
from functools import partial

import numpy as np
from measuring import print_header, print_row

from distill.api import common
from distill.simulation.seeds import create_generator
from distill.simulation.vector_env import create_vector_env
from distill.training.config_file import load_config
from distill.training.context import RunContext
from distill.training.ppo import PPO

STEP_COUNT = 400_000


def run_steps(task, env_count, step_count, get_actions):
    """Step `env_count` environments. Return the actions and the elapsed seconds."""
    env, indices = create_vector_env(task, range(env_count), use_envpool=True), np.arange(env_count)
    observations, actions, start_time = env.reset(indices), [], time.perf_counter()
    for step in range(step_count):
        actions.append(get_actions(step, observations))
        observations, _, terminated, truncated = env.step(actions[-1], indices)
        if (done := terminated | truncated).any():
            observations[done] = env.reset(indices[done])
    return actions, time.perf_counter() - start_time


def sample_actions(policy, rng, noise_std, step, observations):
    outputs = policy.compute_outputs(observations)
    return policy.select_actions(outputs + rng.normal(0, noise_std, outputs.shape))


def get_recorded_actions(actions, step, observations):
    return actions[step]


def measure_simulator_rate(policy, context, step_count):
    config, workers = context.config.ppo, context.simulator.workers
    job = context.task, config.num_envs // workers.count, step_count // config.num_envs
    noise_std = np.exp(config.log_std[-1])
    actions, _ = run_steps(*job, partial(sample_actions, policy, context.rng, noise_std))
    jobs = [(*job, partial(get_recorded_actions, actions))] * workers.count
    return sum(step_count / workers.count / seconds for _, seconds in workers.map(run_steps, jobs))


def measure_training_rate(policy, context, step_count):
    learner = PPO(policy, context.sample_episodes(policy).observations, context, context.config.ppo)
    with learner.open_resources():
        learner.train_step(1)
        budget, start_time = context.budget.create_child(max_steps=step_count), time.perf_counter()
        while not budget.is_exhausted:
            learner.train_step(1)
        return budget.used_steps / (time.perf_counter() - start_time)


def print_rates(step_count):
    policy, task = common.open_policy("BipedalWalker-v3/eigen-5bit/full.json", None, None)
    with common.open_simulator(task, None) as simulator:
        context = RunContext(simulator, simulator.budget, create_generator(0), load_config(task))
        simulator_rate = measure_simulator_rate(policy, context, step_count)
        training_rate = measure_training_rate(policy, context, step_count)
    print_header("Simulator only, steps a second", "Training", "Ratio")
    ratio = training_rate / simulator_rate
    print_row(f"{simulator_rate:,.0f}", f"{training_rate:,.0f}", f"{ratio:.0%}")


if __name__ == "__main__":
    print_rates(STEP_COUNT)
