from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium import spaces
from helpers import create_context, create_matching_policy, create_random_policy, create_vector_task

import distill
from distill import Format
from distill.quantization.aware_training import FreezeSchedule, QuantizedPPO, finetune_quantized
from distill.quantization.methods import Quantization
from distill.quantization.quantizer import Quantizer
from distill.simulation.task import Task
from distill.training.config import PPOConfig, TrainingConfig
from distill.training.dagger import ImitationDataset
from distill.training.loop import train_learner
from distill.training.ppo import PPO
from distill.training.state import StageState


@pytest.mark.parametrize("family", ["eigen", "mlp"])
def test_finetuning_beats_feedback_at_two_bits(family):
    task = Task.open("Matching-v0", {"kind": "box"})
    policy, context = create_random_policy(task, family), create_context(task)
    quantization = Quantization(policy, policy, Format(2), context)
    quantizer = Quantizer.calibrate(policy, quantization.episodes.observations, Format(2))
    rounded = quantizer.quantize_policy()
    finetuned = finetune_quantized(
        quantizer, ImitationDataset(policy, quantization.episodes), context
    )
    assert finetuned.bits == 2 and finetuned.bytes == rounded.bytes
    assert quantization.compute_error(finetuned) < 0.8 * quantization.compute_error(rounded)


def test_quantized_ppo_learns_from_rewards_what_rounding_cannot():
    ppo = PPOConfig(total_steps=10_000, num_envs=16, num_steps=16, minibatch_size=128, gamma=0)
    policy, context = create_matching_policy(noise=0.8), create_context(config=TrainingConfig(ppo))
    learner = QuantizedPPO(policy, Format(3), context, 30_000)
    train_learner(learner, StageState(30_000), context)
    assert (learner.policy.bits, learner.policy.bytes) == (3, policy.count_quantized_bytes(3))
    assert distill.evaluate(learner.policy).mean > distill.evaluate(policy).mean + 0.5


def test_frozen_rows_stay_in_the_codebook_while_ppo_moves_the_others():
    task = Task.open("Matching-v0", {"kind": "box"})
    policy, context = create_random_policy(task, "mlp"), create_context(task)
    observations = context.simulator.random_baseline.observations
    schedule = FreezeSchedule(Quantizer.calibrate(policy, observations, Format(4)))
    rounded = schedule.freeze_rows(schedule.round_count // 2, policy)
    learner = PPO(policy, observations, context, PPOConfig(num_envs=4, num_steps=16))
    learner.constrain_policy(rounded, schedule.frozen, schedule.ranges)
    with learner.open_resources():
        learner.train_step(0)
    for index, frozen in schedule.frozen.items():
        before, after = (p.weighted_layers[index].matrix.array for p in (rounded, learner.policy))
        codebook = schedule.quantizer.codebooks[index]
        np.testing.assert_allclose(
            after[frozen], codebook.decode(codebook.find_nearest(before))[frozen], 1e-6
        )
        assert frozen.any() and (before != after)[~frozen].any()


def test_scales_are_chosen_only_where_they_beat_wider_indices():
    task = create_vector_task(spaces.Box(-3, 3, (8,)), inputs=12)
    observations, sizes = (
        np.random.default_rng(0).normal(size=(2000, 12)),
        np.geomspace(0.02, 50, 12),
    )
    policy = create_random_policy(task)
    uneven = policy.with_parameters({(0, "B"): policy.parameters[0, "B"] / sizes[:, None]})

    def choose_format(policy, observations):
        quantization = Quantization(policy, policy, Format(), create_context(task))
        quantization.episodes = SimpleNamespace(observations=observations)
        return quantization.scaled_format

    assert choose_format(policy, observations) == Format()
    assert choose_format(uneven, observations * sizes) == Format(scales="input")


@pytest.mark.parametrize("weight_format", [Format(3), Format(3, 2), Format(3, None, "output")])
def test_quantizing_to_the_format_that_a_policy_has_can_keep_it(weight_format):
    policy = Quantizer.from_min_max(create_matching_policy(), weight_format).quantize_policy()
    context = create_context(config=TrainingConfig(selection_steps=2000))
    assert list(
        Quantization(policy, policy, weight_format, context).generate_candidates("feedback")
    ) == [policy]
