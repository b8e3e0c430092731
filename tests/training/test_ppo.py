import numpy as np
import pytest
import torch
from helpers import create_context, create_matching_policy
from training_helpers import SkewedRewardEnv, create_constant_policy

from distill import DistillError
from distill.simulation.collector import Rollout
from distill.training.config import PPOConfig
from distill.training.ppo import PPO, RollbackBuffer
from distill.training.reward_shaping import RewardShaper
from distill.training.torch_policy import Adam, TorchPolicy
from distill.training.whitening import WhiteningTransform


def create_ppo(policy, env="Matching-v0", **settings):
    context = create_context(env)
    observations = context.simulator.random_baseline.observations
    return PPO(policy, observations, context, PPOConfig(**settings))


def test_noise_on_a_trained_policy_follows_the_scale_of_its_logits():
    policy, factors = create_matching_policy(), {"A": 100, "B": 100, "K": 0.01}
    scaled = policy.with_parameters({k: factors[k[1]] * a for k, a in policy.parameters.items()})
    small, large = (
        create_ppo(p, logit_margin_scale=4).update_noise_scale(0) for p in (policy, scaled)
    )
    assert large == pytest.approx(100 * small, rel=1e-3)


def test_a_collapse_rolls_back_once_to_a_policy_from_before_it():
    buffer = RollbackBuffer(random_score=3.3, fraction=0.4)
    results = [
        buffer.record_score(score, index) for index, score in enumerate([9, 9.5, 7.5, 9, 3.5, 3.5])
    ]
    assert results == [None, None, None, None, 1, None]


def test_ppo_rolls_back_after_a_destructive_update():
    settings = {"num_envs": 16, "num_steps": 20, "evaluation_steps": 0, "discrete_log_std": (-5,)}
    # The actor learns only at progress 1, where its rate is destructive.
    learner = create_ppo(
        create_matching_policy(),
        learning_rate=1e4,
        warmup_fraction=1,
        rollback_fraction=0.4,
        **settings,
    )
    with learner.open_resources():
        scores = [learner.train_step(progress) for progress in (0, 0, 0, 1, 0, 0, 0, 0, 0)]
    assert scores[0] > 9 and min(scores) < 5.5 and scores[-1] > 9


def test_the_learning_rate_falls_when_updates_exceed_the_target_kl():
    policy, actions = create_constant_policy(SkewedRewardEnv, 0.0), []
    settings = {"num_envs": 16, "num_steps": 8, "learning_rate": 0.3, "log_std": (-3,)}
    learner = create_ppo(policy, SkewedRewardEnv, target_kl=0.015, **settings)
    with learner.open_resources():
        for _ in range(30):
            learner.train_step(0)
            actions.append(learner.policy.compute_outputs(np.ones((1, 1))).item())
    assert abs(np.diff(actions))[-10:].mean() < 0.25 * np.exp(-3)
    resumed = create_ppo(policy, SkewedRewardEnv)
    resumed.load_state_dict({name: array.ravel() for name, array in learner.state_dict().items()})
    np.testing.assert_equal(resumed.state_dict(), learner.state_dict())
    assert resumed.state_dict()["learning_rate_scale"] < 1


@pytest.mark.parametrize("terminal_reward", [-1, -30, -500])
def test_the_action_penalty_never_makes_a_positive_return_negative(terminal_reward):
    shaper = RewardShaper(PPOConfig(action_penalty_fraction=(0.9,), terminal_penalty_scale=(2.0,)))
    rewards = np.append(np.ones(99), terminal_reward)[:, None]
    actions, done, total = np.full((100, 1, 1), 0.5), rewards < 0, 99 + 2 * terminal_reward
    shaped = shaper.shape_rewards(
        Rollout(None, actions, rewards, None, done, done, None), 0 * actions, 0
    )
    assert shaped.rewards.sum() == pytest.approx(0.1 * total if total > 0 else total)


def test_adam_steps_as_torchs_optimizer_does():
    start = torch.linspace(-1, 2, 6).reshape(2, 3)
    actual, expected = (start.clone().requires_grad_() for _ in range(2))
    adam, optimizer = Adam([actual]), torch.optim.Adam([expected], lr=0.1)
    for _ in range(5):
        adam.step((actual.T @ start).sin().sum(), 0.1)
        optimizer.zero_grad()
        (expected.T @ start).sin().sum().backward()
        optimizer.step()
    torch.testing.assert_close(actual, expected)


def test_nan_in_training_gets_a_message():
    policy = create_matching_policy()
    model = TorchPolicy(policy, WhiteningTransform(policy, np.eye(3)))
    model.offsets[0, "A"].data[0] = np.nan
    with pytest.raises(DistillError, match="Training diverged"):
        _ = model.policy
