"""Small environments like those that users write, valid and invalid."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class HeaterEnv(gym.Env):
    """Observations in the hundreds and without bounds, and an action from 0 to 2000."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = spaces.Box(0, 2000, (1,), np.float32)

    def __init__(self, loss=0.1, verbose=False):
        self.loss, self.verbose = loss, verbose

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.verbose:
            print("hello from the environment")
        self.state = self.np_random.uniform([330, 340], [370, 380])
        return self.state.astype(np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.state[0] += 0.008 * action[0] - self.loss * (self.state[0] - 293)
        reward = 1 - abs(self.state[0] - self.state[1]) / 20
        return self.state.astype(np.float32), reward, False, False, {}


class MatchingEnv(gym.Env):
    """Ten steps in which the best action is a simple function of the observation."""

    observation_space = spaces.Box(-1, 1, (3,), np.float32)

    def __init__(self, kind="discrete"):
        self.kind = kind
        self.action_space = {
            "box": spaces.Box(np.float32([-1, 2]), np.float32([3, 2.5])),
            "discrete": spaces.Discrete(3, start=-1),
            "multidiscrete": spaces.MultiDiscrete([3, 2], start=[5, 0]),
            "multibinary": spaces.MultiBinary(3),
        }[kind]

    def _sample_observation(self):
        self.state = self.np_random.uniform(-1, 1, 3).astype(np.float32)
        return self.state

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._sample_observation(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        best_action = get_best_action(self.state, self.kind)
        reward = np.mean(action == best_action)
        if self.kind == "box":
            reward = 1 - np.mean(abs(action - best_action) / [2, 0.25])
        return self._sample_observation(), float(reward), False, False, {}


def get_best_action(state, kind="discrete"):
    return {
        "box": np.float32([1 + 2 * state[0], 2.25 + 0.25 * state[1]]),
        "discrete": int(state.argmax()) - 1,
        "multidiscrete": np.array([5 + state.argmax(), state[0] > 0]),
        "multibinary": (state > 0).astype(np.int8),
    }[kind]


class RandomObservationEnv(gym.Env):
    """Random observations from any space."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space
        self.step_count = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.step_count = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.step_count += 1
        return self.observation_space.sample(), 1.0, False, self.step_count >= 5, {}


class FaultyEnv(MatchingEnv):
    def __init__(self, fault):
        super().__init__()
        self.fault = fault
        if fault == "image":
            self.observation_space = spaces.Box(0, 255, (84, 84, 3), np.uint8)

    def step(self, action):
        state, reward, *rest = super().step(action)
        if self.fault == "raises":
            raise RuntimeError("the valve is stuck")
        state = state * np.nan if self.fault == "observation" else state
        return state, np.nan if self.fault == "reward" else reward, *rest


class NonTerminatingEnv(gym.Env):
    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), 0.0, False, False, {}


gym.register("Heater-v0", "environments:HeaterEnv", max_episode_steps=30, reward_threshold=24)
gym.register("Matching-v0", "environments:MatchingEnv", max_episode_steps=10, reward_threshold=8.5)
gym.register("Broken-v0", "environments:FaultyEnv", max_episode_steps=10)
gym.register("Endless-v0", "environments:NonTerminatingEnv")
