"""Running each role's episodes once, on consecutive seeds, on demand."""

import math
import time
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from distill.progress import Listener
from distill.simulation.task import Task
from distill.simulation.workers import Workers
from distill.verification.criteria import BASELINES, AcceptanceCriteria, CheckResult
from distill.verification.episodes import Baseline, Scorable, run_episodes
from distill.verification.samples import EPISODE_DTYPE, Role
from distill.verification.sequential_test import SampleSchedule, run_sequential_test

# A baseline's episode is truncated at this multiple of the file's longest, or at the minimum.
_BASELINE_LENGTH_FACTOR = 10
_MIN_BASELINE_STEPS = 5000
# An interval needs this many episodes, so they run even after the timeout.
_MIN_EPISODES = 2


@dataclass
class EpisodeSampler:
    """`episodes` caches each role's records, and may start with those of an earlier check."""

    task: Task
    agents: dict[Role, Scorable]
    first_seed: int
    workers: Workers
    listener: Listener
    timeout_seconds: float = math.inf
    episodes: dict[Role, np.ndarray] = field(default_factory=dict)
    elapsed_seconds: float = 0.0
    _episode_count: int = 0

    def _get_count(self, role: Role) -> int:
        return len(self.episodes.get(role, ()))

    def _get_agent(self, role: Role) -> Scorable | Baseline:
        if role != "random" and role != "neutral":
            return self.agents[role]
        max_length = int(self.episodes["file"]["length"][:_MIN_EPISODES].max())
        return Baseline(role, max(_BASELINE_LENGTH_FACTOR * max_length, _MIN_BASELINE_STEPS))

    def _run_missing(self, roles: Collection[Role], count: int) -> None:
        missing = [role for role in roles if self._get_count(role) < count]
        seeds, start_time = range(self.first_seed, self.first_seed + count), time.monotonic()
        jobs = [(self._get_agent(role), seeds[self._get_count(role) :]) for role in missing]
        results = run_episodes(self.task, jobs, self.workers, self.listener)
        for role, records in zip(missing, results, strict=True):
            cached = self.episodes.get(role, np.empty(0, EPISODE_DTYPE))
            self.episodes[role] = np.append(cached, records)
            self._episode_count += len(records)
        self.elapsed_seconds += time.monotonic() - start_time

    def __call__(self, roles: Collection[Role], count: int) -> dict[Role, np.ndarray]:
        agent_roles = dict.fromkeys(role for role in ("file", *roles) if role not in BASELINES)
        self._run_missing(agent_roles, _MIN_EPISODES)  # the baselines' step limit needs these
        self._run_missing(roles, _MIN_EPISODES)
        while (available := min(map(self._get_count, roles))) < count:
            remaining_seconds = self.timeout_seconds - self.elapsed_seconds
            if remaining_seconds <= 0:
                break
            rate = max(self._episode_count, 1) / max(self.elapsed_seconds, 1e-9) / len(roles)
            # Half of the remaining time, since the rate is only an estimate.
            batch_size = max(remaining_seconds * rate / 2, self.workers.count)
            self._run_missing(roles, int(min(count, available + batch_size)))
        return {role: self.episodes[role][:count] for role in roles}

    def run_test(self, criteria: AcceptanceCriteria, schedule: SampleSchedule) -> CheckResult:
        roles = [role for role in self.agents if role != "file"]
        threshold = self.task.threshold
        return run_sequential_test(self, roles, criteria, schedule, self.first_seed, threshold)
