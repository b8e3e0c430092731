"""What all stages of one command share: simulator, random stream, configuration and budget."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from distill.policy.families import Model
from distill.policy.layers.heads import create_head
from distill.policy.layers.table import Table
from distill.policy.policy import AnyLayer, Policy
from distill.progress import Listener, Status, ignore_progress
from distill.simulation.agents import AgentLike
from distill.simulation.budget import Budget
from distill.simulation.seeds import draw_training_seeds
from distill.simulation.selection import RankedPolicy, rank_policies
from distill.simulation.simulator import EpisodeBatch, Simulator
from distill.simulation.task import Task
from distill.training.config import TrainingConfig


def create_policy(
    model: Model, task: Task, observations: np.ndarray, rng: np.random.Generator
) -> Policy:
    """Return an untrained policy. `observations` determine its normalization."""
    body: list[AnyLayer] = (
        [Table.from_spaces(task.observation_space, task.action_space)]
        if model.family == "table"
        else model.create_layers(observations, task.action_space.size, rng)
    )
    layers = (*body, *create_head(task.action_space))
    return Policy(task.env, task.observation_space, task.action_space, layers)


@dataclass(frozen=True)
class RunContext:
    """`budget` is the simulator's own, or a descendant of it."""

    simulator: Simulator
    budget: Budget
    rng: np.random.Generator
    config: TrainingConfig = field(default_factory=TrainingConfig)
    listener: Listener = ignore_progress

    @property
    def task(self) -> Task:
        return self.simulator.task

    @property
    def random_score(self) -> float:
        return float(self.simulator.random_baseline.returns.mean())

    def create_child(self, **limits: float) -> Self:
        """Return this context with a child budget; `Budget.create_child` has the `limits`."""
        return replace(self, budget=self.budget.create_child(**limits))

    def draw_seeds(self, count: int) -> np.ndarray:
        return draw_training_seeds(self.rng, count)

    def sample_episodes(
        self, agent: AgentLike, step_count: int = 8000, teacher: AgentLike | None = None
    ) -> EpisodeBatch:
        seconds = self.budget.remaining_seconds
        return self.simulator.sample_observations(agent, self.rng, step_count, teacher, seconds)

    def estimate_episode_budget(self, policy: Policy) -> tuple[EpisodeBatch, float]:
        """Return some episodes that `policy` labels, and how many such the budget still allows."""
        start_time = time.monotonic()
        batch = self.sample_episodes(policy, 16_000, policy)
        batches_in_time = self.budget.remaining_seconds / (time.monotonic() - start_time)
        batch_count = min(batches_in_time, self.budget.remaining_steps / batch.step_count)
        return batch, batch_count * len(batch.returns)

    def rank_candidates(self, policies: Sequence[Policy], step_count: float) -> list[RankedPolicy]:
        """Run successive halving. After the timeout, it adds only a fraction of the steps."""
        self.listener(Status("selecting among candidates"))
        if self.budget.remaining_seconds <= 0:
            total_steps = self.simulator.budget.used_steps
            step_count = min(step_count, self.config.selection_fraction * total_steps)
        distinct = [policy for i, policy in enumerate(policies) if policy not in policies[:i]]
        return rank_policies(distinct, self.simulator, self.rng, int(step_count))
