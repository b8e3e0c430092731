"""Environments, agents and assertions for the importers' tests."""

import io
import zipfile
from collections import OrderedDict
from pathlib import Path

import environments
import gymnasium as gym
import numpy as np
import sb3_contrib
import stable_baselines3 as sb3
import torch
import yaml
from gymnasium import spaces
from helpers import create_task
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import nn

from distill import AgentOptions, Style
from distill.codegen.render import render
from distill.importers.registry import read_agent
from distill.simulation.task import Task


class TankEnv(gym.Env):
    """Hold a level at a target. Both are near 500, far from standard normal inputs."""

    def __init__(self, inflow=4.0):
        self.observation_space, self.action_space = spaces.Box(0, 1000, (2,)), spaces.Discrete(2)
        self.inflow = inflow

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(480, 520, 2).astype(np.float32)
        return self.state.copy(), {}

    def step(self, action):
        self.state[0] += self.inflow * action - 2
        return self.state.copy(), -float(abs(np.diff(self.state)[0])), False, False, {}


gym.register("Tank-v1", TankEnv, max_episode_steps=20, kwargs={"inflow": 4.0})
TANK_OBSERVATIONS = np.random.default_rng(0).uniform(470, 530, (200, 2)).astype(np.float32)


def import_policy(path, task="Tank-v1", **options):
    task = Task.open(task) if isinstance(task, str) else task
    return read_agent(Path(path), task, AgentOptions(**options))


def assert_same_actions(policy, predict, observations=TANK_OBSERVATIONS):
    expected = np.array([predict(observation) for observation in observations], dtype=float)
    assert np.ptp(expected) > 0
    actions = [policy.act(observation) for observation in observations]
    np.testing.assert_allclose(actions, expected, rtol=0, atol=1e-4)


OBSERVATION_BOX = spaces.Box(-30, 50, (3,))


ASYMMETRIC_BOX = spaces.Box(np.float32([0, -3]), np.float32([20, -1]))


UNIT_BOX = spaces.Box(-1, 1, (2,))


DISCRETE = spaces.Discrete(3)


def load_emitted_policy(policy):
    namespace = {}
    exec(render(policy, Style()), namespace)
    return namespace["policy"]


def save_agent(
    algorithm, actions, observations=OBSERVATION_BOX, *, normalize=None, policy=None, **options
):
    """Save agent.zip with large random weights, and return the model and its environment."""
    env = DummyVecEnv([lambda: environments.RandomObservationEnv(observations, actions)])
    if normalize is not None:
        env = VecNormalize(env, **normalize)
        env.reset()
        for _ in range(20):
            env.step(np.array([actions.sample()]))
        env.save("vecnormalize.pkl")
    algorithm_class = getattr(sb3, algorithm, None) or getattr(sb3_contrib, algorithm)
    if algorithm in ("DQN", "QRDQN", "SAC", "TQC", "TD3", "DDPG"):
        options["buffer_size"] = 10
    if policy is None and "Linear" not in str(options):
        options["policy_kwargs"] = {"net_arch": [6, 5], **options.get("policy_kwargs", {})}
    default = "MultiInputPolicy" if isinstance(observations, spaces.Dict) else "MlpPolicy"
    model = algorithm_class(policy or default, env, seed=0, device="cpu", **options)
    for tensor in model.policy.parameters():
        nn.init.normal_(tensor, 0, 0.3 if normalize is None else 0.7)
    model.save("agent.zip")
    return model, env


def assert_emitted_actions(policy, predict, observations=OBSERVATION_BOX):
    observations.seed(1)
    act = load_emitted_policy(policy)
    samples = [observations.sample() for _ in range(60)]
    samples = [
        observation * 0.05 if i % 2 and observations is OBSERVATION_BOX else observation
        for i, observation in enumerate(samples)
    ]
    expected = np.array([predict(observation) for observation in samples], dtype=float)
    np.testing.assert_allclose(
        [act(observation) for observation in samples], expected, rtol=0, atol=1e-4
    )


def create_predictor(model, env=None):
    normalize = getattr(env, "normalize_obs", lambda observation: observation)
    return lambda observation: model.predict(normalize(observation), deterministic=True)[0]


def rewrite_zip(changes, source="agent.zip"):
    with zipfile.ZipFile(source) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile("changed.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in (members | changes(members)).items():
            archive.writestr(name, content)
    return "changed.zip"


def serialize_tensors(value, is_zip=True):
    content = io.BytesIO()
    torch.save(value, content, _use_new_zipfile_serialization=is_zip)
    return content.getvalue()


class DeterministicModule(nn.Module):
    """Stable-Baselines3's documented wrapper for ONNX export."""

    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, observation):
        return self.network(observation, deterministic=True)


def export_onnx(module, dynamo=False):
    """`dynamo` is torch's default exporter, which is far slower than its older one."""
    options = {} if dynamo else {"opset_version": 17, "dynamo": False}
    torch.onnx.export(module, (torch.zeros(1, 3),), "agent.onnx", **options)


def create_model(env, algorithm=PPO, seed=0, **policy_kwargs):
    options = {"buffer_size": 10} if algorithm is DQN else {"n_steps": 32, "batch_size": 32}
    policy_kwargs["net_arch"] = []
    return algorithm("MlpPolicy", env, seed=seed, policy_kwargs=policy_kwargs, **options)


def write_yaml(path, **settings):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(yaml.dump(OrderedDict(settings)))


def import_with_spaces(path, actions, observations=OBSERVATION_BOX, **options):
    return import_policy(path, create_task(observations, actions), **options)
