"""The acceptance test of every command: more episodes until the criteria are decided."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from distill.simulation.seeds import CHECK_BLOCK
from distill.verification.criteria import BASELINES, AcceptanceCriteria, CheckResult, apply_criteria
from distill.verification.samples import Role, Samples

# Returns each role's first episodes: the requested count, or fewer after a timeout.
Sampler = Callable[[Collection[Role], int], dict[Role, np.ndarray]]

# The sample size at which a file can first be rejected, and the baselines' initial one.
SCREENING_EPISODES = 20
# The probability of a false acceptance, summed over all attempts of a command.
_COMMAND_ERROR_RATE = 0.05
# The cost of creating an environment and loading the file, in steps.
_EPISODE_OVERHEAD_STEPS = 20


@dataclass(frozen=True)
class SampleSchedule:
    """The sample sizes at which the test evaluates its criteria. Steps are those of the file.

    Attributes:
        min_episodes: No file is accepted on fewer. The sample size doubles from this.
        max_episodes: The largest sample size.
        error_rate: The probability that one end of an interval is wrong at any sample size.
        min_steps: No file is accepted on fewer, as more short episodes may reveal rare failures.
        expensive_steps: From this count, a narrower interval decides inconclusive criteria.
        max_steps: No further sample size is started that would exceed this.
        has_screening: Whether `SCREENING_EPISODES` come first, for early rejection.
    """

    min_episodes: int = 100
    max_episodes: int = CHECK_BLOCK
    error_rate: float = 0.025
    min_steps: int = 10_000
    expensive_steps: int = 300_000
    max_steps: int = 4_000_000
    has_screening: bool = True

    @property
    def sample_sizes(self) -> list[int]:
        doublings = range((self.max_episodes // self.min_episodes).bit_length())
        sizes = [self.min_episodes << doubling for doubling in doublings]
        is_screened = self.has_screening and self.min_episodes > SCREENING_EPISODES
        return [SCREENING_EPISODES, *sizes] if is_screened else sizes


def get_attempt_error_rate(attempt: int) -> float:
    """Return error rates that sum to at most `_COMMAND_ERROR_RATE` over `attempt` = 0, 1, ..."""
    return _COMMAND_ERROR_RATE / 2 ** (attempt + 1)


def run_sequential_test(
    sample_episodes: Sampler,
    roles: Collection[Role],
    criteria: AcceptanceCriteria,
    schedule: SampleSchedule,
    first_seed: int,
    task_threshold: float | None,
) -> CheckResult:
    """Run the file, `roles` and the baselines until the criteria are decided or `schedule` ends.

    The error rate is split evenly over the sample sizes, so the intervals hold wherever the test
    stops. A role runs no more episodes while its own criterion is met.
    """
    sizes = schedule.sample_sizes
    tail = schedule.error_rate / len(sizes)
    active_roles: list[Role] = ["file", *roles]
    episodes = sample_episodes([*active_roles, *BASELINES], min(sizes[0], SCREENING_EPISODES))
    for size in sizes:
        sampled = sample_episodes(active_roles, size)
        is_timed_out = min(map(len, sampled.values())) < size
        episodes |= sampled
        episode_steps = episodes["file"]["length"].mean() + _EPISODE_OVERHEAD_STEPS
        feasible_sizes = [n for n in sizes if n * episode_steps <= schedule.max_steps]
        final_size = size if is_timed_out else max(size, schedule.min_episodes, *feasible_sizes)
        steps, has_min_size = size * episode_steps, size >= schedule.min_episodes
        is_expensive = size == final_size or (has_min_size and steps >= schedule.expensive_steps)
        samples = Samples(dict(episodes), first_seed, tail, task_threshold, criteria.threshold)
        result = apply_criteria(samples, criteria, final_size / size, is_expensive=is_expensive)
        is_sufficient = has_min_size and steps >= schedule.min_steps
        is_rejected = result.is_refuted or result.is_futile
        if size == final_size or is_rejected or (result.passed and is_sufficient):
            break
        undecided = (role for unmet in result.unmet_criteria for role in unmet.roles)
        active_roles = list(dict.fromkeys(["file", *undecided, *(() if is_sufficient else roles)]))
    return result
