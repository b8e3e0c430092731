"""Vector environments like those that users write, and a plain one with a Dict observation."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv


class CountdownEnv(VectorEnv):
    """Observes its step count and a random length, at which it terminates. It takes one int seed.

    A transition's reward is between 1 and 2, so a reset step's reward of 0 identifies it.
    """

    single_observation_space = spaces.Box(0, 10, (2,), np.float32)
    single_action_space = spaces.Box(0, 1, (1,), np.float32)

    def __init__(self, num_envs, max_episode_steps=5, mode="NextStep", backend="numpy", final=True):
        self.num_envs, self.max_episode_steps = num_envs, max_episode_steps
        self.mode, self.backend, self.has_final_obs = AutoresetMode(mode), backend, final
        self.metadata = {"autoreset_mode": self.mode}
        self.state, self.is_done = np.zeros((num_envs, 2), np.float32), np.zeros(num_envs, bool)

    def convert_array(self, array):
        if self.backend == "numpy":
            return array
        import torch

        return torch.from_numpy(array)

    def start_episodes(self, mask):
        self.state[mask, 0], self.state[mask, 1] = 0, self.np_random.uniform(1, 8, mask.sum())
        self.is_done = self.is_done & ~mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        assert not options or self.mode == AutoresetMode.DISABLED
        self.start_episodes(options["reset_mask"] if options else np.ones(self.num_envs, bool))
        return self.convert_array(self.state), {}

    def step(self, actions):
        assert type(actions) is type(self.convert_array(self.state))
        assert self.mode == AutoresetMode.NEXT_STEP or not self.is_done.any()
        is_running, info = ~self.is_done, {}
        self.state[:, 0] += 1
        self.start_episodes(self.is_done)
        rewards = is_running * (1 + np.asarray(actions)[:, 0] * self.state[:, 1] / 8)
        terminated = self.state[:, 0] >= self.state[:, 1]
        truncated = self.state[:, 0] >= self.max_episode_steps
        self.is_done = terminated | truncated
        if self.mode == AutoresetMode.SAME_STEP:
            if self.has_final_obs:
                info["final_obs"] = self.convert_array(self.state.copy())
            self.start_episodes(self.is_done)
        return *map(self.convert_array, (self.state, rewards, terminated, truncated)), info


class GoalEnv(gym.Env):
    """The best action is the sign of `state`. `camera` is an image that distill cannot use."""

    observation_space = spaces.Dict(
        camera=spaces.Box(0, 255, (20, 20), np.uint8), state=spaces.Box(-1, 1, (1,), np.float32)
    )
    action_space = spaces.Discrete(2)

    def sample_observation(self):
        self.state = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return {"camera": np.zeros((20, 20), np.uint8), "state": self.state}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.sample_observation(), {}

    def step(self, action):
        reward = float(action == (self.state[0] > 0))
        return self.sample_observation(), reward, False, False, {}


gym.register("Countdown-v0", vector_entry_point=CountdownEnv, max_episode_steps=5)
gym.register("Goal-v0", GoalEnv, max_episode_steps=5, reward_threshold=4.5)
