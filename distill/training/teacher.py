"""A teacher's own episodes, which set a student's score targets and its first training data."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from distill.errors import ensure
from distill.simulation.agents import AgentLike, RandomAgent
from distill.simulation.simulator import EpisodeBatch
from distill.simulation.statistics import compute_t_interval
from distill.training.context import RunContext

if TYPE_CHECKING:
    from distill.training.dagger import ImitationDataset

_MIN_EPISODES, _MAX_EPISODES = 16, 1000
_MAX_OBSERVATIONS = 30_000


@dataclass(frozen=True)
class TeacherBaseline:
    """Students are scored on the same `seeds`, which makes a small gap visible."""

    teacher: AgentLike
    seeds: np.ndarray
    returns: np.ndarray
    episodes: EpisodeBatch

    @classmethod
    def measure(cls, teacher: AgentLike, context: RunContext, step_count: float) -> Self:
        record, seeds = context.simulator.record_episodes, context.draw_seeds(_MAX_EPISODES)
        first = record(teacher, seeds[:8], None, context.budget.remaining_seconds)
        count = len(first.returns)
        seeds = seeds[: max(_MIN_EPISODES, int(count * step_count / first.step_count))]
        rest = record(teacher, seeds[count:], teacher, context.budget.remaining_seconds)
        returns = np.concatenate([first.returns, rest.returns])
        episodes = rest.subsample(1 + len(rest.observations) // _MAX_OBSERVATIONS)
        return cls(teacher, seeds[: len(returns)], returns, episodes)

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @cached_property
    def dataset(self) -> ImitationDataset:
        """Shared by all students, so that each starts from the earlier ones' observations."""
        from distill.training.dagger import ImitationDataset

        return ImitationDataset(self.teacher, self.episodes)

    def check_above_random(self, context: RunContext) -> None:
        """Refuse a teacher whose 95% interval does not show a gain over random play."""
        simulator, task = context.simulator, context.task
        random_upper_bound = compute_t_interval(simulator.random_baseline.returns)[1]
        if compute_t_interval(self.returns)[0] > random_upper_bound:
            return
        random_returns = simulator.record_episodes(
            RandomAgent(task.action_space), self.seeds
        ).returns
        gains = self.returns[: len(random_returns)] - random_returns
        ensure(
            # A timeout can leave too few episodes to show any gain.
            len(gains) < _MIN_EPISODES or compute_t_interval(gains)[0] > 0,
            f"The teacher is no better than random play on {task.env}: it scores {self.mean:.4g}, "
            f"and random play {random_returns.mean():.4g}, over {len(gains)} episodes. Likely "
            "causes: missing observation statistics (--stats), a wrong --teacher-activation or "
            "action scaling (--output), or training on another version of the task, with other "
            "--env-arg values or wrappers.",
        )
