import numpy as np
import pytest
from gymnasium import spaces
from helpers import (
    FAMILIES,
    create_context,
    create_matching_policy,
    create_random_policy,
    create_vector_task,
    quantize_nearest,
)

import distill
from distill import Pruning
from distill.quantization.pruning import prune
from distill.search.candidates import list_feasible_configs
from distill.search.trials import EvolutionTrial, improve_by_evolution
from distill.training.config import EvolutionConfig, TrainingConfig
from distill.training.evolution.optimizers import CMAES, NES

TASK = create_vector_task(spaces.Box(-3, 3, (2,)))
OBSERVATIONS = np.random.default_rng(0).uniform(-2, 2, (2000, 4))


@pytest.mark.parametrize("family", FAMILIES)
def test_configurations_fit_their_byte_limit(family):
    policy = create_random_policy(TASK, family)
    limit = quantize_nearest(policy, 8).bytes - 1
    configs = list_feasible_configs(policy, limit)
    assert configs
    for config in configs:
        pruned = prune(policy, OBSERVATIONS, Pruning(inputs=config.input_count))
        assert quantize_nearest(pruned, config.bits).bytes <= limit


@pytest.mark.parametrize(("episode_count", "optimizer_type"), [(1e9, NES), (100, CMAES)])
def test_a_trial_uses_nes_within_its_format_when_it_has_the_episodes(episode_count, optimizer_type):
    context, policy = create_context(), quantize_nearest(create_matching_policy(noise=0.5), 4)
    trial = EvolutionTrial(policy, context)
    trial.train(context.create_child(max_steps=1), episode_count)
    assert isinstance(trial.learner.optimizer, optimizer_type)
    assert {(found.bits, found.bytes) for found in trial.get_candidates()} == {(4, policy.bytes)}


def test_evolution_without_a_budget_ends_when_fitness_is_flat():
    task, submissions = create_vector_task(spaces.Discrete(2)), []
    policy = quantize_nearest(create_random_policy(task, "linear"))
    context = create_context(task, TrainingConfig(evolution=EvolutionConfig(population_size=4)))
    assert not improve_by_evolution([policy, policy], context, submissions.append, None)
    assert [candidates[0].bytes for candidates in submissions] == [policy.bytes] * 2


def test_an_accepted_submission_ends_evolution():
    policies = [quantize_nearest(create_matching_policy(noise)) for noise in (3, 0, 2, 1)]
    context, submissions = create_context(max_steps=1e5), []
    assert improve_by_evolution(policies, context, lambda found: not submissions.append(found), 9)
    assert len(submissions) == 1 and distill.evaluate(submissions[0][0]).mean > 8.8
