import dataclasses

import numpy as np
import pytest
from helpers import (
    create_context,
    create_matching_policy,
)
from training_helpers import SkewedRewardEnv, create_constant_policy, create_stage

from distill.training.config import (
    EvolutionConfig,
    TrainingConfig,
)
from distill.training.evolution.fitness import FailureSeedBuffer
from distill.training.evolution.optimizers import CMAES, NES


@pytest.mark.parametrize("optimizer_name", ["cmaes", "nes"])
def test_optimizers_maximize_a_quadratic_without_an_environment(optimizer_name):
    config, rng, optimum = EvolutionConfig(), np.random.default_rng(0), np.array([0.5, -1, 0.25])
    optimizer = CMAES(3, 1, config, rng) if optimizer_name == "cmaes" else NES(3, config, rng)
    for progress in np.linspace(0, 1, 60):
        fitness = -np.square(optimizer.ask(progress) - optimum).sum(axis=1)
        optimizer.tell(fitness - fitness.mean())
    np.testing.assert_allclose(optimizer.mean, optimum, atol=0.05)


def test_nes_maximizes_the_mean_and_not_the_median():
    policy = create_constant_policy(SkewedRewardEnv, 0.0)
    learner = create_stage("ascent", policy, create_context(SkewedRewardEnv)).create_learner()
    for _ in range(25):
        learner.train_step(0)
    assert learner.policy.act([1.0]) < -0.5


def test_a_policys_own_failures_do_not_count_as_a_collapse():
    stage = create_stage(
        "ascent", create_constant_policy(SkewedRewardEnv, -0.5), create_context(SkewedRewardEnv)
    )
    stage.episodes = dataclasses.replace(stage.episodes, returns=np.array([9.0, 9.0, -20.0]))
    learner = stage.create_learner()
    learner.train_step(0)
    assert (
        learner.policy.act([1.0]) < -0.5
        and learner.optimizer.sigma == EvolutionConfig().nes_sigma[0]
    )


def test_a_collapsing_first_generation_halves_sigma():
    context = create_context(config=TrainingConfig(evolution=EvolutionConfig(finetuning_sigma=8)))
    learner = create_stage("refine", create_matching_policy(), context).create_learner()
    for _ in range(3):
        learner.train_step(0)
    assert learner.optimizer.sigma == 1 and not learner.optimizer.mean.any()


def test_a_resumed_learner_keeps_its_sigma_and_episode_count():
    stage = create_stage("refine", create_matching_policy(0.5), create_context())
    learner, resumed = stage.create_learner(), stage.create_learner()
    for _ in range(4):
        learner.train_step(0)
    assert learner.state_dict()["episode_count"] > resumed.state_dict()["episode_count"]
    resumed.load_state_dict(learner.state_dict())
    np.testing.assert_equal(resumed.state_dict(), learner.state_dict())


def test_failure_seeds_are_replayed_while_they_discriminate():
    buffer, probe_seeds = FailureSeedBuffer(), np.arange(48)
    buffer.add_failures(probe_seeds, np.where(probe_seeds % 10, 10.0, -40))
    assert list(buffer.replay_counts) == [0, 10, 20, 30, 40]
    returns = np.full((10, 5), 10.0)
    returns[:5, 0] = returns[:, 1] = -40
    buffer.record_generation(probe_seeds[::10], returns)
    assert list(buffer.replay_counts) == [0]


def test_ordinary_spread_gives_no_failure_seeds():
    buffer = FailureSeedBuffer()
    # Pendulum's returns cluster by the number of swings that the initial state needs.
    buffer.add_failures(np.arange(100), np.repeat([-2.0, -120, -240, -350], [15, 55, 25, 5]))
    assert not buffer.replay_counts
