"""Checking an import on the observations that the agent visits in its task."""

import numpy as np

from distill.policy.layers.heads import Argmax, Threshold, compute_logit_margins
from distill.policy.policy import Policy
from distill.simulation import seeds
from distill.simulation.agents import Agent
from distill.simulation.simulator import Simulator
from distill.simulation.task import Task
from distill.simulation.workers import Workers

# Relative to the largest output. It covers float32 rounding in the agent's own runtime.
_TOLERANCE = 1e-4
_MAX_TIE_FRACTION = 0.01


def sample_observations(agent: Policy | Agent, task: Task, episode_count: int = 8) -> np.ndarray:
    """Return the flattened observations of closed-loop episodes, rounded to float32."""
    episode_seeds = seeds.draw_training_seeds(seeds.create_generator(0), episode_count)
    simulator = Simulator(task, Workers(1), use_envpool=False)
    observations = simulator.record_episodes(agent, episode_seeds).observations
    return observations.astype(np.float32).astype(np.float64)


def matches_actions(policy: Policy, observations: np.ndarray, expected: np.ndarray) -> bool:
    """Return whether `policy` takes the `expected` actions. Rounding may flip a rare near tie."""
    outputs, head = policy.compute_outputs(observations), policy.head[0]
    actions = policy.select_actions(outputs)
    if not isinstance(head, Argmax | Threshold):
        tolerance = _TOLERANCE * abs(expected).max(initial=1)
        return np.allclose(actions, expected, rtol=0, atol=tolerance)
    margins, is_different = compute_logit_margins(head, outputs), actions != expected
    margins = margins.T if isinstance(head, Argmax) else margins
    is_near_tie = margins[is_different] <= _TOLERANCE * abs(outputs).max(initial=1)
    return bool(is_different.mean() <= _MAX_TIE_FRACTION and is_near_tie.all())
