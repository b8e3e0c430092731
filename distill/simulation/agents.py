"""Anything that acts: policies, noisy policies, random play and teachers."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from distill.errors import DistillError
from distill.policy.layers.heads import create_head
from distill.policy.policy import Parameters, Policy, apply_layers
from distill.policy.spaces import ActionSpace

# Each array has one row for each episode, so the simulator can drop the episodes that end.
AgentState = dict[Any, np.ndarray]


class Prediction(NamedTuple):
    """A row of action values for each observation, logits if the agent has them, the next state."""

    actions: np.ndarray
    logits: np.ndarray | None
    state: AgentState


class Agent(Protocol):
    """The caller owns the state, and passes each episode's observations in time order."""

    def create_state(self, seeds: np.ndarray) -> AgentState:
        """Return the initial state of one episode for each seed."""

    def predict(self, observations: np.ndarray, state: AgentState) -> Prediction:
        """Act on flattened observations of shape (episodes, inputs), without modifying them."""


AgentLike = Agent | Policy


def check_outputs(outputs: np.ndarray) -> np.ndarray:
    if not math.isfinite(outputs.sum()):
        raise DistillError("The policy's output is NaN or infinite: its weights have diverged.")
    return outputs


@dataclass(frozen=True)
class PolicyAgent:
    """`population` gives each episode its own parameters."""

    policy: Policy
    population: Parameters | None = None

    def create_state(self, seeds: np.ndarray) -> AgentState:
        return self.population or {}

    def predict(self, observations: np.ndarray, state: AgentState) -> Prediction:
        outputs = check_outputs(self.policy.compute_outputs(observations, state))
        return Prediction(self.policy.select_actions(outputs), outputs, state)


def _create_generators(seeds: np.ndarray) -> AgentState:
    return {"generators": np.array([np.random.default_rng(seed) for seed in seeds])}


def _draw_noise(state: AgentState, std: float, size: int) -> np.ndarray:
    return np.array([generator.normal(0, std, size) for generator in state["generators"]])


@dataclass(frozen=True)
class NoisyAgent:
    """A policy with Gaussian noise on its outputs."""

    policy: Policy
    noise_std: float

    def create_state(self, seeds: np.ndarray) -> AgentState:
        return _create_generators(seeds)

    def predict(self, observations: np.ndarray, state: AgentState) -> Prediction:
        outputs = check_outputs(self.policy.compute_outputs(observations))
        noise = _draw_noise(state, self.noise_std, outputs.shape[1])
        return Prediction(self.policy.select_actions(outputs + noise), None, state)


class RandomAgent:
    """Standard normal outputs, passed through the action space's head."""

    def __init__(self, action_space: ActionSpace) -> None:
        self._head, self._output_size = create_head(action_space), action_space.size

    def create_state(self, seeds: np.ndarray) -> AgentState:
        return _create_generators(seeds)

    def predict(self, observations: np.ndarray, state: AgentState) -> Prediction:
        outputs = _draw_noise(state, 1, self._output_size)
        return Prediction(apply_layers(self._head, outputs), None, state)


def to_agent(source: AgentLike) -> Agent:
    return PolicyAgent(source) if isinstance(source, Policy) else source


def create_actor(agent: Agent) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that acts on the flattened observations of one new episode."""
    state = agent.create_state(np.zeros(1, np.int64))

    def act(observation: np.ndarray) -> np.ndarray:
        nonlocal state
        actions, _, state = agent.predict(np.array([observation], np.float64), state)
        return actions[0]

    return act
