"""The acceptance test on simulated returns."""

import numpy as np
import pytest
from error_rates import (
    MAX_DROP,
    create_population,
    measure_error_rates,
    measure_pass_rate,
    simulate_check,
)

from distill import DistillError
from distill.verification.criteria import AcceptanceCriteria, ScoreTolerance
from distill.verification.samples import EPISODE_DTYPE
from distill.verification.sequential_test import SampleSchedule, run_sequential_test


def run_test_on_returns(criteria, length=10, max_count=np.inf, **returns):
    """Run the test on roles whose returns repeat these values. The baselines score 0."""

    def sample_episodes(roles, count):
        episodes = {role: np.zeros(int(min(count, max_count)), EPISODE_DTYPE) for role in roles}
        for role, records in episodes.items():
            records["return"] = np.resize(returns.get(role, 0), len(records))
            records["length"] = length
        return episodes

    roles = [role for role in ("reference", "teacher") if role in returns]
    return run_sequential_test(sample_episodes, roles, criteria, SampleSchedule(), 0, None)


def test_limits_are_percentages_or_points():
    assert ScoreTolerance.parse("2%").get_max_drop(-300) == 6
    assert ScoreTolerance.parse(5).get_max_drop(300) == 5
    assert ScoreTolerance.parse(" 5 ").get_max_drop(0) == 5
    for text in ("-1", "text", "nan", "%", "2,5%"):
        with pytest.raises(DistillError, match="not a limit"):
            ScoreTolerance.parse(text)


def test_a_percentage_of_a_mean_near_zero_uses_the_distance_from_the_random_mean():
    check = run_test_on_returns(
        AcceptanceCriteria(MAX_DROP), file=0, reference=0, random=-500, neutral=-500
    )
    assert (check.drop.limit, check.passed) == (1, True)


@pytest.mark.parametrize("failure_rate", [0.001, 0.01, 0.05])
def test_error_rates_hold_over_all_sample_sizes_and_attempts(failure_rate):
    rng = np.random.default_rng(0)
    falsely_solved, false_pass, true_pass = measure_error_rates(
        create_population(failure_rate), 24, rng
    )
    assert falsely_solved <= 0.05 and false_pass <= 0.05 and true_pass >= 0.95


def test_a_drop_of_9_rarely_passes_a_limit_of_6():
    criteria, rng = AcceptanceCriteria(ScoreTolerance(points=6.2)), np.random.default_rng(0)
    assert measure_pass_rate(create_population(0.01), criteria, 9, 3, 30, rng) <= 0.1


def test_intervals_cover_the_mean_wherever_the_test_stops():
    population, rng = create_population(0.01), np.random.default_rng(0)
    mean = population.returns.mean()
    criteria = AcceptanceCriteria(threshold=mean)
    checks = [simulate_check(population, criteria, SampleSchedule(), 0, rng) for _ in range(100)]
    assert np.mean([check.score.ci[0] <= mean <= check.score.ci[1] for check in checks]) >= 0.95


def test_the_drop_is_paired():
    reference = np.random.default_rng(0).normal(300, 50, 100)
    check = run_test_on_returns(
        AcceptanceCriteria(ScoreTolerance(points=2)), file=reference - 9, reference=reference
    )
    assert check.drop.mean == pytest.approx(9) and check.drop.conclusion == "above the limit"
    assert check.score.episodes <= 800 and "drop" in check.problems[0]


def test_a_low_score_is_rejected_early_and_an_inconclusive_one_gets_more_episodes():
    def count_episodes(threshold, length):
        criteria = AcceptanceCriteria(threshold=threshold)
        return run_test_on_returns(criteria, length, file=[30, 50]).score.episodes

    assert count_episodes(180, 1000) == 20
    assert count_episodes(10, 1000) == 100 < count_episodes(10, 1)
    assert 100 < count_episodes(39.8, 1000) < count_episodes(39.8, 10)


def test_an_undecided_drop_is_inconclusive_and_passes_only_below_twice_the_limit():
    criteria = AcceptanceCriteria(ScoreTolerance(points=5))
    narrow = run_test_on_returns(criteria, 1000, file=[260, 340], reference=300)
    assert (narrow.drop.conclusion, narrow.passed) == ("inconclusive", True)
    assert 5 < narrow.drop.ci[1] <= 10 and "inconclusive" in str(narrow.drop)
    wide = run_test_on_returns(criteria, 1000, max_count=50, file=[260, 340], reference=300)
    assert (wide.score.episodes, wide.passed) == (50, False) and "inconclusive" in wide.problems[0]


def test_a_threshold_that_the_teacher_misses_is_not_required():
    criteria = AcceptanceCriteria(None, ScoreTolerance(0.1), 300, threshold_waiver="teacher")
    assert run_test_on_returns(criteria, file=280, teacher=290).passed
    assert "below 300" in run_test_on_returns(criteria, file=280, teacher=305).problems[0]
    assert not run_test_on_returns(criteria, file=0, teacher=0).passed


@pytest.mark.parametrize(("baseline", "name"), [("random", "random play"), ("neutral", "neutral")])
def test_without_a_threshold_a_file_must_exceed_both_baselines(baseline, name):
    assert run_test_on_returns(AcceptanceCriteria(), file=[9, 11], **{baseline: 8}).passed
    check = run_test_on_returns(AcceptanceCriteria(), file=[9, 11], **{baseline: [11, 9]})
    assert len(check.problems) == 1 and name in check.problems[0]


def test_a_role_stops_once_its_criterion_is_met():
    criteria = AcceptanceCriteria(ScoreTolerance(points=100), threshold=297)
    check = run_test_on_returns(criteria, 1000, file=[290, 310], reference=300)
    assert check.passed and check.score.episodes > check.drop.other.episodes == 100
