"""Coverage of the confidence intervals, and the failure count."""

import numpy as np
import pytest
from error_rates import FAILURE_RATES, SAMPLE_SIZES, Population, create_population, measure_coverage
from hypothesis import given
from hypothesis import strategies as st

import distill
from distill.simulation.intervals import compute_interval, compute_lower_bound, count_failures


@pytest.mark.parametrize("count", [2, 20, 100])
@pytest.mark.parametrize("failure_rate", [0, 0.05, 0.5])
def test_the_bound_is_the_quantile_of_dirichlet_weighted_means(count, failure_rate):
    rng = np.random.default_rng(0)
    values = rng.normal(310, 1, count) - 300 * (rng.random(count) < failure_rate)
    means = rng.dirichlet(np.ones(count + 1), 40_000) @ np.append(values, 0)
    for tail in (0.16, 0.025):
        fraction_below = (means < compute_lower_bound(values, 0, tail)).mean()
        assert fraction_below == pytest.approx(tail, rel=0.15)


@pytest.mark.parametrize("count", [2, 100, 16_000])
@pytest.mark.parametrize("tail", [0.025, 1e-4, 1e-9])
def test_without_failures_the_bound_is_the_exact_binomial_one(count, tail):
    unmet = 1 - compute_lower_bound(np.ones(count), 0, tail)
    assert unmet == pytest.approx(1 - tail ** (1 / count), rel=0.03)


@given(st.lists(st.floats(-1e12, 1e12), min_size=2, max_size=30), st.floats(0, 1e12))
def test_an_interval_contains_the_mean_and_is_within_the_range(values, margin):
    value_range, values = (min(values) - margin, max(values) + margin), np.array(values)
    low, high = compute_interval(values, value_range)
    assert value_range[0] - 1e-3 <= low <= values.mean() <= high <= value_range[1] + 1e-3


@pytest.mark.parametrize("count", SAMPLE_SIZES)
def test_intervals_cover_scores_and_drops_with_rare_failures(count):
    rng = np.random.default_rng(count)
    coverages = [measure_coverage(create_population(r), count, 80, rng) for r in FAILURE_RATES]
    assert np.mean(coverages, axis=0).min() >= 0.94


@pytest.mark.parametrize("count", SAMPLE_SIZES)
def test_intervals_cover_the_archives_own_returns(count):
    rng, coverages = np.random.default_rng(count), []
    for entry in distill.archive.entries():
        report = entry.report
        returns, worst = np.array(report.returns), report.return_range[0]
        population = Population(entry.name, returns, worst, 1, report.threshold)
        coverages.append(measure_coverage(population, count, 20, rng))
    assert np.mean(coverages, axis=0).min() >= 0.94


@pytest.mark.parametrize("failure_count", [0, 1, 49, 51, 99, 100])
def test_every_low_return_is_a_failure(failure_count):
    returns = np.where(np.arange(100) < failure_count, -100.0, 300.0)
    assert count_failures(returns, returns.max(), -100, None) == failure_count


def test_an_episode_that_reaches_the_threshold_is_no_failure():
    assert count_failures(np.array([40.0, 150, 1000]), 1000, 0, 100) == 1
