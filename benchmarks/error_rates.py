"""Coverage of the intervals, and error rates of the acceptance test, by seeded simulation.

Each population is synthetic, or an archive entry's own returns. The file and its reference are
drawn independently, which is the worst case for a paired difference.
"""

import sys
from typing import NamedTuple

import numpy as np
from measuring import print_header, print_row

import distill
from distill.simulation.workers import Workers
from distill.verification.criteria import BASELINES, AcceptanceCriteria, ScoreTolerance
from distill.verification.samples import EPISODE_DTYPE, Samples
from distill.verification.sequential_test import (
    SampleSchedule,
    get_attempt_error_rate,
    run_sequential_test,
)

SAMPLE_SIZES = (20, 100, 1000)
FAILURE_RATES = (0.001, 0.005, 0.01, 0.02, 0.05)
COVERAGE_TRIAL_COUNT = 2000
ATTEMPT_COUNT = 4  # the maximum of `run`
MAX_DROP = ScoreTolerance.parse("2%")


class Population(NamedTuple):
    """Equally likely returns. `worst` is the baselines' return, and `length` an episode's steps."""

    name: str
    returns: np.ndarray
    worst: float
    length: int
    threshold: float | None

    def sample_episodes(self, rng, count, extra_failure_rate=0.0):
        episodes = np.zeros(count, EPISODE_DTYPE)
        episodes["length"] = self.length
        has_failed = rng.random(count) < extra_failure_rate
        episodes["return"] = np.where(has_failed, self.worst, rng.choice(self.returns, count))
        return episodes

    def compute_failure_rate(self, drop):
        """Return the rate of extra failures that lowers the mean by `drop`."""
        return drop / (self.returns.mean() - self.worst)

    @property
    def limit(self):
        return MAX_DROP.get_max_drop(self.returns.mean(), self.worst)


def create_population(failure_rate, length=1000):
    returns = np.random.default_rng(0).normal(310, 1, 1000).round(1)
    returns[: round(1000 * failure_rate)] -= 300
    return Population(f"{failure_rate:.1%} failures", returns, 10.0, length, 250.0)


def measure_coverage(population, count, trial_count, rng):
    """Return how often the intervals cover the score, a drop of 0, and one of twice the limit."""
    covered, true_drop = np.zeros(3), 2 * population.limit
    for _ in range(trial_count):
        episodes = {role: population.sample_episodes(rng, 20, 1) for role in BASELINES}
        episodes |= {role: population.sample_episodes(rng, count) for role in ("file", "reference")}
        unpaired = {role: records for role, records in episodes.items() if role != "reference"}
        degraded = population.sample_episodes(
            rng, count, population.compute_failure_rate(true_drop)
        )
        samples = [
            Samples(roles, 0, 0.025, population.threshold)
            for roles in (unpaired, episodes, episodes | {"file": degraded})
        ]
        intervals = [samples[0].compute_interval("file")]
        intervals += [paired.compute_difference_interval("reference") for paired in samples[1:]]
        true_values = population.returns.mean(), 0, true_drop
        lows, highs = np.transpose(intervals)
        covered += (lows <= true_values) & (true_values <= highs)
    return covered / trial_count


def simulate_check(population, criteria, schedule, true_drop, rng):
    rates = {"file": population.compute_failure_rate(true_drop), "reference": 0}
    episodes = {}

    def sample_roles(roles, count):
        for role in roles:
            cached = episodes.get(role, np.empty(0, EPISODE_DTYPE))
            missing_count = max(count - len(cached), 0)
            new_records = population.sample_episodes(rng, missing_count, rates.get(role, 1))
            episodes[role] = np.concatenate([cached, new_records])
        return {role: episodes[role][:count] for role in roles}

    roles = ["reference"] if criteria.max_drop else []
    return run_sequential_test(sample_roles, roles, criteria, schedule, 0, population.threshold)


def measure_pass_rate(population, criteria, true_drop, attempt_count, trial_count, rng):
    """Return how often any attempt passes. Trials cycle through `SAMPLE_SIZES`."""
    pass_count = 0
    for trial in range(trial_count):
        min_episodes = SAMPLE_SIZES[trial % len(SAMPLE_SIZES)]
        schedules = (
            SampleSchedule(min_episodes, error_rate=get_attempt_error_rate(attempt))
            for attempt in range(attempt_count)
        )
        checks = (simulate_check(population, criteria, s, true_drop, rng) for s in schedules)
        pass_count += any(check.passed for check in checks)
    return pass_count / trial_count


def measure_error_rates(population, trial_count, rng):
    """Return the pass rates just below the threshold, at twice the limit, and with no drop."""
    mean = population.returns.mean()
    unreachable = AcceptanceCriteria(threshold=mean + 1e-6)
    reachable = AcceptanceCriteria(MAX_DROP, threshold=mean - 0.15 * (mean - population.worst))
    cases = [
        (unreachable, 0, ATTEMPT_COUNT),
        (reachable, 2 * population.limit, ATTEMPT_COUNT),
        (reachable, 0, 1),
    ]
    return [measure_pass_rate(population, *case, trial_count, rng) for case in cases]


def load_population(entry):
    report = distill.evaluate(entry.folder, episodes=20, workers=1)
    returns, worst = np.array(entry.report.returns), report.return_range[0]
    return Population(entry.name, returns, worst, round(report.mean_length), report.threshold)


def measure_population(source, seed, trial_count):
    population = source if isinstance(source, Population) else load_population(source)
    rng = np.random.default_rng(seed)
    coverages = np.array(
        [measure_coverage(population, n, COVERAGE_TRIAL_COUNT, rng) for n in SAMPLE_SIZES]
    )
    rates = measure_error_rates(population, trial_count, rng)
    return population.name, [*coverages[:, 0], *coverages[:, 1:].min(axis=1), *rates]


if __name__ == "__main__":
    trial_count = int(sys.argv[1]) if sys.argv[1:] else 150
    sources = [*map(create_population, FAILURE_RATES), *distill.archive.entries()]
    with Workers() as workers:
        jobs = [(source, seed, trial_count) for seed, source in enumerate(sources)]
        results = workers.map(measure_population, jobs)
    columns = [f"{name} covered, {n}" for name in ("Score", "Drop") for n in SAMPLE_SIZES]
    columns += ["Falsely solved", "Twice the limit passes", "No drop passes"]
    print_header("Returns", *columns)
    for name, rates in results:
        print_row(name, *(f"{rate:.1%}" for rate in rates))
