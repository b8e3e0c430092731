import numpy as np
import pytest
from helpers import create_matching_policy, create_random_policy, create_simulator
from scipy import stats

from distill import DistillError, evaluate
from distill.simulation import seeds
from distill.simulation.selection import rank_policies, run_successive_halving
from distill.simulation.simulator import Simulator
from distill.simulation.statistics import compute_t_interval
from distill.simulation.task import Task
from distill.simulation.workers import Workers


def test_the_interval_is_students():
    values = np.random.default_rng(0).normal(size=17)
    np.testing.assert_allclose(
        compute_t_interval(values), stats.ttest_1samp(values, 0).confidence_interval()
    )


def test_reported_seeds_never_meet_training_seeds():
    assert (
        seeds.draw_training_seeds(seeds.create_generator(0), 10_000).min() >= seeds.TRAINING_START
    )
    blocks = [
        seeds.get_check_seed(seed, attempt) for seed in (0, 1, 2**62 + 7) for attempt in range(9)
    ]
    assert len(set(blocks)) == len(blocks)
    assert max(blocks) + seeds.CHECK_BLOCK <= seeds.TRAINING_START
    with pytest.raises(DistillError, match="training uses the rest"):
        seeds.get_evaluation_seeds(seeds.TRAINING_START - 5, 10)


@pytest.mark.parametrize("use_envpool", [False, True])
def test_any_number_of_workers_gives_the_same_returns(use_envpool):
    task = Task.open("BipedalWalker-v3")
    policies = [create_random_policy(task, seed=seed) for seed in range(2)]
    results = []
    for count in (1, 3):
        with Workers(count) as workers:
            results.append(
                Simulator(task, workers, use_envpool=use_envpool).run_episodes(
                    policies, np.arange(3)
                )
            )
    np.testing.assert_array_equal(*results)
    assert len(set(results[0].ravel())) == 6


def test_workers_are_new_interpreters_as_on_macos_and_windows(monkeypatch):
    monkeypatch.setattr("sys.inherited_attribute", True, raising=False)
    with Workers(2) as workers:
        assert workers.map(lambda: hasattr(__import__("sys"), "inherited_attribute"), [()]) == [
            False
        ]


def test_a_scored_episode_does_not_depend_on_the_ones_before_it():
    all_three = evaluate("BipedalWalker-v3/post", episodes=3, seed=2, workers=1).returns
    assert evaluate("BipedalWalker-v3/post", episodes=2, seed=3, workers=2).returns == all_three[1:]


def test_policies_of_different_shapes_run_the_same_seeds():
    task = Task.open("Heater-v0")
    simulator, policies = (
        create_simulator(task),
        [create_random_policy(task, f) for f in ("mlp", "linear")],
    )
    alone = [simulator.run_episodes([policy], np.arange(5))[0] for policy in policies]
    np.testing.assert_array_equal(simulator.run_episodes(policies, np.arange(5)), alone)


def test_selection_finds_the_best_within_its_budget():
    candidates = [create_matching_policy(noise) for noise in (2, 1, 0, 3, 0.7)]
    simulator = create_simulator(Task.open("Matching-v0"))
    ranking = rank_policies(candidates, simulator, seeds.create_generator(0), 6000)
    assert ranking[0].policy is candidates[2] and ranking[0].episode_length == 10
    assert len(ranking) == 5 and 4000 < simulator.budget.used_steps < 7000


def test_successive_halving_keeps_the_better_half_and_the_earlier_of_a_tie():
    rankings = run_successive_halving(
        "abBcd", lambda names: [ord(name.lower()) % 4 for name in names]
    )
    assert ["".join(name for name, _ in ranking) for ranking in rankings] == ["cbBad", "cbB", "cb"]
