"""Train with Stable-Baselines3's PPO, and periodically save the agent for peers.py to score.

python benchmarks/sb3_peer.py zoo|envpool ENV SEED DIRECTORY
"""

import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv, VecNormalize


def create_linear_schedule(start):
    return lambda remaining: start * remaining


COLUMNS = ("n_steps", "batch_size", "n_epochs", "gamma", "gae_lambda", "learning_rate")
# Steps, environments, whether to normalize, the columns above, and any other settings. The zoo's
# are from hyperparams/ppo.yml in DLR-RM/rl-baselines3-zoo.
SETTINGS = {
    "zoo": {
        "CartPole-v1": (
            1e5,
            8,
            False,
            (32, 256, 20, 0.98, 0.8, create_linear_schedule(1e-3)),
            {"clip_range": create_linear_schedule(0.2)},
        ),
        "LunarLander-v3": (1e6, 16, False, (1024, 64, 4, 0.999, 0.98, 3e-4), {"ent_coef": 0.01}),
        "BipedalWalker-v3": (
            5e6,
            32,
            True,
            (2048, 64, 10, 0.999, 0.95, 3e-4),
            {"clip_range": 0.18},
        ),
    },
    "envpool": {
        "CartPole-v1": (3e5, 64, True, (32, 512, 8, 0.98, 0.9, create_linear_schedule(3e-3)), {}),
        "LunarLander-v3": (
            3e6,
            64,
            True,
            (128, 1024, 6, 0.999, 0.98, create_linear_schedule(2e-3)),
            {"ent_coef": 0.005},
        ),
        "BipedalWalker-v3": (
            5e6,
            64,
            True,
            (128, 1024, 4, 0.99, 0.95, create_linear_schedule(2e-3)),
            {"policy_kwargs": {"log_std_init": -0.7}},
        ),
    },
}


class EnvPoolVecEnv(VecEnv):
    """EnvPool, with flat observations and the automatic reset that Stable-Baselines3 expects."""

    get_attr = set_attr = env_method = env_is_wrapped = None

    def __init__(self, env, env_count, seed):
        import envpool

        # A second thread is faster only for expensive steps.
        thread_count = 2 if "Walker" in env else 1
        self.pool = envpool.make(
            env, "gymnasium", num_envs=env_count, num_threads=thread_count, seed=1000 * seed
        )
        self.get_attr = lambda name, indices=None: [None] * env_count
        observation_space = gym.spaces.flatten_space(self.pool.observation_space)
        super().__init__(env_count, observation_space, self.pool.action_space)

    def flatten_observations(self, batch):
        if not isinstance(batch, dict):
            return batch
        arrays = [batch[key] for key in self.pool.observation_space]
        return np.hstack([array.reshape(len(array), -1) for array in arrays])

    def reset(self):
        return self.flatten_observations(self.pool.reset()[0])

    def step_async(self, actions):
        self.actions = actions

    def step_wait(self):
        observations, rewards, terminated, truncated, _ = self.pool.step(self.actions)
        observations = self.flatten_observations(observations)
        infos = [{} for _ in rewards]
        done_indices = np.flatnonzero(terminated | truncated).astype(np.int32)
        for env_index in done_indices:
            infos[env_index] = {
                "terminal_observation": observations[env_index].copy(),
                "TimeLimit.truncated": not terminated[env_index],
            }
        if len(done_indices):
            observations[done_indices] = self.flatten_observations(self.pool.reset(done_indices)[0])
        return observations, rewards, terminated | truncated, infos

    def close(self):
        self.pool.close()


class SaveCallback(BaseCallback):
    """Saves after an update, once the run has grown 5% longer, and at the end."""

    def __init__(self, directory):
        super().__init__()
        self.directory, self.next_save_step = directory, 0

    def _on_step(self):
        return True

    def _on_rollout_start(self):
        if self.num_timesteps > self.next_save_step:
            self._on_training_end()

    def _on_training_end(self):
        self.next_save_step = 1.05 * self.num_timesteps
        staging_directory = self.directory / "staging"
        self.model.save(staging_directory / "agent.zip")
        if statistics := self.model.get_vec_normalize_env():
            statistics.save(staging_directory / "vecnormalize.pkl")
        staging_directory.rename(self.directory / f"agent-{time.time_ns()}")


def train_agent(setup, env, seed, directory):
    steps, env_count, normalize, columns, extra_settings = SETTINGS[setup][env]
    # Networks this small run faster on one thread.
    torch.set_num_threads(1)
    envs = (
        make_vec_env(env, env_count, seed)
        if setup == "zoo"
        else EnvPoolVecEnv(env, env_count, seed)
    )
    settings = dict(zip(COLUMNS, columns, strict=True)) | extra_settings
    envs = VecNormalize(envs, gamma=settings["gamma"]) if normalize else envs
    PPO("MlpPolicy", envs, seed=seed, **settings).learn(int(steps), SaveCallback(directory))


if __name__ == "__main__":
    train_agent(sys.argv[1], sys.argv[2], int(sys.argv[3]), Path(sys.argv[4]))
