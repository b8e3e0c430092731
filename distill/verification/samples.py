"""The episodes that a check has run, and the scores and paired differences estimated from them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from distill.policy.provenance import Score
from distill.simulation.intervals import compute_interval, count_failures

# The file under test, and the agents that it is compared with on the same seeds.
Role = Literal["file", "reference", "teacher", "random", "neutral"]
# One record for each episode. `success` is NaN where the task reports none, and `digest` is a
# checksum of the observations.
EPISODE_DTYPE = np.dtype(
    [
        ("return", np.float64),
        ("length", np.int64),
        ("terminated", np.bool_),
        ("success", np.float64),
        ("digest", np.int64),
    ]
)


@dataclass(frozen=True)
class Samples:
    """Each role's `EPISODE_DTYPE` records, for the seeds from `first_seed` on.

    Attributes:
        tail_probability: The probability that one end of one interval is wrong.
        task_threshold: The return that the task itself counts as solved.
        threshold: The return that this check counts as solved.
    """

    episodes: Mapping[Role, np.ndarray]
    first_seed: int
    tail_probability: float
    task_threshold: float | None = None
    threshold: float | None = None

    def get_returns(self, role: Role) -> np.ndarray:
        return self.episodes[role]["return"]

    @cached_property
    def return_range(self) -> tuple[float, float]:
        """The worst and the best return that an unobserved episode is assumed to have."""
        returns = np.concatenate([self.get_returns(role) for role in self.episodes])
        best = returns.max() if self.task_threshold is None else self.task_threshold
        return float(returns.min()), float(max(returns.max(), best))

    @property
    def random_mean(self) -> float:
        return float(self.get_returns("random").mean())

    def compute_interval(self, role: Role, tail: float | None = None) -> tuple[float, float]:
        tail = tail or self.tail_probability
        return compute_interval(self.get_returns(role), self.return_range, tail)

    def compute_score(self, role: Role) -> Score:
        returns, best = self.get_returns(role), self.return_range[1]
        target_return = best if self.threshold is None else max(best, self.threshold)
        failures = count_failures(returns, target_return, self.random_mean, self.task_threshold)
        interval = self.compute_interval(role)
        return Score(float(returns.mean()), interval, len(returns), failures, self.first_seed)

    def get_differences(self, role: Role) -> np.ndarray:
        """Return the role's return minus the file's, for each seed that both have run."""
        returns, file_returns = self.get_returns(role), self.get_returns("file")
        count = min(len(returns), len(file_returns))
        return returns[:count] - file_returns[:count]

    def compute_difference_interval(
        self, role: Role, tail: float | None = None
    ) -> tuple[float, float]:
        width = self.return_range[1] - self.return_range[0]
        tail = tail or self.tail_probability
        return compute_interval(self.get_differences(role), (-width, width), tail)
