import json
import math
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import create_context

from distill import DistillError
from distill.simulation.budget import enforce_timeout
from distill.simulation.simulator import Simulator
from distill.simulation.task import Task
from distill.simulation.workers import Workers
from distill.training.config import SACConfig, TrainingConfig
from distill.training.context import RunContext
from distill.training.loop import record_snapshot, train_learner
from distill.training.registry import Stage, TrainingProblem
from distill.training.sac.actor_critic import (
    LOG_STD_CENTRE,
    LOG_STD_RADIUS,
    TANH_EPSILON,
    ActorCritic,
)
from distill.training.sac.network import FlatAdam
from distill.training.sac.replay_buffer import Batch, ReplayBuffer, Transitions
from distill.training.state import ScoreTargets, StageSpec, StageState

SEEDS = np.arange(20)


class IntegratorEnv(gym.Env):
    """The reward is minus the distance from zero before the action, so learning must bootstrap."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gym.spaces.Box(-2, 2, (1,))
    scale, offset = 1.0, 0.0

    def get_observation(self):
        return self.scale * (np.array([self.position, 0]) + self.offset)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.step_count = self.np_random.uniform(-1, 1), 0
        return self.get_observation(), {}

    def step(self, action):
        reward = self.scale * (self.offset - abs(self.position))
        self.position += 0.25 * float(action[0])
        self.step_count += 1
        return self.get_observation(), reward, False, self.step_count >= 10, {}


class TerminationChoiceEnv(IntegratorEnv):
    """A positive action terminates with a reward of 2. Any other earns 1, and is truncated."""

    def step(self, action):
        terminated = bool(action[0] > 0)
        return self.get_observation(), 1.0 + terminated, terminated, not terminated, {}


class TargetActionEnv(IntegratorEnv):
    action_space = gym.spaces.Box(
        np.float32([-np.inf, 5, -np.inf, 0]), np.float32([np.inf, np.inf, -5, 10])
    )
    target = (-2, 9, -9, 3)

    def step(self, action):
        assert action in self.action_space
        return self.get_observation(), -float(abs(action - self.target).sum()), True, False, {}


def create_learner(context, max_steps, resumed=None):
    problem = TrainingProblem(strategy=None, targets=ScoreTargets(0))
    return Stage(problem, StageSpec("sac", "", max_steps), context, None, resumed).create_learner()


def create_sac_context(env):
    sac = SACConfig(hidden=(16, 16), critic_hidden=(32, 32), batch_size=64, updates_per_step=0.6)
    return create_context(env, TrainingConfig(sac=sac))


def train_sac(context, max_steps):
    learner, stage = create_learner(context, max_steps), StageState(max_steps)
    train_learner(learner, stage, context, [record_snapshot])
    return learner, stage


def to_torch_layers(network):
    return [
        [torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in arrays]
        for arrays in zip(network.weights, network.biases, strict=True)
    ]


def apply_torch_layers(layers, *inputs):
    x = torch.cat(inputs, dim=-1)
    for weight, bias in layers[:-1]:
        x = (x @ weight + bias).relu()
    return x @ layers[-1][0] + layers[-1][1]


def sample_torch_actions(actor, observations, noise):
    mean, log_std = apply_torch_layers(actor, observations)[0].chunk(2, dim=-1)
    normal = torch.distributions.Normal(
        mean, (LOG_STD_CENTRE + LOG_STD_RADIUS * log_std.tanh()).exp()
    )
    sample = mean + normal.scale * torch.tensor(noise)
    log_prob = normal.log_prob(sample) - (1 - sample.tanh() ** 2 + TANH_EPSILON).log()
    return sample.tanh(), log_prob.sum(dim=-1)


def assert_gradient_matches(network, loss, layers):
    gradients = torch.autograd.grad(loss, [array for layer in layers for array in layer])
    expected = torch.cat([gradient.ravel() for gradient in gradients])
    np.testing.assert_allclose(network.gradient, expected, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize(("hidden", "action_size"), [((8,), 1), ((8, 7, 6), 3)])
def test_gradients_match_autograd(hidden, action_size):
    rng, config = np.random.default_rng(0), SACConfig(hidden=hidden, critic_hidden=hidden)
    networks, ent_coef = ActorCritic(4, action_size, config, rng), config.initial_ent_coef
    networks.actor.initialize_parameters(rng)
    networks.target_critics.initialize_parameters(rng)
    shapes = (16, 4), (16, action_size), 16, (16, 4), 16
    batch = Batch(*(rng.standard_normal(shape, np.float32) for shape in shapes))
    noise = rng.standard_normal((16, action_size), np.float32)
    actor, critics, target_critics = map(
        to_torch_layers, (networks.actor, networks.critics, networks.target_critics)
    )
    tensors = Batch(*(torch.tensor(array, dtype=torch.float64) for array in batch))

    actions, log_prob = sample_torch_actions(actor, tensors.next_observations, noise)
    next_values = apply_torch_layers(target_critics, tensors.next_observations, actions)[..., 0]
    targets = tensors.returns + tensors.discounts * (next_values.amin(dim=0) - ent_coef * log_prob)
    errors = apply_torch_layers(critics, tensors.observations, tensors.actions)[..., 0] - targets
    networks.compute_critic_gradient(batch, noise)
    assert_gradient_matches(networks.critics, errors.square().mean(dim=1).sum() / 2, critics)

    actions, log_prob = sample_torch_actions(actor, tensors.observations, noise)
    values = apply_torch_layers(critics, tensors.observations, actions)
    entropy = networks.compute_actor_gradient(batch.observations, noise)
    assert_gradient_matches(networks.actor, ent_coef * log_prob.mean() - values.mean(), actor)
    assert entropy == pytest.approx(-log_prob.mean().item(), abs=1e-4)


def test_adam_matches_its_definition():
    rng, (parameters, gradient) = np.random.default_rng(0), np.zeros((2, 5), np.float32)
    optimizer, (expected, first, second) = FlatAdam(parameters, gradient), np.zeros((3, 5))
    for step in range(1, 121):
        gradient[:] = rng.normal(size=5) * [1e-8, 1e-4, 1, 1e4, 0]
        optimizer.step(0.01)
        first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
        expected -= 0.01 * first / (1 - 0.9**step) / (np.sqrt(second / (1 - 0.999**step)) + 1e-8)
    np.testing.assert_allclose(parameters, expected, atol=1e-5)


def create_wrapped_buffer():
    """Two environments after 8 steps, of which 6 remain. Their first episodes end at step 3."""
    buffer = ReplayBuffer(capacity=12, num_envs=2, observation_size=1, action_size=1)
    for step in range(8):
        rows = np.array([[step], [10 + step]])
        terminated, truncated = np.array([step == 3, False]), np.array([False, step == 3])
        buffer.add_transitions(
            Transitions(rows, rows, rows[:, 0], rows + 0.5, terminated, terminated | truncated)
        )
    return buffer


def test_n_step_transitions_end_at_episode_ends_and_at_the_latest_step():
    buffer, config = create_wrapped_buffer(), SACConfig(n_steps=3, n_step_fraction=1)
    batch = buffer.sample_batch(np.random.default_rng(0), (2000,), config, gamma=0.5)
    columns = batch.returns, batch.next_observations[:, 0], batch.discounts
    actual = dict(zip(batch.observations[:, 0], zip(*columns, strict=True), strict=True))
    assert actual[2] == (2 + 3 / 2, 3.5, 0)
    assert actual[12] == (12 + 13 / 2, 13.5, 0.25)
    assert actual[4] == (4 + 5 / 2 + 6 / 4, 6.5, 0.125)
    assert actual[16] == (16 + 17 / 2, 17.5, 0.25)
    assert buffer.observations[:, 0].tolist() == [2, 12, 3, 13, 4, 14, 5, 15, 6, 16, 7, 17]
    assert set(actual) == set(buffer.observations[:, 0])


def test_old_steps_are_sampled_less_often_and_have_one_step_returns():
    config = SACConfig(n_steps=2, n_step_fraction=0.5)
    batch = create_wrapped_buffer().sample_batch(np.random.default_rng(0), (2000,), config, 0.5)
    steps, next_steps = batch.observations[:, 0] % 10, batch.next_observations[:, 0] % 10
    assert (steps < 5).mean() == pytest.approx(0.25, abs=0.03)
    assert set(next_steps[steps == 4]) == {4.5} and set(next_steps[steps == 5]) == {6.5}


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-6, 0), (1e6, 1000)])
def test_sac_learns_within_its_steps_at_any_scale(scale, offset):
    env = type("ScaledEnv", (IntegratorEnv,), {"scale": scale, "offset": offset})
    context = create_sac_context(env)
    learner, stage = train_sac(context, 2000)
    assert context.budget.used_steps == 2000 and stage.scores[-1] > stage.scores[0]
    assert learner.visited_observations.shape == (2000, 2)
    assert (learner.visited_observations[:, 1] == scale * offset).all()
    # The optimum is about -0.65, and a zero action scores -5.
    score = context.simulator.run_episodes([learner.policy], SEEDS).mean()
    assert score / scale - 10 * offset > -1


def test_truncation_is_bootstrapped_and_termination_is_not():
    learner, _ = train_sac(create_sac_context(TerminationChoiceEnv), 1500)
    assert (learner.policy.compute_actions(learner.visited_observations) < 0).all()


def test_actions_with_infinite_bounds_reach_beyond_the_unit_range():
    context = create_sac_context(TargetActionEnv)
    learner, _ = train_sac(context, 2000)
    assert learner.policy.act(np.zeros(2)) == pytest.approx(TargetActionEnv.target, abs=0.5)
    assert create_learner(context, 2000, learner.policy).policy == learner.policy


def test_a_resumed_stage_keeps_its_score():
    context = create_sac_context(IntegratorEnv)
    learner, stage = create_learner(context, 2400), StageState(2400)
    train_learner(learner, stage, context, [record_snapshot, lambda *_: stage.progress > 0.7])
    resumed, score_count = create_learner(context, 2400, stage.latest), len(stage.scores)
    state = json.loads(json.dumps(stage.learner_state))
    resumed.load_state_dict({name: np.array(values) for name, values in state.items()})
    assert resumed.policy == stage.latest
    assert {name: a.ravel().tolist() for name, a in resumed.state_dict().items()} == state
    train_learner(resumed, stage, context)
    assert context.budget.used_steps == 2400 and min(stage.scores[score_count:]) > -2
    assert context.simulator.run_episodes([resumed.policy], SEEDS).mean() > -1


def test_a_seed_gives_the_same_policy_with_any_worker_count():
    policies = []
    for worker_count, seed in [(1, 0), (2, 0), (1, 1)]:
        with Workers(worker_count) as workers:
            simulator = Simulator(Task.open(IntegratorEnv), workers)
            context = RunContext(simulator, simulator.budget, np.random.default_rng(seed))
            policies.append(train_sac(context, 60)[0].policy)
    assert policies[0] == policies[1] != policies[2]


def test_the_deadline_ends_a_stage_without_a_step_limit():
    context = create_sac_context(IntegratorEnv)
    with enforce_timeout(0):
        learner, _ = train_sac(context, math.inf)
    assert context.budget.used_steps == 0 and learner.policy.act(np.zeros(2)).shape == (1,)


def test_discrete_actions_are_refused():
    with pytest.raises(DistillError, match="SAC needs a Box action space"):
        create_learner(create_context("CartPole-v1"), 100)


def test_sac_does_not_import_torch():
    code = "import sys, distill.training.sac.learner; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
